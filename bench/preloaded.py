"""Times an unchanged C program with a BLAS preloaded, for compare.py. It takes what `measure` does.

NVBLAS is libnvblas.so.13 where the loader finds it, or the file that GEMM_BENCH_NVBLAS names.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from itertools import product
from pathlib import Path

from problems import Problem
from programs import BIN, LIB, daemon
from rows import Record, timing

PROCESSES = 3


def run_caller(arguments: list[str], env: dict[str, str]) -> tuple[list[float], str]:
    """The time of each call, and what the program wrote to standard error."""
    command = [str(BIN / "dgemm_caller"), *arguments]
    ended = subprocess.run(command, env=os.environ | env, capture_output=True, text=True)
    if ended.returncode != 0 or "cannot be preloaded" in ended.stderr:
        raise OSError(ended.stderr.strip())
    return list(map(float, ended.stdout.split())), ended.stderr


def run_with_shim(arguments: list[str], backend: str) -> list[float]:
    """The program is the first client of a daemon that is ready."""
    with daemon(backend) as address:
        env = {"LD_PRELOAD": str(LIB / "libgemm_blas.so"), "GEMM_SERVER": address}
        times, log = run_caller(arguments, env | {"GEMM_BLAS_MIN_FLOPS": "0", "GEMM_BLAS_LOG": "1"})
    if not re.search(rf"\b{len(times)} calls sent, 0 kept", log):
        raise OSError(f"not all calls were sent: {log}")
    return times


def time_shim(n: str, seconds: str, backend: str) -> Iterator[Record]:
    first, *warm = run_with_shim([n, seconds], backend)
    yield timing(first, warm)


def time_shim_once(n: str, _seconds: str, backend: str) -> Iterator[Record]:
    times = [run_with_shim([n], backend)[0] for _ in range(PROCESSES)]
    yield timing(times[0], times)


def time_nvblas(n: str, seconds: str, _backend: str) -> Iterator[Record]:
    linked = subprocess.check_output(["ldd", BIN / "dgemm_caller"], text=True)
    (host_blas,) = re.findall(r"=> (\S*libopenblas\S*)", linked)
    for tile, pinning in product((2048, 4096, 8192), (False, True)):
        with tempfile.TemporaryDirectory() as folder:
            settings, log = Path(folder, "nvblas.conf"), Path(folder, "log")
            lines = [f"NVBLAS_CPU_BLAS_LIB {host_blas}", "NVBLAS_GPU_LIST 0"]
            lines += [
                f"NVBLAS_LOGFILE {log}",
                "NVBLAS_TRACE_LOG_ENABLED",
                f"NVBLAS_TILE_DIM {tile}",
            ]
            lines += ["NVBLAS_AUTOPIN_MEM_ENABLED"] if pinning else []
            settings.write_text("\n".join(lines) + "\n")
            library = os.environ.get("GEMM_BENCH_NVBLAS", "libnvblas.so.13")
            env = {"LD_PRELOAD": library, "NVBLAS_CONFIG_FILE": str(settings)}
            times, _ = run_caller([n, seconds], env)
            if log.read_text().count("dgemm[gpu]") != len(times):
                raise OSError(f"NVBLAS did not use the GPU for all calls: {log.read_text()[-300:]}")
        yield timing(times[0], times[1:]) | {
            "setting": f"tiles of {tile}{', pinning' if pinning else ''}"
        }


def main(backend: str, duration: str, names: str, *lines: str) -> None:
    subjects = {
        "preloaded-gemmd": time_shim,
        "preloaded-gemmd-once": time_shim_once,
        "preloaded-nvblas": time_nvblas,
    }
    for problem, name in product(map(Problem.parse, lines), names.split(",")):
        for record in subjects[name](str(problem.n), duration[:-1], backend):
            print(json.dumps({"subject": name, "problem": problem.name} | record), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
