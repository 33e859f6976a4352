"""numpy.take and numpy.concatenate, on the server.

Each function takes NumPy's arguments. It gives NotImplemented for what NumPy is to do on a fetched
copy: rare options, views that gemmd cannot describe, and the mistakes that NumPy has errors for.
"""

import operator
from typing import Any

import numpy
from numpy.typing import DTypeLike

from . import _casts, _host, _native, _stored, _types
from ._connection import Connection
from ._handle import Handle
from ._host import Place
from ._labels import Axis
from ._layout import Layout
from ._stored import StoredMatrix
from ._types import Array, DType


def _as_rows(x: StoredMatrix | Array, axis: int, carrier: DType) -> Place | None:
    """With one row for each position along the axis."""
    others = [other for other in range(x.ndim) if other != axis]
    if not isinstance(x, StoredMatrix):
        return _host.place_of(x.astype(carrier, copy=False), ((), (axis,), others))
    spec = x._layout.spec(_types.NAMES[carrier], ((), (axis,), others))
    return Place(x._stored, spec) if spec and x._carrier == carrier else None


def _layout_of_rows(like: StoredMatrix, axis: int, rows: tuple[int, ...]) -> Layout:
    """Of a result in which the axes `rows` have the place of `axis`, and lie outermost."""
    packed = Layout.packed((*rows, *like.shape[:axis], *like.shape[axis + 1 :]))
    axes, count = range(len(packed.shape)), len(rows)
    return packed.pick([*axes[count : count + axis], *axes[:count], *axes[count + axis :]])


def _is_axis(axis: Any, of: Any) -> bool:
    return hasattr(axis, "__index__") and -of.ndim <= operator.index(axis) < of.ndim


def _take(a: Any, indices: Any, axis: Any = None, out: Any = None, mode: str = "raise") -> Any:
    if not isinstance(a, StoredMatrix) or out is not None or mode != "raise":
        return NotImplemented
    if axis is None:
        if a._layout.strides != Layout.packed(a.shape).strides:
            return NotImplemented
        a, axis = a._viewed(Layout((a.size,), (1,), a._layout.offset), ()), 0
    rows = numpy.asarray(indices)
    if not _is_axis(axis, a) or (rows.size and rows.dtype.kind not in "iu"):
        return NotImplemented
    axis = operator.index(axis) % a.ndim
    if (place := _as_rows(a, axis, a._carrier)) is None:
        return NotImplemented
    extent = a.shape[axis]
    for index in (int(rows.min()), int(rows.max())) if rows.size else ():
        if not -extent <= index < extent:
            raise IndexError(f"index {index} is out of bounds for axis {axis} with size {extent}")
    positions = rows.astype("int64").ravel() % max(extent, 1)
    stored = a._connection.call(_native.Client.take_rows, place, positions)
    labels = a._gemm_labels
    if labels:
        name, own = labels[axis]
        taken = Axis(name, None if own is None else own[positions])
        new = (taken,) if rows.ndim == 1 else (Axis(),) * rows.ndim
        labels = (*labels[:axis], *new, *labels[axis + 1 :])
    layout = _layout_of_rows(a, axis, rows.shape)
    handle = Handle(a._connection, stored)
    return StoredMatrix(handle, layout, a.dtype, a._exact, labels, a._conjugated)._or_number()


def _concatenate(
    arrays: Any,
    /,
    axis: Any = 0,
    out: Any = None,
    *,
    dtype: DTypeLike | None = None,
    casting: Any = "same_kind",
) -> Any:
    parts = [_stored.as_operand(x) for x in arrays]
    stored = [x for x in parts if isinstance(x, StoredMatrix)]
    if out is not None or not stored or not _is_axis(axis, stored[0]):
        return NotImplemented
    axis, connection = operator.index(axis) % stored[0].ndim, stored[0]._connection
    empty = [numpy.empty(0, x.dtype) for x in parts]
    dtype = numpy.concatenate(empty, dtype=dtype, casting=casting).dtype
    if (
        len({(x.ndim, x.shape[:axis], x.shape[axis + 1 :]) for x in parts}) > 1
        or not all(x._connection.shares_daemon_with(connection) for x in stored)
        or any(x.dtype != dtype and not _widens(x.dtype, dtype) for x in stored)
    ):
        return NotImplemented
    parts = [_as_type(x, dtype) for x in parts]
    stored = [x for x in parts if isinstance(x, StoredMatrix)]
    places = [place for x in parts if (place := _as_rows(x, axis, stored[0]._carrier))]
    if len(places) < len(parts):
        return NotImplemented
    joined = connection.call(_native.Client.concatenate, places, "", None)
    layout = _layout_of_rows(stored[0], axis, (sum(x.shape[axis] for x in parts),))
    exact = all(x._exact for x in stored)
    return StoredMatrix(Handle(connection, joined), layout, dtype, exact, ())


def _widens(source: DType, target: DType) -> bool:
    return target in _types.NAMES and target.kind != "c" and numpy.can_cast(source, target)


def _as_type(x: StoredMatrix | Array, dtype: DType) -> StoredMatrix | Array:
    if not isinstance(x, StoredMatrix):
        return _host.as_array("the array", x.astype(dtype, copy=False))
    return x._resolved() if x.dtype == dtype else x._times(numpy.ones((), dtype))


def _vstack(tup: Any, **options: Any) -> Any:
    parts = map(_stored.as_operand, tup)
    return _concatenate([x[(None,) * max(2 - x.ndim, 0)] for x in parts], **options)


def _append(arr: Any, values: Any, axis: Any = None) -> Any:
    return _concatenate((arr, values), axis)


def append(connection: Connection, name: str, given: Any) -> StoredMatrix:
    """See `Client.append`."""
    old = _stored.whole(connection, connection.call(_native.Client.find, name))
    rows = given._resolved() if isinstance(given, StoredMatrix) else _host.as_array("rows", given)
    if rows.ndim == old.ndim - 1:
        rows = rows[None]
    if rows.shape[1:] != old.shape[1:] or rows.ndim != old.ndim:
        raise ValueError(f"rows has the shape {rows.shape}, but {name!r} has {old.shape}")
    in_place = isinstance(rows, StoredMatrix) and rows._exact and _as_rows(rows, 0, old.dtype)
    place = in_place or _as_rows(_held_by(old.dtype, numpy.asarray(rows), name), 0, old.dtype)
    del old  # If another append comes first, this version would only take up memory.
    return _stored.whole(connection, connection.call(_native.Client.append, name, place), name)


def _held_by(dtype: DType, rows: Array, name: str) -> Array:
    _types.check_cast("rows", rows.dtype, dtype)
    with numpy.errstate(all="ignore"):
        converted = rows.astype(dtype, copy=False)
    if converted is not rows and _casts.changes(rows, converted).any():
        raise TypeError(
            f"{name!r} is {dtype}, which would change the rows; convert them with astype first"
        )
    return converted


_stored.ON_SERVER |= {
    numpy.take: _take,
    numpy.concatenate: _concatenate,
    numpy.vstack: _vstack,
    numpy.append: _append,
}
