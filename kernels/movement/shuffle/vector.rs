//! The loop that runs a shuffle's table.

use core::ops::Range;

use super::streams::Stream;
use crate::kernels::simd::{LookUp, Ptr, Simd, Vector, WIDEST, prefetch};

/// The most lookups whose indices and addresses stay in registers.
pub const MOST_LOOKUPS: usize = 4;

/// The bytes of output that each store goes over before the next store does.
const BLOCK_BYTES: usize = 8 << 10;

/// Picks bytes from one stream. Each window of the vector has an address of its own.
#[derive(Clone, Copy)]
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
