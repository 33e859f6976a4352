"""pandas's nullable and Arrow columns."""

import numpy
import pytest
from numpy.testing import assert_allclose, assert_array_equal

pandas = pytest.importorskip("pandas")

VALUES = numpy.array([[1, 0], [1, 1], [0, 1]])


def frame_of(*dtypes, values=VALUES):
    if any("pyarrow" in dtype for dtype in dtypes):
        pytest.importorskip("pyarrow")
    return pandas.DataFrame(values, columns=["x", "y"]).astype({"x": dtypes[0], "y": dtypes[-1]})


@pytest.mark.parametrize(
    ("dtypes", "common"),
    [
        (["Int64"], "int64"),
        (["Float32"], "float32"),
        (["boolean"], "bool"),
        (["UInt8", "Int8"], "int16"),
        (["Int64", "Float64"], "float64"),
        (["bool", "float32"], "float32"),
        (["category", "Int32"], "int64"),
        (["int32[pyarrow]"], "int32"),
        (["double[pyarrow]", "bool[pyarrow]"], "float64"),
        (["float[pyarrow]", "Int16"], "float32"),
    ],
)
def test_columns_have_their_common_type(client, dtypes, common):
    frame, array = frame_of(*dtypes), VALUES.astype(common)
    assert_array_equal(client.matmul(array.T, frame), array.T @ array, strict=True)
    stored = client.put(frame)
    assert_array_equal(stored.fetch(), array, strict=True)
    assert_array_equal(numpy.dot(stored.T, frame), array.T @ array)
    assert_array_equal(client.matmul(frame["y"], frame), array[:, 1] @ array)
    assert_array_equal(client.nearest(frame, stored, 1, "l2").indices[:, 0], [0, 1, 2])
    assert_allclose(numpy.linalg.solve(stored[:2] * 1.0, frame[:2]), numpy.eye(2), atol=1e-15)
    with pytest.raises(ValueError, match="do not line up"):
        numpy.dot(stored.T, frame[::-1])


@pytest.mark.parametrize("dtype", ["Int64", "int64[pyarrow]"])
def test_large_integers_are_never_rounded(client, dtype):
    values = VALUES + 2**60
    assert_array_equal(client.put(frame_of(dtype, values=values)).fetch(), values, strict=True)
    with pytest.raises(ValueError, match=r"column 'x' of array .* astype\('float64'\)"):
        client.put(frame_of(dtype, "Float64", values=values))


@pytest.mark.parametrize("dtype", ["Int64", "boolean", "int64[pyarrow]"])
def test_a_missing_integer_is_refused_with_a_remedy(client, dtype):
    frame = frame_of(dtype)
    frame.loc[1, "y"] = None
    for given in (frame, frame["y"], frame["y"].array):
        with pytest.raises(ValueError, match=r"has missing values.*fillna\(0\)"):
            client.matmul([1, 1, 1], given)
    assert_array_equal(client.put(frame.astype("float64"))[1], [1, numpy.nan])


@pytest.mark.parametrize("dtype", ["Float32", "double[pyarrow]"])
def test_a_missing_float_is_nan(client, dtype):
    frame = frame_of(dtype)
    frame.loc[1, "y"] = None
    assert_array_equal(client.matmul([1, 1, 1], frame), [2, numpy.nan])


@pytest.mark.parametrize("dtype", ["string", "string[pyarrow]", "object", "datetime64[s]"])
def test_a_column_of_other_things_is_named(client, dtype):
    with pytest.raises(TypeError, match=r"column 'y' of a is .*select_dtypes"):
        client.matmul(frame_of("Int64", dtype), [1, 1])


def test_every_contraction_refuses_labels_in_another_order(client):
    stored = client.put(pandas.DataFrame({"a": [1.0, 2], "b": [3.0, 4]}))
    series = pandas.Series({"b": 1.0, "a": 10.0})
    for call in [
        numpy.dot,
        numpy.inner,
        lambda x, y: numpy.tensordot(x, y, 1),
        lambda x, y: numpy.einsum("ij,j", x, y),
        lambda x, y: numpy.linalg.multi_dot([numpy.eye(2), x, y]),
    ]:
        with pytest.raises(ValueError, match="do not line up"):
            call(stored, series)
        assert call(stored, series[["a", "b"]]).fetch().tolist() == [13, 24]


def test_missing_integers_are_refused_in_any_container(client):
    pyarrow = pytest.importorskip("pyarrow")
    values = [2**53 + 1, None]
    frame = pandas.DataFrame({"a": pandas.Categorical(values)})
    for given in (frame, pyarrow.array(values), pyarrow.chunked_array([values])):
        with pytest.raises(ValueError, match="missing values"):
            client.put(given)
