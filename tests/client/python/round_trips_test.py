"""How often a client waits for a daemon that is far away."""

from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest
from numpy.testing import assert_array_equal

from daemons import eventually
from gemm_client import Client
from relay import Relay

A = numpy.roll(numpy.eye(8), 1, axis=0)


@pytest.fixture
def far(start):
    daemon = start(address="127.0.0.1:0")
    # So long that even a busy machine does its own work within one.
    with Relay(daemon, round_trip=0.2) as relay, Client(relay.address) as client:
        assert_array_equal(client.matmul(A, A), A @ A)
        yield daemon, relay, client


def assert_round_trips(relay, work, least, most):
    """A stall can only add to the count, so the best of three is taken."""
    for _ in range(3):
        if (found := relay.round_trips(work)) <= most:
            break
    assert least <= found <= most


def test_each_small_product_takes_one(far):
    _, relay, client = far
    assert_round_trips(relay, lambda: [client.matmul(A, A) for _ in range(3)], 3, 3)


def test_threads_wait_for_their_futures_side_by_side(far):
    _, relay, client = far

    def work():
        with ThreadPoolExecutor(40) as threads:
            found = list(threads.map(lambda i: client.submit(A, A, alpha=i).result(), range(40)))
        assert_array_equal(found, [i * A @ A for i in range(40)])

    assert_round_trips(relay, work, 1, 3)


def test_a_chain_waits_once_for_each_product_and_then_for_the_result(far):
    _, relay, client = far

    def work():
        link = A
        for _ in range(9):
            link = client.submit(link, A, keep=True)
        assert_array_equal(client.submit(link, A).result(), numpy.linalg.matrix_power(A, 11))

    assert_round_trips(relay, work, 1, 12)


def test_dropping_stored_matrices_does_not_wait(far):
    daemon, relay, client = far
    with ThreadPoolExecutor(60) as threads:
        stored = list(threads.map(client.put, [A] * 60))

    def work():
        del stored[:20]

    assert_round_trips(relay, work, 0, 0)
    stored.clear()
    eventually(lambda: daemon.info()["host_memory"]["used_bytes"] == 0)


def test_a_product_of_4_mb_operands(far):
    _, relay, client = far
    a = numpy.ones((1000, 1000), "f4")

    def work():
        assert_array_equal(client.matmul(a, a + 1), 2000)

    work()  # It opens the connections that carry large matrices.
    assert_round_trips(relay, work, 1, 3)
