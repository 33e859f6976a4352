"""Arrays of any shape, strides and type, for Hypothesis."""

import numpy
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes
from numpy.testing import assert_array_equal

DTYPES = [numpy.dtype(code) for code in "?bBhHiIlLefdFD"]
seeded = settings(
    max_examples=600,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
shapes = st.one_of(
    mutually_broadcastable_shapes(
        signature=numpy.matmul.signature, min_side=least, max_side=4, max_dims=3
    )
    for least in (0, 1, 2)
)


def same(found, expected):
    assert type(found) is type(expected)
    assert_array_equal(found, expected, strict=True)


@st.composite
def arrays(draw, shape, dtype, whole_range=False, writable=False):
    """Integers, in a view of any strides. Small ones make floating-point sums exact."""
    random = numpy.random.default_rng(draw(st.integers(0, 2**32)))
    order = draw(st.permutations(range(len(shape))))
    steps = [draw(st.sampled_from([1, 1, 1, 1, 2, -1, -3])) for _ in shape]
    room = [shape[axis] * abs(steps[axis]) + draw(st.integers(0, 1)) for axis in order]
    if whole_range and dtype.kind in "iu":
        limits = numpy.iinfo(dtype)
        base = random.integers(limits.min, limits.max, room, dtype, endpoint=True)
    else:
        values = random.integers(
            0 if dtype.kind in "bu" else -3, 2 if dtype.kind == "b" else 4, room
        )
        base = values + 1j * random.integers(-3, 4, room) if dtype.kind == "c" else values
    base = numpy.array(base, dtype.newbyteorder() if draw(st.integers(0, 9)) == 9 else dtype)
    view = base.transpose(numpy.argsort(order).tolist())
    view = view[(*(slice(None, None, step) for step in steps), ...)][(*map(slice, shape), ...)]
    if shape and not writable and draw(st.integers(0, 5)) == 5:
        axis = draw(st.integers(0, len(shape) - 1))
        view = numpy.broadcast_to(view[(slice(None),) * axis + (slice(1),)], shape)
    return view


@st.composite
def factors(draw, dtypes=DTYPES):
    types = draw(st.sampled_from(dtypes)), draw(st.sampled_from(dtypes))
    types = types if draw(st.booleans()) else (types[0],) * 2
    wraps = numpy.result_type(*types).kind in "iu"
    return [
        draw(arrays(*pair, wraps)) for pair in zip(draw(shapes).input_shapes, types, strict=True)
    ]
