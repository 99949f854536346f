"""Integer weights: the call, the layer, torch.compile and the ONNX provider."""

import itertools

import compile_support
import numpy as np
import onnx_support
import pytest
import torch
import torch.nn.functional as F
from compile_support import fresh_dynamo  # noqa: F401
from onnx.helper import make_node
from onnxruntime.quantization import matmul_nbits_quantizer as nbits
from support import assert_product

import ranvier as rv

COLUMNS = 21


def packed(integers, bits):
    if bits == 8:
        return integers
    even = F.pad(integers, (0, integers.shape[1] % 2))
    return even[:, ::2] | even[:, 1::2] << 4


def quantized(depth, bits, group_size, zeros, dtype=torch.float32, signed=False):
    """Return the weight, scales and zero points, and what they stand for in float64."""
    groups = -(-depth // group_size) if group_size else 1
    low = -128 if signed else 0

    def integers(count):
        kind = torch.int8 if signed else torch.uint8
        return torch.randint(low, low + 2**bits, (COLUMNS, count), dtype=kind)

    def spread(values):
        return values.double().repeat_interleave(group_size or depth, 1)[:, :depth]

    weight, scales = integers(depth), torch.randn(COLUMNS, groups).to(dtype) / 2**bits
    points = {
        None: torch.full_like(scales, low + 2 ** (bits - 1)),
        "integers": integers(groups),
        "floats": (torch.rand(COLUMNS, groups) * 2**bits).to(dtype),
    }[zeros]
    given = None if zeros is None else points if zeros == "floats" else packed(points, bits)
    return (packed(weight, bits), scales, given), (weight - spread(points)) * spread(scales)


@pytest.mark.parametrize("zeros", [None, "integers", "floats"])
@pytest.mark.parametrize(("bits", "signed"), [(4, False), (8, False), (8, True)])
def test_against_float64(bits, signed, zeros):
    sizes = [((333,), 16), ((2, 3, 256), 32), ((40, 200), 128), ((5, 77), 0)]
    for (shape, group_size), dtype in itertools.product(
        sizes, [torch.float32, torch.bfloat16, torch.float16]
    ):
        parts, weight = quantized(shape[-1], bits, group_size, zeros, dtype, signed)
        x, bias = torch.randn(shape).to(dtype), torch.randn(COLUMNS).to(dtype)
        options = {"bits": bits, "group_size": group_size}
        for candidate in ("dots", "tiled", "reference"):
            y = rv.weight_only_linear(x, *parts, bias, **options, candidate=candidate)
            assert y.dtype == dtype
            assert_product(y, F.linear, x, weight, bias)
        assert_product(rv.WeightOnlyLinear(*parts, bias, **options)(x), F.linear, x, weight, bias)


def test_numpy_and_fused_steps():
    (weight, scales, _), real = quantized(64, 8, 0, None, signed=True)
    x, residual = torch.randn(3, 64), torch.randn(3, COLUMNS)
    expected = (F.linear(x.double(), real) + residual).relu().float()
    arrays = [each.numpy() for each in (x, weight, scales[:, 0])]
    layer = rv.WeightOnlyLinear(*arrays[1:], residual=True, activation="relu")
    for y in (
        rv.weight_only_linear(*arrays, residual=residual, activation="relu"),
        layer(arrays[0], residual=residual),
    ):
        np.testing.assert_allclose(y, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"bits": 3}, ValueError, "bits is 3"),
        ({"group_size": 24}, ValueError, "group_size is 24"),
        ({"group_size": 16}, ValueError, r"scales has the shape .* for 4 groups"),
        ({"bits": 8}, ValueError, "64 features take 64 bytes"),
        ({"weight": torch.ones(COLUMNS, 32)}, TypeError, "weight has the type float32"),
        ({"weight": torch.ones(COLUMNS, 32, dtype=torch.int8)}, TypeError, "uint8 for 4 bits"),
        ({"zero_points": torch.ones(COLUMNS, 2, dtype=torch.uint8)}, ValueError, "zero_points has"),
        ({"zero_points": torch.ones(COLUMNS, 1, dtype=torch.int8)}, TypeError, "zero_points has"),
        ({"bias": torch.ones(2)}, ValueError, "bias has the shape"),
        ({"input": torch.ones(())}, ValueError, "input has no dimensions"),
    ],
)
def test_bad_arguments(change, error, message):
    (weight, scales, _), _ = quantized(64, 4, 32, None)
    good = {"input": torch.ones(64), "weight": weight, "scales": scales}
    with pytest.raises(error, match=f"weight_only_linear: .*{message}"):
        rv.weight_only_linear(**good | {"bits": 4, "group_size": 32} | change)


