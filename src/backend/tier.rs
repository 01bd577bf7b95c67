//! The instruction sets that kernels are built for.

use core::{fmt, str::FromStr};

use crate::error::{Error, Result, error};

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
    /// AVX2 with F16C, on x86-64.
    Avx2,
    /// AVX-512 F, BW, DQ and VL (Skylake servers, Zen 4 and later), on x86-64.
    Avx512,
}

impl Tier {
    pub(crate) const ALL: [Self; 4] = [Self::Scalar, Self::Portable, Self::Avx2, Self::Avx512];

    fn name(self) -> &'static str {
        ["scalar", "portable", "avx2", "avx512"][self as usize]
    }
}

impl fmt::Display for Tier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Tier {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::ALL.into_iter().find(|tier| tier.name() == name).ok_or_else(|| {
            error!(Argument, "the tier is {name:?}, expected scalar, portable, avx2 or avx512")
        })
    }
}
