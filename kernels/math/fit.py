"""Fits the functions' polynomials: python fit.py > coefficients.rs, then cargo fmt.

One for f32 is a minimax fit by Lawson's reweighted least squares. Its coefficients are rounded one at
a time, and the rest fitted again, so that they make up for the rounding. One for f64 is fitted by
least squares at Chebyshev nodes, in 60 digits.
"""

import math
from collections.abc import Callable

import numpy as np
from mpmath import mp, mpf  # type: ignore[import-untyped]
from numpy.typing import NDArray

Array = NDArray[np.float64]

erfc: Callable[[Array], Array] = np.vectorize(math.erfc)
erf: Callable[[Array], Array] = np.vectorize(math.erf)


def nodes(low: float, high: float) -> Array:
    cosines: Array = np.cos(np.linspace(0, np.pi, 3002)[1:-1])
    return low + (high - low) * (1 - cosines) / 2


def minimax(basis: Array, target: Array, weight: Array) -> Array:
    """The coefficients that make the greatest of |basis @ c - target| * weight least."""
    emphasis, scale = np.ones_like(target), np.abs(basis * weight[:, None]).max(axis=0)
    for _ in range(300):
        rows = np.sqrt(emphasis) * weight
        found = np.linalg.lstsq(basis / scale * rows[:, None], target * rows)[0] / scale
        emphasis *= np.abs(basis @ found - target) * weight + 1e-30
        emphasis /= emphasis.sum()
    return np.asarray(found)


def fit(basis: Array, target: Array, weight: Array) -> list[float]:
    rounded: list[float] = []
    for done in range(basis.shape[1]):
        rest = target - basis[:, :done] @ np.array(rounded)
        rounded.append(float(np.float32(minimax(basis[:, done:], rest, weight)[0])))
    return rounded


def powers(x: Array, first: int, count: int) -> Array:
    return np.stack([x**power for power in range(first, first + count)], axis=1)


def emit(name: str, meaning: str, coefficients: list[float]) -> None:
    numbers = ", ".join(str(np.float32(value)) for value in coefficients)
    print(f"\n/// {meaning}\npub const {name}: [f32; {len(coefficients)}] = [{numbers}];")


def emit_tail(name: str, meaning: str, x: Array, tail: Array, factor: Array, count: int) -> None:
    """Fits tail = factor * ((x + limit) * P(x))^8, where x runs from -limit to 0."""
    root = (tail / factor) ** (1 / 8)
    slope = 8 * np.abs(factor) * root**7
    # The tail is multiplied by x, and a floor keeps the fit from straying where it is tiny.
    weight = slope * np.maximum(1, -x / 2) + 1e-6
    emit(name, meaning, fit(powers(x, 0, count) * (x - round(x[0], 2))[:, None], root, weight))


def tanh_form(x: Array) -> tuple[Array, Array]:
    """What stands for the normal distribution in gelu's tanh form, and its derivative."""
    scale = 2 * math.sqrt(2 / math.pi)
    share = 1 / (1 + np.exp(-scale * (x + 0.044715 * x**3)))
    return share, share * (1 - share) * scale * (1 + 3 * 0.044715 * x**2)


def erf_form(x: Array) -> tuple[Array, Array]:
    return erfc(-x / math.sqrt(2)) / 2, np.exp(-(x**2) / 2) / math.sqrt(2 * math.pi)


def emit_gelu(
    name: str, form: Callable[[Array], tuple[Array, Array]], limit: float, count: int
) -> None:
    """Past the limit, the tail of gelu counts as zero, and a little further that of its slope."""

    def slope(x: Array) -> Array:
        share, density = form(x)
        return share + x * density

    x = nodes(-limit, 0)
    print(f"\npub const {name}_LIMIT: f32 = {limit};")
    meaning = "gelu(x) / x = ((x + limit) P(x))^8, for x from -limit to 0."
    emit_tail(name, meaning, x, form(x)[0], np.ones_like(x), count)
    zero = -0.75
    for _ in range(50):
        zero -= 2 * float(slope(np.array([zero]))[0])
    x = nodes(-limit - 0.5, 0)
    print(f"\npub const {name}_SLOPE_LIMIT: f32 = {limit + 0.5};")
    print(f"\npub const {name}_SLOPE_ZERO: f32 = {np.float32(zero)!s};")
    meaning = "Its slope is (x - zero) ((x + limit) P(x))^8."
    emit_tail(f"{name}_SLOPE", meaning, x, slope(x), x - zero, count + 1)


