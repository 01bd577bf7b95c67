"""Times the contenders on one case, after checking their answers."""

import logging
import math
import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from types import ModuleType

import numpy as np
from case import Case
from contenders import Entry
from results import OURS

ROUNDS = 5
ROUND_SECONDS = 0.012
COPY = "copy"

log = logging.getLogger("peers")


def race(case: Case, contenders: Mapping[str, ModuleType], threads: int) -> dict[str, float]:
    """Each contender's best round, and the copy's. Rounds interleave, so drift hits all alike."""
    source, target = (case.buffer([case.bytes_moved() // 2], np.uint8) for _ in range(2))
    field = [(COPY, Entry(partial(np.copyto, target, source)))]
    for name, module in contenders.items():
        field += [(name, entry) for entry in checked_entries(case, name, module, threads)]
    best: dict[str, float] = {}
    for _ in range(ROUNDS):
        for name, entry in field:
            if threads > 1:
                time.sleep(0.05)  # The last contender's workers stop spinning.
            best[name] = min(best.get(name, math.inf), median_seconds(entry.call))
    if OURS in contenders:
        # New values in the same buffers would expose a remembered answer.
        case.refill()
        list(checked_entries(case, OURS, contenders[OURS], threads))
    return best


def checked_entries(case: Case, name: str, module: ModuleType, threads: int) -> Iterator[Entry]:
    """The entries that give the right answer. A peer may lack a case, but oplane may not."""
    try:
        for entry in module.entries(case, threads):
            case.poison()
            entry.call()
            if case.is_right(entry.results() if entry.results else case.outs, name == OURS):
                yield entry
            elif name == OURS:
                raise SystemExit(f"{case.work.id}: oplane gives a wrong answer")
            else:
                log.info("%s: %s gives a wrong answer", case.work.id, name)
    except Exception as error:
        if name == OURS:
            raise
        log.info("%s: %s cannot run it: %.150r", case.work.id, name, error)


def median_seconds(call: Callable[[], object]) -> float:
    times: list[float] = []
    end = time.perf_counter() + ROUND_SECONDS
    while time.perf_counter() < end or (len(times) < 3 and sum(times) < 10 * ROUND_SECONDS):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)
