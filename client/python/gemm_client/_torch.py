"""What DLPack does not cover of PyTorch. Only `to_torch` imports it."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy

from . import _host, _types
from ._remote import RemoteArray
from ._types import Array

if TYPE_CHECKING:
    import torch


def to_torch(array: Array | numpy.generic | RemoteArray, /) -> "torch.Tensor":
    """A tensor that shares the array's memory, also for bfloat16 and fp8.

    A stored matrix is fetched. An array is copied only if a tensor cannot share it: if it is
    read-only, or has a negative stride.
    """
    from torch.utils.dlpack import from_dlpack

    values = array._fetch() if isinstance(array, RemoteArray) else _host.as_array("array", array)
    if not values.flags.writeable or min(values.strides, default=0) < 0:
        values = values.copy()
    return from_dlpack(_host.to_dlpack(values))


def is_tensor(given: object) -> bool:
    return isinstance(given, getattr(sys.modules.get("torch"), "Tensor", ()))


@contextmanager
def writing_to(out: Any) -> Iterator[Array]:
    """The tensor's memory as an array. It refuses what PyTorch's own `out=` does."""
    torch = sys.modules["torch"]
    if out.device.type != "cpu" or out.layout != torch.strided:
        raise TypeError(f"out must be a dense CPU tensor, but is {out.layout} on {out.device}")
    if out.requires_grad and torch.is_grad_enabled():
        raise ValueError("out requires a gradient, which gemmd cannot give; pass out.detach()")
    if out.is_conj() or out.is_neg():
        raise ValueError("out is a conjugated or negated view; pass the tensor that it is made of")
    steps = zip(out.shape, out.stride(), strict=True)
    if out.numel() and any(n > 1 and stride == 0 for n, stride in steps):
        raise ValueError("out is expanded, so its elements share memory; pass out.clone()")
    dtype = _types.checked("the type of out", out.dtype)
    tensor = out.detach()
    if dtype in _types.BEYOND_NUMPY:
        tensor = tensor.view(getattr(torch, f"int{8 * dtype.itemsize}"))
    try:
        yield tensor.numpy().view(dtype)
    finally:
        if not out.is_inference():  # Or a backward pass would use the new values for the old.
            torch.autograd.graph.increment_version(out)
