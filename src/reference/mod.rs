//! The scalar backend: each operator's definition, one element at a time, with no optimisation.
//!
//! It shares no indexing logic with the kernels, so that it can be their oracle.

mod elementwise;
mod gradients;
mod movement;
mod normalize;
mod pool;
mod reduce;
mod rows;
mod sample;
mod values;

use alloc::{boxed::Box, sync::Arc};

use crate::backend::{Call, Kernel, Request};
use crate::error::{Error, Result};
use crate::ops::{self, Definition, Pass};
use gradients::Gradients;
use values::Values;

/// An operator's definition.
trait Reference {
    /// Computes every output element.
    fn forward(&self, values: &mut Values<'_>) -> Result<()>;

    /// Sends every element of the outputs' gradients to the input elements that it came from.
    fn backward(&self, gradients: &mut Gradients<'_>) -> Result<()>;
}

include!(concat!(env!("OUT_DIR"), "/reference_table.rs"));

pub(crate) fn plan(request: &Request<'_>) -> Result<Box<dyn Kernel>> {
    definition_of(&**request.op).ok_or_else(|| Error::backend("another operator has this name"))?;
    Ok(Box::new(ReferenceKernel(request.op.clone())))
}

struct ReferenceKernel(Arc<dyn Definition>);

impl Kernel for ReferenceKernel {
    fn run(&self, call: &mut Call<'_>) -> Result<()> {
        let op = &*self.0;
        let definition = definition_of(op).ok_or_else(|| Error::backend("an unlisted operator"))?;
        if op.id().pass != Pass::Backward {
            let mut kept = alloc::vec::Vec::new();
            let mut values =
                Values::new(call, op.placement().map(|placement| &**placement), &mut kept)?;
            return definition.forward(&mut values).map_err(|error| error.within(op.id()));
        }
        let mut gradients = Gradients::new(call, op)?;
        definition.backward(&mut gradients).map_err(|error| error.within(op.id()))?;
        gradients.store(call)
    }

    fn name(&self) -> &str {
        "definition"
    }

    fn runs_in_place(&self) -> bool {
        true
    }
}
