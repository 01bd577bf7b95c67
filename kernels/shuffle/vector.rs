//! The loop that runs a shuffle's table.

use super::streams::MAX_STREAMS;
use crate::kernels::Ptr;
use crate::kernels::simd::Simd;
use crate::kernels::transpose::vector::starts;

/// The groups of rows that share each read of the table.
pub const UNROLL: usize = 8;

/// One lookup. In the table, a vector of indices follows it.
#[derive(Clone, Copy)]
pub struct Term {
    /// A stream, and where in it the bytes to choose from lie.
    pub source: (u32, i32),
    /// Where the lookups since the last such term go, if this one ends a vector.
    pub target: (u32, i32),
}

/// The target stream of a term that does not end a vector.
pub const UNFINISHED: u32 = u32::MAX;

pub struct Program {
    pub terms: usize,
    pub rows: usize,
    /// The rows that the table covers.
    pub group: usize,
    /// Each stream's first row, and the bytes to the next.
    pub streams: [(Ptr, isize); MAX_STREAMS],
}

/// # Safety
/// The table must have been built for this tier and these streams, which must be valid for the rows.
#[inline(always)]
pub unsafe fn shuffle<S: Simd>(simd: S, [table]: [Ptr; 1], program: &Program) {
    let Program { terms, rows, group, ref streams } = *program;
    let (vectors, pitch) = (simd.table(), size_of::<Term>() + S::Table::BYTES);
    // With too few rows, the groups overlap.
    let gap = group.min((rows - group) / (UNROLL - 1));
    for row in starts(rows, (UNROLL - 1) * gap + group) {
        let locate = |(stream, offset): (u32, i32)| {
            let (first, stride) = streams[stream as usize % MAX_STREAMS];
            (first.step(row, stride).offset(offset as isize), stride * gap as isize)
        };
        let mut results = [vectors.splat(0u8); UNROLL];
        for index in 0..terms {
            // SAFETY: the caller's contract, and no group reaches past the last row.
            unsafe {
                let entry = table.step(index, pitch as isize);
                let (term, indices) =
                    (entry.read::<Term>(), vectors.load::<u8>(entry.element::<Term>(1)));
                let (from, stride) = locate(term.source);
                for (group, result) in results.iter_mut().enumerate() {
                    let found = simd.lookup(vectors.load::<u8>(from.step(group, stride)), indices);
                    *result = vectors.bitwise(crate::kernels::simd::Bitwise::Or, *result, found);
                }
                if term.target.0 != UNFINISHED {
                    let (to, stride) = locate(term.target);
                    for (group, result) in results.iter_mut().enumerate() {
                        vectors.store::<u8>(to.step(group, stride), *result);
                        *result = vectors.splat(0u8);
                    }
                }
            }
        }
    }
}
