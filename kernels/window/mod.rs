//! Pooling: folds over windows, one axis at a time.
//!
//! A call goes through these modules, each of which uses only those before it and the [`vector`] loops:
//!
//! 1. [`problem`] puts the axes in memory order, and says what each output reads.
//! 2. [`route`] chooses the passes, and a box of outputs that fits the cache.
//! 3. [`plan`] turns a box into a program of kernel calls.
//! 4. [`run`] runs that program on every box that is alike, or records it for later runs.
//!
//! A mean's gradient is a sum over the transposed windows. A [maximum's](max_gradient) runs the same steps to find the winners.
//! Windows and strides fix the order of each sum, so boxes, tiers, threads and scratch memory change no bit.

mod axis;
mod block;
mod entries;
mod lane_type;
mod max_gradient;
mod plan;
mod problem;
mod region;
pub mod resize;
mod route;
mod run;
mod vector;

use alloc::sync::Arc;
use core::mem::MaybeUninit;

use smallvec::SmallVec;

pub use axis::{Spacing, Windows};
pub use max_gradient::StrayIndex;
pub use run::recording::Recording;
pub use vector::divisor::Rounding;

use self::lane_type::LaneType;
use crate::kernels::DType;
use crate::kernels::loops::{Machine, Strided};
use crate::kernels::program::copy_or_add;
use crate::kernels::simd::DetectedTier;
use max_gradient::scatter;
use problem::{Problem, picked_sources};
use run::maxima::maxima;
use run::recording;
use run::scratch::{Scratch, stack_bytes};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Mean,
    MeanGradient,
    Max,
    MaxGradient,
}

/// One pooled axis, in the forward direction.
#[derive(Clone, Copy, Debug)]
pub struct PooledAxis {
    pub windows: Windows,
    /// The same windows, over the positions that count in a mean's divisor.
    pub counted: Windows,
}

/// How indices number the elements of the input.
#[derive(Clone, Debug)]
pub struct Numbering {
    /// The shape of the whole input.
    pub shape: SmallVec<[usize; 6]>,
    /// Where the input starts in it, if it is a tile's.
    pub corner: SmallVec<[usize; 6]>,
    /// Whether the pooled axes count in reverse order.
    pub is_column_major: bool,
}

/// A pooling without its memory. Its tensors have two plain axes besides the pooled ones.
#[derive(Clone, Debug)]
pub struct Pooling {
    pub kind: Kind,
    pub axes: SmallVec<[PooledAxis; 4]>,
    /// The tensors' first pooled axis.
    pub first_axis: usize,
    /// The lengths of the plain axes.
    pub plain: [usize; 2],
    pub rounding: Rounding,
    /// If there are indices.
    pub numbering: Option<Numbering>,
    /// Whether a chain's frames may be on the stack too.
    pub is_tile: bool,
    pub variant: &'static Variant,
    /// See [`Self::record`].
    pub recording: Option<Arc<Recording>>,
}

/// The tensors of a call.
pub struct Operands {
    /// What the windows read: a mean's gradient, or else the forward input.
    pub source: Strided,
    pub output: Strided,
    /// The gradient that a maximum's backward pass is given.
    pub gradient: Option<Strided>,
    /// An output of the forward pass, and an input of the backward one.
    pub indices: Option<Strided>,
    pub adds: bool,
}

/// The engine for one kind, dtype pair and rank. `build.rs` makes them.
#[derive(Debug)]
pub struct Variant {
    pub name: &'static str,
    /// The types that the folds may work in, from the narrowest up.
    pub(super) lanes: &'static [LaneType],
    pub(super) engine: &'static dyn Engine,
}

/// The variant for an input dtype, an output dtype and a number of pooled axes.
pub fn variant(kind: Kind, [input, output]: [DType; 2], rank: usize) -> Option<&'static Variant> {
    entries::pooling_variant((kind, LaneType::Of(input), LaneType::Of(output), rank))
}

/// The engine for tensors of `N` axes: two more than the rank.
#[derive(Debug)]
pub(super) struct Axes<const N: usize>;

pub(super) trait Engine: core::fmt::Debug + Sync {
    /// # Safety
    /// As [`Pooling::run`].
    unsafe fn run(
        &self,
        pooling: &Pooling,
        operands: &Operands,
        machine: Machine<'_>,
        scratch: &mut [MaybeUninit<u8>],
    ) -> Result<(), StrayIndex>;

    fn survey(
        &self,
        pooling: &Pooling,
        operands: &Operands,
        tier: DetectedTier,
        describes: bool,
    ) -> Survey;

    fn record(
        &self,
        pooling: &Pooling,
        operands: &Operands,
        machine: Machine<'_>,
        wants_scratch: bool,
    ) -> Option<Recording>;
}

/// What a run would do.
pub struct Survey {
    /// The scratch memory that one thread would gain from.
    pub scratch_bytes: usize,
    /// The passes, for people to read, if they were asked for.
    pub route: alloc::string::String,
}

