//! Running a unit's own kernel on whole tensors.

use core::{mem::MaybeUninit, slice};

use super::memory::Memory;
use super::node::Node;
use super::unit::{MAX_VIEWS, Unit, UnitKernel};
use crate::error::Result;
use crate::kernels::program::OPERANDS;
use crate::kernels::simd::Ptr;
use crate::memory::try_collect;
use crate::tensor::RawView;
use crate::work::Call;

/// The views of most lone steps. A kernel may need the stack that room for more would take.
const FEW_VIEWS: usize = 4;

/// The views of any formula or gradient of one.
const MOST_READY: usize = 6;

impl Unit {
    /// Runs small work that needs no views, and returns whether it is that.
    ///
    /// # Safety
    /// See [`Memory`].
    #[inline]
    pub(super) unsafe fn run_if_ready(&self, memory: &Memory<'_>) -> bool {
        let (Node { views, tensors, inputs, .. }, UnitKernel::BuiltIn(kernel)) =
            (&self.node, &self.kernel)
        else {
            return false;
        };
        let Some(ready) = kernel.ready().filter(|_| views.len() <= MOST_READY) else {
            return false;
        };
        let mut addresses = [Ptr::NULL; MOST_READY];
        for ((view, &tensor), address) in views.iter().zip(tensors).zip(&mut addresses) {
            *address = Ptr::new(memory.address(tensor, view));
        }
        // SAFETY: these are where the views that were planned lie in this run.
        unsafe { ready.run_at(&addresses, *inputs) };
        true
    }

    /// `call` has all but the views.
    ///
    /// # Safety
    /// See [`Memory`]. The call must lend the scratch memory that the kernel asks for.
    #[inline]
    pub(super) unsafe fn run_whole(&self, memory: &Memory<'_>, call: Call<'_>) -> Result<()> {
        // SAFETY: the caller's promises are passed on, and each way has room for the views.
        unsafe {
            match self.node.views.len() {
                ..=FEW_VIEWS => self.run_gathered::<FEW_VIEWS>(memory, call),
                len if len <= OPERANDS => self.run_gathered::<OPERANDS>(memory, call),
                len if len <= MAX_VIEWS => self.run_gathered::<MAX_VIEWS>(memory, call),
                // Only a plug-in has so many, since the built-in backend's joins are cut.
                _ => self.run_through(
                    &mut try_collect(self.node.views.iter().cloned().map(Ok))?,
                    memory,
                    call,
                ),
            }
        }
    }

    /// # Safety
    /// As [`Self::run_whole`]. There must be at most `ROOM` views.
    #[inline(never)]
    unsafe fn run_gathered<const ROOM: usize>(
        &self,
        memory: &Memory<'_>,
        call: Call<'_>,
    ) -> Result<()> {
        // Cloning the views would take as long as a small step does.
        let mut room = [const { MaybeUninit::<RawView>::uninit() }; ROOM];
        let (copies, len) = (room.as_mut_ptr().cast::<RawView>(), self.node.views.len());
        // SAFETY: the copies fit their room, and their specs are neither changed nor dropped, so they may
        // share any heap memory with the originals.
        unsafe {
            copies.copy_from_nonoverlapping(self.node.views.as_ptr(), len);
            self.run_through(slice::from_raw_parts_mut(copies, len), memory, call)
        }
    }

    /// Points a copy of the node's views at their tensors, and runs the kernel without checking them again.
    ///
    /// # Safety
    /// As [`Self::run_whole`].
    unsafe fn run_through(
        &self,
        views: &mut [RawView],
        memory: &Memory<'_>,
        call: Call<'_>,
    ) -> Result<()> {
        for (index, (view, &tensor)) in views.iter_mut().zip(&self.node.tensors).enumerate() {
            view.ptr = memory.address(tensor, view);
            view.initialised =
                index < self.node.inputs || memory.is_initialised(tensor, view.spec.dtype());
        }
        let (inputs, outputs) = views.split_at(self.node.inputs);
        let mut call = Call { inputs, outputs, ..call };
        self.kernel().run(&mut call)?;
        call.initialise_outputs();
        Ok(())
    }
}
