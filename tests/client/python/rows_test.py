"""Taking rows of stored matrices, and growing them, with nothing fetched."""

import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest
from numpy.testing import assert_array_equal

from daemons import BIN, python, run
from gemm_client import NotFoundError, StoredMatrix

X = numpy.arange(7 * 5 * 3, dtype="float32").reshape(7, 5, 3)
M = X[:, :, 0].copy()
MASK = M[:, 0] > 40

ON_THE_SERVER = {
    "a list": (M, lambda x: x[[5, 0, 5, -1]]),
    "a table of indices": (M, lambda x: x[numpy.array([[1, 2], [6, 0]], "uint8")]),
    "no indices": (M, lambda x: x[[]]),
    "a mask": (M, lambda x: x[MASK]),
    "with a slice": (M, lambda x: x[[3, 1], 1:4]),
    "columns": (M, lambda x: x[..., [4, 0]]),
    "of a view": (M, lambda x: x[1::2].T[[2, 2, 0]]),
    "of a vector": (M[0], lambda x: x[[4, 1]]),
    "of a batch": (X, lambda x: x[[6, 2]]),
    "uint8": (M.astype("uint8"), lambda x: x[[1, 0]]),
    "take": (M, lambda x: numpy.take(x, [[1], [3]], axis=1)),
    "take flat": (M, lambda x: x.take([33, 2])),
    "concatenate": (M, lambda x: numpy.concatenate([x, M[:2], x[5:]])),
    "side by side": (M, lambda x: numpy.concatenate((M[:, :2], x), axis=-1)),
    "many": (M, lambda x: numpy.concatenate([x] + [M[:1]] * 13 + [x[i:] for i in range(30)])),
    "wider": (M.astype("float16"), lambda x: numpy.concatenate([x, M / 3])),
    "dtype": (M.astype("float16"), lambda x: numpy.concatenate([x, M / 3], dtype="float16")),
    "integers": (M.astype("int16"), lambda x: numpy.concatenate([x, M.astype("uint8")])),
    "vectors": (M[0], lambda x: numpy.concatenate([x, x])),
    "vstack": (M, lambda x: numpy.vstack([x, M[0], x[2]])),
    "append": (M, lambda x: numpy.append(x, M[:1], axis=0)),
    "more indices than a request takes": (M[0], lambda x: x[numpy.arange(300_000) % 5]),
}


@pytest.mark.parametrize("name", ON_THE_SERVER)
def test_it_gives_a_stored_matrix_with_numpys_values(client, downloads, name):
    array, operation = ON_THE_SERVER[name]
    result = operation(client.put(array))
    assert downloads == []
    assert isinstance(result, StoredMatrix)
    assert_array_equal(numpy.asarray(result), operation(array), strict=True)


@pytest.mark.parametrize(
    "operation",
    [
        lambda x: x[[0, 1], [2, 3]],
        lambda x: x[::-1][[0, 1]],
        lambda x: x[M > 50],
        lambda x: numpy.take(x, [9], axis=0, mode="wrap"),
        lambda x: numpy.concatenate([x, x], axis=None),
    ],
)
def test_numpy_does_the_rest_on_a_copy(client, operation):
    assert_array_equal(operation(client.put(M)), operation(M), strict=True)


def test_mistakes_raise_what_numpy_raises(client):
    stored = client.put(M)
    for key in ([7], [-8], [0.5], MASK[:3]):
        with pytest.raises(IndexError):
            stored[key]
    with pytest.raises(ValueError, match="must match"):
        numpy.concatenate([stored, M[:, :2]])


@pytest.mark.parametrize("address", [None, "127.0.0.1:0"])
def test_a_matrix_that_is_larger_than_the_device(start, address):
    client = start("--device-memory", "1MiB", address=address).client()
    large = numpy.random.default_rng(0).standard_normal((9000, 100))
    rows = numpy.random.default_rng(1).integers(18_000, size=500)
    grown = numpy.concatenate([client.put(large), -large])
    assert_array_equal(grown[rows], numpy.concatenate([large, -large])[rows])


def test_appends_at_once_lose_no_rows(daemon):
    client = daemon.client()
    before = client.put(numpy.zeros((1, 2), "float32"), name="log", shared=True)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda i: daemon.client().append("log", [i, i]), range(1, 40)))
    assert sorted(numpy.asarray(client.matrix("log"))[:, 1]) == list(range(40))
    assert before.shape == (1, 2)
    assert "shared" in next(line for line in daemon.cli("ls").splitlines() if "log" in line)


def test_appends_that_lose_hold_no_memory(start):
    daemon = start("--host-memory", "64MiB")
    daemon.client().put(numpy.zeros((3000, 1000), "float32"), name="big")

    def add(i):
        daemon.client().append("big", numpy.full(1000, i, "float32"))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(add, range(16)))
    assert sorted(numpy.asarray(daemon.client().matrix("big")[3000:, 0])) == list(range(16))


@pytest.mark.parametrize("ending", [signal.SIGSTOP, signal.SIGKILL])
def test_an_append_whose_process_stops_hinders_nobody(daemon, ending):
    client = daemon.client()
    script = python(f"""
        import numpy, gemm_client
        client = gemm_client.Client("{daemon.address}")
        for _ in range(20):
            client.append("growing", numpy.ones((1000, 500), "float32"))
            print(flush=True)
    """)
    for delay in (0, 0.001, 0.003, 0.006):
        client.put(numpy.zeros((10_000, 500), "float32"), name="growing")
        with subprocess.Popen(script, stdout=subprocess.PIPE) as process:
            try:
                process.stdout.readline()
                time.sleep(delay)
                seen = client.matrix("growing")
                process.send_signal(ending)
                found = client.nearest(numpy.ones(500, "float32"), seen, 1, timeout=20)
                assert found.indices.tolist() == [10_000]
                client.append("growing", numpy.ones(500, "float32"))
            finally:
                process.kill()
    client.delete("growing")


def test_append_changes_no_value_and_makes_no_name(client):
    client.put(M[0].astype("float16"), name="scales")
    with pytest.raises(TypeError, match="would change the rows"):
        client.append("scales", [0.1])
    assert_array_equal(client.append("scales", [0.5, 2]), [*M[0], 0.5, 2])
    client.put(numpy.zeros(1), name="wide")
    with pytest.raises(TypeError, match="would change the rows"):
        client.append("wide", [2**53 + 1])
    with pytest.raises(NotFoundError):
        client.append("no-such-name", M)


def test_the_command_line_appends(daemon, tmp_path):
    def put(*arguments, status=0):
        command = [BIN / "gemm-client", "--server", daemon.address, "put", *arguments]
        return run(command, status=status).stderr

    put("[1 2; 3 4]", "@grown", "--dtype", "f16")
    assert "with 1 more row" in put("[5 6]", "@grown", "--append")
    put("@grown[:1]", "@grown", "--append")
    numpy.save(tmp_path / "rows.npy", numpy.array([[7, 8]], "float32"))
    assert "pass --dtype f16" in put(tmp_path / "rows.npy", "@grown", "--append", status=2)
    put(tmp_path / "rows.npy", "@grown", "--append", "--dtype", "f16")
    assert "3 columns" in put("[1 2 3]", "@grown", "--append", status=2)
    assert daemon.cli("get", "@grown") == "1,2\n3,4\n5,6\n1,2\n7,8\n"
