"""NumPy's products other than matmul, in terms of that and of views.

Each function takes NumPy's arguments. It gives NotImplemented for what NumPy is to do on a fetched
copy: rare options, types that gemmd lacks, and the mistakes that NumPy has errors for.
"""

import math
import operator
import re
from collections.abc import Callable, Iterable, Sequence
from functools import cache, wraps
from typing import Any

import numpy

from . import _frames, _labels, _stored, _types
from ._stored import StoredMatrix


def _unchecked_operands(*given: Any) -> list[Any] | None:
    """Stored matrices and arrays, if gemmd has their types."""
    if any(hasattr(x, "toarray") or isinstance(x, numpy.ma.MaskedArray) for x in given):
        return None
    operands = [_stored.as_operand(x) for x in given]
    return operands if all(x.dtype in _types.CARRIERS for x in operands) else None


def _operands(*given: Any) -> list[Any] | None:
    """Likewise, but refuses labels that are in different orders on any axes."""
    for i, x in enumerate(given):
        if isinstance(x, StoredMatrix):
            _labels.check_fetch(x._gemm_labels, *given[:i], *given[i + 1 :])
    return _unchecked_operands(*given)


def _with_out(
    function: Callable[..., Any], position: int, casting: Any = "no"
) -> Callable[..., Any]:
    """Takes `out` as a keyword or at that position, and fetches only the result into it."""

    @wraps(function)
    def call(*args: Any, out: Any = None, **options: Any) -> Any:
        if len(args) > position:
            args, out = args[:position], args[position]
        if out is not None and not isinstance(out, numpy.ndarray):
            raise TypeError(f"out must be a numpy.ndarray, not {type(out).__name__}")
        result = function(*args, **options)
        if out is None or result is NotImplemented:
            return result
        if out.shape != result.shape or not numpy.can_cast(result.dtype, out.dtype, casting):
            raise ValueError(
                f"out is {out.dtype} of the shape {out.shape}, but the product is {result.dtype} "
                f"of the shape {result.shape}"
            )
        out[...] = result.fetch() if isinstance(result, StoredMatrix) else result
        return out

    return call


def _dot(a: Any, b: Any) -> Any:
    if (operands := _unchecked_operands(a, b)) is None:
        return NotImplemented
    x, y = operands
    if x.ndim == 0 or y.ndim == 0:
        return x * y
    if y.ndim > 2:
        return _tensordot(a, b, (-1, -2))
    # A frame is passed as it is, so that its labels are checked.
    first = x if isinstance(x, StoredMatrix) else y
    return first._product(*(p if _frames.is_pandas(p) else q for p, q in ((a, x), (b, y))))


def _tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    if (operands := _operands(a, b)) is None:
        return NotImplemented
    a, b = operands
    if not isinstance(axes, Iterable):
        axes = range(-operator.index(axes), 0), range(operator.index(axes))
    of_a, of_b = (_axes(x, some) for x, some in zip(operands, axes, strict=True))
    summed = [a.shape[axis] for axis in of_a], [b.shape[axis] for axis in of_b]
    if summed[0] != summed[1]:
        raise ValueError(
            f"a has the shape {a.shape} and b has {b.shape}, so the axes to sum over have the "
            f"lengths {summed[0]} and {summed[1]}, but those must be equal"
        )
    free_a = [axis for axis in range(a.ndim) if axis not in of_a]
    free_b = [axis for axis in range(b.ndim) if axis not in of_b]
    rows, cols = [a.shape[axis] for axis in free_a], [b.shape[axis] for axis in free_b]
    k = math.prod(summed[0])
    left = a.transpose(free_a + of_a).reshape(math.prod(rows), k)
    right = b.transpose(of_b + free_b).reshape(k, math.prod(cols))
    return (left @ right).reshape(rows + cols)


def _axes(x: Any, given: Any) -> list[int]:
    axes = [operator.index(axis) for axis in (given if isinstance(given, Iterable) else [given])]
    for axis in axes:
        if not -x.ndim <= axis < x.ndim:
            raise numpy.exceptions.AxisError(axis, x.ndim)
    return [axis % x.ndim for axis in axes]


def _inner(a: Any, b: Any) -> Any:
    if (operands := _operands(a, b)) is None:
        return NotImplemented
    x, y = operands
    return _dot(x, y.T) if y.ndim <= 2 or x.ndim == 0 else _tensordot(x, y, (-1, -1))


def _outer(a: Any, b: Any) -> Any:
    operands = _operands(a, b)
    return operands[0].ravel()[:, None] @ operands[1].ravel()[None] if operands else NotImplemented


def _vdot(a: Any, b: Any) -> Any:
    if (operands := _operands(a, b)) is None:
        return NotImplemented
    x, y = (one.ravel() for one in operands)
    return (x.conj() if x.dtype.kind == "c" else x) @ y


