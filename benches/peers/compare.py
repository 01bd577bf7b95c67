"""Times oplane beside eight other libraries, in one process."""

import argparse
import ctypes
import dataclasses
import importlib
import json
import logging
import platform
import re
import sys
from pathlib import Path

from generate import random_workloads
from results import MOST_LEAD, OURS, Result, groups, mean_ratio, ratios
from workload import read_workloads

CONTENDERS = [OURS, "aidge", "numpy", "torch", "onnxruntime", "onednn", "xnnpack", "opencv", "xla"]
BENCHES = Path(__file__).resolve().parent.parent
FILES = [BENCHES / "workloads.jsonl", BENCHES / "workloads-more.jsonl"]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--workloads", type=Path, nargs="+", default=FILES, metavar="FILE")
    add("--random", type=int, metavar="COUNT", help="run this many random cases instead")
    add("--seed", type=int, default=1, help="of the random cases")
    add("--dtypes", nargs="+", default=["f32"], help="of the random cases")
    add("--only", default="", metavar="TEXT", help="run the cases whose op/name contains this")
    add("--contenders", nargs="+", choices=CONTENDERS, default=CONTENDERS)
    add("--threads", type=int, default=1)
    add("--offset", type=int, default=0, help="bytes by which buffers miss a cache line")
    add("--json", type=Path, metavar="FILE", help="also write the times here")
    add("--why", action="store_true", help="say why a peer is missing from a case")
    return parser.parse_args()


def prepare_process(contenders: list[str]) -> None:
    if "onednn" in contenders:
        # It needs a newer C++ runtime than the system's, and the first one loaded wins.
        ctypes.CDLL(f"{sys.prefix}/onednn/lib/libstdc++.so.6", ctypes.RTLD_GLOBAL)
    # Keeping freed memory spares the peers that allocate their output a page fault per page.
    libc, m_trim_threshold, m_mmap_max = ctypes.CDLL(None), -1, -4
    libc.mallopt(m_trim_threshold, 2**31 - 1)
    libc.mallopt(m_mmap_max, 0)


def processor() -> str:
    found = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return found[1] if found else platform.machine()


def line(title: str, cells: list[float | str | None]) -> str:
    texts = (f"{cell:.2f}" if isinstance(cell, float) else cell or "-" for cell in cells)
    return f"{title:44}" + "".join(f"{text:>12}" for text in texts)


def print_result(result: Result, contenders: list[str]) -> None:
    times = [result.copy, *map(result.times.get, contenders)]
    cells: list[float | str | None] = [time and time * 1e6 for time in times]
    cells += [mean_ratio([(result.fastest_peer, time)]) for time in (result.copy, result.ours)]
    print(line(f"{result.op}/{result.name}", cells), flush=True)


def print_means(title: str, results: list[Result]) -> None:
    print("\n" + line(title, ["oplane/copy", "peer/copy", "lead", "least lead"]))
    for name, group in groups(results).items():
        leads = [(result.fastest_peer, result.ours) for result in group]
        ours = mean_ratio((result.ours, result.copy) for result in group)
        peer = mean_ratio((result.fastest_peer, result.copy) for result in group)
        lead, least = mean_ratio(leads, MOST_LEAD), min(ratios(leads), default=None)
        print(line(name, [ours, peer, lead, least]))


def main() -> None:
    args = parse_arguments()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("peers").setLevel(logging.INFO if args.why else logging.WARNING)
    prepare_process(args.contenders)
    # These load NumPy, and with it a C++ runtime.
    from case import Case
    from timing import COPY, race

    modules = {name: importlib.import_module(f"contenders.{name}") for name in args.contenders}
    print(line("microseconds", [COPY, *modules, "peer/copy", "lead"]))
    results = []
    lists = {path.name: read_workloads(path) for path in args.workloads}
    if args.random:
        lists = {"random": list(random_workloads(args.random, args.seed, args.dtypes))}
    for title, works in lists.items():
        for work in works:
            if args.only in work.id:
                times = race(Case(work, args.offset), modules, args.threads)
                results.append(Result(title, work.op, work.name, times.pop(COPY), times))
                print_result(results[-1], args.contenders)
    if not results:
        sys.exit(f"no case's op/name contains {args.only!r}")
    for file in dict.fromkeys(result.file for result in results):
        print_means(file, [result for result in results if result.file == file])
    if args.json:
        report = {
            "processor": processor(),
            "threads": args.threads,
            "offset": args.offset,
            "versions": {name: module.version() for name, module in modules.items()},
            "cases": [dataclasses.asdict(result) for result in results],
        }
        args.json.write_text(json.dumps(report, indent=1) + "\n")


if __name__ == "__main__":
    main()
