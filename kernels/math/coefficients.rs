//! Written by `fit.py`. A polynomial's coefficients start with the lowest power.

#![allow(clippy::approx_constant, reason = "they are fitted")]

/// exp(r) = 1 + r P(r).
pub const EXP: [f32; 5] = [0.9999997, 0.4999915, 0.16667648, 0.041897837, 0.008289715];

/// ln(1 + f) = f + f^2 P(f).
pub const LOG: [f32; 7] =
    [-0.5000032, 0.33334714, -0.24971287, 0.1990692, -0.17242661, 0.16180107, -0.10083515];

/// sin(r) = r + r^3 P(r^2).
pub const SIN: [f32; 4] = [-0.16666658, 0.00833303, -0.00019806842, 2.5994661e-06];

/// tanh(x) = x P(x^2) / Q(x^2).
pub const TANH_ABOVE: [f32; 5] = [1.0, 0.13415861, 0.0035370805, 2.1299415e-05, 1.43330645e-08];

/// Q.
pub const TANH_BELOW: [f32; 5] = [1.0, 0.46749187, 0.0260345, 0.00033537747, 8.171913e-07];

/// erf(x) = x + x P(x^2), up to 1.
pub const ERF_NEAR: [f32; 7] =
    [0.12837917, -0.37612626, 0.11283579, -0.026853347, 0.005187162, -0.0007997853, 7.806903e-05];

/// erf(x) = 1 - exp(P(x - 1)), from 1 to 4.
pub const ERF_FAR: [f32; 6] =
    [-1.8496056, -2.63896, -0.8432181, -0.04104712, 0.009046236, -0.001156916];

pub const GELU_LIMIT: f32 = 6.5;

/// gelu(x) / x = ((x + limit) P(x))^8, for x from -limit to 0.
pub const GELU: [f32; 8] = [
    0.14107755,
    -0.0076338183,
    -0.0037379335,
    0.00067626,
    0.00012329796,
    -2.7820792e-05,
    -6.5702147e-06,
    -4.813458e-07,
];

pub const GELU_SLOPE_LIMIT: f32 = 7.0;

pub const GELU_SLOPE_ZERO: f32 = -0.75179154;

/// Its slope is (x - zero) ((x + limit) P(x))^8.
pub const GELU_SLOPE: [f32; 9] = [
    0.13575663,
    -0.014886328,
    -0.0043912437,
    0.0010611867,
    0.0002103326,
    -8.206721e-06,
    -9.628947e-07,
    4.797312e-07,
    5.7665687e-08,
];

pub const GELU_TANH_LIMIT: f32 = 5.5;

/// gelu(x) / x = ((x + limit) P(x))^8, for x from -limit to 0.
pub const GELU_TANH: [f32; 9] = [
    0.16672802,
    -0.01368491,
    -0.0033124913,
    0.00072056334,
    0.00015758043,
    -3.953366e-05,
    -1.6486e-05,
    -9.315263e-07,
    2.8682635e-07,
];

pub const GELU_TANH_SLOPE_LIMIT: f32 = 6.0;

pub const GELU_TANH_SLOPE_ZERO: f32 = -0.75246143;

/// Its slope is (x - zero) ((x + limit) P(x))^8.
pub const GELU_TANH_SLOPE: [f32; 10] = [
    0.15836507,
    -0.021114789,
    -0.0041403365,
    0.0010762267,
    6.531984e-05,
    -0.00019981255,
    -8.583846e-05,
    -1.4096096e-05,
    -7.409922e-07,
    4.0776764e-09,
];
