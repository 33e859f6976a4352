"""MATLAB's files, as MATLAB, SciPy, Octave and hdf5storage write and read them."""

import re
import struct
import warnings
from pathlib import Path

import h5py
import hdf5storage
import numpy as np
import pytest
import scipy.io
import scipy.sparse

from daemons import BIN, run

A = np.array([[1.5, -2, 3], [4, 5, 6]])
WIDENED = {"?": "i1", "u1": "i4", "i2": "i4", "u2": "i4", "u4": "i8"}
SAVE = {
    "5": scipy.io.savemat,
    "7": lambda path, arrays: scipy.io.savemat(path, arrays, do_compression=True),
    "7.3": lambda path, arrays: hdf5storage.savemat(
        path, arrays, store_python_metadata=False, truncate_existing=True
    ),
}


@pytest.mark.parametrize("version", SAVE)
def test_every_type_and_order_is_read(files, version):
    arrays = {}
    for kind in ["f8", "f4", "c16", "c8", "i1", "i4", "i8", *WIDENED]:
        for order, shape in [("C", (3, 4)), ("F", (2, 3, 4))]:
            values = (
                files.any_values("i1", shape) > 0 if kind == "?" else files.any_values(kind, shape)
            )
            arrays[f"v{len(arrays)}"] = (np.asarray(values, order=order), WIDENED.get(kind))
    arrays |= {"large": (files.random.normal(size=(300, 200)), None)}
    arrays |= {"empty": (np.zeros((0, 3)), None)}
    SAVE[version]("in.mat", {name: values for name, (values, _) in arrays.items()})
    for name, (values, dtype) in arrays.items():
        files.expect(f"in.mat:{name}", values, dtype)
    files.expect("in.mat:large[5:9,-1]", arrays["large"][0][5:9, -1])
    assert "permute" in files.cli("put", "in.mat:v1", "@m").stderr


@pytest.mark.parametrize("version", SAVE)
def test_structs_text_and_cells(files, version):
    cell = np.empty((1, 2), object)
    cell[0, 0], cell[0, 1] = A, files.random.normal(size=(100, 100))
    SAVE[version]("in.mat", {"s": {"inner": {"A": A}}, "label": "text", "c": cell})
    assert files.listing("in.mat") == {"s.inner.A": ([2, 3], "f64")}
    assert "as in in.mat:s.inner.A" in files.cannot_read("in.mat")
    files.expect("in.mat:s.inner.A", A)
    assert "it is text" in files.cannot_read("in.mat:label")
    assert "cell array" in files.cannot_read("in.mat:c")
    assert "'s.inner.A'" in files.cannot_read("in.mat:s")


@pytest.mark.parametrize("option", ["-v6", "-v7", "-hdf5"])
def test_what_octave_saves(files, option):
    files.octave(
        "A = [1.5 -2 3; 4 5 6]; Z = A * (1 + 2i); F = single(A); I = int16(2 * A); B = A > 2;"
        "N = reshape(1:24, 2, 3, 4); S = sparse([0 2; 3 0; 0 0]); C = S * 1i; L = S > 2;"
        f"O = sparse(2, 3); t = 'text'; save {option} in.mat"
    )
    files.expect("in.mat:A", A)
    files.expect("in.mat:Z", A * (1 + 2j))
    files.expect("in.mat:F", A, "f4")
    files.expect("in.mat:I", 2 * A, "i4")
    files.expect("in.mat:B", A > 2, "i1")
    files.expect("in.mat:N", np.arange(1.0, 25).reshape((2, 3, 4), order="F"))
    assert "it is text" in files.cannot_read("in.mat:t")
    if option == "-hdf5":
        assert "save it with -v7" in files.cannot_read("in.mat:S")
        return
    s = np.array([[0.0, 2], [3, 0], [0, 0]])
    files.expect("in.mat:S", s)
    files.expect("in.mat:C", s * 1j)
    assert "convert that with double" in files.cannot_read("in.mat:L")
    files.expect("in.mat:O", np.zeros((2, 3)))


def test_octaves_other_forms(files):
    files.octave(
        "A = [1.5 -2 3; 4 5 6]; B = A; save one.mat A; save two.mat A B; save -ascii plain.mat A;"
        "save -v4 four.mat A B; save -binary binary.mat A"
    )
    files.expect("one.mat", A)
    files.expect("plain.mat", A)
    for name in ["two.mat", "four.mat", "binary.mat"]:
        assert "-v7" in files.cannot_read(name)
        assert "delete it first" in files.keeps(name)
    assert "other variables" in files.keeps("one.mat:B")


