//! Operators that other crates define.

use alloc::vec::Vec;
use core::fmt;

use super::operator::{EachField, EachShape};
use super::{Declared, Forward, Operator, Pass, Role, Rules, Saved, Signature};
use crate::error::{Error, Result, ensure};
use crate::memory::try_collect;
use crate::tensor::{Region, Spec, Specs};
use crate::work::{Builtin, EachWork, Listed, Task, Variants};

/// An operator of your own. It is then a [`Forward`] operator, for plans, chains, [`Backward`](super::Backward) and
/// [`Tile`](super::Tile), and its kernels are [registered](crate::backend::Registry::register) like any other.
///
/// Calls are validated against the signature and the shapes before a kernel sees them. A mistake in either gives an
/// error or a wrong result, and never undefined behaviour.
///
/// ```
/// use oplane::{Custom, Forward, Result, Role, Signature};
///
/// #[derive(Clone, Debug)]
/// struct Repeat(usize);
///
/// impl Custom for Repeat {
///     const SIGNATURE: Signature = Signature::new("Repeat", &[Role::Data], &[Role::Data]);
///
///     fn infer_shapes(&self, inputs: &[&[usize]]) -> Result<Vec<Vec<usize>>> {
///         Ok(vec![[&[self.0], inputs[0]].concat()])
///     }
/// }
///
/// assert_eq!(Repeat(4).output_shapes(&[&[2, 3]])?, [[4, 2, 3]]);
/// # Ok::<(), oplane::Error>(())
/// ```
pub trait Custom: Clone + fmt::Debug + Send + Sync + 'static {
    /// The name, which should be no other operator's, and the roles of the tensors.
    ///
    /// If the backward pass does not save [the inputs](Saved::Inputs), all of them must be [data](Role::Data).
    const SIGNATURE: Signature;

    /// The shape of each output. There are as many inputs as the signature says.
    ///
    /// # Errors
    /// If the shapes or the attributes are invalid: see [`Error::shape`] and [`Error::argument`].
    fn infer_shapes(&self, inputs: &[&[usize]]) -> Result<Vec<Vec<usize>>>;

    /// A box of each input, outside which nothing affects `region` of output number `output`. The shapes are valid,
    /// and the region is inside that output and not empty. The default is the whole of each input.
    ///
    /// # Errors
    /// Any error reaches the caller.
    fn infer_fields(
        &self,
        inputs: &[&[usize]],
        output: usize,
        region: &Region,
    ) -> Result<Vec<Region>> {
        _ = (output, region);
        try_collect(inputs.iter().map(|shape| Ok(Region::whole(shape))))
    }
}

impl<C: Custom> Operator for C {
    const NAME: &'static str = C::SIGNATURE.name();
    const PASS: Pass = Pass::Forward;
}

impl<C: Custom> Forward for C {}

impl<C: Custom> Declared for C {
    fn declared(&self) -> &'static Signature {
        const { &C::SIGNATURE }
    }
}

impl<C: Custom> Rules for C {
    fn infer(&self, inputs: Specs<'_>, each: EachShape<'_>) -> Result<()> {
        check_signature(self.declared(), inputs.len())?;
        let shapes = self.infer_shapes(&shapes_of(inputs)?)?;
        let (found, expected) = (shapes.len(), C::SIGNATURE.outputs().len());
        ensure!(
            found == expected,
            Argument,
            "the operator inferred {found} shapes, but has {expected} outputs"
        );
        shapes.iter().try_for_each(|shape| each(shape))
    }

    fn fields(
        &self,
        inputs: Specs<'_>,
        output: usize,
        region: &Region,
        each: EachField<'_>,
    ) -> Result<()> {
        let fields = self.infer_fields(&shapes_of(inputs)?, output, region)?;
        let (found, expected) = (fields.len(), inputs.len());
        ensure!(
            found == expected,
            Argument,
            "the operator inferred {found} fields, but has {expected} inputs"
        );
        fields
            .iter()
            .zip(inputs.iter())
            .try_for_each(|(field, input)| field.check_within(input.shape()))?;
        fields.into_iter().for_each(each);
        Ok(())
    }
}

impl<C: Custom> Listed for C {
    fn variants(&self) -> &'static Variants {
        &Variants::NONE
    }
}

impl<C: Custom> Builtin for C {
    fn lower(&self, _: &Task<'_>, _: EachWork<'_>) -> Result<()> {
        Err(Error::backend("the built-in backend has no kernel for an operator of another crate"))
    }
}

fn shapes_of(inputs: Specs<'_>) -> Result<Vec<&[usize]>> {
    try_collect(inputs.iter().map(Spec::shape).map(Ok))
}

fn check_signature(signature: &Signature, found: usize) -> Result<()> {
    let (inputs, outputs) = (signature.inputs(), signature.outputs());
    ensure!(
        !inputs.is_empty() && !outputs.is_empty(),
        Argument,
        "the signature must have an input and an output"
    );
    let is_data = |role: &Role| *role == Role::Data;
    let has_gradients = match signature.saved() {
        None => true,
        Some(Saved::Inputs) => outputs.iter().any(is_data),
        Some(Saved::Outputs) => inputs.iter().all(is_data) && outputs.iter().any(is_data),
        Some(Saved::Nothing) => inputs.iter().chain(outputs).all(is_data),
    };
    ensure!(
        has_gradients,
        Argument,
        "the signature saves too little for tensors that are not data"
    );
    let (expected, or_more) = (inputs.len(), if signature.is_variadic() { " or more" } else { "" });
    let fits = found == expected || (signature.is_variadic() && found > expected);
    ensure!(fits, Argument, "found {found} inputs, expected {expected}{or_more}");
    Ok(())
}
