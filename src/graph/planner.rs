//! From a recorded graph to a plan that fits the cap.

use alloc::{boxed::Box, sync::Arc, vec::Vec};

use super::builder::Record;
use super::draft::Draft;
use super::group::{LEAST_FUSED, fuse};
use super::kernel::Stages;
use super::memory::Location;
use super::node::{Access, Home, Tensor};
use super::paths::{Goal, Stage, stages};
use super::scratch::{Layout, whole_lines, with_slack, without_slack};
use super::tiles::Tiling;
use super::unit::{Unit, UnitKernel, units};
use crate::backend::{CPU, Kernel};
use crate::error::{Result, error};
use crate::memory::{try_collect, try_vec};
use crate::ops::OperatorId;
use crate::plan::{Context, Plan, PlanParts, Subject};
use crate::tensor::Spec;

type Outputs<'a> = &'a [(Access, Spec)];

pub(super) fn plan(
    id: OperatorId,
    record: &Record,
    context: &Context,
    outputs: Outputs<'_>,
    cap: usize,
) -> Result<Plan> {
    for goal in [Goal::Speed, Goal::Memory] {
        let mut arranged = Arranged::new(record, context, outputs, goal)?;
        if let Some(bytes) = arranged.fit(without_slack(cap), context.threads())? {
            return arranged.into_plan(id, context, outputs, bytes);
        }
    }
    let least = least_scratch_bytes(record, context, outputs)?;
    Err(error!(
        Memory,
        "scratch is capped at {cap} bytes, but the least that can be planned is {least}"
    ))
}

/// The least cap for which [`plan`] succeeds.
pub(super) fn least_scratch_bytes(
    record: &Record,
    context: &Context,
    outputs: Outputs<'_>,
) -> Result<usize> {
    let least_for = |goal| Arranged::new(record, context, outputs, goal)?.least();
    let least = with_slack(least_for(Goal::Speed)?.min(least_for(Goal::Memory)?));
    isize::try_from(least).map(|_| least).map_err(|_| error!(Memory, "the scratch size overflows"))
}

/// The stages and the places of their intermediates, which no cap changes.
struct Arranged {
    goal: Goal,
    draft: Draft,
    stages: Vec<Stage>,
    layout: Layout,
}

impl Arranged {
    fn new(record: &Record, context: &Context, outputs: Outputs<'_>, goal: Goal) -> Result<Self> {
        let mut draft = Draft::new(record, context, outputs)?;
        draft.rewrite(goal == Goal::Speed)?;
        let nodes = fuse(&mut draft, if goal == Goal::Speed { LEAST_FUSED } else { 2 })?;
        let stages = stages(units(nodes, &draft.tensors, draft.tier, context.threads())?, goal)?;
        Ok(Self { goal, layout: Layout::new(&stages, &draft.tensors)?, draft, stages })
    }

    fn least(&self) -> Result<usize> {
        self.stages.iter().zip(&self.layout.heights).try_fold(0, |least, (stage, [front, back])| {
            let own = match stage {
                Stage::Whole(unit) => whole_lines(unit.scratch_bytes()),
                Stage::Tiled(tiled) => Tiling::finest(&tiled.units)?.slot.bytes(),
            };
            Ok(least.max(front.saturating_add(*back).saturating_add(own)))
        })
    }

    /// Sizes the tiles and their number of tasks. Returns the bytes that a run needs, unless they exceed `most`.
    fn fit(&mut self, most: usize, threads: usize) -> Result<Option<usize>> {
        let mut bytes = 0;
        for (stage, [front, back]) in self.stages.iter_mut().zip(&self.layout.heights) {
            let Some(room) = most.checked_sub(front.saturating_add(*back)) else { return Ok(None) };
            if let Stage::Tiled(tiled) = stage {
                if self.goal == Goal::Memory || tiled.tiling.slot.bytes() > room {
                    tiled.tiling = Tiling::within(&tiled.units, room)?;
                }
                tiled.share(room, threads);
            }
            if stage.scratch_bytes() > room {
                return Ok(None);
            }
            bytes = bytes.max(front + back + stage.scratch_bytes());
        }
        Ok(Some(bytes))
    }

