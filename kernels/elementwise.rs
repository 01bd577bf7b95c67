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
            { a: grad; b: Neg(grad); }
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
        $each! {
            /// `-x`. Integers wrap.
            Neg as neg(x: Data) -> Data
            { for Signless in Lane: -x }
            { x: Neg(grad); }
        }
        $each! {
            /// The size of `x`. The least signed integer stays as it is.
            Abs as abs(x: Data) -> Data
            { for Ordered in Lane: x.abs() }
            { x: AbsGradient(grad, x) = grad * (x.is_above(0.0).as_number() - x.is_below(0.0).as_number()); }
        }
        $each! {
            /// The greater, or NaN if either is.
            ///
            /// Equal operands share the gradient equally.
            Maximum as maximum(a: Data, b: Data) -> Data
            { for Ordered in Lane: a.maximum(b) }
            { a: ShareOfGreater(grad, a, b) = b.exceeds(a).select(a.constant(0.0), a.equals(b).select(grad * a.constant(0.5), grad));
              b: ShareOfGreater(grad, b, a); }
        }
        $each! {
            /// The lesser, or NaN if either is.
            ///
            /// Equal operands share the gradient equally.
            Minimum as minimum(a: Data, b: Data) -> Data
            { for Ordered in Lane: a.minimum(b) }
            { a: ShareOfGreater(grad, b, a); b: ShareOfGreater(grad, a, b); }
        }
        $each! {
            /// `minimum(maximum(x, min), max)`, so `max` if the bounds cross.
            ///
            /// At a bound, the gradient goes to `x`.
            Clip as clip(x: Data, min: Data, max: Data) -> Data
            { for Ordered in Lane: x.maximum(min).minimum(max) }
            { x: Unclipped(grad, x, min, max) = min.is_at_most(x).then(x.is_at_most(max).then(grad));
              min: Raised(grad, x, min, max) = min.exceeds(x).then(max.exceeds(min).then(grad));
              max: Lowered(grad, x, min, max) = (x.exceeds(max) | min.exceeds(max)).then(grad); }
        }
        $each! {
            /// `a` to the power `b`.
            ///
            /// Floats have IEEE 754's special cases, and an error of at most 4 ULP, which only exponents in the hundreds come near.
            /// Integers wrap, and with a negative exponent truncate, as a division does. The gradients are
            /// `grad * (b * pow(a, b - 1))` and `grad * (pow(a, b) * log(a))`, of which each step rounds and may overflow.
            Pow as pow(a: Data, b: Data) -> Data
            { for Powers in Lane: power(a, b) }
            { a: BaseGradient(grad, a, b) = b.is_zero().select(b.constant(0.0), grad * power_base_slope(a, b));
              b: ExponentGradient(grad, a, b) = grad * power_exponent_slope(a, b); }
        }
        $each! {
            /// The square root, correctly rounded.
            Sqrt as sqrt(x: Data) -> Data
            { for Floats in Float: x.sqrt() }
            { x: SqrtGradient(grad, x) = grad / (x.sqrt() * x.constant(2.0)); }
        }
        $each! {
            /// The greatest integer that is not above `x`.
            Floor as floor(x: Data) -> Data
            { for Floats in Float: x.round(Down) }
        }
        $each! {
            /// The least integer that is not below `x`.
            Ceil as ceil(x: Data) -> Data
            { for Floats in Float: x.round(Up) }
        }
        $each! {
            /// The nearest integer, with ties to even.
            Round as round(x: Data) -> Data
            { for Floats in Float: x.round(Nearest) }
        }
        $each! {
            /// 0 where `x` is negative, and otherwise `x`.
            Relu as relu(x: Data) -> Data
            { for Rectified in Lane: x.at_least(0.0) }
            { x: ReluGradient(grad, x) = x.is_at_most(x.constant(0.0)).select(x.constant(0.0), grad); }
        }
        $each! {
            /// `x` where it is positive, and otherwise `alpha * x`.
            LeakyRelu as leaky_relu(x: Data; alpha = 0.01) -> Data
            { for Floats in Float: x.is_above(0.0).select(x, x * alpha) }
            { x: LeakyGradient(grad, x, alpha) = x.is_above(0.0).select(grad, grad * alpha); }
        }
        $each! {
            /// `x * clip(x + 3, 0, 6) / 6`.
            ///
            /// In `f32` the error is at most 2.5 ULP.
            HardSwish as hard_swish(x: Data) -> Data
            { for Floats in Float: x.at_least(-3.0) * ((x.at_least(-3.0) + x.constant(3.0)).at_most(6.0) * x.constant(1.0 / 6.0)) }
            { x: HardSwishGradient(grad, x) = x.is_at_most(x.constant(-3.0))
                .select(x.constant(0.0), x.is_below(3.0).select(grad * (x / x.constant(3.0) + x.constant(0.5)), grad)); }
        }
        $each! {
            /// e to the power `x`.
            ///
            /// In `f32` the error is at most 2 ULP.
            Exp as exp(x: Data) -> Data
            { for Functions in Float: exp(x) }
            { x: ExpGradient(grad, x) = grad * exp(x); }
        }
        $each! {
            /// The natural logarithm.
            ///
            /// In `f32` the error is at most 3.4 ULP.
            Log as log(x: Data) -> Data
            { for Functions in Float: log(x) }
            { x: Div(grad, x); }
        }
        $each! {
            /// The sine.
            ///
            /// In `f32` the error is at most 2 ULP. Arguments past 2^18 are slower.
            Sin as sin(x: Data) -> Data
            { for Functions in Float: sin(x) }
            { x: SinGradient(grad, x) = grad * cos(x); }
        }
        $each! {
            /// The cosine.
            ///
            /// In `f32` the error is at most 2 ULP. Arguments past 2^18 are slower.
            Cos as cos(x: Data) -> Data
            { for Functions in Float: cos(x) }
            { x: CosGradient(grad, x) = -grad * sin(x); }
        }
        $each! {
            /// The hyperbolic tangent.
            ///
            /// In `f32` the error is at most 5.1 ULP, and the size never above 1.
            Tanh as tanh(x: Data) -> Data
            { for Functions in Float: tanh(x) }
            { x: TanhGradient(grad, x) = grad * (sigmoid_slope(x + x) * x.constant(4.0)); }
        }
        $each! {
            /// The error function.
            ///
            /// In `f32` the error is at most 2 ULP.
            Erf as erf(x: Data) -> Data
            { for Functions in Float: erf(x) }
            { x: ErfGradient(grad, x) = grad * (exp_of_negative(-x * x) * x.constant(core::f64::consts::FRAC_2_SQRT_PI)); }
        }
        $each! {
            /// `1 / (1 + exp(-x))`.
            ///
            /// In `f32` the error is at most 3.5 ULP, but below -87 the result may be zero.
            Sigmoid as sigmoid(x: Data) -> Data
            { for Functions in Float: sigmoid(x) }
            { x: SigmoidGradient(grad, x) = grad * sigmoid_slope(x); }
        }
        $each! {
            /// `x * sigmoid(x)`.
            ///
            /// In `f32` the error is at most 3.6 ULP, but below -87 the result may be zero.
            Silu as silu(x: Data) -> Data
            { for Functions in Float: silu(x) }
            { x: SiluGradient(grad, x) = grad * (sigmoid(x) + x.at_least(-1000.0).at_most(1000.0) * sigmoid_slope(x)); }
        }
        $each! {
            /// `x * (1 + erf(x / sqrt(2))) / 2`.
            ///
            /// In `f32` the error is at most 1e-6 times the size of `x`, and twice that at most below -2. The sign is that of `x`.
            Gelu as gelu(x: Data) -> Data
            { for Functions in Float: gelu(x) }
            { x: GeluGradient(grad, x) = grad * gelu_slope(x); }
        }
        $each! {
            /// `x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x^3))) / 2`.
            ///
            /// In `f32` the error is at most 1e-6 times the size of `x`, and twice that at most below -2. The sign is that of `x`.
            GeluTanh as gelu_tanh(x: Data) -> Data
            { for Functions in Float: gelu_tanh(x) }
            { x: GeluTanhGradient(grad, x) = grad * gelu_tanh_slope(x); }
        }
        $each! {
            /// `a == b`, which is false of NaN.
            Equal as equal(a: Data, b: Data) -> Condition
            { for Compared in Lane: a.equals(b).as_number() }
        }
        $each! {
            /// `a < b`.
            Less as less(a: Data, b: Data) -> Condition
            { for Compared in Lane: b.exceeds(a).as_number() }
        }
        $each! {
            /// `a <= b`.
            LessEqual as less_equal(a: Data, b: Data) -> Condition
            { for Compared in Lane: a.is_at_most(b).as_number() }
        }
        $each! {
            /// `a > b`.
            Greater as greater(a: Data, b: Data) -> Condition
            { for Compared in Lane: mirror::<Less<T>, S, W>(a, b) }
        }
        $each! {
            /// `a >= b`.
            GreaterEqual as greater_equal(a: Data, b: Data) -> Condition
            { for Compared in Lane: mirror::<LessEqual<T>, S, W>(a, b) }
        }
        $each! {
            /// Whether both are true.
            LogicalAnd as logical_and(a: Data, b: Data) -> Data
            { for Logical in Lane: a.min(b).at_most(1.0) }
        }
        $each! {
            /// Whether either is true.
            LogicalOr as logical_or(a: Data, b: Data) -> Data
            { for Logical in Lane: a.max(b).at_most(1.0) }
        }
        $each! {
            /// Whether `x` is false.
            LogicalNot as logical_not(x: Data) -> Data
            { for Logical in Lane: x.is_zero().as_number() }
        }
        $each! {
            /// The bits of `a` where the condition holds, and otherwise those of `b`.
            Where as r#where(condition: Condition, a: Data, b: Data) -> Data
            { for Moved in Lane: condition.is_zero().select(b, a) }
            { a: Where(condition, grad, zero); b: Where(condition, zero, grad); }
        }
        $each! {
            /// `round(x / scale) + zero_point`, with ties to even, saturated to the output's dtype.
            ///
            /// NaN gives the zero point.
            Quantize as quantize(x: Data, scale: Data, zero_point: Parameter) -> Data
            { for Quantized in Float: quantize::<T, S, W>(x / scale, zero_point) }
        }
        $each! {
            /// `(q - zero_point) * scale`.
            Dequantize as dequantize(q: Data, scale: Parameter, zero_point: Data) -> Data
            { for Dequantized in Float: (q - zero_point) * scale }
        }
    };
}
