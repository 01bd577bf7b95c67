//! The kernels that compute each output element from the inputs at the same place.

use super::FoldKernel;
use super::inverse::LEAST_ROW;
use crate::kernels::DType;
use crate::kernels::loops::formula::AHEAD;
use crate::kernels::loops::{
    Axis, Entry, Grid, KernelCall, KernelLoop, Machine, Nest, RowLayout, SIDES, TINY, tier_for,
};
use crate::kernels::simd::{DetectedTier, Ptr};

/// A formula's kernel for an input dtype and an output dtype. It may work in others.
pub type Lookup = fn((DType, DType)) -> Option<&'static MapKernel>;

/// One vector loop for each tier, from the narrowest up.
pub(super) type Entries = [Entry<SIDES, Grid<SIDES>>; 4];

/// Runs a loop with its two inputs in the other order.
///
/// # Safety
/// As the loop, whose inputs must have one type.
#[inline(never)]
#[cfg_attr(not(feature = "elementwise"), allow(dead_code))]
pub(super) unsafe fn mirrored(
    mut ptrs: [Ptr; SIDES],
    grid: &Grid<SIDES>,
    entry: Entry<SIDES, Grid<SIDES>>,
) {
    let mut grid = *grid;
    ptrs.swap(1, 2);
    grid.axes.iter_mut().for_each(|axis| axis.strides.swap(1, 2));
    // SAFETY: each input keeps its own strides.
    unsafe { entry(ptrs, &grid) }
}

/// A formula on certain dtypes. Its nests have the output, and then room for the inputs.
#[derive(Debug)]
pub struct MapKernel {
    pub(super) entries: Entries,
    /// Of the lanes that it works in.
    pub(super) lane_bytes: usize,
    pub output: DType,
    pub inputs: &'static [DType],
    /// A faster way for vector tiers, if a long row has one divisor.
    pub(super) for_one_divisor: Option<Entries>,
    /// The fold that sums its results without storing them.
    pub(super) summed: Option<&'static FoldKernel>,
    /// The same formula, with a first input of `u8`s, as images have.
    pub(super) of_bytes: Option<&'static Self>,
    /// Whether it takes longer than moving its operands does.
    pub(super) is_costly: bool,
}

impl MapKernel {
    /// Whether its loops serve a nest that follows the output, with no operand copied.
    #[inline]
    pub fn is_direct(&self, nest: &Nest<SIDES>) -> bool {
        if nest.elements() <= TINY {
            return true;
        }
        let least = nest.least_row(self.output.working().size().max(self.lane_bytes));
        let layout = |operand: usize, dtype: DType| nest.row_layout(operand, dtype.size(), least);
        let inputs =
            || self.inputs.iter().enumerate().map(|(input, &dtype)| layout(1 + input, dtype));
        layout(0, self.output) == RowLayout::Contiguous
            && inputs().all(|layout| layout != RowLayout::Scattered)
            && inputs().any(|layout| layout == RowLayout::Contiguous)
    }

    /// Whether it may be given [sides to ask for](AHEAD).
    pub(super) fn asks_ahead(&self) -> bool {
        self.inputs.len() < AHEAD[0] && self.lane_bytes == size_of::<f32>()
    }

    /// Takes the innermost loops from the nest.
    #[inline]
    pub fn call(&self, machine: Machine<'_>, nest: &mut Nest<SIDES>) -> KernelCall<SIDES> {
        let Axis { len, strides } = nest.innermost();
        let suit =
            strides[0] == self.output.size() as isize && suits_vectors(self.inputs, &strides);
        if let Some(entries) =
            self.for_one_divisor.filter(|_| suit && strides[2] == 0 && len >= LEAST_ROW)
        {
            let tier = machine.tier.fitting(len * self.output.size());
            return KernelCall::new(machine, nest, entries[tier.get() as usize], 0);
        }
        let tier = tier_for(machine.tier, nest, suit, self.lane_bytes);
        KernelCall::new(machine, nest, self.entries[tier.get() as usize], 0)
    }

    #[inline]
    pub fn calls(&self, machine: Machine<'_>, mut nest: Nest<SIDES>) -> KernelLoop<SIDES> {
        KernelLoop { call: self.call(machine, &mut nest), outer: nest }
    }

    /// Replaces a row by the formula of itself and another, with no preparation to speak of.
    ///
    /// # Safety
    /// The formula must have two inputs of its output's dtype. Both rows must hold `len` of those, and be apart.
    #[inline]
    pub(super) unsafe fn combine(&self, tier: DetectedTier, total: Ptr, more: Ptr, len: usize) {
        let size = self.output.size() as isize;
        let row = Axis { len, strides: [size, size, size, 0, 0, 0, 0] };
        let entry = self.entries[tier.fitting(len * self.lane_bytes).get() as usize];
        // SAFETY: the caller lends the rows, and the tier fits them.
        unsafe { entry(sides([total, more, total]), &Grid::new([Axis::UNIT, Axis::UNIT, row])) }
    }
}

/// The result's address, and then the inputs'. A kernel does not look at those that it lacks.
#[inline(always)]
pub fn sides<const N: usize>(given: [Ptr; N]) -> [Ptr; SIDES] {
    let mut all = [Ptr::NULL; SIDES];
    all[..N].copy_from_slice(&given);
    all
}

/// Whether each input is contiguous or broadcast, and not all are broadcast. The strides start with the output's.
#[inline]
pub(super) fn suits_vectors(inputs: &[DType], strides: &[isize; SIDES]) -> bool {
    let strides = || inputs.iter().zip(&strides[1..]);
    strides().all(|(dtype, &stride)| stride == 0 || stride == dtype.size() as isize)
        && strides().any(|(_, &stride)| stride != 0)
}
