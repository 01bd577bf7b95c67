//! Running a pass on a strip of its region at a time. Strips cut only the axes that it leaves as they are, so they
//! repeat no fold.

use core::array::from_fn;

use super::Windows;
use super::boxes::Region;
use super::outline::{Lens, MOST_AXES, padded};
use super::plan::{End, Input, Planner};
use super::program::{Block, Full};
use super::route::Route;
use crate::kernels::loops::inner_extents;

/// Shared parts are folded in strips of this size, which stay in L2, but rows are kept this long.
pub const STRIP_BYTES: usize = 96 << 10;
pub const STRIP_ROW_BYTES: usize = 512;

impl Route<'_> {
    /// A strip of a pass's results for which a buffer need hold at most `most` elements, or else one that fills a vector.
    #[inline(never)]
    pub fn strip(&self, pass: usize, lens: &Lens, most: usize) -> Lens {
        if pass == 0 && self.reads_in_place() {
            return *lens;
        }
        let (mut free, mut read) = (*lens, 1.0);
        for (index, earlier) in self.passes[..=pass].iter().enumerate() {
            for axis in earlier.axes() {
                let len = core::mem::replace(&mut free[axis], 1) as f32;
                read *= if index == pass { self.problem.axes[axis].field_len(len) } else { len };
            }
        }
        let lanes = self.tier.lanes(self.problem.folded.size());
        let strip = inner_extents(&free, ((most as f32 / read) as usize / lanes).max(1) * lanes);
        from_fn(|axis| if free[axis] == 1 { lens[axis] } else { strip[axis] })
    }

    /// Halves the outer axes until the lines of a strip take at most `bytes` for each source, or it is one short row.
    #[inline(never)]
    fn shared_strip(&self, pass: usize, mut lens: Lens, bytes: usize) -> Lens {
        let (own, size) = (self.passes[pass].axis, self.problem.folded.size());
        let order: Lens = from_fn(|place| (place + self.outermost(pass)) % MOST_AXES);
        let place = order.iter().position(|&axis| axis == own).unwrap_or(0);
        loop {
            let [lines, row] = [&order[..place], &order[place + 1..]]
                .map(|axes| axes.iter().map(|&axis| lens[axis]).product::<usize>());
            let cuts = lines * row * size > bytes && (lines > 1 || row * size > STRIP_ROW_BYTES);
            let Some(&axis) = order.iter().find(|&&axis| cuts && axis != own && lens[axis] > 1)
            else {
                return lens;
            };
            lens[axis] = self.halved(axis, lens[axis]);
        }
    }
}

type Work<'a, P, const N: usize> =
    &'a mut dyn FnMut(&mut P, &Region<N>, &[usize; N], &Block<N>) -> Result<Block<N>, Full>;

impl<const N: usize> Planner<'_, '_, N> {
    /// As [`Self::pass`], where the halos of the whole region may have no room.
    #[inline]
    pub fn pass_in_strips(&mut self, pass: usize, region: &Region<N>) -> Result<Block<N>, Full> {
        let strip = (self.most < usize::MAX)
            .then(|| self.route.strip(pass, &padded(&region.lens), self.most));
        match strip.filter(|strip| strip[..N] != region.lens) {
            None => self.pass(pass, region, None),
            Some(strip) => {
                self.each_strip(pass, region, &strip, None, &mut |planner, strip, _, target| {
                    planner.pass(pass, strip, Some(target))
                })
            }
        }
    }

    /// As [`Self::fold`], so that what the windows share stays in the cache.
    #[inline(never)]
    pub fn fold_strips(
        &mut self,
        pass: usize,
        windows: &Windows,
        region: &Region<N>,
        input: &Input<N>,
        end: &End<'_, N>,
    ) -> Result<Block<N>, Full> {
        let own = &self.route.passes[pass];
        let strip = (own.slides && !own.scans && end.divisor.is_some()).then(|| {
            let bytes = STRIP_BYTES.min(self.program.room() / 3);
            self.route.shared_strip(
                pass,
                padded(&region.lens),
                bytes / windows.sources.max(1) as usize,
            )
        });
        let Some(strip) = strip.filter(|strip| strip[..N] != region.lens) else {
            return self.fold(pass, windows, region, Some(input), end);
        };
        self.each_strip(pass, region, &strip, end.target, &mut |planner, strip, offset, target| {
            let corner = input.corner.map(|corner| from_fn(|axis| corner[axis] + offset[axis]));
            let input = Input { block: input.block.from(*offset), corner, ..*input };
            planner.fold(pass, windows, strip, Some(&input), &End { target: Some(target), ..*end })
        })
    }

    /// Has `work` fill each strip of the target. It is given the strip, where that starts in the region, and its part of the target.
    #[inline(never)]
    fn each_strip(
        &mut self,
        pass: usize,
        region: &Region<N>,
        extents: &[usize],
        target: Option<&Block<N>>,
        work: Work<'_, Self, N>,
    ) -> Result<Block<N>, Full> {
        let (target, mut strip) =
            (self.target(pass, &region.lens, target)?, region.first_part(extents));
        loop {
            let offset = from_fn(|axis| strip.corner[axis] - region.corner[axis]);
            work(self, &strip, &offset, &target.from(offset))?;
            if !region.advance(&mut strip, extents) {
                return Ok(target);
            }
        }
    }
}
