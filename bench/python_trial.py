"""Random operands in NumPy arrays, with the check and the rule for timing of measure/trial.h."""

import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any

import numpy

from problems import Problem
from rows import Record, timing

Array = Any

LEAST_RUNS = 5
SPOTS = 128
TYPES = {"f32": "float32", "f64": "float64", "i32": "int32"}


def random_matrix(rows: int, cols: int, dtype: str, seed: int) -> Array:
    """Uniform in [-1, 1), or over all of an integer type."""
    matrix = numpy.empty((rows, cols), TYPES[dtype])

    def fill(index: int, part: Array) -> None:
        random = numpy.random.default_rng([seed, index])
        if dtype == "i32":
            part[...] = random.integers(-(2**31), 2**31, part.shape, part.dtype)
        else:
            random.random(dtype=part.dtype, out=part)
            part *= 2
            part -= 1

    parts = numpy.array_split(matrix, 64)
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        list(threads.map(fill, range(len(parts)), parts))
    return matrix


def milliseconds(body: Callable[[], object]) -> float:
    start = time.perf_counter()
    body()
    return (time.perf_counter() - start) * 1000


class Trial:
    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.seconds = 0.0  # How long to go on, once there are enough runs.
        self.a = random_matrix(problem.m, problem.k, problem.dtype, 1)
        self.b = random_matrix(problem.k, problem.n, problem.dtype, 2)
        random = numpy.random.default_rng(4)
        self.spots = (
            random.integers(problem.m, size=SPOTS),
            random.integers(problem.n, size=SPOTS),
        )
        rows, cols = self.a[self.spots[0]], self.b[:, self.spots[1]].T
        if problem.dtype == "i32":
            self.expected = (rows * cols).sum(axis=1, dtype="int32").astype("int64")
            self.tolerance = 0
        else:
            terms = rows.astype(numpy.longdouble) * cols
            self.expected = terms.sum(axis=1)
            norm = numpy.sqrt((terms * terms).sum(axis=1))
            roundoff = numpy.finfo(self.a.dtype).eps / 2
            self.tolerance = roundoff * (
                12 * problem.k**0.5 * norm + 4 * (abs(self.expected) + norm)
            )

    @cached_property
    def out(self) -> Array:
        """An array to keep results in. Its pages are touched."""
        return random_matrix(self.problem.m, self.problem.n, self.problem.dtype, 3)

    def check_spots(self, found: Array) -> None:
        wrong = numpy.count_nonzero(~(abs(found - self.expected) <= self.tolerance))
        if wrong:
            raise ArithmeticError(f"the result is wrong in {wrong} of {SPOTS} elements")

    def time_into(self, out: Array, body: Callable[[], object]) -> Record:
        """Times a product that is to end up in the host array `out`."""

        def run() -> float:
            out[self.spots] = numpy.nan
            elapsed = milliseconds(body)
            self.check_spots(out[self.spots])
            return elapsed

        return self.repeat(run)

    def time_new(self, body: Callable[[], Array], least_runs: int = LEAST_RUNS) -> Record:
        """Times a product that returns a new host array. Each is dropped before the next call."""

        def run() -> float:
            results = []
            elapsed = milliseconds(lambda: results.append(body()))
            self.check_spots(results[0][self.spots])
            results[0][self.spots] = numpy.nan  # The next result may get the same memory.
            return elapsed

        return self.repeat(run, least_runs)

    def repeat(self, run: Callable[[], float], least_runs: int = LEAST_RUNS) -> Record:
        first = run()
        warm: list[float] = []
        end = time.monotonic() + self.seconds
        while len(warm) < least_runs or time.monotonic() < end:
            warm.append(run())
        return timing(first, warm)
