//! Nested loops over several operands at once, and the ways to simplify and cut them.

use core::ops::Range;

use smallvec::SmallVec;

use crate::kernels::simd::Ptr;

/// One value per axis. There is room for a window's axes beside a tensor's.
pub type PerAxis<T> = SmallVec<[T; 16]>;

/// One loop: its length, and how many bytes each operand moves per step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Axis<const N: usize> {
    pub len: usize,
    pub strides: [isize; N],
}

impl<const N: usize> Axis<N> {
    pub const UNIT: Self = Self { len: 1, strides: [0; N] };

    #[inline(always)]
    pub fn step(&self, mut ptrs: [Ptr; N], count: usize) -> [Ptr; N] {
        // No iterator, which a vector loop could not rely on being inlined.
        let mut operand = 0;
        while operand < N {
            ptrs[operand] = ptrs[operand].step(count, self.strides[operand]);
            operand += 1;
        }
        ptrs
    }

    /// Kept apart from its caller, so that what `visit` captures by value stays in registers.
    #[inline(never)]
    fn for_each(self, mut ptrs: [Ptr; N], visit: &mut impl FnMut([Ptr; N])) {
        for _ in 0..self.len {
            visit(ptrs);
            ptrs = self.step(ptrs, 1);
        }
    }

    /// The stride at which an outer axis would continue this one.
    #[inline]
    pub fn reach(&self, operand: usize) -> isize {
        self.strides[operand].wrapping_mul(self.len as isize)
    }

    #[inline]
    pub fn continues(&self, inner: &Self) -> bool {
        (0..N).all(|operand| self.strides[operand] == inner.reach(operand))
    }
}

/// Loops from the outermost in, none of them empty. Operand 0 is the one that is written.
#[derive(Debug)]
pub struct Nest<const N: usize> {
    /// Where the first element lies from each operand's pointer, in bytes.
    pub origin: [isize; N],
    pub axes: PerAxis<Axis<N>>,
}

impl<const N: usize> Clone for Nest<N> {
    #[inline]
    fn clone(&self) -> Self {
        Self { origin: self.origin, axes: PerAxis::from_slice(&self.axes) }
    }
}

impl<const N: usize> FromIterator<Axis<N>> for Nest<N> {
    #[inline]
    fn from_iter<I: IntoIterator<Item = Axis<N>>>(axes: I) -> Self {
        let mut nest = Self::new();
        axes.into_iter().for_each(|axis| nest.push(axis.len, axis.strides));
        nest
    }
}

impl<const N: usize> Nest<N> {
    /// No loops, which is one element.
    #[inline]
    pub fn new() -> Self {
        Self { origin: [0; N], axes: PerAxis::new() }
    }

    /// The loops over a box, in the order of operand 0's memory.
    #[inline(never)]
    pub fn over(lens: &[usize], strides: [&[isize]; N]) -> Self {
        let mut nest = Self::new();
        for (axis, &len) in lens.iter().enumerate() {
            nest.push(len, strides.map(|strides| strides[axis]));
        }
        nest.follow(0);
        nest
    }

    /// Adds an innermost loop, unless it has one step.
    #[inline]
    pub fn push(&mut self, len: usize, strides: [isize; N]) {
        debug_assert!(len > 0);
        if len > 1 {
            self.axes.push(Axis { len, strides });
        }
    }

    /// As [`Self::push`], but one loop stays one if this continues it.
    #[inline]
    pub fn push_merging(&mut self, len: usize, strides: [isize; N]) {
        let inner = Axis { len, strides };
        match self.axes.last_mut() {
            Some(outer) if len > 1 && outer.continues(&inner) => {
                *outer = Axis { len: outer.len * len, strides }
            }
            _ => self.push(len, strides),
        }
    }

    #[inline]
    pub fn clear(&mut self) {
        self.origin = [0; N];
        self.axes.clear();
    }

    /// Adds an innermost loop over a range of indices.
    pub fn push_range(&mut self, range: Range<usize>, strides: [isize; N]) {
        self.advance(range.start, strides);
        self.push(range.len(), strides);
    }

    /// Adds all of `inner` inside.
    pub fn append(&mut self, inner: &Self) {
        self.advance(1, inner.origin);
        self.axes.extend_from_slice(&inner.axes);
    }

    #[inline]
    pub fn advance(&mut self, count: usize, strides: [isize; N]) {
        for (origin, stride) in self.origin.iter_mut().zip(strides) {
            *origin = origin.wrapping_add(stride.wrapping_mul(count as isize));
        }
    }

    #[inline]
    pub fn pop(&mut self) -> Axis<N> {
        self.axes.pop().unwrap_or(Axis::UNIT)
    }

    #[inline]
    pub fn innermost(&self) -> Axis<N> {
        self.axes.last().copied().unwrap_or(Axis::UNIT)
    }

    #[inline]
    pub fn elements(&self) -> usize {
        self.axes.iter().fold(1, |count, axis| count.saturating_mul(axis.len))
    }

