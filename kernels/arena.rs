//! The stack memory that a kernel stages blocks in, so that a run allocates nothing.

use core::mem::{MaybeUninit, replace};
use core::ops::Range;

use super::nest::for_each;
use super::{Axis, Nest, Ptr, simd::WIDEST};

/// The bytes in one block of one operand. Several of them fit L1 together.
pub const BLOCK_BYTES: usize = 4 << 10;

/// The room that tables get at least, unless that would make an arena larger than the largest.
const TABLE_BYTES: usize = 12 << 10;
const MOST_ARENA_BYTES: usize = 40 << 10;

/// Buffers start at different places in a page, so that their loads and stores do not alias.
const BUFFER_PITCH: usize = BLOCK_BYTES + 2 * WIDEST;

/// The most that a kept kernel takes, with no loops around it.
const KERNEL_BYTES: usize = 160;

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

/// A kernel that is ready for the innermost loops of a nest.
pub trait Prepared<const N: usize> {
    /// # Safety
    /// Its loops must be valid at `ptrs`, and any arena that it was made in be alive. If the machine
    /// streamed, a fence must follow.
    unsafe fn run(&self, ptrs: [Ptr; N]);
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

/// The most that a user of an arena will ask for. Tables can be done without, and get what is left.
#[derive(Clone, Copy, Default)]
pub struct Demand {
    /// Buffers whose values live within one step, and those that keep them.
    pub temporaries: usize,
    pub buffers: usize,
    pub kernels: usize,
    /// Of the block that the kernels are for. Each kernel runs three of them.
    pub axes: usize,
}

/// Hands out block buffers, and room for tables and kernels, until [`Arena::with`] returns.
pub struct Arena {
    first: Ptr,
    temporaries: usize,
    /// The free buffers. Setting it back shares them between users that take turns.
    pub free: Range<usize>,
    kept: Range<usize>,
    tables: Range<usize>,
}

impl Arena {
    pub fn with(demand: Demand, work: &mut dyn FnMut(&mut Self)) {
        let Demand { temporaries, buffers, kernels, axes } = demand;
        let each = KERNEL_BYTES + axes.saturating_sub(3) * size_of::<Axis<3>>();
        let free = temporaries..temporaries + buffers;
        let kept = free.end * BUFFER_PITCH..free.end * BUFFER_PITCH + kernels * each;
        assert!(kept.end <= MOST_ARENA_BYTES, "the arena is too small");
        with_stack((kept.end + TABLE_BYTES).min(MOST_ARENA_BYTES), &mut |first, bytes| {
            let (free, kept, tables) =
                (free.clone(), kept.clone(), kept.end.next_multiple_of(WIDEST)..bytes);
            work(&mut Self { first, temporaries, free, kept, tables });
        });
    }

    /// A buffer, which counts for one of those asked for with each [`BLOCK_BYTES`].
    pub fn buffer(&mut self, bytes: usize) -> Ptr {
        let blocks = bytes.div_ceil(BLOCK_BYTES);
        assert!(blocks <= self.free.len(), "too few buffers were asked for");
        self.free.start += blocks;
        self.first.step(self.free.start - blocks, BUFFER_PITCH as isize)
    }

    /// The first temporary buffer, which everyone shares.
    pub fn temporary(&self) -> Ptr {
        assert!(self.temporaries > 0, "too few buffers were asked for");
        self.first
    }

    /// Gives `prepare` the other temporary buffers, in place of ones of its own.
    pub fn with_temporaries<T>(&mut self, prepare: impl FnOnce(&mut Self) -> T) -> T {
        let free = replace(&mut self.free, 1..self.temporaries);
        let prepared = prepare(self);
        self.free = free;
        prepared
    }

    #[inline]
    pub fn keep<K: Copy, const N: usize>(&mut self, kernel: K, outer: &Nest<N>) -> Kept<K, N> {
        const {
            assert!(size_of::<Header<K, N>>() <= KERNEL_BYTES);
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
