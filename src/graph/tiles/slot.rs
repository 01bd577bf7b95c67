//! Where one tile's intermediates are kept: in two buffers, which the units write in turn.

use alloc::vec::Vec;
use core::ops::Range;

use crate::graph::scratch::{whole_lines, with_slack};
use crate::graph::unit::Unit;
use crate::tensor::Dims;

/// With shorter rows, kernels lose more by the gaps between them than is saved by not copying.
pub(in crate::graph) const LEAST_ROW_BYTES: usize = 512;

/// Where a unit writes.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Target {
    /// To the buffer that it does not read.
    Apart,
    /// Over what it is fed.
    InPlace,
    /// Around what it is fed, which was written straight to its place in this unit's output. In a
    /// tile whose field is more than that place holds, it writes apart.
    Around,
}

pub(in crate::graph) struct Slot {
    /// One for each unit.
    pub(super) targets: Vec<Target>,
    /// For each unit but the last, which buffer it writes if none writes around its value.
    turns: Vec<bool>,
    capacities: [usize; 2],
    /// The scratch memory of the units' own kernels, which comes after the buffers.
    lent_bytes: usize,
}

impl Slot {
    /// `sizes` has the largest tile of each unit's output. Writing around a value needs more memory,
    /// so it is left out if that exceeds `room`.
    pub(super) fn new(units: &[Unit], sizes: &[Dims], room: usize) -> Self {
        let own = |(unit, size): (&Unit, &Dims)| {
            unit.node.op.rules().tile_scratch_bytes(unit.inputs(), size)
        };
        let lent_bytes =
            whole_lines(with_slack(units.iter().zip(sizes).map(own).max().unwrap_or(0)));
        let (last, room) = (units.len() - 1, room.saturating_sub(lent_bytes));
        let (mut targets, mut turns) = (alloc::vec![Target::Apart; units.len()], Vec::new());
        let (mut turn, mut capacities) = (true, [0; 2]);
        for (index, (unit, size)) in units[..last].iter().zip(sizes).enumerate() {
            if index > 0 && unit.can_run_in_place() {
                targets[index] = Target::InPlace;
            } else {
                turn = !turn;
            }
            let bytes = size.iter().product::<usize>() * unit.output().dtype().size();
            let capacity = &mut capacities[usize::from(turn)];
            *capacity = whole_lines(bytes).max(*capacity);
            turns.push(turn);
        }
        // A unit that writes around its value misses a turn, so either buffer may have to hold anything.
        let larger = capacities[0].max(capacities[1]);
        let mut writer = 0;
        for index in (1..last).filter(|_| larger <= room / 2) {
            if targets[index] == Target::InPlace {
                continue;
            }
            let unit = &units[index];
            let row_bytes = || {
                row_len(&unit.output().order(), &sizes[index - 1], &sizes[index])
                    * unit.output().dtype().size()
            };
            let pays = unit.copied_box().is_some() && row_bytes() >= LEAST_ROW_BYTES;
            if pays && targets[writer] == Target::Apart {
                (targets[index], capacities) = (Target::Around, [larger; 2]);
            }
            writer = index;
        }
        Self { targets, turns, capacities, lent_bytes }
    }

    pub(in crate::graph) fn bytes(&self) -> usize {
        self.capacities[0].saturating_add(self.capacities[1]).saturating_add(self.lent_bytes)
    }

    /// The bytes that a unit's kernel may use.
    pub(super) fn lent(&self) -> Range<usize> {
        self.bytes() - self.lent_bytes..self.bytes()
    }

    /// The bytes that a unit writes to, after so many units have missed their turn.
    pub(super) fn buffer(&self, unit: usize, missed_turns: usize) -> Range<usize> {
        match self.turns[unit] == missed_turns.is_multiple_of(2) {
            false => 0..self.capacities[0],
            true => self.capacities[0]..self.lent().start,
        }
    }

    /// The unit that may write around what `unit` writes.
    pub(super) fn surrounding(&self, unit: usize) -> Option<usize> {
        let next =
            (unit + 1..self.targets.len()).find(|&next| self.targets[next] != Target::InPlace);
        next.filter(|&next| self.targets[next] == Target::Around)
    }
}

/// How many elements of a box of size `inner` lie side by side in a dense one of size `outer`, with axes in `order`.
fn row_len(order: &[usize], inner: &[usize], outer: &[usize]) -> usize {
    let cut = order.iter().rposition(|&axis| inner[axis] != outer[axis]);
    order[cut.unwrap_or(0)..].iter().map(|&axis| inner[axis]).product()
}
