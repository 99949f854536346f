"""The ways into and out of 8 bits, and the steps on 8-bit arrays."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper
from onnx.reference import ReferenceEvaluator
from support import arrays

import ranvier as rv
from ranvier import Quantization

byte_types = st.sampled_from([np.int8, np.uint8])
shapes = st.lists(st.sampled_from([1, 2, 3, 7, 19, 40]), min_size=1, max_size=3)
rng = np.random.default_rng(0)


def onnx_op(name, *inputs, outputs=1, **attributes):
    names = [f"x{i}" for i in range(len(inputs))]
    node = helper.make_node(name, names, [f"y{i}" for i in range(outputs)], **attributes)
    results = ReferenceEvaluator(node).run(None, dict(zip(names, inputs, strict=True)))
    return results if outputs > 1 else results[0]


def random_bytes(shape, dtype):
    return rng.integers(0, 256, shape, np.uint8).view(dtype)


def parameters(q):
    return np.array(q.scale, np.float32), np.array(q.zero_point, q.dtype)


def quantized(x, q):
    return onnx_op("QuantizeLinear", x, *parameters(q))


def dequantized(x, q):
    return onnx_op("DequantizeLinear", x, *parameters(q))


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)


def channels_last(array):
    return np.moveaxis(np.moveaxis(array, 1, -1).copy(), -1, 1)


@given(st.data(), shapes, byte_types, st.booleans())
def test_quantize_and_dequantize_give_onnx_bits(data, shape, dtype, per_channel):
    x = data.draw(arrays(shape))
    dim = data.draw(st.integers(-len(shape), len(shape) - 1))
    each = (shape[dim],) if per_channel else ()
    scale = np.array(rng.uniform(0.005, 0.05, each), np.float32)
    zero_point = random_bytes(each, dtype)
    expected = onnx_op("QuantizeLinear", x, scale, zero_point, axis=dim)
    assert_same(rv.quantize(x, scale, zero_point, dim), expected)
    out = np.empty(shape[::-1], dtype).T
    assert_same(rv.quantize(x, scale, zero_point, dim, out=out), expected)
    back = onnx_op("DequantizeLinear", expected, scale, zero_point, axis=dim)
    assert_same(rv.dequantize(out, scale, zero_point, dim), back)
    assert_same(rv.dequantize(out, scale, zero_point, dim, out=x), back)


@pytest.mark.parametrize("candidate", ["blocked", "reference"])
@pytest.mark.parametrize("q", [Quantization("uint8", 0.3, 7), Quantization("int8", 0.7, -3)])
def test_ties_go_to_even_and_the_rest_saturates(isa, q, candidate):
    ties = (np.arange(-300, 300, dtype=np.float32) + 0.5) * np.float32(q.scale)
    x = np.concatenate([ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)])
    limits = np.iinfo(q.dtype)
    extremes = np.array([np.nan, -np.nan, -np.inf, -3e38, -5e6, 5e6, 3e38, np.inf], np.float32)
    ends = np.array([limits.min] * 5 + [limits.max] * 3, q.dtype)
    for values, expected in [(x, quantized(x, q)), (extremes, ends)]:
        assert_same(rv.quantize(values, *parameters(q), candidate=candidate), expected)
        steps = [("quantize", q)]
        assert_same(rv.elementwise(values, epilogue=steps, candidate=candidate), expected)


@pytest.mark.parametrize("zero_point", [None, np.array(2**24, np.int32)])
def test_dequantize_takes_int32(zero_point):
    x = np.array([[-(2**31), 2**24 + 1, 5]] * 20, np.int32).T
    scale = np.array([0.1, 0.3, 0.7], np.float32)
    exact = x.astype(np.int64) - (0 if zero_point is None else 2**24)
    assert_same(rv.dequantize(x, scale, zero_point, 0), exact.astype(np.float32) * scale[:, None])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_16_bit_floats_are_divided_in_float32(dtype):
    x, scale = torch.randn(5, 70).to(dtype), (torch.rand(70) / 50 + 0.01).to(dtype)
    values = rv.quantize(x, scale, dtype="int8")
    assert torch.equal(values, (x.float() / scale.float()).round().clamp(-128, 127).to(torch.int8))
    assert torch.equal(rv.dequantize(values, scale), (values * scale.float()).to(dtype))


@given(st.data(), shapes, st.sampled_from([-9, 0, 0, 9]))
def test_dynamic_uint8_gives_onnx_bits(data, shape, shift):
    x = data.draw(arrays(shape))
    x += shift
    whole = onnx_op("DynamicQuantizeLinear", x, outputs=3)
    for actual, expected in zip(rv.quantize_dynamic(x), whole, strict=True):
        assert_same(actual, expected)
    values, scales, zero_points = rv.quantize_dynamic(x, per_row=True)
    row = tuple(data.draw(st.integers(0, size - 1)) for size in shape[:-1])
    expected = onnx_op("DynamicQuantizeLinear", x[row], outputs=3)
    assert_same(values[row], expected[0])
    assert (scales[row], zero_points[row]) == tuple(expected[1:])


@pytest.mark.parametrize("per_row", [False, True])
def test_dynamic_int8_is_symmetric(isa, per_row):
    x = rng.standard_normal((3, 50, 401), np.float32)
    values, scale, zero_point = rv.quantize_dynamic(x, dtype="int8", per_row=per_row)
    assert_same(scale, np.abs(x).max(-1 if per_row else None, keepdims=per_row) / np.float32(127))
    assert_same(values, np.rint(x / scale).astype(np.int8))
    assert not zero_point.any()
    out = tuple(np.ones_like(each) for each in (values, scale, zero_point))
    assert rv.quantize_dynamic(x, dtype="int8", per_row=per_row, out=out) is out
    for actual, expected in zip(out, (values, scale, zero_point), strict=True):
        assert_same(actual, expected)


@pytest.mark.parametrize("candidate", ["blocked", "reference"])
@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_a_row_that_is_not_finite_dequantizes_to_no_number(isa, dtype, candidate):
    x = np.zeros((6, 37), np.float32)
    x[1:, 3] = 1
    x[1:5, 35] = [np.nan, -np.nan, np.inf, -np.inf]
    values, scale, zero_point = rv.quantize_dynamic(
        x, dtype=dtype, per_row=True, candidate=candidate
    )
    last = np.float32(1) / np.iinfo(dtype).max
    assert_same(scale[:, 0], np.array([1, np.nan, np.nan, np.inf, np.inf, last], np.float32))
    assert not zero_point.any()
    back = rv.dequantize(values, scale[:, 0], zero_point[:, 0], 0)
    assert not np.isfinite(back[1:5]).any()
    np.testing.assert_allclose(back[[0, 5]], x[[0, 5]], rtol=1e-6)


def test_an_empty_input_has_a_scale_of_one():
    values, scale, zero_point = rv.quantize_dynamic(np.zeros((0, 3), np.float32))
    assert (values.shape, scale, zero_point) == ((0, 3), 1, 0)


A, B = Quantization("uint8", 0.03, 121), Quantization("int8", 0.02, -7)
OUT = Quantization("int8", 0.04, 3)


@pytest.mark.parametrize("candidate", ["blocked", "registers"])
@pytest.mark.parametrize("other", [(2, 19, 5, 7), (19, 1, 1), (2, 1, 5, 7), ()])
@pytest.mark.parametrize("layout", [np.ascontiguousarray, channels_last])
def test_add_and_mul_give_onnx_bits(isa, candidate, other, layout):
    a, b = layout(random_bytes((2, 19, 5, 7), np.uint8)), random_bytes(other, np.int8)
    b = layout(b) if b.ndim == 4 else b
    for name, function in [("add", np.add), ("mul", np.multiply)]:
        exact = function(dequantized(a, A), dequantized(b, B))
        for clamp, bounds in [
            ([], (-np.inf, np.inf)),
            (["relu"], (0, np.inf)),
            (["relu6"], (0, 6)),
        ]:
            steps = [("dequantize", A), (name, B), *clamp, ("quantize", OUT)]
            actual = rv.elementwise(a, epilogue=steps, operands=[b], candidate=candidate)
            assert_same(actual, quantized(exact.clip(*bounds), OUT))


@pytest.mark.parametrize("candidate", ["blocked", "table"])
def test_an_operand_may_be_the_input_or_only_lie_as_it_does(any_isa, candidate):
    x = random_bytes((9, 300), np.uint8)
    steps = [("dequantize", A), "sigmoid", ("quantize", B), ("dequantize", B), ("mul", A), "add"]
    number = np.array(0.25, np.float32)
    gate = dequantized(quantized(rv.sigmoid(dequantized(x, A)), B), B)
    for operand in [x, random_bytes(x.shape, np.uint8)]:
        expected = quantized(gate * dequantized(operand, A) + number, OUT)
        for out in [None, np.empty(x.shape[::-1], np.int8).T]:
            actual = rv.elementwise(
                x,
                epilogue=[*steps, ("quantize", OUT)],
                operands=[operand, number],
                out=out,
                candidate=candidate,
            )
            assert_same(actual, expected)


def test_bytes_change_in_place():
    a, b = random_bytes(1001, np.uint8), random_bytes(1001, np.uint8)
    steps = [("dequantize", A), ("add", A), ("quantize", A)]
    expected = quantized(dequantized(a, A) + dequantized(b, A), A)
    assert_same(rv.elementwise(a, epilogue=steps, operands=[b], out=b), expected)
    steps = [("dequantize", A), "neg", ("quantize", A)]
    expected = quantized(-dequantized(a, A), A)
    assert_same(rv.elementwise(a, epilogue=steps, out=a), expected)


def whole_numbers(*shape):
    return rng.integers(-3, 4, shape).astype(np.float32)


@pytest.mark.parametrize(
    ("name", "x", "w", "options"),
    [
        ("conv2d", (2, 20, 9, 8), (35, 20, 3, 3), {"padding": 1}),
        ("conv2d", (2, 20, 9, 8), (35, 20, 1, 1), {}),
        ("conv2d", (2, 20, 9, 8), (20, 1, 3, 3), {"groups": 20}),
        ("conv_transpose2d", (2, 20, 5, 6), (20, 7, 4, 4), {"stride": 2}),
        ("linear", (3, 20), (35, 20), {}),
    ],
)
def test_every_float_product_quantizes(name, x, w, options):
    x, w = whole_numbers(*x), whole_numbers(*w)
    sums = getattr(F, name)(torch.from_numpy(x), torch.from_numpy(w), **options).numpy()
    residual = random_bytes(sums.shape, np.int8)
    # The results are whole numbers, which this scale keeps far from every tie.
    whole, coarse = Quantization("int8", 1, 5), Quantization("uint8", 3, 9)
    expected = quantized(np.maximum(sums + dequantized(residual, whole), 0), coarse)
    function = getattr(rv, name)
    options = options | {"epilogue": [("add", whole), "relu", ("quantize", coarse)]}
    for layout in [np.ascontiguousarray, channels_last]:
        options["operands"] = [layout(residual)]
        for candidate, refusal in rv.candidates(function, layout(x), w, **options).items():
            if not refusal:
                assert_same(function(layout(x), w, candidate=candidate, **options), expected)


@pytest.mark.parametrize(
    ("name", "size"), [("layer_norm", (300,)), ("rms_norm", (300,)), ("group_norm", 2)]
)
def test_norms_quantize_their_float_results(name, size):
    x, other = rng.standard_normal((3, 6, 300), np.float32), random_bytes((3, 6, 300), np.int8)
    norm = getattr(rv, name)
    expected = quantized(norm(x, size, candidate="tiled") + dequantized(other, B), OUT)
    assert_same(norm(x, size, epilogue=[("add", B), ("quantize", OUT)], operands=[other]), expected)


def test_bytes_need_their_quantization():
    x = random_bytes(5, np.int8)
    with pytest.raises(TypeError, match="int8, so the epilogue must begin with a dequantize"):
        rv.relu(x)
    with pytest.raises(TypeError, match="dequantize step of that type"):
        rv.elementwise(x, epilogue=[("dequantize", A)])


def test_int32_casts_as_numpy_does(isa):
    x = rng.integers(-(2**31), 2**31, (37, 70), np.int32)
    for dtype in [np.float32, np.int64, np.int8, np.uint8, np.bool_]:
        assert_same(rv.cast(x, dtype), x.astype(dtype))
        assert_same(rv.reorder(x, out=np.empty((70, 37), dtype).T), x.astype(dtype))
        small = (x // 2**20).astype(dtype)
        assert_same(rv.cast(small, np.int32), small.astype(np.int32))
    wide = x.astype(np.int64) * 12345
    assert_same(rv.cast(wide, "int32"), wide.astype(np.int32))


@pytest.mark.parametrize("layout", [np.ascontiguousarray, channels_last])
@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize(
    ("name", "shape", "arguments"),
    [
        ("max_pool2d", (2, 300, 40, 41), (3, 2, 1)),
        ("max_pool1d", (2, 5, 99), (4, 3, 2, 2, True)),
        ("adaptive_max_pool3d", (1, 20, 5, 6, 7), (3,)),
        ("avg_pool2d", (2, 70, 9, 10), (2,)),
        ("avg_pool2d", (1, 70, 90, 91), (3, 2, 1, True, False)),
        ("avg_pool3d", (1, 20, 5, 6, 7), (3, 1, 1)),
        ("adaptive_avg_pool2d", (1, 70, 90, 91), ((7, 64),)),
        ("adaptive_avg_pool2d", (1, 17, 300, 301), (1,)),
    ],
)
def test_pooling_is_exact(name, shape, arguments, dtype, layout):
    x = layout(random_bytes(shape, dtype))
    exact = getattr(F, name)(torch.from_numpy(x).double(), *arguments).numpy()
    function = getattr(rv, name)
    # PyTorch divides twice, which can move a tie by a bit.
    assert_same(function(x, *arguments), np.rint(exact.round(9)).astype(dtype))
    if "avg" in name:
        out = np.empty(exact.shape, np.float32)
        assert_same(function(x, *arguments, out=out), exact.astype(np.float32))


def test_a_long_average_is_not_rounded_onto_a_tie(isa):
    x = np.full((1, 1, 200_001), 201, np.uint8)
    x[..., :100_000] = 202
    assert rv.adaptive_avg_pool1d(x, 1).item() == 201


@pytest.mark.parametrize("dtype", [torch.int8, torch.uint8])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_bytes_move_as_in_pytorch(dtype, layout):
    x = torch.randint(0, 256, (2, 36, 6, 10)).to(dtype).contiguous(memory_format=layout)
    rows = torch.tensor([[3, 0], [35, 3]])
    for call in [
        lambda f, t: t.cat([x, x[:, :5]], 1),
        lambda f, t: f.pad(x, (1, 2, 0, 3), value=121),
        lambda f, t: f.channel_shuffle(x, 3),
        lambda f, t: f.pixel_shuffle(x, 3),
        lambda f, t: f.pixel_unshuffle(x, 2),
        lambda f, t: f.embedding(rows, x[0, :, 0]),
        lambda f, t: t.gather(x[0, :, 0], 0, rows),
    ]:
        assert_same(call(rv, rv).numpy(), call(F, torch).numpy())
    for factor in [2, 1.7]:
        expected = F.interpolate(x.float(), scale_factor=factor).to(dtype)
        assert torch.equal(rv.interpolate(x, scale_factor=factor), expected)
    values, indices = rv.max_pool2d(x, 3, return_indices=True)
    expected = F.max_pool2d(x.float(), 3, return_indices=True)
    assert torch.equal(values, expected[0].to(dtype))
    assert torch.equal(indices, expected[1])


def test_what_would_change_the_bytes_is_refused():
    x = random_bytes((1, 2, 3, 4), np.int8)
    with pytest.raises(TypeError, match=r"tensors\[1\] has the type uint8"):
        rv.cat([x, x.view(np.uint8)])
    with pytest.raises(ValueError, match="128, which int8 cannot hold"):
        rv.pad(x, (1, 1), value=128)
    with pytest.raises(TypeError, match="needs a nearest mode"):
        rv.interpolate(x, scale_factor=2, mode="bilinear")
