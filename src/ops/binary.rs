//! Element-wise arithmetic with broadcasting.

use super::operator::{EachField, EachShape, forward_operator};
use super::{Forward, Rules};
use crate::error::{Result, ensure};
use crate::tensor::{Dims, Region, Spec, Specs};

/// An element-wise operator on two inputs, which broadcast against each other by NumPy's rules.
///
/// Integers wrap in the output's dtype. The output may be written in place over an input that has
/// its spec. The backward pass sums each gradient over the axes on which its operand was broadcast.
///
/// Planning fails if two lengths on an axis differ and neither is 1, or if the dtypes differ. The
/// trait is sealed.
#[expect(private_bounds, reason = "seals the trait, and keeps the methods behind it private")]
pub trait Binary: Forward + Copy + Default + Kind {}

/// `a * b`. See [`Binary`] for what the four arithmetic operators share.
///
/// ```
/// use oplane::{Tensor, View};
///
/// let (column, row) = (View::new(&[1.0f32, 2.0], [2, 1])?, View::new(&[10.0f32, 20.0], [2])?);
/// let product: Tensor<f32> = oplane::mul(column, row)?;
/// assert_eq!(product.as_slice(), [10.0, 20.0, 20.0, 40.0]);
/// # Ok::<(), oplane::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Mul;

/// `a + b`. See [`Binary`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Add;

/// `a - b`. See [`Binary`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Sub;

/// `a / b`. See [`Binary`].
///
/// Integers truncate toward zero, `MIN / -1` wraps to `MIN`, and a division by zero gives 0. The
/// divisor's gradient is `-grad * ((a / b) / b)`, which cannot overflow by squaring `b`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Div;

/// Which of the four operators a type is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Arithmetic {
    Add,
    Sub,
    Mul,
    Div,
}

pub(crate) trait Kind: core::any::Any + core::fmt::Debug + Send + Sync {
    const KIND: Arithmetic;
}

macro_rules! binary_operators {
    ($($operator:ident),+) => {$(
        forward_operator!($operator);

        impl Binary for $operator {}

        impl Kind for $operator {
            const KIND: Arithmetic = Arithmetic::$operator;
        }
    )+};
}

binary_operators!(Add, Sub, Mul, Div);

impl<O: Kind> Rules for O {
    #[inline]
    fn infer(&self, inputs: Specs<'_>, each: EachShape<'_>) -> Result<()> {
        let [a, b] = inputs.exactly("input")?.map(Spec::shape);
        let (longer, shorter) = if a.len() >= b.len() { (a, b) } else { (b, a) };
        if longer
            .iter()
            .rev()
            .zip(shorter.iter().rev())
            .all(|(len, other)| other == len || *other == 1)
        {
            return each(longer);
        }
        let mut shape = Dims::from_slice(longer);
        for ((axis, len), &other) in shape.iter_mut().enumerate().rev().zip(shorter.iter().rev()) {
            ensure!(
                *len == other || *len == 1 || other == 1,
                Shape,
                "shapes {a:?} and {b:?} do not broadcast: they disagree on output axis {axis}"
            );
            if *len == 1 {
                *len = other;
            }
        }
        each(&shape)
    }

    fn fields(
        &self,
        inputs: Specs<'_>,
        _: usize,
        region: &Region,
        each: EachField<'_>,
    ) -> Result<()> {
        for input in inputs.iter() {
            let axes = (region.size().len() - input.rank()..).zip(input.shape());
            each(
                axes.map(|(axis, &len)| if len == 1 { 0..1 } else { region.range(axis) }).collect(),
            );
        }
        Ok(())
    }

    fn largest_field(&self, inputs: Specs<'_>, input: usize, size: &[usize]) -> Result<Dims> {
        let shape = inputs.get(input).shape();
        Ok(shape.iter().zip(&size[size.len() - shape.len()..]).map(|(&a, &b)| a.min(b)).collect())
    }

    fn backward_reads_inputs(&self) -> bool {
        true
    }

    fn is_elementwise(&self) -> bool {
        true
    }

    fn protected(&self, _: &Spec, _: &Spec) -> usize {
        0
    }
}
