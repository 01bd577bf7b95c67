//! The stack memory that a kernel stages blocks in, so that a run allocates nothing.

use core::mem::MaybeUninit;
use core::ops::Range;

use super::{Axis, Machine, Nest, Prepared, for_each};
use crate::kernels::simd::{Ptr, WIDEST};

/// The bytes in one block of one operand. Several of them fit L1 together.
pub const BLOCK_BYTES: usize = 4 << 10;

/// The room that tables get at least, unless that would make an arena larger than the usual most.
const TABLE_BYTES: usize = 12 << 10;
const USUAL_MOST_BYTES: usize = 40 << 10;

/// Uninitialised stack memory, aligned to a cache line.
#[repr(C, align(64))]
pub struct Buffer<const BYTES: usize>(MaybeUninit<[u8; BYTES]>);

impl<const BYTES: usize> Buffer<BYTES> {
    pub const UNINIT: Self = Self(MaybeUninit::uninit());

    pub fn ptr(&mut self) -> Ptr {
        Ptr::new(self.0.as_mut_ptr())
    }
}

/// Lends `work` at least `bytes` of stack, up to 48 KiB, and tells it how many.
pub fn with_stack(bytes: usize, work: &mut dyn FnMut(Ptr, usize)) {
    #[inline(never)]
    fn lend<const BYTES: usize>(work: &mut dyn FnMut(Ptr, usize)) {
        let mut memory = Buffer::<BYTES>::UNINIT;
        work(memory.ptr(), BYTES);
    }
    match bytes.div_ceil(1 << 10) {
        ..=24 => lend::<{ 24 << 10 }>(work),
        25..=32 => lend::<{ 32 << 10 }>(work),
        33..=40 => lend::<{ 40 << 10 }>(work),
        _ => lend::<{ 48 << 10 }>(work),
    }
}

/// The loops outside the kernel follow this in the arena.
struct Header<K, const N: usize> {
    kernel: K,
    origin: [isize; N],
    axes: usize,
}

/// A kernel and the loops outside it, in an arena. A nest has room for many loops, and these have few.
pub struct Kept<K, const N: usize>(*const Header<K, N>);

impl<K: Prepared<N>, const N: usize> Prepared<N> for Kept<K, N> {
    #[inline]
    unsafe fn run(&self, ptrs: [Ptr; N]) {
        // SAFETY: the arena is alive, and `keep` has written the header and its axes.
        let (Header { kernel, origin, .. }, axes) = unsafe {
            (&*self.0, core::slice::from_raw_parts(self.0.add(1).cast(), (*self.0).axes))
        };
        // SAFETY: the caller lends the whole nest, of which this is one step.
        for_each(axes, Axis { len: 1, strides: *origin }.step(ptrs, 1), |ptrs| unsafe {
            kernel.run(ptrs)
        });
    }
}

/// The bytes that a user of an arena will ask for. Tables can be done without, and get what is left.
#[derive(Clone, Copy, Debug, Default)]
pub struct Demand {
    pub buffers: usize,
    pub kernels: usize,
}

impl Demand {
    /// The most that the two may add up to.
    pub const MOST: usize = 47 << 10;

    /// The most that a kept kernel of so many operands takes, for a block with so many axes. It is the same on
    /// every target, since it has a part in the size of blocks.
    pub const fn of_kernel(operands: usize, axes: usize) -> usize {
        48 + 8 * (operands + 1) * (1 + if axes > 3 { axes } else { 3 }) + 16
    }
}

/// Buffers, and room for tables and kernels, until [`Arena::with`] returns.
pub struct Arena {
    first: Ptr,
    kept: Range<usize>,
    tables: Range<usize>,
}

impl Arena {
    pub fn with(machine: Machine<'_>, demand: Demand, work: &mut dyn FnMut(&mut Self)) {
        let start = demand.buffers.next_multiple_of(WIDEST);
        let kept = start..(start + demand.kernels).next_multiple_of(WIDEST);
        with_stack(
            (kept.end + if machine.builds_tables { TABLE_BYTES } else { 0 })
                .min(USUAL_MOST_BYTES)
                .max(kept.end),
            &mut |first, bytes| {
                assert!(kept.end <= bytes, "the arena is too small");
                work(&mut Self { first, kept: kept.clone(), tables: kept.end..bytes });
            },
        );
    }

    /// The bytes that were asked for as buffers, which start at a cache line.
    pub fn buffers(&self) -> Ptr {
        self.first
    }

    #[inline]
    pub fn keep<K: Copy, const N: usize>(&mut self, kernel: K, outer: &Nest<N>) -> Kept<K, N> {
        const {
            assert!(size_of::<Header<K, N>>() <= Demand::of_kernel(N, 0));
            assert!(align_of::<Header<K, N>>() == align_of::<Axis<N>>());
        }
        let header = self.first.element::<u8>(self.kept.start).cast::<Header<K, N>>();
        self.kept.start += size_of::<Header<K, N>>() + size_of_val(&outer.axes[..]);
        assert!(self.kept.start <= self.kept.end, "too few kernels were asked for");
        let (origin, axes) = (outer.origin, outer.axes.len());
        // SAFETY: these bytes are free, and aligned because all that is kept has one alignment.
        unsafe {
            header.write(Header { kernel, origin, axes });
            header.add(1).cast::<Axis<N>>().copy_from_nonoverlapping(outer.axes.as_ptr(), axes);
        }
        Kept(header)
    }

    /// The free room for tables: its address, aligned to a cache line, and its size.
    pub fn table_room(&self) -> (Ptr, usize) {
        (self.first.element::<u8>(self.tables.start), self.tables.len())
    }

    /// Keeps the first `bytes` of [`Self::table_room`].
    pub fn keep_table(&mut self, bytes: usize) {
        self.tables.start += bytes.next_multiple_of(WIDEST);
    }
}
