"""Operands from pandas and xarray, and stored matrices that are handed to them."""

import operator

import numpy
import pandas
import pytest
from numpy.testing import assert_array_equal

from gemm_client import StoredMatrix

FRAME = pandas.DataFrame([[1.0, 2.0], [3.0, 4.0]], index=["x", "y"], columns=["a", "b"])
AB, BA = pandas.Series({"a": 1.0, "b": 10.0}), pandas.Series({"b": 10.0, "a": 1.0})
XY, YX = pandas.Series({"x": 1.0, "y": 10.0}), pandas.Series({"y": 10.0, "x": 1.0})
EYE = numpy.eye(2)


def data_array(*arguments, **options):
    return pytest.importorskip("xarray").DataArray(*arguments, **options)


def dask_matmul(*arguments, **options):
    return pytest.importorskip("gemm_client.dask").matmul(*arguments, **options)


def finished(future):
    future.result()
    return future


# Each takes labelled columns and rows, and gives what it does by position for AB and XY.
PRODUCTS = {
    "matmul": (lambda client, ab, _: client.matmul(FRAME, ab), [21, 43]),
    "a vector first": (lambda client, _, xy: client.matmul(xy, FRAME), [31, 42]),
    "two vectors": (lambda client, ab, _: client.matmul(AB, ab), 101),
    "two frames": (lambda client, ab, _: client.matmul(FRAME, ab.to_frame()), [[21], [43]]),
    "submit": (lambda client, ab, _: client.submit(FRAME, ab).result(), [21, 43]),
    "c": (lambda client, _, xy: client.matmul(FRAME, AB, c=xy), [22, 53]),
    "c's rows": (
        lambda client, _, xy: client.matmul(FRAME, EYE, c=xy.to_frame())[:, 0],
        [2, 13],
    ),
    "bias": (lambda client, ab, _: client.matmul(EYE, FRAME, bias=ab)[0], [2, 12]),
    "c and bias": (lambda client, ab, _: client.matmul(EYE, EYE, c=AB, bias=ab)[0], [3, 20]),
    "scale_a": (lambda client, _, xy: client.matmul(FRAME, AB, scale_a=xy), [21, 430]),
    "scale_a as a frame": (
        lambda client, _, xy: client.matmul(FRAME, AB, scale_a=xy.to_frame()),
        [21, 430],
    ),
    "scale_b": (lambda client, ab, _: client.matmul(EYE, FRAME, scale_b=ab)[0], [1, 20]),
    "scale_b as a frame": (
        lambda client, ab, _: client.matmul(XY, FRAME, scale_b=ab.to_frame().T),
        [31, 420],
    ),
    "a stored scale and bias": (
        lambda client, ab, _: client.matmul(EYE, EYE, scale_b=client.put(ab), bias=AB)[0],
        [2, 10],
    ),
    "stored": (lambda client, ab, _: client.put(FRAME) @ ab, [21, 43]),
    "both stored": (lambda client, ab, _: client.put(FRAME) @ client.put(ab), [21, 43]),
    "transposed": (lambda client, _, xy: client.put(FRAME).T.mT.T @ xy, [31, 42]),
    "sliced": (lambda client, ab, _: client.put(FRAME)[None, 1, :] @ ab, [43]),
    "scaled": (lambda client, ab, _: (4 * client.put(FRAME) / 2) @ ab, [42, 86]),
    "kept": (lambda client, _, xy: client.matmul(FRAME, AB, keep=True) @ xy, 451),
    "a future": (
        lambda client, _, xy: client.matmul(client.submit(FRAME, AB, keep=True), xy),
        451,
    ),
    "a future that is fetched": (
        lambda client, _, xy: client.matmul(client.submit(FRAME, AB), xy),
        451,
    ),
    "a future that has been fetched": (
        lambda client, _, xy: client.matmul(finished(client.submit(FRAME, AB)), xy),
        451,
    ),
    "a stored future": (lambda client, _, xy: client.put(client.submit(FRAME, AB)) @ xy, 451),
    "xarray": (
        lambda client, ab, _: client.matmul(
            data_array(FRAME, dims=("i", "k")), data_array(ab, dims="k")
        ),
        [21, 43],
    ),
    "xarray's batch": (
        lambda client, ab, _: client.matmul(
            data_array(AB, dims="n").expand_dims(["i", "k"], (1, 2)),
            data_array(ab, dims="n").expand_dims(["k", "j"], (1, 2)),
        ).ravel(),
        [1, 100],
    ),
    "dask": (
        lambda client, ab, _: dask_matmul(
            FRAME, ab, client_options={"server": client.info().address}
        ).compute(),
        [21, 43],
    ),
}


