//! A pass along the rows, for an axis with too little inside it: byte lookups bring each lane its taps.
//!
//! Each section of a result takes each tap from a few windows of 16 bytes. The terms are those of [`super::vector`], in
//! the same order, so the two ways give the same bits.

#![cfg_attr(not(feature = "sample"), allow(dead_code))]
use core::{ops::Range, slice};

use super::table::{Pass, Table};
use super::vector::{first_total, store_total, weighted};
use crate::kernels::DType;
use crate::kernels::loops::{Axis, starts};
use crate::kernels::simd::{
    DetectedTier, Element, Lane, LookUp, Ptr, SECTION, Simd, Vector, WIDEST, keep_rolled,
};

/// How many rows use an index or a weight while it is in a register.
const ROWS: usize = 4;

/// An index that finds no byte.
const NOWHERE: u8 = 128;

/// Where each section's window starts in a row.
type Windows = [u32; 2];

/// The rows that a pass reads and writes.
#[derive(Clone, Copy, Debug)]
pub struct RowShape {
    /// The lanes for each target, and the bytes of a source's element that each reads.
    pub channels: usize,
    pub size: usize,
    pub lanes: DType,
    pub vector_bytes: usize,
}

impl RowShape {
    fn vector_lanes(&self) -> usize {
        self.vector_bytes / self.lanes.size()
    }

    /// The windows that hold so many sources.
    fn windows(&self, sources: usize) -> usize {
        (sources * self.channels * self.size).div_ceil(SECTION)
    }

    /// A count of sources that no section's field exceeds.
    #[inline(never)]
    fn longest_field(&self, pass: &Pass) -> usize {
        pass.longest_field((SECTION / self.lanes.size() - 1).div_ceil(self.channels) + 1)
    }

    /// Whether the pass can be made so, and takes fewer cycles for each vector than between two transpositions.
    pub fn pays(&self, pass: &Pass, rows: usize, tier: DetectedTier) -> bool {
        let (sources, targets, lanes) =
            (pass.whole_field().len(), pass.targets.len(), self.vector_lanes() as f32);
        if targets * self.channels < self.vector_lanes()
            || sources * self.channels * self.size < SECTION
        {
            return false;
        }
        let taps = if pass.only_picks() { 1 } else { pass.longest_field(1).max(2) - 1 };
        let windows = self.windows(self.longest_field(pass) + 1 - pass.longest_field(1)) as f32;
        let looking_up = taps as f32 * (1.6 * windows + 0.5 + 10.0 * lanes / rows as f32);
        let transposing = 4.0 * (sources as f32 / targets as f32 + 1.0) + taps as f32;
        // Wider vectors speed up only the transposing, by about half.
        let transposing = transposing / if tier.lanes(1) > self.vector_bytes { 1.5 } else { 1.0 };
        looking_up <= transposing * (lanes / rows as f32).max(1.0)
    }

    /// The room for a table's vectors, and for its windows. Both are whole cache lines.
    #[inline(never)]
    pub fn table_bytes(&self, pass: &Pass) -> [usize; 2] {
        let vectors = (pass.targets.len() * self.channels).div_ceil(self.vector_lanes());
        let (taps, windows) = (pass.longest_field(1), self.windows(self.longest_field(pass)));
        [(1 + taps * (windows + 1)) * self.vector_bytes, taps * windows * size_of::<Windows>()]
            .map(|bytes| (vectors * bytes).next_multiple_of(WIDEST))
    }

