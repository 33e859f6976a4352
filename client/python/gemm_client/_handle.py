"""A whole matrix on the server, which its views share, and how it gets to another process."""

from typing import Any

from . import _native
from ._connection import Connection
from ._errors import not_found
from ._layout import Form


class Handle:
    """A pickle has its name and its version. It is looked up on first use, as its client is."""

    def __init__(self, connection: Connection, stored: _native.Stored, name: str = "") -> None:
        self.connection = connection
        self.name = name
        self.form = Form(*stored.describe())
        self._stored: _native.Stored | None = stored
        self._version: str | None = None

    @property
    def stored(self) -> _native.Stored:
        if self._stored is None:
            found = self.connection.call(_native.Client.find, self.name)
            if found.version() != self._version:
                raise not_found(
                    f"the name {self.name!r} no longer means the matrix that was pickled; "
                    f"client.matrix({self.name!r}) gives the one that has it now"
                )
            self._stored = found
        return self._stored

    def __getstate__(self) -> dict[str, Any]:
        if not self.name:
            raise TypeError(
                "a stored matrix needs a name to be pickled; client.put(matrix, name=...) gives "
                "one that has it, and does not fetch it"
            )
        if self._version is None:
            self._version = self.stored.version()
        return vars(self) | {"_stored": None}
