"""What is measured: the programs in GEMM_BIN or else in build/bin, and libraries in Python."""

import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
BIN = Path(os.environ.get("GEMM_BIN", HERE.parent / "build" / "bin")).resolve()
LIB = BIN.parent / "lib"
PYTHON = BIN.parent / "python"


@cache
def library(name: str) -> Any:
    """Imported on first use, so that a missing one fails only the peers that need it."""
    module = import_module(name)
    if name == "torch":
        module.set_float32_matmul_precision("highest")  # No TF32.
    return module


@contextmanager
def daemon(backend: str, data: Path | str = "") -> Iterator[str]:
    """The address of a gemmd that nobody else uses."""
    with tempfile.TemporaryDirectory() as folder:
        flags = ["--listen", f"unix:{folder}/socket", "--backend", backend, "--log-level", "error"]
        flags += [
            "--parent-pid",
            str(os.getpid()),
            "--ready-fd",
            "1",
            "--data-dir",
            str(data or f"{folder}/data"),
        ]
        with subprocess.Popen(
            [BIN / "gemmd", *flags], stdout=subprocess.PIPE, text=True
        ) as process:
            try:
                address = process.stdout.readline().strip() if process.stdout else ""
                if not address:
                    raise OSError("gemmd did not start")
                yield address
            finally:
                process.terminate()
