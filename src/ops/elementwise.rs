//! The types of the operators in the table, `kernels/elementwise.rs`.

use super::operator::{EachField, EachShape, forward_operator};
use super::{Forward, Role, Rules, Saved, Signature, broadcast};
use crate::error::Result;
use crate::tensor::{Dims, Region, Specs};

/// An elementwise operator on two inputs of one dtype, whose output is a number. The trait is sealed.
///
/// ```
/// use oplane::{Tensor, View};
///
/// let (column, row) = (View::new(&[1.0f32, 2.0], [2, 1])?, View::new(&[10.0f32, 20.0], [2])?);
/// let product: Tensor<f32> = oplane::mul(column, row)?;
/// assert_eq!(product.as_slice(), [10.0, 20.0, 20.0, 40.0]);
/// # Ok::<(), oplane::Error>(())
/// ```
#[expect(private_bounds, reason = "seals the trait")]
pub trait Binary: Forward + Copy + Default + Rules {}

macro_rules! declare {
    ($(#[$doc:meta])* $op:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
        pub struct $op;
    };
    ($(#[$doc:meta])* $op:ident $($attribute:ident = $default:literal)+) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub struct $op {$(
            #[doc = concat!("Rounded to the type that work is done in. The default is ", stringify!($default), ".")]
            pub $attribute: f64,
        )+}

        impl Default for $op {
            fn default() -> Self {
                Self { $($attribute: $default),+ }
            }
        }
    };
}

macro_rules! binary {
    ($op:ident(Data, Data) -> Data) => {
        impl Binary for $op {}
    };
    ($($other:tt)+) => {};
}

const fn signature(
    name: &'static str,
    inputs: &'static [Role],
    output: &'static [Role],
    gradients: &[&str],
) -> Signature {
    let signature = Signature::new(name, inputs, output).in_place();
    if gradients.is_empty() { signature } else { signature.gradient(Saved::Inputs) }
}

macro_rules! row {
    ($(#[$doc:meta])* $op:ident as $name:ident($($operand:ident: $role:ident),+ $(; $attribute:ident = $default:literal)*)
        -> $result:ident $formula:tt $($gradients:tt)?
    ) => {
        declare!(
            $(#[$doc])*
            ///
            #[doc = concat!("Its inputs are (", stringify!($($operand),+), "). See [elementwise operators](crate#elementwise-operators).")]
            $op $($attribute = $default)*
        );
        binary!($op($($role),+) -> $result);
        forward_operator!($op, signature(stringify!($op), &[$(Role::$role),+], &[Role::$result], &[$(stringify!($gradients))?]));

        impl Rules for $op {
            #[inline]
            fn infer(&self, inputs: Specs<'_>, each: EachShape<'_>) -> Result<()> {
                broadcast::infer(inputs, self.signature().inputs().len(), each)
            }

            fn fields(&self, inputs: Specs<'_>, _: usize, region: &Region, each: EachField<'_>) -> Result<()> {
                broadcast::fields(inputs, region, each);
                Ok(())
            }

            fn largest_field(&self, inputs: Specs<'_>, input: usize, size: &[usize]) -> Result<Dims> {
                Ok(broadcast::largest_field(inputs.get(input).shape(), size))
            }
        }
    };
}

for_each_elementwise!(row);
