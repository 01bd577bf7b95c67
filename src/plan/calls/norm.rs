//! The norms in one call. Each function sets the operator's `affine` by what it is given.

use paste::paste;
use smallvec::SmallVec;

use super::{WriteMode, backward, backward_into, forward_one, run};
use crate::error::Result;
use crate::ops::{GroupNorm, LayerNorm, RmsNorm};
use crate::tensor::{Element, IntoOutput, IntoView, Output, Tensor, View};

/// The gradients of a norm's `x`, and of its weight and its bias if it has them.
pub type NormGradients<T> = (Tensor<T>, Option<Tensor<T>>, Option<Tensor<T>>);

fn given<'a, T>(views: impl IntoIterator<Item = Option<View<'a, T>>>) -> SmallVec<[View<'a>; 4]> {
    views.into_iter().flatten().map(View::into_dynamic).collect()
}

macro_rules! norm_functions {
    ($($op:ident),+) => {paste! {$(
        #[doc = "Applies [`" $op "`] with the weight and the bias that are given, into a new tensor."]
        pub fn [<$op:snake>]<'x, I: Element, O: Element>(
            x: impl IntoView<'x, Element = I>,
            weight: Option<View<'_, I>>,
            bias: Option<View<'_, I>>,
            op: &$op,
        ) -> Result<Tensor<O>> {
            forward_one(&op.clone().affine(weight.is_some(), bias.is_some()), &given([Some(x.into_view()), weight, bias]))
        }

        #[doc = "Applies [`" $op "`] with the weight and the bias that are given, into `out`."]
        pub fn [<$op:snake _into>]<'x, 'o, I: Element>(
            x: impl IntoView<'x, Element = I>,
            weight: Option<View<'_, I>>,
            bias: Option<View<'_, I>>,
            op: &$op,
            out: impl IntoOutput<'o>,
        ) -> Result<()> {
            let op = op.clone().affine(weight.is_some(), bias.is_some());
            run(&op, &given([Some(x.into_view()), weight, bias]), &mut [out.into_output()], WriteMode::Overwrite)
        }

        #[doc = "The gradients of [`" $op "`]."]
        pub fn [<$op:snake _backward>]<'g, 'x, T: Element>(
            grad: impl IntoView<'g, Element = T>,
            x: impl IntoView<'x, Element = T>,
            weight: Option<View<'_, T>>,
            bias: Option<View<'_, T>>,
            op: &$op,
        ) -> Result<NormGradients<T>> {
            let (has_weight, has_bias) = (weight.is_some(), bias.is_some());
            let inputs = given([Some(grad.into_view()), Some(x.into_view()), weight, bias]);
            let mut next = backward(op.clone().affine(has_weight, has_bias), &inputs)?;
            Ok((next(), has_weight.then(&mut next), has_bias.then(&mut next)))
        }

        #[doc = "The gradients of [`" $op "`] for `x`, the weight and the bias, into the outputs that are given."]
        ///
        /// # Errors
        /// Also if there is an output for a weight or a bias that is not given.
        pub fn [<$op:snake _backward_into>]<'g, 'x, T: Element>(
            grad: impl IntoView<'g, Element = T>,
            x: impl IntoView<'x, Element = T>,
            weight: Option<View<'_, T>>,
            bias: Option<View<'_, T>>,
            op: &$op,
            outputs: [Option<Output<'_, T>>; 3],
            mode: WriteMode,
        ) -> Result<()> {
            let affine = (weight.is_some(), bias.is_some());
            let inputs = given([Some(grad.into_view()), Some(x.into_view()), weight, bias]);
            backward_into(op.clone().affine(affine.0, affine.1), &inputs, in_order(outputs, affine)?, mode)
        }
    )+}};
}

/// Puts the outputs in the order of the inputs that there are.
fn in_order<T>(
    [dx, of_weight, of_bias]: [Option<T>; 3],
    (has_weight, has_bias): (bool, bool),
) -> Result<[Option<T>; 3]> {
    let is_whole = (has_weight || of_weight.is_none()) && (has_bias || of_bias.is_none());
    crate::error::ensure!(
        is_whole,
        Argument,
        "there is an output for a weight or a bias that is not given"
    );
    Ok(if has_weight { [dx, of_weight, of_bias] } else { [dx, of_bias, None] })
}

norm_functions!(LayerNorm, RmsNorm, GroupNorm);
