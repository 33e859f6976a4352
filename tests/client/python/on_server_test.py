"""NumPy's and SciPy's functions that leave a stored matrix where it is, and those that do not."""

import math
import warnings

import ml_dtypes
import numpy
import pytest
import scipy.linalg
import scipy.sparse.linalg
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, basic_indices
from numpy.testing import assert_allclose, assert_array_equal

from gemm_client import StoredMatrix

REAL = numpy.arange(24.0).reshape(4, 6) % 7
COMPLEX = REAL + 1j * REAL[::-1]
CUBE = numpy.arange(36.0).reshape(2, 6, 3)


CALLS = [
    "numpy.dot(w, w.T)",
    "numpy.dot(REAL.T, w)",
    "numpy.dot(w, REAL[0].tolist())",
    "numpy.dot(w[0], w[1])",
    "numpy.dot(w, 2)",
    "numpy.dot(w.astype('c8'), 2.0)",
    "numpy.dot(w, CUBE)",
    "numpy.dot(CUBE[:, :, :2], w.reshape(3, 2, 4))",
    "w.dot(w.conj().T)",
    "w.conj().T @ w",
    "w.conj() @ w[0]",
    "w[0].conj() @ w.T",
    "w.conj().conj()",
    "w.conj() * 2",
    "w.conj()[[2, 0]]",
    "w.conj().astype('c8')",
    "w.conj().T.ravel()",
    "numpy.conj(w)",
    "numpy.vstack([w.conj(), w])",
    "numpy.vdot(w, w[:, :])",
    "numpy.vdot(COMPLEX, w)",
    "numpy.inner(w, w)",
    "numpy.inner(w, CUBE.swapaxes(1, 2))",
    "numpy.outer(w[0], w)",
    "numpy.tensordot(w, w)",
    "numpy.tensordot(w, CUBE, (1, 1))",
    "numpy.tensordot(w[0], w, 0)",
    "numpy.tensordot(w.reshape(4, 2, 3), CUBE, ([2, -2], [2, 0]))",
    "numpy.linalg.multi_dot([w.T, w, REAL.T, REAL[:, 0]])",
    "numpy.linalg.multi_dot([w[0], w.T, w[:, 1]])",
    "numpy.linalg.matrix_power(w[:, :4], 5)",
    "numpy.linalg.matrix_power(w[:, :4], 0)",
    "numpy.einsum('ij,kj', w, w)",
    "numpy.einsum('ij, ij ->', w, REAL)",
    "numpy.einsum('ij,ij->j', w, w)",
    "numpy.einsum('bji,kbj->ikb', CUBE, w.reshape(2, 2, 6), optimize=True)",
    "numpy.einsum('ji', w)",
    "numpy.einsum('i,j', w[0], w[:, 0])",
    "w.T.reshape(-1, order='A')",
    "numpy.transpose(w)",
    "numpy.transpose(w.reshape(2, 3, 4), (1, -1, 0))",
    "w.reshape(2, 3, 4).transpose(2, 0, 1)",
    "numpy.swapaxes(w, 0, -1)",
    "numpy.moveaxis(w.reshape(2, 3, 4), 0, 2)",
    "numpy.squeeze(w[None, :, :1])",
    "w[None, :, :1].squeeze(-1)",
    "w[:1, :1].squeeze()",
    "numpy.expand_dims(w.T, (0, 2))",
    "numpy.atleast_2d(w[0])",
    "numpy.reshape(w, (3, -1))",
    "w.T.reshape(8, 3)",
    "w[:, ::2].reshape(2, 6)",
    "w[:3, 1::2].reshape(-1)",
    "w.reshape((8, 3), order='F')",
    "numpy.ravel(w)",
    "numpy.diagonal(w, 1)",
    "numpy.diag(w, -2)",
    "w.reshape(2, 3, 4).diagonal(-1, 2, 0)",
    "w.diagonal(9)",
]
if hasattr(numpy, "matrix_transpose"):
    CALLS += ["numpy.matrix_transpose(w)", "numpy.astype(w, 'c8')", "numpy.linalg.matmul(w, w.T)"]
    CALLS += ["numpy.linalg.outer(w[0], w[1])", "numpy.vecdot(w, w[0])", "numpy.vecdot(w[0], w[1])"]
