"""f32 on tensor cores, through a daemon, at sizes for which it chooses that way by itself."""

import re
import socket
import urllib.request

import numpy
import pytest

from daemons import BACKEND

pytestmark = pytest.mark.skipif(BACKEND != "cuda", reason="the CPU device never splits")

N = 4096  # Enough for ordinary arrays too.


class Watched:
    def __init__(self, start, *flags, address=None):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.metrics = f"127.0.0.1:{free.getsockname()[1]}"
        flags = ("--metrics", self.metrics, "--device-memory", "4GiB", *flags)
        self.client = start(*flags, address=address).client()

    def counts(self):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://{self.metrics}/metrics") as page:
            found = re.findall(r'split_jobs_total{outcome="(\w+)"} (\d+)', page.read().decode())
        return {outcome: int(count) for outcome, count in found if count != "0"}


def normal(seed, shape=(N, N)):
    return numpy.random.default_rng(seed).standard_normal(shape, "float32")


def test_the_identity_keeps_every_bit_and_the_flag_turns_splitting_off(start):
    a, identity = normal(1), numpy.eye(N, dtype="float32")
    for flags, counts in (((), {"split": 3}), (("--split-f32", "off"), {})):
        daemon = Watched(start, *flags)
        client = daemon.client
        assert numpy.array_equal(client.matmul(a, identity), a)
        assert numpy.array_equal(client.matmul(identity, a.T), a.T)
        assert numpy.array_equal(client.matmul(client.put(a), client.put(identity)), a)
        assert daemon.counts() == counts


@pytest.mark.parametrize("address", [None, "127.0.0.1:0"])
def test_one_infinity_in_the_last_row_gives_what_cublas_gives(start, address):
    a, b = normal(2), abs(normal(3)) + 1
    a[-1, -1] = numpy.inf
    daemon = Watched(start, address=address)
    found = daemon.client.matmul(a, b, reproducible=True)
    assert daemon.counts() == {"unsplittable": 1}
    assert numpy.isposinf(found[-1]).all()
    assert numpy.isfinite(found[:-1]).all()
    plain = Watched(start, "--split-f32", "off").client
    assert numpy.array_equal(found, plain.matmul(a, b, reproducible=True))


@pytest.mark.parametrize("in_place", [False, True])
def test_a_product_that_starts_over_adds_c_once(start, in_place):
    daemon = Watched(start)
    client = daemon.client
    a, b, c = (client.empty((N, N), "float32") if in_place else normal(0) for _ in range(3))
    a[...], b[...], c[...] = 1, 2, 5
    a[-1, -1] = 2.0**-120
    client.matmul(a, b, c=c, out=c)
    assert daemon.counts() == {"unsplittable": 1}
    assert (c[:-1] == 2 * N + 5).all()
    assert (c[-1] == 2 * N + 3).all()


def test_a_result_in_shared_memory_is_whole_after_starting_over(start):
    daemon = Watched(start)
    a, out = normal(8), daemon.client.empty((N, N), "float32")
    a[-1, -1] = 2.0**-120
    daemon.client.matmul(a, numpy.eye(N, dtype="float32"), out=out)
    assert daemon.counts() == {"unsplittable": 1}
    assert numpy.array_equal(out, a)


def test_a_reproducible_product_has_the_same_bits_from_stored_matrices(start):
    a, b = normal(4), normal(5)
    daemon = Watched(start)
    client = daemon.client
    first = client.matmul(a, b, reproducible=True)
    stored = client.put(a), client.put(b)
    client.matmul(*stored, keep=True)
    assert numpy.array_equal(client.matmul(*stored, reproducible=True), first)
    assert daemon.counts() == {"split": 3}


def test_complex_products_are_as_accurate_as_cublas(start):
    a, b = (normal(seed, (3000, 6000)).view("complex64") for seed in (6, 7))
    exact = a[:64].astype("complex128") @ b
    errors = {}
    for switch, counts in (("on", {"split": 1}), ("off", {})):
        daemon = Watched(start, "--split-f32", switch)
        found = daemon.client.matmul(daemon.client.put(a), daemon.client.put(b))
        errors[switch] = abs(found[:64] - exact).max()
        assert daemon.counts() == counts
    assert errors["on"] <= errors["off"] < 0.01
