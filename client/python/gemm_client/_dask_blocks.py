"""Where a task of a Dask product gets the blocks of its operands."""

from typing import Any

import dask.array
from dask.base import optimize
from dask.task_spec import Alias, Task, TaskRef

from ._dask_repeat import is_repeatable

_MOST_REPEATED_TASKS = 8  # For one block. It bounds the work and the memory of each repeat.


class Blocks:
    """One operand, whose axes are these of the product's."""

    def __init__(self, array: dask.array.Array, axes: tuple[int, ...]) -> None:
        self._array = array
        self._axes = axes
        # Only to take tasks from. Fusing repeats what the operand shares with other arrays.
        self._fused: dict[Any, Any] = dict(optimize(array)[0].__dask_graph__())
        self._known: dict[Any, object] = {}

    def at(self, place: tuple[int, ...]) -> object:
        """A task that makes the block, if that can safely be repeated; or else the block's key."""
        counts = zip(self._axes, self._array.numblocks, strict=True)
        key = (self._array.name, *(place[axis] if count > 1 else 0 for axis, count in counts))
        if key not in self._known:
            tasks = self._tasks_from_sources(key)
            self._known[key] = Task.fuse(*tasks) if tasks else TaskRef(key)
        return self._known[key]

    def _tasks_from_sources(self, block: Any) -> list[Task | Alias]:
        """All that lies between the block and sources, such as open files, or else nothing."""
        tasks: dict[Any, Task | Alias] = {}
        wanted = [block]
        while wanted:
            key = wanted.pop()
            if key in tasks or (isinstance(key, str) and key.startswith("original-")):
                continue
            task = self._fused.get(key)
            if not isinstance(task, Task | Alias) or not is_repeatable(task):
                return []
            tasks[key] = task
            steps = sum(isinstance(one, Task) for one in tasks.values())
            if max(steps, len(task.dependencies)) > _MOST_REPEATED_TASKS:
                return []
            wanted += task.dependencies
        return list(tasks.values())
