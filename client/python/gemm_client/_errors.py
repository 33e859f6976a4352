"""gemmd's errors as Python's, and the package's warnings."""

import inspect
import warnings
from collections.abc import Callable
from pathlib import PurePath
from types import FrameType

from numpy.linalg import LinAlgError


class Error(RuntimeError):
    """A call to gemmd failed. `code` is a stable name for the reason, such as "overloaded"."""

    code = "system"


# Python's own comes first in each: its __new__ must be the one that unpickling finds.
class InvalidArgumentError(ValueError, Error):
    """The request breaks a rule, which the message names."""


class NotFoundError(KeyError, Error):
    """There is no such matrix, or it has expired or gone with a restart."""

    __str__ = Error.__str__  # KeyError's would quote the message.


class UnavailableError(ConnectionError, Error):
    """The daemon cannot be reached, or is stopping."""


class DeadlineExceededError(TimeoutError, Error):
    """The product's timeout has passed."""


class TooLargeError(MemoryError, Error):
    """It would not fit even on an idle daemon."""


class UnauthenticatedError(PermissionError, Error):
    """The daemon wants a token, and got none that it knows."""


class NumericalError(LinAlgError, Error):
    """A matrix is singular, not positive definite or not finite, or it did not converge.

    Or an integer score of `nearest` does not fit in its type.
    """


_KINDS: dict[str, type[Error]] = {
    "invalid_argument": InvalidArgumentError,
    "not_found": NotFoundError,
    "server_restarted": NotFoundError,
    "expired": NotFoundError,
    "unavailable": UnavailableError,
    "deadline_exceeded": DeadlineExceededError,
    "too_large": TooLargeError,
    "unauthenticated": UnauthenticatedError,
    "numerical": NumericalError,
}


for _kind in (Error, *_KINDS.values()):
    _kind.__module__ = "gemm_client"  # For tracebacks, and for pickles that outlast this file.


def error_of(code: str, message: bytes) -> Error:
    """The native module calls this."""
    error = _KINDS.get(code, Error)(message.decode(errors="backslashreplace"))
    error.code = code
    return error


def not_found(message: str) -> Error:
    return error_of("not_found", message.encode())


def warn(message: str) -> None:
    """A RuntimeWarning, laid at the line of the program that has led to it."""
    level = _frames_while(lambda frame: _is_ours(frame) or is_in_library(frame))
    if level is None:  # The program itself is an installed package.
        level = _frames_while(_is_ours)
    warnings.warn(message, RuntimeWarning, stacklevel=level or 1)


def _frames_while(skipped: Callable[[FrameType], bool]) -> int | None:
    """How many of the stack's frames to pass over, from this one on. None if that is all."""
    frame, count = inspect.currentframe(), 0
    while frame and skipped(frame):
        frame, count = frame.f_back, count + 1
    return count if frame else None


def is_in_library(frame: FrameType) -> bool:
    """Whether its code is from an installed package."""
    folders = PurePath(frame.f_code.co_filename).parts
    return "site-packages" in folders or "dist-packages" in folders


def _is_ours(frame: FrameType) -> bool:
    return frame.f_globals.get("__package__") == __package__
