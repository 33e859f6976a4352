"""NumPy's element types in terms of gemmd's.

gemmd has no booleans, no unsigned or 16-bit integers, and no 8-bit results. Such values travel in a
*carrier*: a type that gemmd has. Integers wrap, so a carrier need only agree with them in their low
bits, and a boolean product is a count that is not 0.
"""

from functools import cache, reduce
from typing import TYPE_CHECKING, Any, TypeAlias, Union

import ml_dtypes
import numpy
from numpy.typing import DTypeLike, NDArray

from . import _native

if TYPE_CHECKING:
    import torch

Array = NDArray[Any]
DType = numpy.dtype[Any]
TypeLike: TypeAlias = Union[DTypeLike, "torch.dtype"]

TYPES: dict[str, DType] = {
    "f64": numpy.dtype("float64"),
    "f32": numpy.dtype("float32"),
    "f16": numpy.dtype("float16"),
    "bf16": numpy.dtype(ml_dtypes.bfloat16),
    "f8e4m3": numpy.dtype(ml_dtypes.float8_e4m3fn),
    "f8e5m2": numpy.dtype(ml_dtypes.float8_e5m2),
    "c128": numpy.dtype("complex128"),
    "c64": numpy.dtype("complex64"),
    "i8": numpy.dtype("int8"),
    "i32": numpy.dtype("int32"),
    "i64": numpy.dtype("int64"),
}
NAMES = {dtype: name for name, dtype in TYPES.items()}

_I8, _I32, _I64 = TYPES["i8"], TYPES["i32"], TYPES["i64"]
_UINT64 = numpy.dtype("uint64")
_FP8 = (TYPES["f8e4m3"], TYPES["f8e5m2"])
BEYOND_NUMPY = (TYPES["bf16"], *_FP8)
_SUMMED_AS_F32 = (TYPES["f32"], TYPES["f16"], *BEYOND_NUMPY)

# Each holds every value, except that of uint64, which has the same bits.
CARRIERS: dict[DType, DType] = {dtype: dtype for dtype in NAMES} | {
    numpy.dtype("bool"): _I8,
    numpy.dtype("uint8"): _I32,
    numpy.dtype("int16"): _I32,
    numpy.dtype("uint16"): _I32,
    numpy.dtype("uint32"): _I64,
    _UINT64: _I64,
}
# Types can be equal and yet not the same, as longlong and int64 are.
_PLAIN = {dtype: dtype for dtype in CARRIERS}


def checked(what: str, given: TypeLike) -> DType:
    """In this machine's byte order. Raises TypeError if gemmd cannot multiply it."""
    name: Any = given
    if type(given).__module__ == "torch":  # NumPy and ml_dtypes have the same names.
        name = str(given).removeprefix("torch.")
        if name not in (dtype.name for dtype in CARRIERS):
            raise _unsupported(what, given)
    dtype = numpy.dtype(name)
    if not dtype.isnative:
        dtype = dtype.newbyteorder()
    if dtype not in CARRIERS:
        raise _unsupported(what, dtype)
    return _PLAIN[dtype]


def _unsupported(what: str, dtype: object) -> TypeError:
    return TypeError(
        f"{what} is {dtype}, but must be a boolean, an integer, a float or a complex number "
        "of at most double precision, bfloat16, float8_e4m3fn or float8_e5m2"
    )


def _stand_in(dtype: DType) -> DType:
    """For NumPy's rules, which do not know the types of ml_dtypes."""
    return TYPES["f32"] if dtype in BEYOND_NUMPY else dtype


def kind(dtype: DType) -> str:
    return _stand_in(dtype).kind


def carries_exactly(dtype: DType) -> bool:
    return dtype != _UINT64


def check_cast(what: str, source: DType, target: DType) -> None:
    """NumPy's "same_kind" rule."""
    if not numpy.can_cast(_stand_in(source), _stand_in(target), "same_kind"):
        raise TypeError(f"cannot cast {what} from {source} to {target} by the rule 'same_kind'")


def _promote(*dtypes: DType) -> DType:
    if any(dtype in BEYOND_NUMPY for dtype in dtypes):
        return TYPES[reduce(_native.promote, (NAMES[CARRIERS[dtype]] for dtype in dtypes))]
    return numpy.result_type(*dtypes)


@cache
def resolve(
    operands: tuple[DType, ...], dtype: DType | None, out_dtype: DType | None
) -> tuple[DType, DType]:
    """The types of the computation and of the result, for those of A, B, and any C and bias."""
    if dtype is None:
        compute, added = _promote(*operands[:2]), operands[2:]
    else:
        compute, added = dtype, ()
        for operand in operands:
            check_cast("an operand", operand, dtype)
    result = _promote(TYPES["bf16"] if compute in _FP8 else compute, *added)
    if compute not in _SUMMED_AS_F32 or result not in _SUMMED_AS_F32:
        compute = result
    if out_dtype is None or out_dtype == result:
        return compute, result
    if kind(compute) not in "fc":
        raise TypeError(f"out_dtype is for floating-point products; for {compute}, pass dtype")
    check_cast("the result", result, out_dtype)
    return compute, out_dtype


@cache
def resolve_dequantized(
    operands: tuple[DType, ...], dtype: DType | None, out_dtype: DType | None
) -> tuple[DType, DType]:
    """Likewise for integer factors with a floating-point scale, whose sums never wrap.

    The first type only says that all values are to be carried whole: gemmd picks its own.
    """
    factors = _promote(*operands[:2])
    if dtype is not None and not numpy.can_cast(_stand_in(factors), dtype):
        raise TypeError(f"with a floating-point scale, dtype must hold {factors}, but is {dtype}")
    result = _promote(TYPES["f32"], factors if dtype is None else dtype)
    if dtype is None:
        result = _promote(result, *operands[2:])
    for added in operands[2:]:
        check_cast("an operand", added, result)
    return resolve((result, result), None, out_dtype)


def of_python_number(value: Any, beside: DType) -> DType:
    """As in NumPy, it has no precision of its own, and widens only to another kind."""
    plain = _stand_in(beside)
    promoted = numpy.result_type(plain, value)
    return beside if promoted == plain else promoted


def sum_type(dtype: DType) -> DType:
    """One in which partial results lose nothing against a single product."""
    return TYPES["f32"] if dtype in _SUMMED_AS_F32 else dtype


def low_bits_suffice(dtype: DType, compute: DType) -> bool:
    return dtype.kind in "iu" and compute.kind in "iu" and dtype.itemsize >= compute.itemsize


def to_carrier(array: Array, compute: DType) -> Array:
    """The values for a product of that type, with a copy only if it takes one."""
    dtype = array.dtype
    if low_bits_suffice(dtype, compute) and dtype.itemsize != 2:
        return array.view(f"i{dtype.itemsize}")
    return array.astype(CARRIERS[dtype] if carries_exactly(dtype) else "float64", copy=False)


def from_carrier(array: Array, dtype: DType) -> Array:
    if dtype.kind != "b" and dtype.itemsize == array.itemsize:
        return array.view(dtype)
    return array.astype(dtype)


def on_server(compute: DType, result: DType, carriers: list[DType], k: int) -> tuple[DType, DType]:
    """The carriers of the computation and of the result, for those of A, B, and any C and bias."""
    if kind(compute) in "fc":
        return compute, result
    if compute.itemsize == 8 or _I64 in carriers or (compute.kind == "b" and k >= 2**31):
        return _I64, _I64
    return (_I32 if _I32 in carriers[:2] else _I8), _I32
