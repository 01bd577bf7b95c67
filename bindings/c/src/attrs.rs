//! The operators' attribute structs, and their translation to the Rust operators.

use std::ffi::c_void;

use oplane::{AdaptiveAvgPool, AdaptiveMaxPool, AdaptivePool, AvgPool, MaxPool, Pool};
use oplane::{AutoPad, Concat, IndexOrder, MAX_RANK, Pad, PadMode};
use oplane::{Rounding, Scalar, Split, Transpose};

use crate::DLDataType;
use crate::foreign::{Few, Growable, array, choice, integer, optional_list};
use crate::status::{Result, ensure};

/// Pads with the fill value. Like the other modes, shown on 1 2 3 padded by two: 0 0 1 2 3 0 0.
pub const OPLANE_PAD_CONSTANT: i32 = 0;
/// 1 1 1 2 3 3 3.
pub const OPLANE_PAD_EDGE: i32 = 1;
/// 3 2 1 2 3 2 1.
pub const OPLANE_PAD_REFLECT: i32 = 2;
/// 2 1 1 2 3 3 2.
pub const OPLANE_PAD_SYMMETRIC: i32 = 3;
/// 2 3 1 2 3 1 2.
pub const OPLANE_PAD_WRAP: i32 = 4;

/// Pooling uses `before` and `after`.
pub const OPLANE_AUTO_PAD_NONE: i32 = 0;
/// Pooling pads to ceil(length / stride) outputs, with an odd element at the end.
pub const OPLANE_AUTO_PAD_SAME_UPPER: i32 = 1;
/// Pooling pads to ceil(length / stride) outputs, with an odd element at the start.
pub const OPLANE_AUTO_PAD_SAME_LOWER: i32 = 2;

/// An integer mean of 2.5 gives 3, and -2.5 gives -3.
pub const OPLANE_ROUND_HALF_AWAY_FROM_ZERO: i32 = 0;
/// An integer mean of 2.5 gives 2, and 3.5 gives 4.
pub const OPLANE_ROUND_HALF_TO_EVEN: i32 = 1;
/// An integer mean of 2.9 gives 2, and -2.9 gives -2.
pub const OPLANE_ROUND_TOWARD_ZERO: i32 = 2;
/// An integer mean of 2.9 gives 2, and -2.1 gives -3.
pub const OPLANE_ROUND_DOWN: i32 = 3;

/// Max pooling has one output.
pub const OPLANE_INDICES_NONE: i32 = 0;
/// Max pooling has a second output, of int64: each maximum's row-major index in the whole input.
pub const OPLANE_INDICES_ROW_MAJOR: i32 = 1;
/// The indices count as if the pooled axes were in reverse order.
pub const OPLANE_INDICES_COLUMN_MAJOR: i32 = 2;

/// The attributes of Pad.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct OplanePadAttrs {
    /// `sizeof(OplanePadAttrs)`.
    pub struct_size: usize,
    /// The entries in each list below: the input's rank, unless `axes` is given.
    pub count: usize,
    /// The amount in front of each axis; a negative one crops. Null for zeros.
    pub before: *const i64,
    /// The amount behind each axis; a negative one crops. Null for zeros.
    pub after: *const i64,
    /// The axes that the amounts apply to. Null for all of them, in order.
    pub axes: *const i64,
    /// One element of `value_dtype`, which is converted to the output's dtype. Null for zero.
    pub value: *const c_void,
    /// The dtype of `value`.
    pub value_dtype: DLDataType,
    /// An `OPLANE_PAD_` constant.
    pub mode: i32,
}

/// The attributes of Concat.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct OplaneConcatAttrs {
    /// `sizeof(OplaneConcatAttrs)`.
    pub struct_size: usize,
    /// The axis to join along.
    pub axis: i64,
}

/// The attributes of Split.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct OplaneSplitAttrs {
    /// `sizeof(OplaneSplitAttrs)`.
    pub struct_size: usize,
    /// The axis to cut.
    pub axis: i64,
    /// The number of parts.
    pub count: usize,
    /// The length of each part. Null for ceil(length / count) each, while the axis lasts.
    pub sizes: *const i64,
}

