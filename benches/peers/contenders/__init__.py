"""Each library's fastest known ways to run a case: one module per library.

A module has `version()` and `entries(case, threads)`. The peers plan ahead, and write to
preallocated outputs wherever they can.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from reference import Array


class Entry(NamedTuple):
    call: Callable[[], object]
    """What is timed."""
    results: Callable[[], Sequence[Array]] | None = None
    """The answer after a call, unless the call writes it to the case's outputs."""
