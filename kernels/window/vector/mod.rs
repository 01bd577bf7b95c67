//! The vector loops, which `build.rs` compiles for each type and tier, and what they share.

pub mod across;
pub mod along;
pub mod argmax;
pub mod choice;
pub mod divisor;
pub mod fold;
pub mod locate;
pub mod running;
pub mod select;

use self::divisor::Rounding;
use crate::kernels::loops::{Axis, Grid, Nest};
use crate::kernels::simd::{Lane, Ptr, Simd, keep_rolled, opaque_count};

/// How many vectors are folded side by side, where the count of taps is not a constant.
pub const CHAINS: usize = 4;

/// What a vector loop of this engine does. Operand 0 is the target, and operand 1 the source.
#[derive(Clone, Copy)]
pub struct Loops {
    pub grid: Grid<3>,
    /// The taps of an outer axis, which are folded first, and of an inner one. Their strides are
    /// those of operands 1 and 2.
    pub taps: [Axis<2>; 2],
    /// Whether [`fold_wide`](across::fold_wide) takes what the target holds in place of its first tap.
    pub resumes: bool,
    /// What a mean divides by; for a table of divisors, the greatest.
    pub divisor: f64,
    pub has_reciprocals: bool,
    pub rounding: Rounding,
}

impl Loops {
    pub const NONE: Self = Self {
        grid: Grid::new([Axis::UNIT; 3]),
        taps: [Axis::UNIT; 2],
        divisor: 1.0,
        resumes: false,
        has_reciprocals: false,
        rounding: Rounding::HalfEven,
    };
}

/// Takes the innermost loop and the two longest others.
#[inline]
pub fn take_grid(nest: &mut Nest<3>) -> Grid<3> {
    let columns = nest.pop();
    for place in 0..nest.axes.len().saturating_sub(2) {
        let shortest = (place..nest.axes.len()).min_by_key(|&axis| nest.axes[axis].len);
        nest.axes[place..=shortest.unwrap_or(place)].rotate_right(1);
    }
    let rows = nest.pop();
    Grid::new([nest.pop(), rows, columns])
}

/// Visits each vector of `W`s in the grid. A row's last one overlaps the one before. On a vector tier,
/// the columns' strides are constants, but the third operand's may not be known.
#[inline(always)]
pub fn for_each_vector<S: Simd, W: Lane>(
    grid: &Grid<3>,
    ptrs: [Ptr; 3],
    (target, source, known): (usize, usize, Option<usize>),
    mut visit: impl FnMut([Ptr; 3]),
) {
    if const { S::BYTES == 0 } {
        return grid.for_each_element(
            ptrs,
            #[inline(always)]
            |ptrs| {
                visit(ptrs);
                keep_rolled();
            },
        );
    }
    let ([_, rows, Axis { len, strides: [.., third] }], lanes) = (grid.axes, S::lanes::<W>());
    let third = if let Some(known) = known { known as isize } else { third };
    let columns = Axis { len, strides: [target as isize, source as isize, third] };
    let vectors = Axis {
        len: len / lanes,
        strides: [
            (lanes * target) as isize,
            (lanes * source) as isize,
            third.wrapping_mul(lanes as isize),
        ],
    };
    // Rows of one vector, such as a pixel's channels, are the steps of one loop.
    let (runs, run) = if len == lanes { (1, rows) } else { (rows.len, vectors) };
    grid.for_first_rows(
        runs,
        ptrs,
        #[inline(always)]
        |mut ptrs| {
            let (mut left, mut overlap) = (run.len, len.wrapping_neg() % lanes);
            loop {
                while left > 0 {
                    ptrs = [ptrs[0].opaque(), ptrs[1].opaque(), ptrs[2]];
                    visit(ptrs);
                    (ptrs, left) = (run.step(ptrs, 1), left - 1);
                }
                if overlap == 0 {
                    return;
                }
                ptrs = columns.step(ptrs, overlap.wrapping_neg());
                // The compiler would otherwise give the last vector a copy of the loop's body.
                (left, overlap) = (opaque_count(1), opaque_count(0));
            }
        },
    );
}
