//! The loop that runs a shuffle's table.

use core::ops::Range;

use super::streams::Stream;
use crate::kernels::loops::starts;
use crate::kernels::simd::{LookUp, Ptr, SECTION, Simd, Vector, WIDEST, prefetch, prefetch_target};

/// The most lookups whose indices and addresses stay in registers.
pub const MOST_LOOKUPS: usize = 4;

/// The bytes of output that each store goes over before the next store does.
const BLOCK_BYTES: usize = 8 << 10;

/// Picks bytes from one stream. Each window of the vector has an address of its own.
#[derive(Clone, Copy, PartialEq)]
pub struct Lookup {
    pub stream: u32,
    pub windows: [i32; 2],
}

/// Makes one vector of each group. In the table, a vector of constant bytes follows it, and then a
/// vector of indices for each lookup.
#[derive(Clone, Copy)]
pub struct Store {
    pub stream: u32,
    pub offset: i32,
    /// Whether an earlier store has made a part of the vector, which replaces the constant bytes.
    pub continues: bool,
    pub count: u8,
    pub lookups: [Lookup; MOST_LOOKUPS],
}

const _: () = assert!(size_of::<Store>() <= WIDEST);

impl Store {
    pub fn loads(&self) -> &[Lookup] {
        &self.lookups[..self.count.into()]
    }

    /// Where the vector with this number is, from the store.
    #[inline(always)]
    pub fn vector_offset(number: usize, vector_bytes: usize) -> isize {
        (WIDEST + number * vector_bytes) as isize
    }
}

#[derive(Clone, Copy)]
pub struct Lookups {
    pub table: Ptr,
    pub stores: usize,
    /// Whether the stores have the same windows, as many as there are stores, and no constant bytes. There is then
    /// one source, and the targets have one stride.
    pub shares_loads: bool,
    pub planes: usize,
    pub rows: usize,
    /// The rows that the table covers.
    pub group: usize,
    pub streams: Ptr,
}

impl Lookups {
    /// # Safety
    /// There must be such a stream, and the arena be alive.
    #[inline(always)]
    pub unsafe fn stream(&self, index: usize) -> Stream {
        // SAFETY: the caller's contract.
        unsafe { self.streams.element::<Stream>(index).read() }
    }
}

/// Some groups of rows in some planes.
struct Block {
    planes: Range<usize>,
    row: usize,
    groups: usize,
}

/// `firsts` holds the address of each stream's first row.
///
/// # Safety
/// The table must have been built for this tier and these streams, which must be valid for the rows.
/// Only with `GAPS` may a source's have any.
#[inline(always)]
pub unsafe fn shuffle<L: LookUp, const GAPS: bool>(tier: L, [firsts]: [Ptr; 1], plan: &Lookups) {
    let Lookups { table, stores, planes, rows, group, .. } = *plan;
    // Only a vector of two windows costs more to load than to look up.
    if const { L::Simd::BYTES == 2 * SECTION } && plan.shares_loads {
        // SAFETY: there are that many stores, with that many lookups each.
        return unsafe {
            match stores {
                2 => run_together::<L, 2>(tier, firsts, plan),
                3 => run_together::<L, 3>(tier, firsts, plan),
                _ => run_together::<L, MOST_LOOKUPS>(tier, firsts, plan),
            }
        };
    }
    let per_block = (BLOCK_BYTES / L::Simd::BYTES / stores).max(16);
    let (whole_groups, planes_per_block) = (rows / group, (per_block / (rows / group)).max(1));
    for plane in (0..planes).step_by(planes_per_block) {
        let mut done = 0;
        while done * group < rows {
            // A last, partial group overlaps the one before.
            let (row, groups) =
                ((done * group).min(rows - group), per_block.min(whole_groups - done).max(1));
            let block = Block { planes: plane..planes.min(plane + planes_per_block), row, groups };
            let mut entry = table;
            for _ in 0..stores {
                // SAFETY: the caller's contract, and no group reaches past the last row.
                unsafe {
                    let count = entry.read::<Store>().count;
                    match count {
                        0 => run_store::<L, GAPS, 0>(tier, entry, firsts, plan, &block),
                        1 => run_store::<L, GAPS, 1>(tier, entry, firsts, plan, &block),
                        2 => run_store::<L, GAPS, 2>(tier, entry, firsts, plan, &block),
                        3 => run_store::<L, GAPS, 3>(tier, entry, firsts, plan, &block),
                        _ => run_store::<L, GAPS, MOST_LOOKUPS>(tier, entry, firsts, plan, &block),
                    }
                    entry =
                        entry.offset(Store::vector_offset(1 + usize::from(count), L::Simd::BYTES));
                }
            }
            done += groups;
        }
    }
}

