"""Operands that are on the server, as far as a product needs to know them."""

from itertools import combinations_with_replacement
from typing import Any

from . import _host, _labels, _native, _types
from ._connection import Connection
from ._labels import Labels
from ._layout import Layout, Shape, Spec
from ._types import Array, DType


class RemoteArray:
    """A view of a matrix that the daemon holds. StoredMatrix adds the operators."""

    def __init__(
        self,
        connection: Connection,
        stored: _native.Stored,
        layout: Layout,
        dtype: DType,
        exact: bool,
        labels: Labels,
    ) -> None:
        """Not for users: see `Client.put`, `Client.matrix` and `keep=`."""
        self._connection = connection
        self._stored = stored
        self._layout = layout
        self._dtype = dtype
        self._exact = exact  # Whether the carrier has the values, and not just their low bits.
        self._gemm_labels = labels
        self._carrier = _types.TYPES[stored.describe()[0]]

    @property
    def shape(self) -> Shape:
        return self._layout.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> DType:
        return self._dtype

    def _fetch(self) -> Array:
        _labels.check_fetch(self._gemm_labels)
        signs = (-1 if stride < 0 else 1 for stride in self._layout.strides)
        flips = tuple(slice(None, None, sign) for sign in signs)
        spec, layout = _cover(self._layout.select(flips), _types.NAMES[self._carrier])
        data = self._connection.call(_native.Client.get, _host.Place(self._stored, spec))
        array = _host.from_bytes(data, self._carrier, layout.select(flips))
        return _types.from_carrier(array.copy() if array.nbytes < data.size else array, self.dtype)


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
