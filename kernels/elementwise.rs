//! The table of elementwise operators.
//!
//! From a row come the operator's type, its one-call functions, its kernels for each dtype and tier, its C and Python
//! entries, its stubs, its generated tests and its line in the manual. `docs/adding-an-operator.md` explains a row.

/// Calls the given macro with each row. For this crate's own bindings: the rows' form is not part of the interface.
#[doc(hidden)]
#[macro_export]
macro_rules! for_each_elementwise {
    ($each:ident) => {
        $each! {
            /// `a + b`.
            Add as add(a: Data, b: Data) -> Data
            { for Arithmetic in Lane: a + b }
            { a: grad; b: grad; }
        }
        $each! {
            /// `a - b`.
            Sub as sub(a: Data, b: Data) -> Data
            { for Arithmetic in Lane: a - b }
            { a: grad; b: Negated(grad) = -grad; }
        }
        $each! {
            /// `a * b`.
            Mul as mul(a: Data, b: Data) -> Data
            { for Arithmetic in Lane: a * b }
            { a: Mul(grad, b); b: Mul(grad, a); }
        }
        $each! {
            /// `a / b`.
            ///
            /// Integers truncate toward zero, `MIN / -1` wraps to `MIN`, and a division by zero gives 0. The
            /// divisor's gradient is `-grad * ((a / b) / b)`, which cannot overflow by squaring `b`.
            Div as div(a: Data, b: Data) -> Data
            { for Division in Lane: divide::<T, S, W>(a, b) }
            { a: Div(grad, b); b: DivisorGradient(grad, a, b) = -(a / b / b * grad); }
        }
    };
}
