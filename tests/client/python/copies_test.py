"""put with a dtype or of a stored matrix, and astype."""

import itertools

import ml_dtypes
import numpy
import pytest
from numpy.testing import assert_array_equal

VALUES = numpy.arange(24.0).reshape(2, 3, 4)
FLOATS = ["float64", "float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"]


@pytest.mark.parametrize("dtype", ["f4", "c16", "i1", "u2", "i8", ml_dtypes.float8_e4m3fn])
def test_a_stored_matrix_is_named_on_the_server(daemon, client, downloads, dtype):
    array = VALUES.astype(dtype)
    stored = client.put(array)
    for view in (lambda x: x, lambda x: x[1].T, lambda x: x[0, 1:, :3], lambda x: x[0, :, 1]):
        named = client.put(view(stored), "copy")
        assert named.name == "copy"
        assert_array_equal(named.fetch(), view(array), strict=True)
        assert_array_equal(daemon.client().matrix("copy").fetch(), view(array))
    assert len(downloads) == 8  # Those that are compared.


def test_a_result_or_a_future_is_named_and_outlasts_its_client(daemon, downloads, tmp_path):
    with daemon.client() as client, daemon.client() as other:
        w = client.put(VALUES)
        other.put(w.mT @ w, "gram")
        client.put(client.submit(w, w.mT, keep=True), "outer", dtype="float32")
    found = daemon.client().matrix("outer").fetch()
    assert_array_equal(found, (VALUES @ VALUES.swapaxes(1, 2)).astype("f4"), strict=True)
    daemon.cli("multiply", "@gram", "@gram", "-o", tmp_path / "d.npy")
    gram = VALUES.swapaxes(1, 2) @ VALUES
    assert_array_equal(numpy.load(tmp_path / "d.npy"), gram @ gram)
    assert downloads == [found.shape]


def test_what_the_daemon_cannot_copy_goes_through_the_client_with_a_warning(client):
    small = numpy.array([[100]], "i1")
    for stored, array, options in [
        (client.put(VALUES)[:, ::-1], VALUES[:, ::-1], {}),
        (client.put(small) @ small, small @ small, {}),
        (client.put(VALUES > 3), VALUES > 3, {}),
        (client.put(VALUES), VALUES, {"shared": True}),
    ]:
        with pytest.warns(RuntimeWarning, match="fetched and sent again"):
            client.put(stored, "copy", **options)
        assert_array_equal(client.matrix("copy"), array)
    assert client.names()["copy"].shared


def test_a_matrix_moves_between_daemons(daemon, client, start):
    second = start()
    assert_array_equal(second.client().put(client.put(VALUES), "moved"), VALUES)
    both = type(client)(f"{daemon.address},{second.address}")
    stored = both.put(VALUES[0])
    with pytest.warns(RuntimeWarning, match="the server of the name"):
        named = [both.put(stored, f"name{i}") for i in range(30)]
    assert_array_equal([both.matrix(one.name).fetch() for one in named], [VALUES[0]] * 30)


@pytest.mark.parametrize(
    ("source", "target"),
    [
        *itertools.permutations(FLOATS, 2),
        *itertools.product(["bool", "int8", "uint16", "int32"], ["float16", "float64", "int64"]),
        ("int8", "int32"),
        ("float32", "complex64"),
        ("complex128", "complex64"),
    ],
)
def test_astype_rounds_on_the_server_as_numpy_does(client, downloads, source, target):
    values = numpy.random.default_rng(0).uniform(0, 100, (3, 8, 6)).astype("f4")
    array = values.astype(source)
    stored = client.put(array)
    for key in (numpy.s_[...], numpy.s_[0, :, ::2], numpy.s_[1, 2], numpy.s_[:0]):
        expected = array[key].astype(target)
        assert_array_equal(stored[key].astype(target).fetch(), expected, strict=True)
        assert_array_equal(client.put(array[key], dtype=target).fetch(), expected, strict=True)
    assert_array_equal(stored[0].T.astype(target).fetch(), array[0].T.astype(target))
    assert len(downloads) == 9  # Those that are compared.


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (1e5, "float16"),
        (1e39, "float32"),
        (1e39j, "complex64"),
        (70000, "float16"),
        (500.0, "float8_e4m3fn"),
        (numpy.inf, "float8_e4m3fn"),
        (1.5, "int32"),
        (numpy.nan, "int64"),
        (2.0**63, "int64"),
        (128, "int8"),
        (-1, "uint64"),
        (2**31, "int32"),
    ],
)
def test_a_value_that_does_not_fit_is_refused(client, value, dtype):
    array = numpy.array([1, value])
    client.put([7], "kept")
    for convert in (
        lambda: client.put(array, "kept", dtype=dtype),
        lambda: client.put(client.put(array), "kept", dtype=dtype),
        lambda: client.put(array).astype(dtype),
    ):
        with pytest.raises(ValueError, match=f"{dtype} cannot hold"):
            convert()
    assert client.matrix("kept")[0] == 7


def test_what_fits_is_converted_even_if_the_daemon_cannot_do_it(client):
    for values, dtype in [([1.0, -128.0], "i1"), ([0, 2], "?"), ([numpy.nan, -numpy.inf], "f2")]:
        expected = numpy.array(values).astype(dtype)
        assert_array_equal(client.put(values, dtype=dtype).fetch(), expected, strict=True)
        with pytest.warns(RuntimeWarning, match="fetched and sent again"):
            assert_array_equal(client.put(values).astype(dtype).fetch(), expected, strict=True)
    assert client.put(numpy.ones(1, numpy.longdouble), dtype="f8").dtype == "f8"
    for convert in (lambda: client.put([1j], dtype="f8"), lambda: client.put([1j]).astype("f8")):
        with pytest.raises(TypeError, match="imaginary"):
            convert()


@pytest.mark.filterwarnings("ignore:.*fetched and sent again")
@pytest.mark.parametrize("dtype", ["f8", "c8", "?", "u1", "i1", "u8"])
def test_any_view_is_flattened_in_c_order(client, dtype):
    array = (VALUES % 5).astype(dtype)
    stored = client.put(array)
    for axes in itertools.permutations(range(3)):
        for key in (numpy.s_[...], numpy.s_[:, :, ::2], numpy.s_[::-1, 1:], numpy.s_[:1]):
            found = stored[key].transpose(axes).ravel().fetch()
            assert_array_equal(found, array[key].transpose(axes).ravel(), strict=True)
