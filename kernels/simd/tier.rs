//! The instruction sets that kernels are built for, and which of them the CPU has.

use core::fmt;

use super::Portable;

/// An instruction set of the built-in backend, from the narrowest up. All give the same bits.
///
/// The best one that the machine has is used, unless the context or the environment variable
/// `OPLANE_TIER` (read once; `scalar`, `portable`, `avx2` or `avx512`) caps it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Tier {
    /// Plain Rust, on any target.
    Scalar,
    /// 128-bit vectors: SSE2, NEON or WASM SIMD.
    Portable,
    /// AVX2 with FMA and F16C, on x86-64.
    Avx2,
    /// AVX-512 F, BW, DQ and VL (Skylake servers, Zen 4 and later), on x86-64.
    Avx512,
}

impl Tier {
    pub(crate) const ALL: [Self; 4] = [Self::Scalar, Self::Portable, Self::Avx2, Self::Avx512];

    pub(crate) fn name(self) -> &'static str {
        ["scalar", "portable", "avx2", "avx512"][self as usize]
    }
}

impl fmt::Display for Tier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// A tier that the CPU has. It comes from [`Self::detect`], and can only be narrowed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DetectedTier {
    tier: Tier,
    /// Whether the tier is AVX-512, and has that one's byte lookups.
    has_vbmi: bool,
}

impl DetectedTier {
    pub const SCALAR: Self = Self { tier: Tier::Scalar, has_vbmi: false };
    pub const PORTABLE: Self = Self { tier: Tier::Portable, has_vbmi: false };

    #[inline]
    pub fn detect() -> Self {
        #[cfg(target_arch = "x86_64")]
        if super::Avx2::detect().is_some() {
            let tier = if super::Avx512::detect().is_some() { Tier::Avx512 } else { Tier::Avx2 };
            return Self { tier, has_vbmi: super::Vbmi::detect().is_some() };
        }
        Self::PORTABLE
    }

    #[inline]
    pub fn get(self) -> Tier {
        self.tier
    }

    #[inline]
    pub fn has_vbmi(self) -> bool {
        self.has_vbmi
    }

    #[inline]
    pub fn capped(self, cap: Tier) -> Self {
        Self { tier: self.tier.min(cap), has_vbmi: self.has_vbmi && cap == Tier::Avx512 }
    }

    /// The widest tier whose vectors fit in a row of `bytes`. Kernels need at least one whole vector,
    /// and end each row with one that overlaps the one before.
    #[inline]
    pub fn fitting(self, bytes: usize) -> Self {
        self.capped(match bytes {
            ..16 => Tier::Scalar,
            16..32 => Tier::Portable,
            32..64 => Tier::Avx2,
            _ => Tier::Avx512,
        })
    }

    /// The lanes of `size` bytes, a power of two, in a vector.
    pub fn lanes(self, size: usize) -> usize {
        ([0, 16, 32, 64][self.tier as usize] >> size.trailing_zeros()).max(1)
    }

    /// The widest tier that has lookups of its own.
    pub fn looking_up(self) -> Self {
        if self.has_vbmi() { self } else { self.capped(Tier::Avx2) }
    }

    /// The bytes that one lookup instruction chooses from, if there is one.
    pub fn lookup_bytes(self) -> Option<usize> {
        match self.tier {
            Tier::Scalar => None,
            Tier::Portable => Portable::LOOKS_UP.then_some(16),
            Tier::Avx2 | Tier::Avx512 => Some(if self.has_vbmi { 64 } else { 16 }),
        }
    }
}
