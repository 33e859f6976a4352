"""gemm-client reads what NumPy, SciPy and safetensors write, and they read what it writes."""

import json

import ml_dtypes
import numpy as np
import safetensors
import safetensors.numpy
import scipy.io
import scipy.sparse

NUMPY_TYPES = ["f8", "f4", "f2", "c16", "c8", "i1", "i4", "i8"]
TENSOR_TYPES = {
    "BF16": ml_dtypes.bfloat16,
    "F8_E4M3": ml_dtypes.float8_e4m3fn,
    "F8_E5M2": ml_dtypes.float8_e5m2,
    "F16": np.float16,
    "C64": np.complex64,
    "I64": np.int64,
}


def test_npy_of_every_type_order_and_version(files):
    for i, name in enumerate([*NUMPY_TYPES, "u1", "u2", "u4", "i2"] * 2):
        values = files.any_values(name, (3, 2, 4, 5)[files.random.integers(4) :])
        saved = values.astype(values.dtype.newbyteorder("<>"[i // 12]), order="CF"[i % 5 % 2])
        with (files.folder / "in.npy").open("wb") as file:
            np.lib.format.write_array(file, saved, version=(i % 3 + 1, 0))
            file.flush()
            back = np.load(files.copy("in.npy", "out.npy"))
            np.testing.assert_array_equal(back, values, strict=name in NUMPY_TYPES)


def test_text_and_matrix_market_keep_every_digit(files):
    for name in NUMPY_TYPES:
        values = files.any_values(name)
        np.save(files.folder / "in.npy", values)
        wide = {"f": "f8", "c": "c16", "i": "i8"}[values.dtype.kind]
        for target, delimiter in (("out.csv", ","), ("out.tsv", "\t"), ("out.txt", None)):
            back = np.loadtxt(files.copy("in.npy", target), wide, delimiter=delimiter)
            np.testing.assert_array_equal(back, values.astype(wide))
        back = scipy.io.mmread(files.copy("in.npy", "out.mtx"))
        np.testing.assert_array_equal(back, values.astype(wide))


def test_matrix_market_of_every_symmetry(files):
    z = files.random.normal(size=(6, 6)) + 1j * files.random.normal(size=(6, 6))
    for m in (z, z.real, (z.real * 2).astype("i8")):
        for values in (m, m + m.T, m - m.T, m + m.conj().T):
            for form in (values, scipy.sparse.coo_matrix(values)):
                scipy.io.mmwrite(files.folder / "in.mtx", form)
                np.testing.assert_array_equal(np.load(files.copy("in.mtx", "out.npy")), values)


def test_safetensors(files):
    tensors = {name: files.any_values(kind, (2, 3, 4)) for name, kind in TENSOR_TYPES.items()}
    safetensors.numpy.save_file(tensors, files.folder / "in.safetensors")
    for name, values in tensors.items():
        written = files.copy(f"in.safetensors:{name}", "out.safetensors").read_bytes()
        tensor = {"dtype": name, "shape": [2, 3, 4], "data": values.tobytes()}
        assert safetensors.deserialize(written) == [("result", tensor)]


def test_axes_are_those_of_matmul(files):
    shapes = [(3,), (3, 3), (2, 3, 3), (1, 3, 3), (4, 1, 3, 3), (4, 2, 3, 3), (0, 1, 1, 3, 3)]
    for left in shapes:
        for right in shapes:
            a, b = (files.random.integers(-9, 9, shape) for shape in (left, right))
            c = files.random.integers(-9, 9, (a @ b).shape or (1,))
            for name, values in (("a", a), ("b", b), ("c", c)):
                np.save(files.folder / name, np.asfortranarray(values))
            words = ["multiply", "a.npy", "b.npy", "--c", "c.npy", "--json", "--verify"]
            record = json.loads(files.cli(*words).stdout)
            assert tuple(record["shape"]) == (a @ b).shape
            np.testing.assert_array_equal(np.ravel(record["values"]), np.ravel(a @ b + c))
