"""Client.matmul against numpy.matmul."""

import ctypes
import os

import ml_dtypes
import numpy
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from strategies import DTYPES, arrays, factors, same, seeded


@seeded
@given(factors())
def test_any_shapes_strides_and_types(client, operands):
    found = client.matmul(*operands)
    same(found, numpy.matmul(*operands))
    assert found.flags.c_contiguous
    assert found.flags.writeable or found.ndim == 0


@seeded
@given(factors(), st.data())
def test_any_output(client, operands, data):
    expected = numpy.matmul(*operands)
    dtype = data.draw(st.sampled_from([expected.dtype, expected.dtype, numpy.dtype("D")]))
    out = data.draw(arrays(expected.shape, dtype, writable=True))
    whole = out.base
    before = whole.copy()
    assert client.matmul(*operands, out=out) is out
    assert_array_equal(out, expected.astype(dtype))
    after = whole.copy()
    whole[...] = before
    out[...] = expected
    assert_array_equal(after, whole)  # Nothing between its elements has changed.


@pytest.mark.filterwarnings("ignore:.*fetched and sent again")
@seeded
@given(factors(), st.sampled_from(DTYPES), st.data())
def test_operands_and_results_on_the_server(client, operands, next_type, data):
    expected = numpy.matmul(*operands)
    stored = [client.put(x) if data.draw(st.booleans()) else x for x in operands]
    if data.draw(st.booleans()):
        kept = client.matmul(*stored, keep=True)
    else:
        same(client.submit(*stored).result(), expected)
        kept = client.submit(*stored, keep=True).result()
    assert (kept.shape, kept.dtype) == (expected.shape, expected.dtype)
    same(numpy.asarray(kept), numpy.asarray(expected))
    if expected.ndim:
        # The identity, so that a floating-point result does not depend on the order of the sum.
        eye = numpy.eye(expected.shape[-1], dtype=next_type)
        same(client.matmul(kept, eye), expected @ eye)


@seeded
@given(factors([numpy.dtype(code) for code in "ilfd"]), st.data())
def test_alpha_beta_c_bias_and_relu(client, operands, data):
    product = numpy.matmul(*operands)
    some = product.shape[data.draw(st.integers(0, product.ndim)) :]
    c = data.draw(arrays(tuple(data.draw(st.sampled_from([n, n, 1])) for n in some), product.dtype))
    bias = data.draw(arrays(product.shape[-1:], product.dtype))
    with numpy.errstate(over="ignore"):
        expected = numpy.maximum(2 * product - 3 * c + bias, 0)
    same(client.matmul(*operands, alpha=2, beta=-3, c=c, bias=bias, activation="relu"), expected)


@pytest.mark.parametrize("over_tcp", [False, True])
def test_large_operands_on_each_transport(start, over_tcp):
    client = start(address="127.0.0.1:0" if over_tcp else None).client()
    random = numpy.random.default_rng(1)
    a, b = random.standard_normal((2, 900, 1100))
    found = client.matmul(a[::-1], b.T)
    client.close()
    assert_allclose(found, a[::-1] @ b.T, rtol=0, atol=1e-11)


def test_partly_broadcast_batches_are_not_repeated(start):
    client = start("--host-memory", "16MiB").client()
    a, b = numpy.ones((200, 1, 1, 1000)), numpy.ones((1, 200, 1000, 1))  # Repeated: 640 MB.
    same(client.matmul(a, b), numpy.full((200, 200, 1, 1), 1000.0))


