//! The operators along axes: reductions, softmax, the norms and Gather.

use oplane::{
    ArgMax, ArgMin, Gather, GroupNorm, LayerNorm, LogSoftmax, ReduceMax, ReduceMean, ReduceMin,
    ReduceSum, RmsNorm, Softmax,
};

use crate::attrs::{counted_list, mean_rounding};
use crate::foreign::{Few, Growable, create, integer};
use crate::op::OplaneOp;
use crate::status::{OplaneStatus, Result, ensure};

/// The attributes of an operator that works along one axis.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct OplaneAxisAttrs {
    /// `sizeof(OplaneAxisAttrs)`.
    pub struct_size: usize,
    /// The axis.
    pub axis: i64,
}

/// The attributes of a reduction.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct OplaneReduceAttrs {
    /// `sizeof(OplaneReduceAttrs)`.
    pub struct_size: usize,
    /// The entries in `axes`: at most one for ArgMax and ArgMin.
    pub count: usize,
    /// The axes to reduce. Null, with a count of 0, for all of them. Any other pointer with that count reduces none.
    pub axes: *const i64,
    /// Non-zero leaves the reduced axes in the output, with length 1.
    pub keep_dims: i32,
    /// The mean only: an `OPLANE_ROUND_` constant.
    pub rounding: i32,
}

/// The attributes of a norm. Its inputs are x, and then the weight and the bias that it has.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct OplaneNormAttrs {
    /// `sizeof(OplaneNormAttrs)`.
    pub struct_size: usize,
    /// The entries in `axes`.
    pub count: usize,
    /// Layer and RMS norm only: the axes to normalise over. Null, with a count of 0, for the last.
    pub axes: *const i64,
    /// Group norm only: the number of groups.
    pub groups: usize,
    /// What is added under the root. Null for 1e-5.
    pub epsilon: *const f64,
    /// Non-zero if the inputs have a weight.
    pub has_weight: i32,
    /// Non-zero if the inputs have a bias.
    pub has_bias: i32,
    /// Group norm only: non-zero takes the last axis as the channels, in place of the second.
    pub channels_last: i64,
}

// SAFETY: each is `repr(C)`, begins with its size, is valid when zeroed, and ends in no padding.
unsafe impl Growable for OplaneAxisAttrs {}
// SAFETY: as above.
unsafe impl Growable for OplaneReduceAttrs {}
// SAFETY: as above.
unsafe impl Growable for OplaneNormAttrs {}

/// # Safety
/// `attrs` must hold what its comments say, and `result` must be writable.
unsafe fn along_axis(
    attrs: *const OplaneAxisAttrs,
    result: *mut *mut OplaneOp,
    make: fn(isize) -> OplaneOp,
) -> OplaneStatus {
    // SAFETY: `result` is writable, and `attrs` has its `struct_size` bytes.
    unsafe { create(result, || integer(Growable::read(attrs, "attrs")?.axis, "axis").map(make)) }
}

/// # Safety
/// As [`along_axis`].
unsafe fn reduction(
    attrs: *const OplaneReduceAttrs,
    result: *mut *mut OplaneOp,
    make: fn(Option<Few<isize>>, bool, i32) -> Result<OplaneOp>,
) -> OplaneStatus {
    // SAFETY: `result` is writable, and `attrs` has its `struct_size` bytes and `count` axes.
    unsafe {
        create(result, || {
            let attrs = Growable::read(attrs, "attrs")?;
            make(
                counted_list(attrs.axes, attrs.count, "axes")?,
                attrs.keep_dims != 0,
                attrs.rounding,
            )
        })
    }
}

fn unrounded(op: impl oplane::Forward, rounding: i32) -> Result<OplaneOp> {
    ensure!(rounding == 0, OPLANE_ERROR_ARGUMENT, "only a mean has rounding");
    Ok(OplaneOp::new(op))
}

fn only_axis(axes: Option<Few<isize>>) -> Result<Option<isize>> {
    let count = axes.as_ref().map_or(1, Few::len);
    ensure!(count == 1, OPLANE_ERROR_ARGUMENT, "found {count} axes, expected 1");
    Ok(axes.map(|axes| axes[0]))
}

