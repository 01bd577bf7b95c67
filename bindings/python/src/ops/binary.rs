//! Broadcasting arithmetic.

use oplane::{Add, Backward, Binary, Div, Mul, Operand, Sub};
use pyo3::prelude::*;

use crate::args::{Arg, Optional, each, flag};
use crate::array::array;
use crate::call::{Call, Returned, Returns, several, shape_of};
use crate::error::wrong_value;

/// Declares an operator's two functions, since PyO3 exports no generic ones.
macro_rules! functions {
    ($op:ident, $forward:ident, $backward:ident, $summary:literal) => {
        #[doc = $summary]
        ///
        /// The operands share a dtype and broadcast by NumPy's rules. Integers wrap in the output's
        /// dtype. ``out`` may be ``a`` or ``b``, which costs no copy.
        #[pyfunction]
        #[pyo3(signature = (a, b, *, out=None, dtype=None))]
        pub fn $forward<'py>(
            a: Arg<'_, 'py>,
            b: Arg<'_, 'py>,
            out: Optional<'_, 'py>,
            dtype: Optional<'_, 'py>,
        ) -> Returned<'py> {
            let call = Call { in_place: true, ..Call::new(out, dtype) };
            call.forward(&$op, &[array(a, "a")?, array(b, "b")?])
        }

        #[doc = concat!("The gradients ``(da, db)`` of ``", stringify!($forward), "(a, b)``.")]
        ///
        /// Each is summed over the axes on which its operand was broadcast. ``out`` is a pair, in
        /// which ``None`` skips that gradient.
        #[pyfunction]
        #[pyo3(signature = (grad, a, b, *, out=None, accumulate=false))]
        pub fn $backward<'py>(
            grad: Arg<'_, 'py>,
            a: Arg<'_, 'py>,
            b: Arg<'_, 'py>,
            out: Optional<'_, 'py>,
            #[pyo3(from_py_with = flag)] accumulate: bool,
        ) -> Returned<'py> {
            backward($op, [grad, a, b], out, accumulate)
        }
    };
}

functions!(Add, add, add_backward, "``a + b``, element by element.");
functions!(Sub, sub, sub_backward, "``a - b``, element by element.");
functions!(Mul, mul, mul_backward, "``a * b``, element by element.");
functions!(Div, div, div_backward, "``a / b``. Integers truncate, and give 0 where ``b`` is 0.");

fn backward<'py>(
    op: impl Binary,
    [grad, a, b]: [Arg<'_, 'py>; 3],
    out: Optional<'_, 'py>,
    accumulate: bool,
) -> Returned<'py> {
    let (op, inputs) = (Backward::new(op), [array(grad, "grad")?, array(a, "a")?, array(b, "b")?]);
    let shapes = [shape_of(&inputs[1]), shape_of(&inputs[2])];
    if let Some(pair) = out {
        let entries = each(several(pair)?, "out", |entry| Ok(entry.clone()))?;
        let only = match &entries[..] {
            [da, db] if da.is_none() && db.is_none() => {
                return Err(wrong_value("out", "(None, None)", "at least one array"));
            }
            [da, db] if db.is_none() => Some((Operand::Left, da, &shapes[..1])),
            [da, db] if da.is_none() => Some((Operand::Right, db, &shapes[1..])),
            _ => None,
        };
        if let Some((operand, out, shape)) = only {
            Call::gradient(Some(out), accumulate).backward(&op.only(operand), &inputs, shape)?;
            return Ok(pair.clone());
        }
    }
    Call::gradient(out, accumulate).returning(Returns::Arrays).backward(&op, &inputs, &shapes)
}
