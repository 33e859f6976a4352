"""New stored matrices with the values of an array or of another: converted, packed or named."""

from typing import TypeVar

import ml_dtypes
import numpy

from . import _casts, _host, _native, _types
from ._connection import Connection
from ._errors import InvalidArgumentError, warn
from ._handle import Handle
from ._host import Place
from ._layout import Layout
from ._product import Operand, Product
from ._remote import RemoteArray
from ._types import Array, DType

_Remote = TypeVar("_Remote", bound=RemoteArray)

_F64, _C128 = _types.TYPES["f64"], _types.TYPES["c128"]
_RESULT_TYPES = _types.NAMES.keys() - {_types.TYPES["i8"]}


def upload(connection: Connection, values: Array, name: str = "", shared: bool = False) -> Handle:
    """The values are from `_host.as_array`."""
    if name and not _types.carries_exactly(values.dtype) and (values >> 63).any():
        raise ValueError(f"a named {values.dtype} array is stored as int64, so it must fit that")
    axes = range(values.ndim)
    # Whoever finds the name sees the carrier, and products of int8 would wrap.
    counts = name and values.dtype == bool
    carried = values.astype("int32" if counts else _types.CARRIERS[values.dtype], copy=False)
    place = _host.place_of(carried, (axes[:-2], axes[-2:-1], axes[-1:]))
    stored = connection.call(_native.Client.put, place, name, values.shape, shared)
    return Handle(connection, stored, name)


def identity(x: Operand, dtype: DType, name: str = "") -> Product:
    """A product without terms, to which x is added. It gives 0.0 for -0.0.

    Integers must only be widened.
    """
    kinds = _types.kind(x.dtype) + _types.kind(dtype)
    terms = _C128 if "c" in kinds else _F64 if "f" in kinds else dtype
    a, b = numpy.empty((*x.shape[:-1], 0), terms), numpy.empty((0, *x.shape[-1:]), terms)
    return Product(a, b, {"c": x, "out_dtype": dtype}, name)


def copy(x: _Remote, dtype: DType, name: str = "", shared: bool = False) -> _Remote:
    """In C order, and converted as by `_casts.cast`. What the daemon cannot do is done here."""
    _casts.check_kinds("the matrix", x.dtype, dtype)
    if shared:
        return _through_client(x, dtype, "share a matrix that it already holds", name, shared)
    try:
        return _on_server(x._resolved(), dtype, name)
    except _CannotCopyError as error:
        cause = str(error)
    return _through_client(x, dtype, cause, name)


def conjugated(x: _Remote) -> _Remote:
    """A copy of a conjugated view, in which the daemon has the conjugates themselves."""
    column = x._viewed(x._layout.select((..., None)), ())
    product = Product(column, numpy.ones(1, x.dtype), {}, name="")
    result = _kept(x, product)
    if _is_finite(result):  # Times 1 + 0j, an infinite part makes the other part NaN.
        return result
    return _through_client(x, x.dtype, "conjugate infinities and NaNs")


def _through_client(
    x: _Remote, dtype: DType, cause: str, name: str = "", shared: bool = False
) -> _Remote:
    values = numpy.ascontiguousarray(_casts.cast("the matrix", x._fetch(), dtype))
    warn(f"the matrix is fetched and sent again, since gemmd cannot {cause}")
    return x._whole(upload(x._connection, values, name, shared), dtype, x._gemm_labels)


class _CannotCopyError(Exception):
    """The message completes "gemmd cannot"."""


def _on_server(x: _Remote, dtype: DType, name: str) -> _Remote:
    if not x._exact or (name and x.dtype.kind == dtype.kind == "b"):
        raise _CannotCopyError(f"copy this {x.dtype} matrix, which it holds as {x._carrier}")
    if x.dtype != dtype or not _as_rows(x):
        x = _converted(x, dtype)
        if not name:
            return x
    try:
        if x.ndim > 2 and name and dtype in _RESULT_TYPES and _is_batch(x):
            return _kept(x, identity(x, dtype, name))  # C++ and the command line get a batch.
        stored = x._connection.call(_native.Client.concatenate, [_as_rows(x)], name, x.shape)
    except InvalidArgumentError as error:
        if "different servers" not in str(error):
            raise
        raise _CannotCopyError(f"move it to the server of the name {name!r}") from None
    return x._whole(Handle(x._connection, stored, name), dtype, x._gemm_labels)


def _as_rows(x: RemoteArray) -> Place | None:
    """As one matrix, which lists the elements in C order, with the usual rows if it can."""
    axes = range(x.ndim)
    splits = range(x.ndim - 1, -1 if x.ndim > 2 else x.ndim - 2, -1)
    for split in (*splits, x.ndim):
        if spec := x._layout.spec(_types.NAMES[x._carrier], ((), axes[:split], axes[split:])):
            return Place(x._stored, spec)
    return None


def _is_batch(x: RemoteArray) -> bool:
    axes = range(x.ndim)
    return x._layout.spec("", (axes[:-2], axes[-2:-1], axes[-1:])) is not None


def _converted(x: _Remote, dtype: DType) -> _Remote:
    is_floating = _types.kind(dtype) in "fc"
    widens = _types.kind(x.dtype) in "biu" and numpy.can_cast(x.dtype, dtype)
    if dtype not in _RESULT_TYPES or not (is_floating or widens):
        same = dtype == x.dtype
        raise _CannotCopyError(f"reorder {dtype}" if same else f"convert {x.dtype} to {dtype}")
    # With each element as a row of its own, the last axis can have any stride.
    source = x if _is_batch(x) else x._viewed(x._layout.select((..., None)), ())
    if not _is_batch(source):
        raise _CannotCopyError("read it with these strides")
    converted = _kept(source, identity(source, dtype))._viewed(
        Layout.packed(x.shape), x._gemm_labels
    )
    if is_floating and _largest(x.dtype) > _largest(dtype) and not _is_finite(converted):
        raise _CannotCopyError(f"tell its infinities and NaNs from values too large for {dtype}")
    return converted


def _kept(like: _Remote, product: Product) -> _Remote:
    handle = product.keep(like._connection)
    return type(like)(handle, product.geometry.result, product.dtype, True, like._gemm_labels)


def _largest(dtype: DType) -> float:
    if dtype.kind in "biu":
        return 1 if dtype.kind == "b" else numpy.iinfo(dtype).max
    return float(ml_dtypes.finfo(dtype).max)  # type: ignore[no-untyped-call]


def _is_finite(packed: RemoteArray) -> bool:
    """By its squares, in double precision: so numbers beyond 1e154 count as infinite."""
    flat = packed._viewed(Layout.packed((packed.size,)), ())
    squares = Product(flat, flat, {"dtype": _C128 if flat.dtype.kind == "c" else _F64}, "")
    return bool(numpy.isfinite(squares.fetch(packed._connection)))