/// `make` is given the attributes, the axes and epsilon.
///
/// # Safety
/// As [`along_axis`].
unsafe fn norm(
    attrs: *const OplaneNormAttrs,
    result: *mut *mut OplaneOp,
    has_groups: bool,
    make: fn(&OplaneNormAttrs, &[isize], f64) -> OplaneOp,
) -> OplaneStatus {
    // SAFETY: `result` is writable, and `attrs` has its `struct_size` bytes, `count` axes and any epsilon.
    unsafe {
        create(result, || {
            let attrs = Growable::read(attrs, "attrs")?;
            let axes = counted_list(attrs.axes, attrs.count, "axes")?;
            ensure!(
                !has_groups || axes.is_none(),
                OPLANE_ERROR_ARGUMENT,
                "a group norm has no axes"
            );
            let is_plain = attrs.groups == 0 && attrs.channels_last == 0;
            ensure!(
                has_groups || is_plain,
                OPLANE_ERROR_ARGUMENT,
                "only a group norm has groups and channels"
            );
            let epsilon =
                if attrs.epsilon.is_null() { 1e-5 } else { attrs.epsilon.read_unaligned() };
            Ok(make(&attrs, axes.as_deref().unwrap_or(&[-1]), epsilon))
        })
    }
}

/// Makes a sum. Integers wrap in the output's dtype.
///
/// # Safety
/// `attrs` must hold what its comments say, and `result` must be writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oplane_op_reduce_sum(
    attrs: *const OplaneReduceAttrs,
    result: *mut *mut OplaneOp,
) -> OplaneStatus {
    // SAFETY: the contracts are the same.
    unsafe {
        reduction(attrs, result, |axes, keeps, rounding| {
            unrounded(axes.map_or_else(ReduceSum::all, ReduceSum::new).keep_dims(keeps), rounding)
        })
    }
}

/// Makes a maximum over axes.
///
/// # Safety
/// `attrs` must hold what its comments say, and `result` must be writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oplane_op_reduce_max(
    attrs: *const OplaneReduceAttrs,
    result: *mut *mut OplaneOp,
) -> OplaneStatus {
    // SAFETY: the contracts are the same.
    unsafe {
        reduction(attrs, result, |axes, keeps, rounding| {
            unrounded(axes.map_or_else(ReduceMax::all, ReduceMax::new).keep_dims(keeps), rounding)
        })
    }
}

/// Makes a minimum over axes.
///
/// # Safety
/// `attrs` must hold what its comments say, and `result` must be writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oplane_op_reduce_min(
    attrs: *const OplaneReduceAttrs,
    result: *mut *mut OplaneOp,
) -> OplaneStatus {
    // SAFETY: the contracts are the same.
    unsafe {
        reduction(attrs, result, |axes, keeps, rounding| {
            unrounded(axes.map_or_else(ReduceMin::all, ReduceMin::new).keep_dims(keeps), rounding)
        })
    }
}

/// Makes a mean.
///
/// # Safety
/// `attrs` must hold what its comments say, and `result` must be writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oplane_op_reduce_mean(
    attrs: *const OplaneReduceAttrs,
    result: *mut *mut OplaneOp,
) -> OplaneStatus {
    // SAFETY: the contracts are the same.
    unsafe {
        reduction(attrs, result, |axes, keeps, rounding| {
            Ok(OplaneOp::new(
                axes.map_or_else(ReduceMean::all, ReduceMean::new)
                    .keep_dims(keeps)
                    .rounding(mean_rounding(rounding, 0)?),
            ))
        })
    }
}

/// Makes a search for the int64 index of the first NaN, or else of the first greatest element.
///
/// # Safety
/// `attrs` must hold what its comments say, and `result` must be writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oplane_op_arg_max(
    attrs: *const OplaneReduceAttrs,
    result: *mut *mut OplaneOp,
) -> OplaneStatus {
    // SAFETY: the contracts are the same.
    unsafe {
        reduction(attrs, result, |axes, keeps, rounding| {
            unrounded(
                only_axis(axes)?.map_or_else(ArgMax::all, ArgMax::new).keep_dims(keeps),
                rounding,
            )
        })
    }
}