impl Survey {
    fn new<const N: usize>(
        problem: &Problem<'_, N>,
        wanted_bytes: usize,
        route: Option<alloc::string::String>,
    ) -> Self {
        // Scratch memory has no particular alignment.
        let scratch_bytes = if wanted_bytes > stack_bytes(problem) {
            wanted_bytes + super::simd::WIDEST
        } else {
            0
        };
        Self { scratch_bytes, route: route.unwrap_or_default() }
    }
}

impl Pooling {
    /// Writes every element of the outputs, or nothing if a saved index is outside its window.
    ///
    /// # Safety
    /// The operands must be valid for the shapes that the axes give, and have the variant's types. The
    /// outputs must be apart from everything else, and initialised if they are added to. But for their addresses, the
    /// operands must be those of any [recording](Self::record). If the machine streams, a fence must follow.
    pub unsafe fn run(
        &self,
        operands: &Operands,
        machine: Machine<'_>,
        scratch: &mut [MaybeUninit<u8>],
    ) -> Result<(), StrayIndex> {
        // SAFETY: the contracts are the same.
        unsafe {
            match self.recording_for(machine) {
                Some(recording) if recording.replay(operands.bases(), machine, scratch) => Ok(()),
                _ => self.variant.engine.run(self, operands, machine, scratch),
            }
        }
    }

    /// Plans every box now, where that pays. The operands must be at address zero, and the machine have one task.
    pub fn record(&mut self, operands: &Operands, machine: Machine<'_>, wants_scratch: bool) {
        let recording = self.variant.engine.record(self, operands, machine, wants_scratch);
        self.recording = recording.map(Arc::new);
    }

    pub fn recording_for(&self, machine: Machine<'_>) -> Option<&Recording> {
        self.recording.as_deref().filter(|recording| recording.suits(machine))
    }

    /// The operands' addresses are not looked at.
    pub fn survey(&self, operands: &Operands, tier: DetectedTier, describes: bool) -> Survey {
        self.variant.engine.survey(self, operands, tier, describes)
    }
}

/// How a pooling is computed.
enum Method {
    /// Each output is one source.
    Copy,
    Folds,
    /// A maximum's gradient, for short windows that do not overlap.
    Selection,
    /// Any other gradient of a maximum.
    Scatter,
}

impl<const N: usize> Problem<'_, N> {
    #[inline(never)]
    fn method(&self) -> Method {
        match self.pooling.kind {
            Kind::MaxGradient if self.can_select() => Method::Selection,
            Kind::MaxGradient => Method::Scatter,
            _ if self.is_copy() => Method::Copy,
            _ => Method::Folds,
        }
    }
}

impl<const N: usize> Engine for Axes<N> {
    unsafe fn run(
        &self,
        pooling: &Pooling,
        operands: &Operands,
        machine: Machine<'_>,
        scratch: &mut [MaybeUninit<u8>],
    ) -> Result<(), StrayIndex> {
        let problem = &mut Problem::<N>::new(pooling, operands);
        let scratch = &Scratch::new(scratch, stack_bytes(problem));
        // SAFETY: the problem names just the elements of the operands, which the caller lends, and it fences a copy that streams.
        unsafe {
            match problem.method() {
                Method::Copy => {
                    let nest = picked_sources(
                        &problem.axes,
                        [&problem.output.strides, &problem.source.strides],
                    );
                    let [to, from] = [&operands.output, &operands.source];
                    copy_or_add(machine, nest, [to.dtype, from.dtype], [to.ptr, from.ptr], false);
                }
                Method::Folds if pooling.kind == Kind::Max => maxima(problem, machine, scratch),
                Method::Folds => run::pool(problem, machine, scratch),
                Method::Selection => problem.select(machine),
                Method::Scatter => return scatter::send_to_maxima(problem, machine, scratch),
            }
        }
        Ok(())
    }

    fn survey(
        &self,
        pooling: &Pooling,
        operands: &Operands,
        tier: DetectedTier,
        describes: bool,
    ) -> Survey {
        let problem = &mut Problem::<N>::new(pooling, operands);
        match problem.method() {
            Method::Copy => Survey::new(problem, 0, describes.then(|| "copied".into())),
            Method::Folds => {
                problem.find_indices();
                run::survey(problem, tier, describes)
            }
            Method::Selection => {
                Survey::new(problem, 0, describes.then(|| "selected in place".into()))
            }
            Method::Scatter => scatter::survey(problem, tier, describes),
        }
    }

    fn record(
        &self,
        pooling: &Pooling,
        operands: &Operands,
        machine: Machine<'_>,
        wants_scratch: bool,
    ) -> Option<Recording> {
        let problem = &mut Problem::<N>::new(pooling, operands);
        matches!(problem.method(), Method::Folds).then_some(())?;
        problem.find_indices();
        (!problem.is_amended()).then(|| recording::record(problem, machine, wants_scratch))?
    }
}