Exact = Callable[[mpf], mpf]


def emit_double(
    name: str, meaning: str, target: Exact, weight: Exact, ends: tuple[float, float], count: int
) -> None:
    points = [mpf(x) for x in nodes(*ends)[10::20]]
    basis = mp.matrix([[weight(x) * x**power for power in range(count)] for x in points])
    found, _ = mp.qr_solve(basis, mp.matrix([weight(x) * target(x) for x in points]))
    numbers = ", ".join(str(float(value)) for value in found)
    print(f"\n/// {meaning}\npub const DOUBLE_{name}: [f64; {count}] = [{numbers}];")


def emit_doubles() -> None:
    def over_root(odd: Exact) -> Exact:
        return lambda z: odd(mp.sqrt(z)) / mp.sqrt(z) - 1

    def tail(u: mpf) -> mpf:
        a = 4.5 * (1 + u) / (1 - u)
        return 2 * mp.ncdf(-a) * mp.exp(a * a / 2) * (a + 0.875) - 1

    mp.dps = 60
    meaning = "exp(r) = 1 + r + r^2 P(r)."
    emit_double("EXP", meaning, lambda r: (mp.expm1(r) - r) / r**2, abs, (-0.347, 0.347), 10)
    meaning = "2 atanh(s) = 2 s + s^3 P(s^2)."
    emit_double("LOG", meaning, lambda z: 2 * over_root(mp.atanh)(z) / z, abs, (0, 0.0295), 7)
    meaning = "sin(r) = r + r^3 P(r^2)."
    emit_double("SIN", meaning, lambda z: over_root(mp.sin)(z) / z, abs, (0, 2.47), 8)
    meaning = "erf(x) = x + x P(x^2), up to 1."
    emit_double("ERF_NEAR", meaning, over_root(mp.erf), lambda _: mpf(1), (0, 1), 12)
    meaning = "erf(x) = 1 - exp(P(x - 1)), from 1 to 6."
    emit_double(
        "ERF_FAR", meaning, lambda z: mp.log(mp.erfc(z + 1)), lambda z: mp.erfc(z + 1), (0, 5), 18
    )
    meaning = "2 ncdf(-a) = (1 + P((a - 4.5) / (a + 4.5))) exp(-a^2 / 2) / (a + 0.875), up to 39."
    emit_double("TAIL", meaning, tail, lambda _: mpf(1), (-1, 0.794), 23)


def main() -> None:
    print("//! Written by `fit.py`. A polynomial's coefficients start with the lowest power.")
    print('\n#![allow(clippy::approx_constant, reason = "they are fitted")]')
    r = nodes(-0.3466, 0.3466)
    emit("EXP", "exp(r) = 1 + r P(r).", fit(powers(r, 1, 5), np.expm1(r), np.exp(-r)))

    f = nodes(math.sqrt(0.5) - 1, math.sqrt(2) - 1)
    emit(
        "LOG",
        "ln(1 + f) = f + f^2 P(f).",
        fit(powers(f, 2, 7), np.log1p(f) - f, 1 / np.abs(np.log1p(f))),
    )

    r = nodes(0, 1.6)
    emit(
        "SIN", "sin(r) = r + r^3 P(r^2).", fit(powers(r**2, 1, 4), np.sin(r) / r - 1, r / np.sin(r))
    )

    x = nodes(0, 8.5)
    ratio, terms, below = np.tanh(x) / x, powers(x**2, 1, 4), np.ones_like(x)
    for _ in range(8):
        both = fit(np.hstack([terms, -terms * ratio[:, None]]), ratio - 1, 1 / (ratio * below))
        below = 1 + terms @ np.array(both[4:])
    emit("TANH_ABOVE", "tanh(x) = x P(x^2) / Q(x^2).", [1.0, *both[:4]])
    emit("TANH_BELOW", "Q.", [1.0, *both[4:]])

    x = nodes(0, 1)
    emit(
        "ERF_NEAR",
        "erf(x) = x + x P(x^2), up to 1.",
        fit(powers(x**2, 0, 7), erf(x) / x - 1, x / erf(x)),
    )
    x = nodes(1, 4)
    emit(
        "ERF_FAR",
        "erf(x) = 1 - exp(P(x - 1)), from 1 to 4.",
        fit(powers(x - 1, 0, 6), np.log(erfc(x)), erfc(x) + 1e-7),
    )

    emit_gelu("GELU", erf_form, 6.5, 8)
    emit_gelu("GELU_TANH", tanh_form, 5.5, 9)
    emit_doubles()


main()
