#!/usr/bin/env python3
"""Times unchanged programs under `gemm-client run` and without it, and checks their results.

It runs the programs in GEMM_BIN, or else in build/bin. The daemon is new, and no speeds are kept
from earlier runs, so the first programs pay for measuring those. It exits with 1 if results differ,
or if a run on the GPU at full size misses a target.
"""

import argparse
import math
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator

from programs import BIN, HERE, daemon
from workloads import LARGE, SMALL, SVD

# The least that each ratio must be.
MEAN_TARGET, WORST_TARGET, SVD_TARGET = 2.7, 0.95, 4.0
CALL_TARGETS = {
    "dsyrk": 2.5,
    "dtrsm": 2.5,
    "dpotrf": 2.5,
    "inversion": 2.5,
    "dgesv": 1.2,
    "dsyevd": 1.2,
}
SMALL_RUNS = 4


class Bench:
    def __init__(self, address: str, shrink: int, verbose: bool) -> None:
        self._runner = [str(BIN / "gemm-client"), "--server", address, "run", "--"]
        self._shrink, self._verbose = shrink, verbose

    def _lines(self, through_gemmd: bool, script: str, *arguments: object) -> list[list[str]]:
        command = [sys.executable, str(HERE / script), *map(str, arguments)]
        ended = subprocess.run(
            [*(self._runner if through_gemmd else []), *command], capture_output=True, text=True
        )
        if ended.returncode != 0:
            sys.exit(ended.stderr)
        if self._verbose:
            print(ended.stderr, end="")
        return [line.split() for line in ended.stdout.splitlines()]

    def workload(self, name: str) -> float:
        """The small ones take turns, and the best run of each side counts."""
        runs = [
            [self._lines(aided, "workloads.py", name, self._shrink)[0] for aided in (False, True)]
            for _ in range(SMALL_RUNS if name in SMALL else 1)
        ]
        alone, aided = (
            min(side, key=lambda run: float(run[0])) for side in zip(*runs, strict=True)
        )
        return compare(name, "alone", alone, aided)

    def calls(self) -> Iterator[tuple[str, float, float]]:
        n = 8192 // self._shrink
        theirs = self._lines(False, "routine_calls.py", "torch", n)
        ours = self._lines(True, "routine_calls.py", "scipy", n)
        for (name, *peer), (_, *own) in zip(theirs, ours, strict=True):
            yield name, compare(f"{name} {n}", "PyTorch", peer, own), CALL_TARGETS[name]


def compare(name: str, peer: str, theirs: list[str], ours: list[str]) -> float:
    (before, expected), (after, found) = map(float, theirs), map(float, ours)
    print(
        f"{name:17} {peer} {before:7.3f} s, gemmd {after:7.3f} s: {before / after:5.2f}x",
        flush=True,
    )
    if not math.isclose(found, expected, rel_tol=1e-7):
        sys.exit(f"{name}: the result is {found}, but should be {expected}")
    return before / after


def measure(bench: Bench, parts: list[str]) -> Iterator[tuple[str, float, float]]:
    """Each thing that has a target, its ratio, and the target."""
    if "large" in parts:
        ratios = [bench.workload(name) for name in LARGE]
        yield "the geometric mean of the large", statistics.geometric_mean(ratios), MEAN_TARGET
        yield "the worst of the large", min(ratios), WORST_TARGET
    if "small" in parts:
        yield "the worst of the small", min(map(bench.workload, SMALL)), WORST_TARGET
    if "svd" in parts:
        yield "svd", min(map(bench.workload, SVD)), SVD_TARGET
    if "calls" in parts:
        yield from bench.calls()


def main() -> int:
    parts = ["large", "small", "svd", "calls"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--backend", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--shrink", type=int, default=1, help="divide every extent by this")
    parser.add_argument("--verbose", action="store_true", help="show which calls were sent")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as cache, daemon(given.backend) as address:
        os.environ["XDG_CACHE_HOME"] = cache
        rows = list(measure(Bench(address, given.shrink, given.verbose), given.parts))
    judged = given.backend == "cuda" and given.shrink == 1
    for name, ratio, target in rows:
        print(f"{name}: {ratio:.2f}x", f"MISSES {target}x" if judged and ratio < target else "")
    return int(judged and any(ratio < target for _, ratio, target in rows))


if __name__ == "__main__":
    sys.exit(main())
