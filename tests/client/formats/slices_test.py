"""Slices and indexes give what NumPy's give, of files and of stored matrices."""

import itertools

import h5py
import numpy as np
import pytest

PARTS = {":": slice(None), "1:": slice(1, None), "0": 0, "-1": -1}


@pytest.mark.parametrize("shape", [(4,), (3, 4), (2, 3, 4), (2, 1, 3)])
@pytest.mark.parametrize("order", "CF")
def test_every_mix_of_ranges_and_indexes(files, shape, order):
    values = np.asarray(files.random.normal(size=shape), order=order)
    np.save("a.npy", values)
    with h5py.File("a.h5", "w") as file:
        file["a"] = values
    files.cli("put", "a.npy", "@a")
    for parts in itertools.product(PARTS, repeat=len(shape)):
        text, part = f"[{','.join(parts)}]", values[tuple(PARTS[one] for one in parts)]
        if part.ndim == 0:
            assert "scalar" in files.cannot_read("a.npy" + text)
            assert files.json("get", "@a" + text)["values"] == part
            continue
        files.expect(("a.npy" if order == "F" else "a.h5") + text, part)
        no_view = len(shape) == 3 and ":" in parts[0] and ":" in parts[1] and ":" not in parts[2]
        if no_view and part.shape[0] > 1 and part.shape[1] > 1:
            assert "0:1 in place of 0" in files.refusal("get", "@a" + text)
        else:
            files.expect("@a" + text, part)


@pytest.mark.parametrize("source", ["a.npy", "@a"])
def test_a_column_is_a_vector_in_a_product(files, source):
    a = files.random.integers(-9, 9, (3, 3))
    np.save("a.npy", a)
    files.cli("put", "a.npy", "@a")
    column = f"{source}[:,1]"
    for words, expected in [
        ([source, column], a @ a[:, 1]),
        ([column, source], a[:, 1] @ a),
        ([column, f"{source}[2]"], a[:, 1] @ a[2]),
        ([source, source, "--bias", column], a @ a + a[:, 1]),
        ([source, column, "--c", column], a @ a[:, 1] + a[:, 1]),
        ([source, source, "--scale-a", column], a[:, 1:2] * (a @ a)),
    ]:
        assert files.json("multiply", *words, "--verify")["values"] == expected.tolist()
