//! Compensated sums for the elements of a slab that get any terms, which are mostly few.

use crate::kernels::simd::Ptr;

const FREE: u64 = u64::MAX;

#[derive(Clone, Copy)]
struct Entry {
    number: u64,
    rounded: f64,
    /// What the roundings have lost (Neumaier's compensation).
    lost: f64,
}

/// A hash table in borrowed memory.
pub struct Sparse<'a> {
    entries: &'a mut [Entry],
    /// It ignores the numbers from this one up. If it has as many entries, each number has the one at its own place.
    len: u64,
    /// How many more sums it takes. It is negative once a term has found no room.
    vacancies: isize,
}

impl Sparse<'_> {
    /// The memory in which the sums of `len` numbers from so many `windows` cannot overflow.
    pub fn bytes_for(len: usize, windows: usize) -> usize {
        len.min(windows.saturating_mul(2)).saturating_mul(size_of::<Entry>())
    }

    /// How many sums a table in `bytes` takes. A fuller one would be slow.
    pub fn most_sums(bytes: usize) -> usize {
        (bytes / size_of::<Entry>()).div_ceil(2)
    }

    /// For numbers below `len`, which is not 0.
    ///
    /// # Safety
    /// `bytes` at `memory`, which is aligned, must be the table's alone while it lives. They must hold an entry for
    /// each number, or else two.
    pub unsafe fn new(memory: Ptr, bytes: usize, len: usize) -> Self {
        let capacity = len.min(bytes / size_of::<Entry>());
        // SAFETY: the entries are inside the memory, and each is written before the slice is made.
        let entries = unsafe {
            let free = Entry { number: FREE, rounded: 0.0, lost: 0.0 };
            (0..capacity).for_each(|place| memory.element::<Entry>(place).write(free));
            core::slice::from_raw_parts_mut(memory.cast(), capacity)
        };
        let vacancies = if capacity == len { len } else { Self::most_sums(bytes) } as isize;
        Self { entries, len: len as u64, vacancies }
    }

    /// The place of a number's entry, or the free one where it belongs.
    #[inline]
    fn place(&self, number: u64) -> usize {
        if self.entries.len() as u64 == self.len {
            return number as usize;
        }
        let hash = number.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
        let mut place = ((hash * self.entries.len() as u64) >> 32) as usize;
        while self.entries[place].number != number && self.entries[place].number != FREE {
            place = if place == 0 { self.entries.len() } else { place } - 1;
        }
        place
    }

    #[inline]
    pub fn add(&mut self, number: u64, term: f64) {
        if number >= self.len || self.has_overflowed() {
            return;
        }
        let entry = &mut self.entries[self.place(number)];
        self.vacancies -= isize::from(entry.number == FREE);
        let rounded = entry.rounded + term;
        let part = rounded - entry.rounded;
        let lost = entry.lost + ((entry.rounded - (rounded - part)) + (term - part));
        *entry = Entry { number, rounded, lost };
    }

    /// Whether a term found no room, so that the sums mean nothing.
    pub fn has_overflowed(&self) -> bool {
        self.vacancies < 0
    }

    /// Visits each number that has a sum.
    pub fn drain(self, visit: &mut dyn FnMut(u64, f64)) {
        for &mut Entry { number, rounded, lost } in self.entries {
            if number != FREE {
                visit(number, if lost.is_finite() { rounded + lost } else { rounded });
            }
        }
    }
}
