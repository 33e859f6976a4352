import math
import operator
import os
import time
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Literal, Self, SupportsIndex, TypeVar, Unpack, overload

import numpy

from . import (
    _copies,
    _host,
    _info,
    _job_ids,
    _jobs,
    _labels,
    _native,
    _rows,
    _search,
    _stored,
    _torch,
    _types,
)
from ._connection import Connection, Settings
from ._future import Future
from ._info import JobInfo, MatrixInfo, ServerInfo
from ._layout import Layout, Spec
from ._product import OperandLike, Options, Product, check_options, nanoseconds
from ._search import Neighbours
from ._stored import StoredMatrix
from ._types import Array, TypeLike

if TYPE_CHECKING:
    import torch

_File = str | os.PathLike[str] | None
_Out = TypeVar("_Out", bound="Array | torch.Tensor")


class Client:
    """A connection to gemmd, made on first use. Any number of threads may share one.

    With a local daemon, a forked child may go on using it and its stored matrices. It can also be
    pickled, unless it was given a `token`: the pickle has the address and the paths of credentials.

    `server` is "unix:PATH" or "HOST:PORT", or several with commas between. Without it, the client
    takes GEMM_SERVER, or else this user's default socket. If no daemon is there, it starts a
    private one, which ends with the client. Only its named matrices outlast it.

    The credentials default to GEMM_TLS_CA, GEMM_TLS_CERT, GEMM_TLS_KEY and GEMM_TOKEN_FILE. A call
    is tried again for `retry_for` seconds while the daemon is overloaded or has been lost. Large
    matrices cross a network on as many `connections`.
    """

    def __init__(
        self,
        server: str | None = None,
        *,
        token: str | None = None,
        token_file: _File = None,
        tls_ca: _File = None,
        tls_cert: _File = None,
        tls_key: _File = None,
        retry_for: float = 30,
        connections: int = 8,
    ) -> None:
        settings = Settings(
            server=_text("server", server),
            token=_text("token", token),
            token_file=os.fspath(token_file or ""),
            tls_ca=os.fspath(tls_ca or ""),
            tls_cert=os.fspath(tls_cert or ""),
            tls_key=os.fspath(tls_key or ""),
            retry_for_ns=nanoseconds("retry_for", retry_for),
            connections=operator.index(connections),
        )
        self._connection = Connection.open(settings)

    @overload
    def matmul(
        self, a: OperandLike, b: OperandLike, /, out: _Out, **options: Unpack[Options]
    ) -> _Out: ...
    @overload
    def matmul(
        self,
        a: OperandLike,
        b: OperandLike,
        /,
        out: None = None,
        *,
        keep: Literal[False] = False,
        **options: Unpack[Options],
    ) -> Array: ...
    @overload
    def matmul(
        self,
        a: OperandLike,
        b: OperandLike,
        /,
        *,
        keep: Literal[True] | str,
        **options: Unpack[Options],
    ) -> StoredMatrix: ...
    @overload
    def matmul(
        self, a: OperandLike, b: OperandLike, /, *, keep: bool, **options: Unpack[Options]
    ) -> Array | StoredMatrix: ...
    def matmul(
        self,
        a: OperandLike,
        b: OperandLike,
        /,
        out: Any = None,
        *,
        keep: bool | str = False,
        **options: Unpack[Options],
    ) -> Any:
        """activation(alpha * a @ b + beta * c + bias), with numpy.matmul's shapes and types.

        An operand is an array or what NumPy makes one of, a CPU tensor that has DLPack, a
        StoredMatrix or a Future. Labels from pandas or xarray must line up by position.

        out           An array or a PyTorch CPU tensor to write the result to. A failure may leave
                      part of it written, unless it is also an input.
        keep          True leaves the result on the server, and a string does so under that name.
        alpha, beta   Numbers. Each is 1 by default; beta needs c.
        c             Broadcast to the result's shape.
        bias          One value for each position along the result's last axis.
        scale_a       Multiplies a @ b: a real number, or one for each row of a, with the shape
                      (m,) or (..., m, 1). If it is floating-point, so is a product of integers.
        scale_b       Likewise, for each column of b: (n,) or (..., 1, n).
        activation    "relu", "silu", "gelu" (the tanh form) or "gelu_erf".
        dtype         The type to compute in. By default that of all operands together.
        out_dtype     The type to round or widen floating-point sums to.
        tf32          Allows float32 and complex64 operands to be rounded to TF32.
        priority      "low", "normal" or "high".
        timeout       In seconds.
        reproducible  Gives the same bits each time on the same device.
        """
        product = Product(a, b, options, _name_in(keep))
        if keep:
            if out is not None:
                raise TypeError("a result goes to out or is kept, but not both")
            return _stored.keep(self._connection, product)
        if out is None:
            return product.fetch(self._connection)
        if isinstance(out, tuple) and len(out) == 1:
            (out,) = out
        if _torch.is_tensor(out):
            with _torch.writing_to(out) as array:
                product.fetch_into(self._connection, array)
        else:
            product.fetch_into(self._connection, out)
        return out

    @overload
    def submit(
        self,
        a: OperandLike,
        b: OperandLike,
        /,
        *,
        keep: Literal[False] = False,
        durable: bool = False,
        request_id: str | None = None,
        **options: Unpack[Options],
    ) -> Future[Array]: ...
    @overload
    def submit(
        self,
        a: OperandLike,
        b: OperandLike,
        /,
        *,
        keep: Literal[True] | str,
        durable: bool = False,
        request_id: str | None = None,
        **options: Unpack[Options],
    ) -> Future[StoredMatrix]: ...
    @overload
    def submit(
        self,
        a: OperandLike,
        b: OperandLike,
        /,
        *,
        keep: bool,
        durable: bool = False,
        request_id: str | None = None,
        **options: Unpack[Options],
    ) -> Future[Array | StoredMatrix]: ...
    def submit(
        self,
        a: OperandLike,
        b: OperandLike,
        /,
        *,
        keep: bool | str = False,
        durable: bool = False,
        request_id: str | None = None,
        **options: Unpack[Options],
    ) -> Future[Any]:
        """Like `matmul`, but returns once the daemon has the operands and has accepted the product.

        The operands may then be changed, unless they are from `empty`. The result is fetched as
        soon as it is there, so pass `keep=True` for one that is only an operand of the next.

        durable     The job outlasts this process, and its result a restart of the daemon.
        request_id  Likewise, and submitting again with the same one gives the same job.
        """
        request_id = "" if request_id is None else _name("request_id", request_id)
        product = Product(a, b, options, _name_in(keep), in_order=bool(durable or request_id))
        return _jobs.submit(self._connection, product, bool(keep), bool(durable), request_id)

    async def submit_async(
        self,
        a: OperandLike,
        b: OperandLike,
        /,
        *,
        keep: bool | str = False,
        durable: bool = False,
        request_id: str | None = None,
        **options: Unpack[Options],
    ) -> Future[Any]:
        """`submit` for an event loop, which runs on meanwhile. Cancelling it cancels the job."""
        from . import _async  # asyncio takes longer to import than this package does.

        began = time.monotonic()

        def submit() -> Future[Any]:
            if (timeout := options.get("timeout")) is not None and timeout > 0:
                options["timeout"] = max(timeout - (time.monotonic() - began), 0)  # For a thread.
            kept: Any = keep
            future: Future[Any] = self.submit(
                a, b, keep=kept, durable=durable, request_id=request_id, **options
            )
            return future

        return await _async.submit(submit)

    async def matmul_async(
        self,
        a: OperandLike,
        b: OperandLike,
        /,
        *,
        keep: bool | str = False,
        **options: Unpack[Options],
    ) -> Any:
        """`matmul` for an event loop, less `out`. Cancelling it cancels the job."""
        check_options(options)
        return await (await self.submit_async(a, b, keep=keep, **options))

    @overload
    def job(self, id: str, *, keep: Literal[False] = False) -> Future[Array]: ...
    @overload
    def job(self, id: str, *, keep: Literal[True]) -> Future[StoredMatrix]: ...
    def job(self, id: str, *, keep: bool = False) -> Future[Any]:
        """A future for a job of yours from any process, which then outlasts its own client.

        With `keep`, the result is a stored matrix, and is not fetched.
        """
        if isinstance(keep, str):
            raise TypeError("keep must be True or False; to name the result, pass it to put")
        return _jobs.attach(self._connection, _name("id", id), bool(keep))

    def jobs(self, *, owner: str | None = None) -> list[JobInfo]:
        """Your submitted jobs, oldest first. An admin may list another `owner`'s."""
        listed = self._connection.call(_native.Client.list_jobs, _text("owner", owner))
        return [_info.job_info(fields) for fields in listed]

    def delete_result(self, id: str) -> bool:
        """Frees a job's result before it expires, and cancels nothing. False if it was gone."""
        job_id = _job_ids.parse(_name("id", id)).job
        return self._connection.call(_native.Client.find_job, job_id).delete_result()

    def nearest(
        self,
        queries: OperandLike,
        corpus: OperandLike,
        k: SupportsIndex,
        metric: Literal["dot", "cosine", "l2"] = "dot",
        *,
        scale_a: OperandLike | None = None,
        scale_b: OperandLike | None = None,
        priority: Literal["low", "normal", "high"] = "normal",
        timeout: float | None = None,
    ) -> Neighbours:
        """The scores and the indices of the k best rows of `corpus`, for each query.

        The corpus has the shape (n, d), the queries (d,) or (..., d), and the results (k,) or
        (..., k). Either operand may be stored. The best comes first: the largest dot product or
        cosine, or the smallest squared distance. Of equals, the lower index does. NaN is last.

        scale_a  Multiplies the queries: a number, or one for each.
        scale_b  Likewise for the rows of the corpus.
        """
        given = {"queries": queries, "corpus": corpus, "scale_a": scale_a, "scale_b": scale_b}
        k = operator.index(k)
        return _search.nearest(self._connection, given, k, metric, priority, timeout)

    def put(
        self,
        array: OperandLike,
        name: str | None = None,
        *,
        dtype: TypeLike | None = None,
        shared: bool = False,
    ) -> StoredMatrix:
        """Sends an array once, for any number of products. A stored one is copied on the server.

        With a name, it is on the daemon's disk when this returns, and stays until `delete`, or
        until another takes the name. If it is `shared`, every caller may read it, as "OWNER/NAME".
        A `dtype` rounds floats, but a value that it cannot hold raises ValueError.
        """
        name = "" if name is None else _name("name", name)
        dtype = None if dtype is None else _types.checked("dtype", dtype)
        if shared and not name:
            raise ValueError("a matrix that is shared needs a name")
        given = array.result() if isinstance(array, Future) else array
        if isinstance(given, StoredMatrix):
            if self._connection.shares_daemon_with(given._connection):
                own = given._through(self._connection)
                return _copies.copy(own, given.dtype if dtype is None else dtype, name, shared)
            given = given._fetch_implicitly()
        values = _host.as_array("array", given, dtype)
        return _stored.put(self._connection, values, _labels.of(array), name, bool(shared))

    def append(self, name: str, rows: OperandLike) -> StoredMatrix:
        """Gives the name to its matrix with `rows` below it. Only the new rows are sent.

        The matrix's type must hold their values. If others append at once, no rows are lost.
        """
        given = rows.result() if isinstance(rows, Future) else rows
        return _rows.append(self._connection, _name("name", name), given)

    def matrix(self, name: str) -> StoredMatrix:
        """What has this name now, or with "OWNER/NAME" what another caller has shared."""
        stored = self._connection.call(_native.Client.find, _name("name", name))
        return _stored.whole(self._connection, stored, name)

    def names(self, *, owner: str | None = None) -> dict[str, MatrixInfo]:
        """Your named matrices, in the order of their names. An admin may list another `owner`'s."""
        listed = self._connection.call(_native.Client.list_matrices, _text("owner", owner))
        found = {fields["name"]: _info.matrix_info(fields) for fields in listed}
        return dict(sorted(found.items()))

    def delete(self, name: str) -> bool:
        """False if there was no such name. A StoredMatrix that had it can still be used."""
        return self._connection.call(_native.Client.delete, _name("name", name))

    def empty(
        self, shape: SupportsIndex | Iterable[SupportsIndex], dtype: TypeLike = "float64"
    ) -> Array:
        """Like numpy.empty, in memory that a local daemon reads and writes in place.

        Do not change it while a product uses it. With a remote daemon, it is ordinary memory.
        """
        extents = tuple(map(operator.index, shape if isinstance(shape, Iterable) else (shape,)))
        if min(extents, default=0) < 0:
            raise ValueError(f"the shape is {extents}, but must not be negative")
        dtype = _types.checked("dtype", dtype)
        size = min(math.prod(extents) * dtype.itemsize, 2**63 - 1)
        data = self._connection.call(_native.Client.allocate, Spec("i8", 1, 1, size))
        return _host.from_bytes(data, dtype, Layout.packed(extents))

    def info(self) -> ServerInfo:
        """Of one server that can be reached."""
        return _info.server_info(self._connection.call(_native.Client.info))

    def close(self) -> None:
        """Refuses further calls, those of its stored matrices too. Submitted products go on."""
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()


def _text(what: str, given: object) -> str:
    if given is not None and not isinstance(given, str):
        raise TypeError(f"{what} must be a string, not {type(given).__name__}")
    return given or ""


def _name(what: str, given: object) -> str:
    if not (name := _text(what, given)):
        raise ValueError(f"{what} is {given!r}, but cannot be empty")
    return name


def _name_in(keep: object) -> str:
    return "" if keep is None or isinstance(keep, bool | numpy.bool_) else _name("keep", keep)
