"""An event loop goes on while it submits. Each test would hang if a call blocked it."""

import asyncio
import signal

import numpy
import pytest
from numpy.testing import assert_array_equal

X = numpy.arange(4.0).reshape(2, 2)


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.01)


async def still_pending(task):
    return not (await asyncio.wait([task], timeout=0.2))[0]


def endless_operand(client):
    return client.put(numpy.ones((6000, 6000), "i8"))  # Its square takes minutes on the CPU.


def test_products_are_awaited_gathered_and_chained(client):
    async def main():
        hidden = await client.submit_async(X, X, keep=True)
        found = await asyncio.gather(*(client.matmul_async(hidden, X, alpha=i) for i in range(100)))
        assert_array_equal(found, [i * X @ X @ X for i in range(100)])
        assert (await client.matmul_async(X, X, keep="square")).name == "square"
        with pytest.raises(ValueError, match="must match"):
            await client.matmul_async(X, numpy.ones(3))

    asyncio.run(main())


@pytest.mark.parametrize("connected", [False, True])
@pytest.mark.parametrize("address", [None, "127.0.0.1:0"])
def test_the_loop_runs_while_it_connects_and_sends(start, address, connected):
    daemon = start(address=address)
    client, a = daemon.client(), numpy.ones((3000, 3000))
    if connected:
        client.info()

    async def main():
        daemon.send(signal.SIGSTOP)
        task = asyncio.create_task(client.matmul_async(a, a[0]))
        assert await still_pending(task)
        daemon.send(signal.SIGCONT)
        assert_array_equal(await task, a @ a[0])

    asyncio.run(main())


def test_a_full_queue_holds_up_neither_the_loop_nor_its_executor(start):
    client = start("--backend", "cpu", "--max-jobs", "1").client(retry_for=200)
    w = endless_operand(client)

    async def main():
        endless = asyncio.create_task(client.matmul_async(w, w))
        await until(lambda: client.info().jobs == 1)
        waiting = [asyncio.create_task(client.matmul_async(X, X, alpha=i)) for i in range(40)]
        assert await still_pending(waiting[0])
        assert await asyncio.to_thread(sum, [1, 2]) == 3
        endless.cancel()
        assert_array_equal(await asyncio.gather(*waiting), [i * X @ X for i in range(40)])

    asyncio.run(main())


def test_a_task_that_is_cancelled_before_its_job_is_accepted_leaves_none(start):
    """They would fill all threads, and the last product could never be submitted."""
    client = start("--backend", "cpu", "--max-jobs", "1").client(retry_for=3600)
    w = endless_operand(client)

    async def main():
        endless = await client.submit_async(w, w)
        tasks = [asyncio.create_task(client.matmul_async(w, w, keep="late")) for _ in range(40)]
        assert await still_pending(tasks[0])
        for task in tasks:
            task.cancel()
        with pytest.raises(ValueError, match="must match"):
            await client.matmul_async(X, numpy.ones(3))
        assert endless.cancel()
        assert_array_equal(await client.matmul_async(X, X), X @ X)
        await until(lambda: client.info().jobs == 0 and not client.names())

    asyncio.run(main())


def test_a_job_that_is_accepted_as_its_task_is_cancelled_is_cancelled_too(start):
    client = start("--backend", "cpu").client()
    w = endless_operand(client)

    async def main():
        task = asyncio.create_task(client.submit_async(w, w))
        await asyncio.sleep(0)
        while not client.jobs():  # The loop does not run, so the task cannot learn of it.
            pass
        task.cancel()
        await until(lambda: [job.state for job in client.jobs()] == ["cancelled"])
        assert task.cancelled()

    asyncio.run(main())


def test_a_job_that_is_accepted_while_the_daemon_is_stuck_is_cancelled_too(start):
    daemon = start("--backend", "cpu")
    client = daemon.client()
    w = endless_operand(client)

    async def main():
        daemon.send(signal.SIGSTOP)
        task = asyncio.create_task(client.submit_async(w, w, keep="late"))
        assert await still_pending(task)
        task.cancel()
        assert not await still_pending(task)
        await asyncio.sleep(0.3)  # Usually long enough for its thread to give the call up.
        daemon.send(signal.SIGCONT)
        assert_array_equal(await client.matmul_async(X, X, priority="high"), X @ X)
        await until(lambda: client.info().jobs == 0)

    asyncio.run(main())


def test_a_timeout_leaves_a_job_that_was_to_outlast_its_client(start):
    client = start("--backend", "cpu").client()
    w = endless_operand(client)
    submitted = client.submit(w, w)

    async def main():
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(watched := client.job(submitted.id), 0.05)
        with pytest.raises(TypeError, match="durable"):
            await client.matmul_async(X, X, durable=True)
        assert not watched.cancelled()

    asyncio.run(main())
    assert submitted.cancel()
