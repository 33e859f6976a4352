"""gemmd's errors as Python's, and the package's warnings."""

import inspect
import warnings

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


def warn(message: str) -> None:
    """A RuntimeWarning, laid at the first caller outside this package."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__package__") == __package__:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, RuntimeWarning, stacklevel=level)
