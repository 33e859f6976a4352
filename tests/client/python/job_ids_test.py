"""Results that another process collects by a future's id."""

import pickle
import signal

import ml_dtypes
import numpy
import pytest
from numpy.testing import assert_array_equal

import gemm_client
from daemons import BACKEND, eventually, python, run

X = numpy.arange(6.0).reshape(2, 3)
BATCH = numpy.arange(24.0).reshape(4, 1, 2, 3)
PRODUCTS = {
    "matrix": (X, X.T),
    "vector": (X, X[0]),
    "number": (X[1], X[1]),
    "empty": (X[:0], X.T),
    "batch": (BATCH, X.T),
    "out of order": (BATCH, BATCH.reshape(1, 4, 3, 2)),
    "wrapped": ((X * 20).astype("i1"), (X.T * 20).astype("i1")),
    "unsigned": (X.astype("u8") << numpy.uint64(60), X.T.astype("u8")),
    "bool": (X > 2, X.T > 2),
    "bfloat16": (X.astype(ml_dtypes.bfloat16), X.T.astype(ml_dtypes.bfloat16)),
}


@pytest.mark.parametrize("when", ["kept", "at once", "when it is done"])
@pytest.mark.parametrize("case", PRODUCTS)
def test_another_client_gets_the_same_array(daemon, client, case, when):
    a, b = PRODUCTS[case]
    expected = (a @ b).astype(a.dtype)
    future = client.submit(a, b, keep=when == "kept")
    if when == "when it is done":
        future.exception()
    other = daemon.client()
    found = other.job(future.id)
    assert found.id == future.id
    assert_array_equal(found.result(), expected, strict=True)
    assert_array_equal(numpy.asarray(other.job(future.id, keep=True).result()), expected)


def test_a_result_that_the_program_may_have_changed_gets_no_id(client):
    future = client.submit(X, X.T)
    future.result()[:] = 0
    with pytest.raises(ValueError, match="read id before the result"):
        _ = future.id


def test_a_durable_job_is_found_by_the_listing_too(client):
    a, b = PRODUCTS["out of order"]
    future = client.submit(a, b, durable=True)
    assert client.jobs()[-1].id == future.id
    assert_array_equal(client.job(future.id).result(), a @ b, strict=True)


def test_only_a_job_whose_id_was_read_outlasts_its_script(start):
    daemon = start("--backend", "cpu")
    source = f"""
        import numpy, gemm_client
        client = gemm_client.Client("{daemon.address}")
        w = client.put(numpy.ones((6000, 6000), "i8"))  # Its square takes minutes.
        unread = [client.submit(w[:3000], w) for _ in range(15)]
        repr(unread), client.jobs()
        print(client.submit(w, w).id, client.submit([[2.0]], [3.0], priority="high").id)
    """
    endless, quick = run(python(source)).stdout.split()
    client = daemon.client()
    eventually(lambda: client.info().jobs == 1)
    assert [job.id for job in client.jobs() if job.state in ("queued", "running")] == [endless]
    assert client.job(quick).result() == [6]
    assert client.job(endless).cancel()
    eventually(lambda: client.info().jobs == 0)


def test_a_durable_result_outlasts_the_daemon(start):
    daemon = start()
    client = daemon.client()
    futures = client.submit(X, X.T, durable=True), client.submit(X, X.T, request_id="step-7")
    assert_array_equal([future.result() for future in futures], [X @ X.T] * 2)
    ids = [future.id for future in futures]
    daemon.kill()
    client = start(address=daemon.address).client()
    assert_array_equal([client.job(one).result() for one in ids], [X @ X.T] * 2)
    assert client.submit(X, X.T, request_id="step-7").id == ids[1]


def test_a_result_can_be_chained_and_deleted(daemon, client, tmp_path):
    future = client.submit(X, X.T, keep="gram")
    future.result()
    job = future.id
    other = daemon.client()
    assert_array_equal(other.matmul(other.job(job, keep=True), X), X @ X.T @ X)
    assert other.job(job, keep=True).result().name == "gram"
    daemon.cli("wait", job, "-o", tmp_path / "d.npy")
    assert_array_equal(numpy.load(tmp_path / "d.npy"), X @ X.T)
    assert (other.delete_result(job), other.delete_result(job)) == (True, False)
    for keep in (False, True):
        with pytest.raises(gemm_client.NotFoundError):
            other.job(job, keep=keep)


def test_an_id_is_not_handed_out_if_the_daemon_was_not_told(start):
    daemon = start()
    future = daemon.client(retry_for=0.1).submit(X, X.T, keep=True)
    daemon.send(signal.SIGKILL)
    daemon.process.wait()
    with pytest.raises(ConnectionError):
        _ = future.id


def test_mistakes_are_named(client):
    for wrong in ("nonsense", "a/b", "a/int8/2x2/1", ""):
        with pytest.raises(ValueError, match="id"):
            client.job(wrong)
    with pytest.raises(gemm_client.NotFoundError):
        client.job("0123456789ab-j1")
    with pytest.raises(TypeError, match=r"client\.job"):
        pickle.dumps(client.submit(X, X.T))


@pytest.mark.parametrize("durable", [False, True])
def test_a_private_daemon_warns_that_the_job_cannot_stay(default_address, durable):
    source = f"import gemm_client; gemm_client.Client().submit([1], [1], durable={durable}).id"
    assert "gemmd &" in run(python(source), {"GEMMD_BACKEND": BACKEND}).stderr
