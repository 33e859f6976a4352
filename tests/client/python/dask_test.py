import os
import signal
import time
from functools import partial, wraps

import numpy
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from daemons import eventually

distributed = pytest.importorskip("distributed")

import dask.array  # noqa: E402

from gemm_client.dask import matmul  # noqa: E402

RANDOM = numpy.random.default_rng(1)


@pytest.fixture
def multiply(daemon):
    return partial(matmul, client_options={"server": daemon.address})


@pytest.mark.parametrize("dtype", ["?", "i1", "u4", "f2", "f8", "c8"])
@pytest.mark.parametrize(
    ("a", "b"),
    [((5, 7), (7, 4)), ((7,), (7,)), ((5, 7), (7,)), ((3, 1, 5, 7), (4, 7, 2)), ((2, 0), (0, 2))],
)
def test_shapes_and_types_are_numpys(multiply, a, b, dtype):
    a, b = (RANDOM.integers(0, 2 if dtype == "?" else 12, shape).astype(dtype) for shape in (a, b))
    found = multiply(dask.array.from_array(a, 2), dask.array.from_array(b, 3))
    assert (found.shape, found.dtype) == ((a @ b).shape, (a @ b).dtype)
    assert_array_equal(found.compute(scheduler="threads"), a @ b, strict=True)


def test_operands_may_be_any_graphs(multiply):
    x = dask.array.random.default_rng(2).standard_normal((9, 9), chunks=4)
    a, b = (x - x.mean(axis=0)).T, dask.array.concatenate([x[:5], x[5:].persist()])
    found = multiply(multiply(a, b), numpy.eye(9)) + x
    assert_allclose(found.compute(), (a @ b + x).compute(), rtol=0, atol=1e-13)
    with pytest.raises(ValueError, match="must match"):
        matmul(x[:, :3], x)
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        matmul(x[x[:, 0] > 0], x)


def test_half_precision_is_summed_in_single(multiply):
    ones = dask.array.ones(2052, dtype="f2", chunks=((2048, 1, 1, 1, 1),))
    assert multiply(ones, ones).compute() == 2052


def test_a_wider_type_and_a_wrong_option(multiply):
    x = dask.array.full(6, 100, dtype="i1", chunks=2)
    assert_array_equal(multiply(x, x, dtype="i4").compute(), numpy.int32(60000), strict=True)
    with pytest.raises(TypeError, match="sever"):
        matmul(x, x, client_options={"sever": ""})


def test_empty_chunks(multiply):
    x = dask.array.from_array(numpy.arange(1.0, 17).reshape(4, 4), 2)
    for least in (0, 10, 20):
        some = x[x[:, 0] > least].compute_chunk_sizes()
        for a, b in ((some.T, some), (some, x), (x, some.T)):
            assert_array_equal(multiply(a, b).compute(), a.compute() @ b.compute(), strict=True)


def noisy(value):
    return value + numpy.random.randint(1000, size=numpy.shape(value))


class Sampler:
    def draw(self):
        return noisy(numpy.zeros((4, 4)))


def test_blocks_that_could_differ_each_time_are_made_once(multiply, tmp_path):
    zeros = dask.array.zeros((8, 4), chunks=4)
    numpy.arange(640.0).tofile(tmp_path / "values")
    twice = dask.array.from_array(numpy.hstack([numpy.eye(4)] * 2), chunks=4)

    def lazily(value, shape=(4, 4)):
        return dask.array.from_delayed(value, shape, float).reshape(4, 4)

    with (tmp_path / "values").open("rb") as file:
        for x in (
            dask.array.random.default_rng(0).choice(1000, size=(8, 4), chunks=4),
            zeros.map_blocks(noisy),
            zeros.map_blocks(noisy) + dask.array.random.randint(9, size=(8, 4), chunks=4),
            zeros.map_blocks(wraps(numpy.negative)(lambda block: noisy(block))),
            zeros.map_blocks(wraps(numpy.transpose)(lambda block: noisy(block))),
            zeros.map_blocks(numpy.vectorize(noisy, otypes=[float])),
            dask.array.frompyfunc(noisy, 1, 1)(zeros).astype(float),
            dask.array.apply_gufunc(noisy, "()->()", zeros, vectorize=True, output_dtypes=float),
            dask.array.map_blocks(
                numpy.random.randint, 0, 1000, (4, 4), chunks=zeros.chunks, dtype=int
            ),
            lazily(dask.delayed(Sampler()).draw()),
            lazily(dask.delayed(numpy.random.RandomState)().rand(4, 4)),
            lazily(dask.delayed(numpy.fromfile)(file, count=16), (16,)),
        ):
            found = multiply(x, twice).compute()
            assert_array_equal(found[:, :4], found[:, 4:])
            found, values = dask.compute(multiply(x, x.T), x)
            assert_array_equal(found, values @ values.T)


