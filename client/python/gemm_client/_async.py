"""Submitting from an event loop: the blocking call runs on a thread, and can be cancelled."""

import asyncio
import concurrent.futures
import os
from collections.abc import Callable
from typing import Any

from . import _native
from ._future import Future

# Not the loop's default executor, whose other users would wait while the daemon's queue is full.
_MOST_THREADS = 32


async def submit(call: Callable[[], Future[Any]]) -> Future[Any]:
    interrupter = _native.Interrupter()
    submission = _threads.submit(interrupter.run, call)
    try:
        return await asyncio.wrap_future(submission)
    except asyncio.CancelledError:
        interrupter.interrupt()
        submission.add_done_callback(_cancel_if_accepted)
        raise


def _cancel_if_accepted(submission: concurrent.futures.Future[Future[Any]]) -> None:
    if not submission.cancelled() and submission.exception() is None:
        submission.result()._cancel(patience=0)


def _make_threads() -> None:
    global _threads
    _threads = concurrent.futures.ThreadPoolExecutor(_MOST_THREADS, "gemm_client submit")


_threads: concurrent.futures.ThreadPoolExecutor
_make_threads()
os.register_at_fork(after_in_child=_make_threads)
