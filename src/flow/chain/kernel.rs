//! A chain's stages as the kernel of a plan, and their places in the scratch memory.
//!
//! Whole intermediates lie at the front and at the back in turn. What a stage needs for itself lies
//! between its input and its output.

use alloc::{format, string::String, vec::Vec};
use core::slice;

use super::link::Link;
use super::schedule::{self, Choice};
use super::tiled::Tiled;
use super::whole::Whole;
use crate::backend::Kernel;
use crate::error::Result;
use crate::kernels::simd::Tier;
use crate::plan::Context;
use crate::tensor::{DType, RawView, Spec};
use crate::work::{Call, Executor};

/// Buffers start at cache lines, which suits every dtype and keeps threads apart.
const LINE: usize = 64;

/// It saturates, at a size that no cap admits.
pub(super) fn whole_lines(bytes: usize) -> usize {
    bytes.checked_next_multiple_of(LINE).unwrap_or(usize::MAX)
}

/// How much lent memory surely holds `bytes` that start at a line.
pub(super) fn with_slack(bytes: usize) -> usize {
    if bytes == 0 { 0 } else { bytes.saturating_add(LINE - 1) }
}

/// The inverse of [`with_slack`], for a cap.
pub(super) fn without_slack(cap: usize) -> usize {
    cap.min(isize::MAX as usize).saturating_sub(LINE - 1)
}

/// The memory of one run of a stage.
///
/// # Safety of running a stage
/// All tensors must have the planned specs. The inputs and the value must be readable, and the output
/// writable and apart from all else. The scratch memory must be as large as the stage asks for.
pub(super) struct Operands<'a> {
    /// All inputs of the chain.
    pub(super) inputs: &'a [RawView],
    /// The chained value that the stage reads.
    pub(super) value: *mut u8,
    pub(super) output: *mut u8,
    pub(super) output_is_initialised: bool,
    /// It starts at a line.
    pub(super) scratch: &'a mut [u8],
    pub(super) executor: Option<&'a dyn Executor>,
}

/// A view of a tensor that is initialised.
pub(super) fn view(ptr: *mut u8, spec: &Spec) -> RawView {
    RawView { ptr, spec: spec.clone(), initialised: true }
}

pub(super) struct Stages {
    stages: Vec<Stage>,
    /// The scratch memory from its first line on.
    bytes: usize,
    tier: Option<Tier>,
}

struct Stage {
    runner: Runner,
    /// The offset and the spec of the result, unless that is the chain's.
    result: Option<(usize, Spec)>,
    own_offset: usize,
}

enum Runner {
    Whole(Whole),
    Tiled(Tiled),
}

impl Runner {
    fn scratch_bytes(&self) -> usize {
        match self {
            Self::Whole(whole) => whole.scratch_bytes(),
            Self::Tiled(tiled) => tiled.scratch_bytes(),
        }
    }
}

impl Stages {
    pub(super) fn new(links: &[Link], context: &Context, cap: usize) -> Result<Self> {
        let (mut stages, mut bytes) = (Vec::new(), 0);
        for Choice { links: stage, tiling, kept_bytes } in schedule::cheapest(links, cap)? {
            let result = links.get(stage.end).map(|next| (0, next.value().clone()));
            let room = without_slack(cap) - kept_bytes;
            let runner = match tiling {
                None => Runner::Whole(Whole::new(&links[stage.start], context)?),
                Some(tiling) => Runner::Tiled(Tiled::new(&links[stage], tiling, context, room)?),
            };
            bytes = bytes.max(kept_bytes + runner.scratch_bytes());
            stages.push(Stage { runner, result, own_offset: 0 });
        }
        let mut front = 0;
        for (index, stage) in stages.iter_mut().enumerate() {
            let size = stage.result.as_ref().map_or(0, |(_, spec)| whole_lines(spec.bytes()));
            if index % 2 == 0 {
                front = size;
            } else if let Some((offset, _)) = &mut stage.result {
                *offset = bytes - size;
            }
            stage.own_offset = front;
        }
        Ok(Self { stages, bytes, tier: links.iter().filter_map(|link| link.plan.tier()).max() })
    }
}

impl Kernel for Stages {
    fn run(&self, call: &mut Call<'_>) -> Result<()> {
        let lent = call.take_scratch().as_mut_ptr();
        let base = lent.wrapping_add(lent.addr().wrapping_neg() % LINE);
        let mut value = call.inputs[0].ptr;
        for Stage { runner, result, own_offset } in &self.stages {
            let (output, output_is_initialised) = match result {
                // Scratch bytes are valid for every other dtype, so a plug-in needs no zeros.
                Some((offset, spec)) => (base.wrapping_add(*offset), spec.dtype() != DType::Bool),
                None => (call.outputs[0].ptr, call.outputs[0].initialised),
            };
            // SAFETY: the plan has checked the views and the size of the scratch memory, in which
            // the stage's value, own memory and result lie apart. The stage before wrote the value.
            unsafe {
                let own = base.wrapping_add(*own_offset);
                let operands = Operands {
                    inputs: call.inputs,
                    value,
                    output,
                    output_is_initialised,
                    scratch: slice::from_raw_parts_mut(own, runner.scratch_bytes()),
                    executor: call.executor,
                };
                match runner {
                    Runner::Whole(whole) => whole.run(operands)?,
                    Runner::Tiled(tiled) => tiled.run(operands)?,
                }
            }
            value = output;
        }
        call.covered = true;
        Ok(())
    }

    fn name(&self) -> &str {
        let is_tiled = |stage: &Stage| matches!(stage.runner, Runner::Tiled(_));
        if self.stages.iter().any(is_tiled) { "tiled-steps" } else { "whole-steps" }
    }

    fn details(&self) -> String {
        let stages = self.stages.iter().map(|stage| match &stage.runner {
            Runner::Whole(whole) => format!("{whole}"),
            Runner::Tiled(tiled) => format!("{tiled}"),
        });
        let stages = stages.collect::<Vec<_>>().join(", then ");
        format!("{stages}, {} bytes of scratch", self.scratch_bytes())
    }

    fn tier(&self) -> Option<Tier> {
        self.tier
    }

    fn scratch_bytes(&self) -> usize {
        with_slack(self.bytes)
    }
}
