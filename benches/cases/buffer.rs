//! Tensors of any dtype, at a chosen distance from a cache line.

use std::ops::Range;

use oplane::{DType, Scalar, Spec, View, ViewMut};

use super::Result;

const CACHE_LINE: usize = 64;

/// The values repeat after this many elements: a prime, so that no two rows are alike.
const PERIOD: usize = 4093;

/// A contiguous tensor of positive values, whose sums cannot cancel and whose quotients exist.
pub struct Buffer {
    spec: Spec,
    storage: Vec<u8>,
    used: Range<usize>,
    /// Whether [`Self::view`] reverses the last axis.
    pub reversed: bool,
}

impl Buffer {
    /// Starts `offset` bytes past a cache line, rounded up to a whole element.
    pub fn new(spec: Spec, offset: usize, seed: u64) -> Result<Self> {
        let (dtype, mut rng) = (spec.dtype(), fastrand::Rng::with_seed(seed));
        let (len, offset) = (spec.len() * dtype.size(), offset.next_multiple_of(dtype.size()));
        let mut storage = vec![0u8; len + CACHE_LINE + offset];
        let start = storage.as_ptr().align_offset(CACHE_LINE) + offset;
        let mut period = Vec::new();
        for _ in 0..PERIOD.min(spec.len()) {
            let value = match dtype {
                DType::Bool => Scalar::from(rng.bool()),
                _ if dtype.is_float() => Scalar::from(0.5 + rng.f64()).cast(dtype)?,
                _ => Scalar::from(rng.u8(1..120)).cast(dtype)?,
            };
            period.extend_from_slice(&value.to_bits().to_le_bytes()[..dtype.size()]);
        }
        for chunk in storage[start..start + len].chunks_mut(period.len().max(1)) {
            chunk.copy_from_slice(&period[..chunk.len()]);
        }
        Ok(Self { spec, storage, used: start..start + len, reversed: false })
    }

    /// Random `i64` places on an axis of length `len`.
    pub fn indices(shape: &[usize], len: usize) -> Result<Self> {
        let (mut buffer, mut rng) =
            (Self::new(Spec::new(DType::I64, shape)?, 0, 0)?, fastrand::Rng::with_seed(0));
        buffer.storage[buffer.used.clone()]
            .chunks_mut(8)
            .for_each(|index| index.copy_from_slice(&rng.i64(0..len as i64).to_ne_bytes()));
        Ok(buffer)
    }

    pub fn spec(&self) -> Spec {
        self.spec.clone()
    }

    pub fn bytes(&self) -> &[u8] {
        &self.storage[self.used.clone()]
    }

    pub fn view(&self) -> View<'_> {
        // SAFETY: the spec covers exactly these bytes, which hold valid values and are borrowed.
        let view = unsafe { View::from_raw_parts(self.bytes().as_ptr().cast_mut(), self.spec()) };
        view.and_then(|view| if self.reversed { view.reverse(-1) } else { Ok(view) })
            .expect("the offset is a whole number of elements")
    }

    pub fn view_mut(&mut self) -> ViewMut<'_> {
        let first = self.storage[self.used.clone()].as_mut_ptr();
        // SAFETY: as in `view`, and the borrow is exclusive.
        unsafe { ViewMut::from_raw_parts(first, self.spec()) }
            .expect("the offset is a whole number of elements")
    }

    /// A plain `memcpy` from a buffer of the same spec.
    pub fn copy_from(&mut self, source: &Self) {
        assert_eq!(self.spec, source.spec);
        self.storage[self.used.clone()].copy_from_slice(source.bytes());
    }

    /// The elements in row-major order.
    pub fn values(&self) -> impl Iterator<Item = Scalar> {
        self.bytes().chunks(self.spec.dtype().size()).map(|bytes| {
            let bits = bytes.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte));
            Scalar::from_bits(self.spec.dtype(), bits)
        })
    }
}