    /// # Safety
    /// `memory` must be aligned and initialised, hold [`Self::table_bytes`], and be the lookups' alone while they are used.
    pub unsafe fn lookups(&self, pass: &Pass, table: &Table<'_>, memory: Ptr) -> Lookups {
        let (bytes, lane_bytes, field) =
            (self.table_bytes(pass), self.lanes.size(), pass.whole_field());
        // SAFETY: both lists lie in the memory, one after the other, and any bits are a window.
        let (vectors, windows) = unsafe {
            (
                slice::from_raw_parts_mut(memory.cast::<u8>(), bytes[0]),
                slice::from_raw_parts_mut(
                    memory.element::<u8>(bytes[0]).cast::<Windows>(),
                    bytes[1] / size_of::<Windows>(),
                ),
            )
        };
        let (len, section_lanes) = (pass.targets.len() * self.channels, SECTION / lane_bytes);
        // The taps of each lane of a range, and where its channel lies in a source.
        let lanes = |lanes: Range<usize>| {
            let (mut target, mut channel) =
                (pass.targets.start + lanes.start / self.channels, lanes.start % self.channels);
            lanes.map(move |_| {
                let lane = (table.taps_of(target), channel * self.size);
                (target, channel) = if channel + 1 == self.channels {
                    (target + 1, 0)
                } else {
                    (target, channel + 1)
                };
                lane
            })
        };
        let pixel = self.channels * self.size;
        let span = |first: usize, tap: usize| {
            let bytes = lanes(first..first + section_lanes).filter_map(|(taps, byte)| {
                Some((taps.get(tap)?.source - field.start) * pixel + byte)
            });
            bytes
                .map(|byte| byte..byte + self.size)
                .reduce(|all, one| all.start.min(one.start)..all.end.max(one.end))
                .unwrap_or(0..0)
        };
        let sections = |start: usize| (start..start + self.vector_lanes()).step_by(section_lanes);
        let taps =
            pass.targets.clone().map(|target| table.taps_of(target).len()).max().unwrap_or(0);
        let spans = starts(len, self.vector_lanes())
            .flat_map(sections)
            .flat_map(|first| (0..taps).map(move |tap| span(first, tap).len()));
        let count = spans.max().unwrap_or(0).div_ceil(SECTION).max(1);

        let identity = self.lanes.pattern_of(-0.0).to_le_bytes();
        let (mut records, mut places) = (
            vectors.chunks_exact_mut((1 + taps * (count + 1)) * self.vector_bytes),
            windows.chunks_exact_mut(count),
        );
        for start in starts(len, self.vector_lanes()) {
            let (bias, rest) = records
                .next()
                .expect("a field is within its bound")
                .split_at_mut(self.vector_bytes);
            for (lane, (taps, _)) in
                bias.chunks_exact_mut(lane_bytes).zip(lanes(start..start + self.vector_lanes()))
            {
                let first = self.lanes.pattern_of(first_total(self.lanes.is_float(), taps.len()));
                lane.copy_from_slice(&first.to_le_bytes()[..lane_bytes]);
            }
            for (tap, record) in rest.chunks_exact_mut((count + 1) * self.vector_bytes).enumerate()
            {
                let (indices, weights) = record.split_at_mut(count * self.vector_bytes);
                let windows = places.next().expect("a field is within its bound");
                indices.fill(NOWHERE);
                for (section, first) in sections(start).enumerate() {
                    let least = span(first, tap).start;
                    let window = |number: usize| {
                        (least + number * SECTION).min(field.len() * pixel - SECTION)
                    };
                    (0..count).for_each(|number| windows[number][section] = window(number) as u32);
                    for (lane, (taps, byte)) in lanes(first..first + section_lanes).enumerate() {
                        let place = section * SECTION + lane * lane_bytes;
                        let weight = taps.get(tap).map_or(identity, |tap| tap.weight.to_le_bytes());
                        weights[place..][..lane_bytes].copy_from_slice(&weight[..lane_bytes]);
                        let Some(byte) =
                            taps.get(tap).map(|tap| (tap.source - field.start) * pixel + byte)
                        else {
                            continue;
                        };
                        let number = (byte - least) / SECTION;
                        for own in 0..self.size {
                            indices[number * self.vector_bytes + place + own] =
                                (byte - window(number) + own) as u8;
                        }
                    }
                }
            }
        }
        Lookups {
            vectors: memory,
            windows: memory.element::<u8>(bytes[0]),
            taps,
            count,
            len,
            rows: Axis::UNIT,
        }
    }
}

