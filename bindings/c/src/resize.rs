//! Resize.

use oplane::{Coordinates, Interpolation, Nearest, Resize};

use crate::attrs::check_axis_count;
use crate::foreign::{Growable, array, choice, create, optional_list};
use crate::op::OplaneOp;
use crate::status::{OplaneStatus, Result, ensure};

/// Resizing weighs two elements on each axis.
pub const OPLANE_RESIZE_LINEAR: i32 = 0;
/// Resizing weighs four elements on each axis.
pub const OPLANE_RESIZE_CUBIC: i32 = 1;
/// Resizing copies the closest element, and the lower of two.
pub const OPLANE_RESIZE_NEAREST: i32 = 2;
/// Resizing copies the closest element, and the higher of two.
pub const OPLANE_RESIZE_NEAREST_PREFER_CEIL: i32 = 3;
/// Resizing copies the element at or below the position.
pub const OPLANE_RESIZE_FLOOR: i32 = 4;
/// Resizing copies the element at or above the position.
pub const OPLANE_RESIZE_CEIL: i32 = 5;

/// Output i is at (i + 0.5) / scale - 0.5.
pub const OPLANE_HALF_PIXEL: i32 = 0;
/// The same, but a single output is at 0.
pub const OPLANE_PYTORCH_HALF_PIXEL: i32 = 1;
/// Output i is at i * (length - 1) / (length * scale - 1).
pub const OPLANE_ALIGN_CORNERS: i32 = 2;
/// Output i is at i / scale.
pub const OPLANE_ASYMMETRIC: i32 = 3;

/// The attributes of Resize.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct OplaneResizeAttrs {
    /// `sizeof(OplaneResizeAttrs)`.
    pub struct_size: usize,
    /// The number of spatial axes, 1 to 3, and so of entries in `sizes` or `scales`.
    pub count: usize,
    /// The output's lengths. Null if `scales` is given.
    pub sizes: *const i64,
    /// Factors, which give the lengths floor(length * scale). Null if `sizes` is given.
    pub scales: *const f64,
    /// The cubic coefficient. Null for -0.75, or -0.5 when antialiasing.
    pub cubic_coefficient: *const f64,
    /// Whether what lies outside the input has no weight. Null for the value of `antialias`.
    pub exclude_outside: *const i32,
    /// An `OPLANE_RESIZE_` constant.
    pub mode: i32,
    /// `OPLANE_HALF_PIXEL`, or one of the three constants after it.
    pub coordinates: i32,
    /// Non-zero stretches linear and cubic weights on an axis that shrinks.
    pub antialias: i32,
    /// Non-zero takes the last axis as the channels, in place of the second.
    pub channels_last: i32,
}

// SAFETY: it is `repr(C)`, begins with its size, is valid when zeroed, and ends in no padding.
unsafe impl Growable for OplaneResizeAttrs {}

impl OplaneResizeAttrs {
    /// # Safety
    /// Each list must be null or have `count` entries, and each other pointer be null or readable.
    unsafe fn to_operator(self) -> Result<Resize> {
        ensure!(
            self.sizes.is_null() != self.scales.is_null(),
            OPLANE_ERROR_ARGUMENT,
            "expected either sizes or scales"
        );
        check_axis_count(self.count)?;
        // SAFETY: a pointer is read only if it is not null, and a list only up to its count.
        let (op, coefficient, excludes) = unsafe {
            let op = match optional_list::<usize>(self.sizes, self.count, "sizes")? {
                Some(sizes) => Resize::new(sizes),
                None => Resize::by(array(self.scales, self.count, "scales")?),
            };
            let coefficient = (!self.cubic_coefficient.is_null())
                .then(|| self.cubic_coefficient.read_unaligned());
            (
                op,
                coefficient,
                (!self.exclude_outside.is_null())
                    .then(|| self.exclude_outside.read_unaligned() != 0),
            )
        };
        let modes = [
            (OPLANE_RESIZE_LINEAR, Interpolation::Linear),
            (OPLANE_RESIZE_CUBIC, Interpolation::Cubic(coefficient)),
            (OPLANE_RESIZE_NEAREST, Interpolation::Nearest(Nearest::RoundPreferFloor)),
            (OPLANE_RESIZE_NEAREST_PREFER_CEIL, Interpolation::Nearest(Nearest::RoundPreferCeil)),
            (OPLANE_RESIZE_FLOOR, Interpolation::Nearest(Nearest::Floor)),
            (OPLANE_RESIZE_CEIL, Interpolation::Nearest(Nearest::Ceil)),
        ];
        let coordinates = [
            (OPLANE_HALF_PIXEL, Coordinates::HalfPixel),
            (OPLANE_PYTORCH_HALF_PIXEL, Coordinates::PytorchHalfPixel),
            (OPLANE_ALIGN_CORNERS, Coordinates::AlignCorners),
            (OPLANE_ASYMMETRIC, Coordinates::Asymmetric),
        ];
        let op = op.interpolation(choice(self.mode, "mode", &modes)?).coordinates(choice(
            self.coordinates,
            "coordinates",
            &coordinates,
        )?);
        Ok(excludes
            .into_iter()
            .fold(op, Resize::exclude_outside)
            .antialias(self.antialias != 0)
            .channels_last(self.channels_last != 0))
    }
}

/// Makes a Resize, whose runs need scratch memory.
///
/// # Safety
/// `attrs` must hold what its comments say, and `result` must be writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oplane_op_resize(
    attrs: *const OplaneResizeAttrs,
    result: *mut *mut OplaneOp,
) -> OplaneStatus {
    // SAFETY: `result` is writable, and `attrs` has its `struct_size` bytes and what they point to.
    unsafe { create(result, || Growable::read(attrs, "attrs")?.to_operator().map(OplaneOp::new)) }
}
