"""Processes that are short of memory, and arrays that carry more than their values."""

import subprocess
import sys

import numpy as np
import oplane
import pytest
from support import assert_same

SHORT_OF_MEMORY = """
import resource, numpy as np, oplane
many, one = 10**6, np.ones(1, "f4")
pages = int(open("/proc/self/statm").read().split()[0])
resource.setrlimit(resource.RLIMIT_AS, (pages * resource.getpagesize() + ({spare} << 20), -1))
try:
    oplane.{call}
except MemoryError:
    print("refused")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs an address limit")
@pytest.mark.parametrize("spare", [12, 40, 100])
@pytest.mark.parametrize(
    "call",
    [
        "split(np.ones((1, 1, 1, 1, 8), 'f4'), 2**20, -1)",
        "split(np.ones((1,) * 20, 'f4'), 2**20, -1)",
        "concat([one] * many)",
        "concat_backward(one[:0], [(0,)] * many)",
    ],
)
def test_running_out_of_memory_raises(call, spare):
    program = SHORT_OF_MEMORY.format(call=call, spare=spare)
    done = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=False
    )
    assert (done.returncode, done.stdout) == (0, "refused\n"), done.stderr


def test_many_interleaved_outputs():
    x = np.arange(2 * 50_000, dtype="f4").reshape(2, -1)
    y = np.zeros_like(x)
    oplane.split(x, x.shape[1], 1, out=np.split(y, x.shape[1], 1))
    assert_same(y, x)


def test_a_masked_array_is_refused():
    x, masked = np.ones(2, "f4"), np.ma.masked_array(np.ones(2, "f4"), [True, False])
    for name, call in [
        ("b", lambda: oplane.add(x, masked)),
        ("xs", lambda: oplane.concat([x, masked])),
        ("out", lambda: oplane.cast(x, out=masked)),
    ]:
        with pytest.raises(TypeError, match=f"{name}: found MaskedArray.*mask would be lost"):
            call()


def test_other_subclasses_are_arrays():
    x = np.ones((1, 2), "f4")
    assert_same(oplane.transpose(x.view(np.recarray)), x.T)
