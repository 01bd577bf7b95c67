"""The functions of float64, against more digits than it has."""

import numpy as np
import oplane
import pytest
from mpmath import mp, mpf


def sigmoid(x):
    return 1 / (1 + mp.exp(-x))


def gelu_tanh(x):
    return x * sigmoid(mp.sqrt(8 / mp.pi) * (x + mpf("0.044715") * x**3))


# Each with a size of argument that takes it past its last bend.
FUNCTIONS = {
    "exp": (oplane.exp, mp.exp, 750),
    "log": (oplane.log, mp.log, 1e300),
    "sin": (oplane.sin, mp.sin, 2e6),
    "cos": (oplane.cos, mp.cos, 2e6),
    "tanh": (oplane.tanh, mp.tanh, 22),
    "erf": (oplane.erf, mp.erf, 7),
    "sigmoid": (oplane.sigmoid, sigmoid, 750),
    "silu": (oplane.silu, lambda x: x * sigmoid(x), 760),
    "gelu": (oplane.gelu, lambda x: x * mp.ncdf(x), 40),
    "gelu_tanh": (lambda x: oplane.gelu(x, approximate="tanh"), gelu_tanh, 23),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_error_is_at_most_4_ulp(rng, name):
    function, exact, reach = FUNCTIONS[name]
    small = rng.normal(size=400) * 10 ** -(rng.uniform(0, 18, 400) ** 2)
    near_zeros = rng.integers(1, 600_000, 200) * (np.pi / 2) if name in ("sin", "cos") else []
    x = np.concatenate([rng.uniform(-reach, reach, 600), rng.normal(0, 2, 600), small, near_zeros])
    x = np.abs(x[x != 0]) if name == "log" else x
    with mp.workdps(40):
        for argument, found in zip(x, function(x), strict=True):
            wanted = exact(mpf(argument))
            ulp = np.spacing(abs(float(wanted))) if np.isfinite(found) else 0
            assert found == float(wanted) or abs(found - wanted) <= 4 * ulp, argument