/// Makes a search for the int64 index of the first NaN, or else of the first least element.
///
/// # Safety
/// `attrs` must hold what its comments say, and `result` must be writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oplane_op_arg_min(
    attrs: *const OplaneReduceAttrs,
    result: *mut *mut OplaneOp,
) -> OplaneStatus {
    // SAFETY: the contracts are the same.
    unsafe {
        reduction(attrs, result, |axes, keeps, rounding| {
            unrounded(
                only_axis(axes)?.map_or_else(ArgMin::all, ArgMin::new).keep_dims(keeps),
                rounding,
            )
        })
    }
}

/// Makes a softmax. Its backward pass takes the gradient and the forward output.
///
/// # Safety
/// `attrs` must hold what its comments say, and `result` must be writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oplane_op_softmax(
    attrs: *const OplaneAxisAttrs,
    result: *mut *mut OplaneOp,
) -> OplaneStatus {
    // SAFETY: the contracts are the same.
    unsafe { along_axis(attrs, result, |axis| OplaneOp::new(Softmax::new(axis))) }
}

/// Makes the logarithm of a softmax. Its backward pass takes the gradient and the forward output.
///
/// # Safety
/// `attrs` must hold what its comments say, and `result` must be writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oplane_op_log_softmax(
    attrs: *const OplaneAxisAttrs,
    result: *mut *mut OplaneOp,
) -> OplaneStatus {
    // SAFETY: the contracts are the same.
    unsafe { along_axis(attrs, result, |axis| OplaneOp::new(LogSoftmax::new(axis))) }
}

/// Makes a Gather, whose inputs are a table and int32 or int64 indices. One that is out of range
/// fails the run.
///
/// # Safety
/// `attrs` must hold what its comments say, and `result` must be writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oplane_op_gather(
    attrs: *const OplaneAxisAttrs,
    result: *mut *mut OplaneOp,
) -> OplaneStatus {
    // SAFETY: the contracts are the same.
    unsafe { along_axis(attrs, result, |axis| OplaneOp::new(Gather::new(axis))) }
}

/// Makes a layer norm, whose weight and bias broadcast to x.
///
/// # Safety
/// `attrs` must hold what its comments say, and `result` must be writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oplane_op_layer_norm(
    attrs: *const OplaneNormAttrs,
    result: *mut *mut OplaneOp,
) -> OplaneStatus {
    // SAFETY: the contracts are the same.
    unsafe {
        norm(attrs, result, false, |attrs, axes, epsilon| {
            OplaneOp::new(
                LayerNorm::new(axes)
                    .epsilon(epsilon)
                    .affine(attrs.has_weight != 0, attrs.has_bias != 0),
            )
        })
    }
}

/// Makes an RMS norm, whose weight and bias broadcast to x.
///
/// # Safety
/// `attrs` must hold what its comments say, and `result` must be writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oplane_op_rms_norm(
    attrs: *const OplaneNormAttrs,
    result: *mut *mut OplaneOp,
) -> OplaneStatus {
    // SAFETY: the contracts are the same.
    unsafe {
        norm(attrs, result, false, |attrs, axes, epsilon| {
            OplaneOp::new(
                RmsNorm::new(axes)
                    .epsilon(epsilon)
                    .affine(attrs.has_weight != 0, attrs.has_bias != 0),
            )
        })
    }
}

/// Makes a group norm, whose weight and bias have one value for each channel.
///
/// # Safety
/// `attrs` must hold what its comments say, and `result` must be writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn oplane_op_group_norm(
    attrs: *const OplaneNormAttrs,
    result: *mut *mut OplaneOp,
) -> OplaneStatus {
    // SAFETY: the contracts are the same.
    unsafe {
        norm(attrs, result, true, |attrs, _, epsilon| {
            OplaneOp::new(
                GroupNorm::new(attrs.groups)
                    .channels_last(attrs.channels_last != 0)
                    .epsilon(epsilon)
                    .affine(attrs.has_weight != 0, attrs.has_bias != 0),
            )
        })
    }
}
