"""Draws the JSON of compare.py: oplane and the fastest peer, as multiples of a copy."""

import argparse
import json
import sys
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from results import Result, groups, mean_ratio

BAR = 0.38


def draw(results: list[Result], caption: str) -> Figure:
    # Both bars of a row cover the same cases.
    rows = groups(result for result in results if result.ours and result.fastest_peer)
    if not rows["all"]:
        sys.exit("no case has times for both oplane and a peer")
    ours = [mean_ratio((r.ours, r.copy) for r in row) or 0 for row in rows.values()]
    peers = [mean_ratio((r.fastest_peer, r.copy) for r in row) or 0 for row in rows.values()]

    figure = Figure(figsize=(8, 1.5 + 0.5 * len(rows)), layout="constrained")
    axes = figure.subplots()
    series = [("oplane", ours, "#1f6feb"), ("fastest peer, case by case", peers, "#b1b8c0")]
    for side, (label, means, colour) in zip((-0.5, 0.5), series, strict=True):
        places = [row + side * BAR for row in range(len(rows))]
        bars = axes.barh(places, means, BAR, label=label, color=colour)
        axes.bar_label(bars, fmt="%.2f", padding=3, fontsize=9)
    axes.axvline(1, color="#57606a", linestyle=":", linewidth=1, label="a plain copy", zorder=0)
    axes.set_yticks(range(len(rows)), [f"{name} ({len(row)})" for name, row in rows.items()])
    axes.invert_yaxis()
    axes.margins(x=0.08)
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel(f"time as a multiple of a copy, geometric mean (lower is better)\n{caption}")
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("json", type=Path)
    parser.add_argument("chart", type=Path, help="an .svg or .png file to write")
    parser.add_argument("--file", default="workloads.jsonl", help="the workload file to show")
    args = parser.parse_args()
    report = json.loads(args.json.read_text())
    results = [Result(**case) for case in report["cases"] if case["file"] == args.file]
    threads = f"{report['threads']} thread{'s' * (report['threads'] > 1)}"
    figure = draw(results, f"{report['processor']}, {threads}")
    # The same figures give the same bytes.
    with matplotlib.rc_context({"svg.hashsalt": "oplane", "svg.fonttype": "none"}):
        figure.savefig(args.chart, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
