"""Futures, errors, threads, signals and the private daemon."""

import asyncio
import concurrent.futures
import json
import pickle
import signal
import subprocess
import threading

import numpy
import pytest
from numpy.testing import assert_array_equal

import gemm_client
from daemons import BACKEND, eventually, python, run

X = numpy.arange(4.0).reshape(2, 2)
# Takes minutes on the CPU, where integers have no BLAS.
ENDLESS = "client.put(numpy.ones((6000, 6000), 'i8'))"


@pytest.fixture
def slow(start):
    daemon = start("--backend", "cpu")
    client = daemon.client(retry_for=0.1)
    return daemon, client, client.put(numpy.ones((6000, 6000), "i8"))


def jobs_of(daemon):
    return daemon.info()["jobs"]


def test_futures_chain_and_work_with_the_standard_library(client):
    hidden = client.submit(X, X, keep=True)
    futures = [client.submit(hidden, X, alpha=i) for i in range(200)]
    assert isinstance(hidden, concurrent.futures.Future)
    assert set(concurrent.futures.as_completed(futures, timeout=60)) == set(futures)
    for i, future in enumerate(futures):
        assert_array_equal(future.result(), i * X @ X @ X)
    assert not futures[0].cancel()

    async def both():
        return await asyncio.gather(client.submit(X, X), asyncio.wrap_future(client.submit(X, X.T)))

    assert_array_equal(asyncio.run(both()), [X @ X, X @ X.T])


def test_unfinished_products_hold_up_no_other_result(slow):
    """They are more than can be waited for by a thread each."""
    _, client, w = slow
    endless = client.submit(w, w, priority="low", keep=True)
    waiting = [client.submit(endless, w[0]) for _ in range(150)]
    quick = [client.submit(X, X, alpha=i) for i in range(5)]
    assert_array_equal([one.result(60) for one in quick], [i * X @ X for i in range(5)])
    assert waiting[0].cancel()
    assert waiting[-1].cancel()
    assert endless.cancel()
    assert not concurrent.futures.wait(waiting, timeout=60).not_done
    assert {one.exception().code for one in waiting[1:-1]} == {"dependency_failed"}


def test_a_future_whose_job_another_client_cancels_is_cancelled(slow):
    daemon, client, w = slow
    future = client.submit(w, w)
    (job,) = json.loads(daemon.cli("--json", "jobs"))["jobs"]
    daemon.cli("cancel", job["id"])
    with pytest.raises(concurrent.futures.CancelledError):
        future.result(60)


def test_asyncio_waits_for_futures(slow):
    _, client, w = slow

    async def wait():
        quick, endless = client.submit(X, X), client.submit(w, w, priority="low")
        quick.result()
        assert await asyncio.wait([quick, endless], timeout=0.01) == ({quick}, {endless})
        late = client.submit(w, w, timeout=0.2)
        ended, _ = await asyncio.wait([late, endless], return_when=asyncio.FIRST_EXCEPTION)
        assert ended == {late}
        # An ordinary callback does not need the loop.
        called = threading.Event()
        endless.add_done_callback(lambda _future: called.set())
        assert endless.cancel()
        assert called.wait(60)

    asyncio.run(wait())


def test_cancelling_stops_the_job_and_fails_those_after_it(slow):
    daemon, client, w = slow
    first = client.submit(w, w)
    second = client.submit(first, w[0])
    assert not first.done()
    assert first.cancel()
    assert not concurrent.futures.wait([first, second], timeout=60).not_done
    assert first.cancelled()
    assert second.exception().code == "dependency_failed"

    async def impatient():
        await asyncio.wait_for(client.submit(w, w), 0.01)

    with pytest.raises(TimeoutError):
        asyncio.run(impatient())
    eventually(lambda: jobs_of(daemon) == 0)


def test_futures_go_with_their_script(start):
    daemon = start("--host-memory", "128MiB")
    script = python(f"""
        import os, numpy, gemm_client
        client = gemm_client.Client("{daemon.address}")
        a = numpy.ones((1000, 1), "f4")
        futures = [client.submit(a, a.T, keep=True) for _ in range(15)]
        os._exit(0)
    """)
    for _ in range(3):
        run(script)
    eventually(lambda: daemon.info()["host_memory"]["used_bytes"] == 0)


