"""Submitted products, and the thread that completes their futures."""

import concurrent.futures
import itertools
import os
import threading
import traceback
import weakref
from collections.abc import Callable, Generator
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar, cast

from . import _native
from ._errors import Error
from ._remote import PendingArray
from ._stored import StoredMatrix
from ._types import Array

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

T = TypeVar("T")

HandOut = Callable[[Any], tuple[_native.Job, str]]
"""Given a job, or its result once that has been fetched: a job that stays, and its id."""


class Future(concurrent.futures.Future[T], PendingArray):
    """A product that the daemon has accepted. It can be awaited, and be another's operand at once.

    Dropping it does not cancel the product. Callbacks run one at a time on a thread of this
    package's, so one that waits for another future never returns.
    """

    def __init__(
        self,
        job: _native.Job,
        stored: StoredMatrix,
        unpack: Callable[[Array], Any] | None,
        hand_out: HandOut,
        stays: bool,
    ) -> None:
        """Not for users: see `Client.submit`. Without `unpack`, the result is not fetched.

        A job that `stays` is one that outlasts its client already.
        """
        super().__init__()
        self._job: _native.Job | None = job
        self._stored: StoredMatrix | None = stored
        self._gemm_labels = stored._gemm_labels
        self._unpack = unpack
        self._hand_out = hand_out
        self._given_out = False
        self._id: str | None = None
        self._id_lock = threading.Lock()
        self._held = job if stays else None  # So that it does not expire.
        self._loops: dict[Callable[[Any], object], AbstractEventLoop] = {}
        super().add_done_callback(lambda done: cast(Future[T], done)._wake_loops())
        _futures.add(self)
        _collector.watch(self, job, fetch=unpack is not None)

    @property
    def id(self) -> str:
        """For `Client.job`, in any process. Reading it makes the job outlast this one.

        The first read calls the daemon, and must come before `result` unless the job stays anyway.
        """
        with self._id_lock:
            if self._id is None:
                self._held, self._id = self._hand_out(self._held or self._job or self._untouched())
            return self._id

    def result(self, timeout: float | None = None) -> T:
        result = super().result(timeout)
        self._given_out = True
        return result

    def _untouched(self) -> T:
        """The fetched result, unless the program may have changed it."""
        if self._given_out:
            raise ValueError(
                "the daemon has freed this job's result, since it has been collected; read id "
                "before the result, or pass durable=True or keep=True to submit"
            )
        return super().result()

    def cancel(self) -> bool:
        """Stops the product, even if it has begun. False if it had ended otherwise.

        An event loop may be the caller, so a daemon that does not answer at once is not waited for.
        """
        return self._cancel(patience=0.25)

    def _cancel(self, patience: float) -> bool:
        job = self._job
        if job is None or self.done():
            return self.cancelled()
        too_late = threading.Event()

        def ask() -> None:
            with suppress(Error):  # The job has gone with its daemon.
                if not job.cancel():
                    too_late.set()

        asker = threading.Thread(target=ask, name="gemm_client cancel", daemon=True)
        asker.start()
        asker.join(patience)
        return not too_late.is_set() and super().cancel()

    def __await__(self) -> Generator[Any, None, T]:
        import asyncio  # It takes longer to import than this package does.

        loop = asyncio.get_running_loop()
        ended = asyncio.Event()

        def wake(_future: object) -> None:
            ended.set()

        self._call_back_on(loop, wake)
        try:
            yield from ended.wait().__await__()
        except asyncio.CancelledError:
            if self._held is None:  # Otherwise another process may want it.
                self._cancel(patience=0)
            raise
        finally:
            self.remove_done_callback(wake)
        if self.cancelled():
            raise asyncio.CancelledError
        return self.result()

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "a future cannot be pickled; pass its id to client.job in the other process"
        )

    def add_done_callback(self, fn: Callable[[concurrent.futures.Future[T]], object]) -> None:
        # asyncio.wait takes this for a future of its own loop, and must be called back there. Any
        # other callback cannot wait for a loop, which may be blocked, as a notebook's is.
        if getattr(fn, "__module__", None) != "asyncio.tasks":
            super().add_done_callback(fn)
            return
        import asyncio

        self._call_back_on(asyncio.get_running_loop(), fn)

    def remove_done_callback(self, fn: Callable[[Any], object]) -> int:
        """For asyncio.wait alone."""
        return int(self._loops.pop(fn, None) is not None)

    def _call_back_on(self, loop: "AbstractEventLoop", fn: Callable[[Any], object]) -> None:
        self._loops[fn] = loop
        if self.done():
            self._wake_loops()

    def _wake_loops(self) -> None:
        with suppress(KeyError):
            while True:
                fn, loop = self._loops.popitem()
                with suppress(RuntimeError):  # The loop has been closed.
                    loop.call_soon_threadsafe(fn, self)

    def _operand(self) -> Any:
        stored = self._stored
        return super().result() if stored is None else stored

    def _complete(self, cancelled: bool, error: Error | None, data: Array | None) -> None:
        if cancelled:
            super().cancel()
        if not self.set_running_or_notify_cancel():
            return
        try:
            if error is not None:
                raise error
            result: Any = self._stored
            if self._unpack is not None and data is not None:
                result = self._unpack(data)
                self._job = self._stored = None  # So that old futures do not fill the daemon.
        except Exception as failure:
            self.set_exception(failure.with_traceback(None))
        else:
            self.set_result(result)

    def _after_fork(self) -> None:
        """In the child, where its lock may be held, and its waiters and callbacks are the parent's.

        One that is pending fails, since the parent frees a result as soon as it has fetched it.
        """
        self._condition = threading.Condition()
        self._id_lock = threading.Lock()
        self._loops.clear()
        cancelled = self.cancelled()
        if self.done() and not cancelled:
            return
        concurrent.futures.Future.__init__(self)
        if self._unpack is not None:
            self._stored = None
        error = Error("this future was pending at the fork, so only the parent gets its result")
        self._complete(cancelled, error, None)


class _Collector:
    def __init__(self) -> None:
        self.completions = _native.Completions()
        self.tokens = itertools.count()
        self.pending: dict[int, Future[Any]] = {}
        self.started = threading.Lock()

    def watch(self, future: Future[Any], job: _native.Job, fetch: bool) -> None:
        if self.started.acquire(blocking=False):
            threading.Thread(target=self.run, name="gemm_client futures", daemon=True).start()
        token = next(self.tokens)
        self.pending[token] = future
        self.completions.watch(job, token, fetch)

    def run(self) -> None:
        while True:
            try:
                self.complete(*self.completions.next())
            except BaseException:  # From a callback: the base class catches only Exception.
                traceback.print_exc()

    def complete(
        self, token: int, cancelled: bool, error: Error | None, data: Array | None
    ) -> None:
        try:
            self.pending[token]._complete(cancelled, error, data)
        finally:
            del self.pending[token]


def _restart_in_child() -> None:
    global _collector
    _collector = _Collector()
    for future in list(_futures):
        future._after_fork()


_collector = _Collector()
_futures: weakref.WeakSet[Future[Any]] = weakref.WeakSet()
os.register_at_fork(after_in_child=_restart_in_child)
