import json
from pathlib import Path

import numpy as np
import pytest

from daemons import BIN, run


class Files:
    """gemm-client in a folder and with a daemon of its own."""

    def __init__(self, folder, address):
        self.folder = folder
        self.address = address
        self.random = np.random.default_rng(1)

    def cli(self, *words, **options):
        return run([BIN / "gemm-client", "--server", self.address, *words], **options)

    def json(self, *words, **options):
        return json.loads(self.cli("--json", *words, **options).stdout)

    def refusal(self, *words):
        message = self.cli(*words, status=2).stderr
        assert message.count("\n") == 1
        assert "\\x0a" not in message
        return message

    def cannot_read(self, source, *flags):
        return self.refusal("put", source, "@m", *flags)

    def copy(self, source, target, *flags):
        self.cli("put", source, "@m", *flags)
        self.cli("get", "@m", "-o", target)
        return self.folder / target.split(":")[0]

    def read(self, source, *flags):
        return np.load(self.copy(source, "read.npy", *flags))

    def expect(self, source, values, dtype=None):
        expected = np.asarray(values, dtype or np.asarray(values).dtype.newbyteorder("="))
        np.testing.assert_array_equal(self.read(source), expected, strict=True, err_msg=source)

    def listing(self, source):
        return {
            one["name"]: (one["shape"], one["dtype"]) for one in self.json("ls", source)["matrices"]
        }

    def keeps(self, target):
        """The message with which -o leaves that file as it is."""
        path = Path(target.split(":")[0])
        before = path.read_bytes()
        message = self.refusal("multiply", "[1]", "[1]", "-o", target)
        assert path.read_bytes() == before
        return message

    def octave(self, code):
        run(["octave", "--no-gui", "--norc", "--quiet", "--eval", code])

    def any_values(self, dtype, shape=(7, 5)):
        """Random bits, but for those of NaN."""
        count = int(np.prod(shape))
        values = np.frombuffer(self.random.bytes(2 * count * np.dtype(dtype).itemsize + 64), dtype)
        with np.errstate(invalid="ignore"):
            return values[values == values][:count].reshape(shape)


@pytest.fixture
def files(tmp_path, start, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Files(tmp_path, start("--data-dir", "none").address)
