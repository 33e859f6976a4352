"""The data folder: its format, its backup, and its failures."""

import json
import os
import re
import resource
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy
import pytest

import gemm_client
from daemons import BIN, ROOT, Daemon, run

W = numpy.arange(12.0).reshape(3, 4)


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def gemmd(folder, *flags, status):
    listen = ["--listen", "127.0.0.1:0", "--backend", "cpu"]
    return run([BIN / "gemmd", *listen, "--data-dir", folder, *flags], status=status)


def test_format_1_opens_whole(start, tmp_path):
    folder = shutil.copytree(ROOT / "tests/server/data/format-1", tmp_path / "data")
    tokens = {"alice": "alice-0123456789abcdef", "bob": "bob-0123456789abcdef"}
    (tmp_path / "tokens").write_text("".join(f"{name} {token}\n" for name, token in tokens.items()))
    daemon = start("--data-dir", folder, "--tokens", tmp_path / "tokens")
    alice, bob = (daemon.client(token=token) for token in tokens.values())
    expected = {
        "batch": numpy.arange(24, dtype="int8").reshape(2, 1, 3, 4),
        "columns": (W + 1j).astype("complex64"),
        "empty": numpy.zeros((0, 2), "float16"),
        "product": W @ W.T,
        "scalar": numpy.int64(-7),
        "shared": W,
        "vector": numpy.arange(3, dtype="float32"),
    }
    for name, array in expected.items():
        numpy.testing.assert_array_equal(numpy.asarray(alice.matrix(name)), array, strict=True)
    assert numpy.array_equal(bob.matrix("alice/shared"), W)
    assert numpy.array_equal(bob.matrix("vector"), [5])
    with pytest.raises(gemm_client.NotFoundError):
        bob.matrix("alice/vector")

    (tmp_path / "alice").write_text(tokens["alice"])

    def cli(*arguments):
        command = [BIN / "gemm-client", "--server", daemon.address, *arguments]
        return run(command, {"GEMM_TOKEN_FILE": str(tmp_path / "alice")}).stdout

    names = {matrix["name"] for matrix in json.loads(cli("--json", "ls"))["matrices"]}
    assert names == {*expected, "bf16"}
    assert cli("get", "@bf16") == "1.5,-2\n"
    jobs = json.loads(cli("--json", "jobs"))["jobs"]
    assert [job["state"] for job in jobs] == ["succeeded", "cancelled", "failed"]
    assert cli("wait", jobs[0]["id"]).split() == ["11"]
    assert cli("submit", "[1 2]", "[3; 4]", "--request-id", "r").strip() == jobs[0]["id"]


def test_a_matrix_is_a_file_that_numpy_reads(start, tmp_path):
    start("--data-dir", tmp_path).client().put(numpy.asfortranarray(W), "w")
    (file,) = (tmp_path / "matrices").iterdir()
    assert numpy.array_equal(numpy.load(file), W)


def test_a_newer_format_is_refused_untouched(tmp_path):
    folder = shutil.copytree(ROOT / "tests/server/data/format-1", tmp_path / "data")
    (folder / "FORMAT").write_text("gemmd data folder, format 2\n")
    before = contents(folder)
    for flags in ([], ["--check"]):
        assert "format 2, which is newer" in gemmd(folder, *flags, status=1).stderr
    assert contents(folder) == before


def test_a_second_daemon_is_refused_but_a_check_is_not(start, tmp_path):
    client = start("--data-dir", tmp_path).client()
    client.put(W, "w")
    assert "in use by another gemmd" in gemmd(tmp_path, status=1).stderr
    assert "the configuration is good" in gemmd(tmp_path, "--check", status=0).stdout
    assert numpy.array_equal(client.matrix("w"), W)


def test_a_check_finds_mistakes_and_makes_nothing(tmp_path):
    gemmd(tmp_path / "new", "--check", status=0)
    assert not contents(tmp_path)
    (tmp_path / "file").touch()
    assert "/file" in gemmd(tmp_path / "file/data", "--check", status=1).stderr
    assert "--disk" in gemmd(tmp_path, "--check", "--disk", "lots", status=2).stderr
    assert "/none" in gemmd(tmp_path, "--check", "--tokens", tmp_path / "none", status=2).stderr


