//! The formulas that are steps of reductions, softmax and the norms, or [merged pairs](super::merge), and no operators themselves.

/// Calls the given macro with each. Their dtypes and bodies are as in the table of elementwise operators. The inputs
/// after a `;` are usually one value for each row.
macro_rules! for_each_step {
    ($each:ident) => {
        $each! {
            /// Turns any order of any dtype into that of a maximum of floats or unsigned integers, and back.
            Flipped(x; mask) for Signless in Lane: x ^ mask
        }
        $each! {
            /// `share` where `x` is its row's extreme.
            MatchedShare(x; extreme, share) for Floats in Float: (x.equals(extreme) | x.is_nan()).then(share)
        }
        $each! {
            /// The mean of integers whose sum is exact, with two bits to spare.
            RoundedQuotient(sum, count, rounding) for Floats in Float: rounded(sum / count, rounding)
        }
        $each! {
            HighHalf(x) for Ordered in Integer: x >> 32
        }
        $each! {
            LowHalf(x) for Signless in Integer: (x << 32) >> 32
        }
        $each! {
            /// The mean of any integers, from the sum of their high halves and their own that wraps.
            WideMean(wrapped, high, count, rounding) for Powers in Integer: wide_mean([wrapped, high], count, rounding)
        }
        $each! {
            ExpBelow(x; greatest) for Functions in Float: exp_of_negative(x - greatest)
        }
        $each! {
            ExpStrictlyBelow(x; greatest) for Functions in Float:
                (x - greatest).equals(x.constant(0.0)).select(x.constant(0.0), exp_of_negative(x - greatest))
        }
        $each! {
            /// `log(count + rest)`, which keeps a `rest` that is lost in the sum with a count of 1.
            LogOfSum(count, rest) for Functions in Float: log(count + rest) + (rest - (count + rest - count)) / (count + rest)
        }
        $each! {
            LessBoth(x; first, second) for Floats in Float: x - first - second
        }
        $each! {
            ScaledDifference(x, scale; less) for Floats in Float: (x - less) * scale
        }
        $each! {
            /// It is exact if the row's elements are close, as the mean of a row far from zero needs.
            Deviation(x; first) for Floats in Float: x - first
        }
        $each! {
            /// A mean, from the sum of the deviations.
            MeanHigh(first, sum, count) for Floats in Float: first + sum / count
        }
        $each! {
            /// What rounding took from that.
            MeanLow(first, sum, count) for Floats in Float: first - (first + sum / count) + sum / count
        }
        $each! {
            Square(x) for Floats in Float: x * x
        }
        $each! {
            SquaredDeviation(x; high) for Floats in Float: (x - high) * (x - high)
        }
        $each! {
            /// From the squared deviations from the mean's high part. No float is nearer to the mean, so at most half cancels.
            InverseRoot(sum, count, low, epsilon) for Floats in Float:
                sum.constant(1.0) / ((sum / count - low * low).at_least(0.0) + epsilon).sqrt()
        }
        $each! {
            Normalized(x; high, low, scale) for Floats in Float: (x - high - low) * scale
        }
        $each! {
            Affine(x; weight, bias) for Floats in Float: x * weight + bias
        }
        $each! { SumOfProducts(x, y; a, b) for Floats in Float: x * a + y * b }
        $each! { RectifiedSum(a, b) for Floats in Float: (a + b).at_least(0.0) }
        $each! { RectifiedAffine(x; weight, bias) for Floats in Float: (x * weight + bias).at_least(0.0) }
        $each! { NormalizedAffine(x, weight, bias; high, low, scale) for Floats in Float: (x - high - low) * scale * weight + bias
        }
        $each! {
            ShiftedAffine(x; less, weight, bias) for Floats in Float: (x - less) * weight + bias
        }
        $each! {
            LessProduct(x, first, second) for Floats in Float: x - first * second
        }
        $each! { LessQuotient(x, dividend, divisor) for Floats in Float: x - dividend / divisor }
        $each! {
            Product(x, weight; scale) for Scaled in Float: x * scale * weight
        }
        $each! {
            NormalizedProduct(grad, x; high, low, scale) for Floats in Float: (x - high - low) * scale * grad
        }
        $each! {
            /// A gradient, less its parts along the constant and along the centred row.
            NormGradient(grad, x; high, slope, constant, scale) for Floats in Float: (grad - constant - (x - high) * slope) * scale
        }
    };
}
