//! The engine's vector loops, which `build.rs` compiles for each type and tier, and the functions that look one up.

#![allow(clippy::missing_safety_doc, clippy::undocumented_unsafe_blocks, reason = "see `Entry`")]
#![allow(unused_imports, reason = "a feature may drop every variant that uses a name")]

use half::{bf16, f16};

use super::lane_type::LaneType;
use super::resize::{lookup::Lookups, vector::Weighing};
use super::vector::Loops;
use super::vector::choice::Loop;
use super::vector::fold::{self, Statistic};
use super::vector::locate::Search;
use super::vector::running::Running;
use super::vector::select::Selection;
use super::{Axes, Kind, Variant};
use crate::kernels::DType;
use crate::kernels::loops::{Entry, Grid};
use crate::kernels::simd::{self, DetectedTier, Ptr, Tier};

include!(concat!(env!("OUT_DIR"), "/window.rs"));
