//! Reductions over axes.

use alloc::vec::Vec;

use super::axes::{Axes, AxisSet};
use super::operator::{EachField, EachShape, forward_operator};
use super::{Role, Rounding, Rules, Saved, Signature};
use crate::error::{Result, ensure};
use crate::tensor::{Dims, Region, Specs};

/// What every reduction has.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Reduction {
    axes: Axes,
    pub(crate) keeps_dims: bool,
}

impl Reduction {
    pub(crate) fn axes(&self, rank: usize) -> Result<AxisSet> {
        self.axes.resolve(rank)
    }

    /// For each axis of the input, the output's, unless it is reduced.
    pub(crate) fn output_axes(&self, rank: usize) -> Result<impl Iterator<Item = Option<usize>>> {
        let (axes, keeps_dims) = (self.axes(rank)?, self.keeps_dims);
        let dropped = move |axis: usize| {
            if keeps_dims { 0 } else { (axes.0 & ((1 << axis) - 1)).count_ones() as usize }
        };
        Ok((0..rank).map(move |axis| (!axes.has(axis)).then(|| axis - dropped(axis))))
    }

    fn infer(&self, inputs: Specs<'_>, needs_elements: bool, each: EachShape<'_>) -> Result<()> {
        let [input] = inputs.exactly("input")?;
        let (shape, axes) = (input.shape(), self.axes(input.rank())?);
        ensure!(
            !needs_elements || axes.count(shape) > 0,
            Shape,
            "shape {shape:?} is empty on an axis that is searched"
        );
        let kept = (0..shape.len()).filter(|&axis| self.keeps_dims || !axes.has(axis));
        each(&kept.map(|axis| if axes.has(axis) { 1 } else { shape[axis] }).collect::<Dims>())
    }

    fn field(&self, shape: &[usize], region: &Region) -> Result<Region> {
        Ok(self
            .output_axes(shape.len())?
            .zip(shape)
            .map(|(own, &len)| own.map_or(0..len, |own| region.range(own)))
            .collect())
    }
}

macro_rules! reduction {
    ($(#[$doc:meta])* $op:ident { $($field:ident: $kind:ty),* }: $signature:expr) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, Hash)]
        pub struct $op {
            pub(crate) reduction: Reduction,
            $($field: $kind,)*
        }

        impl $op {
            fn over(axes: Axes) -> Self {
                Self { reduction: Reduction { axes, keeps_dims: false }, $($field: <$kind>::default(),)* }
            }

            /// Over every axis, as if the input were flattened.
            pub fn all() -> Self {
                Self::over(Axes::ALL)
            }

            /// Leaves the reduced axes in the output, with length 1.
            #[must_use]
            pub fn keep_dims(mut self, keeps_dims: bool) -> Self {
                self.reduction.keeps_dims = keeps_dims;
                self
            }

            /// Whether the reduced axes are left in the output.
            pub fn keeps_dims(&self) -> bool {
                self.reduction.keeps_dims
            }

            /// The reduced axes of an input of this rank, in order.
            ///
            /// # Errors
            /// If one is out of range, or repeated.
            pub fn axes(&self, rank: usize) -> Result<Vec<usize>> {
                self.reduction.axes(rank).map(AxisSet::to_vec)
            }
        }

        forward_operator!($op, $signature);

        impl Rules for $op {
            fn infer(&self, inputs: Specs<'_>, each: EachShape<'_>) -> Result<()> {
                self.reduction.infer(inputs, $signature.outputs() == [Role::Indices], each)
            }

            fn fields(&self, inputs: Specs<'_>, _: usize, region: &Region, each: EachField<'_>) -> Result<()> {
                self.reduction.field(inputs.get(0).shape(), region).map(each)
            }

            fn largest_field(&self, inputs: Specs<'_>, _: usize, size: &[usize]) -> Result<Dims> {
                Ok(self.reduction.field(inputs.get(0).shape(), &Region::whole(size))?.size().into())
            }
        }
    };
}

reduction! {
    /// The sum over some axes, which is 0 if they are empty.
    ///
    /// Integers wrap in the output's dtype, which may be wider. Planning fails if an axis is out of range or repeated.
    ///
    /// ```
    /// use oplane::{ReduceSum, Tensor, View};
    ///
    /// let x = View::new(&[200u8, 100, 1, 2], [2, 2])?;
    /// let sums: Tensor<i32> = oplane::reduce_sum(x, &ReduceSum::new([-1]))?;
    /// assert_eq!(sums.as_slice(), [300, 3]);
    /// # Ok::<(), oplane::Error>(())
    /// ```
    ReduceSum {}: Signature::linear("ReduceSum")
}

reduction! {
    /// The mean over some axes, which is NaN if they are empty.
    ///
    /// An integer mean is exact before its [rounding](Self::rounding). Planning fails if it has no elements, or more than
    /// 2^31 of 32 or 64 bits.
    ReduceMean { rounding: Rounding }: Signature::linear("ReduceMean")
}

const fn extreme(name: &'static str) -> Signature {
    Signature::linear(name).gradient(Saved::Inputs)
}

reduction! {
    /// The greatest element over some axes, or NaN if one is.
    ///
    /// With no elements it is the output dtype's least value, or -inf. Equal maxima share the gradient equally.
    ReduceMax {}: extreme("ReduceMax")
}

reduction! {
    /// The least element over some axes, or NaN if one is.
    ///
    /// With no elements it is the output dtype's greatest value, or inf. Equal minima share the gradient equally.
    ReduceMin {}: extreme("ReduceMin")
}

const fn search(name: &'static str) -> Signature {
    Signature::new(name, &[Role::Data], &[Role::Indices])
}

reduction! {
    /// The `i64` index of the first NaN along an axis, or else of the first greatest element.
    ///
    /// Planning fails if the axis is empty.
    ///
    /// ```
    /// let x = oplane::View::new(&[3.0f32, 7.0, 7.0], [3])?;
    /// assert_eq!(oplane::arg_max(x, &oplane::ArgMax::new(0))?.as_slice(), [1]);
    /// # Ok::<(), oplane::Error>(())
    /// ```
    ArgMax {}: search("ArgMax")
}

reduction! {
    /// The `i64` index of the first NaN along an axis, or else of the first least element.
    ///
    /// Planning fails if the axis is empty.
    ArgMin {}: search("ArgMin")
}

macro_rules! constructors {
    ($($over_many:ident),+; $($over_one:ident),+) => {
        $(impl $over_many {
            /// Over these axes, which are dropped. An empty list reduces nothing.
            pub fn new(axes: impl AsRef<[isize]>) -> Self {
                Self::over(Axes::new(axes.as_ref()))
            }
        })+
        $(impl $over_one {
            /// Along this axis, which is dropped.
            pub fn new(axis: isize) -> Self {
                Self::over(Axes::new(&[axis]))
            }
        })+
    };
}

constructors!(ReduceSum, ReduceMean, ReduceMax, ReduceMin; ArgMax, ArgMin);

impl ReduceMean {
    /// Chooses how the mean is rounded when the output is an integer.
    #[must_use]
    pub fn rounding(self, rounding: Rounding) -> Self {
        Self { rounding, ..self }
    }

    /// How the mean is rounded when the output is an integer.
    pub fn rounding_mode(&self) -> Rounding {
        self.rounding
    }
}
