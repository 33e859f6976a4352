"""What a client and its stored matrices share: the way to the daemon."""

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, TypeVarTuple

from . import _info, _native
from ._errors import Error, UnavailableError, warn

_Result = TypeVar("_Result")
_Arguments = TypeVarTuple("_Arguments")

_DAEMON = Path(__file__).with_name("gemmd")  # A client-only build has none.

_warned_of_cpu = threading.Lock()  # A flag: nothing waits for it.


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The arguments of `Client`. An empty string stands for one that was left out."""

    server: str
    token: str = field(repr=False)
    token_file: str
    tls_ca: str
    tls_cert: str
    tls_key: str
    retry_for_ns: int
    connections: int

    def open(self) -> _native.Client:
        return _native.Client(
            self.server,
            str(_DAEMON) if _DAEMON.exists() else "",
            self.retry_for_ns,
            self.connections,
            self.tls_ca,
            self.tls_cert,
            self.tls_key,
            self.token,
            self.token_file,
        )

    def pinned(self) -> "Settings":
        """The same, whatever becomes of the working directory and GEMM_SERVER."""
        files: dict[str, Any] = {key: str(Path(x).absolute()) for key, x in self._files().items()}
        return replace(self, server=self.server or os.environ.get("GEMM_SERVER", ""), **files)

    def check_can_be_pickled(self) -> None:
        if self.token:
            raise TypeError(
                "a client that was given token= cannot be pickled, nor can its matrices, since "
                "the pickle would hold the token; use token_file= or GEMM_TOKEN_FILE"
            )
        for key, path in self._files().items():
            if not Path(path).is_file():
                raise TypeError(f"the client cannot be pickled: its {key} is not a regular file")

    def _files(self) -> dict[str, str]:
        keys = ("token_file", "tls_ca", "tls_cert", "tls_key")
        return {key: path for key in keys if (path := getattr(self, key))}


class Connection:
    """The native client, until it is closed.

    One that was unpickled gets it on first use: multiprocessing.Pool hangs if loading a task fails.
    """

    def __init__(self, settings: Settings, senders_daemon: str | None = None) -> None:
        """`senders_daemon` is the address of the private daemon of the process that pickled it."""
        self._settings = settings
        self._senders_daemon = senders_daemon
        self._open: _native.Client | None = None
        self._closed = False
        self._checked_daemon: str | None = None
        self.may_start_daemon = not settings.server

    @staticmethod
    def open(settings: Settings) -> "Connection":
        connection = Connection(settings.pinned())
        connection._open = settings.open()
        return connection

    def close(self) -> None:
        self._closed, self._open = True, None

    def call(
        self, method: Callable[[_native.Client, *_Arguments], _Result], *arguments: *_Arguments
    ) -> _Result:
        client = self._client()
        if not self.may_start_daemon:
            return method(client, *arguments)
        self._warn_of_cpu(client)
        result = method(client, *arguments)
        with suppress(Error):  # The call has succeeded, but may have replaced the daemon.
            self._warn_of_cpu(client)
        return result

    def shares_daemon_with(self, other: "Connection") -> bool:
        """False if that is not known."""
        if self is other or (self._settings.server and self._settings == other._settings):
            return True
        return self._settings == other._settings and self._address() == other._address()

    @property
    def has_private_daemon(self) -> bool:
        """As of its last call."""
        return self.may_start_daemon and self._checked_daemon is not None

    def __reduce__(self) -> tuple[Any, ...]:
        self._settings.check_can_be_pickled()
        private = self._senders_daemon
        if private is None and self.may_start_daemon:
            private = self.call(_native.Client.private_address)
        return Connection, (self._settings, private)

    def _address(self) -> str:
        return str(self.call(_native.Client.info)["address"])

    def _client(self) -> _native.Client:
        client = self._open
        if self._closed:
            raise ValueError("the client is closed")
        if client is None:
            client = self._open = self._join_sender() or _shared(self._settings)
        return client

    def _join_sender(self) -> _native.Client | None:
        """So that workers do not each start a daemon. If it has ended, the next has its names."""
        address = self._senders_daemon
        if address and Path(address.removeprefix("unix:")).exists():
            with suppress(UnavailableError):
                client = _shared(replace(self._settings, server=address))
                client.private_address()  # It connects.
                return client
        self._senders_daemon = None
        return None

    def _warn_of_cpu(self, client: _native.Client) -> None:
        """Asks each private daemon once: one that replaces another may not get the GPU."""
        address = client.private_address()
        self.may_start_daemon = address is not None
        if address in (None, self._checked_daemon):
            return
        info = _info.server_info(client.info())
        self._checked_daemon = address
        if info.backend == "cpu" and _warned_of_cpu.acquire(blocking=False):
            cause = info.backend_note and f": {info.backend_note}"
            warn(f"gemm_client's private daemon runs on the CPU{cause}")


@cache
def _shared(settings: Settings) -> _native.Client:
    """For all that this process unpickles, so that a worker connects once and not for each task."""
    return settings.open()
