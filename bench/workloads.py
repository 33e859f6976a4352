"""Ordinary programs that know nothing of gemmd, for unchanged.py.

    workloads.py NAME SHRINK

It runs one of them once, and prints its seconds and a number that depends on all of its result.
"""

import sys
import time
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy
from numpy.typing import NDArray

from programs import library

Array = NDArray[Any]


class Workload(NamedTuple):
    rows: int
    cols: int
    module: str  # It is imported before the clock starts, and is the first argument of `run`.
    run: Callable[[Any, Array], Array]


def gaussian_process(sk: Any, x: Array) -> Any:
    model = sk.GaussianProcessRegressor(alpha=0.1, optimizer=None).fit(x, x[:, 0])
    return model.predict(x[::2], return_std=True)[1]


def perceptron(sk: Any, x: Array) -> Any:
    model = sk.MLPRegressor(hidden_layer_sizes=(1024, 1024), max_iter=2, random_state=0)
    with warnings.catch_warnings(action="ignore"):  # That it has not converged.
        return model.fit(x, x[:, 0] * x[:, 1]).predict(x)


def small_solves(linalg: Any, x: Array) -> Any:
    shift = 10 * numpy.eye(x.shape[1])
    starts = range(len(x) - x.shape[1])
    return numpy.array([linalg.solve(x[i : i + x.shape[1]] + shift, x[i]) for i in starts])


LARGE = {
    "matmul": Workload(8000, 8000, "numpy", lambda _, x: x @ x),
    "chain": Workload(5000, 5000, "numpy.linalg", lambda la, x: la.matrix_power(x / 70, 13)),
    "covariance": Workload(40000, 4000, "numpy", lambda np, x: np.cov(x, rowvar=False)),
    "cosine": Workload(
        16000, 2048, "sklearn.metrics.pairwise", lambda sk, x: sk.cosine_similarity(x)
    ),
    "solve": Workload(
        10000, 10000, "numpy.linalg", lambda la, x: la.solve(x, x[::-1, :8].copy() + 1)
    ),
    "inverse": Workload(6000, 6000, "numpy.linalg", lambda la, x: la.inv(x)),
    "expm": Workload(4000, 4000, "scipy.linalg", lambda la, x: la.expm(x / 10)),
    "qr": Workload(12000, 3000, "numpy.linalg", lambda la, x: la.qr(x).R),
    "ridge": Workload(
        50000,
        4000,
        "sklearn.linear_model",
        lambda sk, x: sk.Ridge().fit(x, x[:, 0] * x[:, 1]).coef_,
    ),
    "pca": Workload(
        40000,
        4000,
        "sklearn.decomposition",
        lambda sk, x: sk.PCA(svd_solver="covariance_eigh").fit(x).explained_variance_,
    ),
    "kernel-ridge": Workload(
        12000,
        512,
        "sklearn.kernel_ridge",
        lambda sk, x: sk.KernelRidge(kernel="linear").fit(x, x[:, 0] ** 2).dual_coef_,
    ),
    "gaussian-process": Workload(8000, 2, "sklearn.gaussian_process", gaussian_process),
}

# These make many small calls, and must not get slower.
SMALL = {
    "kmeans": Workload(
        20000,
        256,
        "sklearn.cluster",
        lambda sk, x: sk.KMeans(1000, init="random", max_iter=10, random_state=0).fit(x).inertia_,
    ),
    "neighbours": Workload(
        40000, 256, "sklearn.neighbors", lambda sk, x: sk.NearestNeighbors().fit(x).kneighbors(x)[0]
    ),
    "mlp": Workload(4000, 784, "sklearn.neural_network", perceptron),
    "small-solves": Workload(100000, 16, "numpy.linalg", small_solves),
}

SVD = {"svd": Workload(4096, 4096, "numpy.linalg", lambda la, x: la.svd(x).S)}


def main(name: str, shrink: str) -> None:
    rows, cols, module, run = (LARGE | SMALL | SVD)[name]
    shape = [max(extent // int(shrink), 2) for extent in (rows, cols)]
    x, imported = numpy.random.default_rng(0).standard_normal(shape), library(module)
    start = time.perf_counter()
    result = run(imported, x)
    print(time.perf_counter() - start, numpy.abs(result).mean())


if __name__ == "__main__":
    main(*sys.argv[1:])