@pytest.mark.parametrize("name", PRODUCTS)
def test_labels_must_line_up(client, name):
    multiply, expected = PRODUCTS[name]
    assert_array_equal(numpy.asarray(multiply(client, AB, XY)), expected)
    with pytest.raises(ValueError, match=r"labels \['.', '.'\] of .* with \['.', '.'\] of"):
        multiply(client, BA, YX)


def located(rows, column, value):
    frame = FRAME.copy()
    frame.loc[rows, column] = value
    return frame


def with_column(value):
    frame = FRAME.copy()
    frame["score"] = value
    return frame


# Each takes what is labelled as FRAME's columns, and as its rows.
TAKERS = {
    "@": lambda ab, _: FRAME @ ab,
    "numpy.matmul": lambda ab, _: numpy.matmul(FRAME, ab),
    "dot": lambda ab, _: AB.dot(ab),
    "an operator": lambda ab, _: FRAME * ab,
    "an operator on the left": lambda ab, _: ab - AB,
    "a ufunc": lambda ab, _: numpy.maximum(AB, ab),
    "a method": lambda _, xy: FRAME.sub(xy, axis=0),
    "a column": lambda _, xy: with_column(xy),
    "assign": lambda _, xy: FRAME.assign(score=xy),
    "loc": lambda _, xy: located(slice(None), "score", xy),
}


@pytest.mark.parametrize("name", TAKERS)
def test_pandas_gets_no_stored_matrix_in_another_order(client, name):
    take = TAKERS[name]
    assert_array_equal(take(client.put(AB), client.put(XY)), take(AB, XY))
    with pytest.raises(ValueError, match=r"labels \['.', '.'\] of a stored matrix do not line up"):
        take(client.put(BA), client.put(YX))


def test_scores_go_to_their_rows(client):
    scores = client.put(FRAME[::-1]) @ AB
    assert with_column(client.put(FRAME) @ AB)["score"].tolist() == [21, 43]
    assert located(["y", "x"], "a", scores)["a"].tolist() == [21, 43]
    for take in (with_column, data_array(XY).__add__):
        with pytest.raises(ValueError, match=r"\['y', 'x'\] of a stored matrix .* \['x', 'y'\]"):
            take(scores)
    with pytest.raises(ValueError, match="of the DataFrame"):
        FRAME - client.put(FRAME[::-1])


def test_position_counts_where_no_label_is_shared(client):
    scores = client.put(FRAME[::-1]) @ AB
    assert with_column(numpy.asarray(scores))["score"].tolist() == [43, 21]
    assert with_column(client.put(pandas.Series([10, 1])))["score"].tolist() == [10, 1]
    assert pandas.Series(scores).tolist() == [43, 21]
    assert FRAME.apply(lambda _: numpy.asarray(scores))["a"].tolist() == [43, 21]


def test_the_advice_works(client):
    with pytest.raises(ValueError, match=r"\['a', 'b'\] of a .* \['b', 'a'\] of b; reindex"):
        client.matmul(FRAME, BA)
    assert_array_equal(client.matmul(FRAME, BA.reindex(FRAME.columns)), numpy.matmul(FRAME, BA))
    assert_array_equal(client.matmul(FRAME, numpy.asarray(BA)), [12, 34])


def test_the_labels_that_differ_are_shown(client):
    x = pandas.Series(1.0, range(1000))
    with pytest.raises(ValueError, match=r"\[\.\.\., 500, 501, 502, 503, \.\.\.\] of a.*-1, 501"):
        client.matmul(x, x.rename({500: -1}))
    assert client.put(x)[10:20:2] @ x.iloc[10:20:2] == 5
    with pytest.raises(ValueError, match=r"\[10, 12, 14, 16, \.\.\.\] of a"):
        client.put(x)[10:20:2] @ x.iloc[:5]