def test_octaves_compressed_text_keeps_a_variable_that_comes_late(files):
    files.octave("A = rand(400); B = 1; save_header_format_string(''); save -zip two.txt.gz A B")
    assert "all that it holds would be lost" in files.keeps("two.txt.gz")


def test_a_struct_that_cannot_be_read_spoils_no_other_variable(files):
    files.octave("A = [1.5 -2 3; 4 5 6]; s.mask = sparse(A) > 2; s.B = A; save -v7 in.mat")
    files.expect("in.mat:A", A)
    assert "sparse logical" in files.cannot_read("in.mat:s.B")


def part(kind, data):
    if 0 < len(data) <= 4:
        return struct.pack("<HH4s", kind, len(data), data)
    return struct.pack("<II", kind, len(data)) + data + bytes(-len(data) % 8)


def array(kind, *parts):
    return part(14, part(6, struct.pack("<II", kind, 0)) + b"".join(parts))


def matlab_object(name, kind):
    """Only MATLAB writes these, which have no shape."""
    return array(17, part(1, name), part(1, b"MCOS"), part(1, kind), part(14, b""))


def test_matlabs_strings_and_tables_have_their_names_and_spoil_no_matrix(files):
    SAVE["5"]("in.mat", {"A": A})
    one = part(5, struct.pack("<II", 1, 1))
    fields = part(5, struct.pack("<I", 2)) + part(1, b"t\0x\0") + matlab_object(b"", b"table")
    fields += array(6, one, part(1, b""), part(9, struct.pack("<d", 1.5)))
    with Path("in.mat").open("ab") as file:
        file.write(matlab_object(b"T", b"table") + matlab_object(b"s", b"string"))
        file.write(matlab_object(b"caption", b"string") + array(2, one, part(1, b"r"), fields))
    files.expect("in.mat:A", A)
    files.expect("in.mat:r.x", [[1.5]])
    skipped = files.json("ls", "in.mat")["skipped"]
    assert [entry["name"] for entry in skipped] == ["T", "s", "caption", "r.t"]
    assert "table2array" in files.cannot_read("in.mat:T")


@pytest.mark.parametrize("odd", ["miuint32_for_miint32.mat", "miutf8_array_name.mat"])
def test_a_variable_with_an_odd_start_spoils_no_other(files, odd):
    SAVE["5"]("in.mat", {"A": A})
    variable = (Path(scipy.io.matlab.__file__).parent / "tests/data" / odd).read_bytes()[128:]
    Path("in.mat").write_bytes(Path("in.mat").read_bytes() + variable)
    files.expect("in.mat:A", A)
    assert "would be lost" in files.keeps("in.mat:A")


def test_sparse_matrices_become_dense_up_to_the_limit(files):
    s = scipy.sparse.random(30, 20, 0.1, "csc", rng=files.random)
    scipy.io.savemat("5.mat", {"S": s, "L": s > 0.5, "H": scipy.sparse.csc_array((10**9, 10))})
    SAVE["7.3"]("73.mat", {"A": A})
    with h5py.File("73.mat", "a") as file:
        group = file.create_group("S")
        group.attrs.update(MATLAB_class=np.bytes_("double"), MATLAB_sparse=np.uint64(30))
        group.update(data=s.data, ir=s.indices.astype("u8"), jc=s.indptr.astype("u8"))
    for name in ["5.mat:S", "73.mat:S"]:
        files.expect(name, s.toarray())
        assert "--max-dense" in files.cannot_read(name, "--max-dense", "1KiB")
    files.expect("5.mat:L", s.toarray() > 0.5, "i1")
    assert "74.51 GiB" in files.cannot_read("5.mat:H")


def test_the_files_from_matlab_that_scipy_ships(files):
    """Among them are big-endian ones, and numbers that are stored in a narrower type."""
    compared = 0
    for path in sorted(
        (Path(scipy.io.matlab.__file__).parent / "tests/data").glob("test*_[5-7].*")
    ):
        if "hdf5" in path.name:
            files.expect(str(path), [np.arange(9) * np.pi / 4])
            continue
        listed = files.listing(str(path))
        with warnings.catch_warnings(action="ignore"):
            variables = scipy.io.loadmat(path)
        for name, values in variables.items():
            dense = values.toarray() if scipy.sparse.issparse(values) else np.asarray(values)
            if dense.dtype.kind in "biufc" and not name.startswith("__"):
                assert listed[name][0] == list(dense.shape)
                np.testing.assert_array_equal(files.read(f"{path}:{name}"), dense)
                compared += 1
    assert compared >= 30


