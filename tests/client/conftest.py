import os
import tempfile
from pathlib import Path

import pytest

from daemons import Daemon
from gemm_client import StoredMatrix


@pytest.fixture(scope="session", autouse=True)
def sockets():
    """A folder with a short path, which also takes the place of the user's default socket."""
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("GEMM_", "GEMMD_"))]:
            patch.delenv(name)
        patch.setenv("XDG_RUNTIME_DIR", folder)
        patch.setenv("XDG_CACHE_HOME", f"{folder}/cache")
        patch.setenv("XDG_STATE_HOME", f"{folder}/state")
        yield folder


@pytest.fixture(scope="session")
def daemon(sockets):
    shared = Daemon(f"unix:{sockets}/shared")
    yield shared
    shared.kill()


@pytest.fixture(scope="session")
def client(daemon):
    return daemon.client()


@pytest.fixture
def start(sockets):
    """Starts a daemon for one test."""
    started = []

    def start(*flags, address=None, env=None):
        started.append(
            Daemon(address or f"unix:{tempfile.mkdtemp(dir=sockets)}/s", *flags, env=env)
        )
        return started[-1]

    yield start
    for one in started:
        one.kill()


@pytest.fixture
def downloads(monkeypatch):
    """The shape of each stored matrix that is downloaded."""
    shapes = []
    fetch = StoredMatrix._fetch
    monkeypatch.setattr(StoredMatrix, "_fetch", lambda x: shapes.append(x.shape) or fetch(x))
    return shapes


@pytest.fixture
def default_address(sockets, monkeypatch):
    """A default socket and data folder that no other test has used."""
    folder = tempfile.mkdtemp(dir=sockets)
    monkeypatch.setenv("XDG_RUNTIME_DIR", folder)
    monkeypatch.setenv("XDG_STATE_HOME", f"{folder}/state")
    Path(folder, "gemmd").mkdir(0o700)
    return f"unix:{folder}/gemmd/gemmd.sock"
