//! Where one tile's intermediates are kept: in two buffers, which the links write in turn.

use alloc::vec::Vec;
use core::ops::Range;

use super::kernel::whole_lines;
use super::link::Link;
use crate::tensor::Dims;

/// With shorter rows, kernels lose more by the gaps between them than is saved by not copying.
const LEAST_ROW_BYTES: usize = 512;

/// Where a link writes.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Target {
    /// To the buffer that it does not read.
    Apart,
    /// Over the chained value.
    InPlace,
    /// Around the chained value, which was written straight to its place in this link's output. In a
    /// tile whose field is more than that place holds, it writes apart.
    Around,
}

#[derive(Clone)]
pub(super) struct Slot {
    /// One for each link.
    pub(super) targets: Vec<Target>,
    /// For each link but the last, which buffer it writes if none writes around its value.
    turns: Vec<bool>,
    capacities: [usize; 2],
}

impl Slot {
    /// `sizes` has the largest tile of each link's output. Writing around a value needs more memory,
    /// so it is left out if that exceeds `room`.
    pub(super) fn new(links: &[Link], sizes: &[Dims], room: usize) -> Self {
        let last = links.len() - 1;
        let (mut targets, mut turns) = (alloc::vec![Target::Apart; links.len()], Vec::new());
        let (mut turn, mut capacities) = (true, [0; 2]);
        for (index, (link, size)) in links[..last].iter().zip(sizes).enumerate() {
            if index > 0 && link.can_run_in_place() {
                targets[index] = Target::InPlace;
            } else {
                turn = !turn;
            }
            let bytes = size.iter().product::<usize>() * link.output().dtype().size();
            let capacity = &mut capacities[usize::from(turn)];
            *capacity = whole_lines(bytes).max(*capacity);
            turns.push(turn);
        }
        // A link that writes around its value misses a turn, so either buffer may have to hold anything.
        let larger = capacities[0].max(capacities[1]);
        let mut writer = 0;
        for index in (1..last).filter(|_| larger <= room / 2) {
            if targets[index] == Target::InPlace {
                continue;
            }
            let link = &links[index];
            let row_bytes = row_len(&sizes[index - 1], &sizes[index]) * link.value().dtype().size();
            let pays = link.copied_box.is_some() && row_bytes >= LEAST_ROW_BYTES;
            if pays && targets[writer] == Target::Apart {
                (targets[index], capacities) = (Target::Around, [larger; 2]);
            }
            writer = index;
        }
        Self { targets, turns, capacities }
    }

    pub(super) fn bytes(&self) -> usize {
        self.capacities[0].saturating_add(self.capacities[1])
    }

    /// The bytes that a link writes to, after so many links have missed their turn.
    pub(super) fn buffer(&self, link: usize, missed_turns: usize) -> Range<usize> {
        match self.turns[link] == missed_turns.is_multiple_of(2) {
            false => 0..self.capacities[0],
            true => self.capacities[0]..self.bytes(),
        }
    }

    /// The link that may write around what `link` writes.
    pub(super) fn surrounding(&self, link: usize) -> Option<usize> {
        let next =
            (link + 1..self.targets.len()).find(|&next| self.targets[next] != Target::InPlace);
        next.filter(|&next| self.targets[next] == Target::Around)
    }
}

/// How many elements of a box of size `inner` lie side by side in a contiguous one of size `outer`.
fn row_len(inner: &[usize], outer: &[usize]) -> usize {
    let cut = inner.iter().zip(outer).rposition(|(inner, outer)| inner != outer);
    inner[cut.unwrap_or(0)..].iter().product()
}
