//! Several operators as one program, which a graph's planner makes and runs as it would any operator.

use alloc::{sync::Arc, vec::Vec};

use smallvec::SmallVec;

use super::program::{Builder, Operand, schedule};
use crate::error::{Error, Result};
use crate::kernels::program::{MAX_INSTRUCTIONS, Value};
use crate::ops::{
    AxisSet, Declared, Definition, EachField, EachShape, Role, Rules, Signature, broadcast,
};
use crate::tensor::{DType, Dims, Region, Scalar, Spec, Specs};
use crate::work::{Builtin, EachWork, Listed, Site, Task, Values, Variants};

/// Its tensors all have its rank, and broadcast to its shape.
#[derive(Debug)]
pub(crate) struct Fused {
    pub(crate) shape: Dims,
    /// A bit for each axis that is folded.
    pub(crate) folded: u64,
    pub(crate) slots: Vec<Slot>,
    pub(crate) steps: Vec<FusedStep>,
    /// The axes that a tile must have whole.
    pub(crate) uncut_axes: u64,
}

/// Where a value comes from.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Slot {
    Input { input: usize, is_per_row: bool },
    Constant(Scalar),
    Result { dtype: DType, output: Option<usize> },
}

#[derive(Clone, Debug)]
pub(crate) struct FusedStep {
    pub(crate) op: Arc<dyn Definition>,
    pub(crate) site: Site,
    /// The slots of its inputs, and then of its outputs.
    pub(crate) slots: SmallVec<[u8; 8]>,
    pub(crate) inputs: usize,
}

impl FusedStep {
    pub(crate) fn inputs(&self) -> impl Iterator<Item = usize> {
        self.slots[..self.inputs].iter().map(|&slot| slot.into())
    }

    pub(crate) fn outputs(&self) -> impl Iterator<Item = usize> {
        self.slots[self.inputs..].iter().map(|&slot| slot.into())
    }
}

impl Fused {
    /// An output that follows from the one step that folds, which may keep something there until it is written.
    fn parking(&self) -> Option<usize> {
        let folds = |step: &&FusedStep| step.site.count > 1 || step.site.per_row != 0;
        (self.steps.iter().filter(folds).count() == 1).then_some(())?;
        let mut following = 0u64;
        for step in &self.steps {
            if folds(&step) || step.inputs().any(|slot| following >> slot & 1 == 1) {
                // One of several gradients may not read what the others do.
                let Some(slot) = step.outputs().next().filter(|_| !step.site.is_backward) else {
                    continue;
                };
                following |= 1 << slot;
                if let Slot::Result { output: output @ Some(_), .. } = self.slots[slot] {
                    return output;
                }
            }
        }
        None
    }

    fn write(&self, task: &Task<'_>, shape: &[usize], builder: &mut Builder<'_>) {
        let rank = shape.len();
        let parking = self.parking().map(|output| Operand::output(task, output, rank));
        let parking = parking.filter(|output| output.still_axes(shape) == 0);
        let mut values = [None::<Value>; MAX_INSTRUCTIONS];
        for step in &self.steps {
            let mut inputs = Values::new();
            for slot in step.inputs() {
                inputs.push(*values[slot].get_or_insert_with(|| match self.slots[slot] {
                    Slot::Input { input, is_per_row: false } => {
                        builder.read(&Operand::input(task, input, rank))
                    }
                    Slot::Input { input, is_per_row: true } => {
                        builder.read_per_row(&Operand::input(task, input, rank))
                    }
                    Slot::Constant(value) => builder.constant_bits(value.dtype(), value.to_bits()),
                    Slot::Result { .. } => unreachable!("a step reads only earlier ones"),
                }));
            }
            let parking = parking.as_ref().and_then(|output| builder.parking(&step.site, output));
            let op = step.op.rules().as_fusable().expect("only such steps are fused");
            let results = op.emit(&Site { parking, ..step.site }, builder, &inputs);
            for (slot, value) in step.outputs().zip(results) {
                if let Slot::Result { dtype, output } = self.slots[slot] {
                    let value = *values[slot].insert(builder.convert(value, dtype));
                    output.into_iter().for_each(|output| {
                        builder.write(&Operand::output(task, output, rank), value)
                    });
                }
            }
        }
    }

    /// The tensor whose order leaves the fewest bytes to transpose.
    fn leader(&self, task: &Task<'_>, rank: usize) -> Operand {
        let innermost = |spec: &Spec| {
            let long = (0..rank).filter(|&axis| spec.shape()[axis] > 1);
            long.min_by_key(|&axis| spec.strides()[axis].unsigned_abs())
        };
        let tensor = |number: usize| match number.checked_sub(task.inputs.len()) {
            None => task.inputs.get(number),
            Some(output) => task.outputs.get(output),
        };
        let numbers = 0..task.inputs.len() + task.outputs.len();
        let served = |&number: &usize| {
            let alike = numbers
                .clone()
                .map(tensor)
                .filter(|spec| innermost(spec) == innermost(tensor(number)));
            // Of equals, rows follow what they fold, and the rest what it writes.
            let preference = if self.folded == 0 { number } else { !number };
            (
                tensor(number).len(),
                alike.map(Spec::bytes).fold(0, usize::saturating_add),
                preference,
            )
        };
        let best = numbers.clone().max_by_key(served).unwrap_or(0);
        match best.checked_sub(task.inputs.len()) {
            None => Operand::input(task, best, rank),
            Some(output) => Operand::output(task, output, rank),
        }
    }

    /// The loops behind a box of an output.
    fn loops(&self, size: &[usize]) -> Dims {
        let len = |axis: usize| {
            if AxisSet(self.folded).has(axis) { self.shape[axis] } else { size[axis] }
        };
        (0..size.len()).map(len).collect()
    }
}

impl Builtin for Fused {
    fn lower(&self, task: &Task<'_>, each: EachWork<'_>) -> Result<()> {
        let shape = self.loops(task.outputs.get(0).shape());
        let write = |builder: &mut Builder<'_>| {
            self.write(task, &shape, builder);
            builder.merge_pairs();
        };
        schedule(task, (&shape, self.folded), &self.leader(task, shape.len()), &write, each)
    }
}

impl Rules for Fused {
    fn infer(&self, _: Specs<'_>, _: EachShape<'_>) -> Result<()> {
        Err(Error::backend("fused steps are validated one by one"))
    }

    fn fields(
        &self,
        inputs: Specs<'_>,
        _: usize,
        region: &Region,
        each: EachField<'_>,
    ) -> Result<()> {
        AxisSet(self.folded)
            .widen(&self.shape, region, &mut |rows| broadcast::fields(inputs, &rows, each));
        Ok(())
    }

    fn largest_field(&self, inputs: Specs<'_>, input: usize, size: &[usize]) -> Result<Dims> {
        Ok(broadcast::largest_field(inputs.get(input).shape(), &self.loops(size)))
    }

    fn uncut_axes(&self) -> Option<u64> {
        Some(self.uncut_axes)
    }
}

impl Declared for Fused {
    fn declared(&self) -> &'static Signature {
        const PLAIN: Signature = Signature::new("Fused", &[Role::Data], &[Role::Data]).variadic();
        // Casts and gradients alone may come down to a copy, whose sides must be apart.
        let computes = self.steps.iter().any(|step| step.op.has_in_place_form());
        if computes && self.folded == 0 { const { &PLAIN.in_place() } } else { &PLAIN }
    }
}

impl Listed for Fused {
    fn variants(&self) -> &'static Variants {
        &Variants::NONE
    }
}
