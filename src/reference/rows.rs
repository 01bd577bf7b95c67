//! The elements of a tensor that belong together.

use alloc::vec::Vec;
use core::cell::RefCell;

use super::values::{Sum, try_each_index};
use crate::error::Result;
use crate::memory::try_push;
use crate::tensor::{Dims, Region};

/// The box of `shape` that is whole on `axes`, and holds `index`.
pub(super) fn row_at(shape: &[usize], axes: &[usize], index: &[usize]) -> Region {
    (0..shape.len())
        .map(
            |axis| if axes.contains(&axis) { 0..shape[axis] } else { index[axis]..index[axis] + 1 },
        )
        .collect()
}

/// What `read` gives at each index of a box, in row-major order.
pub(super) fn read_row<T>(row: &Region, read: impl Fn(&[usize]) -> Result<T>) -> Result<Vec<T>> {
    let mut values = Vec::new();
    try_each_in(row, &mut |index| try_push(&mut values, read(index)?)).map(|()| values)
}

fn try_each_in(row: &Region, visit: &mut dyn FnMut(&[usize]) -> Result<()>) -> Result<()> {
    let mut whole = Dims::from(row.first());
    try_each_index(row.size(), |index| {
        (0..index.len()).for_each(|axis| whole[axis] = row.first()[axis] + index[axis]);
        visit(&whole)
    })
}

pub(super) fn sum(terms: impl IntoIterator<Item = f64>) -> f64 {
    let mut sum = Sum::default();
    terms.into_iter().for_each(|term| sum.add(term));
    sum.total()
}

/// What is known of each row, so that it is not worked out again for every element.
pub(super) struct Known<T>(RefCell<Vec<(Dims, T)>>);

impl<T: Copy> Known<T> {
    pub(super) fn new() -> Self {
        Self(RefCell::default())
    }

    /// Rows are first met in their own order, so the list grows at its end.
    pub(super) fn of(&self, row: &Region, find: impl FnOnce() -> Result<T>) -> Result<T> {
        let mut known = self.0.borrow_mut();
        match known.binary_search_by(|(first, _)| first[..].cmp(row.first())) {
            Ok(place) => Ok(known[place].1),
            Err(place) => find().inspect(|&found| known.insert(place, (row.first().into(), found))),
        }
    }
}
