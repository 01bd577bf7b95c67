//! Which tier the machine has and the environment allows.

use crate::backend::tier::Tier;
use crate::error::Result;
use crate::kernels::{Isa, Level};

const LEVELS: [Level; 4] = [Level::Scalar, Level::Portable, Level::Avx2, Level::Vbmi];

impl Tier {
    /// The tiers that this machine has, from the narrowest up, whatever `OPLANE_TIER` says.
    pub fn available() -> &'static [Tier] {
        &Self::ALL[..=best_tier() as usize]
    }

    /// This tier, or the machine's best if that is narrower.
    #[inline]
    pub(super) fn isa(self) -> Isa {
        Isa::detect().capped(LEVELS[self as usize])
    }
}

fn best_tier() -> Tier {
    Tier::ALL[Isa::detect().capped(Level::Avx512).level() as usize]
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
