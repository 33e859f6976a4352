"""gemm-client run."""

import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from daemons import BACKEND, BIN, eventually, python, run
from preload import SHIM, counts, preloaded, routines

CLIENT = BIN / "gemm-client"
SEND_ALL = {"GEMM_BLAS_MIN_FLOPS": "1e4", "GEMMD_BACKEND": BACKEND}


def test_it_reports_once_over_all_children_however_they_end(daemon, tmp_path):
    (tmp_path / "work.py").write_text(
        "import numpy, os, sys\n"
        "numpy.linalg.inv(numpy.eye(50)), numpy.linalg.inv(numpy.eye(2))\n"
        "os.kill(os.getpid(), 9) if sys.argv[1:] else print('done')\n"
    )
    shell = f"{sys.executable} work.py killed; {sys.executable} work.py; exit 7"
    env = SEND_ALL | {"GEMM_BLAS_LOG": "1", "TMPDIR": str(tmp_path)}
    command = [CLIENT, "--server", daemon.address, "run", "--", "sh", "-c", shell]
    ended = run(command, env, status=7, cwd=tmp_path)
    assert (ended.stdout, counts(ended.stderr)) == ("done\n", [(2, 2)])
    line = (
        r"dgesv 2 sent, 2 kept; [\d.]+ s through gemmd; [\d.]+ s here: 2 below GEMM_BLAS_MIN_FLOPS"
    )
    assert re.fullmatch(line, ended.stderr.splitlines()[-1])
    assert [path.name for path in tmp_path.iterdir()] == ["work.py"]


@pytest.mark.usefixtures("default_address")
def test_it_starts_a_private_daemon_that_ends_with_it():
    source = "import numpy, os; numpy.linalg.inv(numpy.eye(50)); print(os.environ['GEMM_SERVER'])"
    ended = run([CLIENT, "run", *python(source)], SEND_ALL)
    assert routines(ended.stderr) == {"dgesv": (1, 0)}
    eventually(lambda: not Path(ended.stdout.strip().removeprefix("unix:")).exists())


def test_the_program_gets_its_own_arguments_input_and_environment(daemon):
    words = ["--json", "--help", "[a,b]", "", "--", "ls"]
    source = "import os, sys; print(sys.argv[1:], input(), os.environ.get('GRPC_VERBOSITY'))"
    command = [CLIENT, "run", "--server", daemon.address, *python(source), *words]
    ended = run(command, input="typed")
    assert ended.stdout == f"{words} typed None\n"
    assert "made no BLAS or LAPACK call" in ended.stderr


def test_a_signal_reaches_the_program(daemon):
    command = [CLIENT, "--server", daemon.address, "run", "sh", "-c", "echo; exec sleep 100"]
    with subprocess.Popen(command, stdout=-1, stderr=-1, text=True) as runner:
        runner.stdout.readline()
        runner.terminate()
        assert counts(runner.communicate()[1]) == [(0, 0)]
    assert runner.returncode == 128 + signal.SIGTERM


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ([], 2, "name a program"),
        (["--"], 2, "name a program"),
        (["--json", "true"], 2, "run has no --json"),
        (["no-such-program"], 127, "cannot run 'no-such-program'"),
        (["/"], 126, "cannot run '/'"),
        (["--server", "unix:/no/such", "true"], 1, "/no/such"),
    ],
)
def test_mistakes(daemon, words, status, message):
    assert message in run([CLIENT, "run", *words], {"GEMM_SERVER": daemon.address}, status).stderr


def test_another_copy_of_the_library_does_no_harm(daemon, tmp_path):
    copy = shutil.copy(SHIM, tmp_path)
    program = python("import numpy; numpy.linalg.inv(numpy.eye(50)); numpy.eye(2) @ numpy.eye(2)")
    ended = run([CLIENT, "run", *program], preloaded(daemon.address, "1e4") | {"LD_PRELOAD": copy})
    assert routines(ended.stderr) == {"dgesv": (1, 0), "dgemm": (0, 1)}
    ended = run(program, preloaded(daemon.address, "1e4") | {"LD_PRELOAD": f"{copy}:{SHIM}"})
    assert routines(ended.stderr) == {"dgesv": (1, 0), "dgemm": (0, 1)}


def test_a_relative_socket_holds_when_the_program_changes_its_folder(daemon):
    socket = Path(daemon.address.removeprefix("unix:"))
    source = "import numpy, os; os.chdir('/'); numpy.linalg.inv(numpy.eye(50))"
    command = [CLIENT, "--server", f"unix:{socket.name}", "run", *python(source)]
    assert routines(run(command, SEND_ALL, cwd=socket.parent).stderr) == {"dgesv": (1, 0)}
