"""The methods of a stored matrix that rearrange its elements, and compute nothing."""

from collections.abc import Sequence
from typing import Any, Literal, Self, SupportsIndex

import numpy

from . import _copies
from ._labels import Axis
from ._layout import Axes, Layout
from ._remote import RemoteArray
from ._types import Array

_Integers = SupportsIndex | Sequence[SupportsIndex]
_Order = Literal["C", "F", "A"]


class Views(RemoteArray):
    """Each method takes what an ndarray's does, and gives a view unless it says otherwise."""

    @property
    def T(self) -> Self:  # noqa: N802
        """With all axes reversed, as in NumPy."""
        return self._picked(range(self.ndim)[::-1])

    @property
    def mT(self) -> Self:  # noqa: N802
        """With each matrix of a batch transposed."""
        if self.ndim < 2:
            raise ValueError(f"mT needs 2 dimensions or more, but the shape is {self.shape}")
        return self._picked([*range(self.ndim - 2), -1, -2])

    def transpose(self, *axes: _Integers | None) -> Self:
        return self._picked(self._numbered_axes().transpose(*axes).strides)

    def swapaxes(self, axis1: SupportsIndex, axis2: SupportsIndex) -> Self:
        return self._picked(self._numbered_axes().swapaxes(axis1, axis2).strides)

    def squeeze(self, axis: SupportsIndex | tuple[SupportsIndex, ...] | None = None) -> Self:
        self._stand_in().squeeze(axis)  # It raises NumPy's errors.
        if axis is None:
            axis = tuple(i for i, extent in enumerate(self.shape) if extent == 1)
        return self._picked(self._numbered_axes().squeeze(axis).strides)._or_number()

    def diagonal(self, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Self:
        shape = self._stand_in().diagonal(offset, axis1, axis2).shape
        others = [i for i in range(self.ndim) if i not in (axis1 % self.ndim, axis2 % self.ndim)]
        rest = self._picked(others)
        down, right = self._layout.strides[axis1], self._layout.strides[axis2]
        start = self._layout.offset + (offset * right if offset > 0 else -offset * down)
        labels = self._gemm_labels and (*rest._gemm_labels, Axis())
        return self._viewed(Layout(shape, (*rest._layout.strides, down + right), start), labels)

    def conj(self) -> Self:
        """A view too: products and fetches conjugate it as they read it."""
        view = self._viewed(self._layout, self._gemm_labels)
        view._conjugated = self.dtype.kind == "c" and not self._conjugated
        return view

    conjugate = conj

    def reshape(self, *shape: _Integers, order: _Order = "C", copy: bool | None = None) -> Self:
        """Where no view has that shape, the daemon makes a copy. `copy=False` refuses that."""
        letter = (order or "C").upper()
        if letter not in ("C", "F", "A"):
            raise ValueError(f"order is {order!r}, but must be 'C', 'F' or 'A'")
        extents = self._stand_in().reshape(*shape).shape
        if letter == "F" or (
            letter == "A" and self.T._is_contiguous() and not self._is_contiguous()
        ):
            return self.T.reshape(extents[::-1], copy=copy).T
        if layout := self._layout.reshape(extents):
            labels = self._gemm_labels if extents == self.shape else ()
            return self._viewed(layout, labels)._or_number()
        if copy is False:
            raise ValueError(f"no view of this matrix has the shape {extents}, and copy is False")
        return _copies.copy(self, self.dtype)._viewed(Layout.packed(extents), ())

    def ravel(self, order: _Order = "C") -> Self:
        """As `reshape(-1)`."""
        return self.reshape(self.size, order=order)

    def _resolved(self) -> Self:
        return _copies.conjugated(self) if self._conjugated else self

    def _picked(self, axes: Axes) -> Self:
        labels = self._gemm_labels and tuple(self._gemm_labels[axis] for axis in axes)
        return self._viewed(self._layout.pick(axes), labels)

    def _is_contiguous(self) -> bool:
        return self._layout._replace(offset=0).is_packed()

    def _numbered_axes(self) -> Array:
        """An array whose strides number its axes, to see where NumPy moves them."""
        return numpy.ndarray((1,) * self.ndim, "u1", bytes(1), strides=tuple(range(self.ndim)))

    def _stand_in(self) -> Any:
        """An array of this shape and type that takes no memory, on which NumPy checks a call."""
        return numpy.broadcast_to(numpy.zeros((), self.dtype), self.shape)
