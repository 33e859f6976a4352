"""One call of nearest as one of gemmd's searches."""

from typing import Any, NamedTuple

import numpy

from . import _host, _labels, _native, _product, _types
from ._connection import Connection
from ._errors import warn
from ._host import Place
from ._layout import Layout
from ._product import Operand, OperandLike
from ._remote import PendingArray, RemoteArray
from ._types import Array

_METRICS = ("dot", "cosine", "l2")


class Neighbours(NamedTuple):
    """What `Client.nearest` gives. Each has a row of k for each query, with the best first."""

    scores: Array
    indices: Array


def nearest(
    connection: Connection,
    given: dict[str, OperandLike | None],
    k: int,
    metric: str,
    priority: str,
    timeout: float | None,
) -> Neighbours:
    """`given` has the queries, the corpus, scale_a and scale_b."""
    labels = [_labels.of(x) for x in given.values()]
    first, second, *scales = (
        x._operand() if isinstance(x, PendingArray) else x for x in given.values()
    )
    queries, corpus = _product.as_operand("queries", first), _product.as_operand("corpus", second)
    if queries.ndim < 1 or corpus.ndim != 2:
        raise ValueError(
            f"the queries have the shape {queries.shape} and the corpus {corpus.shape}, but the "
            "corpus must be a matrix with one vector in each row, and the queries vectors"
        )
    if any(labels):
        is_column = getattr(scales[1], "shape", ())[1:] == (1,)
        of_product = {"a": labels[0], "b": labels[1][::-1], "scale_a": labels[2]}
        of_product["scale_b"] = labels[3][::-1] if is_column else labels[3]
        _labels.of_product(of_product, queries.ndim, 2)
    score_type, scores, indices = connection.call(
        _native.Client.nearest,
        _place("queries", queries, queries.ndim - 1),
        _place("corpus", corpus, 1),
        max(min(k, 2**63 - 1), -(2**63)),
        _product.choice("metric", metric, _METRICS),
        (_scale("scale_a", scales[0], queries), _scale("scale_b", scales[1], corpus)),
        _product.choice("priority", priority, _product.PRIORITIES),
        None if timeout is None else _product.nanoseconds("timeout", timeout),
    )
    layout = Layout.packed((*queries.shape[:-1], k))
    return Neighbours(
        _host.from_bytes(scores, _types.TYPES[score_type], layout),
        _host.from_bytes(indices, _types.TYPES["i64"], layout),
    )


def _scale(role: str, given: Any, of: Operand) -> Place | float | None:
    scale = None if given is None else _product.as_scale(role, given)
    if scale is None or isinstance(scale, int | float):
        return scale
    rows = of.shape[:-1]
    if scale.shape not in (rows, (*rows, 1), (1, *rows), (), (1,), (1, 1)):
        raise ValueError(
            f"{role} has the shape {scale.shape}, but must be one number, or have the shape {rows} "
            "with one for each row"
        )
    return _place(role, scale, scale.ndim)


def _place(role: str, operand: Operand, row_axes: int) -> Place:
    """As a matrix, whose rows are the first so many axes."""
    groups = ((), range(row_axes), range(row_axes, operand.ndim))
    if isinstance(operand, RemoteArray):
        spec = operand._layout.spec(_types.NAMES[operand._carrier], groups)
        if spec and operand._exact:
            return Place(operand._stored, spec)
        warn(f"{role} is fetched and sent again, since gemmd cannot read it where it is")
        operand = operand._fetch()
    if not _types.carries_exactly(operand.dtype) and (operand >> 63).any():
        raise ValueError(f"{role} has values beyond int64; convert it to a floating-point type")
    return _host.place_of(numpy.asarray(operand, _types.CARRIERS[operand.dtype]), groups)
