"""numpy.matmul on a GPU that gemmd serves, on this machine or another.

>>> client = gemm_client.Client()
>>> d = client.matmul(a, b)
"""

from . import _linalg, _native  # noqa: F401 (The first adds itself to StoredMatrix.)
from ._client import Client
from ._connection import ServerInfo
from ._errors import (
    DeadlineExceededError,
    Error,
    InvalidArgumentError,
    NotFoundError,
    NumericalError,
    TooLargeError,
    UnauthenticatedError,
    UnavailableError,
)
from ._future import Future
from ._search import Neighbours
from ._stored import StoredMatrix

__version__ = _native.version

__all__ = [
    "Client",
    "DeadlineExceededError",
    "Error",
    "Future",
    "InvalidArgumentError",
    "Neighbours",
    "NotFoundError",
    "NumericalError",
    "ServerInfo",
    "StoredMatrix",
    "TooLargeError",
    "UnauthenticatedError",
    "UnavailableError",
]
