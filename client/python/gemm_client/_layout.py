"""Arrays of any number of dimensions as gemmd's batches of matrices. No data is touched here."""

import math
import operator
from collections.abc import Sequence
from types import EllipsisType
from typing import NamedTuple, SupportsIndex

Axes = Sequence[int]
Shape = tuple[int, ...]
Index = SupportsIndex | slice | EllipsisType | None


class Spec(NamedTuple):
    """gemm::ViewSpec. Strides and the offset count elements."""

    type: str
    batch: int
    rows: int
    cols: int
    row_major: bool = True
    leading_dimension: int = 0
    batch_stride: int = 0
    offset: int = 0


class Layout(NamedTuple):
    """Where an array's elements lie in a buffer. Strides and the offset count elements."""

    shape: Shape
    strides: Shape
    offset: int = 0

    @staticmethod
    def packed(shape: Shape) -> "Layout":
        return Layout(shape, tuple(math.prod(shape[i + 1 :]) for i in range(len(shape))))

    def is_packed(self) -> bool:
        """Whether it fills a buffer in C order."""
        flat = self.reshape((math.prod(self.shape),))
        return flat is not None and flat.offset == 0 and (flat.strides[0] == 1 or flat.shape[0] < 2)

    def reshape(self, shape: Shape) -> "Layout | None":
        """The same elements in C order, if strides can say so. The sizes must be equal."""
        if 0 in shape:
            return Layout.packed(shape)
        axes = [(n, stride) for n, stride in zip(self.shape, self.strides, strict=True) if n != 1]
        strides, left, stride = [], 1, 1  # `left` more steps of `stride` are evenly spaced.
        for extent in reversed(shape):
            while left % extent:
                more, step = axes.pop()
                if left == 1:
                    stride = step
                elif step != stride * left:
                    return None
                left *= more
            strides.append(stride)
            left, stride = left // extent, stride * extent
        return Layout(shape, tuple(reversed(strides)), self.offset)

    def pick(self, axes: Axes) -> "Layout":
        """These axes in this order, at the start of any others."""
        shape = tuple(self.shape[axis] for axis in axes)
        return Layout(shape, tuple(self.strides[axis] for axis in axes), self.offset)

    def unpick(self, axes: Axes) -> "Layout":
        """Undoes a `pick` of all axes."""
        return self.pick(sorted(range(len(axes)), key=axes.__getitem__))

    def transposed(self) -> "Layout":
        """With the last two axes exchanged."""
        return self.pick([*range(len(self.shape) - 2), -1, -2])

    def varies(self, axis: int) -> bool:
        return self.shape[axis] != 1 and self.strides[axis] != 0

    def broadcast_to(self, shape: Shape) -> "Layout":
        """The shape must be one that it broadcasts to."""
        own = (s if n != 1 else 0 for n, s in zip(self.shape, self.strides, strict=True))
        return Layout(shape, (*[0] * (len(shape) - len(self.shape)), *own), self.offset)

    def expand(self, key: tuple[Index, ...]) -> tuple[Index, ...]:
        """The key with a part for each axis, and no ellipsis."""
        used = sum(part is not None and part is not ... for part in key)
        if used > len(self.shape):
            raise IndexError(f"{used} indices are too many for the shape {self.shape}")
        gaps = [i for i, part in enumerate(key) if part is ...]
        if len(gaps) > 1:
            raise IndexError("an index can have only one ellipsis")
        gap = gaps[0] if gaps else len(key)
        whole = [slice(None)] * (len(self.shape) - used)
        return (*key[:gap], *whole, *key[gap + 1 :])

    def select(self, key: tuple[Index, ...]) -> "Layout":
        """NumPy's basic indexing."""
        shape, strides, offset, axis = [], [], self.offset, 0
        for part in self.expand(key):
            if part is None:
                shape.append(1)
                strides.append(0)
                continue
            extent, stride = self.shape[axis], self.strides[axis]
            if isinstance(part, slice):
                taken = range(extent)[part]
                shape.append(len(taken))
                strides.append(stride * taken.step)
                offset += stride * taken.start
            else:
                offset += stride * _position(part, axis, extent)
            axis += 1
        return Layout(tuple(shape), tuple(strides), offset)

    def spec(self, type_name: str, groups: Sequence[Axes]) -> Spec | None:
        """With three groups of axes as the batch, the rows and the columns, if gemmd can say so."""
        batch, rows, cols = (math.prod(self.shape[axis] for axis in axes) for axes in groups)
        if batch * rows * cols == 0:
            return Spec(type_name, batch, rows, cols, leading_dimension=max(cols, 1))
        batch_stride, row_stride, col_stride = (self._stride_of(axes) for axes in groups)
        if batch > 1 and batch_stride <= 0:
            return None
        if (cols == 1 or col_stride == 1) and (rows == 1 or row_stride >= cols):
            row_major, leading = True, max(row_stride, cols)
        elif (rows == 1 or row_stride == 1) and col_stride >= rows:
            row_major, leading = False, col_stride
        else:
            return None
        return Spec(type_name, batch, rows, cols, row_major, leading, batch_stride, self.offset)

    def _stride_of(self, axes: Axes) -> int:
        """0 unless one stride walks all of these axes, the last one fastest."""
        stride, count = 0, 1
        for axis in reversed(axes):
            if count == 1:
                stride = self.strides[axis] if self.shape[axis] > 1 else 0
            elif self.shape[axis] > 1 and self.strides[axis] != stride * count:
                return 0
            count *= self.shape[axis]
        return stride


class Form(NamedTuple):
    """A whole matrix as the daemon describes it, with the shape that it was stored with, if any."""

    type: str
    batch: int
    rows: int
    cols: int
    row_major: bool
    extents: Sequence[int] | None

    @property
    def shape(self) -> Shape:
        if self.extents is not None:
            return tuple(self.extents)
        return (self.batch, self.rows, self.cols)[self.batch == 1 :]

    @property
    def layout(self) -> Layout:
        layout, rows, cols = Layout.packed(self.shape), self.rows, self.cols
        if self.row_major or rows < 2 or cols < 2:
            return layout
        if self.shape[-2:] != (rows, cols):
            raise ValueError(
                f"a column-major {rows}x{cols} matrix cannot have the shape {self.shape}"
            )
        return layout._replace(strides=(*layout.strides[:-2], 1, rows))


def _position(part: object, axis: int, extent: int) -> int:
    is_array = getattr(part, "shape", ()) != ()
    if is_array or isinstance(part, bool) or not isinstance(part, SupportsIndex):
        raise IndexError(
            "a stored matrix takes integers, slices, arrays, None and ... as indices; for others, "
            "fetch it with numpy.asarray"
        )
    position = operator.index(part)
    if not -extent <= position < extent:
        raise IndexError(f"index {position} is out of bounds for axis {axis} with size {extent}")
    return position % extent