def test_scipy_and_octave_read_what_is_written(files):
    for kind in ["f8", "f4", "c16", "c8", "i1", "i4", "i8"]:
        for shape in [(3, 4), (2, 3, 4)]:
            values = files.any_values(kind, shape)
            np.save("in.npy", values)
            back = scipy.io.loadmat(files.copy("in.npy", "out.mat"))["result"]
            np.testing.assert_array_equal(back, values, strict=True)
    files.cli("multiply", "[1 2; 3 4; 5 6]", "[1j 0; 0 1]", "-o", "d.mat:D")
    files.octave("load d.mat; assert(D, [1i 2; 3i 4; 5i 6])")
    assert "not a name in MATLAB" in files.refusal("get", "@m", "-o", "x.mat:a.b")
    assert "--out-dtype" in files.refusal("multiply", "[1]", "[1]", "--dtype", "f16", "-o", "x.mat")


def test_a_write_that_fails_leaves_the_old_file(files):
    files.cli("multiply", "[2]", "[3]", "-o", "d.mat")
    files.cli("put", "random:1000x1000", "@m")
    get = [BIN / "gemm-client", "--server", files.address, "get", "@m", "-o", "d.mat"]
    assert "File too large" in run(["prlimit", "--fsize=100000", *get], status=1).stderr
    assert scipy.io.loadmat("d.mat")["result"].tolist() == [[6]]
    assert [path.name for path in files.folder.iterdir()] == ["d.mat"]


@pytest.mark.parametrize("version", SAVE)
def test_a_result_replaces_no_other_variable(files, version):
    SAVE[version]("two.mat", {"D": A, "label": "text"})
    assert "'label' would be lost" in files.keeps("two.mat:D")
    SAVE[version]("one.mat", {"D": A})
    assert "'D' would be lost" in files.keeps("one.mat")
    files.cli("multiply", "[2]", "[3]", "-o", "one.mat:D")
    assert scipy.io.loadmat("one.mat")["D"].tolist() == [[6]]


@pytest.mark.parametrize("version", SAVE)
def test_a_file_that_is_cut_short_is_refused(files, version):
    SAVE[version]("whole.mat", {"A": files.random.normal(size=(100, 100))})
    whole = Path("whole.mat").read_bytes()
    for size in (100, len(whole) // 2, len(whole) - 1):
        Path("cut.mat").write_bytes(whole[:size])
        assert "cut short" in files.cannot_read("cut.mat")


def test_damage_inside_a_variable_is_found(files):
    SAVE["7"]("in.mat", {"A": files.random.normal(size=(100, 100))})
    damaged = bytearray(Path("in.mat").read_bytes())
    damaged[-1000] ^= 1
    Path("in.mat").write_bytes(damaged)
    assert "damaged" in files.cannot_read("in.mat")

    SAVE["5"]("in.mat", {"A": A})
    shape = np.int32([2, 3]).tobytes()
    for wrong in ([2, 4], [2, 2], [2**30, 2**20]):
        Path("wrong.mat").write_bytes(
            Path("in.mat").read_bytes().replace(shape, np.int32(wrong).tobytes())
        )
        assert "damaged" in files.cannot_read("wrong.mat")


@pytest.mark.parametrize(
    ("value", "right", "wrong"),
    [
        (A, [5, 8, 2, 3], [5, 2**31 - 8, 2, 3]),
        (A, [1, 6], [1, 2**31 - 1]),
        ({"x": A}, [5, 8, 1, 1], [5, 8, 1, 2**31 - 1]),
        (scipy.sparse.csc_array(A), [5, 16], [1, 16]),
    ],
    ids=["shape", "name", "structs", "indices"],
)
def test_a_wrong_size_is_refused_and_not_allocated(files, value, right, wrong):
    SAVE["5"]("in.mat", {"matrix": value})
    whole = Path("in.mat").read_bytes()
    Path("in.mat").write_bytes(whole.replace(np.int32(right).tobytes(), np.int32(wrong).tobytes()))
    assert re.search("damaged: (a variable|the indices)", files.cannot_read("in.mat"))


@pytest.mark.parametrize("version", ["7", "7.3"])
def test_the_limit_on_unpacking(files, version):
    zeros = np.zeros((1000, 1000))
    SAVE[version]("in.mat", {"small": A, "large": zeros})
    SAVE[version]("struct.mat", {"s": {"large": zeros}})
    for source in ["in.mat:large", "struct.mat"]:
        assert "--max-unpacked" in files.cannot_read(source, "--max-unpacked", "1MiB")
    assert files.read("in.mat:small", "--max-unpacked", "1MiB").shape == (2, 3)
