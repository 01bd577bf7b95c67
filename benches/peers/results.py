"""The figures of one comparison, as they are kept in JSON."""

import math
import statistics
from collections.abc import Iterable
from dataclasses import dataclass

OURS = "oplane"
MOST_LEAD = 5
"""In a mean, so that a case that no peer is made for does not carry it."""


@dataclass(frozen=True)
class Result:
    """One case's times, in seconds."""

    file: str
    op: str
    name: str
    copy: float
    times: dict[str, float]

    @property
    def ours(self) -> float | None:
        return self.times.get(OURS)

    @property
    def fastest_peer(self) -> float | None:
        return min((time for name, time in self.times.items() if name != OURS), default=None)


def groups(results: Iterable[Result]) -> dict[str, list[Result]]:
    """The results by forward operator, then the backward passes together, then all."""
    grouped: dict[str, list[Result]] = {}
    everything = list(results)
    for result in everything:
        title = "backward" if result.op.endswith("_backward") else result.op
        grouped.setdefault(title, []).append(result)
    return {**grouped, "all": everything}


def ratios(pairs: Iterable[tuple[float | None, float | None]]) -> list[float]:
    """The quotient of each pair of which both were measured."""
    return [top / bottom for top, bottom in pairs if top and bottom]


def mean_ratio(
    pairs: Iterable[tuple[float | None, float | None]], most: float = math.inf
) -> float | None:
    found = [min(ratio, most) for ratio in ratios(pairs)]
    return statistics.geometric_mean(found) if found else None
