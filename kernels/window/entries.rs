//! The engine's vector loops, which `build.rs` compiles for each type and tier, and the functions that look one up.

#![allow(clippy::missing_safety_doc, clippy::undocumented_unsafe_blocks, reason = "see `Entry`")]
#![allow(unused_imports, reason = "a feature may drop every variant that uses a name")]

use half::{bf16, f16};

use super::fold::{self, Statistic};
use super::lane_type::LaneType;
use super::locate::Search;
use super::loops::Loop;
use super::resize::{lookup::Lookups, vector::Weighing};
use super::running::Running;
use super::select::Selection;
use super::vector::Loops;
use super::{Axes, Kind, Variant};
use crate::kernels::DType;
use crate::kernels::loops::{Entry, Grid};
use crate::kernels::simd::{self, DetectedTier, Ptr, Tier};

include!(concat!(env!("OUT_DIR"), "/window.rs"));
