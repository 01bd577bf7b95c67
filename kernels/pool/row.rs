//! Pooling along rows whose pixels are shorter than a vector.
//!
//! Neighbouring lanes then have different windows: strided, or cut short by a border. A table says, for
//! each vector of a row, which windows of the source to load and where to move their lanes. It serves
//! all rows, and has one step for the whole of a long row's interior.

use core::marker::PhantomData;
use core::ops::{Range, RangeInclusive};

use smallvec::SmallVec;

use super::vector::{CHAIN, Combine};
use super::{Windows, argmax};
use crate::kernels::simd::{Ty, WIDEST};
use crate::kernels::{Buffer, Isa, Ptr};

const MOST_LANES: usize = WIDEST / size_of::<f32>();
const MOST_STEPS: usize = 32;
const MOST_LOOKUPS: usize = 224;
const MOST_LOOKUPS_IN_A_STEP: usize = 4 * CHAIN;
const VECTOR_BYTES: usize = (MOST_STEPS + 2 * MOST_LOOKUPS) * WIDEST;

/// The fewest times that steps must repeat to be worth fitting to a period.
const LEAST_REPEATS: usize = 4;

/// The index of a lane that has no tap in a window.
const NO_LANE: u32 = u32::MAX;

/// The steps that make a part of a row. Places in a row count from its index 0.
#[derive(Clone, Copy, Debug)]
pub struct Program {
    first: Ptr,
    pub steps: usize,
    /// The lanes of a window that may be read: all, unless the source's rows are shorter.
    pub loaded: usize,
    /// The most windows in a step, and the most lookups in a window.
    pub most_windows: usize,
    pub most_lookups: u32,
}

impl Program {
    /// The bytes between the table's vectors, on a tier whose vectors have `bytes`.
    #[inline(always)]
    pub fn pitch(bytes: usize) -> isize {
        bytes.max(size_of::<u64>()) as isize
    }

    /// # Safety
    /// The program must have this step, and its table be alive and unchanged.
    #[inline(always)]
    pub unsafe fn step(&self, index: usize) -> Step {
        // SAFETY: the caller's contract.
        unsafe { self.first.element::<Step>(index).read() }
    }

    /// The same, with other steps.
    pub fn with_steps(self, steps: &[Step]) -> Self {
        Self { first: Ptr::new(steps.as_ptr()), steps: steps.len(), ..self }
    }
}

/// Makes one vector of a row.
#[derive(Clone, Copy, Debug)]
pub struct Step {
    /// Where it stores, in bytes.
    pub output: isize,
    /// The lanes to store. Those that the step does not make, a later one overwrites.
    pub stored: usize,
    /// How often it runs, and the bytes that it then moves in the output and the source.
    pub repeats: usize,
    pub advance: [isize; 2],
    windows: Ptr,
    pub window_count: usize,
    /// The lanes' divisors or first numbers, and then the indices and operands of each lookup.
    pub vectors: Ptr,
}

impl Step {
    /// # Safety
    /// The step must have this window, and its table be alive and unchanged.
    #[inline(always)]
    pub unsafe fn window(&self, index: usize) -> Window {
        // SAFETY: the caller's contract.
        unsafe { self.windows.element::<Window>(index).read() }
    }
}

/// One vector of the source.
#[derive(Clone, Copy, Debug)]
pub struct Window {
    pub first: usize,
    pub lookups: u32,
    /// Whether its one lookup leaves each lane where it is.
    pub is_plain: bool,
}

/// The rows to pool, and how.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub windows: &'a dyn Windows,
    /// The elements in a pixel.
    pub cell: usize,
    pub isa: Isa,
    pub work: Ty,
    /// The sizes of the output's elements and of the source's.
    pub sizes: [usize; 2],
    pub combine: Combine,
    /// What a pixel counts for in a tap's number.
    pub numbering: isize,
}

/// Where a window may start, so that it is all readable.
type Starts = RangeInclusive<usize>;

