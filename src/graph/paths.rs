//! Which units run together in tiles. Between two stages, a value is kept whole.

use alloc::vec::Vec;
use core::ops::Range;

use super::scratch::whole_lines;
use super::tiles::{MAX_TILED, TILE_BYTES, Tiled, Tiling, USUAL_MOST_TILED};
use super::unit::Unit;
use crate::error::Result;
use crate::memory::{try_collect, try_push, try_vec};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Goal {
    Speed,
    Memory,
}

pub(super) enum Stage {
    Whole(Unit),
    Tiled(Tiled),
}

impl Stage {
    pub(super) fn units(&self) -> &[Unit] {
        match self {
            Self::Whole(unit) => core::slice::from_ref(unit),
            Self::Tiled(tiled) => &tiled.units,
        }
    }

    /// Calls `visit` with each tensor that is kept whole, and whether the stage writes it.
    pub(super) fn for_each_tensor(&self, visit: &mut dyn FnMut(usize, bool)) {
        for (index, unit) in self.units().iter().enumerate() {
            for (view, &tensor) in unit.node.tensors.iter().enumerate() {
                let is_written = view >= unit.node.inputs;
                let is_handed_over = if is_written {
                    index + 1 < self.units().len()
                } else {
                    index > 0 && view == unit.fed_input()
                };
                if !is_handed_over {
                    visit(tensor, is_written);
                }
            }
        }
    }
}

/// Some units of a path, and their tiles if there are several.
type Cut = (Range<usize>, Option<Tiling>);

/// The stages, each of which runs when its last unit would have.
pub(super) fn stages(units: Vec<Unit>, goal: Goal) -> Result<Vec<Stage>> {
    let mut stages = try_vec(units.len())?;
    stages.resize_with(units.len(), || None);
    let mut units = try_collect(units.into_iter().map(|unit| Ok(Some(unit))))?;
    for last in (0..units.len()).rev() {
        let (mut numbers, mut path, mut next) = (Vec::new(), Vec::new(), Some(last));
        while let Some((number, unit)) =
            next.and_then(|number| Some((number, units[number].take()?)))
        {
            // A small value costs nothing to keep.
            let is_worth_it =
                goal == Goal::Memory || unit.inputs().get(unit.fed_input()).bytes() > TILE_BYTES;
            next = unit.feed.as_ref().map(|feed| feed.producer).filter(|_| is_worth_it);
            try_push(&mut numbers, number)?;
            try_push(&mut path, unit)?;
        }
        numbers.reverse();
        path.reverse();
        let mut cuts = Vec::new();
        match goal {
            Goal::Speed => (0..path.len()).step_by(USUAL_MOST_TILED).try_for_each(|start| {
                cut_for_speed(&path, start..path.len().min(start + USUAL_MOST_TILED), &mut cuts)
            })?,
            Goal::Memory => cut_for_memory(&path, &mut cuts)?,
        }
        let mut path = path.into_iter();
        for (range, tiling) in cuts {
            stages[numbers[range.end - 1]] = match tiling {
                None => path.next().map(Stage::Whole),
                Some(tiling) => Some(Stage::Tiled(Tiled::new(
                    path.by_ref().take(range.len()).collect(),
                    tiling,
                ))),
            };
        }
    }
    try_collect(stages.into_iter().flatten().map(Ok))
}

/// One stage if its tiles pay, and otherwise those of each half.
fn cut_for_speed(path: &[Unit], range: Range<usize>, cuts: &mut Vec<Cut>) -> Result<()> {
    let units = &path[range.clone()];
    let tiling = (units.len() > 1).then(|| Tiling::within(units, usize::MAX)).transpose()?;
    if tiling.as_ref().is_none_or(|tiling| tiling.pays(units)) {
        return try_push(cuts, (range, tiling));
    }
    let middle = range.start.midpoint(range.end);
    cut_for_speed(path, range.start..middle, cuts)?;
    cut_for_speed(path, middle..range.end, cuts)
}

/// The stages that need the least memory at one time, with the finest tiles.
fn cut_for_memory(path: &[Unit], cuts: &mut Vec<Cut>) -> Result<()> {
    let kept = |count: usize| {
        if count.is_multiple_of(path.len()) {
            0
        } else {
            whole_lines(path[count - 1].output().bytes())
        }
    };
    // For each number of units: the least that so many need, and where their last stage starts.
    let mut best = try_vec(path.len() + 1)?;
    best.push((0, 0));
    for end in 1..=path.len() {
        let (mut size, mut widest) = (Tiling::finest_size(&path[end - 1]), 0usize);
        let need = |start: usize, own: usize| {
            (kept(start).saturating_add(kept(end)).saturating_add(own).max(best[start].0), start)
        };
        let mut least = need(end - 1, whole_lines(path[end - 1].scratch_bytes()));
        for start in (end.saturating_sub(MAX_TILED)..end - 1).rev() {
            size = path[start + 1].producer_size(&path[start], &size)?;
            widest = widest.max(whole_lines(
                size.iter().product::<usize>() * path[start].output().dtype().size(),
            ));
            least = least.min(need(start, widest.saturating_mul((end - 1 - start).min(2))));
        }
        best.push(least);
    }
    let mut end = path.len();
    while end > 0 {
        let units = &path[best[end].1..end];
        try_push(
            cuts,
            (best[end].1..end, (units.len() > 1).then(|| Tiling::finest(units)).transpose()?),
        )?;
        end = best[end].1;
    }
    cuts.reverse();
    Ok(())
}
