//! What a backend is asked for, and what it answers with.

use alloc::{boxed::Box, string::String, sync::Arc};
use core::any::Any;

use super::Call;
use crate::error::Result;
use crate::kernels::simd::Tier;
use crate::ops::Definition;
use crate::tensor::{Spec, Specs};

/// Computes one planned operator. One kernel may run on many threads at once.
pub trait Kernel: Any + Send + Sync {
    /// Computes the outputs. The call's views have exactly the specs that were planned.
    ///
    /// # Errors
    /// Whatever the backend fails with reaches the caller unchanged.
    fn run(&self, call: &mut Call<'_>) -> Result<()>;

    /// The kernel's name, for [`Plan::kernel`](crate::Plan::kernel).
    fn name(&self) -> &str {
        core::any::type_name::<Self>()
    }

    /// Anything more that a printed plan should say.
    fn details(&self) -> String {
        String::new()
    }

    /// The instruction set that the kernel uses, if it has chosen one.
    fn tier(&self) -> Option<Tier> {
        None
    }

    /// How many bytes [`Call::take_scratch`] must hold. They have no particular alignment.
    fn scratch_bytes(&self) -> usize {
        0
    }

    /// How many bytes would make a run faster, if that is more than it needs. A run may lend any
    /// amount from [`Self::scratch_bytes`] up.
    fn useful_scratch_bytes(&self) -> usize {
        0
    }

    /// Whether the kernel of an operator that [may run in place](crate::Signature::in_place) honours [`Call::in_place`].
    fn runs_in_place(&self) -> bool {
        false
    }
}

/// Lets one planner choose between kernels of different types.
impl<K: Kernel + ?Sized> Kernel for Box<K> {
    fn run(&self, call: &mut Call<'_>) -> Result<()> {
        (**self).run(call)
    }

    fn name(&self) -> &str {
        (**self).name()
    }

    fn details(&self) -> String {
        (**self).details()
    }

    fn tier(&self) -> Option<Tier> {
        (**self).tier()
    }

    fn scratch_bytes(&self) -> usize {
        (**self).scratch_bytes()
    }

    fn useful_scratch_bytes(&self) -> usize {
        (**self).useful_scratch_bytes()
    }

    fn runs_in_place(&self) -> bool {
        (**self).runs_in_place()
    }
}

/// A validated call that a candidate kernel may accept or decline.
#[derive(Debug)]
pub struct Request<'a> {
    pub(crate) op: &'a Arc<dyn Definition>,
    pub(crate) inputs: &'a [Spec],
    pub(crate) outputs: &'a [Spec],
    pub(crate) device: usize,
    pub(crate) tier: Tier,
    pub(crate) threads: usize,
}

impl Request<'_> {
    /// The input and the output whose dtypes key the registry.
    pub(crate) fn key(&self) -> [&Spec; 2] {
        self.op.key(Specs::Planned(self.inputs), Specs::Planned(self.outputs))
    }

    /// The spec of each input. There is at least one, and their dtypes follow the operator's
    /// [`Signature`](crate::Signature).
    pub fn inputs(&self) -> &[Spec] {
        self.inputs
    }

    /// The spec of each output. There is at least one.
    pub fn outputs(&self) -> &[Spec] {
        self.outputs
    }

    /// The context's device index.
    pub fn device(&self) -> usize {
        self.device
    }

    /// The best tier that the machine has and the context allows.
    pub fn tier(&self) -> Tier {
        self.tier
    }

    /// How many threads the context's executor has; 1 if it has none.
    pub fn threads(&self) -> usize {
        self.threads
    }
}
