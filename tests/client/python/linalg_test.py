"""numpy.linalg on stored matrices."""

import numpy
import pytest
from numpy import linalg
from numpy.testing import assert_allclose, assert_array_equal

import gemm_client
from gemm_client import StoredMatrix


def matrix(rows, cols, dtype):
    parts = numpy.random.default_rng(rows + cols).integers(1, 100, (rows, cols, 2))
    values = parts @ [1, 1j] if numpy.dtype(dtype).kind == "c" else parts[..., 0]
    return values.astype(dtype)


def agree(found, expected, signs_are_free=False):
    if isinstance(expected, tuple):
        assert type(found) is type(expected)
        for one, other in zip(found, expected, strict=True):
            agree(one, other, signs_are_free)
        return
    assert isinstance(found, StoredMatrix) == (expected.ndim > 0 and expected.size > 0)
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    found = numpy.asarray(found)
    if signs_are_free:
        found, expected = abs(found), abs(expected)
    # In single precision both are rounded from double.
    tolerance = 2e-7 if expected.dtype.char in "fF" else 1e-11
    assert_allclose(found, expected, rtol=0, atol=tolerance * abs(expected).max(initial=0))


@pytest.mark.parametrize("dtype", ["f8", "f4", "c16", "c8", "i4", "u1"])
def test_each_function_gives_numpys_result_without_fetching(client, downloads, dtype):
    square, tall, b = matrix(9, 9, dtype), matrix(12, 9, dtype), matrix(9, 2, dtype)
    definite = square + numpy.diag(numpy.full(9, 155, dtype))
    definite[~numpy.eye(9, dtype=bool)] = 3
    for function, operands, options in [
        (linalg.solve, (square, b), {}),
        (linalg.solve, (square, b[:, 0]), {}),
        (linalg.inv, (square,), {}),
        (linalg.cholesky, (definite,), {}),
        (linalg.cholesky, (definite,), {"upper": True}),
        (linalg.qr, (tall,), {}),
        (linalg.qr, (tall.T,), {"mode": "complete"}),
        (linalg.qr, (tall,), {"mode": "r"}),
        (linalg.eigh, (square,), {}),
        (linalg.eigvalsh, (square,), {"UPLO": "U"}),
        (linalg.svd, (square,), {}),
        (linalg.svd, (tall.T,), {"full_matrices": False}),
        (linalg.svd, (tall,), {"compute_uv": False}),
        (linalg.lstsq, (tall, matrix(12, 3, dtype)), {}),
        (linalg.lstsq, (tall, tall[:, 0] + 1), {"rcond": 0.1}),
        (linalg.lstsq, (tall.T, b), {}),
    ]:
        downloads.clear()
        found = function(*map(client.put, operands), **options)
        assert downloads == ([(1, 1)] if function is linalg.lstsq else [])
        agree(found, function(*operands, **options), function in (linalg.eigh, linalg.svd))


def test_views_results_and_arrays_mix(client):
    a = matrix(400, 400, "f8") + 5000 * numpy.eye(400)
    stored = client.put(a)
    agree(linalg.solve(stored.T[5:, 5:], a[5:, ::-2]), linalg.solve(a.T[5:, 5:], a[5:, ::-2]))
    agree(linalg.solve(a.astype("f4"), b=stored[3]), linalg.solve(a.astype("f4"), a[3]))
    agree(linalg.inv(linalg.cholesky(stored @ stored.T)), linalg.inv(linalg.cholesky(a @ a.T)))
    u, s, vh = linalg.svd(stored[:, :150])
    assert_allclose(u[:, :150] * s @ vh, a[:, :150], atol=1e-9)
    with pytest.warns(RuntimeWarning, match="fetched and sent again"):
        agree(linalg.inv(stored[::-1]), linalg.inv(a[::-1]))


@pytest.mark.parametrize(
    ("function", "values", "words"),
    [
        (linalg.inv, [[1, 2], [2, 4]], "singular"),
        (linalg.cholesky, [[1, 2], [2, 1]], "not positive definite"),
        (linalg.svd, [[1, numpy.nan]], "NaN"),
        (linalg.inv, [[1, 2]], "must be square"),
    ],
)
def test_failures_are_numpys_error(client, function, values, words):
    with pytest.raises(linalg.LinAlgError, match=words) as caught:
        function(client.put(numpy.array(values)))
    assert isinstance(caught.value, gemm_client.NumericalError) == (words != "must be square")


def test_numpy_does_the_rest_on_a_copy(client, start):
    stack = matrix(6, 3, "f8").reshape(2, 3, 3)
    assert_array_equal(linalg.inv(client.put(stack)), linalg.inv(stack), strict=True)
    assert linalg.det(client.put(stack[0])) == linalg.det(stack[0])
    assert numpy.concatenate([client.put(stack), stack]).shape == (4, 3, 3)
    cramped = start("--device-memory", "1MiB").client()
    with pytest.warns(RuntimeWarning, match="NumPy computes it here.*--device-memory"):
        assert_array_equal(linalg.inv(cramped.put(2 * numpy.eye(400))), numpy.eye(400) / 2)


def test_a_result_has_the_methods_of_an_array(client):
    x = linalg.inv(client.put(numpy.diag([1.0, 2, 4])))
    assert (x.sum(), x.trace(), x.max(axis=0).tolist()) == (1.75, 1.75, [1, 0.5, 0.25])
    assert (x.nbytes, x.real[1, 1], x.flat[4], x.astype("f4").dtype) == (72, 0.5, 0.5, "f4")
    copy = x.copy()
    copy[0, 0] = 9
    for change in (lambda: x.fill(0), lambda: x.sort(), lambda: x.__setitem__(0, 1)):
        with pytest.raises((AttributeError, TypeError), match=r"numpy\.asarray"):
            change()
    with pytest.raises(ValueError, match="read-only"):
        x.real[0, 0] = 9
    assert x[0, 0] == 1
    assert not hasattr(x, "nonsense")


def test_lists_and_masks_as_indices_fetch_it(client):
    values, vectors = linalg.eigh(client.put(numpy.diag([1.0, 2, 4])))
    assert_array_equal(values[values > 1], [2.0, 4], strict=True)
    assert_array_equal(abs(vectors[:, numpy.argsort(values)[::-1]]), numpy.eye(3)[:, ::-1])
    assert_array_equal(values[client.put(numpy.array([2, 0]))], [4, 1])


def test_other_libraries_still_take_it_for_an_array(client):
    xarray, lazy = pytest.importorskip("xarray"), pytest.importorskip("dask.array")
    x = numpy.arange(4.0)
    assert type(xarray.DataArray(client.put(x)).data) is numpy.ndarray
    mixed = numpy.where(lazy.from_array(x) > 1, client.put(x), 0)
    assert_array_equal(mixed.compute(scheduler="sync"), [0, 0, 2, 3])
    assert numpy.concatenate([lazy.from_array(x), client.put(x)]).shape == (8,)
