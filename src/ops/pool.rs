//! Average and maximum pooling.

use alloc::vec::Vec;

use smallvec::SmallVec;

use super::operator::{EachField, EachShape, forward_operator};
use super::{AutoPad, Rules, Window};
use super::{Declared, Role, Saved, Signature};
use crate::error::{Error, Result, ensure, error};
use crate::tensor::{Count, Dims, Region, Specs, per_axis};
use crate::work::Builtin;

/// The most axes that are pooled at once.
const MAX_POOLED_AXES: usize = 4;

/// One value per pooled axis.
pub(super) type PerAxis<T = usize> = SmallVec<[T; MAX_POOLED_AXES]>;

/// The mean of each window. See [`Pool`] for the attributes.
///
/// A window that meets no input gives 0. For an integer result the sums are exact, and their mean is
/// [rounded](Pool::rounding).
///
/// ```
/// use oplane::{AvgPool, Tensor, View};
///
/// let x = View::new(&[1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0], [1, 1, 6])?;
/// let y: Tensor<f32> = oplane::avg_pool(x, &AvgPool::new([4]).strides([4]).ceil_mode(true))?;
/// assert_eq!(y.as_slice(), [2.5, 5.5]);
/// # Ok::<(), oplane::Error>(())
/// ```
pub type AvgPool = Pool<Mean>;

/// The maximum of each window. See [`Pool`] for the attributes.
///
/// NaN propagates and padding is never picked. A window that meets no input gives negative infinity
/// in a float output and the input dtype's least value in an integer one, with index -1. The index
/// and the gradient go to the first maximum (or first NaN) in row-major order. The
/// [backward pass](super::Backward) takes the input, or the saved indices.
///
/// ```
/// use oplane::{MaxPool, Tensor, View};
///
/// let x = View::new(&[1, 5, 2, 4], [1, 1, 4])?;
/// let y: Tensor<i32> = oplane::max_pool(x, &MaxPool::new([2]).strides([2]))?;
/// assert_eq!(y.as_slice(), [5, 4]);
/// # Ok::<(), oplane::Error>(())
/// ```
pub type MaxPool = Pool<Max>;

/// Pooling over 1 to 4 axes. Use it through [`AvgPool`] and [`MaxPool`].
///
/// The input is `[batch, channels, pooled...]`, or `[batch, pooled..., channels]`. An axis has
/// `floor((length + before + after - (kernel - 1) * dilation - 1) / stride) + 1` outputs.
///
/// Planning fails if a kernel, stride or dilation is 0, if a list's length or the input's rank does
/// not match the kernel, if an axis would have no output, if a dilation is above
/// [`MAX_DILATION`](super::MAX_DILATION), or if a window has over 2^62 taps.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Pool<R> {
    /// `None` pools each whole axis.
    kernel: Option<PerAxis>,
    strides: Option<PerAxis>,
    dilations: Option<PerAxis>,
    pads: Option<PerAxis<(usize, usize)>>,
    same: Option<AutoPad>,
    ceil_mode: bool,
    channels_last: bool,
    reduction: R,
}

/// The attributes that only an average pooling has.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Mean {
    count_include_pad: bool,
    pub(super) rounding: Rounding,
}

/// The attributes that only a max pooling has.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Max {
    pub(super) indices: Option<IndexOrder>,
}

/// How the mean of integers becomes an integer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Rounding {
    /// To nearest: 2.5 gives 3, and -2.5 gives -3.
    #[default]
    HalfAwayFromZero,
    /// To nearest: 2.5 gives 2, and 3.5 gives 4.
    HalfToEven,
    /// 2.9 gives 2, and -2.9 gives -2.
    TowardZero,
    /// 2.9 gives 2, and -2.1 gives -3.
    Down,
}

/// How [`MaxPool`] numbers the elements of its whole input: ONNX's `storage_order`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum IndexOrder {
    /// In row-major order.
    #[default]
    RowMajor,
    /// As if the pooled axes were in reverse order.
    ColumnMajor,
}

