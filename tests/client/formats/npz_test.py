"""NumPy's archives, and what all files with several matrices have in common."""

import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

A = np.arange(6.0).reshape(2, 3)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_every_type_and_order_is_read(files, save):
    arrays = {
        f"{name}_{order}": np.asarray(files.any_values(name, (2, 3, 4)), order=order)
        for name in ["f8", ">f4", "f2", "c16", "c8", "i1", "i8"]
        for order in "CF"
    }
    arrays |= {"größe: a/b": A, "large": files.random.normal(size=(300, 400))}
    save("in.npz", **arrays)
    for name, values in arrays.items():
        files.expect(f"in.npz:{name}", values)
    files.expect("in.npz:large[-2:,7]", arrays["large"][-2:, 7])


def test_numpy_reads_what_is_written(files):
    values = files.any_values("c8", (2, 3, 4))
    np.save("in.npy", values)
    for target, name in [("a.npz", "result"), ("b.npz:größe", "größe")]:
        with np.load(files.copy("in.npy", target)) as back:
            assert list(back) == [name]
            np.testing.assert_array_equal(back[name], values, strict=True)


def test_the_only_matrix_needs_no_name(files):
    np.savez("one.npz", A)
    files.expect("one.npz", A)
    np.savez("labelled.npz", label="text", count=3, w=A)
    files.expect("labelled.npz", A)
    assert "read 'w', its only matrix" in files.cli("put", "labelled.npz", "@m").stderr
    np.savez("long.npz", w=A.astype(np.longdouble), b=A[0])
    assert "it holds 'w' and 'b'" in files.cannot_read("long.npz")
    np.savez("none.npz")
    assert "no matrix" in files.cannot_read("none.npz")


def test_several_are_named_in_one_line(files):
    np.savez("many.npz", **{f"w{i}": A for i in range(20)}, Bias=A)
    message = files.cannot_read("many.npz")
    for part in ["'w0', 'w1'", "and 13 more", "as in many.npz:w0", "--all", "gemm-client ls"]:
        assert part in message
    assert "but has 'Bias';" in files.cannot_read("many.npz:bias")


def test_pickles_are_never_loaded(files):
    class Trap:
        def __reduce__(self):
            return Path.touch, (Path("sprung"),)

    np.savez("objects.npz", trap=np.array([Trap()]), w=A)
    np.save("objects.npy", np.array([Trap()]))
    assert "never loaded" in files.cannot_read("objects.npz:trap")
    assert "never loaded" in files.cannot_read("objects.npy")
    files.expect("objects.npz:w", A)
    assert not Path("sprung").exists()


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_damage_is_found(files, save):
    save("whole.npz", files.random.integers(0, 9, (300, 300)))
    whole = Path("whole.npz").read_bytes()
    middle = len(whole) // 2
    Path("cut.npz").write_bytes(whole[:middle])
    Path("bit.npz").write_bytes(whole[:middle] + bytes([whole[middle] ^ 1]) + whole[middle + 1 :])
    for name in ["cut.npz", "bit.npz"]:
        assert "damaged" in files.cannot_read(name)


def test_two_arrays_of_one_name_are_refused(files):
    np.save("a.npy", A)
    with zipfile.ZipFile("twice.npz", "w") as archive:
        archive.write("a.npy")
        archive.write("a.npy", "a")
    assert "two arrays named 'a'" in files.cannot_read("twice.npz:a")


def test_the_limit_on_unpacking(files):
    np.savez_compressed("zeros.npz", small=A, large=np.zeros((1000, 1000)))
    assert "--max-unpacked" in files.cannot_read("zeros.npz:large", "--max-unpacked", "1MiB")
    assert files.read("zeros.npz:small", "--max-unpacked", "1MiB").shape == (2, 3)


