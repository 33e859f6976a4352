"""Names, jobs and memory, as a client lists them."""

from datetime import UTC, datetime

import ml_dtypes
import numpy
import pytest

import gemm_client
from daemons import eventually


def test_names_have_their_shapes_and_types(start):
    client = start().client()
    assert client.names() == {}
    client.put(numpy.ones((2, 3, 4), ml_dtypes.bfloat16), "batch", shared=True)
    client.matmul(numpy.ones((5, 2)), numpy.ones(2), keep="a.vector")
    unnamed = client.put([1.0])
    names = client.names()
    assert [(x.name, x.shape, x.dtype, x.nbytes, x.shared) for x in names.values()] == [
        ("a.vector", (5,), "float64", 40, False),
        ("batch", (2, 3, 4), ml_dtypes.bfloat16, 48, True),
    ]
    assert (list(names), unnamed.name) == (["a.vector", "batch"], None)
    assert names["batch"].ready
    assert names["batch"].on_disk
    assert client.names(owner=client.info().caller).keys() == names.keys()
    assert client.names(owner="nobody") == {}


def test_listings_go_past_the_first_page(start):
    client = start("--data-dir", "none").client()
    names = [f"w{i:04}" for i in range(1003)]
    futures = [client.submit([[1.0]], [[1.0]], keep=name) for name in names]
    assert list(client.names()) == names
    assert [job.name for job in client.jobs()] == [future.result().name for future in futures]


def test_jobs_have_their_states(start):
    client = start("--backend", "cpu").client()
    began = datetime.now(UTC).replace(microsecond=0)
    w = client.put(numpy.ones((6000, 6000), "i8"))  # Its square takes minutes.
    done = client.submit(numpy.ones((2, 3), "f4"), numpy.ones(3, "f4"), keep="d", priority="high")
    done.result()
    late = client.submit(w, w, timeout=0.2)
    late.exception()
    endless = client.submit(w, w)
    first, second, third = client.jobs()
    assert [first.id, second.id, third.id] == [done.id, late.id, endless.id]
    assert (first.state, first.priority, first.name) == ("succeeded", "high", "d")
    assert (first.shape, first.dtype, first.has_result, first.error) == ((2,), "f4", True, None)
    assert began <= first.submitted <= third.submitted <= datetime.now(UTC)
    assert (second.state, type(second.error)) == ("failed", gemm_client.DeadlineExceededError)
    assert third.state in ("queued", "running")
    assert third.name is None
    eventually(lambda: client.info().jobs == 1)


@pytest.mark.parametrize("on_disk", [True, False])
def test_info_shows_memory(start, on_disk):
    storage = ("--disk", "32MiB") if on_disk else ("--data-dir", "none")
    daemon = start("--host-memory", "256MiB", *storage, address="127.0.0.1:0")
    client = daemon.client()
    assert client.info().host_memory == gemm_client.MemoryInfo(0, 256 << 20)
    held = client.put(numpy.ones(1 << 20)), client.put(numpy.ones(1 << 17), "w")
    info, shown = client.info(), daemon.info()
    assert info.host_memory.used_bytes == shown["host_memory"]["used_bytes"] >= held[0].nbytes
    assert info.host_memory.free_bytes == (256 << 20) - info.host_memory.used_bytes
    assert len(info.device_memory) == len(info.devices)
    assert info.device_memory[0].limit_bytes > 0
    if on_disk:
        assert held[1].nbytes <= info.disk.used_bytes < info.disk.limit_bytes == 32 << 20
    else:
        assert info.disk is None
