//! Which tier the machine has and the environment allows.

use core::str::FromStr;

use crate::error::{Error, Result, error};
use crate::kernels::simd::{DetectedTier, Tier};

impl Tier {
    /// The tiers that this machine has, from the narrowest up, whatever `OPLANE_TIER` says.
    pub fn available() -> &'static [Tier] {
        &Self::ALL[..=best_tier() as usize]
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

fn best_tier() -> Tier {
    DetectedTier::detect().get()
}

#[cfg(feature = "std")]
#[inline]
pub(crate) fn allowed_tier() -> Result<Tier> {
    static ALLOWED: std::sync::LazyLock<Result<Tier>> = std::sync::LazyLock::new(|| {
        match std::env::var_os("OPLANE_TIER").filter(|name| !name.is_empty()) {
            None => Ok(best_tier()),
            Some(name) => match name.to_string_lossy().parse::<Tier>() {
                Ok(cap) => Ok(cap.min(best_tier())),
                Err(error) => Err(error.within("OPLANE_TIER")),
            },
        }
    });
    match &*ALLOWED {
        Ok(tier) => Ok(*tier),
        Err(error) => Err(error.clone()),
    }
}

#[cfg(not(feature = "std"))]
pub(crate) fn allowed_tier() -> Result<Tier> {
    Ok(best_tier())
}
