//! The kinds of work that operators come down to, and the one place where kernels are called.

use alloc::{format, string::String, vec::Vec};

use super::job::{Task, lane_type};
use super::pad::PadWork;
use super::pool;
use crate::backend::Call;
use crate::error::Result;
use crate::kernels::copy;
use crate::kernels::elementwise::{Map, Stroke};
use crate::kernels::join::{Flow, Join};
use crate::kernels::pad::Padding;
use crate::kernels::reduce::{Formula, Gradient, Gradients};
use crate::kernels::simd::Ty;
use crate::kernels::strided::{Ranges, Strided, copy_or_add};
use crate::kernels::window::Pooling;
use crate::kernels::{Machine, Nest, Prepared, Ptr};
use crate::tensor::{Dims, RawView};

#[allow(clippy::large_enum_variant, reason = "a run must not allocate")]
pub(super) enum Work {
    Nothing,
    /// Gradients that have no terms.
    Zeros,
    /// The input to the output, with their types.
    Copy(Nest<2>, [Ty; 2]),
    /// A small copy of long rows or few elements, with its kernel chosen.
    ReadyCopy(Stroke<2>),
    Map(Nest<3>, Map),
    ReadyMap(Stroke<3>),
    /// A formula for each output, over the outputs and the three inputs.
    Gradients(Nest<5>, [Option<Formula>; 2]),
    /// Between one tensor and its parts along an axis.
    Join(usize, Flow),
    Pad(PadWork),
    Pool(Pooling),
}

