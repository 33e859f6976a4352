#!/usr/bin/env python3
"""Times the data folder: a named Put, the start of a daemon, and products on a named matrix.

Each figure is a median, and the two sides of a ratio take turns. It exits with 1 if a target is
missed. The folders are made in TMPDIR, which needs 22 GiB.
"""

import argparse
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy

from programs import PYTHON, daemon

sys.path.insert(0, str(PYTHON))
import gemm_client

Timer = Callable[[], float]


def timed(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def medians(timers: list[Timer], rounds: int) -> list[float]:
    times = [[timer() for timer in timers] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*times, strict=True)]


def report(work: str, ours: float, theirs: float, most: float) -> bool:
    verdict = "met" if ours <= most else "MISSED"
    print(f"{work:58} {ours * 1e3:9.3f} ms {theirs * 1e3:9.3f} ms {ours / theirs:5.2f}x  {verdict}")
    return ours <= most


def put(backend: str, folder: Path) -> bool:
    array = numpy.random.default_rng(0).random((2**14, 2**13))

    def write() -> None:
        with (folder / "plain").open("wb", buffering=0) as file:
            file.write(array.data)
            os.fsync(file.fileno())

    with daemon(backend, folder / "put") as address, gemm_client.Client(address) as client:

        def afresh(call: Callable[[], object]) -> float:
            client.delete("w")
            (folder / "plain").unlink(missing_ok=True)
            time.sleep(0.5)  # The daemon frees a file's blocks later.
            os.sync()
            return timed(call)

        ours, plain = medians(
            [partial(afresh, partial(client.put, array, "w")), partial(afresh, write)], 5
        )
        afresh(lambda: None)
    return report("named Put of 1 GiB, against a write and a sync", ours, plain, 1.3 * plain)


def start(backend: str, folder: Path, count: int, elements: int) -> bool:
    array = numpy.ones(elements)
    with daemon(backend, folder / "full") as address, gemm_client.Client(address) as client:
        for number in range(count):
            client.put(array, f"w{number}")

    def until_ready(data: Path) -> float:
        begun = time.perf_counter()
        with daemon(backend, data) as address, gemm_client.Client(address) as client:
            client.info()
            return time.perf_counter() - begun

    full, empty = medians([partial(until_ready, folder / name) for name in ("full", "empty")], 3)
    work = f"start with {count} names ({count * array.nbytes / 2**30:.0f} GiB), against none"
    return report(work, full, empty, empty + 1)


def products(backend: str, folder: Path) -> bool:
    met, random = True, numpy.random.default_rng(0)
    with daemon(backend, folder / "products") as lasting, daemon(backend, "none") as in_memory:
        for rows, size in ((1, 64), (1, 4096), (256, 4096)):
            a, w = (random.random((n, size), "float32") for n in (rows, size))
            timers: list[Timer] = []
            for client in map(gemm_client.Client, (lasting, in_memory)):
                product = partial(client.matmul, a, client.put(w, "w"), out=a.copy())
                product()
                timers.append(partial(timed, product))
            ours, theirs = medians(timers, 2000 if size == 64 else 50)
            work = f"f32 {rows} x {size} times a name, against --data-dir none"
            met &= report(work, ours, theirs, 1.1 * theirs)
    return met


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", choices=("cuda", "cpu"), default="cuda")
    backend = parser.parse_args().backend
    os.environ["GEMMD_DISK"] = "21GiB"
    parts: list[Callable[[str, Path], bool]] = [put, products]
    parts += [partial(start, count=10_000, elements=16), partial(start, count=20, elements=2**27)]
    met = True
    for part in parts:
        with tempfile.TemporaryDirectory() as folder:
            met &= part(backend, Path(folder))
    sys.exit(int(not met))


if __name__ == "__main__":
    main()