if hasattr(numpy, "matvec"):
    CALLS += ["numpy.matvec(w, w[:2])", "numpy.vecmat(w[0], CUBE)", "numpy.vecmat(COMPLEX, w.T)"]


@pytest.mark.parametrize("array", [REAL, COMPLEX], ids=["real", "complex"])
@pytest.mark.parametrize("call", CALLS)
def test_it_gives_numpys_result_and_fetches_only_numbers(client, downloads, array, call):
    found, expected = (eval(call, globals() | {"w": w}) for w in (client.put(array), array))
    assert all(math.prod(shape) == 1 for shape in downloads)
    assert isinstance(found, StoredMatrix) == (expected.ndim > 0)
    assert_array_equal(numpy.asarray(found), expected, strict=True)


def test_only_the_diagonal_or_the_result_is_fetched(client, downloads):
    w, out = client.put(REAL), numpy.empty((4, 4))
    assert numpy.trace(w, 1) == w.trace(1) == REAL.trace(1)
    assert numpy.dot(w, w.T, out) is out
    assert_array_equal(out, REAL @ REAL.T)
    assert (numpy.shape(w), numpy.result_type(w, "f4"), numpy.iscomplexobj(w)) == ((4, 6), "f8", 0)
    assert [math.prod(shape) for shape in downloads] == [4, 4, 16]


def test_a_conjugate_is_read_as_one_everywhere(client):
    square = COMPLEX[:, :4] + 9 * numpy.eye(4)
    w, expected = client.put(square).conj(), square.conj()
    assert_array_equal(client.matmul(square, square, c=w), square @ square + expected)
    assert_array_equal(client.matmul(square, square, bias=w[0]), square @ square + expected[0])
    assert_allclose(numpy.linalg.inv(w), numpy.linalg.inv(expected), rtol=1e-12)
    assert_array_equal(client.put(w, "conjugate"), expected)
    assert_array_equal(client.append("conjugate", w)[4:], expected)
    with pytest.warns(RuntimeWarning, match="strides"):
        assert_array_equal(w[::-1] @ square, expected[::-1] @ square)
    infinite = client.put([complex(numpy.inf, 1)]).conj()
    with pytest.warns(RuntimeWarning, match="infinities"):
        assert client.put(infinite)[0] == infinite[0] == complex(numpy.inf, -1)


@pytest.mark.parametrize("form", ["ij->i", "ii,ij->j", "...j,kj", "ij,jk,kl", "ij,kl->ik"])
def test_other_forms_of_einsum_are_numpys(client, form):
    square, count = REAL[:, :4], form.count(",") + 1
    found = numpy.einsum(form, *[client.put(square)] * count)
    assert_array_equal(found, numpy.einsum(form, *[square] * count), strict=True)


@settings(max_examples=400, derandomize=True, database=None, deadline=None)
@given(array_shapes(max_dims=4, max_side=6), st.data())
def test_reshape_is_a_view_exactly_where_numpys_is(client, shape, data):
    array = numpy.arange(numpy.prod(shape), dtype="f4").reshape(shape)
    key = data.draw(basic_indices(shape, min_dims=1))
    axes = data.draw(st.permutations(range(array[key].ndim)))
    view, stored = array[key].transpose(axes), client.put(array)[key].transpose(axes)
    divisors = [n for n in range(1, view.size + 1) if view.size % n == 0] or [1]
    new = (data.draw(st.sampled_from(divisors)), 1, -1)
    expected = view.reshape(new)
    if view.size == 0 or numpy.shares_memory(expected, array):
        assert_array_equal(stored.reshape(new, copy=False), expected)
        return
    with pytest.raises(ValueError, match="copy is False"):
        stored.reshape(new, copy=False)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "the matrix is fetched.*strides")
        assert_array_equal(stored.reshape(new), expected)