/// The taps that one lane has yet to get.
#[derive(Clone, Copy, Default)]
struct Wanted {
    pixel: usize,
    /// The next tap's pixel and element, and the pixels to the one after.
    source: usize,
    element: usize,
    tap_step: usize,
    taps: usize,
    divisor: usize,
}

/// The memory of a table.
pub struct Storage {
    windows: Buffer<{ MOST_LOOKUPS * size_of::<Window>() }>,
    vectors: Buffer<VECTOR_BYTES>,
}

impl Storage {
    pub const UNINIT: Self = Self { windows: Buffer::UNINIT, vectors: Buffer::UNINIT };
}

pub struct RowTable<'a> {
    /// The storage's windows and vectors.
    memory: [Ptr; 2],
    storage: PhantomData<&'a mut Storage>,
    steps: SmallVec<[Step; MOST_STEPS]>,
    windows: usize,
    lookups: usize,
    most_lookups: u32,
    /// The pixels that the steps make, if that is all that were asked for.
    holds: Option<(Range<usize>, Program)>,
}

impl<'a> RowTable<'a> {
    /// A table must only be used for one [`Row`].
    pub fn new(storage: &'a mut Storage) -> Self {
        let memory = [storage.windows.ptr(), storage.vectors.ptr()];
        Self {
            memory,
            storage: PhantomData,
            steps: SmallVec::new(),
            windows: 0,
            lookups: 0,
            most_lookups: 0,
            holds: None,
        }
    }

    /// Gives `run` the programs that make `pixels`, which is one unless the borders are very long. The
    /// pixels' field must not be empty.
    pub fn programs(&mut self, row: &Row<'_>, pixels: Range<usize>, run: &mut dyn FnMut(Program)) {
        if let Some((_, program)) = self.holds.as_ref().filter(|held| held.0 == pixels) {
            return run(program.with_steps(&self.steps));
        }
        let elements = |pixels: Range<usize>| pixels.start * row.cell..pixels.end * row.cell;
        let (field, outputs) =
            (elements(row.windows.field(pixels.clone())), elements(pixels.clone()));
        let (loaded, mut next) = (row.lanes().min(field.len()), outputs.start);
        while next < outputs.end {
            (self.windows, self.lookups, self.most_lookups) = (0, 0, 0);
            self.steps.clear();
            let start = next;
            while next < outputs.end && self.has_room() {
                next = self.push_stretch(row, next..outputs.end, field.start..=field.end - loaded);
            }
            let most_windows = self.steps.iter().map(|step| step.window_count).fold(0, usize::max);
            let program = Program {
                first: Ptr::NULL,
                steps: 0,
                loaded,
                most_windows,
                most_lookups: self.most_lookups,
            }
            .with_steps(&self.steps);
            self.holds = ((start..next) == outputs).then(|| (pixels.clone(), program));
            run(program);
        }
    }

    fn has_room(&self) -> bool {
        self.steps.len() < MOST_STEPS && self.lookups + MOST_LOOKUPS_IN_A_STEP <= MOST_LOOKUPS
    }

    /// Adds one step, or the steps of a period that repeats, and returns where they end.
    fn push_stretch(&mut self, row: &Row<'_>, outputs: Range<usize>, starts: Starts) -> usize {
        let (start, regular) = (outputs.start, row.windows.regular());
        let mut wanted = row.wanted(outputs.clone());
        let period = row.windows.geometry().period().map(|pixels| pixels.saturating_mul(row.cell));
        let advance = period.map(|len| len.saturating_mul((wanted.len() / period[0]).max(1)));
        let mut repeats =
            outputs.end.min(regular.end * row.cell).saturating_sub(start) / advance[0];
        if repeats < LEAST_REPEATS || start < regular.start * row.cell {
            self.push_step(row, &mut wanted, outputs, &starts);
            return start + wanted.len();
        }
        // The steps of a period run one after another, so none of several may spill into the next.
        let (first, end, mut next) = (self.steps.len(), start + advance[0], start);
        let limit = if wanted.len() >= advance[0] { outputs.end } else { end };
        wanted.truncate(advance[0]);
        loop {
            let furthest = self.push_step(row, &mut wanted, next..limit, &starts);
            repeats = repeats.min((starts.end() - furthest) / advance[1] + 1);
            next += wanted.len();
            if next == end {
                break;
            } else if !self.has_room() {
                return next;
            }
            wanted = row.wanted(next..end);
        }
        let stored = self.steps[first].stored;
        repeats = repeats.min((outputs.end - start - stored) / advance[0] + 1);
        for step in &mut self.steps[first..] {
            step.repeats = repeats;
            step.advance = [0, 1].map(|side| (advance[side] * row.sizes[side]) as isize);
        }
        start + repeats * advance[0]
    }

