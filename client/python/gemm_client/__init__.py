"""numpy.matmul on a GPU that gemmd serves, on this machine or another.

>>> client = gemm_client.Client()
>>> d = client.matmul(a, b)
"""

# All but _native add NumPy's functions to StoredMatrix.
from . import _contractions, _linalg, _native, _rearrangements  # noqa: F401
from ._client import Client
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
from ._info import JobInfo, MatrixInfo, MemoryInfo, ServerInfo
from ._search import Neighbours
from ._stored import StoredMatrix
from ._torch import to_torch

__version__ = _native.version

__all__ = [
    "Client",
    "DeadlineExceededError",
    "Error",
    "Future",
    "InvalidArgumentError",
    "JobInfo",
    "MatrixInfo",
    "MemoryInfo",
    "Neighbours",
    "NotFoundError",
    "NumericalError",
    "ServerInfo",
    "StoredMatrix",
    "TooLargeError",
    "UnauthenticatedError",
    "UnavailableError",
    "to_torch",
]