def test_looking_at_a_job_does_not_keep_it(start):
    daemon = start()
    script = python(f"""
        import gemm_client
        kept = gemm_client.Client("{daemon.address}").submit([[2.0]], [[3.0]], keep=True).result()
        print(flush=True)
        input()
    """)
    with subprocess.Popen(script, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        (job,) = json.loads(daemon.cli("--json", "jobs"))["jobs"]
        assert "succeeded" in daemon.cli("status", job["id"])
        process.kill()
    eventually(lambda: daemon.info()["host_memory"]["used_bytes"] == 0)


def test_a_stopping_daemon_does_not_wait_for_the_middle_of_a_chain(start):
    daemon = start("--grace", "1h")
    client = daemon.client()
    hidden = client.submit(X, X, keep=True)
    assert_array_equal(client.submit(hidden, X).result(), X @ X @ X)
    daemon.send(signal.SIGTERM)
    assert daemon.process.wait(timeout=60) == 0


def test_a_lost_daemon_fails_its_futures(slow):
    daemon, client, w = slow
    future = client.submit(w, w)
    daemon.kill()
    assert isinstance(future.exception(timeout=60), ConnectionError)


def test_cancelling_does_not_wait_for_a_stuck_daemon(slow):
    daemon, client, w = slow
    future = client.submit(w, w)
    daemon.send(signal.SIGSTOP)
    assert future.cancel()
    daemon.send(signal.SIGCONT)
    eventually(lambda: jobs_of(daemon) == 0)


def test_a_callback_that_raises_harms_no_other_future(slow):
    _, client, w = slow

    def fail(_future):
        raise asyncio.CancelledError

    future = client.submit(w, w, timeout=0.5)
    future.add_done_callback(fail)
    assert isinstance(future.exception(), TimeoutError)
    assert_array_equal(client.submit(X, X).result(timeout=60), X @ X)


def test_errors_are_pythons_own(start, slow, sockets, tmp_path):
    _, client, w = slow
    tokens = tmp_path / "tokens"
    tokens.write_text("alice 0123456789abcdef0123456789abcdef\n")
    tokens.chmod(0o600)
    guarded = start("--tokens", tokens, "--host-memory", "1MiB", address="127.0.0.1:0")
    alice = guarded.client(token="0123456789abcdef0123456789abcdef")
    for call, kind, code in [
        (lambda: client.matmul(w, w, timeout=0.01), TimeoutError, "deadline_exceeded"),
        (lambda: client.submit(w, w, timeout=0.2).result(), TimeoutError, "deadline_exceeded"),
        (lambda: client.matrix("none"), KeyError, "not_found"),
        (lambda: client.put(X, "a b"), ValueError, "invalid_argument"),
        (lambda: gemm_client.Client("nonsense"), ValueError, "invalid_argument"),
        (gemm_client.Client(f"unix:{sockets}/none").info, ConnectionError, "unavailable"),
        (guarded.client().info, PermissionError, "unauthenticated"),
        (lambda: alice.put(numpy.ones(10**6)), MemoryError, "too_large"),
    ]:
        with pytest.raises(kind) as caught:
            call()
        copy = pickle.loads(pickle.dumps(caught.value))
        assert isinstance(copy, gemm_client.Error)
        assert type(copy).__module__ == "gemm_client"
        assert (type(copy), copy.code, str(copy)) == (caught.type, code, caught.value.args[0])


def test_other_threads_run_during_a_call(start):
    daemon = start()
    client = daemon.client()
    client.info()
    daemon.send(signal.SIGSTOP)
    threading.Timer(0.3, daemon.send, [signal.SIGCONT]).start()
    assert_array_equal(client.matmul(X, X), X @ X)
    with concurrent.futures.ThreadPoolExecutor(8) as threads:
        found = list(threads.map(lambda i: client.matmul(X, X, alpha=i), range(400)))
    assert_array_equal(found, [i * X @ X for i in range(400)])


@pytest.mark.parametrize("over_tcp", [False, True])
def test_ctrl_c_cancels_the_product_and_the_client_goes_on(start, over_tcp):
    daemon = start("--backend", "cpu", address="127.0.0.1:0" if over_tcp else None)
    source = f"""
        import signal, numpy, gemm_client
        signal.signal(signal.SIGINT, signal.default_int_handler)
        client = gemm_client.Client("{daemon.address}")
        w, out = {ENDLESS}, numpy.zeros((6000, 6000), "i8")
        try:
            client.matmul(w, w, out=out, c=out)  # As an input too, it stays whole.
        except KeyboardInterrupt:
            print(client.matmul(w[0], w[0]), out.any(), flush=True)
            input()
    """
    with subprocess.Popen(python(source), stdin=-1, stdout=-1, text=True) as program:
        eventually(lambda: jobs_of(daemon) == 1)
        program.send_signal(signal.SIGINT)
        assert program.stdout.readline() == "6000 False\n"
        eventually(lambda: jobs_of(daemon) == 0)
        program.communicate("\n")
    assert program.returncode == 0


def test_the_interpreter_exits_with_calls_under_way(daemon):
    source = f"""
        import threading, time, gemm_client
        client = gemm_client.Client("{daemon.address}")
        def work():
            while True:
                client.matmul(client.submit([[1.0]], [[1.0]]), [1.0], keep=True)
        for _ in range(4):
            threading.Thread(target=work, daemon=True).start()
        time.sleep(0.3)
    """
    assert run(python(source)).stderr == ""


def test_a_private_daemon_warns_once_on_the_cpu_and_ends_with_its_client(tmp_path):
    source = """
        import os, gemm_client
        for _ in range(2):
            with gemm_client.Client() as client:
                print(client.matmul([2], [3]), client.info().private, os.listdir() != [])
            print(os.listdir())
    """
    env = {"TMPDIR": str(tmp_path), "PYTHONWARNINGS": "always", "GEMMD_BACKEND": BACKEND}
    ended = run(python(source), env, cwd=tmp_path)
    assert ended.stdout == "6 True True\n[]\n" * 2
    assert ended.stderr.count("runs on the CPU") == (BACKEND == "cpu")


def test_a_daemon_that_was_found_is_never_replaced_by_a_private_one(start, default_address):
    daemon = start(address=default_address)
    client = gemm_client.Client(retry_for=0.1)
    assert client.matmul([2], [3]) == 6
    daemon.kill()
    with pytest.raises(ConnectionError):
        client.matmul([2], [3])
    daemon = start(address=default_address)
    client.put(X, "x")
    assert_array_equal(daemon.client().matrix("x"), X)


def test_a_running_daemon_is_preferred(start, default_address):
    daemon = start(address=default_address)
    with gemm_client.Client() as client:
        info = client.info()
    assert (info.address, info.private, info.backend) == (daemon.address, False, BACKEND)
    with pytest.raises(ValueError, match="closed"):
        client.info()
