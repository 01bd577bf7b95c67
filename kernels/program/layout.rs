//! The order of a block's axes, which decides the way that the lanes run.

use super::instructions::OPERANDS;
use crate::kernels::loops::{Axis, Nest, RowLayout};
use crate::kernels::simd::WIDEST;

/// The operand that is no tensor. It stands still on the folded axes, which keeps them from merging with others.
pub const ROWS: usize = OPERANDS - 1;

/// Folding the lanes of a shorter row costs more than transposing it. A program that goes over the row again has
/// more kernels to start, but two transposes.
const LEAST_ALONG_BYTES: usize = 2 * WIDEST;

/// The elements of a block that is its own totals.
pub const SPREAD_ELEMENTS: usize = 1024;

/// The usual L1. These have a part in the size of blocks, and so are not the machine's own.
const WAYS: usize = 8;
const WAY_BYTES: usize = 4 << 10;

/// The longest rows of which a buffer holds enough to fill the lanes.
const MOST_STAGED_ROW: usize = 88;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Order {
    /// That of the leading operand's memory.
    Memory,
    /// The same, where a long folded axis has only a few elements inside it. Each place along that axis of a block
    /// then has totals of its own, which are folded last.
    Spread(usize),
    /// Another, so that operands are transposed on their way in and out.
    Transposed,
}

impl Order {
    pub fn spread_axes(self) -> u64 {
        if let Self::Spread(axis) = self { 1 << axis } else { 0 }
    }
}

#[derive(Clone, Debug)]
pub struct Layout {
    pub nest: Nest<OPERANDS>,
    pub order: Order,
    /// A bit for each folded axis.
    pub folded: u64,
    /// How many elements along the innermost axes are worth a vector loop, and a bit for each of those axes.
    least: usize,
    pub inner: u64,
}

fn is_folded(axis: &Axis<OPERANDS>) -> bool {
    axis.strides[ROWS] == 0
}

impl Layout {
    /// Orders the nest, for lanes of `size` bytes.
    pub fn arrange(&mut self, leader: usize, size: usize, passes: usize) {
        let nest = &mut self.nest;
        nest.axes.retain(|axis| axis.len > 1);
        nest.follow(leader);
        nest.make_dense(ROWS, 1, true);
        nest.merge();
        self.least =
            if nest.axes.iter().any(is_folded) { WIDEST / size } else { nest.least_row(size) };
        self.order = self.choose_order(size, passes);
        let axes = &self.nest.axes;
        self.folded =
            axes.iter().rev().fold(0, |folded, axis| folded << 1 | u64::from(is_folded(axis)));
        let mut len = 1;
        for (index, axis) in axes.iter().enumerate().rev() {
            let is_alike = is_folded(axis) == is_folded(&self.nest.innermost())
                || self.order == Order::Spread(index);
            if len >= self.least || !is_alike {
                break;
            }
            (len, self.inner) = (len * axis.len, self.inner | 1 << index);
        }
        self.least = self.least.min(len);
    }

    pub fn new(nest: Nest<OPERANDS>) -> Self {
        Self { nest, order: Order::Memory, folded: 0, least: 1, inner: 0 }
    }

    fn choose_order(&mut self, size: usize, passes: usize) -> Order {
        let axes = &mut self.nest.axes;
        let Some(last_folded) = axes.iter().rposition(is_folded) else { return Order::Memory };
        let (row, inside) = (
            axes[last_folded].len,
            axes[last_folded + 1..].iter().map(|axis| axis.len).product::<usize>(),
        );
        if inside >= self.least || (inside == 1 && row * size >= LEAST_ALONG_BYTES) {
            return Order::Memory;
        }
        if inside > 1 && passes == 1 && row * inside >= SPREAD_ELEMENTS {
            return Order::Spread(last_folded);
        }
        let rows: usize =
            axes.iter().filter(|axis| !is_folded(axis)).map(|axis| axis.len).product();
        let runs_along = rows < self.least || (inside > 1 && row * size >= 2 * LEAST_ALONG_BYTES);
        // A stable partition, which a sort could allocate for.
        for index in 1..axes.len() {
            if is_folded(&axes[index]) != runs_along {
                let place = axes[..index].partition_point(|axis| is_folded(axis) != runs_along);
                axes[place..=index].rotate_right(1);
            }
        }
        Order::Transposed
    }

    /// A bit for each axis along which an operand moves.
    pub fn axes_of(&self, operand: usize) -> u64 {
        self.nest
            .axes
            .iter()
            .rev()
            .fold(0, |axes, axis| axes << 1 | u64::from(axis.strides[operand] != 0))
    }

    pub fn row_layout(&self, operand: usize, size: usize) -> RowLayout {
        self.nest.row_layout(operand, size, self.least)
    }

    /// Whether a block has whole rows, whose elements lie so far apart that their lines compete for a few of L1's sets.
    pub fn thrashes(&self, operand: usize) -> bool {
        let lens = self.nest.axes.iter().map(|axis| axis.len);
        let competes = |axis: &Axis<OPERANDS>| {
            let places = WAY_BYTES >> axis.strides[operand].trailing_zeros().min(WAY_BYTES.ilog2());
            is_folded(axis) && axis.strides[operand] != 0 && axis.len > WAYS * places
        };
        Self::volume(self.folded, lens) <= MOST_STAGED_ROW && self.nest.axes.iter().any(competes)
    }

    /// The product of `lens` over some axes.
    pub fn volume(axes: u64, lens: impl IntoIterator<Item = usize>) -> usize {
        lens.into_iter()
            .enumerate()
            .filter(|(index, _)| axes >> index & 1 == 1)
            .map(|(_, len)| len)
            .product()
    }
}
