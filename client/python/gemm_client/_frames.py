"""pandas's objects as arrays of numbers. NumPy would make objects of nullable and Arrow columns."""

import sys
from typing import Any

import numpy

from . import _casts, _types
from ._types import Array, DType


def is_pandas(given: object) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(
        given, (pandas.DataFrame, pandas.Series, pandas.Index, pandas.api.extensions.ExtensionArray)
    )


def to_array(what: str, given: Any) -> Array:
    """Of the columns' common type. A missing float is NaN, and any other is refused."""
    types = set(given.dtypes) if given.ndim == 2 else {given.dtype}
    if all(isinstance(dtype, numpy.dtype) for dtype in types):
        array = numpy.asarray(given)  # It copies nothing if they are alike.
        if array.dtype != object:
            return array
    if given.ndim == 1:
        return _column(what, given)
    titles = [f"the column {label!r} of {what}" for label in given.columns]
    columns = [_column(title, x) for title, (_, x) in zip(titles, given.items(), strict=True)]
    array = numpy.empty(given.shape, numpy.result_type(*{x.dtype for x in columns}), order="F")
    for i, (title, column) in enumerate(zip(titles, columns, strict=True)):
        array[:, i] = column
        if column.dtype != array.dtype and _casts.changes(column, array[:, i]).any():
            raise ValueError(
                f"{title} has integers that {array.dtype}, the columns' common type, would round; "
                f"to allow that, convert the frame with astype({array.dtype.name!r})"
            )
    return array


def _column(what: str, column: Any) -> Array:
    dtype: DType | None = getattr(column.dtype, "numpy_dtype", None)
    if dtype is None:  # NumPy's own type, or a categorical or sparse one.
        dtype = numpy.asarray(getattr(column.dtype, "categories", column)).dtype
    if _types.kind(dtype) not in "biufc":
        raise TypeError(
            f"{what} is {column.dtype}, but must hold numbers; convert it with astype('float64'), "
            "or leave it out with select_dtypes('number')"
        )
    if not column.isna().any():
        return numpy.asarray(column.to_numpy(dtype))
    if dtype.kind in "biu":
        raise ValueError(
            f"{what} has missing values, which {dtype} cannot hold; use fillna(0) or dropna(), or "
            "make them NaN with astype('float64')"
        )
    return numpy.asarray(column.to_numpy(dtype, na_value=numpy.nan))
