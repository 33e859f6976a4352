"""Compressed files, and files whose names do not tell their format."""

import bz2
import gzip
import json
import lzma
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pytest
import safetensors.numpy
import scipy.io

A = np.array([[1.5, -2, 3], [4, 5, 6]])
PACK = {
    "gz": gzip.compress,
    "xz": lzma.compress,
    "bz2": bz2.compress,
    "zst": lambda data: pa.compress(data, "zstd", asbytes=True),
}


def save_all():
    np.savetxt("a.csv", A, delimiter=",", header="x,y,z", comments="")
    np.save("a.npy", A)
    np.savez("a.npz", w=A)
    scipy.io.mmwrite("a.mtx", A)
    scipy.io.savemat("a.mat", {"w": A})
    with h5py.File("a.h5", "w") as file:
        file["w"] = A
    return sorted(Path().glob("a.*"))


@pytest.mark.parametrize("kind", PACK)
def test_every_format_may_be_compressed(files, kind):
    for path in save_all():
        Path(f"{path}.{kind}").write_bytes(PACK[kind](path.read_bytes()))
        files.expect(f"{path}.{kind}", A)
    files.expect(f"a.npz.{kind}:w[1]", A[1])
    Path(f"raw.bin.{kind}").write_bytes(PACK[kind](A.tobytes()))
    files.expect(f"raw.bin.{kind}:f64:2x3", A)


@pytest.mark.parametrize("kind", PACK)
def test_streams_may_follow_each_other_but_not_stop_early(files, kind):
    Path("two").write_bytes(PACK[kind](b"1,2\n") + PACK[kind](b"3,4\n"))
    files.expect("two", [[1.0, 2], [3, 4]])
    whole = PACK[kind](b"".join(b"%d.5\n" % x for x in files.random.integers(0, 999, 200_000)))
    for size in (20, len(whole) // 2, len(whole) - 1):
        Path("cut").write_bytes(whole[:size])
        assert "cut short" in files.cannot_read("cut")


def test_gzips_checksum_is_checked(files):
    stored = gzip.compress(b"1,2\n3,4\n", compresslevel=0)
    Path("a.csv.gz").write_bytes(stored.replace(b"3,4", b"3,5"))
    assert "damaged" in files.cannot_read("a.csv.gz")


def test_raw_elements_may_look_compressed(files):
    Path("a.bin").write_bytes(b"\x1f\x8b\x08\x00")
    files.expect("a.bin:i8:4", [31, -117, 8, 0], "i1")


@pytest.mark.parametrize("kind", PACK)
def test_the_limit_on_unpacking(files, kind):
    Path("zeros").write_bytes(PACK[kind](b"0\n" * 1_000_000))
    assert "limit of 1 MiB; --max-unpacked" in files.cannot_read("zeros", "--max-unpacked", "1MiB")
    assert files.read("zeros", "--max-unpacked", "2MiB").shape == (1_000_000, 1)


def test_the_default_limit(files):
    Path("zeros.csv.zst").write_bytes(PACK["zst"](b"0\n" * 2**23) * 4096)  # 64 GiB
    assert "limit of 1 GiB" in files.cannot_read("zeros.csv.zst")


def test_others_read_what_is_written(files):
    values = files.any_values("f8", (300, 200))
    np.save("in.npy", values)
    for kind in ["gz", "xz", "bz2"]:
        back = np.loadtxt(files.copy("in.npy", f"out.csv.{kind}"), delimiter=",")
        np.testing.assert_array_equal(back, values)
    with pa.input_stream(files.copy("in.npy", "out.bin.zst")) as stream:
        assert stream.read() == values.tobytes()
    np.testing.assert_array_equal(scipy.io.mmread(files.copy("in.npy", "out.mtx.gz")), values)
    files.copy("in.npy", "out.mtx.gz")
    assert "must end in" in files.refusal("get", "@m", "-o", "out.gz")


def test_compression_hides_no_other_matrix(files):
    np.savez("a.npz", w=files.random.normal(size=(500, 500)), b=A)
    Path("a.npz.gz").write_bytes(gzip.compress(Path("a.npz").read_bytes()))
    assert "'b' would be lost" in files.keeps("a.npz.gz:w")


def test_a_compressed_shard_keeps_its_scale(files):
    safetensors.numpy.save_file({"w_scale": np.float32([0.5])}, "m-2.safetensors")
    shard = safetensors.numpy.save({"w": np.int8([[2, 4]])})
    Path("m-1.safetensors.gz").write_bytes(gzip.compress(shard))
    index = {"weight_map": {"w": "m-1.safetensors", "w_scale": "m-2.safetensors"}}
    Path("m.safetensors.index.json").write_text(json.dumps(index))
    files.expect("m-1.safetensors.gz", [[1, 2]], "f4")


def test_the_first_bytes_tell_the_format(files):
    for path in save_all():
        for name in ["data", "data.dat", "data.txt", "data.npy"][
            : 3 if path.suffix == ".csv" else 4
        ]:
            Path(name).write_bytes(path.read_bytes())
            files.expect(name, A)
        with path.open("rb") as file:
            assert files.json("multiply", "-", "[1; 0; 0]", stdin=file)["values"] == [[1.5], [4]]
        if path.suffix in (".npz", ".mat", ".h5"):
            files.expect("data.dat:w", A)
        else:
            assert "leave out ':w'" in files.cannot_read("data.dat:w")


def test_a_colon_may_be_part_of_a_files_name(files):
    Path("run").write_text("1\n")
    files.cli("multiply", "[2]", "[3]", "-o", "run:1.csv")
    files.expect("run:1.csv", [[6.0]])
    assert Path("run").read_text() == "1\n"


def test_dev_null_takes_any_result(files):
    words = ["multiply", "random:2x3x4:bf16", "random:4x5:bf16", "-o", "/dev/null", "--verify"]
    assert files.cli(*words).stdout == ""
    record = files.json(*words)
    assert record["shape"] == [2, 3, 5]
    assert "values" not in record
    search = ["nearest", "[1]", "[1; 2]", "-k", "1", "-o", "/dev/null", "--scores"]
    assert files.cli(*search, "-").stdout == "2\n"
    assert files.cli(*search, "/dev/null").stdout == ""
    assert Path("/dev/null").is_char_device()
