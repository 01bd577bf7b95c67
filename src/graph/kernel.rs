//! A graph's stages, as the kernel of a plan.

use alloc::{format, string::String, vec::Vec};
use core::{fmt, slice};

use super::memory::{Location, Memory};
use super::paths::Stage;
use super::scratch::{LINE, whole_lines, with_slack};
use super::unit::UnitKernel;
use crate::backend::Kernel;
use crate::error::Result;
use crate::kernels::simd::Tier;
use crate::work::Call;

pub(super) struct Stages {
    pub(super) stages: Vec<Stage>,
    /// For each stage, where the scratch memory that it has to itself starts.
    pub(super) own_offsets: Vec<usize>,
    /// For each tensor.
    pub(super) locations: Vec<Location>,
    /// The scratch memory from its first line on.
    pub(super) bytes: usize,
    /// Of the intermediates that are not written whole.
    pub(super) saved_bytes: usize,
    pub(super) tier: Tier,
}

impl Stage {
    pub(super) fn scratch_bytes(&self) -> usize {
        match self {
            Self::Whole(unit) => whole_lines(unit.scratch_bytes()),
            Self::Tiled(tiled) => tiled.scratch_bytes(),
        }
    }
}

impl Kernel for Stages {
    fn run(&self, call: &mut Call<'_>) -> Result<()> {
        let ((scratch, lent), lone_pair) =
            (call.aligned_scratch(), call.in_place.map(|input| (input, 0)));
        let in_place_pairs =
            if lone_pair.is_some() { lone_pair.as_slice() } else { call.in_place_pairs };
        let memory = Memory {
            locations: &self.locations,
            inputs: call.inputs,
            outputs: call.outputs,
            in_place_pairs,
            scratch,
        };
        for (stage, &own_offset) in self.stages.iter().zip(&self.own_offsets) {
            // SAFETY: the plan has checked the views, the pairs and the scratch memory, and the stages run in their order.
            if matches!(stage, Stage::Whole(unit) if unsafe { unit.run_if_ready(&memory) }) {
                continue;
            }
            // What is lent beyond the need serves a stage that can use more.
            let (offset, bytes) = match (stage.scratch_bytes(), lent.saturating_sub(self.bytes)) {
                (needed, spare) if spare > needed => (self.bytes, spare),
                (needed, _) => (own_offset, needed),
            };
            // SAFETY: as above, and the stage's own bytes lie apart from every tensor that is alive.
            unsafe {
                let scratch = if bytes == 0 {
                    &mut []
                } else {
                    slice::from_raw_parts_mut(scratch.element::<u8>(offset).cast(), bytes)
                };
                let Call { allocates_scratch, executor, .. } = *call;
                let call = Call {
                    in_place_pairs,
                    scratch,
                    allocates_scratch,
                    executor,
                    ..Call::new(&[], &[])
                };
                match stage {
                    Stage::Whole(unit) => unit.run_whole(&memory, call)?,
                    Stage::Tiled(tiled) => tiled.run(&memory, self.tier, call)?,
                }
            }
        }
        call.covered = true;
        Ok(())
    }

    fn name(&self) -> &str {
        match () {
            () if self.stages.iter().any(|stage| stage.units().len() > 1) => "tiled-steps",
            () if self.stages.iter().any(|stage| stage.units()[0].node.names.len() > 1) => {
                "fused-steps"
            }
            () => "whole-steps",
        }
    }

    fn details(&self) -> String {
        let mut stages: Vec<_> = self.stages.iter().map(|stage| format!("{stage}")).collect();
        stages.extend(self.stages.is_empty().then(|| "nothing".into()));
        let (scratch, saved) = (self.scratch_bytes(), self.saved_bytes);
        format!(
            "{}, {scratch} bytes of scratch, {saved} bytes of intermediates saved",
            stages.join(", then ")
        )
    }

    fn tier(&self) -> Option<Tier> {
        let tiers =
            self.stages.iter().flat_map(Stage::units).filter_map(|unit| unit.kernel().tier());
        tiers.max().or(self.stages.is_empty().then_some(self.tier))
    }

    fn scratch_bytes(&self) -> usize {
        with_slack(self.bytes)
    }

    fn useful_scratch_bytes(&self) -> usize {
        let gain = |stage: &Stage| match stage {
            Stage::Whole(unit) => Some(unit.kernel().useful_scratch_bytes())
                .filter(|&bytes| bytes > stage.scratch_bytes()),
            Stage::Tiled(_) => None,
        };
        self.stages
            .iter()
            .filter_map(gain)
            .max()
            .map_or(0, |more| more.saturating_add(self.bytes + LINE))
    }
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tiled(tiled) => tiled.fmt(f),
            Self::Whole(unit) => match &unit.kernel {
                UnitKernel::Foreign(plan) => write!(f, "{unit} whole on {}", plan.backend()),
                UnitKernel::BuiltIn(_) if unit.node.names.len() == 1 => write!(f, "{unit} whole"),
                UnitKernel::BuiltIn(_) => write!(f, "{unit}"),
            },
        }
    }
}
