import itertools

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from support import arrays, assert_within, float64

import ranvier as rv

BINARY = [
    *[(name, {}) for name in ("add", "sub", "mul", "div", "remainder", "fmod", "pow")],
    *[(name, {}) for name in ("minimum", "maximum", "eq", "ne", "lt", "le", "gt", "ge")],
    *[(name, {}) for name in ("logical_and", "logical_or", "logical_xor")],
    ("sub", {"alpha": -2}),
    ("div", {"rounding_mode": "trunc"}),
    ("div", {"rounding_mode": "floor"}),
]
every_binary = pytest.mark.parametrize(("name", "options"), BINARY, ids=map(str, BINARY))

SIZES = torch.tensor([0, 1e-42, 1e-20, 0.1, 0.5, 1, 2, 3, 7.25, 1e7, 3e9, 1e30, torch.inf])
SPECIAL = torch.cat([SIZES, -SIZES, torch.tensor([torch.nan])])
TYPES = [torch.bool, torch.int64, torch.bfloat16, torch.float16, torch.float32]


def assert_same(actual, expected, rtol=0):
    torch.testing.assert_close(
        actual, expected, rtol=rtol, atol=1e-38 if rtol else 0, equal_nan=True
    )


def small_numbers(dtype, shape):
    """Eighths from 1 to 5, which bfloat16 holds exactly."""
    return (torch.randint(8, 40, shape) / 8).to(dtype)


@pytest.mark.usefixtures("isa")
@every_binary
def test_floats_and_special_values(name, options):
    values = torch.cat([SPECIAL, torch.randn(40), torch.randn(20) * 1000])
    x, y = values[:, None], values
    actual = getattr(rv, name)(x, y, **options)
    if options.get("rounding_mode"):
        # These jump where the quotient is whole, so only float32 can say on which side it is.
        expected = torch.stack([torch.div(x, each, **options)[:, 0] for each in y], 1)
        overflows = x.isfinite() & (y != 0) & (x / y).isinf()  # PyTorch's own loops disagree there.
        assert_same(actual[~overflows], expected[~overflows])
        return
    expected = getattr(torch, name)(float64(x), float64(y), **options).to(actual.dtype)
    assert_same(actual, expected, 2e-5 if name == "pow" else 0)
    if name in ("add", "sub", "mul", "div", "fmod", "pow"):
        assert torch.equal(actual.signbit()[expected == 0], expected.signbit()[expected == 0])


@pytest.mark.usefixtures("isa")
@every_binary
def test_integers_over_their_whole_range(name, options):
    values = torch.randint(-(2**63) + 1, 2**63 - 1, (64,)) >> torch.arange(64)
    values = torch.cat([values[values != 0], torch.tensor([1, -1, 2**63 - 1])])
    x, y = values[:, None], values
    assert_same(getattr(rv, name)(x, y, **options), getattr(torch, name)(x, y, **options))


@every_binary
def test_types_are_promoted_as_in_pytorch(name, options):
    tensors = [small_numbers(dtype, shape) for dtype in TYPES for shape in [(), (5,)]]
    numbers = [] if name in ("minimum", "maximum") or "logical" in name else [True, 3, 2.5]
    for x, y in itertools.product(tensors, tensors + numbers):
        if x.shape == () and x.dtype.itemsize == 2 and isinstance(y, float):
            continue  # The result stays float32, as the manual says.
        try:
            expected = getattr(torch, name)(x, y, **options)
        except (RuntimeError, NotImplementedError):
            with pytest.raises(TypeError, match=f"{name}: .*bool"):
                getattr(rv, name)(x, y, **options)
            continue
        if name == "pow" and expected.dtype == torch.bool:
            continue  # PyTorch allows this only for a Python bool.
        rtol = {torch.bfloat16: 2**-7, torch.float16: 2**-10, torch.float32: 1e-6}
        assert_same(getattr(rv, name)(x, y, **options), expected, rtol.get(expected.dtype, 0))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_narrow_float_is_compared_with_the_nearest_of_its_type(dtype):
    x = torch.tensor([0.1, 0.2, 2048]).to(dtype)
    for other in (0.1, torch.tensor([0, 0, 2049])):
        for name in ("eq", "gt", "fmod"):
            assert_same(getattr(rv, name)(x, other), getattr(torch, name)(x, other))


@st.composite
def broadcasts(draw, count):
    shape = draw(st.lists(st.sampled_from([0, 1, 2, 3, 3, 5, 7, 18]), max_size=4))
    shapes = [
        [draw(st.sampled_from([size, size, 1])) for size in shape[draw(st.integers(0, 1)) :]]
        for _ in range(count)
    ]
    return [draw(arrays(each)) for each in shapes]


@pytest.mark.usefixtures("isa")
@given(data=st.data(), inputs=broadcasts(3))
def test_any_strides_with_fused_steps(data, inputs):
    x, y, z = map(float64, inputs)
    expected = torch.where(x > 0, y, z)
    out = data.draw(arrays(list(expected.shape)))
    assert_within(rv.where(rv.gt(inputs[0], 0), *inputs[1:], out=out), expected, 0)
    actual = rv.sub(out, inputs[0], alpha=0.5, residual=inputs[2], activation="relu", out=out)
    assert_within(actual, (expected - 0.5 * x + z).relu(), 1e-6)
    assert_within(rv.scaled_sum(inputs * 2, [1, 2, 3, 4, 5, 6]), 5 * x + 7 * y + 9 * z, 1e-5)