/// The loops of one call, over the target and the source.
#[derive(Clone, Copy)]
pub struct Lookups {
    /// For each vector of a row: what its total starts as, and for each tap `count` vectors of indices and one of weights.
    vectors: Ptr,
    /// Those of each vector of indices.
    windows: Ptr,
    taps: usize,
    count: usize,
    /// The lanes in a row of the target.
    len: usize,
    rows: Axis<2>,
}

impl Lookups {
    pub fn of_rows(self, rows: Axis<2>) -> Self {
        Self { rows, ..self }
    }
}

/// Weighs `T`s in lanes of `W`, and writes `O`s.
///
/// # Safety
/// The lookups must be alive, and be made for these types and this tier's vectors. Each row must be valid for the pass's
/// targets and its whole field, and the two sides be apart.
#[inline(always)]
pub unsafe fn weigh_along<S: Simd + LookUp<Simd = S>, T: Element, W: Lane, O: Element>(
    simd: S,
    ptrs: [Ptr; 2],
    lookups: &Lookups,
) {
    let Lookups { taps, count, len, rows, .. } = *lookups;
    for first in (0..rows.len).step_by(ROWS) {
        // The last row stands in for those that are missing.
        let rows: [_; ROWS] =
            core::array::from_fn(|row| rows.step(ptrs, (first + row).min(rows.len - 1)));
        let (mut vectors, mut windows) = (lookups.vectors, lookups.windows);
        // SAFETY: the lists are read in the order that they were written in. Each window lies in the field, and each vector
        // in the row.
        unsafe {
            for start in starts(len, S::lanes::<W>()) {
                let mut totals = [take::<S>(simd, &mut vectors).cast::<W>(); ROWS];
                for _ in 0..taps {
                    let mut found = [Vector::splat(simd, 0u8); ROWS];
                    look_up(&rows, [&mut vectors, &mut windows], &mut found);
                    for _ in 1..count {
                        look_up(&rows, [&mut vectors, &mut windows], &mut found);
                        keep_rolled();
                    }
                    let weights = take::<S>(simd, &mut vectors).cast::<W>();
                    for row in 0..ROWS {
                        let x = if const { W::IS_FLOAT && !T::IS_FLOAT } {
                            found[row].cast::<i32>().to_f32().cast()
                        } else {
                            found[row].cast()
                        };
                        totals[row] = totals[row] + weighted::<S, T, W>(x, weights);
                    }
                    keep_rolled();
                }
                for row in 0..ROWS {
                    store_total::<S, W, O>(totals[row], rows[row][0].element::<O>(start));
                }
            }
        }
    }
}

/// Adds to `found` what the lists' next indices name in each row.
///
/// # Safety
/// The lists must have those, and their windows be readable in each row of the source.
#[inline(always)]
unsafe fn look_up<S: Simd + LookUp<Simd = S>>(
    rows: &[[Ptr; 2]; ROWS],
    [vectors, windows]: [&mut Ptr; 2],
    found: &mut [Vector<S, u8>; ROWS],
) {
    let simd = found[0].simd;
    // SAFETY: the caller lends the lists and the windows.
    unsafe {
        let (indices, [low, high]) = (take::<S>(simd, vectors), windows.read::<Windows>());
        *windows = windows.element::<Windows>(1);
        for row in 0..ROWS {
            let from = rows[row][1];
            found[row] = simd.look_up::<false>(
                [from.element::<u8>(low as usize), from.element::<u8>(high as usize)],
                indices,
                found[row],
            );
        }
    }
}

/// # Safety
/// A vector must be readable at `list`.
#[inline(always)]
unsafe fn take<S: Simd>(simd: S, list: &mut Ptr) -> Vector<S, u8> {
    // SAFETY: the caller lends it.
    unsafe { Vector::load(simd, core::mem::replace(list, list.element::<u8>(S::BYTES))) }
}