/// The attributes of Transpose.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct OplaneTransposeAttrs {
    /// `sizeof(OplaneTransposeAttrs)`.
    pub struct_size: usize,
    /// The entries in `perm`.
    pub count: usize,
    /// Output axis i is input axis `perm[i]`. Null, with a count of 0, reverses the axes.
    pub perm: *const i64,
}

/// The attributes of average and of max pooling.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct OplanePoolAttrs {
    /// `sizeof(OplanePoolAttrs)`.
    pub struct_size: usize,
    /// The number of pooled axes, 1 to 4, and so of entries in each list below. 0 pools globally.
    pub count: usize,
    /// The taps in a window. Null only for global pooling.
    pub kernel: *const i64,
    /// The distance between windows. Null for ones.
    pub strides: *const i64,
    /// The distance between taps. Null for ones.
    pub dilations: *const i64,
    /// The padding in front of each pooled axis. Null for zeros.
    pub before: *const i64,
    /// The padding behind each pooled axis. Null for zeros.
    pub after: *const i64,
    /// An `OPLANE_AUTO_PAD_` constant. Automatic padding takes the place of `before` and `after`.
    pub auto_pad: i32,
    /// Non-zero rounds the number of outputs up, less a last window that starts beyond the input.
    pub ceil_mode: i32,
    /// Non-zero takes the last axis as the channels, in place of the second.
    pub channels_last: i32,
    /// Average pooling only: non-zero counts the padding in each window's divisor.
    pub count_include_pad: i32,
    /// Average pooling only: an `OPLANE_ROUND_` constant.
    pub rounding: i32,
    /// Max pooling only: an `OPLANE_INDICES_` constant.
    pub indices: i32,
}

/// The attributes of adaptive average and max pooling. Window i of n over a length L runs from
/// floor(i * L / n) up to ceil((i + 1) * L / n).
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct OplaneAdaptivePoolAttrs {
    /// `sizeof(OplaneAdaptivePoolAttrs)`.
    pub struct_size: usize,
    /// Non-zero takes the last axis as the channels, in place of the second.
    pub channels_last: i32,
    /// Average pooling only: an `OPLANE_ROUND_` constant.
    pub rounding: i32,
    /// Max pooling only: an `OPLANE_INDICES_` constant.
    pub indices: i32,
    /// The number of pooled axes, 1 to 4, and so of entries in `sizes`.
    pub count: usize,
    /// The output's length on each pooled axis, which may exceed the input's.
    pub sizes: *const i64,
}

// SAFETY: integers and pointers, with the size first and no padding last.
unsafe impl Growable for OplanePadAttrs {}
// SAFETY: as above.
unsafe impl Growable for OplaneConcatAttrs {}
// SAFETY: as above.
unsafe impl Growable for OplaneSplitAttrs {}
// SAFETY: as above.
unsafe impl Growable for OplaneTransposeAttrs {}
// SAFETY: as above.
unsafe impl Growable for OplanePoolAttrs {}
// SAFETY: as above.
unsafe impl Growable for OplaneAdaptivePoolAttrs {}

/// Refuses a number of axes that no tensor has, before any list is read.
pub(crate) fn check_axis_count(count: usize) -> Result<()> {
    let possible = count <= MAX_RANK;
    ensure!(possible, OPLANE_ERROR_ARGUMENT, "count is {count}, expected at most {MAX_RANK}");
    Ok(())
}

/// A list that may be null only if it has no entries.
///
/// # Safety
/// `first` must be null or have `count` entries.
pub(crate) unsafe fn counted_list<T: TryFrom<i64>>(
    first: *const i64,
    count: usize,
    name: &str,
) -> Result<Option<Few<T>>> {
    check_axis_count(count)?;
    // SAFETY: the caller's contract.
    unsafe { array(first, count, name).and_then(|_| optional_list(first, count, name)) }
}

