//! A tensor's dtype, shape and strides, apart from its memory.

use core::hash::{Hash, Hasher};
use core::{fmt, ops::Range};

use smallvec::{Array, SmallVec};

use super::{DType, RawView};
use crate::error::{Result, ensure, error};
use crate::memory::try_copy;

/// The most axes that a tensor can have. Later versions may raise it.
pub const MAX_RANK: usize = 64;

/// One value per axis, off the heap up to rank 8.
pub(crate) type Dims<T = usize> = SmallVec<[T; 8]>;

/// Every view pays for this twice, and `from_elem` is an outlined loop.
#[inline]
fn zeros<T: Copy + Default>(rank: usize) -> Result<Dims<T>> {
    let inline = [T::default(); 8];
    if rank <= inline.len() {
        Ok(Dims::from_buf_and_len(inline, rank))
    } else {
        try_dims(&[T::default(); MAX_RANK][..rank])
    }
}

/// A copy that cannot abort, for where the caller chooses how many there are.
pub(crate) fn try_dims<T: Copy>(values: &[T]) -> Result<Dims<T>> {
    if values.len() <= 8 { Ok(values.into()) } else { try_copy(values).map(Dims::from_vec) }
}

/// A copy of a list that should have a value per axis. Of a longer one it keeps just enough to refuse it.
#[inline]
pub(crate) fn per_axis<A: Array<Item: Copy>>(values: &[A::Item]) -> SmallVec<A> {
    SmallVec::from_slice(&values[..values.len().min(MAX_RANK + 1)])
}

/// The length of a list that [`per_axis`] may have cut, for a message.
pub(crate) struct Count(pub(crate) usize);

impl fmt::Display for Count {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0 > MAX_RANK { write!(f, "more than {MAX_RANK}") } else { self.0.fmt(f) }
    }
}

/// What a plan knows about a tensor: its dtype, shape and strides.
///
/// Strides count elements, and may be negative or zero. A stride that never takes effect (on an
/// axis of length 1, or in an empty tensor) is replaced by the row-major one, so that specs which
/// address the same elements are equal.
#[derive(Eq)]
pub struct Spec {
    dtype: DType,
    len: usize,
    shape: Dims,
    strides: Dims<isize>,
}

impl Spec {
    /// A contiguous, row-major tensor.
    ///
    /// # Errors
    /// If the rank exceeds [`MAX_RANK`], or the size in bytes overflows an `isize`.
    pub fn new(dtype: DType, shape: impl AsRef<[usize]>) -> Result<Self> {
        Self::checked(dtype, shape.as_ref(), None)
    }

    /// A tensor with any strides.
    ///
    /// # Errors
    /// As [`Spec::new`]; also if there is not one stride per axis, or the strides reach further
    /// than an `isize` of bytes.
    pub fn strided(
        dtype: DType,
        shape: impl AsRef<[usize]>,
        strides: impl AsRef<[isize]>,
    ) -> Result<Self> {
        Self::checked(dtype, shape.as_ref(), Some(strides.as_ref()))
    }

    #[inline]
    fn checked(dtype: DType, shape: &[usize], strides: Option<&[isize]>) -> Result<Self> {
        let (rank, most) = (shape.len(), isize::MAX as usize >> dtype.size().trailing_zeros());
        check_rank(rank)?;
        let given = strides.map_or(rank, <[isize]>::len);
        ensure!(given == rank, Layout, "{given} strides for shape {shape:?}, expected {rank}");
        let (mut own_shape, mut own_strides) = (zeros(rank)?, zeros(rank)?);
        let is_empty = shape.contains(&0);
        let (mut len, mut reach) = (1usize, 0usize);
        for (axis, (own_len, stride)) in
            own_shape.iter_mut().zip(&mut own_strides).enumerate().rev()
        {
            *own_len = shape[axis];
            *stride = len as isize;
            if let Some(strides) = strides.filter(|_| *own_len > 1 && !is_empty) {
                *stride = strides[axis];
                reach = reach.saturating_add(stride.unsigned_abs().saturating_mul(*own_len - 1));
                ensure!(reach < most, Layout, "strides {strides:?} of shape {shape:?} overflow");
            }
            len = len.saturating_mul((*own_len).max(1));
            ensure!(len <= most, Shape, "the size of shape {shape:?} overflows");
        }
        let len = if is_empty { 0 } else { len };
        Ok(Self { dtype, len, shape: own_shape, strides: own_strides })
    }

