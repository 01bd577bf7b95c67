//! The engine's vector loops, which `build.rs` compiles for each type and tier, and the functions that look one up.

#![allow(clippy::missing_safety_doc, clippy::undocumented_unsafe_blocks, reason = "see `Entry`")]
#![allow(unused_imports, reason = "a feature may drop every variant that uses a name")]

use half::{bf16, f16};

use super::convert;
use super::copy::vector::Bordered;
use super::shuffle::vector::Lookups;
use super::transpose::vector::Block;
use crate::kernels::DType;
use crate::kernels::loops::formula::Identity;
use crate::kernels::loops::{Entry, Grid};
use crate::kernels::simd::{self, DetectedTier, Ptr, Tier};

include!(concat!(env!("OUT_DIR"), "/movement.rs"));