/// # Safety
/// `before` and `after` must each be null or have `count` entries.
unsafe fn pairs<T: TryFrom<i64> + Default + Clone>(
    before: *const i64,
    after: *const i64,
    count: usize,
) -> Result<Vec<(T, T)>> {
    check_axis_count(count)?;
    let side = |first, name| -> Result<Few<T>> {
        // SAFETY: the caller's contract.
        let amounts = unsafe { optional_list(first, count, name) }?;
        Ok(amounts.unwrap_or_else(|| Few::from_elem(T::default(), count)))
    };
    Ok(side(before, "before")?.into_iter().zip(side(after, "after")?).collect())
}

impl OplanePadAttrs {
    /// # Safety
    /// Each pointer must be null or point to what its comment says.
    pub(crate) unsafe fn to_operator(self) -> Result<Pad> {
        let modes = [
            (OPLANE_PAD_CONSTANT, PadMode::Constant),
            (OPLANE_PAD_EDGE, PadMode::Edge),
            (OPLANE_PAD_REFLECT, PadMode::Reflect),
            (OPLANE_PAD_SYMMETRIC, PadMode::Symmetric),
            (OPLANE_PAD_WRAP, PadMode::Wrap),
        ];
        // SAFETY: the caller's contract.
        let (amounts, axes, value) = unsafe {
            let amounts = pairs(self.before, self.after, self.count)?;
            (amounts, optional_list(self.axes, self.count, "axes")?, self.fill_value()?)
        };
        let pad = Pad::new(amounts).mode(choice(self.mode, "mode", &modes)?).value(value);
        Ok(axes.into_iter().fold(pad, Pad::axes))
    }

    /// # Safety
    /// `value` must be null or point to an element of `value_dtype`.
    unsafe fn fill_value(&self) -> Result<Scalar> {
        if self.value.is_null() {
            return Ok(0u8.into());
        }
        let dtype = self.value_dtype.to_dtype().map_err(|failure| failure.within("value_dtype"))?;
        // SAFETY: the caller's contract.
        let bits = unsafe {
            match dtype.size() {
                1 => self.value.cast::<u8>().read().into(),
                2 => self.value.cast::<u16>().read_unaligned().into(),
                4 => self.value.cast::<u32>().read_unaligned().into(),
                _ => self.value.cast::<u64>().read_unaligned(),
            }
        };
        Ok(Scalar::from_bits(dtype, bits))
    }
}

impl OplaneConcatAttrs {
    pub(crate) fn to_operator(self) -> Result<Concat> {
        Ok(Concat::new(integer(self.axis, "axis")?))
    }
}

impl OplaneSplitAttrs {
    /// # Safety
    /// `sizes` must be null or have `count` entries.
    pub(crate) unsafe fn to_operator(self) -> Result<Split> {
        let axis = integer(self.axis, "axis")?;
        // SAFETY: the caller's contract.
        let sizes = unsafe { optional_list(self.sizes, self.count, "sizes") }?;
        Ok(sizes.map_or(Split::even(axis, self.count), |sizes| Split::new(axis, sizes)))
    }
}

impl OplaneTransposeAttrs {
    /// # Safety
    /// `perm` must be null or have `count` entries.
    pub(crate) unsafe fn to_operator(self) -> Result<Transpose> {
        // SAFETY: the caller's contract.
        let perm = unsafe { counted_list(self.perm, self.count, "perm") }?;
        Ok(perm.map_or_else(Transpose::reversed, Transpose::new))
    }
}

/// What an average pooling makes of the two fields that depend on the reduction.
pub(crate) fn mean_rounding(rounding: i32, indices: i32) -> Result<Rounding> {
    ensure!(indices == 0, OPLANE_ERROR_ARGUMENT, "only max pooling has indices");
    let roundings = [
        (OPLANE_ROUND_HALF_AWAY_FROM_ZERO, Rounding::HalfAwayFromZero),
        (OPLANE_ROUND_HALF_TO_EVEN, Rounding::HalfToEven),
        (OPLANE_ROUND_TOWARD_ZERO, Rounding::TowardZero),
        (OPLANE_ROUND_DOWN, Rounding::Down),
    ];
    choice(rounding, "rounding", &roundings)
}

