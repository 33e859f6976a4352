"""NumPy's functions that need only a stored matrix's views, shape or type.

Each takes NumPy's arguments, and gives NotImplemented for what NumPy is to do on a fetched copy.
Others, such as numpy.transpose and numpy.moveaxis, need nothing here, since they call the methods.
"""

from collections.abc import Callable
from typing import Any

import numpy

from . import _stored
from ._stored import StoredMatrix


def _trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, *args: Any, **rest: Any) -> Any:
    """Only the diagonal is fetched."""
    if not isinstance(a, StoredMatrix):
        return NotImplemented
    return a.diagonal(offset, axis1, axis2).fetch().sum(-1, *args, **rest)


def _diag(v: StoredMatrix, k: int = 0) -> Any:
    return v.diagonal(k) if v.ndim == 2 else NotImplemented


def _expand_dims(a: StoredMatrix, axis: Any) -> Any:
    return a.reshape(numpy.expand_dims(a._stand_in(), axis).shape)


def _ravel(a: StoredMatrix, order: Any = "C") -> Any:
    return a.ravel(order) if order in ("C", "F") else NotImplemented


def _at_least(ndim: int) -> Callable[..., Any]:
    def function(*arrays: Any) -> Any:
        if len(arrays) != 1:
            return NotImplemented
        return arrays[0][(None,) * max(ndim - arrays[0].ndim, 0)]

    return function


_stored.ON_SERVER |= {
    numpy.trace: _trace,
    numpy.diag: _diag,
    numpy.diagonal: lambda a, *args, **options: a.diagonal(*args, **options),
    numpy.expand_dims: _expand_dims,
    numpy.ravel: _ravel,
    numpy.atleast_1d: _at_least(1),
    numpy.atleast_2d: _at_least(2),
    numpy.result_type: lambda *given: numpy.result_type(
        *(x.dtype if isinstance(x, StoredMatrix) else x for x in given)
    ),
}
if hasattr(numpy, "matrix_transpose"):  # From NumPy 2 on.
    _stored.ON_SERVER |= {
        numpy.matrix_transpose: lambda x: x.mT,
        numpy.astype: lambda x, dtype, *, copy=True, device=None: x.astype(dtype, copy=copy),
    }
