//! The operators in the table, in one call.

use paste::paste;

use super::{RunOptions, WriteMode, backward, backward_into, forward_one, run, run_with};
use crate::error::Result;
use crate::ops;
use crate::tensor::{Element, IntoOutput, IntoView, Output, Tensor, View, ViewMut};

/// The element of a tensor in some role, where those of data and of a parameter are given.
macro_rules! element {
    (Data, $data:ty, $parameter:ty) => {
        $data
    };
    (Parameter, $data:ty, $parameter:ty) => {
        $parameter
    };
    (Condition, $data:ty, $parameter:ty) => {
        bool
    };
}

macro_rules! new_function {
    ($op:ident $name:ident $operands:tt $attributes:tt Data) => {
        new_function!($op $name $operands $attributes Data O);
    };
    ($op:ident $name:ident($($operand:ident: $role:ident),+) [$($attribute:ident)*] $result:ident $($output:ident)?) => {paste! {
        #[doc = concat!("Applies [`", stringify!($op), "`](ops::", stringify!($op), "), into a new tensor.")]
        pub fn $name<$([<'of_ $operand>],)+ I: Element $(, $output: Element)?>(
            $($operand: impl IntoView<[<'of_ $operand>], Element = element!($role, I, O)>,)+
            $($attribute: f64,)*
        ) -> Result<Tensor<element!($result, O, O)>> {
            forward_one(&ops::$op { $($attribute),* }, &[$($operand.into_view().into_dynamic()),+])
        }
    }};
}

macro_rules! in_place_function {
    ($op:ident $name:ident($first:ident: Data $(, $operand:ident: Data)*) [$($attribute:ident)*] Data) => {paste! {
        #[doc = concat!("Applies [`", stringify!($op), "`](ops::", stringify!($op), ") over `", stringify!($first), "`, which must have the result's shape.")]
        pub fn [<$name _in_place>]<$([<'of_ $operand>],)* T: Element>(
            $first: ViewMut<'_, T>,
            $($operand: impl IntoView<[<'of_ $operand>], Element = T>,)*
            $($attribute: f64,)*
        ) -> Result<()> {
            let others: &[View<'_, T>] = &[$($operand.into_view()),*];
            run_with(&ops::$op { $($attribute),* }, others, &mut [$first], RunOptions::new().in_place(0))
        }
    }};
    ($($other:tt)+) => {};
}

/// Only one of several gradients can be left out.
macro_rules! backward_functions {
    ($op:ident $name:ident $operands:tt $attributes:tt) => {};
    ($op:ident $name:ident $operands:tt $attributes:tt [$only:ident]) => {paste! {
        backward_functions!($op $name $operands $attributes [$only] 'o, ([<d $only>]: impl IntoOutput<'o, Element = T>), [Some([<d $only>].into_output())]);
    }};
    ($op:ident $name:ident $operands:tt $attributes:tt [$($of:ident)+]) => {paste! {
        backward_functions!($op $name $operands $attributes [$($of)+], ($([<d $of>]: Option<Output<'_, T>>),+), [$([<d $of>]),+]);
    }};
    ($op:ident $name:ident($($operand:ident: $role:ident),+) [$($attribute:ident)*] [$($of:ident)+] $($lifetime:lifetime)?, ($($parameters:tt)+), $outputs:expr) => {paste! {
        #[doc = concat!("The gradient of [`", stringify!($op), "`](ops::", stringify!($op), ") for (", stringify!($($of),+), "), from that of its result.")]
        #[allow(unused_parens, reason = "one gradient is no tuple")]
        pub fn [<$name _backward>]<'g, $([<'of_ $operand>],)+ T: Element>(
            grad: impl IntoView<'g, Element = T>,
            $($operand: impl IntoView<[<'of_ $operand>], Element = element!($role, T, T)>,)+
            $($attribute: f64,)*
        ) -> Result<($(element!(Data, Tensor<T>, $of)),+)> {
            let inputs = [grad.into_view().into_dynamic(), $($operand.into_view().into_dynamic()),+];
            let mut next = backward(ops::$op { $($attribute),* }, &inputs)?;
            $(let $of = next();)+
            Ok(($($of),+))
        }

        #[doc = concat!("As [`", stringify!([<$name _backward>]), "`], into the outputs that are given.")]
        #[allow(clippy::too_many_arguments)]
        pub fn [<$name _backward_into>]<'g, $([<'of_ $operand>],)+ $($lifetime,)? T: Element>(
            grad: impl IntoView<'g, Element = T>,
            $($operand: impl IntoView<[<'of_ $operand>], Element = element!($role, T, T)>,)+
            $($attribute: f64,)*
            $($parameters)+,
            mode: WriteMode,
        ) -> Result<()> {
            let inputs = [grad.into_view().into_dynamic(), $($operand.into_view().into_dynamic()),+];
            backward_into(ops::$op { $($attribute),* }, &inputs, $outputs, mode)
        }
    }};
}

macro_rules! row {
    ($(#[$doc:meta])* $op:ident as $name:ident($($operand:ident: $role:ident),+ $(; $attribute:ident = $default:literal)*)
        -> $result:ident $formula:tt
        $({ $($of:ident: $gradient:ident $(($($argument:ident),+))? $(= $body:expr)?;)+ })?
    ) => {
        new_function!($op $name($($operand: $role),+) [$($attribute)*] $result);
        in_place_function!($op $name($($operand: $role),+) [$($attribute)*] $result);
        backward_functions!($op $name($($operand: $role),+) [$($attribute)*] $([$($of)+])?);

        paste! {
            #[doc = concat!("Applies [`", stringify!($op), "`](ops::", stringify!($op), "), into `out`.")]
            #[inline]
            pub fn [<$name _into>]<$([<'of_ $operand>],)+ 'o, I: Element>(
                $($operand: impl IntoView<[<'of_ $operand>], Element = element!($role, I, impl Element)>,)+
                $($attribute: f64,)*
                out: impl IntoOutput<'o>,
            ) -> Result<()> {
                let inputs = [$($operand.into_view().into_dynamic()),+];
                run(&ops::$op { $($attribute),* }, &inputs, &mut [out.into_output()], WriteMode::Overwrite)
            }
        }
    };
}

for_each_elementwise!(row);
