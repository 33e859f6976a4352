"""Children that are forked from a process which has used a client."""

import textwrap

import pytest

from daemons import BACKEND, eventually, python, run

PRELUDE = """
import concurrent.futures, multiprocessing, os, signal, sys, threading, numpy, gemm_client

def in_child(function):
    if (child := os.fork()) == 0:
        signal.alarm(60)
        function()
        sys.exit()
    assert os.waitpid(child, 0)[1] == 0

def error_of(call):
    try:
        call()
    except gemm_client.Error as error:
        return str(error)

client = gemm_client.Client()
x = numpy.arange(90000.0).reshape(300, 300) % 7
square = numpy.einsum("ij,jk", x, x)
"""


def lines_of(source, address, **env):
    env |= {"GEMM_SERVER": address, "GEMMD_BACKEND": BACKEND, "PYTHONUNBUFFERED": "1"}
    return run(python(PRELUDE + textwrap.dedent(source)), env).stdout.splitlines()


@pytest.mark.parametrize("private", [False, True])
def test_a_pools_workers_use_the_parents_client_and_stored_matrices(daemon, private):
    source = """
        w, kept = client.put(x), client.submit(x, x, keep=True)
        assert (client.submit(w, x).result() == square).all()

        def work(i):
            futures = client.submit(w, x, alpha=i), client.submit(kept, i * numpy.eye(300))
            awaited = [future.result(60) for future in futures]
            return client.matmul(w, i * x), numpy.asarray(w @ w * i), *awaited

        for _ in range(2):
            with multiprocessing.get_context("fork").Pool(3) as pool:
                found = pool.map(work, range(9))
            print(all((one == i * square).all() for i in range(9) for one in found[i]))
        print((numpy.array(work(1)) == square).all(), client.info().private)
    """
    lines = lines_of(source, "" if private else daemon.address)
    assert lines == ["True", "True", f"True {private}"]


def test_a_childs_exit_leaves_the_parent_its_private_daemon_and_matrices(tmp_path):
    source = """
        w, kept = client.put(x), client.submit(x, x, keep=True).result()
        address = client.info().address

        def use_and_drop():
            global w, kept, client
            print((numpy.asarray(w @ w) == square).all(), client.info().address == address)
            client.close()
            del w, kept, client

        in_child(lambda: None)
        in_child(use_and_drop)
        in_child(lambda: (client.submit(w, w).result(), in_child(use_and_drop)))
        print((numpy.asarray(kept) == client.matmul(w, w)).all(), client.info().address == address)
    """
    assert lines_of(source, "", TMPDIR=str(tmp_path)) == ["True True"] * 3
    eventually(lambda: not any(tmp_path.iterdir()))


def test_forks_while_other_threads_use_the_client(daemon):
    source = """
        w, stop = client.put(x), threading.Event()

        def check():
            assert (client.submit(w, x).result() == square).all()

        def work():
            while not stop.is_set():
                check()
            return "right"

        with concurrent.futures.ThreadPoolExecutor(3) as threads:
            workers = [threads.submit(work) for _ in range(3)]
            children = []
            try:
                for _ in range(20):
                    children.append(multiprocessing.get_context("fork").Process(
                        target=lambda: (signal.alarm(60), check(), os._exit(0))))
                    children[-1].start()
                    children[-1].join()
            finally:
                stop.set()
        print({child.exitcode for child in children}, {worker.result() for worker in workers})
    """
    assert lines_of(source, daemon.address) == ["{0} {'right'}"]


def test_the_parents_futures_never_hang_in_a_child(start):
    source = """
        w = client.put(numpy.ones((6000, 6000), "i8"))  # Its square takes minutes.
        done, held, free = client.submit(x, x), threading.Event(), threading.Event()
        done.result()
        pending, cancelled = client.submit(w, w), client.submit(w, w)
        pending.add_done_callback(lambda _future: print("callback"))
        assert cancelled.cancel()

        def hold():  # As a thread does for a moment in any method of a future.
            with done._condition, pending._condition:
                held.set()
                free.wait()

        def look():
            print(len(concurrent.futures.wait([done, pending, cancelled]).done))
            print("fork" in error_of(pending.result), "fork" in error_of(lambda: w @ pending))
            print(cancelled.cancelled(), pending.cancel(), (done.result() == square).all())
            done.result()[...] = 0

        threading.Thread(target=hold, daemon=True).start()
        held.wait()
        in_child(look)
        free.set()
        print(pending.done(), (done.result() == square).all(), client.matmul(w[0], w[0]))
    """
    lines = lines_of(source, start("--backend", "cpu").address)
    assert lines == ["3", "True True", "True False True", "False True 6000"]


def test_over_tcp_a_child_gets_an_error_at_once(start):
    source = """
        in_child(lambda: print(client.submit([2], [3]).result()))  # Before the first call.
        w, result = client.put(x), client.submit(x, x).result()

        def call():
            signal.alarm(15)  # Half of the time for which a call is tried again.
            fresh = gemm_client.Client()
            for one in (lambda: w @ w, lambda: client.submit(x, x), lambda: fresh.matmul(x, x)):
                print("fork" in error_of(one))
            print((result == square).all())

        in_child(call)
        print((client.matmul(w, w) == square).all())
    """
    assert lines_of(source, start(address="127.0.0.1:0").address) == ["6"] + ["True"] * 5


def test_a_child_goes_on_with_the_local_one_of_several_servers(daemon, start):
    source = """
        def multiply():
            print(all((client.matmul(x, x) == square).all() for _ in range(4)))

        multiply()
        in_child(multiply)
    """
    both = f"{daemon.address},{start(address='127.0.0.1:0').address}"
    assert lines_of(source, both) == ["True"] * 2
