//! The stack memory that a kernel stages blocks in, so that a run allocates nothing.

use core::mem::MaybeUninit;

use super::{Ptr, simd::WIDEST};

/// The bytes in one block of one operand. A few of them fit L1 together.
pub const BLOCK_BYTES: usize = 8 << 10;

/// Enough for the largest user, which is a summed gradient and an unsummed one: the shared buffer,
/// three staged inputs, two formulas, the sum and its result, and three for each accumulating sink.
const BUFFERS: usize = 14;
/// Buffers start at different places in a page, so that their loads and stores do not alias.
const BUFFER_PITCH: usize = BLOCK_BYTES + 5 * WIDEST;
const TABLE_BYTES: usize = 32 << 10;
/// Room for the same user's prepared loops, for two shapes of block.
const KEPT_BYTES: usize = 64 * LARGEST_KEPT;
const LARGEST_KEPT: usize = 17 * WIDEST;

/// Uninitialised stack memory, aligned to a cache line.
#[repr(C, align(64))]
pub struct Buffer<const BYTES: usize>(MaybeUninit<[u8; BYTES]>);

impl<const BYTES: usize> Buffer<BYTES> {
    pub const UNINIT: Self = Self(MaybeUninit::uninit());

    pub fn ptr(&mut self) -> Ptr {
        Ptr::new(self.0.as_mut_ptr())
    }
}

/// A value in an arena. Prepared loops are large, and would be copied at each level that holds them.
pub struct Kept<T>(*const T);

impl<T> Kept<T> {
    /// # Safety
    /// The arena must be alive.
    #[inline]
    pub unsafe fn get(&self) -> &T {
        // SAFETY: the caller's contract.
        unsafe { &*self.0 }
    }
}

/// Hands out block buffers, and room for tables and values, until [`Arena::with`] returns.
pub struct Arena {
    buffers: Ptr,
    /// The buffers in use. Setting it back shares the later ones between users that take turns.
    pub taken: usize,
    tables: Ptr,
    table_room: usize,
    kept: Ptr,
    kept_count: usize,
}

impl Arena {
    #[inline(never)]
    pub fn with(work: &mut dyn FnMut(&mut Self)) {
        let mut buffers = Buffer::<{ BUFFERS * BUFFER_PITCH }>::UNINIT;
        let mut tables = Buffer::<TABLE_BYTES>::UNINIT;
        let mut kept = Buffer::<KEPT_BYTES>::UNINIT;
        work(&mut Self {
            buffers: buffers.ptr(),
            taken: 1,
            tables: tables.ptr(),
            table_room: TABLE_BYTES,
            kept: kept.ptr(),
            kept_count: 0,
        });
    }

    /// A buffer of [`BLOCK_BYTES`].
    pub fn buffer(&mut self) -> Ptr {
        self.long_buffer(1)
    }

    /// A buffer of `blocks` times [`BLOCK_BYTES`].
    pub fn long_buffer(&mut self, blocks: usize) -> Ptr {
        assert!(self.taken + blocks <= BUFFERS, "the arena has too few buffers");
        self.taken += blocks;
        self.buffers.step(self.taken - blocks, BUFFER_PITCH as isize)
    }

    /// A buffer that everyone shares, for values that live within one step.
    pub fn temporary(&self) -> Ptr {
        self.buffers
    }

    /// The value is never dropped. A block's loops own no heap memory, since it has few axes.
    #[inline]
    pub fn keep<T>(&mut self, value: T) -> Kept<T> {
        const { assert!(size_of::<T>() <= LARGEST_KEPT && align_of::<T>() <= WIDEST) };
        assert!(self.kept_count < KEPT_BYTES / LARGEST_KEPT, "the arena has too little room");
        let place = self.kept.step(self.kept_count, LARGEST_KEPT as isize).cast::<T>();
        self.kept_count += 1;
        // SAFETY: the place is free, aligned and large enough.
        unsafe { place.write(value) };
        Kept(place)
    }

    /// The free room for tables: its address, aligned to a cache line, and its size.
    pub fn table_room(&self) -> (Ptr, usize) {
        (self.tables, self.table_room)
    }

    /// Keeps the first `bytes` of [`Self::table_room`].
    pub fn keep_table(&mut self, bytes: usize) {
        let bytes = bytes.next_multiple_of(WIDEST);
        self.table_room -= bytes;
        self.tables = self.tables.offset(bytes as isize);
    }
}
