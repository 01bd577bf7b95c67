//! Which links run together. Between two stages, the chained value is kept whole.

use alloc::{vec, vec::Vec};
use core::ops::Range;

use super::cost;
use super::kernel::{whole_lines, with_slack, without_slack};
use super::link::Link;
use super::tiling::Tiling;
use crate::error::{Result, error};

/// The most links in one stage. A run keeps a region for each on the stack.
pub(super) const MAX_TILED: usize = 32;

/// Tiles must promise to save a tenth, since their cost is only an estimate.
const TILING_HANDICAP: f64 = 1.1;

pub(super) struct Choice {
    pub(super) links: Range<usize>,
    /// `None` for one link that runs whole.
    pub(super) tiling: Option<Tiling>,
    /// The scratch memory that holds the stage's input and output.
    pub(super) kept_bytes: usize,
}

/// The cheapest stages that fit `cap` bytes of scratch memory on one thread.
pub(super) fn cheapest(links: &[Link], cap: usize) -> Result<Vec<Choice>> {
    // For each number of links, the least cost of running so many, and the last stage of that.
    let mut best: Vec<Option<(f64, Choice)>> = Vec::with_capacity(links.len());
    for end in 1..=links.len() {
        let mut least = None;
        for stage in stages_ending_at(links, end) {
            let before = match stage.start.checked_sub(1) {
                None => Some(0.0),
                Some(last) => best[last].as_ref().map(|(cost, _)| *cost),
            };
            let Some(before) = before else { continue };
            let Some((cost, choice)) = priced(links, stage, without_slack(cap))? else { continue };
            if least.as_ref().is_none_or(|(least, _)| before + cost < *least) {
                least = Some((before + cost, choice));
            }
        }
        best.push(least);
    }
    let mut choices = Vec::new();
    while let Some(last) = best.pop() {
        let Some((_, choice)) = last else {
            let least = least_scratch_bytes(links)?;
            return Err(error!(
                Memory,
                "scratch is capped at {cap} bytes, but the least that can be planned is {least}"
            ));
        };
        best.truncate(choice.links.start);
        choices.push(choice);
    }
    choices.reverse();
    Ok(choices)
}

/// The least cap for which [`cheapest`] succeeds.
pub(super) fn least_scratch_bytes(links: &[Link]) -> Result<usize> {
    let mut least = vec![usize::MAX; links.len() + 1];
    least[0] = 0;
    for end in 1..=links.len() {
        for stage in stages_ending_at(links, end) {
            let own = match &links[stage.clone()] {
                [link] => link.scratch_bytes(),
                several => Tiling::finest(several)?.slot.bytes(),
            };
            let needed = kept_bytes(links, &stage).saturating_add(own);
            least[end] = least[end].min(needed.max(least[stage.start]));
        }
    }
    let least = with_slack(least[links.len()]);
    isize::try_from(least).map(|_| least).map_err(|_| error!(Memory, "the scratch size overflows"))
}

/// The link before `end` alone, then each longer stretch that can run in tiles.
fn stages_ending_at(links: &[Link], end: usize) -> impl Iterator<Item = Range<usize>> {
    let tileable = links[..end].iter().rev().take(MAX_TILED);
    let longest = tileable.take_while(|link| link.can_run_in_tiles()).count().max(1);
    (1..=longest).map(move |len| end - len..end)
}

/// `None` if the stage cannot fit `room`.
fn priced(links: &[Link], stage: Range<usize>, room: usize) -> Result<Option<(f64, Choice)>> {
    let kept_bytes = kept_bytes(links, &stage);
    let Some(room) = room.checked_sub(kept_bytes) else { return Ok(None) };
    let priced = match &links[stage.clone()] {
        [link] => (link.scratch_bytes() <= room).then(|| (cost::whole(link), None)),
        several => Tiling::cheapest(several, room)?
            .map(|tiling| (tiling.estimate.total() * TILING_HANDICAP, Some(tiling))),
    };
    Ok(priced.map(|(cost, tiling)| (cost, Choice { links: stage, tiling, kept_bytes })))
}

fn kept_bytes(links: &[Link], stage: &Range<usize>) -> usize {
    // The chain's own input and output are the caller's.
    let kept_after = |count: usize| match count == 0 || count == links.len() {
        true => 0,
        false => whole_lines(links[count].value().bytes()),
    };
    kept_after(stage.start).saturating_add(kept_after(stage.end))
}
