"""Daemons for the tests in Python, and programs that can meet no other."""

import json
import os
import shutil
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

import gemm_client

ROOT = Path(__file__).resolve().parents[2]
BIN = Path(os.environ.get("GEMM_BIN", ROOT / "build" / "bin")).resolve()
LIB = BIN.parent / "lib"
BACKEND = "cuda" if os.environ.get("GEMM_TEST_REQUIRE_GPU") else "cpu"


class Daemon:
    """A gemmd that ends with this process."""

    def __init__(self, address, *flags, env=None):
        read, write = os.pipe()
        own = ["--parent-pid", str(os.getpid()), "--ready-fd", str(write), "--log-level", "error"]
        self.process = subprocess.Popen(
            [BIN / "gemmd", "--listen", address, *own, *flags],
            pass_fds=[write],
            env=os.environ | {"GEMMD_BACKEND": BACKEND} | (env or {}),
        )
        os.close(write)
        with os.fdopen(read) as ready:
            self.address = ready.readline().strip()
        assert self.address

    def client(self, **options):
        return gemm_client.Client(self.address, **options)

    def send(self, number):
        self.process.send_signal(number)
        if number == signal.SIGSTOP:  # Its threads may still answer a call until all have stopped.
            os.waitid(os.P_PID, self.process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)

    def kill(self):
        self.send(signal.SIGKILL)
        self.process.wait()

    def cli(self, *arguments):
        return run([BIN / "gemm-client", "--server", self.address, *arguments]).stdout

    def info(self):
        return json.loads(self.cli("--json", "info"))


def run(command, env=None, status=0, timeout=200, **options):
    ended = subprocess.run(
        command,
        env=os.environ | (env or {}),
        capture_output=True,
        text=True,
        timeout=timeout,
        **options,
    )
    assert ended.returncode == status, ended.stdout + ended.stderr
    return ended


def needs(program):
    """A GPU host may lack it, but a run on the CPU must have it."""
    if BACKEND == "cuda" and not shutil.which(program):
        pytest.skip(f"{program} is not installed")


def python(source):
    return [sys.executable, "-c", textwrap.dedent(source)]


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
