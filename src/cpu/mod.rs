//! The built-in backend: it lowers a validated call to [`Work`](crate::work::Work) for the kernels' engines.

mod by_channel;
mod elementwise;
mod fused;
mod gather;
mod job;
mod movement;
mod norm;
mod pad;
mod pool;
mod program;
mod reduce;
mod resize;
mod rows;
mod softmax;
mod tier;

use alloc::boxed::Box;
use core::any::Any;

pub(crate) use fused::{Fused, FusedStep, Slot};
pub(crate) use job::{Planned, run, task};
pub(crate) use tier::allowed_tier;

use crate::backend::{CPU, Kernel, Pair, Pattern, Request, missing_pair};
use crate::error::Result;
use crate::kernels::loops::Strided;
use crate::kernels::simd::Ptr;
use crate::ops::{self, Definition, OperatorId, Pass};
use crate::tensor::{DType, RawView, Spec, Specs};
use crate::work::{Listed, Variants};

include!(concat!(env!("OUT_DIR"), "/cpu_table.rs"));

/// Every key that the backend is registered under.
pub(crate) fn variants() -> impl Iterator<Item = Pattern> {
    let passes = ALL
        .iter()
        .flat_map(|row| [Pass::Forward, Pass::Backward, Pass::Tile].map(|pass| (row, pass)));
    passes.flat_map(|(row, pass)| {
        let id = OperatorId { name: row.name, pass };
        row.pairs(pass == Pass::Backward).flat_map(move |(input, output)| {
            let ranks =
                row.ranks.iter().copied().map(Some).chain(row.ranks.is_empty().then_some(None));
            ranks.map(move |rank| Pattern {
                id,
                input: Some(input),
                output: Some(output),
                rank,
                priority: 0,
            })
        })
    })
}

/// Whether there is a variant for the tensors that key a call.
#[inline]
pub(crate) fn has_variant(op: &dyn Definition, [input, output]: [&Spec; 2]) -> bool {
    op.rules().variants().has(op.id().pass == Pass::Backward, (input.dtype(), output.dtype()))
}

pub(crate) fn plan(request: &Request<'_>) -> Result<Box<dyn Kernel>> {
    let op = &**request.op;
    if !has_variant(op, request.key()) {
        let pairs = op.rules().variants().pairs(op.id().pass == Pass::Backward);
        return Err(missing_pair(
            CPU,
            request,
            pairs.map(|(input, output)| Pair(Some(input), Some(output))),
        ));
    }
    let specs = [request.inputs, request.outputs].map(Specs::Planned);
    let mut planned = Planned::new(op, specs, request.tier, request.threads)?;
    planned.describe(&task(op, request.tier, specs), request.threads);
    Ok(Box::new(planned))
}

/// Whether [`plan`] made `kernel`. The backend's name cannot tell, since anyone may register under it.
pub(crate) fn made(kernel: &dyn Kernel) -> bool {
    (kernel as &dyn Any).is::<Planned>()
}

/// A view whose first element has the index `corner`, or zeros if that is empty.
#[inline(never)]
fn strided(view: &RawView, corner: &[usize]) -> Strided {
    let mut whole = strided_at(Ptr::new(view.ptr), &view.spec);
    whole.ptr = corner
        .iter()
        .zip(&whole.strides)
        .fold(whole.ptr, |ptr, (&index, stride)| ptr.step(index, -stride));
    whole
}

fn strided_at(ptr: Ptr, spec: &Spec) -> Strided {
    Strided {
        ptr,
        dtype: spec.dtype(),
        strides: (0..spec.rank()).map(|axis| spec.byte_stride(axis)).collect(),
    }
}

/// Work's coalesced loops, for people to read.
fn loops(lens: impl IntoIterator<Item = usize>) -> alloc::string::String {
    alloc::format!(
        "loops {:?}",
        lens.into_iter().filter(|&len| len > 1).collect::<alloc::vec::Vec<_>>()
    )
}
