"""Arrays that the daemon holds."""

import math
import numbers
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NoReturn, Unpack, cast, overload

import numpy
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike

from . import _host, _labels, _native, _types
from ._connection import Connection
from ._errors import TooLargeError, warn
from ._labels import Labels
from ._layout import Axes, Index, Layout
from ._product import OperandLike, Options, Product
from ._remote import RemoteArray
from ._types import Array, DType

# NumPy's functions that have a counterpart on the server. The modules with those add them.
ON_SERVER: dict[Any, Callable[..., Any]] = {}

_METHODS_THAT_WRITE = (
    "byteswap",
    "fill",
    "itemset",
    "partition",
    "put",
    "resize",
    "setfield",
    "setflags",
    "sort",
)


class _OnClassAlone:
    """A method that an instance seems to lack.

    NumPy looks for `__array_function__` on the class. xarray and Dask look on the instance, and
    would keep a stored matrix that had it in place of an array, where they are to fetch it.
    """

    def __init__(self, method: Callable[..., Any]) -> None:
        self._method = method

    def __get__(self, instance: object, owner: type) -> Callable[..., Any]:
        if instance is not None:
            raise AttributeError(self._method.__name__)
        return self._method


class StoredMatrix(RemoteArray, NDArrayOperatorsMixin):
    """An array on the server, which never changes. `numpy.asarray` fetches it.

    `@`, `.T`, slicing, indexing by one array, `*` and `/` by a number, numpy.concatenate, and
    numpy.linalg's solvers and factorisations give another one, and do not fetch it. Any other
    operator, function or method of an ndarray works on a fetched copy.
    Without a name, it is freed with its last view.
    It has at least one axis: a single number is fetched at once, as a NumPy scalar.
    """

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def T(self) -> "StoredMatrix":  # noqa: N802
        """With all axes reversed, as in NumPy."""
        return self._picked(range(self.ndim)[::-1])

    @property
    def mT(self) -> "StoredMatrix":  # noqa: N802
        """With each matrix of a batch transposed."""
        if self.ndim < 2:
            raise ValueError(f"mT needs 2 dimensions or more, but the shape is {self.shape}")
        return self._picked([*range(self.ndim - 2), -1, -2])

    @property
    def __pandas_priority__(self) -> int:
        """pandas's operators take only a vector, so for a matrix they must defer to ours.

        Deferring always would break `series += vector`, which does not expect it.
        """
        return 5000 if self.ndim > 1 else 0

    @overload
    def __getitem__(self, key: Index | tuple[Index, ...]) -> "StoredMatrix": ...
    @overload
    def __getitem__(self, key: Any) -> Any: ...
    def __getitem__(self, key: Any) -> Any:
        parts = key if isinstance(key, tuple) else (key,)
        if any(isinstance(part, list | tuple) or getattr(part, "ndim", 0) for part in parts):
            taken = self._take_by(parts)
            return self._fetch()[_all_fetched(key)] if taken is NotImplemented else taken
        layout = self._layout.select(parts)
        labels = _labels.select(self._gemm_labels, self._layout.expand(parts))
        return self._viewed(layout, labels)._or_number()

    def take(self, *args: Any, **options: Any) -> Any:
        """As numpy.take."""
        taken = ON_SERVER[numpy.take](self, *args, **options)
        return self._fetch().take(*args, **options) if taken is NotImplemented else taken

    def __iter__(self) -> Iterator[Any]:
        """Without it, pandas would take a stored matrix for one value."""
        return iter(self._fetch()) if self.ndim == 1 else (self[i] for i in range(len(self)))

    def __len__(self) -> int:
        return self.shape[0]

    def __matmul__(self, other: OperandLike) -> "StoredMatrix":
        return self._product(self, other)

    def __rmatmul__(self, other: OperandLike) -> "StoredMatrix":
        return self._product(other, self)

    def _rebind(self, _other: Any) -> Any:
        return NotImplemented  # So `q /= x` means `q = q / x`.

    __iadd__ = __isub__ = __imul__ = __imatmul__ = __itruediv__ = __ifloordiv__ = _rebind
    __imod__ = __ipow__ = __ilshift__ = __irshift__ = __iand__ = __ixor__ = __ior__ = _rebind

    def __array_ufunc__(self, ufunc: numpy.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        """The other operators come here too."""
        outputs = inputs[:1] if method == "at" else options.get("out", ())
        if any(isinstance(out, StoredMatrix) for out in outputs):
            raise TypeError("a stored matrix never changes, so it cannot be an output")
        if method == "__call__" and not options and len(inputs) == 2:
            x, y = inputs
            if ufunc is numpy.matmul:
                return self._product(x, y)
            if ufunc is numpy.multiply and _is_scalar(x):
                x, y = y, x
            if isinstance(x, StoredMatrix) and _is_scalar(y):
                if ufunc is numpy.multiply:
                    return x._times(y)
                if ufunc is numpy.divide:
                    return x._over(y)
        plain = [x for x in inputs if not isinstance(x, StoredMatrix)]
        for x in inputs:
            if isinstance(x, StoredMatrix):
                _labels.check_fetch(x._gemm_labels, *plain)
        options = {key: _fetched(value) for key, value in options.items()}
        return getattr(ufunc, method)(*map(_fetched, inputs), **options)

    @_OnClassAlone
    def __array_function__(
        self, function: Any, types: Collection[type], args: Any, kwargs: Any
    ) -> Any:
        usual = (type(self).__array_function__, numpy.ndarray.__array_function__)
        if any(getattr(kind, "__array_function__", None) not in usual for kind in types):
            # Another library's arrays, such as Dask's, take the call.
            return function(*_all_fetched(args), **{k: _all_fetched(v) for k, v in kwargs.items()})
        try:
            result = (
                ON_SERVER[function](*args, **kwargs) if function in ON_SERVER else NotImplemented
            )
            if result is not NotImplemented:
                return result
        except TooLargeError as error:
            warn(f"NumPy computes it here, on a fetched copy: {error}")
        return numpy.empty(0).__array_function__(function, (), args, kwargs)

    def __getattr__(self, name: str) -> Any:
        """What else an ndarray has, apart from what would tell of its memory or change it."""
        if name in ("real", "imag", "flat"):
            array = self._fetch()
            array.flags.writeable = False
            return getattr(array, name)
        if name in ("itemsize", "nbytes"):
            return self.dtype.itemsize * (self.size if name == "nbytes" else 1)
        if name in _METHODS_THAT_WRITE:
            raise AttributeError(f"a stored matrix never changes, so {name} needs numpy.asarray")
        if name.startswith("_") or not callable(getattr(numpy.ndarray, name, None)):
            raise AttributeError(f"a StoredMatrix has no attribute {name!r}")
        return lambda *args, **kwargs: getattr(self._fetch(), name)(*args, **kwargs)

    def __setitem__(self, key: object, value: object) -> NoReturn:
        raise TypeError("a stored matrix never changes; numpy.asarray gives a copy that can")

    def __contains__(self, value: object) -> bool:
        return value in self._fetch()

    def __format__(self, form: str) -> str:
        return format(self._item(), form) if form else str(self)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("a stored matrix is on the server, so fetching it is a copy")
        return numpy.asarray(self._fetch(), dtype)

    def __dlpack__(self, *, copy: bool | None = None, **options: Any) -> Any:
        """PyTorch looks for this, and not for `__array__`."""
        if copy is False:
            raise BufferError("a stored matrix is on the server, so fetching it is a copy")
        array = self._fetch()
        if min(array.strides, default=0) < 0:  # PyTorch has no negative strides.
            array = array.copy()
        return _host.to_dlpack(array).__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _host.DLPACK_CPU, 0

    def __bool__(self) -> bool:
        return bool(self._item())

    def __int__(self) -> int:
        return int(self._item())

    def __float__(self) -> float:
        return float(self._item())

    def __complex__(self) -> complex:
        return complex(self._item())

    def __round__(self, digits: int | None = None) -> Any:
        return round(self._item(), digits)

    def __repr__(self) -> str:
        return f"StoredMatrix(shape={self.shape}, dtype={self.dtype})"

    def __copy__(self) -> "StoredMatrix":
        return self

    def __deepcopy__(self, _memo: object) -> "StoredMatrix":
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError("a stored matrix cannot be pickled; give it a name, and pass that on")

    def _take_by(self, parts: tuple[Any, ...]) -> Any:
        """NotImplemented unless the key is one array among slices."""
        arrays = [i for i, x in enumerate(parts) if x is not ... and not isinstance(x, slice)]
        if len(arrays) != 1:
            return NotImplemented
        (at,) = arrays
        indices = numpy.asarray(parts[at])
        is_mask = indices.dtype == bool
        if is_mask and indices.ndim != 1:
            return NotImplemented
        view = self[(*parts[:at], slice(None), *parts[at + 1 :])]
        axis = at - len(parts) if any(x is ... for x in parts[:at]) else at
        if is_mask and len(indices) != view.shape[axis]:
            return NotImplemented
        return ON_SERVER[numpy.take](view, indices.nonzero()[0] if is_mask else indices, axis)

    def _or_number(self) -> "StoredMatrix":
        """What users get. pandas would take one without axes for an object, and store that."""
        return self if self.shape else cast(StoredMatrix, self._fetch()[()])

    def _viewed(self, layout: Layout, labels: Labels) -> "StoredMatrix":
        return StoredMatrix(
            self._connection, self._stored, layout, self._dtype, self._exact, labels
        )

    def _picked(self, axes: Axes) -> "StoredMatrix":
        labels = self._gemm_labels and tuple(self._gemm_labels[axis] for axis in axes)
        return self._viewed(self._layout.pick(axes), labels)

    def _product(
        self, a: OperandLike, b: OperandLike, **options: Unpack[Options]
    ) -> "StoredMatrix":
        return keep(self._connection, Product(a, b, options, name=""))

    def _times(self, factor: Any) -> "StoredMatrix":
        """Each element is a row of its own, times [factor] in the type that NumPy would give."""
        dtype = numpy.multiply(numpy.ones(0, self.dtype), factor).dtype
        return self._product(self[..., None], numpy.array([factor], dtype))

    def _over(self, divisor: Any) -> "StoredMatrix":
        dtype = numpy.divide(numpy.ones(0, self.dtype), divisor).dtype
        least = float(numpy.finfo(_types.sum_type(dtype)).smallest_normal)
        if not least <= abs(complex(divisor)) <= 1 / least:
            warn(
                f"the dividend is fetched and sent again, since {divisor} has no usable reciprocal"
            )
            quotient = _host.as_array("the quotient", self._fetch() / divisor)
            return put(self._connection, quotient, self._gemm_labels)
        one = numpy.ones(1, dtype)
        return self._product(self[..., None], one, alpha=1 / complex(divisor))

    def _item(self) -> Any:
        if self.size != 1:
            raise TypeError(f"a stored matrix of the shape {self.shape} is not one number")
        return self._fetch().item()


def _is_scalar(value: object) -> bool:
    return isinstance(value, numbers.Complex) or getattr(value, "shape", None) == ()


def _fetched(value: Any) -> Any:
    return value._fetch() if isinstance(value, StoredMatrix) else value


def _all_fetched(value: Any) -> Any:
    if isinstance(value, Sequence) and not isinstance(value, str | bytes | range):
        return (tuple if isinstance(value, tuple) else list)(map(_all_fetched, value))
    return _fetched(value)


def keep(connection: Connection, product: Product) -> StoredMatrix:
    """Waits for a product whose result stays on the server."""
    stored = connection.call(_native.Client.multiply_and_keep, product.request)
    return result_of(connection, product, stored)._or_number()


def result_of(connection: Connection, product: Product, stored: _native.Stored) -> StoredMatrix:
    exact = product.carrier == product.dtype
    layout = product.geometry.result
    return StoredMatrix(connection, stored, layout, product.dtype, exact, product.labels)


def put(
    connection: Connection, values: Array, labels: Labels, name: str = "", shared: bool = False
) -> StoredMatrix:
    """See `Client.put`. The values are from `_host.as_array`."""
    if name and not _types.carries_exactly(values.dtype) and (values >> 63).any():
        raise ValueError(f"a named {values.dtype} array is stored as int64, so it must fit that")
    axes = range(values.ndim)
    # Whoever finds the name sees the carrier, and products of int8 would wrap.
    counts = name and values.dtype == bool
    carried = values.astype("int32" if counts else _types.CARRIERS[values.dtype], copy=False)
    place = _host.place_of(carried, (axes[:-2], axes[-2:-1], axes[-1:]))
    stored = connection.call(_native.Client.put, place, name, values.shape, shared)
    return whole(connection, stored, values.dtype, labels)


def whole(
    connection: Connection, stored: _native.Stored, dtype: DType | None = None, labels: Labels = ()
) -> StoredMatrix:
    """All of a matrix that any client has stored. By default it has its carrier's type."""
    type_name, batch, rows, cols, row_major, extents = stored.describe()
    shape = tuple(extents) if extents is not None else (batch, rows, cols)[batch == 1 :]
    layout = Layout.packed(shape)
    if not row_major and rows > 1 and cols > 1:
        if shape[-2:] != (rows, cols):
            raise ValueError(f"a column-major {rows}x{cols} matrix cannot have the shape {shape}")
        layout = layout._replace(strides=(*layout.strides[:-2], 1, rows))
    dtype = _types.TYPES[type_name] if dtype is None else dtype
    exact = _types.carries_exactly(dtype)
    return StoredMatrix(connection, stored, layout, dtype, exact, labels)._or_number()
