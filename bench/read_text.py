#!/usr/bin/env python3
"""Times gemm-client reading CSV files, against numpy.loadtxt. Exits with 1 if a target is missed.

It needs NumPy, no GPU, and 2 GB in TMPDIR. The files are read from the page cache.
"""

import io
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

BIN = Path(os.environ.get("GEMM_BIN", Path(__file__).parents[1] / "build/bin"))
MB = 10**6
COLUMNS = 1000
BLOCK_ROWS = 500
RUNS = 5
# numpy.savetxt's default, and a spreadsheet's few digits.
FORMATS = ("%.18e", "%.4f")


@dataclass
class Reading:
    seconds: float
    peak_bytes: int


@contextmanager
def daemon(folder: Path) -> Iterator[list[str]]:
    """Gives the start of a gemm-client command that reaches it."""
    address = f"unix:{folder}/s"
    command = [str(BIN / "gemmd"), "--backend", "cpu", "--listen", address, "--data-dir", "none"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            while process.poll() is None and not (folder / "s").exists():
                time.sleep(0.01)
            yield [str(BIN / "gemm-client"), "--server", address]
        finally:
            process.terminate()


def write_table(path: Path, block: bytes, size: int) -> int:
    """Repeats the block to at least `size` bytes, and returns the matrix's size as f64."""
    count = -(-size // len(block))
    with path.open("wb") as file:
        for _ in range(count):
            file.write(block)
        os.fsync(file.fileno())
    return count * BLOCK_ROWS * COLUMNS * 8


def read(client: list[str], path: Path, last_row: str) -> Reading:
    """The whole process is timed. It reads all of the file, and sends only the last row."""
    peak = 0
    start = time.perf_counter()
    with subprocess.Popen(
        [*client, "put", f"{path}[-1:]", "@row"], stderr=subprocess.DEVNULL
    ) as process:
        while process.poll() is None:
            with suppress(OSError):
                status = Path(f"/proc/{process.pid}/status").read_text()
                peak = max(
                    peak, sum(map(int, re.findall(r"Rss(?:Anon|Shmem):\s*(\d+)", status))) * 1024
                )
            time.sleep(0.003)
    seconds = time.perf_counter() - start
    row = subprocess.run([*client, "get", "@row"], capture_output=True, text=True).stdout
    subprocess.run([*client, "rm", "@row"], check=True)
    if list(map(float, row.split(","))) != list(map(float, last_row.split(","))):
        sys.exit(f"{path.name} was misread")
    return Reading(seconds, peak)


def time_loadtxt(path: Path) -> float:
    start = time.perf_counter()
    np.loadtxt(path, delimiter=",")
    return time.perf_counter() - start


def judge(text: str, met: bool) -> bool:
    print(f"  {text}: {'met' if met else 'MISSED'}")
    return met


def measure(client: list[str], path: Path, number_format: str) -> bool:
    text = io.StringIO()
    values = np.random.default_rng(1).normal(size=(BLOCK_ROWS, COLUMNS))
    np.savetxt(text, values, fmt=number_format, delimiter=",")
    last_row = text.getvalue().splitlines()[-1]
    print(f"numbers as {number_format}")
    verdicts = []
    medians = []
    for size in (200 * MB, 2000 * MB):
        matrix = write_table(path, text.getvalue().encode(), size)
        readings = [read(client, path, last_row) for _ in range(RUNS)]
        medians.append(statistics.median(one.seconds for one in readings))
        if len(medians) == 1:
            peer = statistics.median(time_loadtxt(path) for _ in range(RUNS))
            ratio = peer / medians[0]
            line = f"{medians[0]:.2f} s against loadtxt's {peer:.2f} s, "
            line += f"{ratio:.1f} times as fast (at least 2)"
            verdicts.append(judge(f"200 MB in {line}", ratio >= 2))
        else:
            ratio = medians[1] / medians[0]
            verdicts.append(
                judge(
                    f"2 GB in {medians[1]:.2f} s, {ratio:.1f} times as long (at most 12)",
                    ratio <= 12,
                )
            )
        peak = max(one.peak_bytes for one in readings)
        limit = 2 * matrix + 100 * MB
        verdicts.append(
            judge(
                f"peak {peak // MB} MB for a matrix of {matrix // MB} MB (under {limit // MB})",
                0 < peak < limit,
            )
        )
    return all(verdicts)


def main() -> int:
    print(f"{len(os.sched_getaffinity(0))} cores, NumPy {np.__version__}, median of {RUNS}")
    with tempfile.TemporaryDirectory() as name, daemon(Path(name)) as client:
        verdicts = [measure(client, Path(name) / "table.csv", one) for one in FORMATS]
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
