//! Where decisions and values come from.

/// Decisions read from bytes. Smaller bytes give simpler cases, which lets a failure shrink.
pub struct Choices<'a>(std::slice::Iter<'a, u8>);

impl<'a> Choices<'a> {
    /// Enough bytes for all the decisions of nearly any case. Missing bytes count as zeros.
    pub const BYTES: usize = 256;

    pub fn new(bytes: &'a [u8]) -> Self {
        Self(bytes.iter())
    }

    pub fn word(&mut self, bytes: u32) -> u64 {
        (0..bytes).fold(0, |word, _| word << 8 | u64::from(*self.0.next().unwrap_or(&0)))
    }

    /// One of `0..count`, or 0 if there is none.
    pub fn below(&mut self, count: usize) -> usize {
        let bytes = if count <= 64 { 1 } else { 4 };
        ((self.word(bytes) * count as u64) >> (8 * bytes)) as usize
    }

    /// One of `least..=most`, or `least` if there is none.
    pub fn between(&mut self, least: usize, most: usize) -> usize {
        least + self.below((most + 1).saturating_sub(least))
    }

    pub fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == count - 1
    }

    pub fn pick<T: Copy>(&mut self, options: &[T]) -> T {
        options[self.below(options.len())]
    }

    pub fn permutation(&mut self, len: usize) -> Vec<usize> {
        let mut rest: Vec<_> = (0..len).collect();
        (0..len).map(|_| rest.remove(self.below(rest.len()))).collect()
    }

    /// Names `axis` from the front or from the end.
    pub fn signed_axis(&mut self, axis: usize, rank: usize) -> isize {
        axis as isize - if self.one_in(4) { rank as isize } else { 0 }
    }
}

/// A linear congruential generator with its weak low bits mixed away.
pub struct Random(pub u64);

impl Random {
    pub fn word(&mut self) -> u64 {
        self.0 = self.0.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(1);
        let mixed = (self.0 ^ self.0 >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        mixed ^ mixed >> 29
    }

    /// The bytes for one set of [`Choices`].
    pub fn bytes(&mut self) -> Vec<u8> {
        (0..Choices::BYTES).map(|_| self.word() as u8).collect()
    }
}
