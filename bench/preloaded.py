"""Times an unchanged C program with a BLAS preloaded, for compare.py. It takes what `measure` does.

NVBLAS is libnvblas.so.13 where the loader finds it, or the file that GEMM_BENCH_NVBLAS names.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from itertools import product
from pathlib import Path

from problems import Problem
from programs import BIN, LIB, daemon
from rows import Record, timing

Caller = Callable[[dict[str, str]], tuple[Record, str]]


def caller(problem: Problem, seconds: str) -> Caller:
    def call(env: dict[str, str]) -> tuple[Record, str]:
        command = [str(BIN / "dgemm_caller"), str(problem.n), seconds]
        ended = subprocess.run(command, env=os.environ | env, capture_output=True, text=True)
        if ended.returncode != 0 or "cannot be preloaded" in ended.stderr:
            raise OSError(ended.stderr.strip())
        first, *warm = map(float, ended.stdout.split())
        return timing(first, warm), ended.stderr

    return call


def time_shim(call: Caller, backend: str) -> Iterator[Record]:
    with daemon(backend) as address:
        env = {"LD_PRELOAD": str(LIB / "libgemm_blas.so"), "GEMM_SERVER": address}
        record, log = call(env | {"GEMM_BLAS_MIN_FLOPS": "0", "GEMM_BLAS_LOG": "1"})
    if f"{record['runs'] + 1} calls sent, 0 kept" not in log:
        raise OSError(f"not all calls were sent: {log}")
    yield record


def time_nvblas(call: Caller, _backend: str) -> Iterator[Record]:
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
            record, _ = call({"LD_PRELOAD": library, "NVBLAS_CONFIG_FILE": str(settings)})
            if log.read_text().count("dgemm[gpu]") != record["runs"] + 1:
                raise OSError(f"NVBLAS did not use the GPU for all calls: {log.read_text()[-300:]}")
        yield record | {"setting": f"tiles of {tile}{', pinning' if pinning else ''}"}


def main(backend: str, duration: str, names: str, *lines: str) -> None:
    subjects = {"preloaded-gemmd": time_shim, "preloaded-nvblas": time_nvblas}
    for problem, name in product(map(Problem.parse, lines), names.split(",")):
        for record in subjects[name](caller(problem, duration[:-1]), backend):
            print(json.dumps({"subject": name, "problem": problem.name} | record), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