def test_a_result_replaces_no_other_matrix(files):
    np.savez("two.npz", result=A, other=A)
    np.savez("one.npz", w=A)
    assert "'other' would be lost" in files.keeps("two.npz")
    assert "'w' would be lost" in files.keeps("one.npz")
    Path("one.npy").symlink_to("one.npz")
    assert "'w' would be lost" in files.keeps("one.npy")
    files.cli("multiply", "[2]", "[3]", "-o", "one.npz:w")
    assert np.load("one.npz")["w"].tolist() == [[6]]


def test_ls_needs_no_daemon(files):
    np.savez("in.npz", w=A, ids=np.arange(4, dtype="u1"), **{"a\nb": np.array(["x"])})
    Path("t.csv").write_text("x;y\n1,5;2\n")
    np.save("a.npy", A)
    files.address = "unix:nothing"
    assert files.listing("in.npz") == {"w": ([2, 3], "f64"), "ids": ([4], "i32")}
    assert files.listing("in.npz:w[:,0]") == {"w": ([2], "f64")}
    assert files.listing("t.csv") == {None: ([1, 2], "f64")}
    assert files.listing("a.npy") == {None: ([2, 3], "f64")}
    lines = files.cli("ls", "in.npz").stdout.splitlines()
    assert [line.split()[:3] for line in lines] == [
        ["NAME", "SHAPE", "TYPE"],
        ["w", "2x3", "f64"],
        ["ids", "4", "i32"],
        ["a\\x0ab", "-", "-"],
    ]
    assert "@w" in files.refusal("ls", "w")


def test_put_all_and_rm_by_pattern(files):
    np.savez("in.npz", **{"fc/w": A, "b 1": A[0], "eps": 0.5, "label": "text"})
    record = files.json("put", "in.npz", "@net", "--all", "--dtype", "f32")
    assert [one["name"] for one in record["skipped"]] == ["label"]
    files.cli("put", "in.npz:fc/w", "@network")
    stored = {"net.b_1": ([3], "f32"), "net.eps": ([], "f32"), "net.fc.w": ([2, 3], "f32")}
    assert files.listing("@net.*") == stored
    assert files.json("get", "@net.fc.w")["values"] == A.tolist()

    for slice_ in ["@networ[k]", "@net*[0:1]"]:
        assert "is not a name" in files.refusal("rm", slice_)
    removal = files.json("rm", "@net.*", "@*.w", "@net.eps")
    assert sorted(removal["removed"]) == [f"@{name}" for name in stored]
    assert list(files.listing("@*")) == ["network"]
    assert files.json("rm", "@net.*", status=2) == {"removed": [], "missing": ["@net.*"]}


def test_put_all_stores_nothing_if_names_clash(files):
    np.savez("in.npz", **{"first": A, "a/b": A, "a.b": A})
    assert "would both be @p_a.b" in files.refusal("put", "in.npz", "@p_", "--all")
    np.savez("z.npz", first=A, z=A * 1j)
    assert "'z' is complex" in files.refusal("put", "z.npz", "@p", "--all", "--dtype", "f32")
    assert files.listing("@*") == {}


def test_two_results_do_not_go_to_one_file(files):
    search = ["nearest", "[1]", "[1; 2]", "-k", "1", "-o", "a.npz:rows", "--scores", "a.npz:scores"]
    assert "the same place" in files.refusal(*search)
    assert not Path("a.npz").exists()


def test_put_all_and_an_index_apply_scales(files):
    w, scale = np.arange(6, dtype="i1").reshape(2, 3), np.float32([[2], [10]])
    safetensors.numpy.save_file({"w": w, "w_scale": scale}, "q.safetensors")
    files.cli("put", "q.safetensors", "@q", "--all")
    assert files.json("get", "@q.w")["values"] == (w * scale).tolist()
    files.expect("q.safetensors:w[:,1]", (w * scale)[:, 1])
    files.expect("q.safetensors:w[1]", (w * scale)[1])
    product = files.json("multiply", "q.safetensors:w[:,2]", "[1; 1]")
    assert product["values"] == [54]