def test_with_no_usable_folder_it_multiplies_and_says_why_it_cannot_store(start, tmp_path):
    (tmp_path / "file").touch()
    daemon = start(env={"XDG_STATE_HOME": str(tmp_path / "file")})
    client = daemon.client()
    assert numpy.array_equal(client.put(W) @ W.T, W @ W.T)
    assert numpy.array_equal(client.submit(W, W.T).result(), W @ W.T)
    for store in (lambda: client.put(W, "w"), lambda: client.matmul(W, W.T, keep="w")):
        with pytest.raises(gemm_client.Error, match=r"Not a directory.*--data-dir"):
            store()
    assert "Not a directory" in daemon.info()["disk"]["failure"]


def test_a_write_past_the_limit_on_files_fails_alone(start):
    daemon = start()
    client = daemon.client()
    client.put(W, "w")
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (2**20, 2**20))
    with pytest.raises(gemm_client.Error, match="File too large"):
        client.put(numpy.ones(2**18), "w")
    assert numpy.array_equal(client.matrix("w"), W)


def fill_and_empty(folder):
    daemon = Daemon("127.0.0.1:0", "--data-dir", folder, "--disk", "1GiB")
    client = daemon.client(retry_for=0)
    client.put(W, "w")
    with pytest.raises(gemm_client.Error, match="No space left"):
        client.matmul(numpy.ones((2000, 1)), numpy.ones((1, 2000)), keep="w")
    with pytest.raises(OSError, match="No space left"):
        Path(folder, "filler").write_bytes(bytes(2**24))
    with pytest.raises(gemm_client.Error, match="No space left"):
        client.put(-W, "w")
    assert numpy.array_equal(client.matrix("w"), W)
    assert client.delete("w")
    Path(folder, "filler").unlink()
    assert numpy.array_equal(client.put(-W, "w"), -W)
    assert not list(Path(folder, "incoming").iterdir())
    daemon.send(signal.SIGTERM)
    assert daemon.process.wait() == 0

    with pytest.raises(OSError, match="No space left"):
        Path(folder, "filler").write_bytes(bytes(2**24))
    client = Daemon("127.0.0.1:0", "--data-dir", folder).client()
    assert numpy.array_equal(client.matrix("w"), -W)
    assert client.delete("w")


def test_a_full_disk_fails_that_call_and_still_lets_names_be_deleted(tmp_path):
    mount = [
        "unshare",
        "-rm",
        "sh",
        "-ec",
        'mount -t tmpfs -o size=8m disk "$0"; exec "$@"',
        tmp_path,
    ]
    if subprocess.run([*mount, "true"]).returncode != 0:
        pytest.skip("needs a mount namespace")
    source = f"import runpy; runpy.run_path({__file__!r})['fill_and_empty']({str(tmp_path)!r})"
    run(
        [*mount, sys.executable, "-c", source],
        {"PYTHONPATH": os.pathsep.join(sys.path), "GEMM_BIN": str(BIN)},
    )


@pytest.mark.parametrize("address", [None, "127.0.0.1:0"])
def test_a_damaged_file_is_named_and_can_be_restored(start, tmp_path, address):
    large = numpy.random.default_rng(0).random((1000, 1000))
    first = start("--data-dir", tmp_path, address=address)
    first.client().put(large, "w")
    first.kill()
    (file,) = (tmp_path / "matrices").iterdir()
    good = file.read_bytes()
    file.write_bytes(good[:-1] + bytes([good[-1] ^ 1]))
    client = start("--data-dir", tmp_path, address=address).client()
    for use in (numpy.asarray, lambda w: w[:1] @ large, lambda w: client.nearest(large[:1], w, 1)):
        with pytest.raises(gemm_client.Error, match=f"{file.name}.*checksum"):
            use(client.matrix("w"))
    file.write_bytes(good)
    assert numpy.array_equal(client.matrix("w"), large)


@pytest.mark.skipif(not shutil.which("sqlite3"), reason="needs sqlite3")
def test_the_manuals_backup_is_whole_though_names_change_meanwhile(start, tmp_path):
    page = (ROOT / "docs/storage.md").read_text()
    recipe = re.search(r"## Backups\n.*?```\w*\n(.*?)```", page, re.DOTALL).group(1)
    client = start("--data-dir", tmp_path / "data").client()
    client.put(W, "w")
    backups = [tmp_path / f"backup{i}" for i in range(3)]

    def back_up():
        for backup in backups:
            run(["bash", "-ec", recipe], {"data": str(tmp_path / "data"), "backup": str(backup)})

    with ThreadPoolExecutor(1) as pool:
        copying = pool.submit(back_up)
        while not copying.done():
            client.put(W, "w")
        copying.result()
    for backup in backups:
        assert numpy.array_equal(start("--data-dir", backup).client().matrix("w"), W)
