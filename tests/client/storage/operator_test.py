"""What an operator sees, through the command line and the metrics."""

import json
import re
import socket
import time
from urllib.request import urlopen

import numpy
import pytest

import gemm_client
from daemons import BIN, run

TOKENS = {name: f"{name}-0123456789abcdef" for name in ("alice", "bob", "ops")}


def test_an_admin_sees_who_holds_what_and_removes_it(start, tmp_path):
    (tmp_path / "tokens").write_text("".join(f"{name} {token}\n" for name, token in TOKENS.items()))
    daemon = start("--tokens", tmp_path / "tokens", "--admin", "carol,ops", "--host-memory", "8MiB")

    def cli(caller, *arguments, status=0):
        command = [BIN / "gemm-client", "--server", daemon.address, *arguments]
        (tmp_path / "token").write_text(TOKENS[caller])
        ended = run(command, {"GEMM_TOKEN_FILE": str(tmp_path / "token")}, status)
        return ended.stderr if status else ended.stdout

    held = daemon.client(token=TOKENS["alice"]).put(numpy.ones((768, 1024)))
    cli("alice", "put", "[1 2]", "@w")
    job = cli("alice", "submit", "@w", "[3; 4]").strip()
    cli("alice", "wait", job)
    alice, ops = json.loads(cli("ops", "--json", "callers"))["callers"]
    assert (alice["caller"], alice["disk_bytes"], alice["jobs"]) == ("alice", 2 * 8192, 0)
    assert alice["memory_bytes"] >= held.size * 8 and alice["device_seconds"] > 0
    assert ops["caller"] == "ops"
    assert "alice" in cli("ops", "callers") and "alice" not in cli("bob", "callers")
    assert "@w" in cli("ops", "ls", "--owner", "alice")
    assert job in cli("ops", "jobs", "--owner", "alice")
    assert "only an admin" in cli("bob", "ls", "--owner", "alice", status=1)

    for caller in ("bob", "ops"):
        with pytest.raises(gemm_client.Error, match="--host-memory") as refusal:
            daemon.client(token=TOKENS[caller], retry_for=0).put(numpy.ones((768, 1024)))
        assert ("alice" in str(refusal.value)) == (caller == "ops")
        assert "delete" not in str(refusal.value)

    for reading in (["get", "@alice/w"], ["get", f"job:{job}"], ["wait", job]):
        cli("ops", *reading, status=2)
    cli("bob", "rm", "@alice/w", status=2)
    cli("ops", "rm", "@alice/w", f"job:{job}")
    assert json.loads(cli("ops", "--json", "callers"))["callers"][0]["disk_bytes"] == 0

    assert "only an admin" in cli("bob", "ls", "--handles", "--owner", "alice", status=1)
    assert "handle:" not in cli("bob", "ls", "--handles")
    (listed,) = json.loads(cli("ops", "--json", "ls", "--handles", "--owner", "alice"))["matrices"]
    assert listed["shape"] == [768, 1024]
    handle = f"handle:{listed['handle']}"
    assert handle in cli("alice", "ls", "--handles")
    cli("bob", "rm", handle, status=2)
    cli("ops", "rm", handle)
    daemon.client(token=TOKENS["bob"]).put(numpy.ones((768, 1024)))
    with pytest.raises(gemm_client.NotFoundError, match="deleted"):
        numpy.asarray(held)


def test_metrics_cover_the_disk_and_the_certificate(start, tmp_path):
    key, certificate = tmp_path / "key", tmp_path / "crt"
    request = [
        "req",
        "-x509",
        "-newkey",
        "ed25519",
        "-nodes",
        "-days",
        "3",
        "-subj",
        "/CN=localhost",
    ]
    run(["openssl", *request, "-keyout", key, "-out", certificate])
    with socket.create_server(("127.0.0.1", 0)) as probe:
        metrics = f"127.0.0.1:{probe.getsockname()[1]}"
    flags = ["--metrics", metrics, "--disk", "1MiB", "--data-dir", tmp_path / "data"]
    client = start(
        *flags, "--tls-cert", certificate, "--tls-key", key, "--listen", "127.0.0.1:0"
    ).client()
    client.put([1], "w")
    next((tmp_path / "data/matrices").iterdir()).write_bytes(b"damaged")
    with pytest.raises(gemm_client.Error, match="damaged"):
        numpy.asarray(client.matrix("w"))

    with urlopen(f"http://{metrics}/metrics") as page:
        found = {
            name: float(value)
            for name, value in re.findall(r"(?m)^gemmd_(\w+) (\S+)$", page.read().decode())
        }
    counts = [
        found[f"disk_{name}"] for name in ("usable", "limit_bytes", "used_bytes", "failures_total")
    ]
    assert counts == [1, 2**20, 8192, 1]
    assert found["disk_free_bytes"] > 0
    left = found["tls_certificate_expiry_timestamp_seconds"] - time.time()
    assert left == pytest.approx(3 * 86400, abs=600)