def test_result_strides_are_pytorchs():
    shape = (2, 3, 4, 5)
    random = np.random.default_rng(0)

    def operand():
        own = [size if random.random() < 0.7 else 1 for size in shape]
        order = random.permutation(4)
        return torch.ones([own[d] for d in order]).permute(*np.argsort(order))

    for _ in range(300):
        x, y = operand(), operand()
        actual, expected = rv.add(x, y), x + y
        moving = [d for d in range(4) if expected.shape[d] > 1]
        assert [actual.stride(d) for d in moving] == [expected.stride(d) for d in moving]


@pytest.mark.usefixtures("isa")
@pytest.mark.parametrize("name", ["isnan", "isinf", "logical_not"])
def test_tests(name):
    for x in (
        SPECIAL,
        SPECIAL.bfloat16(),
        SPECIAL.half(),
        torch.tensor([0, 2**40, -1]),
        SPECIAL > 0,
    ):
        assert_same(getattr(rv, name)(x), getattr(torch, name)(x))


@pytest.mark.usefixtures("isa")
@pytest.mark.parametrize("shape", [(), (9,), (4, 5), (2, 6, 7, 7), (1, 3, 20, 20)])
def test_prelu(shape):
    x = torch.randn(shape)
    for channels in (1, shape[1] if len(shape) > 1 else 1):
        weight = torch.randn(channels)
        assert_same(rv.prelu(x, weight), F.prelu(x, weight))
        if len(shape) == 4:
            assert_same(rv.prelu(rv.reorder(x, "nhwc"), weight), F.prelu(x, weight))


@pytest.mark.parametrize("dtype", TYPES)
def test_where_and_masked_fill(dtype):
    x, mask = small_numbers(dtype, (3, 20)), torch.rand(20) > 0.5
    for value in (0, -2.5, True, torch.tensor(7.0)):
        assert_same(rv.masked_fill(x, mask, value), x.masked_fill(mask, value))
        assert_same(rv.where(mask, value, x), torch.where(mask, value, x))
    assert_same(rv.where(mask, 1, 2.0), torch.where(mask, 1, 2.0))


def test_numbers_and_arrays_for_pow_and_clip():
    x, low, high = torch.randn(3, 20), torch.randn(20), torch.randn(3, 1)
    for bounds in [(low, high), (low, None), (None, high)]:
        assert_same(rv.clip(x, *bounds), x.clip(*bounds))
    assert_same(rv.clip(x, 0, high), x.clip(min=0).clip(max=high))
    assert_same(rv.clip(x, low, np.float64(1)), x.clip(min=low).clip(max=1))
    assert_same(rv.pow(2, x), 2**x, 1e-6)
    assert_same(rv.sub(1, x), 1 - x)
    large = torch.tensor([-3, 2**24 + 1, 2**62 + 1])
    for bounds in [(0, 2**62), (2**24 + 3, None), (None, 0.5)]:
        assert_same(rv.clip(large, *bounds), large.clip(*bounds))


@pytest.mark.parametrize("name", ["neg", "abs", "square", "relu", "floor", "round", "sin", "sqrt"])
def test_activations_of_integers(name):
    x = torch.tensor([-(2**63), -(2**53) - 1, -3, 0, 7, 2**62 + 1])
    expected = getattr(torch, name)(x)
    assert_same(getattr(rv, name)(x), expected, 1e-6 if expected.is_floating_point() else 0)


@pytest.mark.usefixtures("isa")
@pytest.mark.parametrize(("source", "target"), list(itertools.product(TYPES, TYPES)))
def test_cast(source, target):
    x = (torch.randn(2, 5, 9, 9) * 3).to(source).to(memory_format=torch.channels_last)
    assert_same(rv.cast(x, target), x.to(target))
    assert rv.cast(x, target).stride() == x.stride()


X, N = torch.ones(2, 3), torch.arange(3)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (
            lambda: rv.add(X, X.T),
            ValueError,
            r"add: other has the shape \(3, 2\).*\(2, 3\) of input",
        ),
        (lambda: rv.add(1, 2), TypeError, "one must be an array"),
        (lambda: rv.add(X, "1"), TypeError, "other must be an array"),
        (lambda: rv.add(N, 2**63), ValueError, "other does not fit"),
        (lambda: rv.add(N, N, alpha=0.5), ValueError, "alpha is 0.5"),
        (lambda: rv.add(N, N, activation="relu"), TypeError, "result has the type int64"),
        (lambda: rv.add(N, N, out=torch.ones(3)), TypeError, "output has the type float32"),
        (lambda: rv.add(X, X[0], out=X), ValueError, "overlaps other"),
        (lambda: rv.div(N, N, rounding_mode="floor"), ValueError, "div: other holds a 0"),
        (lambda: rv.div(X, X, rounding_mode="up"), ValueError, "rounding_mode.*up"),
        (lambda: rv.fmod(N, 0), ValueError, "fmod: other holds a 0"),
        (lambda: rv.pow(N, -1), ValueError, "exponent is negative"),
        (lambda: rv.where(X, X, X), TypeError, "condition has the type float32"),
        (lambda: rv.masked_fill(N, N > 0, torch.inf), TypeError, "value must be finite"),
        (lambda: rv.masked_fill(X, X > 0, X), TypeError, "value must be a number"),
        (lambda: rv.prelu(X, torch.ones(2)), ValueError, "weight has 2 elements.*3 channels"),
        (lambda: rv.scaled_sum([X, X], [1]), ValueError, "scales has 1 values.*2 tensors"),
        (lambda: rv.scaled_sum([X, N]), TypeError, r"tensors\[1\] has the type int64"),
        (lambda: rv.scaled_sum([]), ValueError, r"tensors\[0\] is missing"),
        (lambda: rv.neg(X > 0), TypeError, "input has the type bool"),
        (lambda: rv.cast(X, np.float64), ValueError, "dtype.*float64"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()