    fn into_plan(
        self,
        id: OperatorId,
        context: &Context,
        outputs: Outputs<'_>,
        bytes: usize,
    ) -> Result<Plan> {
        let Self { draft: Draft { tensors, tier, intermediate_bytes, .. }, stages, layout, .. } =
            self;
        let inputs = tensors.iter().filter(|tensor| matches!(tensor.home, Home::Input(_)));
        let inputs = try_collect(inputs.map(|tensor| tensor.spec.try_clone()))?;
        let overwrites = Overwrites::new(&stages, &tensors, [inputs.len(), outputs.len()])?;
        let foreign = stages.iter().flat_map(Stage::units).filter_map(|unit| match &unit.kernel {
            UnitKernel::Foreign(plan) => Some(plan.backend()),
            UnitKernel::BuiltIn(_) => None,
        });
        let backend = foreign.into_iter().find(|&name| name != CPU).unwrap_or(CPU).into();
        let kept = (0..tensors.len()).filter(|&tensor| layout.is_kept(tensor));
        let saved_bytes = kept.fold(intermediate_bytes, |saved, tensor| {
            saved.saturating_sub(tensors[tensor].spec.bytes())
        });
        let locations =
            try_collect(tensors.iter().enumerate().map(|(tensor, Tensor { home, .. })| {
                Ok(match *home {
                    Home::Input(input) => Location::Input(input),
                    Home::Output(output) => Location::Output(output),
                    Home::Constant(value) => {
                        Location::Constant(value.dtype().pattern(value.to_bits()))
                    }
                    Home::Scratch => Location::Scratch(layout.offset(tensor, bytes)),
                })
            }))?;
        let own_offsets = try_collect(layout.heights.iter().map(|[front, _]| Ok(*front)))?;
        let kernel = Stages { stages, own_offsets, locations, bytes, saved_bytes, tier };
        Ok(Plan(Arc::new(PlanParts {
            id,
            subject: Subject::Graph(Box::new(move |input, output| {
                overwrites.allows(input, output)
            })),
            inputs,
            outputs: try_collect(outputs.iter().map(|(_, spec)| spec.try_clone()))?,
            backend,
            scratch_bytes: kernel.scratch_bytes(),
            kernel: Box::new(kernel),
            executor: context.executor.clone(),
        })))
    }
}

/// Which outputs may be written over which inputs.
struct Overwrites {
    /// For each input, the first stage that no longer needs it, and the outputs that the one before may write over it.
    inputs: Vec<(usize, Vec<usize>)>,
    /// For each output, the first stage that writes it.
    outputs: Vec<usize>,
}

impl Overwrites {
    fn new(stages: &[Stage], tensors: &[Tensor], counts: [usize; 2]) -> Result<Self> {
        let (mut inputs, mut outputs) = (try_vec(counts[0])?, try_vec(counts[1])?);
        inputs.resize(counts[0], (0, Vec::new()));
        outputs.resize(counts[1], usize::MAX);
        for (number, stage) in stages.iter().enumerate() {
            stage.for_each_tensor(&mut |tensor, _| match tensors[tensor].home {
                Home::Input(input) => inputs[input] = (number + 1, Vec::new()),
                Home::Output(output) => outputs[output] = number.min(outputs[output]),
                Home::Constant(_) | Home::Scratch => {}
            });
            let Stage::Whole(Unit { node, kernel: UnitKernel::BuiltIn(kernel), .. }) = stage else {
                continue;
            };
            let (read, written) = node.tensors.split_at(node.inputs);
            let views = |tensor: usize| {
                (0..node.views.len()).filter(move |&view| node.tensors[view] == tensor)
            };
            let is_safe = |read: usize, written: usize| {
                let [own, other] = [read, written].map(|view| &node.views[view]);
                written >= node.inputs
                    && own.ptr == other.ptr
                    && own.spec == other.spec
                    && kernel.may_overwrite(read, written - node.inputs)
            };
            for (&source, &target) in
                written.iter().flat_map(|target| read.iter().map(move |source| (source, target)))
            {
                if let (Home::Input(input), Home::Output(output)) =
                    (tensors[source].home, tensors[target].home)
                    && views(source).all(|read| views(target).all(|written| is_safe(read, written)))
                {
                    inputs[input].1.push(output);
                }
            }
        }
        Ok(Self { inputs, outputs })
    }

    fn allows(&self, input: usize, output: usize) -> bool {
        let ((unneeded, at_once), written) = (&self.inputs[input], self.outputs[output]);
        written >= *unneeded || (written + 1 == *unneeded && at_once.contains(&output))
    }
}
