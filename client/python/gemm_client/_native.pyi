from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeAlias, TypeVar

from numpy.typing import NDArray

from ._errors import Error
from ._layout import Spec

Array: TypeAlias = NDArray[Any]
Place: TypeAlias = tuple[int | Stored, Spec, Array | None]

_Result = TypeVar("_Result")

class Request(Protocol):
    """The module reads all fields of a `_product.Request` by name."""

    @property
    def a(self) -> Place: ...
    @property
    def b(self) -> Place: ...

version: str

def promote(a: str, b: str, /) -> str: ...
def from_dlpack(capsule: object, /) -> tuple[Array, str | None]: ...
def to_dlpack(bits: Array, type_name: str, /) -> Any: ...

class Stored:
    def describe(self) -> tuple[str, int, int, int, bool, list[int] | None]:
        """Type, batch, rows, columns, whether it is row-major, and the array's shape."""
    def version(self) -> str: ...

class Job:
    def result(self) -> Stored: ...
    def cancel(self) -> bool: ...
    def id(self) -> str:
        """The first call makes the job outlast its client."""
    def status(self) -> dict[str, Any]: ...
    def delete_result(self) -> bool: ...

class Interrupter:
    def run(self, function: Callable[[], _Result], /) -> _Result: ...
    def interrupt(self) -> None:
        """Ends the calls into the client that `run` makes, on whatever thread."""

class Completions:
    def watch(self, job: Job, token: int, fetch: bool, /) -> None: ...
    def next(self) -> tuple[int, bool, Error | None, Array | None]:
        """The token, whether the job was cancelled, its error, and the bytes of its result."""

class Client:
    """Arrays come back as bytes."""

    def __init__(
        self,
        server: str,
        private_daemon: str,
        retry_for_ns: int,
        connections: int,
        tls_ca: str,
        tls_cert: str,
        tls_key: str,
        token: str,
        token_file: str,
        /,
    ) -> None: ...
    def info(self) -> dict[str, Any]: ...
    def private_address(self) -> str | None:
        """Of its private daemon, if it uses one. Connects, and starts one, if it has to."""
    def multiply(self, request: Request, /) -> Array: ...
    def multiply_into(self, request: Request, out: Place, /) -> None: ...
    def multiply_and_keep(self, request: Request, /) -> Stored: ...
    def submit(self, request: Request, durable: bool, request_id: str, /) -> Job: ...
    def find_job(self, id: str, /) -> Job: ...
    def list_jobs(self, owner: str, /) -> list[dict[str, Any]]: ...
    def list_matrices(self, owner: str, /) -> list[dict[str, Any]]: ...
    def compute(
        self, routine: str, at: Sequence[Place], outputs: list[int], settings: dict[str, Any], /
    ) -> list[Stored]: ...
    def nearest(
        self,
        queries: Place,
        corpus: Place,
        k: int,
        metric: int,
        scales: tuple[Place | float | None, Place | float | None],
        priority: int,
        timeout_ns: int | None,
        /,
    ) -> tuple[str, Array, Array]:
        """The type of the scores, the scores and the indices."""
    def take_rows(self, of: Place, indices: Array, /) -> Stored: ...
    def concatenate(
        self, parts: Sequence[Place | None], name: str, shape: tuple[int, ...] | None, /
    ) -> Stored: ...
    def append(self, name: str, rows: Place | None, /) -> Stored: ...
    def put(self, at: Place, name: str, shape: tuple[int, ...], shared: bool, /) -> Stored: ...
    def find(self, name: str, /) -> Stored: ...
    def get(self, view: Place, /) -> Array: ...
    def delete(self, name: str, /) -> bool: ...
    def allocate(self, spec: Spec, /) -> Array: ...