    /// Adds the step that makes the start of `writable`, and returns where its last window starts.
    ///
    /// Each window starts at the lowest tap that is still wanted. Each lane gets its taps in order, so
    /// the width of the tier does not change a sum.
    fn push_step(
        &mut self,
        row: &Row<'_>,
        wanted: &mut [Wanted],
        writable: Range<usize>,
        starts: &Starts,
    ) -> usize {
        let (lanes, pitch) = (row.lanes(), Program::pitch(row.isa.lanes(1)));
        let vectors = self.memory[1].step(self.steps.len() + 2 * self.lookups, pitch);
        let (first_window, mut free, mut furthest) = (self.windows, vectors, 0);
        let mut push_vector = |word: &dyn Fn(usize) -> u64| {
            // SAFETY: the step has at most the lookups that `has_room` allows for.
            (0..lanes).for_each(|lane| unsafe {
                super::exact::write_word(
                    row.work,
                    free.step(lane, row.work.size() as isize),
                    word(lane),
                );
            });
            free = free.offset(pitch);
        };
        push_vector(&|lane| row.own_word(wanted.get(lane)));
        // A step has at least one window and one lookup, even if it wants nothing.
        while self.windows == first_window || wanted.iter().any(|lane| lane.taps > 0) {
            let elements = wanted.iter().filter(|lane| lane.taps > 0).map(|lane| lane.element);
            let first = elements.min().unwrap_or(*starts.start()).min(*starts.end());
            let stays =
                |(index, lane): (usize, &Wanted)| lane.taps > 0 && lane.element == first + index;
            let is_plain = !row.isa.moves_lanes() && wanted.iter().enumerate().all(stays);
            let is_here = |lane: &Wanted| lane.taps > 0 && lane.element - first < lanes;
            let mut lookups = 0;
            while lookups == 0 || (!is_plain && wanted.iter().any(is_here)) {
                let here = |lane: usize| wanted.get(lane).filter(|lane| is_here(lane));
                push_vector(&|lane| row.index_word(here(lane).map(|lane| lane.element - first)));
                push_vector(&|lane| here(lane).map_or(0, |lane| row.operand_word(lane)));
                for lane in wanted.iter_mut().filter(|lane| is_here(lane)) {
                    lane.source = lane.source.wrapping_add(lane.tap_step);
                    lane.element = lane.element.wrapping_add(lane.tap_step.wrapping_mul(row.cell));
                    lane.taps -= 1;
                }
                lookups += 1;
            }
            let slot = self.memory[0].element::<Window>(self.windows);
            // SAFETY: there are no more windows than lookups.
            unsafe { slot.write(Window { first, lookups, is_plain }) };
            (self.windows, self.lookups) = (self.windows + 1, self.lookups + lookups as usize);
            (furthest, self.most_lookups) = (first, self.most_lookups.max(lookups));
        }
        self.steps.push(Step {
            output: writable.start.wrapping_mul(row.sizes[0]) as isize,
            stored: if writable.len() >= lanes { lanes } else { wanted.len() },
            repeats: 1,
            advance: [0; 2],
            windows: self.memory[0].element::<Window>(first_window),
            window_count: self.windows - first_window,
            vectors,
        });
        furthest
    }
}

