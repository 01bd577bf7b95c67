//! Reductions.

use oplane::{
    ArgMax, ArgMin, Backward, Forward, ReduceMax, ReduceMean, ReduceMin, ReduceSum, Saved,
};
use paste::paste;
use pyo3::prelude::*;

use super::export;
use crate::args::{Arg, List, Optional, axes, axis, flag};
use crate::array::array;
use crate::call::{Call, Returned, input_shape};

fn backward<'py>(
    op: impl Forward,
    [grad, x]: [Arg<'_, 'py>; 2],
    call: Call<'_, 'py>,
) -> Returned<'py> {
    let mut inputs = List::from_elem(array(grad, "grad")?, 1);
    if op.signature().saved() == Some(Saved::Inputs) {
        inputs.push(array(x, "x")?);
    }
    call.backward(&Backward::new(op), &inputs, &[input_shape(x)?])
}

macro_rules! reductions {
    ($($(#[doc = $doc:literal])+ $name:ident: $op:ident by $parse:ident $([$rounding:ident])? $(, $backward:ident)?;)+) => {paste! {
        $(
            fn [<$name _operator>](axis: Optional<'_, '_>, keepdims: bool) -> PyResult<$op> {
                Ok(axis.map(self::$parse).transpose()?.map_or_else($op::all, $op::new).keep_dims(keepdims))
            }

            $(#[doc = $doc])+
            ///
            /// ``axis=None`` reduces every axis, and ``keepdims`` leaves the reduced ones with length 1.
            #[pyfunction]
            #[pyo3(signature = (x, axis=None, keepdims=false, *, $($rounding="half_away_from_zero",)? out=None, dtype=None, order="C"))]
            fn $name<'py>(
                x: Arg<'_, 'py>,
                axis: Optional<'_, 'py>,
                #[pyo3(from_py_with = flag)] keepdims: bool,
                $($rounding: &str,)?
                out: Optional<'_, 'py>,
                dtype: Optional<'_, 'py>, order: &str,
            ) -> Returned<'py> {
                Call::new(out, dtype, order)?.forward_planned(&[<$name _operator>](axis, keepdims)?$(.rounding(crate::args::rounding($rounding)?))?, &[array(x, "x")?])
            }

            $(
                #[doc = "The gradient of ``" $name "``, from that of its result."]
                #[pyfunction]
                #[pyo3(signature = (grad, x, axis=None, keepdims=false, *, out=None, accumulate=false))]
                fn $backward<'py>(
                    grad: Arg<'_, 'py>,
                    x: Arg<'_, 'py>,
                    axis: Optional<'_, 'py>,
                    #[pyo3(from_py_with = flag)] keepdims: bool,
                    out: Optional<'_, 'py>,
                    #[pyo3(from_py_with = flag)] accumulate: bool,
                ) -> Returned<'py> {
                    backward([<$name _operator>](axis, keepdims)?, [grad, x], Call::gradient(out, accumulate))
                }
            )?
        )+

        pub fn add_functions(module: &Bound<'_, PyModule>) -> PyResult<()> {
            $(
                export(module, wrap_pyfunction!($name, module)?)?;
                $(export(module, wrap_pyfunction!($backward, module)?)?;)?
            )+
            Ok(())
        }
    }};
}

reductions! {
    /// The sum over one axis or several. Integers wrap in the output's dtype, which may be wider.
    sum: ReduceSum by axes, sum_backward;
    /// The mean over one axis or several. That of integers has the ``rounding`` of ``avg_pool``.
    mean: ReduceMean by axes [rounding], mean_backward;
    /// The greatest element over one axis or several, or NaN if one is.
    max: ReduceMax by axes, max_backward;
    /// The least element over one axis or several, or NaN if one is.
    min: ReduceMin by axes, min_backward;
    /// The int64 index of the first NaN along an axis, or else of the first greatest element.
    argmax: ArgMax by axis;
    /// The int64 index of the first NaN along an axis, or else of the first least element.
    argmin: ArgMin by axis;
}
