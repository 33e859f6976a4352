"""gemm-client reads what NumPy, SciPy and safetensors write, and they read what it writes."""

import json
import os
import subprocess
import tempfile
import time
import unittest
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import safetensors
import safetensors.numpy
import scipy.io
import scipy.sparse

BIN = Path(os.environ.get("GEMM_BIN", Path(__file__).parents[3] / "build/bin"))
NUMPY_TYPES = ["f8", "f4", "f2", "c16", "c8", "i1", "i4", "i8"]
TENSOR_TYPES = {
    "BF16": ml_dtypes.bfloat16,
    "F8_E4M3": ml_dtypes.float8_e4m3fn,
    "F8_E5M2": ml_dtypes.float8_e5m2,
    "F16": np.float16,
    "C64": np.complex64,
    "I64": np.int64,
}


class PeersTest(unittest.TestCase):
    def setUp(self) -> None:
        self.random = np.random.default_rng(1)
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.address = f"unix:{self.folder}/s"
        daemon = [str(BIN / "gemmd"), "--backend", "cpu", "--listen", self.address]
        self.addCleanup(
            self.enterContext(subprocess.Popen(daemon, stderr=subprocess.DEVNULL)).terminate
        )
        for _ in range(1000):
            if (self.folder / "s").exists():
                break
            time.sleep(0.01)

    def run_client(self, *words: str) -> str:
        command = [str(BIN / "gemm-client"), "--server", self.address, *words]
        ended = subprocess.run(command, cwd=self.folder, capture_output=True, text=True)
        self.assertEqual(ended.returncode, 0, ended.stderr)
        return ended.stdout

    def copy(self, source: str, target: str) -> Path:
        self.run_client("put", source, "@m")
        self.run_client("get", "@m", "-o", target)
        return self.folder / target

    def any_values(self, dtype: Any, shape: tuple[int, ...] = (7, 5)) -> Any:
        """Random bits, but for those of NaN."""
        count = int(np.prod(shape))
        values = np.frombuffer(self.random.bytes(2 * count * np.dtype(dtype).itemsize), dtype)
        with np.errstate(invalid="ignore"):
            return values[values == values][:count].reshape(shape)

    def test_npy_of_every_type_order_and_version(self) -> None:
        for i, name in enumerate([*NUMPY_TYPES, "u1", "u2", "u4", "i2"] * 2):
            values = self.any_values(name, (3, 2, 4, 5)[self.random.integers(4) :])
            saved = values.astype(values.dtype.newbyteorder("<>"[i // 12]), order="CF"[i % 5 % 2])
            with self.subTest(saved.dtype.str), (self.folder / "in.npy").open("wb") as file:
                np.lib.format.write_array(file, saved, version=(i % 3 + 1, 0))
                file.flush()
                back = np.load(self.copy("in.npy", "out.npy"))
                np.testing.assert_array_equal(back, values, strict=name in NUMPY_TYPES)

    def test_text_and_matrix_market_keep_every_digit(self) -> None:
        for name in NUMPY_TYPES:
            values = self.any_values(name)
            np.save(self.folder / "in.npy", values)
            wide = {"f": "f8", "c": "c16", "i": "i8"}[values.dtype.kind]
            for target, delimiter in (("out.csv", ","), ("out.tsv", "\t"), ("out.txt", None)):
                back = np.loadtxt(self.copy("in.npy", target), wide, delimiter=delimiter)
                np.testing.assert_array_equal(back, values.astype(wide))
            back = scipy.io.mmread(self.copy("in.npy", "out.mtx"))
            np.testing.assert_array_equal(back, values.astype(wide))

    def test_matrix_market_of_every_symmetry(self) -> None:
        z = self.random.normal(size=(6, 6)) + 1j * self.random.normal(size=(6, 6))
        for m in (z, z.real, (z.real * 2).astype("i8")):
            for values in (m, m + m.T, m - m.T, m + m.conj().T):
                for form in (values, scipy.sparse.coo_matrix(values)):
                    scipy.io.mmwrite(self.folder / "in.mtx", form)
                    np.testing.assert_array_equal(np.load(self.copy("in.mtx", "out.npy")), values)

    def test_safetensors(self) -> None:
        tensors = {name: self.any_values(kind, (2, 3, 4)) for name, kind in TENSOR_TYPES.items()}
        safetensors.numpy.save_file(tensors, self.folder / "in.safetensors")
        for name, values in tensors.items():
            written = self.copy(f"in.safetensors:{name}", "out.safetensors").read_bytes()
            tensor = {"dtype": name, "shape": [2, 3, 4], "data": values.tobytes()}
            self.assertEqual(safetensors.deserialize(written), [("result", tensor)])

    def test_axes_are_those_of_matmul(self) -> None:
        shapes = [(3,), (3, 3), (2, 3, 3), (1, 3, 3), (4, 1, 3, 3), (4, 2, 3, 3), (0, 1, 1, 3, 3)]
        for left in shapes:
            for right in shapes:
                a, b = (self.random.integers(-9, 9, shape) for shape in (left, right))
                c = self.random.integers(-9, 9, (a @ b).shape or (1,))
                for name, values in (("a", a), ("b", b), ("c", c)):
                    np.save(self.folder / name, np.asfortranarray(values))
                words = ["multiply", "a.npy", "b.npy", "--c", "c.npy", "--json", "--verify"]
                record = json.loads(self.run_client(*words))
                self.assertEqual(tuple(record["shape"]), (a @ b).shape)
                np.testing.assert_array_equal(np.ravel(record["values"]), np.ravel(a @ b + c))


if __name__ == "__main__":
    unittest.main()
