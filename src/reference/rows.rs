//! The elements of a tensor that belong together.

use alloc::vec::Vec;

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
    try_each_index(row.size(), |index| {
        try_push(
            &mut values,
            read(&index.iter().zip(row.first()).map(|(i, first)| i + first).collect::<Dims>())?,
        )
    })?;
    Ok(values)
}

pub(super) fn sum(terms: impl IntoIterator<Item = f64>) -> f64 {
    let mut sum = Sum::default();
    terms.into_iter().for_each(|term| sum.add(term));
    sum.total()
}

/// What is known of each row, so that it is not worked out again for every element.
pub(super) struct Known<T>(core::cell::RefCell<alloc::collections::BTreeMap<Dims, T>>);

impl<T: Copy> Known<T> {
    pub(super) fn new() -> Self {
        Self(Default::default())
    }

    pub(super) fn of(&self, row: &Region, find: impl FnOnce() -> Result<T>) -> Result<T> {
        let (mut known, key) = (self.0.borrow_mut(), Dims::from(row.first()));
        match known.get(&key) {
            Some(&found) => Ok(found),
            None => find().map(|found| *known.entry(key).or_insert(found)),
        }
    }
}
