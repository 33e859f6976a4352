"""numpy.linalg's solvers and factorisations, on the server.

Each function takes NumPy's arguments. It gives NotImplemented for what NumPy is to do on a fetched
copy: stacks of matrices, empty ones, rare options, and the mistakes that NumPy has errors for.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy

from . import _copies, _host, _labels, _native, _stored, _types
from ._errors import warn
from ._stored import StoredMatrix
from ._types import Array, DType

Operand = StoredMatrix | Array

_F64, _C128 = _types.TYPES["f64"], _types.TYPES["c128"]


class _Call:
    """Like NumPy, it always works in double precision, and then rounds the results."""

    def __init__(self, *given: Any) -> None:
        stored = [x for x in given if isinstance(x, StoredMatrix)]
        for x in stored:
            _labels.check_fetch(x._gemm_labels)
        self._first = stored[0]
        self.operands = [_stored.as_operand(x) for x in given]
        dtypes = [x.dtype for x in self.operands]
        self._wide = _C128 if any(dtype.kind == "c" for dtype in dtypes) else _F64
        self._is_single = all(dtype.char in "fF" for dtype in dtypes)
        a = self.operands[0]
        self.is_plain = (
            a.ndim == 2
            and all(dtype.kind in "biu" or dtype.char in "fdFD" for dtype in dtypes)
            and all(x.ndim in (1, 2) and x.size and len(x) == len(a) for x in self.operands)
        )
        self.is_square = self.is_plain and a.shape[0] == a.shape[1]

    def run(self, routine: str, outputs: Sequence[int] = (), **options: Any) -> list[StoredMatrix]:
        """Each output is a matrix."""
        connection = self._first._connection
        places = [self._place(x if x.ndim == 2 else x[:, None]) for x in self.operands]
        settings = {"upper": False, "full": False, "rcond": None} | options
        found = connection.call(_native.Client.compute, routine, places, list(outputs), settings)
        return [self._rounded(_stored.whole(connection, one)) for one in found]

    def _place(self, x: Operand) -> _host.Place:
        groups = ((), (0,), (1,))
        if isinstance(x, StoredMatrix):
            x = x._resolved()
            if x._exact and x.dtype.char in "fF" and self._is_single:
                x = self._converted(x, self._wide)
            if x._exact and (spec := x._layout.spec(_types.NAMES[x._carrier], groups)):
                return _host.Place(x._stored, spec)
            warn("a matrix is fetched and sent again, since gemmd cannot read it where it is")
            x = x._fetch()
        wide = _C128 if x.dtype.kind == "c" else _F64
        return _host.place_of(_host.as_array("the array", x.astype(wide, copy=False)), groups)

    def _rounded(self, x: StoredMatrix) -> StoredMatrix:
        if not self._is_single or x.dtype.kind == "i":
            return x
        return self._converted(x, _types.TYPES["c64" if x.dtype.kind == "c" else "f32"])

    def _converted(self, x: StoredMatrix, dtype: DType) -> StoredMatrix:
        return _stored.keep(x._connection, _copies.identity(x, dtype))

    def like_b(self, x: StoredMatrix) -> StoredMatrix:
        return x if self.operands[1].ndim == 2 else x[:, 0]


@cache
def _tuple_of(function: Callable[[Array], Any]) -> Any:
    """NumPy does not export the types of its results."""
    return type(function(numpy.eye(1)))


def _solve(a: Any, b: Any) -> Any:
    call = _Call(a, b)
    return call.like_b(*call.run("solve")) if call.is_square else NotImplemented


def _inv(a: Any) -> Any:
    call = _Call(a)
    return call.run("inverse")[0] if call.is_square else NotImplemented


def _cholesky(a: Any, *, upper: bool = False) -> Any:
    call = _Call(a)
    return call.run("cholesky", upper=bool(upper))[0] if call.is_square else NotImplemented


def _qr(a: Any, mode: str = "reduced") -> Any:
    call = _Call(a)
    if not call.is_plain or mode not in ("reduced", "complete", "r"):
        return NotImplemented
    if mode == "r":
        return call.run("qr", [1])[0]
    return _tuple_of(numpy.linalg.qr)(*call.run("qr", full=mode == "complete"))


def _eigvalsh(a: Any, UPLO: str = "L") -> Any:  # noqa: N803
    call = _Call(a)
    if not call.is_square or UPLO.upper() not in ("L", "U"):
        return NotImplemented
    return call.run("eigh", [0], upper=UPLO.upper() == "U")[0][:, 0]


def _eigh(a: Any, UPLO: str = "L") -> Any:  # noqa: N803
    call = _Call(a)
    if not call.is_square or UPLO.upper() not in ("L", "U"):
        return NotImplemented
    values, vectors = call.run("eigh", upper=UPLO.upper() == "U")
    return _tuple_of(numpy.linalg.eigh)(values[:, 0], vectors)


def _svd(
    a: Any, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any:
    call = _Call(a)
    if not call.is_plain or hermitian:
        return NotImplemented
    if not compute_uv:
        return call.run("svd", [1])[0][:, 0]
    u, values, vh = call.run("svd", full=bool(full_matrices))
    return _tuple_of(numpy.linalg.svd)(u, values[:, 0], vh)


def _lstsq(a: Any, b: Any, rcond: float | None = None) -> Any:
    call = _Call(a, b)
    if not call.is_plain:
        return NotImplemented
    least = None if rcond is None else float(rcond)
    x, squares, stored_rank, values = call.run("lstsq", [0, 1, 2, 3], rcond=least)
    rows, cols = call.operands[0].shape
    rank = numpy.int32(int(stored_rank))
    residuals = squares[:, 0] if rows > cols == rank else numpy.empty(0, squares.dtype)
    return call.like_b(x), residuals, rank, values[:, 0]


_stored.ON_SERVER |= {
    numpy.linalg.solve: _solve,
    numpy.linalg.inv: _inv,
    numpy.linalg.cholesky: _cholesky,
    numpy.linalg.qr: _qr,
    numpy.linalg.eigvalsh: _eigvalsh,
    numpy.linalg.eigh: _eigh,
    numpy.linalg.svd: _svd,
    numpy.linalg.lstsq: _lstsq,
}
