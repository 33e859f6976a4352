"""What results cost the client, and what it does when it is near a limit."""

import textwrap

import numpy
import pytest
from numpy.testing import assert_array_equal

from daemons import python, run

PRELUDE = """
import os, re, resource, numpy, gemm_client

def mib(field):
    with open("/proc/self/status") as status:
        return int(re.search(field + r":\\s*(\\d+)", status.read())[1]) // 1024

def leave_mib(count):
    resource.setrlimit(resource.RLIMIT_AS, ((mib("VmSize") + count) << 20,) * 2)

def product(n):
    return client.matmul(numpy.ones((n, 16), "f4"), numpy.ones((16, n), "f4"))

client = gemm_client.Client()
w = client.put(numpy.eye(4))
"""


def words_of(source, daemon):
    program = python(PRELUDE + textwrap.dedent(source))
    return run(program, {"GEMM_SERVER": daemon.address}).stdout.split()


def test_results_that_are_kept_and_changed_are_held_once(daemon):
    source = """
        before, kept = mib("RssAnon"), [product(2048) for _ in range(20)]
        for one in kept:
            one += 1
        print(mib("RssAnon") - before, mib("RssShmem"))
    """
    own, shared = map(int, words_of(source, daemon))
    assert 320 <= own < 320 + 32
    assert shared <= 64  # Its ring.


def test_dropped_results_of_growing_sizes_do_not_pile_up(daemon):
    source = """
        before = mib("VmHWM")
        for n in range(500, 5001, 100):
            product(n)
        print(mib("VmHWM") - before)
    """
    assert int(words_of(source, daemon)[0]) < 2 * 95 + 64  # The largest has 95 MiB.


def test_a_child_inherits_results_but_not_the_blocks_of_dropped_ones(daemon):
    source = """
        before, dropped = mib("RssAnon"), [product(4096) for _ in range(4)]
        del dropped
        kept = product(4096)
        if (child := os.fork()) == 0:
            print((kept == 16).all(), mib("RssAnon") - before, flush=True)
            os._exit(0)
        os.waitpid(child, 0)
    """
    right, inherited = words_of(source, daemon)
    assert right == "True"
    assert int(inherited) < 2 * 64


@pytest.mark.parametrize("limit", ["RLIMIT_NOFILE, 3", "RLIMIT_AS, (mib('VmSize') + 40) << 20"])
def test_a_client_that_cannot_map_its_ring_does_without(start, limit):
    source = f"""
        x = numpy.arange(360000.0).reshape(600, 600) % 7
        square = numpy.einsum("ij,jk", x, x)
        client.submit(w, w).result()  # Its threads start.
        which, most = resource.{limit}
        before = resource.getrlimit(which)
        resource.setrlimit(which, (most, before[1]))
        found = client.matmul(x, x), numpy.asarray(client.put(x) @ x), client.submit(x, x).result()
        resource.setrlimit(which, before)
        print(all((one == square).all() for one in found), numpy.asarray(w).trace())
        with open("/proc/self/maps") as maps:
            print("memfd" in maps.read())
    """
    assert words_of(source, start("--host-memory", "2GiB")) == ["True", "4.0", "False"]


# Each further connection has a thread. gRPC's own come and go, so threads cannot be counted there.
@pytest.mark.parametrize(("address", "kind"), [(None, "task"), ("127.0.0.1:0", "fd")])
def test_copy_threads_and_connections_leave_scarce_address_space_alone(start, address, kind):
    source = f"""
        leave_mib(250)
        before = os.listdir("/proc/self/{kind}")
        print((product(2000) == 16).all(), len(os.listdir("/proc/self/{kind}")) <= len(before))
    """
    assert words_of(source, start(address=address)) == ["True", "True"]


def test_futures_leave_scarce_address_space_alone(start):
    source = """
        big = client.put(numpy.ones((6000, 6000), "i8"))
        endless = client.submit(big, big, priority="low", keep=True)
        leave_mib(400)
        waiting = [client.submit(endless, big[0]) for _ in range(70)]
        print(numpy.ones(100 << 20, "b").all(), client.submit(w, w).result().trace())
        endless.cancel()
        print(*{one.exception().code for one in waiting})
    """
    assert words_of(source, start("--backend", "cpu")) == ["True", "4.0", "dependency_failed"]


@pytest.mark.parametrize("view", [lambda d: d, lambda d: d[::-1], lambda d: d[:, ::-1]])
def test_an_output_that_is_also_an_input_is_whole_after_a_failure(client, view):
    a = numpy.ones((2000, 64))
    failures = 0
    for timeout in numpy.geomspace(1e-4, 0.2, 25):
        d = numpy.zeros((2000, 2000))
        try:
            client.matmul(a, a.T, out=d, c=view(d), timeout=timeout)
            assert_array_equal(d, 64)
        except TimeoutError:
            failures += 1
            assert not d.any()
    assert failures > 0
