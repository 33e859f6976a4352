"""A future's id: the daemon's, and what else another process needs to get the same array.

That is nothing, unless the result travels in another type than its own, or lies out of order. The
id then goes on with "/DTYPE/SHAPE/STRIDES", which makes other clients refuse it.
"""

from typing import NamedTuple

from . import _types
from ._layout import Layout
from ._product import Product
from ._types import DType


class Parsed(NamedTuple):
    job: str
    dtype: DType | None = None
    layout: Layout | None = None


def suffix_of(product: Product) -> str:
    if product.carrier == product.dtype and product.geometry.result.is_packed():
        return ""
    shape, strides, _ = product.geometry.result
    return f"/{product.dtype}/{'x'.join(map(str, shape))}/{'x'.join(map(str, strides))}"


def parse(text: str) -> Parsed:
    if "/" not in text:
        return Parsed(text)
    try:
        job, dtype, *lists = text.split("/")
        shape, strides = (tuple(map(int, filter(None, one.split("x")))) for one in lists)
        if len(shape) == len(strides):
            return Parsed(job, _types.checked("its type", dtype), Layout(shape, strides))
    except (TypeError, ValueError):
        pass
    raise ValueError(f"{text!r} is not the id of a job")
