#!/usr/bin/env python3
"""Draws the sweep over sizes in a report of compare.py."""

import argparse
import json
from pathlib import Path

from matplotlib import rcParams
from matplotlib.figure import Figure

from parts import SWEEP
from rows import NotMeasuredError, Results

LINES = {
    "gemmd": ("gemmd, from another process", "#0072b2", "o"),
    "torch": ("PyTorch on the same GPU, in-process", "#d55e00", "s"),
    "numpy": ("NumPy on the CPU", "#666666", "^"),
}


def draw(results: Results, title: str) -> Figure:
    sizes = [problem.n for problem in SWEEP]
    times = {subject: [results.ms(subject, problem) for problem in SWEEP] for subject in LINES}
    figure = Figure(figsize=(10, 4.2), layout="constrained")
    figure.suptitle(title)
    absolute, relative = figure.subplots(1, 2)
    for subject, (label, color, marker) in LINES.items():
        absolute.plot(sizes, times[subject], color=color, marker=marker, label=label)
        if subject != "gemmd":
            speeds = [peer / own for peer, own in zip(times[subject], times["gemmd"], strict=True)]
            relative.plot(sizes, speeds, color=color, marker=marker, label=f"over {label}")
    relative.axhline(1, color=LINES["gemmd"][1], linestyle="--", linewidth=1)
    absolute.set_ylabel("milliseconds (lower is better)")
    relative.set_ylabel("gemmd's speed (above 1, it wins)")
    for axes in (absolute, relative):
        axes.set(xscale="log", yscale="log", xlabel="n")
        axes.set_xticks(sizes, map(str, sizes))
        axes.yaxis.set_major_formatter("{x:g}")
        axes.minorticks_off()
        axes.grid(alpha=0.3)
        axes.legend()
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("report", type=Path, help="as compare.py --out wrote it")
    parser.add_argument("picture", type=Path, help="an .svg or .png file")
    arguments = parser.parse_args()
    report = json.loads(arguments.report.read_text())
    if report["backend"] != "cuda" or report["shrink"] != 1:
        parser.error("the report is not of a run on the GPU at full size")
    hardware = report["hardware"]
    title = f"f32 n x n, host array to host array: {hardware['gpu']}, {hardware['cores']} cores"
    rcParams["svg.fonttype"] = "none"
    try:
        draw(Results(report["measurements"]), title).savefig(arguments.picture, dpi=150)
    except NotMeasuredError as error:
        parser.error(f"the report has no whole sweep: {error}")


if __name__ == "__main__":
    main()
