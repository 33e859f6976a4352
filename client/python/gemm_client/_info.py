"""What the daemon reports about itself, its names and its jobs."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal

from . import _types
from ._errors import Error
from ._layout import Form, Shape
from ._types import DType


@dataclass(frozen=True)
class MemoryInfo:
    """One of the daemon's budgets."""

    used_bytes: int
    limit_bytes: int

    @property
    def free_bytes(self) -> int:
        return max(self.limit_bytes - self.used_bytes, 0)


@dataclass(frozen=True, kw_only=True)
class ServerInfo:
    """What `Client.info` gives."""

    address: str
    version: str
    backend: Literal["cuda", "cpu"]
    backend_note: str
    """Why the CPU was taken, if the daemon was left to choose."""
    devices: tuple[str, ...]
    private: bool
    """Whether the client started it."""
    device_memory: tuple[MemoryInfo, ...]
    """In the order of `devices`."""
    host_memory: MemoryInfo
    shared_memory: MemoryInfo
    """The part of host memory that local clients map."""
    disk: MemoryInfo | None
    """None if the daemon keeps names in memory."""
    disk_failure: str
    """Why the data folder cannot be used, or empty."""
    jobs: int
    """Queued or running."""
    max_jobs: int
    caller: str
    """Who the daemon takes you for: the OWNER of what you share."""


@dataclass(frozen=True, kw_only=True)
class MatrixInfo:
    """A named matrix, as `Client.names` found it."""

    name: str
    shape: Shape
    dtype: DType
    nbytes: int
    ready: bool
    """False while it is being written or computed."""
    shared: bool
    on_disk: bool
    devices: tuple[int, ...]
    """Those that have a copy, as indices of `ServerInfo.devices`."""


@dataclass(frozen=True, kw_only=True)
class JobInfo:
    """A job, as `Client.jobs` found it. The shape and the type are the daemon's for its result."""

    id: str
    state: Literal["queued", "running", "succeeded", "failed", "cancelled"]
    priority: Literal["low", "normal", "high"]
    shape: Shape
    dtype: DType
    name: str | None
    error: Error | None
    has_result: bool
    submitted: datetime
    queued_seconds: float
    computing_seconds: float


def server_info(fields: dict[str, Any]) -> ServerInfo:
    budgets: dict[str, Any] = {
        key: fields[key] and MemoryInfo(*fields[key])
        for key in ("host_memory", "shared_memory", "disk")
    }
    budgets["device_memory"] = tuple(MemoryInfo(*one) for one in fields["device_memory"])
    return ServerInfo(**fields | budgets)


def matrix_info(fields: dict[str, Any]) -> MatrixInfo:
    return MatrixInfo(**_with_shape_and_type(fields))


def job_info(fields: dict[str, Any]) -> JobInfo:
    submitted = datetime.fromtimestamp(fields["submitted"], UTC)
    converted = {"name": fields["name"] or None, "submitted": submitted}
    return JobInfo(**_with_shape_and_type(fields | converted))


def _with_shape_and_type(fields: dict[str, Any]) -> dict[str, Any]:
    form = Form(*fields.pop("form"))
    return fields | {"shape": form.shape, "dtype": _types.TYPES[form.type]}
