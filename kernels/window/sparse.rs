//! Compensated sums for the few elements of a large slab that get any terms.

use super::scratch::LEAST_STACK_BYTES;
use crate::kernels::simd::Ptr;

/// A table starts with this many entries, which half of the least arena has room for. Clearing them costs little.
const FIRST_CAPACITY: usize = 512;

const FREE: u64 = u64::MAX;

#[derive(Clone, Copy)]
struct Entry {
    number: u64,
    rounded: f64,
    /// What the roundings have lost (Neumaier's compensation).
    lost: f64,
}

const _: () = assert!(FIRST_CAPACITY * size_of::<Entry>() <= LEAST_STACK_BYTES / 2);

/// A hash table in borrowed memory. It grows by moving to just behind itself.
pub struct Sparse {
    entries: Ptr,
    capacity: usize,
    len: usize,
    /// The entries that there is room for behind these.
    spare: usize,
    has_overflowed: bool,
}

impl Sparse {
    /// The memory in which a table can grow to `len` sums.
    pub fn bytes_for(len: usize) -> usize {
        len.max(FIRST_CAPACITY / 2).saturating_mul(8 * size_of::<Entry>())
    }

    /// About how many sums a table in `bytes` can hold.
    pub fn most_sums(bytes: usize) -> usize {
        (bytes / (8 * size_of::<Entry>())).max(FIRST_CAPACITY / 2)
    }

    /// # Safety
    /// `bytes` at `memory`, which is aligned, must be the table's alone while it lives, and hold
    /// [`FIRST_CAPACITY`] entries.
    pub unsafe fn new(memory: Ptr, bytes: usize) -> Self {
        let spare = bytes / size_of::<Entry>();
        let mut table = Self { entries: memory, capacity: 0, len: 0, spare, has_overflowed: false };
        table.grow(FIRST_CAPACITY);
        table
    }

    fn entries(&mut self) -> &mut [Entry] {
        // SAFETY: the memory is the table's alone, and `grow` has initialised this much.
        unsafe { core::slice::from_raw_parts_mut(self.entries.cast(), self.capacity) }
    }

    /// The entry of a number, or the free one where it belongs.
    #[inline]
    fn entry(&mut self, number: u64) -> &mut Entry {
        let (last, entries) = (self.capacity - 1, self.entries());
        let mut place = (number.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize & last;
        while entries[place].number != number && entries[place].number != FREE {
            place = (place + 1) & last;
        }
        &mut entries[place]
    }

    #[cold]
    fn grow(&mut self, capacity: usize) {
        self.has_overflowed = capacity > self.spare;
        if self.has_overflowed {
            return;
        }
        let (old, old_capacity) = (self.entries, self.capacity);
        (self.entries, self.capacity, self.spare) =
            (old.element::<Entry>(old_capacity), capacity, self.spare - capacity);
        // SAFETY: both tables are inside the memory, one behind the other, and the old one is initialised.
        unsafe {
            (0..capacity).for_each(|place| {
                self.entries.element::<Entry>(place).write(Entry {
                    number: FREE,
                    rounded: 0.0,
                    lost: 0.0,
                })
            });
            let moved = (0..old_capacity).map(|place| old.element::<Entry>(place).read::<Entry>());
            moved
                .filter(|entry| entry.number != FREE)
                .for_each(|entry| *self.entry(entry.number) = entry);
        }
    }

    #[inline]
    pub fn add(&mut self, number: u64, term: f64) {
        if self.has_overflowed {
            return;
        }
        let entry = self.entry(number);
        let (is_new, rounded) = (entry.number == FREE, entry.rounded + term);
        let part = rounded - entry.rounded;
        *entry = Entry {
            number,
            rounded,
            lost: entry.lost + ((entry.rounded - (rounded - part)) + (term - part)),
        };
        self.len += usize::from(is_new);
        if 2 * self.len > self.capacity {
            self.grow(2 * self.capacity);
        }
    }

    /// Whether a term found no room, so that the sums mean nothing.
    pub fn has_overflowed(&self) -> bool {
        self.has_overflowed
    }

    /// Visits each number that has a sum.
    pub fn drain(mut self, visit: &mut dyn FnMut(u64, f64)) {
        for &mut Entry { number, rounded, lost } in self.entries() {
            if number != FREE {
                visit(number, if lost.is_finite() { rounded + lost } else { rounded });
            }
        }
    }
}
