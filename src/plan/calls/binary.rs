//! Add, Sub, Mul and Div in one call.

use super::{BUILT_IN, RunOptions, WriteMode, forward_one, run, run_new};
use crate::error::Result;
use crate::ops::{Add, Backward, Binary, Div, Mul, Operand, Sub};
use crate::tensor::{Element, IntoOutput, IntoView, Output, Tensor, View, ViewMut};

fn in_place<T: Element>(op: impl Binary, a: ViewMut<'_, T>, b: View<'_, T>) -> Result<()> {
    BUILT_IN.run_with(&op, &[b.into()], &mut [a.into()], RunOptions::new().in_place(0))
}

fn backward<T: Element>(
    op: impl Binary,
    inputs: [View<'_, T>; 3],
) -> Result<(Tensor<T>, Tensor<T>)> {
    let mut both = run_new(&Backward::new(op), &inputs, &[inputs[1].shape(), inputs[2].shape()])?;
    Ok((both.remove(0), both.remove(0)))
}

fn backward_into<'o, T: Element>(
    op: impl Binary,
    inputs: [View<'_, T>; 3],
    outputs: (Option<Output<'o, T>>, Option<Output<'o, T>>),
    mode: WriteMode,
) -> Result<()> {
    let op = Backward::new(op);
    match outputs {
        (Some(da), Some(db)) => run(&op, &inputs, &mut [da, db], mode),
        (Some(da), None) => run(&op.only(Operand::Left), &inputs, &mut [da], mode),
        (None, Some(db)) => run(&op.only(Operand::Right), &inputs, &mut [db], mode),
        (None, None) => Ok(()),
    }
}

macro_rules! binary_functions {
    ($op:ident: $new:ident, $into:ident, $in_place:ident, $backward:ident, $backward_into:ident) => {
        #[doc = concat!("Applies [`", stringify!($op), "`] with broadcasting, into a new tensor.")]
        pub fn $new<'a, 'b, I: Element, O: Element>(
            a: impl IntoView<'a, Element = I>,
            b: impl IntoView<'b, Element = I>,
        ) -> Result<Tensor<O>> {
            forward_one(&$op, &[a.into_view(), b.into_view()])
        }

        #[doc = concat!("Applies [`", stringify!($op), "`] with broadcasting, into `out`.")]
        #[inline]
        pub fn $into<'a, 'b, 'o, I: Element>(
            a: impl IntoView<'a, Element = I>,
            b: impl IntoView<'b, Element = I>,
            out: impl IntoOutput<'o>,
        ) -> Result<()> {
            let inputs = [a.into_view(), b.into_view()];
            run(&$op, &inputs, &mut [out.into_output()], WriteMode::Overwrite)
        }

        #[doc = concat!("Applies [`", stringify!($op), "`] over `a`, to whose shape `b` must broadcast.")]
        pub fn $in_place<'b, T: Element>(
            a: ViewMut<'_, T>,
            b: impl IntoView<'b, Element = T>,
        ) -> Result<()> {
            in_place($op, a, b.into_view())
        }

        #[doc = concat!("The gradients of [`", stringify!($op), "`] for `a` and for `b`.")]
        pub fn $backward<'g, 'a, 'b, T: Element>(
            grad: impl IntoView<'g, Element = T>,
            a: impl IntoView<'a, Element = T>,
            b: impl IntoView<'b, Element = T>,
        ) -> Result<(Tensor<T>, Tensor<T>)> {
            backward($op, [grad.into_view(), a.into_view(), b.into_view()])
        }

        #[doc = concat!("The gradients of [`", stringify!($op), "`], into those of `da` and `db` that are given.")]
        pub fn $backward_into<'g, 'a, 'b, T: Element>(
            grad: impl IntoView<'g, Element = T>,
            a: impl IntoView<'a, Element = T>,
            b: impl IntoView<'b, Element = T>,
            da: Option<Output<'_, T>>,
            db: Option<Output<'_, T>>,
            mode: WriteMode,
        ) -> Result<()> {
            backward_into($op, [grad.into_view(), a.into_view(), b.into_view()], (da, db), mode)
        }
    };
}

binary_functions!(Add: add, add_into, add_in_place, add_backward, add_backward_into);
binary_functions!(Sub: sub, sub_into, sub_in_place, sub_backward, sub_backward_into);
binary_functions!(Mul: mul, mul_into, mul_in_place, mul_backward, mul_backward_into);
binary_functions!(Div: div, div_into, div_in_place, div_backward, div_backward_into);
