"""Scales, and the activations that have a closed form."""

import math

import ml_dtypes
import numpy
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from gemm_client import _host
from strategies import DTYPES, arrays, factors, same, seeded

A = numpy.array([[100, -100, 3], [127, 127, -128]], "int8")
B = numpy.array([[127, 1], [-128, 2], [5, 3]], "int8")
SUMS = A.astype("int64") @ B
ROWS, COLS = numpy.array([0.5, 4], "float32"), numpy.array([0.25, -2], "float32")
SCALED = (SUMS * ROWS[:, None] * COLS).astype("float32")


@st.composite
def scaled(draw, scale_types):
    """Factors, scales of any shape that fits, and what those multiply a @ b by."""
    a, b = draw(factors())
    batch = numpy.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    m, n = a.shape[-2] if a.ndim > 1 else 1, b.shape[-1] if b.ndim > 1 else 1
    as_result = (..., slice(None) if a.ndim > 1 else 0, slice(None) if b.ndim > 1 else 0)
    scales, multipliers = {}, []
    for role in draw(st.sampled_from([["scale_a"], ["scale_b"], ["scale_a", "scale_b"]])):
        full = (*batch, m, 1) if role == "scale_a" else (*batch, 1, n)
        kept = full[draw(st.integers(0, len(batch))) :]
        shape = tuple(draw(st.sampled_from([extent, extent, 1])) for extent in kept)
        scale = draw(arrays(shape, numpy.dtype(draw(st.sampled_from(scale_types)))))
        multipliers.append(scale[as_result])
        if scale.ndim == 2 and draw(st.booleans()):
            scale = scale[:, 0] if role == "scale_a" else scale[0]
        scales[role] = scale
    return a, b, scales, multipliers


@pytest.mark.filterwarnings("ignore:.*fetched and sent again")
@seeded
@given(scaled("efd"), st.sampled_from(["plain", "stored", "named"]))
def test_floating_scales_of_any_shape_on_factors_of_any_type(client, case, way):
    a, b, scales, multipliers = case
    dtype = numpy.result_type(a, b)
    if dtype.kind in "biu":
        a, b = (x if x.dtype.kind == "b" else (x % 100).astype(x.dtype) for x in (a, b))
        dtype = numpy.result_type(dtype, "float32")
    expected = math.prod(multipliers, start=a.astype(complex) @ b.astype(complex))
    if way == "stored":
        a, b, scales = client.put(a), client.put(b), {k: client.put(x) for k, x in scales.items()}
    found = client.matmul(a, b, keep=way == "named" and "scaled", **scales)
    expected = expected if dtype.kind == "c" else expected.real
    same(numpy.asarray(found), numpy.asarray(expected, dtype))


@seeded
@given(scaled([dtype for dtype in DTYPES if dtype.kind in "biu"]))
def test_integer_scales_promote_and_wrap_as_numpy_does(client, case):
    a, b, scales, multipliers = case
    dtype = numpy.result_type(a, b)
    if dtype.kind in "biu":
        dtype = numpy.result_type(a, b, *multipliers)
    if dtype.kind == "f" and a.dtype.kind in "iu" and b.dtype.kind in "iu":
        a, b = ((x % 100).astype(x.dtype) for x in (a, b))  # So that the sums are exact.
    expected = numpy.asarray(a.astype(dtype) @ b.astype(dtype))
    with numpy.errstate(over="ignore"):
        for multiplier in multipliers:
            expected = expected * multiplier.astype(dtype)
    same(numpy.asarray(client.matmul(a, b, **scales)), numpy.asarray(expected))


@pytest.mark.parametrize(
    "make", [float, numpy.float64, numpy.float16, ml_dtypes.bfloat16, numpy.array, lambda x: [x]]
)
def test_one_number_in_any_form(client, make):
    same(client.matmul(A, B, scale_a=make(0.5), scale_b=make(2.0)), SUMS.astype("float32"))
    halves = numpy.ones((2, 2), "float16")
    same(client.matmul(halves, halves, scale_b=make(0.5)), halves)


def test_a_python_integer_is_like_alpha(client):
    same(client.matmul(A, B, scale_a=3), (A @ B) * 3)
    same(client.matmul(A, B, scale_a=3, dtype="int32"), (SUMS * 3).astype("int32"))
    same(client.matmul(A, B, scale_a=3, scale_b=0.5), (SUMS * 1.5).astype("float32"))
    with pytest.raises(TypeError, match=r"bool cannot have .* a scale"):
        client.matmul(A > 0, B > 0, scale_a=2)


def test_lists_stored_matrices_and_futures(client):
    same(client.matmul(A, B, scale_a=ROWS.tolist(), scale_b=[COLS.tolist()]), SCALED)
    rows = client.submit(numpy.eye(2, dtype="float32"), ROWS, keep=True)
    future = client.submit(client.put(A), client.put(B), scale_a=rows, scale_b=client.put(COLS))
    same(future.result(), SCALED)
    same(client.matmul(A, B, scale_a=client.submit(ROWS, ROWS)), (SUMS * 16.25).astype("float32"))


def test_tensors(client):
    rows, half = (_host.to_dlpack(numpy.array(x, "bfloat16")) for x in (ROWS, 0.5))
    same(client.matmul(A, B, scale_a=rows, scale_b=COLS), SCALED)
    same(client.matmul(A, B, scale_a=half), (SUMS / 2).astype("float32"))


@pytest.mark.parametrize("options", [{"dtype": "int32"}, {"out_dtype": "float64"}])
def test_a_float64_result_keeps_every_bit_of_scaled_integer_sums(client, options):
    a = numpy.full((1, 4097), 127, "int8")
    same(client.matmul(a, a.T, scale_a=1.0, **options), numpy.array([[66080513.0]]))
    same(client.matmul(a, a.T, scale_a=1e-50, **options), numpy.array([[66080513 * 1e-50]]))
    same(client.matmul(0 * a, a.T, scale_a=1.0, c=0.1, **options), numpy.array([[0.1]]))


