"""Arrays in this process: taking them in, and describing their memory."""

from collections.abc import Sequence
from itertools import accumulate, chain
from typing import Any, NamedTuple

import numpy
from numpy.lib.stride_tricks import as_strided

from . import _casts, _frames, _native, _types
from ._layout import Axes, Layout, Spec
from ._types import Array, DType

DLPACK_CPU = 1
_DLPACK_HOST_DEVICES = (DLPACK_CPU, 3)  # The CPU, and memory that CUDA has pinned.


class Place(NamedTuple):
    """An operand for the native module."""

    source: int | _native.Stored  # An address, or a matrix on the server.
    spec: Spec
    owner: Array | None = None  # Keeps the address valid.


def as_array(what: str, given: Any, dtype: DType | None = None) -> Array:
    """Of a type that gemmd can multiply, in its byte order, with strides of whole elements."""
    if type(given).__module__.startswith("pyarrow") and getattr(given, "null_count", False):
        raise ValueError(f"{what} has missing values; use its fill_null(0) or drop_null()")
    if not isinstance(given, numpy.ndarray) and hasattr(given, "__dlpack__"):
        given = _from_dlpack(what, given)
    if isinstance(given, numpy.ndarray) and hasattr(given, "mask"):
        raise TypeError(f"{what} is a masked array; pass its filled(0)")
    if hasattr(given, "toarray"):
        raise TypeError(f"{what} is sparse; pass its toarray()")
    array = to_numpy(what, given)
    if dtype is not None and _types.kind(array.dtype) in "biufc":
        array = _casts.cast(what, array, dtype)
    dtype = _types.checked(f"the type of {what}", array.dtype)
    return array.astype(dtype, copy=not has_whole_strides(array))


def to_numpy(what: str, given: Any) -> Array:
    """numpy.asarray, which also takes pandas's nullable and Arrow columns."""
    return _frames.to_array(what, given) if _frames.is_pandas(given) else numpy.asarray(given)


def _from_dlpack(what: str, tensor: Any) -> Array:
    if tensor.__dlpack_device__()[0] not in _DLPACK_HOST_DEVICES:
        raise TypeError(f"{what} is not in the CPU's memory, which is all that gemmd can be sent")
    if hasattr(tensor, "resolve_neg"):  # PyTorch's lazy signs, which DLPack cannot express.
        tensor = tensor.resolve_conj().resolve_neg()
    try:
        capsule = tensor.__dlpack__(max_version=(1, 1))
    except TypeError:  # As the standard has it for a producer from before versions.
        capsule = tensor.__dlpack__()
    array, type_name = _native.from_dlpack(capsule)
    return array.view(_types.TYPES[type_name]) if type_name else array


def to_dlpack(array: Array) -> Any:
    """A producer of the array, also for the types that NumPy cannot export."""
    if array.dtype not in _types.BEYOND_NUMPY:
        return array
    return _native.to_dlpack(array.view(f"u{array.itemsize}"), _types.NAMES[array.dtype])


def has_whole_strides(array: Array) -> bool:
    return all(stride % array.itemsize == 0 for stride in array.strides)


def address_of(array: Array) -> int:
    return int(array.__array_interface__["data"][0])


def layout_of(array: Array) -> Layout:
    return Layout(array.shape, tuple(stride // array.itemsize for stride in array.strides))


def regroup(array: Array, layout: Layout, groups: Sequence[Axes]) -> tuple[Array, list[Axes]]:
    """A view with just the axes of `groups`, and the groups in terms of that.

    `layout` is the array's own, with axes added, moved or broadcast.
    """
    picked = layout.pick(list(chain(*groups)))
    strides = tuple(stride * array.itemsize for stride in picked.strides)
    if (picked.shape, strides) != (array.shape, array.strides):
        opaque = array.view(f"V{array.itemsize}")  # as_strided cannot describe every type.
        array = as_strided(opaque, picked.shape, strides, writeable=False).view(array.dtype)
    ends = accumulate(map(len, groups))
    renumbered: list[Axes] = [range(e - len(g), e) for g, e in zip(groups, ends, strict=True)]
    return array, renumbered


def place_of(array: Array, groups: Sequence[Axes]) -> Place:
    """The groups have all axes, in order. It is copied if gemmd cannot describe its strides."""
    spec = layout_of(array).spec(_types.NAMES[array.dtype], groups)
    if spec is None:
        return place_of(array.copy(), groups)
    return Place(address_of(array), spec, array)


def from_bytes(data: Array, carrier: DType, layout: Layout) -> Array:
    """A view of what the native module has returned."""
    if 0 in layout.shape:
        return numpy.empty(layout.shape, carrier)
    size = carrier.itemsize
    strides = [stride * size for stride in layout.strides]
    return numpy.ndarray(layout.shape, carrier, data, layout.offset * size, strides)