    /// The same loops over some of the operands.
    pub fn select<const M: usize>(&self, operands: [usize; M]) -> Nest<M> {
        let axis =
            |axis: &Axis<N>| Axis { len: axis.len, strides: operands.map(|i| axis.strides[i]) };
        Nest {
            origin: operands.map(|i| self.origin[i]),
            axes: self.axes.iter().map(axis).collect(),
        }
    }

    /// Lays an operand out densely in loop order. If `compact`, it stays broadcast where it was.
    pub fn make_dense(&mut self, operand: usize, size: usize, compact: bool) {
        let mut stride = size as isize;
        for axis in self.axes.iter_mut().rev().filter(|axis| !compact || axis.strides[operand] != 0)
        {
            axis.strides[operand] = stride;
            stride = axis.reach(operand);
        }
        self.origin[operand] = 0;
    }

    /// Orders the loops so that they walk forwards through one operand's memory, and merges them.
    #[inline]
    pub fn follow(&mut self, operand: usize) {
        for index in 0..self.axes.len() {
            let mut axis = self.axes[index];
            if axis.strides[operand] < 0 {
                self.advance(axis.len - 1, axis.strides);
                axis.strides = axis.strides.map(isize::wrapping_neg);
            }
            // Broadcast axes go outside, where they do not come between a dense operand's.
            let rank = |axis: &Axis<N>| (axis.strides[operand] as usize).wrapping_sub(1);
            let (axes, mut place) = (&mut self.axes[..=index], index);
            while place > 0 && rank(&axes[place - 1]) < rank(&axis) {
                axes[place] = axes[place - 1];
                place -= 1;
            }
            axes[place] = axis;
        }
        self.merge();
    }

    /// Joins neighbouring loops that are one loop for every operand.
    #[inline]
    pub fn merge(&mut self) {
        let (axes, mut kept) = (&mut self.axes[..], 0);
        for index in 0..axes.len() {
            let mut axis = axes[index];
            if kept > 0 && axes[kept - 1].continues(&axis) {
                kept -= 1;
                axis.len *= axes[kept].len;
            }
            axes[kept] = axis;
            kept += 1;
        }
        self.axes.truncate(kept);
    }

    /// Keeps a non-empty range of one loop.
    pub fn narrowed(&self, axis: usize, range: Range<usize>) -> Self {
        let mut nest = self.clone();
        nest.advance(range.start, self.axes[axis].strides);
        nest.axes[axis].len = range.len();
        nest.axes.retain(|axis| axis.len > 1);
        nest
    }

    #[inline(always)]
    pub fn start(&self, ptrs: [Ptr; N]) -> [Ptr; N] {
        Axis { len: 1, strides: self.origin }.step(ptrs, 1)
    }

    /// The pointers of the element that [`Self::for_each`] visits as number `index`.
    #[inline(always)]
    pub fn nth(&self, ptrs: [Ptr; N], mut index: usize) -> [Ptr; N] {
        let Some((outermost, rest)) = self.axes.split_first() else { return self.start(ptrs) };
        let mut ptrs = self.start(ptrs);
        for axis in rest.iter().rev() {
            ptrs = axis.step(ptrs, index % axis.len);
            index /= axis.len;
        }
        outermost.step(ptrs, index)
    }

    #[inline(always)]
    pub fn for_each(&self, ptrs: [Ptr; N], visit: impl FnMut([Ptr; N])) {
        for_each(&self.axes, self.start(ptrs), visit);
    }

    /// The loops in a fixed number of places, with unit ones first. `None` if there are more.
    #[inline]
    pub fn padded<const AXES: usize>(&self) -> Option<[Axis<N>; AXES]> {
        let units = AXES.checked_sub(self.axes.len())?;
        Some(core::array::from_fn(|place| {
            place.checked_sub(units).map_or(Axis::UNIT, |own| self.axes[own])
        }))
    }

    /// As [`Self::for_each`], with the innermost loop compiled around `visit`.
    #[inline(always)]
    pub fn for_each_element(&self, ptrs: [Ptr; N], mut visit: impl FnMut([Ptr; N])) {
        let (&inner, outer) = self.axes.split_last().unwrap_or((&Axis::UNIT, &[]));
        let mut row = |ptrs| inner.for_each(ptrs, &mut visit);
        if outer.is_empty() {
            row(self.start(ptrs))
        } else {
            walk(outer, self.start(ptrs), &mut row)
        }
    }
}

#[inline(always)]
pub fn for_each<const N: usize>(axes: &[Axis<N>], ptrs: [Ptr; N], mut visit: impl FnMut([Ptr; N])) {
    if axes.is_empty() { visit(ptrs) } else { walk(axes, ptrs, &mut visit) }
}

fn walk<const N: usize>(axes: &[Axis<N>], ptrs: [Ptr; N], visit: &mut dyn FnMut([Ptr; N])) {
    match axes {
        [] => visit(ptrs),
        [axis] => (0..axis.len).for_each(|index| visit(axis.step(ptrs, index))),
        [axis, rest @ ..] => {
            (0..axis.len).for_each(|index| walk(rest, axis.step(ptrs, index), visit))
        }
    }
}
