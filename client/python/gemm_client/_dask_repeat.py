"""Which of Dask's tasks give the same result each time. Whatever is not known here may not."""

import sys
from functools import partial, reduce
from types import EllipsisType, NoneType

import numpy
from dask.array.core import getter, getter_inline, getter_nofancy
from dask.task_spec import Alias, DataNode, Task, TaskRef
from tlz import curry

_NUMBERS = (bool, int, float, complex)
_CONTAINERS = (list, tuple, dict)
_STATELESS = (*_NUMBERS, NoneType, EllipsisType, str, slice, numpy.random.SeedSequence)
_SEEDED_BY_DASK = (numpy.random.BitGenerator, numpy.random.RandomState)


def is_repeatable(part: object) -> bool:
    """Of a task, or of what one is given. The tasks that it refers to are not looked at."""
    if isinstance(part, Task):
        if part.func in (getter, getter_inline, getter_nofancy):  # Of any source, with any lock.
            return is_repeatable([given for given in part.args if isinstance(given, Task)])
        return not isinstance(part.func, type) and is_repeatable(
            (part.func, part.args, part.kwargs)
        )
    if isinstance(part, partial | curry):
        return is_repeatable((part.func, part.args, part.keywords))
    if isinstance(part, DataNode):
        return is_repeatable(part.value)
    if isinstance(part, dict):
        return all(map(is_repeatable, part.values()))
    if isinstance(part, list | tuple):
        return all(map(is_repeatable, part))
    if isinstance(part, numpy.ndarray | numpy.generic):
        return not part.dtype.hasobject
    if isinstance(part, type):
        return part in _NUMBERS + _CONTAINERS or issubclass(part, (numpy.generic, *_SEEDED_BY_DASK))
    if type(part) in (*_STATELESS, Alias, TaskRef) or isinstance(part, numpy.dtype):
        return True
    return _is_pure_function(part)


def _is_pure_function(part: object) -> bool:
    """It must be what its library has under its name: a wrapper may have taken that name over."""
    module: str = getattr(part, "__module__", None) or ""
    name: str = getattr(part, "__qualname__", "")
    if isinstance(part, numpy.ufunc):
        module, name = "numpy", part.__name__
    if module == "dask.array.random":
        trusted = name.startswith("_apply_random")
    else:
        trusted = module in ("numpy", "_operator") or module.startswith("dask.")
    if not trusted or name.startswith("empty"):
        return False
    owner: object = sys.modules.get(module)
    found = reduce(lambda inside, word: getattr(inside, word, None), name.split("."), owner)
    return part is (found.func if isinstance(found, curry) else found)
