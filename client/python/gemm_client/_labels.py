"""The labels of pandas's and xarray's arrays.

Those libraries pair elements by label, and gemmd by position. A product is refused where the two
would differ, and so is handing them a stored matrix, which they take for a plain array.
"""

import inspect
import itertools
from collections.abc import Hashable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from ._layout import Index


class Axis(NamedTuple):
    name: Hashable = None  # xarray's name for the dimension.
    labels: Any = None  # A pandas.Index.


Labels = tuple[Axis, ...]
"""One for each axis, or none at all."""


def of(given: Any) -> Labels:
    kind = type(given)  # An instance has its columns and coordinates as attributes too.
    if hasattr(kind, "dims") and hasattr(kind, "indexes"):
        return tuple(Axis(name, given.indexes.get(name)) for name in given.dims)
    if hasattr(kind, "axes") and hasattr(kind, "reindex"):
        return tuple(Axis(None, labels) for labels in given.axes)
    return getattr(given, "_gemm_labels", ())  # A stored matrix's, or a future's.


def select(labels: Labels, key: tuple[Index, ...]) -> Labels:
    """For a key that is valid, and has a part for each axis."""
    if not labels:
        return ()
    axes, selected = iter(labels), []
    for part in key:
        axis = Axis() if part is None else next(axes)
        if part is None or isinstance(part, slice):
            selected.append(axis if axis.labels is None else Axis(axis.name, axis.labels[part]))
    return tuple(selected)


def of_product(operands: Mapping[str, Labels], a_ndim: int, b_ndim: int) -> Labels:
    """For operands whose shapes fit. Raises ValueError if their labels do not."""
    if not any(operands.values()):
        return ()
    a, b = operands["a"] or (Axis(),) * a_ndim, operands["b"] or (Axis(),) * b_ndim
    both = _Pair("a", a, "b", b)
    both.merge(a[-1:], b[-2:][:1])
    batch, rows, cols = both.merge(a[:-2], b[:-2]), a[-2:-1], b[-1:] if b_ndim > 1 else ()
    scale_a, scale_b = operands.get("scale_a", ()), operands.get("scale_b", ())
    of_a, of_b = _Pair("a", a, "scale_a", scale_a), _Pair("b", b, "scale_b", scale_b)
    result = (
        *of_b.merge(of_a.merge(batch, scale_a[:-2]), scale_b[:-2]),
        *(rows and of_a.merge(rows, scale_a[-2:][:1])),
        *(cols and of_b.merge(cols, scale_b[-1:])),
    )
    for role in ("c", "bias"):
        added = operands.get(role, ())
        result = _Pair("the product", result, role, added).merge(result, added)
    return result


def check_fetch(labels: Labels, *beside: object) -> None:
    """Raises ValueError if the numbers would meet, by position, labels that are in another order.

    Which axes meet depends on the operation, so all of equal length are compared.
    """
    own = [axis.labels for axis in labels if axis.labels is not None]
    if not own:
        return
    for taker in (*beside, _taker()):
        for x, y in itertools.product(own, (axis.labels for axis in of(taker))):
            if y is None or len(x) != len(y) or x.equals(y) or not set(x).intersection(y):
                continue
            left, right = _around_difference(x, y)
            raise ValueError(
                f"the labels {left} of a stored matrix do not line up with {right} of the "
                f"{type(taker).__name__}; reindex one to match the other, or pass the stored "
                "matrix through numpy.asarray to pair them by position"
            )


def _taker() -> object:
    """The object whose method the program has called, if that is pandas's or xarray's.

    `frame @ stored` and `frame[name] = stored` offer no hook: they just ask for an array.
    """
    frame, called = inspect.currentframe(), None
    while frame:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package in ("pandas", "xarray"):
            called = frame
        elif package not in ("numpy", __package__):
            break
        frame = frame.f_back
    if called is None or called.f_code.co_name == "__init__":  # It has no labels yet.
        return None
    taker: Any = called.f_locals.get("self")
    if type(taker).__name__ != "_LocIndexer":
        return taker
    key = called.f_locals.get("key")
    for part in (key, key[0]) if isinstance(key, tuple) else (key,):
        with suppress(KeyError):  # A column that is new.
            return taker[part]
    return None


class _Pair(NamedTuple):
    left_role: str
    left: Labels
    right_role: str
    right: Labels

    def merge(self, left: Labels, right: Labels) -> Labels:
        """Axes of each that meet, from the last backwards, as in broadcasting."""
        count = max(len(left), len(right))
        padded = (((Axis(),) * count + axes)[len(axes) :] for axes in (left, right))
        return tuple(map(self._meet, *padded))

    def _meet(self, x: Axis, y: Axis) -> Axis:
        if None not in (x.name, y.name) and x.name != y.name:
            names = [tuple(axis.name for axis in axes) for axes in (self.left, self.right)]
            if x.name in names[1] or y.name in names[0]:
                raise self._refusal("dimensions", names[0], names[1], "transpose")
        if x.labels is not None and y.labels is not None and not x.labels.equals(y.labels):
            left, right = _around_difference(x.labels, y.labels)
            raise self._refusal("labels", left, right, "reindex")
        return Axis(
            y.name if x.name is None else x.name, y.labels if x.labels is None else x.labels
        )

    def _refusal(self, what: str, left: object, right: object, method: str) -> ValueError:
        return ValueError(
            f"the {what} {left} of {self.left_role} do not line up with {right} of "
            f"{self.right_role}; {method} one to match the other, or pass operands through "
            "numpy.asarray to pair them by position"
        )


def _around_difference(x: Any, y: Any) -> list[str]:
    """A few labels of each, from the first that differ."""
    pairs = enumerate(zip(x, y, strict=False))
    first = next((i for i, (p, q) in pairs if repr(p) != repr(q)), 0)
    shown = []
    for labels in (x, y):
        some = [repr(label) for label in labels[first : first + 4]]
        words = ["..."] * (first > 0) + some + ["..."] * (len(labels) > first + 4)
        shown.append(f"[{', '.join(words)}]")
    return shown
