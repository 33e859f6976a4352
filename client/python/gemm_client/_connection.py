"""What a client and its stored matrices share: the way to the daemon."""

import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, TypeVar, TypeVarTuple

from . import _native
from ._errors import Error, warn

_Result = TypeVar("_Result")
_Arguments = TypeVarTuple("_Arguments")

_warned_of_cpu = threading.Lock()  # A flag: nothing waits for it.


@dataclass(frozen=True, kw_only=True)
class ServerInfo:
    address: str
    version: str
    backend: Literal["cuda", "cpu"]
    backend_note: str
    """Why the CPU was taken, if the daemon was left to choose."""
    devices: tuple[str, ...]
    private: bool
    """Whether the client started it."""


class Connection:
    """The native client, until it is closed."""

    def __init__(self, client: _native.Client, may_start_daemon: bool) -> None:
        self._open: _native.Client | None = client
        self.may_start_daemon = may_start_daemon
        self._checked_daemon: str | None = None

    def close(self) -> None:
        self._open = None

    def call(
        self, method: Callable[[_native.Client, *_Arguments], _Result], *arguments: *_Arguments
    ) -> _Result:
        client = self._open
        if client is None:
            raise ValueError("the client is closed")
        if not self.may_start_daemon:
            return method(client, *arguments)
        self._warn_of_cpu(client)
        result = method(client, *arguments)
        with suppress(Error):  # The call has succeeded, but may have replaced the daemon.
            self._warn_of_cpu(client)
        return result

    def _warn_of_cpu(self, client: _native.Client) -> None:
        """Asks each private daemon once: one that replaces another may not get the GPU."""
        address = client.private_address()
        self.may_start_daemon = address is not None
        if address in (None, self._checked_daemon):
            return
        info = ServerInfo(**client.info())
        self._checked_daemon = address
        if info.backend == "cpu" and _warned_of_cpu.acquire(blocking=False):
            cause = info.backend_note and f": {info.backend_note}"
            warn(f"gemm_client's private daemon runs on the CPU{cause}")