/// What a max pooling makes of them.
fn max_index_order(rounding: i32, indices: i32) -> Result<Option<IndexOrder>> {
    ensure!(rounding == 0, OPLANE_ERROR_ARGUMENT, "only average pooling has rounding");
    let orders = [
        (OPLANE_INDICES_NONE, None),
        (OPLANE_INDICES_ROW_MAJOR, Some(IndexOrder::RowMajor)),
        (OPLANE_INDICES_COLUMN_MAJOR, Some(IndexOrder::ColumnMajor)),
    ];
    choice(indices, "indices", &orders)
}

impl OplanePoolAttrs {
    /// # Safety
    /// Each list must be null or have `count` entries.
    pub(crate) unsafe fn to_avg_pool(self) -> Result<AvgPool> {
        let rounding = mean_rounding(self.rounding, self.indices)?;
        // SAFETY: the caller's contract.
        let pool: AvgPool = unsafe { self.windows() }?;
        Ok(pool.count_include_pad(self.count_include_pad != 0).rounding(rounding))
    }

    /// # Safety
    /// Each list must be null or have `count` entries.
    pub(crate) unsafe fn to_max_pool(self) -> Result<MaxPool> {
        ensure!(
            self.count_include_pad == 0,
            OPLANE_ERROR_ARGUMENT,
            "only average pooling has count_include_pad"
        );
        let order = max_index_order(self.rounding, self.indices)?;
        // SAFETY: the caller's contract.
        let pool = unsafe { self.windows() }?;
        Ok(order.into_iter().fold(pool, MaxPool::indices))
    }

    /// # Safety
    /// Each list must be null or have `count` entries.
    unsafe fn windows<R: Default>(&self) -> Result<Pool<R>> {
        let paddings = [
            (OPLANE_AUTO_PAD_NONE, None),
            (OPLANE_AUTO_PAD_SAME_UPPER, Some(AutoPad::SameUpper)),
            (OPLANE_AUTO_PAD_SAME_LOWER, Some(AutoPad::SameLower)),
        ];
        let same = choice(self.auto_pad, "auto_pad", &paddings)?;
        // SAFETY: the caller's contract.
        let (kernel, strides, dilations, pads) = unsafe {
            (
                counted_list(self.kernel, self.count, "kernel")?,
                optional_list(self.strides, self.count, "strides")?,
                optional_list(self.dilations, self.count, "dilations")?,
                pairs(self.before, self.after, self.count)?,
            )
        };
        let mut pool = kernel.map_or_else(Pool::global, |kernel| Pool::new(kernel).pads(pads));
        pool = strides.into_iter().fold(pool, Pool::strides);
        pool = dilations.into_iter().fold(pool, Pool::dilations);
        pool = same.into_iter().fold(pool, Pool::auto_pad);
        Ok(pool.ceil_mode(self.ceil_mode != 0).channels_last(self.channels_last != 0))
    }
}

impl OplaneAdaptivePoolAttrs {
    /// # Safety
    /// `sizes` must be null or have `count` entries.
    pub(crate) unsafe fn to_avg_pool(self) -> Result<AdaptiveAvgPool> {
        let rounding = mean_rounding(self.rounding, self.indices)?;
        // SAFETY: the contracts are the same.
        Ok(unsafe { self.windows() }?.rounding(rounding))
    }

    /// # Safety
    /// `sizes` must be null or have `count` entries.
    pub(crate) unsafe fn to_max_pool(self) -> Result<AdaptiveMaxPool> {
        let order = max_index_order(self.rounding, self.indices)?;
        // SAFETY: the contracts are the same.
        let pool = unsafe { self.windows() }?;
        Ok(order.into_iter().fold(pool, AdaptiveMaxPool::indices))
    }

    /// # Safety
    /// `sizes` must be null or have `count` entries.
    unsafe fn windows<R: Default>(&self) -> Result<AdaptivePool<R>> {
        // SAFETY: the list is null or has the count given with it.
        let sizes = unsafe { counted_list(self.sizes, self.count, "sizes") }?;
        Ok(AdaptivePool::new(sizes.unwrap_or_default()).channels_last(self.channels_last != 0))
    }
}