    pub(crate) fn try_clone(&self) -> Result<Self> {
        Ok(Self { shape: try_dims(&self.shape)?, strides: try_dims(&self.strides)?, ..*self })
    }

    #[cold]
    fn clone_from_heap(&self) -> Self {
        Self { shape: self.shape.clone(), strides: self.strides.clone(), ..*self }
    }

    /// The type of the elements.
    #[inline]
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The length of each axis.
    #[inline]
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The distance in elements between neighbours on each axis.
    #[inline]
    pub fn strides(&self) -> &[isize] {
        &self.strides
    }

    /// The number of axes.
    #[inline]
    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// The number of elements.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether an axis has length 0.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Whether the elements lie in row-major order with no gaps.
    pub fn is_contiguous(&self) -> bool {
        let mut expected = 1;
        self.shape.iter().zip(&self.strides).rev().all(|(&len, &stride)| {
            core::mem::replace(&mut expected, stride.wrapping_mul(len.max(1) as isize)) == stride
        })
    }

    /// The long axes, from the outermost in memory to the innermost.
    pub(crate) fn order(&self) -> Dims {
        let (pitch, mut axes) = (|axis: usize| self.strides[axis].unsigned_abs(), Dims::new());
        for axis in (0..self.rank()).filter(|&axis| self.shape[axis] > 1) {
            axes.insert(axes.partition_point(|&outer| pitch(outer) >= pitch(axis)), axis);
        }
        axes
    }

    /// A tensor of the same rank with no gaps, whose axes lie in memory in the order that these do.
    pub(crate) fn dense_like(&self, dtype: DType, shape: &[usize]) -> Result<Self> {
        let (dense, order) = (Self::new(dtype, shape)?, self.order());
        if order.is_sorted() || dense.is_empty() {
            return Ok(dense);
        }
        let (mut strides, mut stride) = (Dims::from_elem(0, shape.len()), 1);
        let units = (0..shape.len()).filter(|&axis| self.shape[axis] <= 1);
        // An axis with no place of its own stays inside the one before it.
        let mut order = order;
        for unit in units {
            order.insert(
                order.iter().position(|&axis| axis + 1 == unit).map_or(0, |outer| outer + 1),
                unit,
            );
        }
        for &axis in order.iter().rev() {
            (strides[axis], stride) = (stride, stride * shape[axis] as isize);
        }
        Self::strided(dtype, shape, strides)
    }

    /// The bytes that the elements hold, gaps left out.
    #[inline]
    pub(crate) fn bytes(&self) -> usize {
        self.len * self.dtype.size()
    }

    #[inline]
    pub(crate) fn byte_stride(&self, axis: usize) -> isize {
        self.strides[axis] * self.dtype.size() as isize
    }

    /// The offsets, from the first element, between which all elements lie.
    pub(crate) fn span(&self) -> Range<isize> {
        if self.is_empty() {
            return 0..0;
        }
        self.shape.iter().zip(&self.strides).fold(0..1, |span, (&len, &stride)| {
            let reach = (len - 1) as isize * stride;
            span.start + reach.min(0)..span.end + reach.max(0)
        })
    }

    /// The offset of the element at `index` from the first element.
    pub(crate) fn offset_of(&self, index: &[usize]) -> Result<isize> {
        let shape = self.shape();
        let inside = index.len() == shape.len() && index.iter().zip(shape).all(|(i, len)| i < len);
        ensure!(
            inside,
            Argument,
            "index {:?} is outside shape {shape:?}",
            per_axis::<[_; 8]>(index)
        );
        Ok(index.iter().zip(self.strides()).map(|(&i, &stride)| i as isize * stride).sum())
    }
}

impl Clone for Spec {
    // A copy of fixed size, where `SmallVec::clone` pushes element by element. Every view of a tensor
    // takes one.
    #[inline(always)]
    fn clone(&self) -> Self {
        if self.shape.spilled() || self.strides.spilled() {
            return self.clone_from_heap();
        }
        // SAFETY: off the heap, a spec holds only plain values, so the copy shares nothing.
        unsafe { core::ptr::read(self) }
    }
}