class Source:
    """Stands for a file, and counts its reads."""

    shape, ndim, dtype = (4, 4), 2, numpy.dtype(float)
    values = numpy.arange(16.0).reshape(shape)
    reads = 0

    def __getitem__(self, key):
        Source.reads += self.values[key].size > 0
        return self.values[key]


@pytest.mark.parametrize(
    ("steps", "options"),
    [
        (lambda x: x, {"inline_array": True}),
        (lambda x: numpy.sqrt(x.astype("f4") / 8).clip(0, 1).T, {"lock": True}),
        (lambda x: x * x.T + numpy.ones_like(x), {}),
    ],
)
def test_blocks_that_are_read_are_read_again(multiply, steps, options):
    x = steps(dask.array.from_array(Source(), chunks=2, name=False, **options))
    counts = []
    for copies in (1, 3):
        Source.reads = 0
        found = multiply(x, dask.array.from_array(numpy.hstack([numpy.eye(4)] * copies), chunks=2))
        assert_array_equal(found.compute(scheduler="sync")[:, :4], steps(Source.values))
        counts.append(Source.reads)
    assert counts[1] == 3 * counts[0] > 0


def test_a_daemon_at_the_default_socket_is_not_replaced(start, default_address):
    daemon = start(address=default_address)
    x = dask.array.ones(4, chunks=2)
    found = matmul(x, x, client_options={"retry_for": 0.1})
    assert found.compute() == 4
    daemon.kill()
    for _ in range(2):
        with pytest.raises(ConnectionError):
            found.compute(scheduler="sync")
    start(address=default_address)
    assert found.compute() == 4


def test_repeated_squaring_computes_each_square_once(multiply):
    power = dask.array.full((4, 4), 0.25, chunks=4)
    for _ in range(30):
        power = multiply(power, power)
    assert_array_equal(power.compute(), 0.25)


@pytest.fixture
def cluster(start):
    """Two workers, each with a daemon that has room for only a few blocks."""
    daemons = [start("--host-memory", "8MiB", address="127.0.0.1:0") for _ in range(2)]
    local = {"host": "127.0.0.1"}
    workers = {
        i: {
            "cls": distributed.Nanny,
            "options": {"nthreads": 1, "env": {"GEMM_SERVER": d.address}} | local,
        }
        for i, d in enumerate(daemons)
    }
    scheduler = {
        "cls": distributed.Scheduler,
        "options": {"dashboard_address": "127.0.0.1:0"} | local,
    }
    with distributed.SpecCluster(workers, scheduler) as spec, distributed.Client(spec) as client:
        client.wait_for_workers(2)
        yield client, daemons


def generated(seed):
    return (
        dask.array.random.default_rng(seed).integers(-3, 4, (1600, 1600), chunks=200).astype("f8")
    )


def has_worked(daemon):
    return daemon.info()["host_memory"]["pooled_bytes"] > 0


def test_workers_use_their_own_daemons_and_hold_few_blocks(cluster):
    client, daemons = cluster
    a, b = generated(1) - generated(7), (2 * generated(2) + 1).T

    class Peak(distributed.WorkerPlugin):
        def setup(self, worker):
            self.worker, worker.peak = worker, 0

        def transition(self, *_arguments, **_options):
            self.worker.peak = max(self.worker.peak, self.worker.state.nbytes)

    client.register_plugin(Peak())
    found = matmul(a, b).sum(axis=0).compute()
    peaks = client.run(lambda dask_worker: dask_worker.peak)
    assert_array_equal(found, a.compute().sum(axis=0) @ b.compute())
    assert all(map(has_worked, daemons))
    assert max(peaks.values()) <= 8 * 200 * 200 * 8  # Of 256 blocks in all.


@pytest.mark.parametrize("victim", ["worker", "daemon", "daemon and then worker"])
def test_the_product_survives(cluster, victim):
    client, daemons = cluster
    a, b = generated(3), generated(4)
    if victim == "worker":
        b = b.persist()
    pids = dict(client.run(lambda dask_worker: (dask_worker.name, os.getpid())).values())
    slowly = a.map_blocks(lambda block: time.sleep(0.01) or block, meta=a._meta)
    future = client.compute(matmul(slowly, b, client_options={"retry_for": 0.1}))
    eventually(lambda: all(map(has_worked, daemons)))
    assert not future.done()
    if "daemon" in victim:
        daemons[0].kill()
    if victim == "daemon and then worker":
        time.sleep(0.5)
    if "worker" in victim:
        os.kill(pids[0], signal.SIGKILL)
    assert_array_equal(future.result(timeout=200), a.compute() @ b.compute())


def test_with_no_daemon_left_it_fails(cluster):
    _, daemons = cluster
    for daemon in daemons:
        daemon.kill()
    with pytest.raises(ConnectionError, match="cannot reach gemmd"):
        matmul(generated(5), generated(6)).compute()
