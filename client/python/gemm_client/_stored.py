"""Arrays that the daemon holds."""

import inspect
import numbers
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NoReturn, Self, Unpack, overload

import numpy
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import ArrayLike, DTypeLike

from . import _copies, _fetches, _host, _labels, _native, _types
from ._connection import Connection
from ._errors import TooLargeError, warn
from ._handle import Handle
from ._labels import Labels
from ._layout import Index
from ._product import OperandLike, Options, Product
from ._remote import PendingArray
from ._types import Array, TypeLike
from ._views import Views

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


class StoredMatrix(Views, NDArrayOperatorsMixin):
    """An array on the server, which never changes. `fetch` or `numpy.asarray` downloads it.

    Products, views, indexing by one array, `*` and `/` by a number, `astype`, numpy.concatenate,
    and numpy.linalg's solvers and factorisations give another one, and do not fetch it. Any other
    operator, function or method of an ndarray works on a fetched copy.
    Without a name, it is freed with its last view. With one, it and its views can be pickled.
    It has at least one axis: a single number is fetched at once, as a NumPy scalar.
    """

    def fetch(self) -> Array:
        """Downloads it, as a new array."""
        return self._fetch()

    def astype(self, dtype: TypeLike, *, copy: bool = True) -> Self:
        """Floats are rounded. Unlike NumPy's, it raises for a value that the type cannot hold."""
        dtype = _types.checked("dtype", dtype)
        return self if dtype == self.dtype else _copies.copy(self, dtype)

    def dot(self, b: OperandLike, out: Array | None = None) -> Any:
        """As numpy.dot."""
        return numpy.dot(self, b, out)  # type: ignore[arg-type]

    def trace(self, *args: Any, **options: Any) -> Any:
        """As numpy.trace. Only the diagonal is fetched."""
        return numpy.trace(self, *args, **options)

    def matvec(self, x: ArrayLike) -> Array:
        """`self @ x` as an array. With this, scipy.sparse.linalg takes it for a LinearOperator."""
        product: Array = Product(self, x, {}, name="").fetch(self._connection)
        return product

    def rmatvec(self, x: ArrayLike) -> Array:
        """`self.conj().mT @ x` as an array."""
        return self.conj().mT.matvec(x)

    matmat, rmatmat = matvec, rmatvec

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
            if taken is not NotImplemented:
                return taken
            with _fetches.one_call():
                return self._fetch_implicitly()[_all_fetched(key)]
        layout = self._layout.select(parts)
        labels = _labels.select(self._gemm_labels, self._layout.expand(parts))
        return self._viewed(layout, labels)._or_number()

    def take(self, *args: Any, **options: Any) -> Any:
        """As numpy.take."""
        taken = ON_SERVER[numpy.take](self, *args, **options)
        return self._fetch_implicitly().take(*args, **options) if taken is NotImplemented else taken

    def __iter__(self) -> Iterator[Any]:
        """Without it, pandas would take a stored matrix for one value."""
        if self.ndim == 1:
            return iter(self._fetch_implicitly())
        return (self[i] for i in range(len(self)))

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
        if (
            method == "__call__"
            and not options
            and ufunc is numpy.conjugate
            and self.dtype.kind != "b"
        ):
            return self.conj()
        if method == "__call__" and not options and len(inputs) == 2:
            x, y = inputs
            if ufunc is numpy.matmul:
                return self._product(x, y)
            if ufunc in ON_SERVER and (result := ON_SERVER[ufunc](x, y)) is not NotImplemented:
                return result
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
        with _fetches.one_call():
            options = {key: _fetched(value) for key, value in options.items()}
            return getattr(ufunc, method)(*map(_fetched, inputs), **options)

    @_OnClassAlone
    def __array_function__(
        self, function: Any, types: Collection[type], args: Any, kwargs: Any
    ) -> Any:
        usual = (type(self).__array_function__, numpy.ndarray.__array_function__)
        with _fetches.one_call() as call:
            if any(getattr(kind, "__array_function__", None) not in usual for kind in types):
                # Another library's arrays, such as Dask's, take the call.
                kwargs = {key: _all_fetched(value) for key, value in kwargs.items()}
                return function(*_all_fetched(args), **kwargs)
            try:
                on_server = ON_SERVER.get(function)
                if on_server and (result := on_server(*args, **kwargs)) is not NotImplemented:
                    return result
            except TooLargeError as error:
                warn(f"NumPy computes it here, on a fetched copy: {error}")
                call.warned = True
            return numpy.empty(0).__array_function__(function, (), args, kwargs)

    def __getattr__(self, name: str) -> Any:
        """What else an ndarray has, apart from what would tell of its memory or change it."""
        if name in ("real", "imag", "flat"):
            array = self._fetch_implicitly()
            array.flags.writeable = False
            return getattr(array, name)
        if name in _METHODS_THAT_WRITE:
            raise AttributeError(f"a stored matrix never changes, so {name} needs numpy.asarray")
        if name.startswith("_") or not callable(getattr(numpy.ndarray, name, None)):
            raise AttributeError(f"a StoredMatrix has no attribute {name!r}")
        return lambda *args, **kwargs: getattr(self._fetch_implicitly(), name)(*args, **kwargs)

    def __setitem__(self, key: object, value: object) -> NoReturn:
        raise TypeError("a stored matrix never changes; numpy.asarray gives a copy that can")

    def __contains__(self, value: object) -> bool:
        return value in self._fetch_implicitly()

    def __format__(self, form: str) -> str:
        return format(self._item(), form) if form else str(self)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("a stored matrix is on the server, so fetching it is a copy")
        _fetches.announce(self.nbytes, getattr(inspect.currentframe(), "f_back", None))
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
        name = f"name={self.name!r}, " if self.name else ""
        return f"StoredMatrix({name}shape={self.shape}, dtype={self.dtype})"

    def __copy__(self) -> "StoredMatrix":
        return self

    def __deepcopy__(self, _memo: object) -> "StoredMatrix":
        return self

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
    return value._fetch_implicitly() if isinstance(value, StoredMatrix) else value


def _all_fetched(value: Any) -> Any:
    if isinstance(value, Sequence) and not isinstance(value, str | bytes | range):
        return (tuple if isinstance(value, tuple) else list)(map(_all_fetched, value))
    return _fetched(value)


def as_operand(given: Any) -> StoredMatrix | Array:
    """An argument of one of NumPy's functions."""
    operand = given._operand() if isinstance(given, PendingArray) else given
    if isinstance(operand, StoredMatrix):
        return operand
    is_tensor = hasattr(operand, "__dlpack__") and not isinstance(operand, numpy.ndarray)
    return (_host.as_array if is_tensor else _host.to_numpy)("an operand", operand)


def keep(connection: Connection, product: Product) -> StoredMatrix:
    """Waits for a product whose result stays on the server."""
    return result_of(product.keep(connection), product)._or_number()


def result_of(handle: Handle, product: Product) -> StoredMatrix:
    exact = product.carrier == product.dtype
    return StoredMatrix(handle, product.geometry.result, product.dtype, exact, product.labels)


def put(
    connection: Connection, values: Array, labels: Labels, name: str = "", shared: bool = False
) -> StoredMatrix:
    """See `Client.put`. The values are from `_host.as_array`."""
    handle = _copies.upload(connection, values, name, shared)
    return StoredMatrix._whole(handle, values.dtype, labels)._or_number()


def whole(connection: Connection, stored: _native.Stored, name: str = "") -> StoredMatrix:
    """All of a matrix that any client has stored."""
    return StoredMatrix._whole(Handle(connection, stored, name))._or_number()
