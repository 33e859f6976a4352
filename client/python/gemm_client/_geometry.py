"""numpy.matmul's rules for shapes, in terms of one batch of matrix products."""

from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy

from ._layout import Axes, Index, Layout, Shape, Spec

SCALES = ("scale_a", "scale_b")

_ALL = slice(None)


class Geometry:
    """Sorts the result's axes into gemmd's batch, rows and columns.

    gemmd broadcasts a whole batch or none of it. Where NumPy broadcasts some axes only, one along
    which just A varies joins the rows, and one along which just B varies the columns, so that no
    operand is repeated. If the result must lie `in_order` on the server, they are repeated instead.
    """

    def __init__(self, layouts: Mapping[str, Layout], in_order: bool) -> None:
        a, b = layouts["a"].shape, layouts["b"].shape
        self.batch = batch_of(a, b)
        self.shape = (*self.batch, *a[-2:-1], *(b[-1:] if len(b) > 1 else ()))
        if "c" in layouts and not _broadcasts(layouts["c"].shape, self.shape):
            raise ValueError(f"c has the shape {layouts['c'].shape}, but the product {self.shape}")
        if "bias" in layouts and layouts["bias"].shape != self.shape[-1:]:
            raise ValueError(
                f"bias has the shape {layouts['bias'].shape}, but must have {self.shape[-1:]}: "
                f"one value for each column of the product, which has {self.shape}"
            )

        # A matrix times a vector is computed as its transpose, so that the bias is one for columns.
        self.left, self.right = ("b", "a") if len(b) == 1 < len(a) else ("a", "b")
        has_rows, has_cols = (len(layouts[role].shape) > 1 for role in (self.left, self.right))
        self._to_matrix: tuple[Index, ...] = (
            ...,
            _ALL if has_rows else None,
            _ALL if has_cols else None,
        )
        left, right = (self._matrices(role, layouts[role]) for role in (self.left, self.right))
        self._scaled = {
            "scale_a": (*self.batch, a[-2] if len(a) > 1 else 1, 1),
            "scale_b": (*self.batch, 1, b[-1] if len(b) > 1 else 1),
        }
        scales = {role: self._scales(role, layouts[role]) for role in SCALES if role in layouts}
        self._sort_axes(left, right, scales, in_order)

        extents = (*self.batch, left.shape[-2], right.shape[-1])
        order = [*self._shared, *self._rows, *self._cols]
        packed = Layout.packed(tuple(extents[axis] for axis in order)).unpick(order)
        self.arranged = {role: self.arrange(role, layout) for role, layout in layouts.items()}
        self.result = packed.select((..., _ALL if has_rows else 0, _ALL if has_cols else 0))
        self._specs: dict[tuple[str, str], Spec | None] = {}

    def spec_of(self, role: str, type_name: str) -> Spec | None:
        """An operand where it lies, if gemmd can read it there."""
        if (role, type_name) not in self._specs:
            layout, groups = self.arranged[role]
            self._specs[role, type_name] = layout.spec(type_name, groups)
        return self._specs[role, type_name]

    def arrange(self, role: str, layout: Layout) -> tuple[Layout, Sequence[Axes]]:
        """An operand or the output with all axes, and those of its batch, rows and columns."""
        if role == "bias":
            return self._to_full(layout), ([], [], self._cols)
        if role in SCALES:
            layout = self._scales(role, layout)
            groups = (self._shared, self._rows, self._cols)
            return layout, [axes if _differs_along(layout, axes) else [] for axes in groups]
        if role in ("c", "out"):
            layout = self._to_full(layout)
            varies = role == "out" or any(map(layout.varies, self._shared))
            return layout, (self._shared if varies else [], self._rows, self._cols)
        layout, m = self._matrices(role, layout), len(self.batch)
        if role == self.left:
            return layout, (self._shared if self._left_varies else [], self._rows, [m + 1])
        return layout, (self._shared if self._right_varies else [], [m], self._cols)

    def check_output(self, shape: Shape) -> None:
        """As in NumPy, an output may have a larger batch than the operands."""
        core = len(self.shape) - len(self.batch)
        same_core = shape[len(shape) - core :] == self.shape[len(self.batch) :]
        if not same_core or not _broadcasts(self.shape, shape):
            raise ValueError(f"out has the shape {shape}, but the product has {self.shape}")

    def _to_full(self, layout: Layout) -> Layout:
        return layout.broadcast_to(self.shape).select(self._to_matrix)

    def _matrices(self, role: str, layout: Layout) -> Layout:
        if len(layout.shape) == 1:
            layout = layout.select((None, _ALL) if role == self.left else (_ALL, None))
        elif self.left == "b":
            layout = layout.transposed()
        return layout.broadcast_to((*self.batch, *layout.shape[-2:]))

    def _scales(self, role: str, layout: Layout) -> Layout:
        """With the batch's axes, and a column for the left factor or a row for the right one."""
        given, wanted = layout.shape, self._scaled[role]
        if len(given) == 1 and role == "scale_a":
            layout = layout.select((_ALL, None))
        if not _broadcasts(layout.shape, wanted):
            length, each = (
                (wanted[-2], "row of a") if role == "scale_a" else (wanted[-1], "column of b")
            )
            raise ValueError(
                f"{role} has the shape {given}, but must be one value, or have one for each "
                f"{each}: the shape {(length,)}, or one that broadcasts to {wanted}"
            )
        layout = layout.broadcast_to(wanted)
        return layout.transposed() if self.left == "b" else layout

    def _sort_axes(
        self, left: Layout, right: Layout, scales: Mapping[str, Layout], in_order: bool
    ) -> None:
        def free_of(factor: str, axes: Axes) -> list[int]:
            """A factor's scale cannot vary along the other factor's rows or columns."""
            scale = scales.get(f"scale_{factor}")
            return [axis for axis in axes if scale is None or not _differs_along(scale, [axis])]

        axes = [axis for axis, extent in enumerate(self.batch) if extent != 1]
        of_right = [axis for axis in axes if right.varies(axis)]
        of_left = [axis for axis in axes if left.varies(axis) or axis not in of_right]
        self._left_varies, self._right_varies = bool(of_left), bool(of_right)
        left_only, right_only = [], []
        if not in_order and any(some not in ([], axes) for some in (of_left, of_right)):
            left_only = free_of(self.right, [axis for axis in of_left if axis not in of_right])
            right_only = free_of(self.left, [axis for axis in of_right if axis not in of_left])
        m = len(self.batch)
        self._shared = [axis for axis in range(m) if axis not in left_only + right_only]
        self._rows = [*left_only, m]
        self._cols = [*right_only, m + 1]