impl PartialEq for Spec {
    // One short loop, where comparing slices would make two calls to `memcmp` on every run.
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        let (own, others) =
            (self.shape.iter().zip(self.strides()), other.shape.iter().zip(other.strides()));
        self.dtype == other.dtype
            && self.rank() == other.rank()
            && own.zip(others).all(|(a, b)| a == b)
    }
}

impl Hash for Spec {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.dtype, &self.shape, &self.strides).hash(state);
    }
}

impl fmt::Debug for Spec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.dtype, self.shape)?;
        if !self.is_contiguous() {
            write!(f, " with strides {:?}", self.strides)?;
        }
        Ok(())
    }
}

/// The specs of a call's inputs or outputs, borrowed from wherever the caller has them.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Specs<'a> {
    Planned(&'a [Spec]),
    Viewed(&'a [RawView]),
}

impl<'a> Specs<'a> {
    #[inline]
    pub(crate) fn len(self) -> usize {
        match self {
            Self::Planned(specs) => specs.len(),
            Self::Viewed(views) => views.len(),
        }
    }

    #[inline]
    pub(crate) fn get(self, index: usize) -> &'a Spec {
        match self {
            Self::Planned(specs) => &specs[index],
            Self::Viewed(views) => &views[index].spec,
        }
    }

    #[inline]
    pub(crate) fn iter(self) -> impl Iterator<Item = &'a Spec> {
        (0..self.len()).map(move |index| self.get(index))
    }

    pub(crate) fn to_vec(self) -> Result<alloc::vec::Vec<Spec>> {
        crate::memory::try_collect(self.iter().map(Spec::try_clone))
    }

    pub(crate) fn skip(self, count: usize) -> Self {
        match self {
            Self::Planned(specs) => Self::Planned(&specs[count..]),
            Self::Viewed(views) => Self::Viewed(&views[count..]),
        }
    }

    /// The specs, which must number `N`. `role` is "input" or "output".
    #[inline]
    pub(crate) fn exactly<const N: usize>(self, role: &str) -> Result<[&'a Spec; N]> {
        ensure!(self.len() == N, Argument, "found {} {role}s, expected {N}", self.len());
        Ok(core::array::from_fn(|index| self.get(index)))
    }
}

#[inline]
pub(crate) fn check_rank(rank: usize) -> Result<()> {
    ensure!(rank <= MAX_RANK, Shape, "rank {rank} is above the limit of {MAX_RANK}");
    Ok(())
}

/// Turns an axis that may count from the end into an index below `rank`.
#[inline]
pub(crate) fn resolve_axis(axis: isize, rank: usize) -> Result<usize> {
    let index = if axis < 0 { rank.checked_add_signed(axis) } else { Some(axis as usize) };
    index
        .filter(|&index| index < rank)
        .ok_or_else(|| error!(Argument, "axis {axis} is out of range for rank {rank}"))
}

/// Resolves `perm`, which must name each axis once.
#[inline(always)]
pub(crate) fn resolve_permutation(perm: &[isize], rank: usize) -> Result<Dims> {
    ensure!(
        perm.len() == rank,
        Argument,
        "perm {perm:?} has {} axes, expected {rank}",
        Count(perm.len())
    );
    let (mut axes, mut seen) = (Dims::new(), 0u64);
    for &axis in perm {
        let axis = resolve_axis(axis, rank).map_err(|error| error.within("perm"))?;
        ensure!(seen >> axis & 1 == 0, Argument, "perm {perm:?} repeats axis {axis}");
        seen |= 1 << axis;
        axes.push(axis);
    }
    Ok(axes)
}

/// Visits every index of `shape` in row-major order.
#[inline]
pub(crate) fn for_each_index(shape: &[usize], mut visit: impl FnMut(&[usize])) {
    visit_each_index(shape, &mut visit);
}

fn visit_each_index(shape: &[usize], visit: &mut dyn FnMut(&[usize])) {
    if shape.contains(&0) {
        return;
    }
    let mut index = Dims::from_elem(0, shape.len());
    loop {
        visit(&index);
        let Some(axis) = (0..shape.len()).rfind(|&axis| index[axis] + 1 < shape[axis]) else {
            return;
        };
        index[axis] += 1;
        index[axis + 1..].fill(0);
    }
}