impl<R: Default> Pool<R> {
    /// Windows of `kernel` taps on each pooled axis, with stride 1, no padding and channels first.
    pub fn new(kernel: impl AsRef<[usize]>) -> Self {
        Self { kernel: Some(per_axis(kernel.as_ref())), ..Self::global() }
    }

    /// One window over each whole axis, apart from batch and channels.
    pub fn global() -> Self {
        Self {
            kernel: None,
            strides: None,
            dilations: None,
            pads: None,
            same: None,
            ceil_mode: false,
            channels_last: false,
            reduction: R::default(),
        }
    }
}

impl<R> Pool<R> {
    /// Sets the distance between windows on each pooled axis.
    #[must_use]
    pub fn strides(self, strides: impl AsRef<[usize]>) -> Self {
        Self { strides: Some(per_axis(strides.as_ref())), ..self }
    }

    /// Sets the distance between a window's taps on each pooled axis.
    #[must_use]
    pub fn dilations(self, dilations: impl AsRef<[usize]>) -> Self {
        Self { dilations: Some(per_axis(dilations.as_ref())), ..self }
    }

    /// Pads each pooled axis by a `(before, after)` pair, in place of any automatic padding.
    #[must_use]
    pub fn pads(self, pads: impl AsRef<[(usize, usize)]>) -> Self {
        Self { pads: Some(per_axis(pads.as_ref())), same: None, ..self }
    }

    /// Pads automatically, in place of any explicit pads. Ceil mode then has no effect.
    #[must_use]
    pub fn auto_pad(self, padding: AutoPad) -> Self {
        Self { same: Some(padding), pads: None, ..self }
    }

    /// Rounds the number of outputs up, less a last window that would start beyond the input.
    #[must_use]
    pub fn ceil_mode(self, ceil_mode: bool) -> Self {
        Self { ceil_mode, ..self }
    }

    /// Takes the last axis as the channels, and pools the axes between it and the batch.
    #[must_use]
    pub fn channels_last(self, channels_last: bool) -> Self {
        Self { channels_last, ..self }
    }

    /// The windows of each pooled axis, for an input of the given shape.
    ///
    /// # Errors
    /// If the attributes do not suit the shape.
    pub fn windows(&self, shape: &[usize]) -> Result<Vec<Window>> {
        Ok(self.resolve(shape)?.into_vec())
    }

    pub(crate) fn resolve(&self, shape: &[usize]) -> Result<PerAxis<Window>> {
        let pooled = self.kernel.as_ref().map_or(shape.len().saturating_sub(2), PerAxis::len);
        check_pooled_axes(pooled, shape)?;
        let lists = [
            ("strides", self.strides.as_ref().map(PerAxis::len)),
            ("dilations", self.dilations.as_ref().map(PerAxis::len)),
            ("pads", self.pads.as_ref().map(PerAxis::len)),
        ];
        for (name, found) in lists.map(|(name, len)| (name, len.unwrap_or(pooled))) {
            ensure!(
                found == pooled,
                Argument,
                "{name} has {} entries, expected {pooled}",
                Count(found)
            );
        }
        let (mut windows, mut taps) = (PerAxis::new(), 1u64);
        for (index, axis) in (if self.channels_last { 1 } else { 2 }..).take(pooled).enumerate() {
            let has_window = self.kernel.is_some() || shape[axis] > 0;
            ensure!(
                has_window,
                Shape,
                "axis {axis}: the input is empty, so the window has no element"
            );
            let entry =
                |list: &Option<PerAxis>, default| list.as_ref().map_or(default, |l| l[index]);
            let (before, after) = self.pads.as_ref().map_or((0, 0), |pads| pads[index]);
            let window = Window {
                axis,
                input_len: shape[axis],
                output_len: 0,
                kernel: entry(&self.kernel, shape[axis]),
                stride: entry(&self.strides, 1),
                dilation: entry(&self.dilations, 1),
                before,
                after,
            };
            let resolved = window.resolved(self.same, self.ceil_mode);
            windows.push(resolved.map_err(|error| error.within(format_args!("axis {axis}")))?);
            taps = taps.saturating_mul(window.kernel as u64);
        }
        ensure!(taps <= 1 << 62, Argument, "a window has more than 2^62 taps");
        Ok(windows)
    }
}