def test_named_dimensions_must_line_up(client):
    a = data_array(FRAME.to_numpy(), dims=("i", "k"))
    b = a.rename(i="j")
    with pytest.raises(ValueError, match=r"\('i', 'k'\) of a .* \('j', 'k'\) of b; transpose"):
        client.matmul(a, b)
    assert_array_equal(client.matmul(a, b.transpose()), a @ b)
    with pytest.raises(ValueError, match=r"\('i', 'j'\) of the product .* \('j', 'i'\) of c"):
        client.matmul(a, b.transpose(), c=(a @ b).transpose())
    assert_array_equal(client.matmul(a, b.rename(k="l")), a.values @ b.values)


def test_columns_may_have_any_names(client):
    frame = pandas.DataFrame(EYE, columns=["dims", "indexes"])
    assert_array_equal(client.matmul(frame, frame.T), EYE)


def test_pandas_gets_the_numbers_of_a_stored_matrix(client):
    values = FRAME.to_numpy()
    stored, vector = client.put(values), client.put([1.0, 10.0])
    frame = FRAME.copy()
    frame["score"] = values @ vector
    frame[["p", "q"]] = stored
    frame.loc[:, "located"] = vector
    expected = [[1, 2, 21, 1, 2, 1], [3, 4, 43, 3, 4, 10]]
    assert_array_equal(frame.to_numpy(), numpy.array(expected, float), strict=True)
    for found, array in [
        (pandas.Series(vector), [1.0, 10.0]),
        (pandas.Index(vector), [1.0, 10.0]),
        (pandas.DataFrame(stored), values),
        (pandas.DataFrame({"v": vector}), [[1.0], [10.0]]),
        (pandas.DataFrame(list(stored)), values),
        (AB + vector, [2.0, 20.0]),
        (FRAME * vector, values * [1, 10]),
        (FRAME @ stored, values @ values),
    ]:
        assert_array_equal(found.to_numpy(), numpy.array(array), strict=True)
    assert all(isinstance(row, StoredMatrix) for row in stored)


@pytest.mark.parametrize("name", ["add", "sub", "mul", "truediv", "pow", "eq", "lt"])
def test_operators_with_a_frame_are_as_for_an_array(client, name):
    operate, values = getattr(operator, name), numpy.array([[1.0, 5.0], [2.0, 4.0]])
    for array in (values, values[:1], values[:, :1], values[0]):
        stored = client.put(array)
        pandas.testing.assert_frame_equal(operate(FRAME, stored), operate(FRAME, array))
        pandas.testing.assert_frame_equal(operate(stored, FRAME), operate(array, FRAME))


def test_a_column_is_updated_in_place(client):
    frame = FRAME.copy()
    frame["a"] += client.put([1.0, 10.0])
    assert frame["a"].tolist() == [2, 13]


def test_xarray_gets_them_too(client):
    assert_array_equal(data_array(client.put(EYE)).values, EYE, strict=True)


NUMBERS = {
    "@": lambda _, v: v @ v,
    "an index": lambda _, v: (v * 101)[0],
    "keep": lambda client, v: client.matmul(v, v, keep=True),
    "a future": lambda client, v: client.submit(v, v, keep=True).result(),
    "put": lambda client, _: client.put(101.0),
    "a name": lambda client, v: client.submit(v, v, keep="n").result() and client.matrix("n"),
}


@pytest.mark.parametrize("name", NUMBERS)
def test_pandas_gets_a_single_number(client, name):
    number = NUMBERS[name](client, client.put([1.0, 10.0]))
    frame = FRAME.copy()
    frame["k"] = number
    frame.loc["x", "a"] = number
    assert_array_equal(frame.to_numpy(), numpy.array([[101.0, 2, 101], [3, 4, 101]]), strict=True)
    assert_array_equal(pandas.Series(number).to_numpy(), numpy.array([101.0]), strict=True)
