"""Operands that are on the server, as far as a product needs to know them."""

import math
from itertools import combinations_with_replacement
from typing import Any, Self, cast

import numpy

from . import _fetches, _host, _labels, _native, _types
from ._connection import Connection
from ._handle import Handle
from ._labels import Labels
from ._layout import Layout, Shape, Spec
from ._types import Array, DType


class RemoteArray:
    """A view of a matrix that the daemon holds. StoredMatrix adds the operators."""

    def __init__(
        self,
        handle: Handle,
        layout: Layout,
        dtype: DType,
        exact: bool,
        labels: Labels,
        conjugated: bool = False,
    ) -> None:
        """Not for users: see `Client.put`, `Client.matrix` and `keep=`."""
        self._handle = handle
        self._connection = handle.connection
        self._layout = layout
        self._dtype = dtype
        self._exact = exact  # Whether the carrier has the values, and not just their low bits.
        self._gemm_labels = labels
        self._conjugated = conjugated  # Whether its values are the conjugates of the daemon's.
        self._carrier = _types.TYPES[handle.form.type]

    @property
    def shape(self) -> Shape:
        return self._layout.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def dtype(self) -> DType:
        return self._dtype

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        """Of the array that fetching it gives."""
        return self.size * self.itemsize

    @property
    def name(self) -> str | None:
        """The name that it was stored or found under. A view of other values has none."""
        whole = self._handle.form.layout
        both_packed = self.shape == whole.shape and self._layout.is_packed() and whole.is_packed()
        is_whole = (self._layout == whole or both_packed) and not self._conjugated
        return self._handle.name if is_whole and self._handle.name else None

    def __reduce__(self) -> tuple[Any, ...]:
        view = self._layout, self._dtype, self._exact, self._gemm_labels, self._conjugated
        return type(self), (self._handle, *view)

    @property
    def _stored(self) -> _native.Stored:
        """With the daemon's values: see `_conjugated`."""
        return self._handle.stored

    @classmethod
    def _whole(cls, handle: Handle, dtype: DType | None = None, labels: Labels = ()) -> Self:
        """By default it has its carrier's type."""
        dtype = _types.TYPES[handle.form.type] if dtype is None else dtype
        return cls(handle, handle.form.layout, dtype, _types.carries_exactly(dtype), labels)

    def _viewed(self, layout: Layout, labels: Labels) -> Self:
        return type(self)(self._handle, layout, self._dtype, self._exact, labels, self._conjugated)

    def _through(self, connection: Connection) -> Self:
        """The same view for another client of its daemon, which then owns what is made of it."""
        handle = Handle(connection, self._stored)
        return type(self)(
            handle, self._layout, self._dtype, self._exact, self._gemm_labels, self._conjugated
        )

    def _or_number(self) -> Self:
        """What users get. pandas would take one without axes for an object, and store that."""
        return self if self.shape else cast(Self, self._fetch()[()])

    def _resolved(self) -> Self:
        """One that is not `_conjugated`, for an operation that cannot conjugate as it reads."""
        raise NotImplementedError

    def _fetch(self) -> Array:
        _labels.check_fetch(self._gemm_labels)
        signs = (-1 if stride < 0 else 1 for stride in self._layout.strides)
        flips = tuple(slice(None, None, sign) for sign in signs)
        spec, layout = _cover(self._layout.select(flips), _types.NAMES[self._carrier])
        data = self._connection.call(_native.Client.get, _host.Place(self._stored, spec))
        array = _host.from_bytes(data, self._carrier, layout.select(flips))
        array = array.copy() if array.nbytes < data.size else array
        if self._conjugated:
            numpy.conjugate(array, out=array)
        return _types.from_carrier(array, self.dtype)

    def _fetch_implicitly(self) -> Array:
        """For a call that does not look like a download."""
        _fetches.announce(self.nbytes)
        return self._fetch()


class PendingArray:
    """The result of a submitted product, which need not be there yet."""

    def _operand(self) -> Any:
        """A RemoteArray, or the array itself once that has been fetched."""
        raise NotImplementedError


def _cover(layout: Layout, type_name: str) -> tuple[Spec, Layout]:
    """What to fetch for a view without negative strides, and where its elements then lie."""
    axes = sorted(range(len(layout.shape)), key=lambda axis: -layout.strides[axis])
    for i, j in combinations_with_replacement(range(len(axes) + 1), 2):
        if spec := layout.spec(type_name, (axes[:i], axes[i:j], axes[j:])):
            return spec, Layout.packed(layout.pick(axes).shape).unpick(axes)
    span = 1 + sum((n - 1) * stride for n, stride in zip(layout.shape, layout.strides, strict=True))
    everything = Spec(type_name, 1, 1, span, leading_dimension=span, offset=layout.offset)
    return everything, layout._replace(offset=0)