def test_scaled_integers_take_all_that_floats_do(client):
    scales = {"scale_a": ROWS, "scale_b": COLS}
    found = client.matmul(A, B, alpha=0.5, c=0.25, bias=COLS, activation="relu", **scales)
    same(found, numpy.maximum(SCALED / 2 + 0.25 + COLS, 0))
    same(client.matmul(A, B, bias=[0.1, 0.2], **scales), SCALED + numpy.array([0.1, 0.2]))
    same(client.matmul(A, B, out_dtype="bfloat16", **scales), SCALED.astype("bfloat16"))
    same(client.matmul(A, B, dtype="int8", **scales), SCALED)
    same(client.matmul(A, B, dtype="int32", **scales), SCALED.astype("float64"))
    same(client.matmul(A, B, out=numpy.empty((2, 2), "float32"), **scales), SCALED)


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "uint32", "uint64", "int16", "int32"])
def test_scaled_integers_keep_their_values_and_never_wrap(client, dtype):
    most = numpy.iinfo(dtype).max
    a = numpy.full((1, 2), most, dtype)
    expected = numpy.array([[float(most) ** 2]], numpy.result_type(dtype, "float32"))
    same(client.matmul(a, a.T, scale_b=0.5), expected)


def test_a_kept_result_that_has_wrapped_is_scaled_as_numpy_has_it(client):
    eye = numpy.eye(2, dtype="int8")
    with pytest.warns(RuntimeWarning, match="fetched"):
        found = client.matmul(client.matmul(A, B, keep=True), eye, scale_a=1.0)
    same(found, (A @ B).astype("float32"))


def test_a_scale_may_lie_in_the_output(client):
    out = numpy.tile(COLS, (2, 1))
    same(client.matmul(A, B, out=out, scale_a=ROWS, scale_b=out[0]), SCALED)


@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.parametrize("inputs", ["float16", "bfloat16"])
@pytest.mark.parametrize("weights", ["int8", "float8_e4m3fn", "float8_e5m2"])
def test_quantized_weights_multiply_half_precision_inputs(client, weights, inputs, stored):
    random = numpy.random.default_rng(1)
    x = random.normal(size=(2, 5, 64)).astype(inputs)
    w = random.uniform(-127, 127, (48, 64)).astype(weights)
    scale = random.uniform(0.001, 0.01, (48, 1)).astype("float32")
    exact_x, exact_w = x.astype("float64"), w.astype("float64") * scale
    if stored:
        w, scale = client.put(w), client.put(scale)
    found = client.matmul(x, w.T, scale_b=scale.T)
    assert found.dtype == inputs
    expected = exact_x @ exact_w.T
    bound = 67 * 2.0**-23 * (abs(exact_x) @ abs(exact_w.T))
    bound += float(ml_dtypes.finfo(inputs).eps) / 2 * (abs(expected) + bound)
    assert (abs(found.astype("float64") - expected) <= bound).all()


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"scale_a": [1.0, 2, 3]}, ValueError, r"scale_a has the shape \(3,\).*row of a.*\(2,\)"),
        ({"scale_a": ROWS[None]}, ValueError, r"scale_a has the shape \(1, 2\).*\(2, 1\)"),
        ({"scale_b": COLS[:, None]}, ValueError, r"scale_b has the shape \(2, 1\).*\(1, 2\)"),
        ({"scale_b": numpy.ones((3, 1, 2))}, ValueError, r"scale_b has the shape \(3, 1, 2\)"),
        ({"scale_a": 1j}, TypeError, "scale_a is complex128, but must be real"),
        ({"scale_b": "2"}, TypeError, "the type of scale_b"),
        ({"scale_a": 1e-30, "scale_b": 1e-30}, ValueError, r"scale_a \* scale_b .* range of f32"),
        ({"scale_a": 0.5, "out_dtype": "int32"}, TypeError, "float32 to int32"),
        ({"scale_a": 0.5, "dtype": "uint8"}, TypeError, "dtype must hold int8"),
        ({"scale_a": 2, "dtype": "int32", "activation": "silu"}, ValueError, "silu .* integers"),
    ],
)
def test_refusals(client, options, error, words):
    with pytest.raises(error, match=words):
        client.matmul(A, B, **options)


ACTIVATIONS = {
    "silu": lambda x: x / (1 + numpy.exp(-x)),
    "gelu_erf": lambda x: x * numpy.vectorize(math.erfc)(-x / math.sqrt(2)) / 2,
}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations_match_their_formulas(client, name, dtype):
    x, one = numpy.linspace(-12, 12, 2001, dtype=dtype), numpy.ones(1, dtype)
    found = client.matmul(x[:, None], one, activation=name)
    expected = ACTIVATIONS[name](x.astype("float64"))
    # An error in erfc's argument grows by x ** 2.
    roundings = 8 + (2 * x**2 if name == "gelu_erf" else 0)
    assert (abs(found - expected) <= roundings * numpy.finfo(dtype).eps * abs(expected)).all()
    limits = numpy.array([[-math.inf], [math.inf], [math.nan]], dtype)
    same(client.matmul(limits, one, activation=name), numpy.array([0, math.inf, math.nan], dtype))


def test_gelu_erf_is_the_erf_form(client):
    x = numpy.linspace(-3, 3, 61)
    expected = [value * (1 + math.erf(value / math.sqrt(2))) / 2 for value in x]
    assert_allclose(client.matmul(x[:, None], [1.0], activation="gelu_erf"), expected, atol=1e-15)
