"""Running programs with libgemm_blas.so preloaded."""

import os
import re
import sysconfig
from pathlib import Path

from daemons import LIB, run

SHIM = LIB / "libgemm_blas.so"
MULTIARCH = Path("/usr/lib", sysconfig.get_config_var("MULTIARCH"))
NETLIB = Path(os.environ.get("GEMM_TEST_NETLIB", MULTIARCH / "blas"))
NETLIB_LAPACK = NETLIB.with_name("lapack")


def preloaded(address, threshold="0"):
    return {
        "LD_PRELOAD": str(SHIM),
        "GEMM_SERVER": address,
        "GEMM_BLAS_MIN_FLOPS": threshold,
        "GEMM_BLAS_LOG": "1",
    }


def with_netlib():
    folders = [NETLIB, NETLIB_LAPACK, os.environ.get("LD_LIBRARY_PATH")]
    return {"LD_LIBRARY_PATH": os.pathsep.join(map(str, filter(None, folders)))}


def counts(stderr):
    """The calls that were sent and kept, for each report."""
    return [tuple(map(int, pair)) for pair in re.findall(r"(\d+) calls sent, (\d+) kept", stderr)]


def routines(stderr):
    """The same for each routine."""
    lines = re.findall(r"(?m)^(\w+) (\d+) sent, (\d+) kept", stderr)
    return {name: (int(sent), int(kept)) for name, sent, kept in lines}


def warnings_in(stderr):
    return [line for line in stderr.splitlines() if not re.search(r"\d+ (calls )?sent, ", line)]


def compiled(source, output, *flags, library=None):
    linked = [library, f"-Wl,-rpath,{library.parent}"] if library else []
    source = Path(__file__).with_name("blas") / source
    run(["cc", "-Wall", "-Werror", source, "-o", output, *flags, *linked, "-lm"])
    return output
