"""Where a task of a Dask product gets the blocks of its operands."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import dask.array
import numpy
from dask.base import optimize
from dask.task_spec import Alias, DataNode, Task, TaskRef

# Their functions give the same result each time, unless they are given a generator.
_TRUSTED = {"dask", "numpy", "_operator"}
_GENERATORS = (numpy.random.Generator, numpy.random.BitGenerator, numpy.random.RandomState)


class Blocks:
    """One operand, whose axes are these of the product's."""

    def __init__(self, array: dask.array.Array, axes: tuple[int, ...]) -> None:
        self._array = array
        self._axes = axes
        # Only to take tasks from. Fusing repeats what the operand shares with other arrays.
        self._fused: dict[Any, Any] = dict(optimize(array)[0].__dask_graph__())
        self._known: dict[Any, Task | TaskRef] = {}

    def at(self, place: tuple[int, ...]) -> Task | TaskRef:
        """The task that loads the block, if it can safely be repeated; or else the block's key."""
        counts = zip(self._axes, self._array.numblocks, strict=True)
        key = (self._array.name, *(place[axis] if count > 1 else 0 for axis, count in counts))
        if key not in self._known:
            task = self._fused.get(key)
            while isinstance(task, Alias):
                task = self._fused.get(task.target)
            if isinstance(task, Task) and self._only_loads(task):
                self._known[key] = task
            else:
                self._known[key] = TaskRef(key)
        return self._known[key]

    def _only_loads(self, task: Task) -> bool:
        """It may depend on a source, such as an open file, but on no other block."""
        sources = (
            isinstance(key, str) and key.startswith("original-") for key in task.dependencies
        )
        return all(sources) and _is_repeatable(task)


def _is_repeatable(part: object) -> bool:
    if isinstance(part, Task):
        return _is_repeatable((part.func, part.args, part.kwargs))
    if isinstance(part, partial):
        return _is_repeatable((part.func, part.args, part.keywords))
    if isinstance(part, DataNode):
        return _is_repeatable(part.value)
    if isinstance(part, Mapping):
        return all(map(_is_repeatable, part.values()))
    if isinstance(part, list | tuple):
        return all(map(_is_repeatable, part))
    if isinstance(part, Alias) or not callable(part):
        return not isinstance(part, _GENERATORS)
    if isinstance(part, numpy.ufunc):
        return getattr(numpy, part.__name__, None) is part
    module = getattr(part, "__module__", None) or ""
    if isinstance(part, type):
        return module.partition(".")[0] in {*_TRUSTED, "builtins"}
    return module.partition(".")[0] in _TRUSTED and not module.startswith("numpy.random")
