import zlib

import numpy as np
import oplane
import pytest


@pytest.fixture
def rng(request):
    """Seeded by the test's name, so that each test has its own cases, on every run."""
    return np.random.default_rng(zlib.crc32(request.node.name.encode()))


@pytest.fixture(autouse=True)
def _one_thread_afterwards():
    yield
    oplane.set_num_threads(1)
