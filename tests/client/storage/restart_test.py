"""What a user finds after the daemon has gone."""

import json
import os
import signal
import socket
import stat
import subprocess
from pathlib import Path

import numpy
import pytest

import gemm_client
from daemons import BACKEND, BIN, python, run

CLIENT = BIN / "gemm-client"
PRIVATE = {"GEMMD_BACKEND": BACKEND}
W = numpy.arange(12.0).reshape(3, 4)


def restart(start, daemon, *flags):
    daemon.kill()
    return start(*flags, address=daemon.address)


def test_a_name_keeps_its_values_type_axes_and_sharing(start):
    arrays = {
        "scalar": numpy.float32(3),
        "vector": numpy.arange(5, dtype="int8"),
        "columns": numpy.asfortranarray(W * 1j),
        "batch": numpy.arange(120, dtype="float16").reshape(2, 3, 4, 5),
        "empty": numpy.zeros((0, 3), "int64"),
        "large": numpy.random.default_rng(0).random((1500, 1500)),
    }
    daemon = start()
    for name, array in arrays.items():
        daemon.client().put(array, name, shared=name in ("vector", "empty"))
    listed = daemon.cli("--json", "ls")
    daemon = restart(start, daemon)
    assert daemon.cli("--json", "ls") == listed
    for name, array in arrays.items():
        numpy.testing.assert_array_equal(
            numpy.asarray(daemon.client().matrix(name)), array, strict=True
        )
    large = daemon.client().matrix("large")
    numpy.testing.assert_allclose(large[:7] @ large, arrays["large"][:7] @ arrays["large"], 1e-12)


@pytest.mark.parametrize("address", [None, "127.0.0.1:0"])
def test_handles_carry_on_while_their_version_has_the_name(start, tmp_path, address):
    daemon = start("--data-dir", tmp_path, address=address)
    client = daemon.client()
    outdated, put, unnamed = client.put(-W, "w"), client.put(W, "w"), client.put(W)
    found, made = client.matrix("w"), client.matmul(put, W.T, keep="made")
    submitted = client.submit(W.T, put, keep="submitted").result()
    grown = [client.put(W, "grown"), client.append("grown", W)][1]
    restart(start, daemon, "--data-dir", tmp_path)
    assert numpy.array_equal(put @ W.T, W @ W.T)
    assert numpy.array_equal(found[1:].T, W[1:].T)
    assert numpy.array_equal(made, W @ W.T)
    assert numpy.array_equal(submitted, W.T @ W)
    assert numpy.array_equal(grown, numpy.vstack([W, W]))
    for gone in (outdated, unnamed):
        with pytest.raises(gemm_client.NotFoundError, match="restarted"):
            numpy.asarray(gone)
    client.put(2 * W, "w")
    for handle in (put, found):
        assert numpy.array_equal(handle, W)


def test_a_submitted_job_can_be_collected(start):
    daemon = start()
    arguments = ("submit", "[1 2]", "[3; 4]", "--request-id", "r")
    jobs = [daemon.cli(*arguments[:count]).strip() for count in (3, 5)]
    for job in jobs:
        assert daemon.cli("wait", job).split() == ["11"]
    daemon.send(signal.SIGTERM)
    assert daemon.process.wait() == 0
    daemon = start(address=daemon.address)
    assert [job["id"] for job in json.loads(daemon.cli("--json", "jobs"))["jobs"]] == jobs
    for job in jobs:
        assert daemon.cli("wait", job).split() == ["11"]
        assert daemon.cli("multiply", f"job:{job}", "[2]").split() == ["22"]
    assert daemon.cli(*arguments).strip() == jobs[1]


def test_a_job_keeps_its_time_to_live_under_a_daemon_with_a_shorter_one(start):
    daemon = start()
    job = daemon.cli("submit", "[1 2]", "[3; 4]").strip()
    daemon.cli("wait", job)
    daemon = restart(start, daemon, "--result-ttl", "1ms")
    assert daemon.cli("wait", job) == "11\n"


def test_without_a_data_folder_names_go_with_the_daemon(start, default_address):
    daemon = start("--data-dir", "none")
    daemon.client().put(W, "w")
    assert daemon.info()["disk"] is None
    with pytest.raises(gemm_client.NotFoundError):
        restart(start, daemon, "--data-dir", "none").client().matrix("w")
    assert not Path(os.environ["XDG_STATE_HOME"]).exists()


def test_each_address_has_a_folder_that_only_the_user_can_read(start, default_address):
    daemons = [start(), start(), start(address="127.0.0.1:0"), start(address="127.0.0.1:0")]
    for number, daemon in enumerate(daemons):
        daemon.client().put([number], "w")
    assert [int(daemon.cli("get", "@w")) for daemon in daemons] == [0, 1, 2, 3]
    state = Path(os.environ["XDG_STATE_HOME"])
    assert len(list((state / "gemmd" / socket.gethostname()).iterdir())) == 4
    assert not any(stat.S_IMODE(path.stat().st_mode) & 0o077 for path in state.rglob("*"))


def test_a_private_daemons_name_is_there_for_whoever_comes_next(start, default_address):
    run(python("import gemm_client; gemm_client.Client().put([[1, 2]], 'w')"), PRIVATE)
    source = "import gemm_client; print(int((gemm_client.Client().matrix('w') @ [3, 4])[0]))"
    assert run(python(source), PRIVATE).stdout == "11\n"
    assert "@w" in run([CLIENT, "ls"], PRIVATE).stdout
    assert run([CLIENT, "get", "@w"], PRIVATE).stdout == "1,2\n"
    run([CLIENT, "multiply", "[3]", "@w", "-o", "@v"], PRIVATE)
    run([CLIENT, "rm", "@w"], PRIVATE)
    lasting = start(address=default_address)
    assert "@w" not in lasting.cli("ls")
    assert lasting.cli("get", "@v") == "3,6\n"


def test_private_daemons_that_run_at_once_all_store_names(default_address):
    source = """
        import sys, numpy, gemm_client
        client, number = gemm_client.Client(), int(sys.argv[1])
        own = client.put([[number]], "common")
        client.put([[number]], f"own{number}")
        if number == 0:
            client.put([[-1]], "rows")
        print(flush=True)
        sys.stdin.readline()
        for _ in range(5):
            client.append("rows", [[number]])
        assert numpy.asarray(own @ [[2]]) == 2 * number
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "env": os.environ | PRIVATE}
    scripts = [subprocess.Popen([*python(source), str(i)], **pipes) for i in range(3)]
    for script in scripts:
        assert script.stdout.readline()
    for script in scripts:
        script.stdin.close()
    assert [script.wait() for script in scripts] == [0, 0, 0]
    assert run([CLIENT, "ls"], PRIVATE).stdout.count("@own") == 3
    rows = run([CLIENT, "get", "@rows"], PRIVATE).stdout.split()
    assert sorted(map(int, rows)) == [-1, *[0] * 5, *[1] * 5, *[2] * 5]
