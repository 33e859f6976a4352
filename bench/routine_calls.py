"""Single f64 routines from and to host arrays, for unchanged.py.

    routine_calls.py scipy|torch N

For each it prints its name, the median seconds of a warm call, and a number that depends on all of
its result. SciPy's wrappers call the Fortran routine on the array itself.
"""

import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy

from programs import library

RUNS = 3
RIGHT_HAND_SIDES = 8

Calls = dict[str, Callable[[Any, Any], Any]]


def through_scipy(n: int) -> Calls:
    blas, lapack = library("scipy.linalg.blas"), library("scipy.linalg.lapack")
    return {
        "dsyrk": lambda a, b: blas.dsyrk(1, a, c=b, lower=True, overwrite_c=True),
        "dtrsm": lambda a, b: blas.dtrsm(1, a, b, lower=True, overwrite_b=True),
        "dpotrf": lambda a, _: lapack.dpotrf(a, lower=True, clean=False, overwrite_a=True)[0],
        "inversion": lambda a, _: lapack.dgetri(
            *lapack.dgetrf(a, overwrite_a=True)[:2], lwork=64 * n, overwrite_lu=True
        )[0],
        "dgesv": lambda a, b: lapack.dgesv(a, b[:, :RIGHT_HAND_SIDES], True, True)[2],
        "dsyevd": lambda a, _: lapack.dsyevd(a, lower=True, overwrite_a=True)[0][:, None],
    }


def through_torch(_n: int) -> Calls:
    torch = library("torch")

    def up(array: Any) -> Any:
        return torch.from_numpy(array).cuda()

    def down(*tensors: Any) -> Any:
        return [tensor.cpu().numpy() for tensor in tensors][0]  # noqa: RUF015 (All come down.)

    return {
        "dsyrk": lambda a, _: down((x := up(a)) @ x.T),
        "dtrsm": lambda a, b: down(torch.linalg.solve_triangular(up(a), up(b), upper=False)),
        "dpotrf": lambda a, _: down(torch.linalg.cholesky(up(a))),
        "inversion": lambda a, _: down(torch.linalg.inv(up(a))),
        "dgesv": lambda a, b: down(torch.linalg.solve(up(a), up(b[:, :RIGHT_HAND_SIDES]))),
        "dsyevd": lambda a, _: down(*torch.linalg.eigh(up(a)))[:, None],
    }


def main(subject: str, edge: str) -> None:
    n = int(edge)
    x = numpy.random.default_rng(0).standard_normal((n, n))
    given = (x + x.T + 4 * n**0.5 * numpy.eye(n)).T, x.T  # The first is positive definite.
    a, b = (numpy.empty_like(one) for one in given)
    for name, call in {"scipy": through_scipy, "torch": through_torch}[subject](n).items():
        seconds = []
        for _ in range(1 + RUNS):
            a[...], b[...] = given
            result: Any = None  # Freeing the last one is not timed.
            start = time.perf_counter()
            result = call(a, b)
            seconds.append(time.perf_counter() - start)
        check = numpy.abs(numpy.tril(result)).sum()
        print(name, statistics.median(seconds[1:]), check)


if __name__ == "__main__":
    main(*sys.argv[1:])
