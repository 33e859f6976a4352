"""Products of Dask arrays, in which each worker uses its own gemmd."""

import os
import threading
from collections.abc import Callable, Mapping
from itertools import product
from typing import Any, cast

import dask.array
import distributed
import numpy
from dask.base import optimize
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Alias, Task, TaskRef
from dask.tokenize import tokenize

from . import _types
from ._client import Client
from ._errors import UnavailableError
from ._geometry import batch_of
from ._types import Array, DType

__all__ = ["matmul"]

_Key = tuple[Any, ...]
_ClientOptions = tuple[tuple[str, Any], ...]

_clients: dict[tuple[_ClientOptions, str | None], Client] = {}
_clients_lock = threading.Lock()


def matmul(a: Any, b: Any, /, **client_options: Any) -> dask.array.Array:
    """A lazy `a @ b`, with numpy.matmul's shapes and types.

    Each worker makes a `Client(**client_options)`, which by default takes that worker's GEMM_SERVER
    or default socket, or else starts a private daemon. A worker whose daemon cannot be reached
    hands its tasks to the others.

    Each block of the result is a chain of tasks that add one product after another to a running
    sum. A block that an operand only has to load or generate is loaded by each task that needs it,
    so that nothing holds it meanwhile.
    """
    a, b = dask.array.asarray(a), dask.array.asarray(b)
    if numpy.isnan((*a.shape, *b.shape)).any():
        raise ValueError("the sizes of the blocks must be known; call compute_chunk_sizes()")
    m = len(batch_of(a.shape, b.shape))
    types = (_types.checked("the type of a", a.dtype), _types.checked("the type of b", b.dtype))
    _, dtype = _types.resolve(types, None, None)
    drop = (..., 0 if a.ndim == 1 else slice(None), 0 if b.ndim == 1 else slice(None))
    a, b = (a[None] if a.ndim == 1 else a), (b[:, None] if b.ndim == 1 else b)

    # The batch's axes are numbered from 0. The rows, the columns and the sum follow.
    a_axes = (*range(m + 2 - a.ndim, m), m, m + 2)
    b_axes = (*range(m + 2 - b.ndim, m), m + 2, m + 1)
    chunks, (a, b) = dask.array.unify_chunks(a, a_axes, b, b_axes)
    result_chunks = tuple(chunks[axis] for axis in range(m + 2))
    steps = len(chunks[m + 2])

    options = tuple(sorted(client_options.items()))
    token = tokenize(a, b, options)
    name, sum_name = f"gemm-{token}", f"gemm-partial-{token}"
    a_graph, a_block = _blocks(a, a_axes)
    b_graph, b_block = _blocks(b, b_axes)
    graph = a_graph | b_graph
    for index in product(*(range(len(extents)) for extents in result_chunks)):
        so_far = None
        for step in range(steps):
            last = step == steps - 1
            key: _Key = (name, *index) if last else (sum_name, *index, step)
            blocks = a_block((*index, step)), b_block((*index, step))
            wanted = dtype if last else _types.sum_type(dtype)
            graph[key] = Task(key, _add_product, *blocks, so_far, wanted, options)
            so_far = TaskRef(key)
    result = dask.array.Array(
        HighLevelGraph({name: graph}, {name: set()}), name, result_chunks, dtype
    )
    return cast(dask.array.Array, result[drop])


def _blocks(
    array: dask.array.Array, axes: tuple[int, ...]
) -> tuple[dict[Any, Any], Callable[[_Key], Any]]:
    """The graph of an operand, and a function from a place in the product to its block there."""
    (array,) = optimize(array)
    graph: Mapping[Any, Any] = dict(array.__dask_graph__())

    def is_source(key: Any) -> bool:
        """Such as an open file, which all blocks are read from."""
        return isinstance(key, str) and not isinstance(graph.get(key), Task)

    def block(place: _Key) -> Any:
        counts = zip(axes, array.numblocks, strict=True)
        key = (array.name, *(place[axis] if count > 1 else 0 for axis, count in counts))
        task = graph.get(key)
        while isinstance(task, Alias):
            task = graph.get(task.target)
        if isinstance(task, Task) and all(map(is_source, task.dependencies)):
            return task
        return TaskRef(key)

    return dict(graph), block


def _add_product(
    a: Array, b: Array, so_far: Array | None, dtype: DType, options: _ClientOptions
) -> Array:
    key = options, os.environ.get("GEMM_SERVER")
    with _clients_lock:
        if key not in _clients:
            _clients[key] = Client(**dict(options))
        client = _clients[key]
    try:
        return client.matmul(a, b, c=so_far, out_dtype=dtype)
    except UnavailableError:
        # A new client does not wait for a daemon that it has never reached.
        _clients.pop(key, None)
        if _hand_over():
            raise distributed.Reschedule from None
        raise


def _hand_over() -> bool:
    """Has the scheduler keep the present task from this worker. False if no other is left."""
    try:
        worker = distributed.get_worker()
    except ValueError:  # Another of Dask's schedulers runs it.
        return False
    task = worker.get_current_task()
    return bool(distributed.get_client().run_on_scheduler(_exclude, task, worker.address))


def _exclude(key: Any, worker: str, dask_scheduler: distributed.Scheduler) -> bool:
    task = dask_scheduler.tasks.get(key)
    if task is None:  # The computation has been given up.
        return False
    present = set(dask_scheduler.workers)
    others = ((task.worker_restrictions or present) & present) - {worker}
    if others:
        task.worker_restrictions = others
        task.loose_restrictions = True  # Or it would wait for ever if those die.
    return bool(others)