impl Row<'_> {
    fn lanes(&self) -> usize {
        self.isa.lanes(self.work.size())
    }

    /// The taps of as many of the first `outputs` as one step should make.
    fn wanted(&self, outputs: Range<usize>) -> SmallVec<[Wanted; MOST_LANES]> {
        let (len, first) = (outputs.len().min(self.lanes()), outputs.start / self.cell);
        let mut pixels = [Wanted::default(); MOST_LANES];
        self.windows.runs(first..(outputs.start + len).div_ceil(self.cell), &mut |run| {
            for (index, repeat) in (0..run.len).flat_map(|i| (0..run.repeats).map(move |r| (i, r)))
            {
                let pixel = run.first + index * run.step + repeat * run.period;
                let source = run.source.wrapping_add(index.wrapping_mul(run.source_step as usize));
                let (taps, tap_step, divisor) = (run.taps, run.tap_step as usize, run.divisor);
                pixels[pixel - first] =
                    Wanted { pixel, source, element: 0, tap_step, taps, divisor };
            }
        });
        let elements = pixels.iter().flat_map(|&pixel| {
            let first = pixel.source.wrapping_mul(self.cell);
            (0..self.cell).map(move |part| Wanted { element: first.wrapping_add(part), ..pixel })
        });
        let mut wanted: SmallVec<_> = elements.skip(outputs.start % self.cell).take(len).collect();
        wanted.truncate(self.cheapest_count(&wanted));
        wanted
    }

    /// Leaving a few lanes to the next step may save a whole window.
    fn cheapest_count(&self, wanted: &[Wanted]) -> usize {
        let (mut lowest, mut last_start, mut highest, mut taps) = (usize::MAX, 0, 0, 0);
        let mut best = (1, usize::MAX >> 8);
        for (count, lane) in (1..).zip(wanted) {
            if lane.taps > 0 {
                (lowest, last_start) = (lowest.min(lane.element), last_start.max(lane.element));
                highest = highest.max(lane.element + (lane.taps - 1) * lane.tap_step * self.cell);
                taps = taps.max(lane.taps);
            }
            let windows_to = |last: usize| last.saturating_sub(lowest) / self.lanes() + 1;
            // A plain window serves every lane, so those add at most `taps` lookups.
            if taps * count.min(windows_to(highest).saturating_add(1)) > MOST_LOOKUPS_IN_A_STEP {
                break;
            }
            let windows = windows_to(highest).min(windows_to(last_start).saturating_mul(taps));
            let cost = windows.min(MOST_LOOKUPS) * (taps + 2) + 4;
            if cost * best.0 <= best.1 * count || !self.isa.moves_lanes() {
                best = (count, cost);
            }
        }
        best.0
    }

    /// A lane's part of its divisor, or the number of its first tap.
    fn own_word(&self, lane: Option<&Wanted>) -> u64 {
        match (self.combine, lane.filter(|lane| lane.taps > 0)) {
            (Combine::ArgMax, Some(lane)) => self.operand_word(lane),
            (Combine::ArgMax, None) => argmax::no_tap(self.work),
            (_, lane) => self.work.pattern_of(lane.map_or(1.0, |lane| lane.divisor as f64)),
        }
    }

    /// The weight or the number of a lane's next tap.
    fn operand_word(&self, lane: &Wanted) -> u64 {
        match self.combine {
            Combine::Weighted => {
                self.work.pattern_of(1.0 / self.windows.source_divisor(lane.source) as f64)
            }
            Combine::ArgMax => {
                let place = self.windows.geometry().place_in_window(lane.pixel, lane.source);
                (place * self.numbering) as u64
            }
            Combine::Sum | Combine::Max => 0,
        }
    }

    /// The indices of the 32-bit parts of a lane, in memory order.
    fn index_word(&self, lane: Option<usize>) -> u64 {
        match (lane.map(|lane| lane as u32), self.work.size()) {
            (None, _) => bytemuck::cast([NO_LANE; 2]),
            (Some(lane), 4) => lane.into(),
            (Some(lane), _) => bytemuck::cast([2 * lane, 2 * lane + 1]),
        }
    }
}