@lru_cache(maxsize=256)
def geometry_of(layouts: tuple[tuple[str, Layout], ...], in_order: bool) -> Geometry:
    """Working one out takes as long as a small product does."""
    return Geometry(dict(layouts), in_order)


def _differs_along(layout: Layout, axes: Axes) -> bool:
    """Whether no one element can stand for all along these axes."""
    return any(layout.varies(axis) or layout.shape[axis] == 0 for axis in axes)


def _broadcasts(shape: Shape, to: Shape) -> bool:
    pairs = zip(reversed(shape), reversed(to), strict=False)
    return len(shape) <= len(to) and all(own in (1, wanted) for own, wanted in pairs)


def batch_of(a: Shape, b: Shape) -> Shape:
    """The batch of their product. Raises ValueError if they have none."""
    both = f"a has the shape {a} and b has {b}"
    if not a or not b:
        raise ValueError(f"{both}, but each needs a dimension; to scale, pass alpha")
    inner = b[-2] if len(b) > 1 else b[0]
    if a[-1] != inner:
        fixes = [("a", a[-2:-1] == (inner,)), ("b", len(b) > 1 and a[-1] == b[-1])]
        hint = " or ".join(name for name, fits in fixes if fits)
        raise ValueError(
            f"{both}, but a's {a[-1]} columns must match b's {inner} rows"
            + (hint and f"; it would fit with {hint} transposed")
        )
    try:
        return numpy.broadcast_shapes(a[:-2], b[:-2])
    except ValueError:
        raise ValueError(f"{both}, but their batches cannot be broadcast together") from None
