//! Running the vector loop over one piece: its table of taps, and the axes to vectorise and unroll.

use core::mem::MaybeUninit;

use super::vector::{Combine, Lanes, Taps, UNROLL, Walk};
use crate::kernels::runs::Run;
use crate::kernels::simd::{SECTION, Ty};
use crate::kernels::{Isa, Nest, Ptr, entries};

/// The most taps that one pass combines.
pub const MAX_TAPS: usize = 1024;

/// A value for each tap of a window, in row-major order.
pub struct TapTable<T> {
    values: [MaybeUninit<T>; MAX_TAPS],
    len: usize,
}

impl<T: Copy> TapTable<T> {
    pub const EMPTY: Self = Self { values: [MaybeUninit::uninit(); MAX_TAPS], len: 0 };

    /// Starts from `first`, and lets `extend(value, axis, tap)` add each axis's part.
    #[inline]
    pub fn fill(
        &mut self,
        piece: &[Run],
        first: T,
        extend: impl Fn(T, usize, usize) -> T,
    ) -> &mut [T] {
        self.values[0].write(first);
        self.len = 1;
        for (axis, run) in piece.iter().enumerate() {
            for outer in (0..self.len).rev() {
                // SAFETY: the first `len` values are written, and those up to `outer` still unchanged.
                let value = unsafe { self.values[outer].assume_init() };
                for (tap, slot) in
                    self.values[outer * run.taps..][..run.taps].iter_mut().enumerate()
                {
                    slot.write(extend(value, axis, tap));
                }
            }
            self.len *= run.taps;
        }
        // SAFETY: the first `len` values are written.
        unsafe { core::slice::from_raw_parts_mut(self.values.as_mut_ptr().cast(), self.len) }
    }
}

impl TapTable<isize> {
    /// The distance of each tap from the first.
    pub fn offsets(&mut self, piece: &[Run], strides: &[isize]) -> &[isize] {
        self.fill(piece, 0, |offset, axis, tap| {
            offset + tap as isize * piece[axis].tap_step * strides[axis]
        })
    }
}

/// One call of the vector loop, apart from where its outputs are.
pub struct Kernel<'a> {
    pub combine: Combine,
    /// The working type and the source's.
    pub types: [Ty; 2],
    pub piece: &'a [Run],
    pub source_strides: &'a [isize],
    /// A weight in the working type for each tap, if they are weighted.
    pub weights: Ptr,
    /// Whether a sum must be divided exactly, where multiplying by a reciprocal could be off by a bit.
    pub divides_exactly: bool,
}

impl Kernel<'_> {
    /// # Safety
    /// `outputs` and each one's taps must be valid at `ptrs`, and apart. There must be 1 to
    /// [`MAX_TAPS`] taps.
    pub unsafe fn run(&self, isa: Isa, mut outputs: Nest<2>, ptrs: [Ptr; 2]) {
        let [work, source] = self.types.map(|ty| ty.size() as isize);
        outputs.follow(0);
        let inner = outputs.innermost();
        if (inner.strides[0] != work || inner.reach(0) < SECTION as isize)
            && let Some(longest) =
                (0..outputs.axes.len()).max_by_key(|&axis| outputs.axes[axis].len)
        {
            outputs.axes[longest..].rotate_left(1);
        }
        let (columns, rows) = (outputs.pop(), outputs.pop());
        // Neighbouring taps show that the elements between alternate ones belong to the tensor.
        let is_dense =
            |(run, stride): (&Run, &isize)| run.taps > 1 && run.tap_step * stride == source;
        let lanes = match columns.strides {
            steps if steps == [work, source] => Lanes::Contiguous,
            steps if steps == [work, 0] => Lanes::Broadcast,
            steps
                if steps == [work, 2 * source]
                    && self.piece.iter().zip(self.source_strides).any(is_dense) =>
            {
                Lanes::Alternate
            }
            steps => Lanes::Scattered(steps),
        };
        let isa = isa.fitting(columns.len * work as usize);
        let mut walks = [outputs.pop(), rows, columns].map(|axis| Walk { axis, unit: 1 });
        walks[2].unit = isa.lanes(work as usize);
        let gap = unroll(&mut walks);

        let mut table = TapTable::EMPTY;
        let offsets = table.offsets(self.piece, self.source_strides);
        let divisor = self.piece.iter().fold(1.0, |divisor, run| divisor * run.divisor as f64);
        let divides =
            self.divides_exactly && self.piece.iter().any(|run| !run.divisor.is_power_of_two());
        let scale = if divides { divisor } else { 1.0 / divisor };
        let (count, offsets, weights) = (offsets.len(), Ptr::new(offsets.as_ptr()), self.weights);
        let taps = Taps { walks, gap, lanes, count, offsets, weights, scale, divides };
        let entry = entries::taps(isa, (self.combine, self.types[1], self.types[0]));
        // SAFETY: the caller's contract, and no step reaches past the end of its walk.
        outputs.for_each(ptrs, |ptrs| unsafe { entry(ptrs, &taps) });
    }
}

/// Widens the steps of the walk that then repeats the least work, and returns the gap within them.
fn unroll(walks: &mut [Walk; 3]) -> [isize; 2] {
    let gap = |walk: &Walk| walk.unit.min((walk.axis.len - walk.unit) / (UNROLL - 1));
    let widened = |walk: &Walk| walk.unit + (UNROLL - 1) * gap(walk);
    // In sixteenths, so that among near-equals the innermost wins.
    let cost = |walk: &&mut Walk| {
        16 * walk.axis.len.div_ceil(widened(walk)) as u64 * UNROLL as u64
            / walk.axis.len.div_ceil(walk.unit) as u64
    };
    let Some(walk) = walks.iter_mut().rev().min_by_key(cost) else { return [0; 2] };
    let bytes = walk.axis.strides.map(|stride| stride * gap(walk) as isize);
    walk.unit = widened(walk);
    bytes
}