def test_known_answers(client):
    same(client.matmul([[1, 2], [3, 4]], numpy.array([[5], [6]])[::-1]), numpy.array([[16], [38]]))
    same(client.matmul(*numpy.ones((2, 4096), "f2")), numpy.float16(4096))
    same(client.matmul(*numpy.ones((2, 256), bool)), numpy.True_)
    a, b = numpy.full(3, 127, "i1"), numpy.full(3, -128, "i1")
    same(client.matmul(a, b), numpy.int8(-128))
    same(client.matmul(a, b, dtype="int32"), numpy.int32(-48768))
    same(client.matmul([2.0], [3.0], c=numpy.nan, beta=0), numpy.float64(6))
    same(client.matmul([2**62 + 1], [1], alpha=-1), numpy.int64(-(2**62) - 1))
    same(client.matmul(*numpy.ones((2, 3), numpy.longlong)), numpy.int64(3))
    same(client.matmul([1j], [1j], alpha=2j), numpy.complex128(-2j))
    same(client.matmul([1 + 2**-30], [1.0], dtype="f4", out_dtype="f8"), numpy.float64(1))
    same(client.matmul(numpy.array([2**63], "u8"), [0.5]), numpy.float64(2**62))
    assert client.matmul([1.0], [1.0], activation="gelu") == pytest.approx(0.841192, abs=1e-6)


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_python_number_is_added_as_numpy_adds_it(client, dtype):
    x = numpy.eye(2, dtype=dtype)
    for number in (True, 3, 0.5, 2j):
        same(client.matmul(x, x, c=number), x @ x + number)
        same(client.matmul(x[0], x[0], bias=number), x[0] @ x[0] + number)


def test_a_python_number_is_rounded_only_with_the_sum(client):
    zero = numpy.zeros(1, ml_dtypes.bfloat16)
    same(client.matmul(zero, zero, c=0.1), ml_dtypes.bfloat16(0.1))
    same(client.matmul(zero, zero, c=0.1, out_dtype="f4"), numpy.float32(0.1))
    same(client.matmul(zero, zero, c=numpy.float64(0.1)), numpy.float64(0.1))


@pytest.mark.skipif("GEMM_TEST_HUGE" not in os.environ, reason="takes 30 GiB; set GEMM_TEST_HUGE=1")
def test_a_huge_count_of_true_does_not_wrap_to_false(start):
    client = start("--host-memory", "16GiB").client()
    ones = numpy.ones(2**32, bool)
    same(client.matmul(ones[None], ones), numpy.array([True]))
    same(client.matmul(ones, ones[:, None]), numpy.array([True]))


def test_fields_of_a_record_and_unaligned_arrays(client):
    records = numpy.zeros((3, 3), [("tag", "u1"), ("value", "f8")])
    records["value"] = values = numpy.arange(9.0).reshape(3, 3)
    unaligned = numpy.frombuffer(b"\0" + values.tobytes(), "f8", offset=1).reshape(3, 3)
    client.matmul(records["value"], unaligned, out=records["value"])
    assert_array_equal(records["value"], values @ values)
    assert not records["tag"].any()


def test_one_array_as_both_operands_and_the_output(client):
    for x in (numpy.ones((1024, 1024), "f4"), client.empty((1024, 1024), "f4")):
        x[...] = 1
        client.matmul(x, x, out=x)
        assert (x == 1024).all()


def test_an_output_with_a_larger_batch(client):
    same(client.matmul([[2.0]], [[3.0]], (numpy.empty((2, 1, 1)),)), numpy.full((2, 1, 1), 6.0))


def test_empty_is_shared_with_the_daemon(start):
    daemon = start()
    client = daemon.client()
    a, out = client.empty((512, 512), "float32"), client.empty((512, 512), "float32")
    a[...] = 1

    def shared_bytes():
        return daemon.info()["shared_memory"]["used_bytes"]

    assert shared_bytes() == 2 * a.nbytes
    client.matmul(a.T, a, out=out)
    assert shared_bytes() == 2 * a.nbytes  # Nothing was staged.
    assert (out == 512).all()
    assert client.empty(0).shape == (0,)
    assert client.empty(3, bool).dtype == bool


class Tensor:
    """A DLPack producer of any element type, as PyTorch is."""

    def __init__(self, array, code=None, device=1):
        self.array, self.code, self.device = array, code, device

    def __dlpack_device__(self):
        return self.device, 0

    def __dlpack__(self, stream=None):
        if self.code is None:
            return self.array.__dlpack__()
        capsule = self.array.view(f"u{self.array.itemsize}").__dlpack__()
        pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
            ("PyCapsule_GetPointer", ctypes.pythonapi)
        )
        ctypes.c_uint8.from_address(pointer(capsule, b"dltensor") + 20).value = self.code
        return capsule