impl Work {
    pub(super) fn name(&self, machine: Machine<'_>) -> &'static str {
        match self {
            Self::Nothing => "nothing",
            Self::Zeros => "zeros",
            Self::Copy(nest, types) => copy::kernel_name(machine, nest, *types),
            Self::ReadyCopy(_) => "rows",
            Self::Map(nest, map) if !map.is_direct(nest) => "staged-map",
            Self::Map(..) | Self::ReadyMap(_) => "map",
            Self::Gradients(..) => "gradients",
            Self::Join(..) => "join",
            Self::Pad(_) => "pad",
            Self::Pool(pooling) => pooling.variant.name,
        }
    }

    /// The coalesced shape, for work that has one.
    pub(super) fn shape(&self) -> String {
        fn lens<const N: usize>(nest: &Nest<N>) -> Vec<usize> {
            nest.axes.iter().map(|axis| axis.len).collect()
        }
        let lens = match self {
            Self::Copy(nest, _) => lens(nest),
            Self::ReadyCopy(stroke) => lens(&stroke.loops()),
            Self::Map(nest, _) => lens(nest),
            Self::ReadyMap(stroke) => lens(&stroke.loops()),
            Self::Gradients(nest, _) => lens(nest),
            _ => return String::new(),
        };
        format!("loops {lens:?}, ")
    }

    /// # Safety
    /// The call's views must have the specs that the work was made for. If the machine streams, a
    /// fence must follow.
    #[inline]
    pub(super) unsafe fn run(&self, machine: Machine<'_>, call: &mut Call<'_>) -> Result<()> {
        let (output, adds) = (&call.outputs[0], call.accumulate);
        let ptr = |view: &RawView| Ptr::new(view.ptr);
        let map_ptrs = || match call.in_place {
            None => [output, &call.inputs[0], &call.inputs[1]].map(ptr),
            Some(0) => [output, output, &call.inputs[0]].map(ptr),
            Some(_) => [output, &call.inputs[0], output].map(ptr),
        };
        // SAFETY: the work names only elements of views with these specs. A call's inputs are
        // readable, and its outputs writable, apart from all else, and initialised if they are read.
        unsafe {
            match self {
                Self::Nothing => {}
                Self::Copy(nest, types) => copy_or_add(
                    machine,
                    nest.clone(),
                    *types,
                    [output, &call.inputs[0]].map(ptr),
                    adds,
                ),
                Self::ReadyCopy(stroke) => stroke.run([output, &call.inputs[0]].map(ptr)),
                Self::Map(nest, map) => map.run(machine, nest, map_ptrs()),
                Self::ReadyMap(stroke) => stroke.run(map_ptrs()),
                _ => return self.run_engine(machine, call),
            }
        }
        Ok(())
    }

    /// The work that is never over in nanoseconds, kept apart so that the rest has a small frame.
    ///
    /// # Safety
    /// As [`Self::run`].
    #[inline(never)]
    unsafe fn run_engine(&self, machine: Machine<'_>, call: &mut Call<'_>) -> Result<()> {
        let Call { inputs, outputs, accumulate: adds, .. } = *call;
        // SAFETY: as in `run`.
        unsafe {
            match *self {
                Self::Zeros if !adds => outputs.iter().for_each(|output| output.zero()),
                Self::Gradients(ref nest, formulas) => {
                    let gradient = |index: usize| {
                        Some(Gradient {
                            formula: formulas[index]?,
                            ptr: Ptr::new(outputs[index].ptr),
                        })
                    };
                    let (ty, inputs) = (
                        lane_type(&inputs[0].spec),
                        [0, 1, 2].map(|index| Ptr::new(inputs[index].ptr)),
                    );
                    Gradients { outputs: [0, 1].map(gradient), inputs, ty, adds }
                        .run(machine, nest);
                }
                Self::Join(axis, flow) => {
                    let (whole, parts) = if flow == Flow::IntoWhole {
                        (&outputs[0], inputs)
                    } else {
                        (&inputs[0], outputs)
                    };
                    let part = &|index| {
                        parts
                            .get(index)
                            .map(|part: &RawView| (strided(part, &[]), part.spec.shape()[axis]))
                    };
                    Join {
                        whole: strided(whole, &[]),
                        shape: whole.spec.shape(),
                        axis,
                        part,
                        flow,
                        adds,
                    }
                    .run(machine);
                }
                Self::Pad(ref work) => {
                    let (output, source, ranges) = work.corners.views(&outputs[0], &inputs[0]);
                    let padding =
                        Padding { output, source, ranges: &ranges, line: &|axis| work.line(axis) };
                    match work.fill {
                        Some(fill) => padding.forward(machine, fill),
                        None => padding.backward(machine, adds),
                    }
                }
                Self::Pool(ref pooling) => return pool::run(pooling, machine, call),
                // Adding zeros changes nothing.
                Self::Zeros | Self::Nothing => {}
                Self::Copy(..) | Self::ReadyCopy(_) | Self::Map(..) | Self::ReadyMap(_) => {
                    unreachable!("`run` does these itself")
                }
            }
        }
        Ok(())
    }
}

/// A view whose first element has the index `corner`, or zeros if that is empty.
fn strided(view: &RawView, corner: &[usize]) -> Strided {
    let strides: crate::kernels::PerAxis<isize> =
        (0..view.spec.rank()).map(|axis| view.spec.byte_stride(axis)).collect();
    let ptr = corner
        .iter()
        .zip(&strides)
        .fold(Ptr::new(view.ptr), |ptr, (&index, stride)| ptr.step(index, -stride));
    Strided { ptr, ty: lane_type(&view.spec), strides }
}

/// Where a tile's output and its input start in the whole ones. Both are empty for no tile.
pub(super) struct Corners([Dims; 2]);

impl Corners {
    pub(super) fn of(task: &Task<'_>) -> Self {
        let corners =
            task.place.map(|place| [place.region, place.field].map(|region| region.first().into()));
        Self(corners.unwrap_or_default())
    }

    /// Both views as parts of the whole tensors, and the box that the output is.
    fn views(&self, output: &RawView, input: &RawView) -> (Strided, Strided, Ranges) {
        let first = |axis: usize| self.0[0].get(axis).copied().unwrap_or(0);
        let ranges = output
            .spec
            .shape()
            .iter()
            .enumerate()
            .map(|(axis, len)| first(axis)..first(axis) + len);
        (strided(output, &self.0[0]), strided(input, &self.0[1]), ranges.collect())
    }
}
