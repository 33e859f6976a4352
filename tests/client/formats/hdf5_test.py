"""HDF5 files, as h5py writes them."""

from pathlib import Path

import h5py
import numpy as np
import pytest

A = np.array([[1.5, -2, 3], [4, 5, 6]])
WIDENED = {"u1": "i4", ">i2": "i4", "u2": "i4", "u4": "i8"}


@pytest.mark.parametrize(
    "storage", [{}, {"compression": "gzip", "shuffle": True, "fletcher32": True, "chunks": True}]
)
def test_every_type_and_order_is_read(files, storage):
    kinds = ["f8", ">f8", "f4", "f2", ">f2", "c16", "c8", ">c8", "i1", "i4", ">i8", *WIDENED]
    arrays = {
        (kind, order): np.asarray(files.any_values(kind, (2, 3, 4)), order=order)
        for kind in kinds
        for order in "CF"
    }
    with h5py.File("in.h5", "w", userblock_size=1024) as file:
        for (kind, order), values in arrays.items():
            file.create_dataset(f"{kind}/{order}", data=values, **storage)
        file["flags"] = A > 2
        file["swapped"] = np.array([(1, 2)], [("imag", "f4"), ("real", "f4")])
    for (kind, order), values in arrays.items():
        files.expect(f"in.h5:/{kind}/{order}", values, WIDENED.get(kind))
    files.expect("in.h5:flags", A > 2, "i1")
    files.expect("in.h5:swapped", [2 + 1j], "c8")


def test_groups_links_and_what_is_no_matrix(files):
    with h5py.File("other.h5", "w", libver="latest") as file:
        file["a"] = A
    layout = h5py.VirtualLayout(A.shape, A.dtype)
    layout[:] = h5py.VirtualSource("missing.h5", "a", A.shape)
    with h5py.File("in.hdf5", "w") as file:
        file["g/a"] = A
        file["g/circle"] = file["g"]
        file["soft"] = h5py.SoftLink("/g/a")
        file["broken"] = h5py.SoftLink("/nothing")
        file["outside"] = h5py.ExternalLink("other.h5", "/a")
        file["text"] = "words"
        file["records"] = np.zeros(2, [("x", "f8"), ("y", "f8")])
        file["long"] = np.zeros(2, np.longdouble)
        file.create_virtual_dataset("virtual", layout)
        file.create_dataset("lzf", data=np.zeros((50, 50)), compression="lzf")
        file.create_dataset("external", data=A, external="elements.bin")
    assert files.listing("in.hdf5") == {"/g/a": ([2, 3], "f64"), "/soft": ([2, 3], "f64")}
    files.expect("in.hdf5:/soft", A)
    files.expect("other.h5", A)
    for name, cause in {
        "outside": "another file",
        "virtual": "other files",
        "external": "other files",
        "text": "it is text",
        "records": "records",
        "long": "float64",
        "lzf": "'lzf'",
        "broken": "no matrix 'broken'",
        "g": "but has '/g/a'",
    }.items():
        assert cause in files.cannot_read(f"in.hdf5:{name}")
    files.cli("put", "in.hdf5", "@h", "--all")
    assert list(files.listing("@h.*")) == ["h.g.a", "h.soft"]


def test_only_the_slice_of_a_huge_dataset_is_read(files):
    with h5py.File("in.h5", "w") as file:
        file.create_dataset("a", (10**6, 10**6), "f8", chunks=(10, 10))[-2:, :3] = A
    files.expect("in.h5[-2:,:3]", A)
    assert "--max-unpacked" in files.cannot_read("in.h5")


def test_packed_values_are_not_taken_for_true_ones(files):
    with h5py.File("in.nc", "w") as file:
        file["t"] = np.int16([[1, 2]])
        file["t"].attrs["scale_factor"] = [0.01]
        file["gaps"] = np.float32([[1, -9999]])
        file["gaps"].attrs["_FillValue"] = np.float32(-9999)
    assert "_FillValue -9999" in files.cannot_read("in.nc:/gaps")
    files.expect("in.nc:/gaps[:,:1]", [[1]], "f4")
    assert "--unscaled" in files.cannot_read("in.nc:/t")
    assert files.read("in.nc:/t", "--unscaled").tolist() == [[1, 2]]


def test_damage_is_found_and_nothing_is_written_over(files):
    with h5py.File("in.h5", "w") as file:
        file.create_dataset("a", data=files.random.normal(size=(99, 99)), compression="gzip")
    damaged = bytearray(Path("in.h5").read_bytes())
    Path("cut.h5").write_bytes(damaged[:-1])
    damaged[-1000] ^= 1
    Path("bit.h5").write_bytes(damaged)
    for name in ["cut.h5", "bit.h5"]:
        assert "damaged or cut short" in files.cannot_read(name)
    assert "must end in" in files.keeps("in.h5:a")
    assert "HDF5" in files.keeps(str(Path("in.h5").rename("in.mat")) + ":a")
