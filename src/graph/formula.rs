//! The operators in the table of elementwise operators, as a value's methods.

use alloc::sync::Arc;

use smallvec::SmallVec;

use super::{Graph, Value};
use crate::ops::{self, Definition, Erase, Role};
use crate::tensor::{Element, Scalar};

/// An operand of an elementwise step: a [`Value`], or a number. The trait is sealed.
///
/// A number among the operator's [data](Role::Data) is [cast](Scalar::cast) to their dtype. Any other keeps its own,
/// so `x.quantize(0.5, 0u8)` gives `u8`.
#[expect(private_bounds, reason = "seals the trait")]
pub trait IntoValue<'g>: IntoOperand<'g> {}

#[derive(Clone, Copy)]
enum Operand<'g> {
    Value(Value<'g>),
    Number(Scalar),
}

trait IntoOperand<'g> {
    fn into_operand(self) -> Operand<'g>;
}

impl<'g> IntoValue<'g> for Value<'g> {}

impl<'g> IntoOperand<'g> for Value<'g> {
    fn into_operand(self) -> Operand<'g> {
        Operand::Value(self)
    }
}

impl<T: Element> IntoValue<'_> for T {}

impl<'g, T: Element> IntoOperand<'g> for T {
    fn into_operand(self) -> Operand<'g> {
        Operand::Number(self.into())
    }
}

impl Graph {
    fn formula<'g>(&'g self, op: Arc<dyn Definition>, operands: &[Operand<'g>]) -> Value<'g> {
        let with_roles = || operands.iter().zip(op.rules().declared().inputs());
        let data = with_roles().find_map(|operand| match operand {
            (Operand::Value(value), Role::Data) => {
                self.access(*value).ok().map(|access| access.spec().dtype())
            }
            _ => None,
        });
        let mut inputs = SmallVec::<[Value<'g>; 4]>::new();
        for (&operand, &role) in with_roles() {
            inputs.push(match operand {
                Operand::Value(value) => value,
                Operand::Number(number) => {
                    let number =
                        number.cast(data.filter(|_| role == Role::Data).unwrap_or(number.dtype()));
                    self.keep(
                        number
                            .map_err(|error| error.within(op.id()))
                            .and_then(|number| self.constant(number)),
                    )
                }
            });
        }
        self.step(op, &inputs, None)
    }
}

macro_rules! arithmetic {
    ($op:ident $name:ident) => {
        impl<'g, T: IntoValue<'g>> core::ops::$op<T> for Value<'g> {
            type Output = Self;

            fn $name(self, other: T) -> Self {
                self.graph.formula(ops::$op.erase(), &[self.into_operand(), other.into_operand()])
            }
        }

        arithmetic!($op $name f64);
        arithmetic!($op $name i32);
    };
    ($op:ident $name:ident $number:ident) => {
        impl<'g> core::ops::$op<Value<'g>> for $number {
            type Output = Value<'g>;

            fn $name(self, value: Value<'g>) -> Value<'g> {
                value.graph.formula(ops::$op.erase(), &[self.into_operand(), value.into_operand()])
            }
        }
    };
}

impl core::ops::Neg for Value<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.then(ops::Neg)
    }
}

macro_rules! row {
    ($(#[$doc:meta])* Add $($rest:tt)+) => { arithmetic!(Add add); };
    ($(#[$doc:meta])* Sub $($rest:tt)+) => { arithmetic!(Sub sub); };
    ($(#[$doc:meta])* Mul $($rest:tt)+) => { arithmetic!(Mul mul); };
    ($(#[$doc:meta])* Div $($rest:tt)+) => { arithmetic!(Div div); };
    ($(#[$doc:meta])* Neg $($rest:tt)+) => {};
    ($(#[$doc:meta])* $op:ident as $name:ident($first:ident: $first_role:ident $(, $operand:ident: $role:ident)* $(; $attribute:ident = $default:literal)*) $($rest:tt)+) => {
        impl<'g> Value<'g> {
            #[doc = concat!("Applies [`", stringify!($op), "`](ops::", stringify!($op), "), with this value as `", stringify!($first), "`.")]
            #[inline]
            pub fn $name(self $(, $operand: impl IntoValue<'g>)* $(, $attribute: f64)*) -> Self {
                let operands = [self.into_operand() $(, $operand.into_operand())*];
                self.graph.formula(ops::$op { $($attribute),* }.erase(), &operands)
            }
        }
    };
}

for_each_elementwise!(row);