def _multi_dot(arrays: Sequence[Any]) -> Any:
    """In the order that takes the fewest multiplications."""
    if len(arrays) == 2:
        return _dot(*arrays)
    chain = _operands(*arrays)
    if not chain or len(chain) < 2 or any(x.ndim not in (1, 2) for x in chain):
        return NotImplemented
    if any(x.ndim != 2 for x in chain[1:-1]):
        return NotImplemented
    stored = next(x for x in chain if isinstance(x, StoredMatrix))
    sides = [math.prod(chain[0].shape[:-1]), *(x.shape[0] for x in chain[1:])]
    sides.append(math.prod(chain[-1].shape[1:]))

    @cache
    def best(begin: int, end: int) -> tuple[int, int]:
        """The cost of chain[begin:end], and where to split it."""
        ends = sides[begin] * sides[end]
        splits = range(begin + 1, end)
        costs = ((best(begin, i)[0] + best(i, end)[0] + ends * sides[i], i) for i in splits)
        return min(costs, default=(0, begin))

    return _in_order(stored, chain, lambda begin, end: best(begin, end)[1], 0, len(chain))


def _in_order(
    stored: StoredMatrix, chain: list[Any], split: Callable[[int, int], int], begin: int, end: int
) -> Any:
    if end - begin == 1:
        return chain[begin]
    parts = (begin, split(begin, end)), (split(begin, end), end)
    return stored._product(*(_in_order(stored, chain, split, *part) for part in parts))


def _matrix_power(a: StoredMatrix, n: Any) -> Any:
    if a.ndim < 2 or a.shape[-1] != a.shape[-2] or not hasattr(n, "__index__"):
        return NotImplemented
    n = operator.index(n)
    if n == 0:
        ones = numpy.broadcast_to(numpy.eye(a.shape[-1], dtype=a.dtype), a.shape)
        return _stored.put(a._connection, ones, ())
    base: Any = a if n > 0 else numpy.linalg.inv(a)
    power = base
    for bit in f"{abs(n):b}"[1:]:
        power = power @ power
        if bit == "1":
            power = power @ base
    return power


def _einsum(subscripts: Any, *given: Any, optimize: Any = False, **options: Any) -> Any:
    """Of one or two operands, where it is a transposition or a batch of products."""
    operands = _operands(*given) if isinstance(subscripts, str) and not options else None
    form = operands and re.fullmatch(r"([a-zA-Z,]*)(?:->([a-zA-Z]*))?", subscripts.replace(" ", ""))
    if not operands or not form:
        return NotImplemented
    terms, letters = form[1].split(","), form[1].replace(",", "")
    once = sorted(x for x in letters if letters.count(x) == 1)
    out = "".join(once) if form[2] is None else form[2]
    if len(terms) > 2 or [len(term) for term in terms] != [x.ndim for x in operands]:
        return NotImplemented
    pairs = set(zip(letters, (n for x in operands for n in x.shape), strict=True))
    extents = dict(pairs)
    if (
        len(extents) < len(pairs)
        or any(len(set(term)) < len(term) for term in (*terms, out))
        or not set(once) <= set(out) <= set(letters)
    ):
        return NotImplemented
    if len(terms) == 1:
        return operands[0].transpose([terms[0].index(x) for x in out])

    def grouped(which: int, *groups: list[str]) -> Any:
        moved = operands[which].transpose([terms[which].index(x) for some in groups for x in some])
        return moved.reshape([math.prod(extents[x] for x in some) for some in groups])

    batch = [x for x in out if x not in once]
    summed = [x for x in terms[0] if x not in out]
    rows, cols = ([x for x in term if x in once] for term in terms)
    order = batch + rows + cols
    product = grouped(0, batch, rows, summed) @ grouped(1, batch, summed, cols)
    return product.reshape([extents[x] for x in order]).transpose([order.index(x) for x in out])


def _of_vectors(a_is_vector: bool, b_is_vector: bool) -> Callable[[Any, Any], Any]:
    """numpy.matvec, vecmat or vecdot, whose vectors lie along the last axis."""

    def function(a: Any, b: Any) -> Any:
        operands = _operands(a, b)
        if not operands or operands[0].ndim < 2 - a_is_vector or operands[1].ndim < 2 - b_is_vector:
            return NotImplemented
        x, y = operands
        if a_is_vector:
            x = (x.conj() if x.dtype.kind == "c" else x)[..., None, :]
        product = x @ (y[..., None] if b_is_vector else y)
        return product[..., 0 if a_is_vector else slice(None), 0 if b_is_vector else slice(None)]

    return function


def _outer_of_vectors(x1: Any, x2: Any) -> Any:
    return _outer(x1, x2) if numpy.ndim(x1) == numpy.ndim(x2) == 1 else NotImplemented


_stored.ON_SERVER |= {
    numpy.dot: _with_out(_dot, 2),
    numpy.outer: _with_out(_outer, 2, "same_kind"),
    numpy.linalg.multi_dot: _with_out(_multi_dot, 1),
    numpy.inner: _inner,
    numpy.vdot: _vdot,
    numpy.tensordot: _tensordot,
    numpy.einsum: _einsum,
    numpy.linalg.matrix_power: _matrix_power,
}
_stored.ON_SERVER |= {
    getattr(module, name): function
    for module, name, function in (
        (numpy, "matvec", _of_vectors(False, True)),
        (numpy, "vecmat", _of_vectors(True, False)),
        (numpy, "vecdot", _of_vectors(True, True)),
        (numpy.linalg, "outer", _outer_of_vectors),
    )
    if hasattr(module, name)  # NumPy 1 has none of them.
}