impl AvgPool {
    /// Counts the padding in each window's divisor. Overhang past the padding never counts.
    #[must_use]
    pub fn count_include_pad(mut self, count_include_pad: bool) -> Self {
        self.reduction.count_include_pad = count_include_pad;
        self
    }

    /// Chooses how the mean is rounded when the output is an integer.
    #[must_use]
    pub fn rounding(mut self, rounding: Rounding) -> Self {
        self.reduction.rounding = rounding;
        self
    }

    /// Whether the padding counts in a window's divisor.
    pub fn counts_padding(&self) -> bool {
        self.reduction.count_include_pad
    }

    /// How the mean is rounded when the output is an integer.
    pub fn rounding_mode(&self) -> Rounding {
        self.reduction.rounding
    }
}

impl MaxPool {
    /// Adds a second output, of `i64`, which says where in the input each maximum is.
    #[must_use]
    pub fn indices(mut self, order: IndexOrder) -> Self {
        self.reduction.indices = Some(order);
        self
    }

    /// How the indices are numbered, if they are an output.
    pub fn index_order(&self) -> Option<IndexOrder> {
        self.reduction.indices
    }
}

forward_operator!(AvgPool, Signature::linear("AvgPool"));
forward_operator!(MaxPool, max_signature("MaxPool"));

pub(super) const fn max_signature(name: &'static str) -> Signature {
    let mut signature =
        Signature::new(name, &[Role::Data], &[Role::Data, Role::Indices]).gradient(Saved::Inputs);
    signature.takes_indices = true;
    signature
}

pub(super) fn check_pooled_axes(pooled: usize, shape: &[usize]) -> Result<()> {
    let supported = (1..=MAX_POOLED_AXES).contains(&pooled);
    ensure!(
        supported,
        Argument,
        "found {} pooled axes, expected 1 to {MAX_POOLED_AXES}",
        Count(pooled)
    );
    ensure!(
        shape.len() == pooled + 2,
        Shape,
        "the input has shape {shape:?}, expected batch, channels and {pooled} pooled axes"
    );
    Ok(())
}

/// The error for a saved index that its window does not have.
pub(crate) fn stray_index(index: i64, place: &[usize]) -> Error {
    error!(
        Argument,
        "the saved index at {place:?} is {index}, which is neither -1 nor in its window"
    )
}

/// How the two poolings' outputs differ.
pub(super) trait Reduction: core::any::Any + core::fmt::Debug + Send + Sync {
    fn outputs(&self) -> usize;
}

impl Reduction for Mean {
    fn outputs(&self) -> usize {
        1
    }
}

impl Reduction for Max {
    fn outputs(&self) -> usize {
        1 + usize::from(self.indices.is_some())
    }
}

impl<R: Reduction> Rules for Pool<R>
where
    Self: Declared + Builtin,
{
    fn infer(&self, inputs: Specs<'_>, each: EachShape<'_>) -> Result<()> {
        let [input] = inputs.exactly("input")?;
        let mut shape = Dims::from_slice(input.shape());
        for window in self.resolve(input.shape())? {
            shape[window.axis] = window.output_len;
        }
        (0..self.reduction.outputs()).try_for_each(|_| each(&shape))
    }

    fn fields(
        &self,
        inputs: Specs<'_>,
        _: usize,
        region: &Region,
        each: EachField<'_>,
    ) -> Result<()> {
        let mut field = region.clone();
        for window in self.resolve(inputs.get(0).shape())? {
            field.set_range(window.axis, window.field(region.range(window.axis)));
        }
        each(field);
        Ok(())
    }

    fn largest_field(&self, inputs: Specs<'_>, _: usize, size: &[usize]) -> Result<Dims> {
        let mut field = Dims::from_slice(size);
        for window in self.resolve(inputs.get(0).shape())? {
            field[window.axis] = window.longest_field(size[window.axis]);
        }
        Ok(field)
    }

    fn outputs_per_tile(&self) -> usize {
        self.reduction.outputs()
    }

    fn key_rank(&self, rank: usize) -> usize {
        rank - 2
    }
}