def test_mistakes_are_named(client):
    w = client.put(REAL)
    for call, message in [
        (lambda: w.reshape(5, -1), "cannot reshape"),
        (lambda: w.transpose(0, 0), "repeated axis"),
        (lambda: w.squeeze(0), "cannot select an axis"),
        (lambda: numpy.dot(w, w), "must match"),
        (lambda: numpy.dot(w, w.T, out=numpy.empty((4, 4), "f4")), "out is float32"),
        (lambda: numpy.tensordot(w, w.T), "must be equal"),
        (lambda: numpy.tensordot(w, w, (2, 0)), "out of bounds"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    extended = REAL.T.astype(numpy.longdouble)
    assert_array_equal(numpy.dot(w, client.submit(REAL.T, REAL)), REAL @ REAL.T @ REAL)
    assert_array_equal(numpy.dot(w, extended), REAL @ extended, strict=True)


def test_a_matrix_knows_its_name_and_size(client):
    w = client.put(REAL, "w", dtype=ml_dtypes.bfloat16)
    assert (w.name, w[:].name, w.T.T.name, client.matrix("w").name) == ("w",) * 4
    assert (w.T.name, w[1:].name, (w * 2).name) == (None,) * 3
    assert (w.nbytes, w[0].nbytes, w.itemsize) == (48, 12, 2)
    assert repr(w) == "StoredMatrix(name='w', shape=(4, 6), dtype=bfloat16)"


@pytest.mark.parametrize("kind", [float, complex])
def test_scipys_iterative_solvers_do_not_fetch_it(client, downloads, kind):
    random = numpy.random.default_rng(1)
    a = random.normal(size=(60, 40)) + (1j * random.normal(size=(60, 40)) if kind is complex else 0)
    gram, b = a.conj().T @ a + 40 * numpy.eye(40), random.normal(size=40)
    stored, stored_gram = client.put(a), client.put(gram)
    for view, array in ((stored, a), (stored.T, a.T)):
        u, values, vh = scipy.sparse.linalg.svds(view, k=3, random_state=0)
        assert_allclose(sorted(values), numpy.linalg.svd(a, compute_uv=False)[2::-1], rtol=1e-10)
        assert_allclose(array @ vh.conj().T, u * values, atol=1e-10)
    values, _ = scipy.sparse.linalg.eigsh(stored_gram, k=3, v0=b)
    assert_allclose(sorted(values), numpy.linalg.eigvalsh(gram)[-3:], rtol=1e-10)
    x, status = scipy.sparse.linalg.cg(stored_gram, b)
    assert status == 0
    assert numpy.linalg.norm(gram @ x - b) <= 1e-5 * numpy.linalg.norm(b)
    assert downloads == []


def test_a_large_download_warns_once_at_the_programs_line(client):
    limit = client.put(numpy.ones((2048, 4096)))
    large = client.put(numpy.ones((2049, 4096)))
    for call in [
        lambda: large + large,
        lambda: limit + limit,
        lambda: large.sum(),
        lambda: numpy.sum(large),
        lambda: numpy.einsum("ij->i", large),
        lambda: numpy.linalg.norm(large),
        lambda: scipy.linalg.norm(large),
        lambda: large[[0], [0]],
        lambda: large.real,
        lambda: numpy.zeros(large.shape).__setitem__(..., large),
    ]:
        with pytest.warns(RuntimeWarning, match=r"fetches \d+ MiB.*fetch\(\)") as caught:
            call()
        assert [warning.filename for warning in caught] == [__file__]
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert limit.sum() == limit.size
        assert large.fetch().shape == numpy.asarray(large).shape == large.shape
