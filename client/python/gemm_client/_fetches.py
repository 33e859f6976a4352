"""The warning about a large download that the program did not ask for."""

import dis
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from types import FrameType

from ._errors import is_in_library, warn

_MOST_BYTES = 64 * 2**20
_CONVERSIONS = {"array", "asarray", "asanyarray", "ascontiguousarray", "asfortranarray"}


@dataclass
class Call:
    """One of the program's, which may fetch several matrices, or one several times."""

    fetched_bytes: int = 0
    warned: bool = False


_current: ContextVar[Call | None] = ContextVar("call", default=None)


@contextmanager
def one_call() -> Iterator[Call]:
    """What is fetched inside is added up, for one warning at most."""
    call = _current.get() or Call()
    token = _current.set(call)
    try:
        yield call
    finally:
        _current.reset(token)


def announce(nbytes: int, converter: FrameType | None = None) -> None:
    """Comes before the download, so that a program which makes warnings errors is spared it.

    `converter` is the frame that has had NumPy make an array of the matrix, if that is the cause.
    """
    outer = _current.get()
    call = outer or Call()
    call.fetched_bytes += nbytes
    if call.fetched_bytes <= _MOST_BYTES or call.warned:
        return
    if outer is None and converter is not None and _asks_for_array(converter):
        return
    call.warned = True
    warn(
        f"this call does not run on the server, so it fetches {call.fetched_bytes / 2**20:.0f} MiB "
        "of stored data; to do that once and with no warning, use the matrix's fetch()"
    )


def _asks_for_array(frame: FrameType) -> bool:
    """Whether the program itself is calling numpy.asarray or the like.

    `array.dot(stored)` reaches `__array__` in just the same way, so only the names on the present
    line of the frame tell the two apart.
    """
    if is_in_library(frame):
        return False
    line = frame.f_lineno
    on_line = (
        x for x in dis.get_instructions(frame.f_code) if x.positions and x.positions.lineno == line
    )
    return any(isinstance(x.argval, str) and x.argval in _CONVERSIONS for x in on_line)
