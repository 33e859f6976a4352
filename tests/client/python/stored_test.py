import copy
import pickle

import numpy
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, basic_indices
from numpy.testing import assert_allclose, assert_array_equal

from daemons import eventually
from gemm_client import StoredMatrix

VALUES = numpy.arange(30.0).reshape(5, 6)


@settings(max_examples=400, derandomize=True, database=None, deadline=None)
@given(array_shapes(min_dims=0, max_dims=4, min_side=0), st.sampled_from("CF"), st.data())
def test_any_view_is_numpys(client, shape, order, data):
    array = numpy.arange(numpy.prod(shape), dtype="i2").reshape(shape, order=order)
    stored = client.put(array)
    for _ in range(2):
        key = data.draw(basic_indices(array.shape, allow_newaxis=True))
        array, stored = numpy.asarray(array[key]).T, stored[key].T
        assert_array_equal(numpy.asarray(stored), array, strict=True)


def test_products_with_views_from_either_side_stay_on_the_server(client):
    w, x = client.put(VALUES), VALUES[:2, :5]
    for found, expected in [
        (x @ w, x @ VALUES),
        (w.T @ x.T, VALUES.T @ x.T),
        (x.tolist() @ w[:, 2], x @ VALUES[:, 2]),
        (w[::2, 1:4] @ w[1:4, -1], VALUES[::2, 1:4] @ VALUES[1:4, -1]),
        (numpy.matmul(w, w.mT), VALUES @ VALUES.T),
        (numpy.float64(2) * w.T / 4, VALUES.T / 2),
        (numpy.array(2.0) * w / w[0, 4], VALUES / 2),
        (w[:, ::2] * 1j, VALUES[:, ::2] * 1j),
    ]:
        assert isinstance(found, StoredMatrix)
        assert_array_equal(numpy.asarray(found), expected, strict=True)


def test_a_power_iteration_fetches_only_scalars(client, downloads):
    w, q = client.put(VALUES), numpy.ones(6)
    for _ in range(20):
        q = w.T @ (w @ q)
        norm = float(q @ q) ** 0.5
        q /= norm
    assert set(downloads) == {()}
    assert_allclose(norm**0.5, numpy.linalg.norm(VALUES, 2), rtol=1e-13)


def test_what_gemmd_cannot_read_is_fetched_with_a_warning(client):
    with pytest.warns(RuntimeWarning, match="a is fetched.*strides") as caught:
        found = client.put(VALUES)[::-1] @ VALUES.T
    assert caught[0].filename == __file__
    assert_array_equal(found, VALUES[::-1] @ VALUES.T)
    wrapped = client.put(numpy.array([[100]], "i1")) @ numpy.array([[3]], "i1")
    with pytest.warns(RuntimeWarning, match="as int8"):
        assert float(wrapped @ [1.0]) == 44


@pytest.mark.filterwarnings("ignore:(invalid value|divide by zero|overflow) encountered")
def test_scaling_keeps_nan_and_does_not_overflow(client):
    values = numpy.array([numpy.nan, numpy.inf, 1e-310, 2])
    stored = client.put(values)
    assert_array_equal(numpy.asarray(stored * 0), values * 0)
    for divisor in (0, numpy.inf, 1e-310):
        with pytest.warns(RuntimeWarning, match="no usable reciprocal"):
            assert_array_equal(numpy.asarray(stored / divisor), values / divisor)
    for dtype in "?bIefF":
        small = numpy.array([0, 1, 100], dtype)
        assert_array_equal(numpy.asarray(client.put(small) * 3), small * 3, strict=True)
        assert_array_equal(numpy.asarray(client.put(small) / 4), small / 4, strict=True)


def test_a_named_bool_matrix_does_not_wrap(client):
    edges = client.put(numpy.ones((256, 256), bool), "edges")
    assert_array_equal(numpy.asarray(edges @ edges), numpy.ones((256, 256), bool), strict=True)
    assert_array_equal(client.matrix("edges") @ client.matrix("edges"), 256)


def test_other_functions_work_on_a_fetched_copy(client):
    w = client.put(VALUES)
    assert_array_equal(VALUES - w, 0 * VALUES)
    assert_array_equal(numpy.sqrt(w), numpy.sqrt(VALUES))
    assert_array_equal(w == VALUES, True)
    assert_array_equal(-w + w * w - 1, VALUES**2 - VALUES - 1)
    assert w[0] @ w[0] == 55
    assert w[0, 1] > 0
    assert numpy.sum(w, where=client.put(VALUES < 3)) == 3
    assert (1 in w[0], 6 in w[0], f"{w[0, 1]:.2f}") == (True, False, "1.00")
    assert [float(x) for x in w[0]] == list(VALUES[0])
    with pytest.raises(TypeError, match="never changes"):
        numpy.negative(VALUES, out=w)
    with pytest.raises(TypeError, match="never changes"):
        numpy.add.at(w, 0, 1)
    with pytest.raises(TypeError, match="name"):
        pickle.dumps(w)
    for key in ([9], True, 5, (0, 0, 0), 1.0):
        with pytest.raises(IndexError):
            w[key]


def test_names_are_shared_with_other_clients(daemon, client, tmp_path):
    batch = numpy.arange(24.0).reshape(2, 3, 4)
    first = client.put(batch.transpose(0, 2, 1), name="w")
    assert_array_equal(daemon.client().matrix("w"), batch.transpose(0, 2, 1))
    for b in (batch[0, 0], batch[:, None, :, :].transpose(0, 1, 3, 2)):
        client.matmul(batch, b, keep="w")
        assert_array_equal(client.matrix("w"), batch @ b)
        daemon.cli("get", "@w", "-o", tmp_path / "w.npy")
        assert_array_equal(numpy.load(tmp_path / "w.npy"), batch @ b, strict=True)
    for array in (numpy.asfortranarray(VALUES), numpy.asfortranarray(batch), VALUES[0]):
        numpy.save(tmp_path / "w.npy", array)
        daemon.cli("put", tmp_path / "w.npy", "@w")
        assert_array_equal(numpy.asarray(client.matrix("w")), array, strict=True)
    assert (client.delete("w"), client.delete("w")) == (True, False)
    assert_array_equal(first.mT, batch)
    with pytest.raises(KeyError, match="w"):
        client.matrix("w")
    with pytest.raises(ValueError, match="must fit"):
        client.put(numpy.array([2**63], "u8"), "w")


def test_the_daemon_frees_what_python_has_dropped(start):
    daemon = start()
    client = daemon.client()

    def used():
        return daemon.info()["host_memory"]["used_bytes"]

    row = client.put(VALUES)[0]
    unused = client.submit(VALUES, VALUES.T, keep=True)
    fetched = client.submit(VALUES, VALUES.T)
    fetched.result()
    assert used() > 0
    del row, unused
    eventually(lambda: used() == 0)
    assert_array_equal(client.matmul(fetched, VALUES), VALUES @ VALUES.T @ VALUES)


def test_it_is_copied_rounded_and_printed_as_an_array_is(client):
    q = client.put([1.5, 0.25])
    assert copy.copy(q) is copy.deepcopy({"q": q})["q"] is q
    assert (round(q @ q, 2), round(q @ q), f"{q @ q}") == (2.31, 2, "2.3125")
    assert str(q) == "StoredMatrix(shape=(2,), dtype=float64)"
    with pytest.raises(TypeError, match=r"b is sparse; pass its toarray\(\)"):
        q @ scipy.sparse.eye(2)
