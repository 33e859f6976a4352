"""Products of Dask arrays, in which each worker uses its own gemmd."""

import inspect
import os
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any, cast

import dask.array
import distributed
import numpy
from dask.base import is_dask_collection
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef
from dask.tokenize import tokenize

from . import _frames, _labels, _types
from ._client import Client
from ._dask_blocks import Blocks
from ._errors import UnavailableError
from ._geometry import batch_of
from ._types import Array, DType, TypeLike

__all__ = ["matmul"]

_clients: dict[object, Client] = {}
_addresses: dict[object, dict[str, Any]] = {}  # Of daemons that were found at the default socket.
_clients_lock = threading.Lock()


def _renew_lock() -> None:
    global _clients_lock
    _clients_lock = threading.Lock()


os.register_at_fork(after_in_child=_renew_lock)


@dataclass(frozen=True)
class _Settings:
    dtype: DType | None
    tf32: bool
    client_options: tuple[tuple[str, Any], ...]


def matmul(
    a: Any,
    b: Any,
    /,
    *,
    dtype: TypeLike | None = None,
    tf32: bool = False,
    client_options: Mapping[str, Any] | None = None,
) -> dask.array.Array:
    """A lazy `a @ b`, with the shapes, the types, `dtype` and `tf32` of `Client.matmul`.

    Each worker makes a `Client(**client_options)`, which by default takes that worker's GEMM_SERVER
    or default socket, or else starts a private daemon. A worker whose daemon cannot be reached
    hands its tasks to the others.

    Each block of the result is a chain of tasks that add one product after another to a running
    sum.
    """
    inspect.signature(Client).bind(**(client_options or {}))
    dtype = None if dtype is None else _types.checked("dtype", dtype)
    settings = _Settings(dtype, tf32, tuple(sorted((client_options or {}).items())))
    given = {"a": a, "b": b}
    a, b = _operand(a), _operand(b)
    m = len(batch_of(a.shape, b.shape))
    _labels.of_product({role: _labels.of(x) for role, x in given.items()}, a.ndim, b.ndim)
    types = (_types.checked("the type of a", a.dtype), _types.checked("the type of b", b.dtype))
    _, result_type = _types.resolve(types, dtype, None)
    drop = (..., 0 if a.ndim == 1 else slice(None), 0 if b.ndim == 1 else slice(None))
    a, b = (a[None] if a.ndim == 1 else a), (b[:, None] if b.ndim == 1 else b)

    # The batch's axes are numbered from 0. The rows, the columns and the sum follow.
    a_axes = (*range(m + 2 - a.ndim, m), m, m + 2)
    b_axes = (*range(m + 2 - b.ndim, m), m + 2, m + 1)
    chunks, (a, b) = dask.array.unify_chunks(a, a_axes, b, b_axes)
    result_chunks = tuple(chunks[axis] for axis in range(m + 2))
    steps = len(chunks[m + 2])

    token = tokenize(a, b, settings)
    name = f"gemm-{token}"
    of_a, of_b = Blocks(a, a_axes), Blocks(b, b_axes)
    graph = {}
    for index in product(*(range(len(extents)) for extents in result_chunks)):
        so_far = None
        for step in range(steps):
            last = step == steps - 1
            key: Any = (name, *index) if last else (f"gemm-partial-{token}", *index, step)
            blocks = of_a.at((*index, step)), of_b.at((*index, step))
            wanted = result_type if last else _types.sum_type(result_type)
            graph[key] = Task(key, _add_product, *blocks, so_far, wanted, settings)
            so_far = TaskRef(key)
    layers = HighLevelGraph.from_collections(name, graph, [a, b])
    return cast(dask.array.Array, dask.array.Array(layers, name, result_chunks, result_type)[drop])


def _operand(given: Any) -> Any:
    """Without empty chunks, which unify_chunks miscounts along an axis of length 1."""
    if _frames.is_pandas(given):  # Dask would slice it as if it were an array.
        given = _frames.to_array("an operand", given)
    elif hasattr(given, "to_numpy") and not is_dask_collection(given):
        given = given.to_numpy()
    array = dask.array.asarray(given)
    if numpy.isnan(array.shape).any():
        raise ValueError("the sizes of the blocks must be known; call compute_chunk_sizes()")
    return array.rechunk(tuple(tuple(filter(None, sizes)) or (0,) for sizes in array.chunks))


def _add_product(
    a: Array, b: Array, so_far: Array | None, wanted: DType, settings: _Settings
) -> Array:
    key = settings.client_options, os.environ.get("GEMM_SERVER")
    try:
        return _client_for(key, dict(settings.client_options)).matmul(
            a, b, c=so_far, dtype=settings.dtype, out_dtype=wanted, tf32=settings.tf32
        )
    except UnavailableError:
        # A new client does not wait for a daemon that it has never reached.
        _clients.pop(key, None)
        if _hand_over():
            raise distributed.Reschedule from None
        raise


def _client_for(key: object, options: dict[str, Any]) -> Client:
    """A client that replaces another keeps to that one's daemon, and starts no private one."""
    with _clients_lock:
        client = _clients.get(key)
        if client is None:
            client = Client(**options | _addresses.get(key, {}))
            if client._connection.may_start_daemon and not (info := client.info()).private:
                _addresses[key] = {"server": info.address}
            _clients[key] = client
        return client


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