def test_casts_of_8_bit_types_follow_pytorch():
    small = [torch.int8, torch.uint8]
    others = [torch.float32, torch.bfloat16, torch.float16, torch.int64, torch.bool]
    numbers = torch.arange(-300, 300) * 1.3
    for one, other in itertools.product(small, small + others):
        for source, target in ((one, other), (other, one)):
            x = numbers.to(source)
            assert torch.equal(rv.cast(x, target), x.to(target)), (source, target)
    assert rv.cast(np.array([-1, 5], np.int8), np.uint8).tolist() == [255, 5]


@pytest.mark.parametrize("freeze", [False, True])
def test_compiled_int8_matmul(freeze):
    weight = torch.nn.Parameter(torch.randint(-128, 128, (24, 64), dtype=torch.int8), False)
    scales = torch.rand(24) / 100

    def model(x):
        return torch.ops.aten._weight_int8pack_mm(x, weight, scales).relu()

    ran = compile_support.check(model, torch.randn(3, 64), options={"freeze": freeze})
    assert ran == ["weight_only_linear"]


def test_other_uses_of_int8_stay_with_pytorch():
    x = torch.randint(-128, 128, (4, 8), dtype=torch.int8)
    compile_support.check(lambda x: ((x + 100) * x, x > 3, x.float().relu()), x, whole=False)


def two_layers(rows):
    random = np.random.default_rng(0)
    shapes = {"first": (80, 50), "bias": (50,), "second": (50, 9)}
    constants = {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    nodes = [
        make_node("MatMul", ["x", "first"], ["a"], "one"),
        make_node("Add", ["a", "bias"], ["b"]),
        make_node("Relu", ["b"], ["c"]),
        make_node("MatMul", ["c", "second"], ["y"], "two"),
    ]
    feeds = [{"x": random.standard_normal((2, count, 80), np.float32)} for count in rows]
    return onnx_support.model_of(nodes, feeds[0], ["y"], constants, dynamic=True), feeds


@pytest.mark.parametrize(
    ("bits", "block_size", "symmetric"),
    [(4, 32, True), (4, 16, False), (4, 128, False), (8, 32, True), (8, 64, False)],
)
def test_models_from_the_runtimes_quantizer(bits, block_size, symmetric):
    model, feeds = two_layers([1, 30])
    quantizer = nbits.MatMulNBitsQuantizer(
        model, bits=bits, block_size=block_size, is_symmetric=symmetric
    )
    quantizer.process()
    onnx_support.check(quantizer.model.model, *feeds)
    ran = onnx_support.fused_operators(quantizer.model.model, feeds[0])
    assert ran == ["weight_only_linear+add+relu", "weight_only_linear"]


def one_node(names, constants, **attributes):
    x = {"x": torch.randn(3, 64).numpy()}
    sizes = {"K": 64, "N": COLUMNS, "bits": 4, "block_size": 32} | attributes
    nodes = [
        make_node("MatMulNBits", ["x", *names], ["p"], domain="com.microsoft", **sizes),
        make_node("MatMul", ["p", "last"], ["y"]),
    ]
    constants = constants | {"last": torch.randn(COLUMNS, 3)}
    arrays = {name: each.numpy() for name, each in constants.items()}
    return onnx_support.model_of(nodes, x, ["y"], arrays), x


def test_onnx_float_zero_points_flat_scales_and_a_bias():
    (weight, scales, zeros), _ = quantized(64, 4, 32, "floats")
    constants = {"w": weight.view(COLUMNS, 2, 16), "s": scales.flatten(), "z": zeros}
    constants["b"] = torch.randn(COLUMNS)
    onnx_support.check(*one_node(["w", "s", "z", "", "b"], constants))


def test_onnx_nodes_that_ranvier_lacks_are_left_to_the_runtime():
    (weight, scales, _), _ = quantized(64, 4, 32, None)
    left = ["com.microsoft.MatMulNBits"]
    constants = {"w": weight.view(COLUMNS, 2, 16), "s": scales}
    groups = {"g": torch.arange(64, dtype=torch.int32) % 2}
    onnx_support.check(*one_node(["w", "s", "", "g"], constants | groups), left=left)
    constants["w"] = constants["w"][..., :8].contiguous()
    onnx_support.check(*one_node(["w", "s"], constants, bits=2), left=left)


def test_onnx_bytes_reach_no_other_operator():
    x = {"x": np.arange(200, 206, dtype=np.uint8)}
    model = onnx_support.model_of([make_node("Add", ["x", "x"], ["y"])], x, ["y"])
    onnx_support.check(model, x, left=["Add"], partitions="all")