/// Makes all vectors of a group at once, as parting the channels of pixels allows.
///
/// # Safety
/// As [`shuffle`], for `COUNT` stores that [share their loads](Lookups::shares_loads), with no gaps.
#[inline(always)]
unsafe fn run_together<L: LookUp, const COUNT: usize>(tier: L, firsts: Ptr, plan: &Lookups) {
    let (zero, pitch) =
        (Vector::splat(tier.simd(), 0u8), Store::vector_offset(1 + COUNT, L::Simd::BYTES));
    // SAFETY: the table has these entries, and no group reaches past the last row.
    unsafe {
        let first_row = |index: u32, plane: usize| {
            let first = firsts.element::<Ptr>(index as usize).read::<Ptr>();
            first.step(plane, plan.stream(index as usize).plane_stride)
        };
        let (store, mut indices) = (plan.table.read::<Store>(), [[zero; COUNT]; COUNT]);
        for (number, indices) in indices.iter_mut().enumerate() {
            for (lookup, indices) in indices.iter_mut().enumerate() {
                let offset = Store::vector_offset(1 + lookup, L::Simd::BYTES);
                *indices = Vector::load(tier.simd(), plan.table.step(number, pitch).offset(offset));
            }
        }
        let source = store.lookups[0].stream;
        let strides = [store.stream, source].map(|index| plan.stream(index as usize).stride);
        for plane in 0..plan.planes {
            let (mut targets, from) = ([Ptr::NULL; COUNT], first_row(source, plane));
            for (number, target) in targets.iter_mut().enumerate() {
                let Store { stream, offset, .. } = plan.table.step(number, pitch).read();
                *target = first_row(stream, plane).offset(offset as isize);
            }
            for row in starts(plan.rows, plan.group) {
                let (from, mut results) = (from.step(row, strides[1]).opaque(), [zero; COUNT]);
                for (number, Lookup { windows: [low, high], .. }) in
                    store.lookups[..COUNT].iter().enumerate()
                {
                    let windows = [from.offset(*low as isize), from.offset(*high as isize)];
                    for (result, indices) in results.iter_mut().zip(&indices) {
                        *result = tier.look_up::<false>(windows, indices[number], *result);
                    }
                }
                for (result, target) in results.iter().zip(&targets) {
                    prefetch_target(target.step(row, strides[0]));
                    result.store(target.step(row, strides[0]));
                }
            }
        }
    }
}

/// # Safety
/// As [`shuffle`], for a store with `COUNT` lookups and for a block within the rows.
#[inline(always)]
unsafe fn run_store<L: LookUp, const GAPS: bool, const COUNT: usize>(
    tier: L,
    entry: Ptr,
    firsts: Ptr,
    plan: &Lookups,
    block: &Block,
) {
    // The longer of the block's two loops goes inside.
    let (planes, groups) = (block.planes.len(), block.groups);
    let [outer, inner] = if planes > groups { [groups, planes] } else { [planes, groups] };
    // SAFETY: the caller's contract.
    unsafe {
        let locate = |index: u32, offset: i32| {
            let Stream { stride, plane_stride, .. } = plan.stream(index as usize);
            let first = firsts.element::<Ptr>(index as usize).read::<Ptr>();
            let first = first.step(block.planes.start, plane_stride).step(block.row, stride);
            let group_stride = stride * plan.group as isize;
            let strides = if planes > groups {
                [group_stride, plane_stride]
            } else {
                [plane_stride, group_stride]
            };
            // The stores take turns, so the hardware would not see that they walk straight through memory.
            let ahead = if planes > 1 {
                plane_stride.wrapping_mul(planes as isize)
            } else {
                group_stride.wrapping_mul(groups as isize)
            };
            (first.offset(offset as isize), strides, ahead)
        };
        let store = entry.read::<Store>();
        let constant =
            Vector::load(tier.simd(), entry.offset(Store::vector_offset(0, L::Simd::BYTES)));
        let mut lookups = [(constant, (Ptr::NULL, [0; 2], 0), 0); COUNT];
        for (number, lookup) in lookups.iter_mut().enumerate() {
            let Lookup { stream, windows: [first, second] } = store.lookups[number];
            let indices = Vector::load(
                tier.simd(),
                entry.offset(Store::vector_offset(1 + number, L::Simd::BYTES)),
            );
            *lookup = (indices, locate(stream, first), (second - first) as isize);
        }
        let (first, strides, ahead) = locate(store.stream, store.offset);
        for index in 0..outer {
            let (mut to, mut lookups) = (first.step(index, strides[0]), lookups);
            lookups
                .iter_mut()
                .for_each(|(_, (from, strides, _), _)| *from = from.step(index, strides[0]));
            for _ in 0..inner {
                let mut result =
                    if store.continues { Vector::load(tier.simd(), to) } else { constant };
                prefetch(to.offset(ahead));
                if let Some((_, (from, _, ahead), _)) = lookups.first() {
                    prefetch(from.offset(*ahead));
                }
                for (indices, (from, strides, _), second) in &mut lookups {
                    result = tier.look_up::<GAPS>([*from, from.offset(*second)], *indices, result);
                    *from = from.offset(strides[1]);
                }
                result.store(to);
                to = to.offset(strides[1]);
            }
        }
    }
}
