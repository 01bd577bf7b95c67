//! Where each intermediate lies in the scratch memory, from the stage that first writes it to the last that reads it.
//!
//! Intermediates pile up from both ends, and a result goes to the end that its largest input is not at. What a stage
//! needs for itself lies between the two piles.

use alloc::vec::Vec;
use core::ops::Range;

use super::node::{Home, Tensor};
use super::paths::Stage;
use crate::error::Result;
use crate::memory::try_vec;

/// Buffers start at cache lines, which suits every dtype and keeps threads apart.
pub(super) const LINE: usize = 64;

/// How many gaps are tried, so that planning stays linear.
const MOST_GAPS_TRIED: usize = 64;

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

pub(super) struct Layout {
    /// For each tensor that is kept: whether it is at the back, and its bytes, counted from that end.
    places: Vec<Option<(bool, Range<u128>)>>,
    /// For each stage, the height of each pile.
    pub(super) heights: Vec<[usize; 2]>,
}

#[derive(Default)]
struct Pile {
    /// In order, and none touches another or the top.
    gaps: Vec<Range<u128>>,
    top: u128,
}

impl Pile {
    fn take(&mut self, bytes: u128) -> Range<u128> {
        let fitting =
            self.gaps.iter().take(MOST_GAPS_TRIED).position(|gap| gap.end - gap.start >= bytes);
        let next = fitting.map_or(&mut self.top, |gap| &mut self.gaps[gap].start);
        let taken = *next..*next + bytes;
        *next = taken.end;
        if let Some(gap) = fitting.filter(|&gap| self.gaps[gap].is_empty()) {
            self.gaps.remove(gap);
        }
        taken
    }

    fn give_back(&mut self, mut freed: Range<u128>) {
        let mut place = self.gaps.partition_point(|gap| gap.start < freed.start);
        if self.gaps.get(place).is_some_and(|next| next.start == freed.end) {
            freed.end = self.gaps.remove(place).end;
        }
        if place > 0 && self.gaps[place - 1].end == freed.start {
            place -= 1;
            freed.start = self.gaps.remove(place).start;
        }
        if freed.end == self.top { self.top = freed.start } else { self.gaps.insert(place, freed) }
    }
}

impl Layout {
    pub(super) fn new(stages: &[Stage], tensors: &[Tensor]) -> Result<Self> {
        let (mut last_uses, mut places) = (try_vec(tensors.len())?, try_vec(tensors.len())?);
        last_uses.resize(tensors.len(), None);
        places.resize(tensors.len(), None::<(bool, Range<u128>)>);
        for (number, stage) in stages.iter().enumerate() {
            stage.for_each_tensor(&mut |tensor, _| last_uses[tensor] = Some(number));
        }
        let (mut piles, mut heights) = ([Pile::default(), Pile::default()], try_vec(stages.len())?);
        for (number, stage) in stages.iter().enumerate() {
            let (mut largest, mut is_at_back) = (0, false);
            stage.for_each_tensor(&mut |tensor, is_written| {
                let Tensor { home, spec } = &tensors[tensor];
                match &places[tensor] {
                    Some((own, _)) if !is_written && spec.bytes() > largest => {
                        (largest, is_at_back) = (spec.bytes(), !own)
                    }
                    None if *home == Home::Scratch && !spec.is_empty() => {
                        let bytes =
                            piles[usize::from(is_at_back)].take(whole_lines(spec.bytes()) as u128);
                        places[tensor] = Some((is_at_back, bytes));
                    }
                    _ => {}
                }
            });
            heights.push([0, 1].map(|end| usize::try_from(piles[end].top).unwrap_or(usize::MAX)));
            stage.for_each_tensor(&mut |tensor, _| {
                if let (Some(_), Some((end, bytes))) =
                    (last_uses[tensor].take_if(|last| *last == number), &places[tensor])
                {
                    piles[usize::from(*end)].give_back(bytes.clone());
                }
            });
        }
        Ok(Self { places, heights })
    }

    /// Where a tensor starts in scratch memory of `total` bytes, which must hold both piles at every stage.
    pub(super) fn offset(&self, tensor: usize, total: usize) -> usize {
        match &self.places[tensor] {
            Some((false, bytes)) => bytes.start as usize,
            Some((true, bytes)) => total - bytes.end as usize,
            None => 0,
        }
    }

    pub(super) fn is_kept(&self, tensor: usize) -> bool {
        self.places[tensor].is_some()
    }
}
