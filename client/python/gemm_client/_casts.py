"""Conversions of arrays in this process, which lose no more than was asked for."""

import numpy

from . import _types
from ._types import Array, DType


def check_kinds(what: str, source: DType, target: DType) -> None:
    if _types.kind(source) == "c" and _types.kind(target) not in "cb":
        raise TypeError(f"{what} is {source}, and {target} would drop its imaginary parts")


def cast(what: str, values: Array, dtype: DType) -> Array:
    """Floats are rounded to nearest, and bool means not 0. Raises if a value would not fit."""
    check_kinds(what, values.dtype, dtype)
    with numpy.errstate(all="ignore"):
        converted = values.astype(dtype, copy=False)
        if converted is values or dtype.kind == "b":
            return converted
        if dtype.kind in "iu":
            lost, remedy = changes(values, converted), "round and clip the values"
        else:
            lost = numpy.isfinite(values) & ~numpy.isfinite(converted)
            lost |= numpy.isnan(converted) & ~numpy.isnan(values)  # float8_e4m3fn has no infinity.
            remedy = "scale or clip the values"
    if lost.any():
        raise ValueError(
            f"{what} has the value {values[lost][0]}, which {dtype} cannot hold; {remedy} first, "
            "or use a wider type"
        )
    return converted


def changes(values: Array, converted: Array) -> Array:
    """Where the two differ. A NaN that stays one does not."""
    with numpy.errstate(all="ignore"):
        # Each of the two comparisons misses something: NumPy compares int64 and float64 as floats.
        back = (converted if values.dtype.kind == "c" else converted.real).astype(values.dtype)
        same = (converted == values) & (back == values)
        return numpy.asarray(~(same | (values != values) & (converted != converted)))
