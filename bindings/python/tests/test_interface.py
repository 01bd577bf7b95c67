"""The names, stubs, docstrings and manual agree with the module."""

import builtins
import doctest
import importlib.metadata
import pathlib
import subprocess
import sys

import oplane
import pytest
from support import EXAMPLES, FUNCTIONS

TYPED_USE = """
from typing import Any

import numpy as np
import oplane
from numpy.typing import NDArray
from typing_extensions import assert_type

x = np.ones((1, 1, 4), np.float32)
assert_type(oplane.pad(x, [(0, 0), (0, 0), (1, 1)], "edge"), NDArray[Any])
assert_type(oplane.split(x, 2), tuple[NDArray[Any], ...])
assert_type(oplane.max_pool(x, [2], return_indices=True), tuple[NDArray[Any], NDArray[Any]])
da, db = oplane.mul_backward(x, x, np.float32(2), out=(x, None))
assert_type(db, None)
oplane.pad(x, [(1, 1)], "mirror")  # type: ignore[arg-type]
"""


def run_module(folder, *args):
    result = subprocess.run(
        [sys.executable, "-m", *args], cwd=folder, capture_output=True, text=True, check=False
    )
    assert result.returncode == 0, result.stdout + result.stderr


def test_every_function_has_a_docstring_and_an_example():
    others = {"fuse", "get_num_threads", "set_num_threads", "tier"}
    assert set(FUNCTIONS) == {example.name for example in EXAMPLES} | others
    assert all(function.__doc__ for function in FUNCTIONS.values())


def test_importing_everything_hides_no_builtin():
    assert set(oplane.__all__) == {"__version__", "stack", *FUNCTIONS} - set(dir(builtins))


def test_the_version_is_the_packages():
    assert oplane.__version__ == importlib.metadata.version("oplane")


def test_the_stubs_match_the_module(tmp_path):
    run_module(tmp_path, "mypy.stubtest", "oplane")


def test_the_stubs_type_a_users_code(tmp_path):
    run_module(tmp_path, "mypy", "--strict", "-c", TYPED_USE)


def test_importing_oplane_does_not_import_torch(tmp_path):
    run_module(tmp_path, "timeit", "-n1", "import sys, oplane; assert 'torch' not in sys.modules")


@pytest.mark.parametrize("page", ["README.md", "docs/python.md", "docs/pytorch.md"])
def test_the_manuals_examples(page):
    manual = pathlib.Path(__file__).parents[3] / page
    text = manual.read_text().replace("```", "\n")
    examples = doctest.DocTestParser().get_doctest(text, {}, manual.name, str(manual), 0)
    failed, attempted = doctest.DocTestRunner().run(examples)
    assert attempted
    assert not failed