@pytest.mark.parametrize(
    ("dtype", "code", "result"),
    [
        (ml_dtypes.bfloat16, 4, ml_dtypes.bfloat16),
        (ml_dtypes.float8_e4m3fn, 10, ml_dtypes.bfloat16),
        (ml_dtypes.float8_e5m2, 12, ml_dtypes.bfloat16),
        *((dtype, None, dtype) for dtype in "?hefD"),
    ],
)
def test_dlpack_and_ml_dtypes(client, dtype, code, result):
    values = numpy.arange(24).reshape(4, 6) % 5
    a = values.astype(dtype)
    expected = (values[::-1, ::2].T @ values).astype(result)
    same(client.matmul(Tensor(a[::-1, ::2].T, code), Tensor(a, code)), expected)
    same(client.matmul(a[::-1, ::2].T, a), expected)
    same(numpy.asarray(client.put(Tensor(a, code))), a)


def test_narrow_factors_with_a_wide_sum(client):
    ones = numpy.ones(257, ml_dtypes.bfloat16)
    same(client.matmul(ones, ones, out_dtype="f4"), numpy.float32(257))
    same(client.matmul(ones, ones, c=numpy.float32(0.5)), numpy.float32(257.5))


M = numpy.ones((4, 3))
I8 = numpy.ones((2, 2), "i1")


@pytest.mark.parametrize(
    ("a", "b", "options", "error", "words"),
    [
        (M, M, {}, ValueError, r"\(4, 3\).*3 columns must match b's 4 rows.*a or b transposed"),
        (2.0, M, {}, ValueError, "needs a dimension"),
        (numpy.ones((2, 1, 1)), numpy.ones((3, 1, 1)), {}, ValueError, "cannot be broadcast"),
        (numpy.ma.array(M, mask=M), M.T, {}, TypeError, "a is a masked array"),
        (["1"], [1], {}, TypeError, "the type of a is <U1"),
        (M, M.T.astype("g"), {}, TypeError, "the type of b"),
        (Tensor(M, device=2), M.T, {}, TypeError, "not in the CPU's memory"),
        (Tensor(I8, 11), I8, {}, TypeError, "DLPack's type 11"),
        (M, M.T, {"c": M}, ValueError, r"c has the shape \(4, 3\)"),
        (M, M.T, {"bias": M[0]}, ValueError, r"must have \(4,\)"),
        (M, M.T, {"beta": 2}, ValueError, "no C"),
        (M, M.T, {"alpha": "2"}, TypeError, "alpha must be a number"),
        (M, M.T, {"alpha": 1j}, ValueError, "imaginary"),
        ([1], [1], {"alpha": 0.5}, ValueError, "exact integer"),
        ([1], [1], {"alpha": 2**63}, ValueError, "exact integer"),
        (M, M.T, {"activation": "tanh"}, ValueError, "'relu', 'gelu'"),
        (M, M.T, {"timeout": float("nan")}, ValueError, "0 or more"),
        (M, M.T, {"alfa": 1}, TypeError, "'alfa'"),
        (M, M.T, {"dtype": int}, TypeError, "same_kind"),
        (M, M.T, {"out": numpy.empty((4, 4), int)}, TypeError, "same_kind"),
        (M, M.T, {"out": numpy.empty(16)}, ValueError, r"out has the shape \(16,\)"),
        (M, M.T, {"out": numpy.broadcast_to(0.0, (4, 4))}, ValueError, "read-only"),
        (M, M.T, {"out": numpy.empty((4, 4)), "keep": True}, TypeError, "not both"),
        (M, M.T, {"keep": ""}, ValueError, "cannot be empty"),
        (I8, I8, {"activation": "relu"}, TypeError, "dtype='int32'"),
        (I8, I8, {"keep": "d"}, TypeError, "cannot have a name"),
        ([True], [True], {"alpha": 2}, TypeError, "alpha or beta"),
    ],
)
def test_mistakes_are_named(client, a, b, options, error, words):
    with pytest.raises(error, match=words):
        client.matmul(a, b, **options)
