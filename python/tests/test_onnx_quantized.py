"""Quantized operators in the ONNX Runtime provider, against the runtime alone."""

from collections import Counter
from functools import partial

import numpy as np
import onnxruntime as ort
import pytest
from onnx import TensorProto
from onnx.helper import make_node
from onnx_support import alone, check, fused_operators, model_of, options, serialized, unoptimized

import ranvier.onnx

RANDOM = np.random.default_rng(0)
ms_node = partial(make_node, domain="com.microsoft")
both_types = pytest.mark.parametrize("dtype", [np.uint8, np.int8])


def floats(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def integers(dtype, *shape):
    return RANDOM.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape, dtype)


def weights(*shape):
    """Of 7 bits, since the runtime's sums of larger ones saturate on CPUs without VNNI."""
    return integers(np.int8, *shape) // 2


def scales(*shape):
    return RANDOM.uniform(0.005, 0.01, shape).astype(np.float32)


def parameters(dtype, **given):
    """For each name, the constants `names` and `namez`: that scale, and a zero point."""
    result = {}
    for place, (name, scale) in enumerate(given.items()):
        result[f"{name}s"] = np.array(scale, np.float32)
        result[f"{name}z"] = np.array(np.iinfo(dtype).min + 117 + 5 * place, dtype)
    return result


def triple(*names):
    return [name + suffix for name in names for suffix in ("", "s", "z")]


def dequantize(name, like=None, **attributes):
    inputs = [name, *triple(like or name)[1:]]
    return make_node("DequantizeLinear", inputs, [f"{name}f"], **attributes)


def quantize(name, like=None):
    return make_node("QuantizeLinear", [f"{name}r", *triple(like or name)[1:]], [name])


def check_bytes(nodes, inputs, constants):
    """All runs in Ranvier, and the output `y` differs in no more than a few roundings."""
    model = serialized(model_of(nodes, inputs, ["y"], constants))
    report = ranvier.onnx.explain(model, inputs, options())
    assert not report.left, str(report)
    (ours,) = ranvier.onnx.session(model, options()).run(None, inputs)
    (theirs,) = alone(model, inputs)
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
    assert len(np.unique(theirs)) > min(theirs.size / 4, 20)
    difference = np.abs(ours.astype(int) - theirs)
    assert difference.max() <= 1
    assert difference.mean() < 0.01
    return [node.operator for node in report.nodes if node.operator != "cast"]


@both_types
@pytest.mark.parametrize("groups", [1, 2, 8])
def test_qlinear_conv(dtype, groups):
    constants = parameters(dtype, x=0.021, y=0.037) | {
        "w": weights(8, 8 // groups, 3, 3),
        "ws": scales(8),
        "wz": np.zeros(8, np.int8),
        "b": RANDOM.integers(-5000, 5000, 8, np.int32),
    }
    inputs = [*triple("x", "w"), "ys", "yz", "b"]
    node = make_node("QLinearConv", inputs, ["y"], group=groups, pads=[1, 0, 2, 1], strides=[1, 2])
    fused = check_bytes([node], {"x": integers(dtype, 2, 8, 9, 10)}, constants)
    assert fused == ["quantized_conv2d+quantize"]


@both_types
@pytest.mark.parametrize("batch", [(), (3,)])
def test_qlinear_matmul(dtype, batch):
    constants = parameters(dtype, x=0.021, y=0.037) | parameters(np.int8, w=0.007)
    inputs = {"x": integers(dtype, 2, 3, 9, 20), "w": weights(*batch, 20, 17)}
    if not batch:
        constants |= {"w": inputs.pop("w"), "ws": scales(17), "wz": np.zeros(17, np.int8)}
    node = make_node("QLinearMatMul", [*triple("x", "w"), "ys", "yz"], ["y"])
    assert check_bytes([node], inputs, constants) == ["quantized_matmul+quantize"]


@pytest.mark.parametrize("transposed", [0, 1])
def test_qgemm(transposed):
    constants = parameters(np.uint8, x=0.021, y=0.027) | {
        "w": weights(20, 20),
        "ws": scales(20),
        "wz": np.zeros(20, np.int8),
        "b": RANDOM.integers(-5000, 5000, 20, np.int32),
    }
    x = {"x": integers(np.uint8, 20, 20)}
    gemm = partial(ms_node, "QGemm", outputs=["y"], alpha=0.7, transA=transposed, transB=transposed)
    inputs = [*triple("x", "w"), "b"]
    assert check_bytes([gemm([*inputs, "ys", "yz"])], x, constants) == ["quantized_matmul+quantize"]
    check(model_of([gemm(inputs)], x, ["y"], constants), x)


@pytest.mark.parametrize("depth", [30, 40000])
def test_integer_matmul_is_exact(depth):
    x = {"x": integers(np.uint8, 3, depth)}
    constants = {"w": weights(depth, 5), "xz": np.array(7, np.uint8), "wz": weights(5)}
    check(
        model_of([make_node("MatMulInteger", ["x", "w", "xz", "wz"], ["y"])], x, ["y"], constants),
        x,
    )


def test_integer_conv_is_exact():
    x = {"x": integers(np.uint8, 2, 4, 7, 6), "xz": np.array(77, np.uint8)}
    constants = {"w": integers(np.uint8, 6, 2, 3, 2), "wz": np.array(100, np.uint8)}
    node = make_node("ConvInteger", ["x", "w", "xz", "wz"], ["y"], pads=[1, 1, 1, 1], group=2)
    check(model_of([node], x, ["y"], constants), x)


def test_dynamic_products_share_their_input_and_take_in_their_scales():
    x = {"x": floats(2, 5, 24)}
    constants = {
        "w": weights(24, 16),
        "ws": scales(16),
        "wz": np.zeros(16, np.int8),
        "b": floats(16),
    }
    nodes = [
        make_node("DynamicQuantizeLinear", ["x"], triple("q")),
        make_node("MatMulInteger", ["q", "w", "qz", "wz"], ["sums"]),
        make_node("Cast", ["sums"], ["wide"], to=TensorProto.FLOAT),
        make_node("Mul", ["qs", "ws"], ["scale"]),
        make_node("Mul", ["wide", "scale"], ["scaled"]),
        make_node("Add", ["b", "scaled"], ["spelled"]),
        ms_node("MatMulIntegerToFloat", ["q", "w2", "qs", "ws", "qz", "wz", "b"], ["half_fused"]),
        ms_node("DynamicQuantizeMatMul", ["x", "w3", "ws", "wz"], ["fused"]),
    ]
    constants |= {"w2": weights(24, 16), "w3": weights(24, 16)}
    model = model_of(nodes, x, ["spelled", "half_fused", "fused", "qs", "qz"], constants)
    check(model, x, {"x": 0 * x["x"]}, {"x": abs(x["x"])})
    counts = Counter(fused_operators(model, x))
    assert counts - Counter(cast=2) == {"quantize_dynamic": 1, "quantized_matmul": 3}


@both_types
@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "scale"),
    [
        ("QLinearAdd", triple("x", "b"), {}, 0.037),
        ("QLinearAdd", triple("row", "x"), {}, 0.037),
        ("QLinearMul", triple("x", "row"), {}, 0.037),
        ("QLinearSigmoid", triple("x"), {}, 0.0081),
        ("QLinearLeakyRelu", triple("x"), {"alpha": 0.3}, 0.023),
        ("QLinearSoftmax", triple("x"), {"axis": 1, "opset": 13}, 1 / 256),
        ("QLinearSoftmax", triple("x"), {"axis": 3, "opset": 11}, 1 / 256),
        ("QLinearWhere", ["mask", *triple("x", "b")], {}, 0.023),
        ("QLinearGlobalAveragePool", triple("x"), {}, 0.0031),
        ("QLinearAveragePool", triple("x"), {"kernel_shape": [3, 3], "pads": [1] * 4}, 0.0131),
        (
            "QLinearAveragePool",
            triple("x"),
            {"kernel_shape": [3, 3], "pads": [1] * 4, "count_include_pad": 1},
            0.0131,
        ),
    ],
)
def test_qlinear_operators(dtype, op, inputs, attributes, scale):
    shape = (2, 8, 6, 7)
    arrays = {
        "x": integers(dtype, *shape),
        "b": integers(dtype, *shape),
        "row": integers(dtype, 7),
        "mask": floats(*shape) > 0,
    }
    constants = parameters(dtype, x=0.02113, b=0.01371, row=0.01717, y=scale)
    node = ms_node(op, [*inputs, "ys", "yz"], ["y"], **attributes)
    check_bytes([node], {name: arrays[name] for name in inputs if name in arrays}, constants)


@both_types
def test_qlinear_concat_requantizes_only_what_differs(dtype):
    inputs = {"x": integers(dtype, 2, 3, 40), "b": integers(dtype, 2, 5, 40)}
    node = ms_node("QLinearConcat", ["xs", "xz", *triple("x", "b")], ["y"], axis=1)
    fused = check_bytes([node], inputs, parameters(dtype, x=0.02113, b=0.01371))
    assert fused == ["elementwise+dequantize+quantize"]


MOVES = [
    ("Transpose", {"perm": [0, 2, 3, 1]}, []),
    ("Flatten", {}, []),
    ("MaxPool", {"kernel_shape": [3, 2], "pads": [1, 0, 1, 1]}, []),
    ("DepthToSpace", {"blocksize": 2}, []),
    ("Pad", {}, [np.array([0, 0, 1, 2, 0, 0, 2, 1])]),
    ("Slice", {}, [np.array([1]), np.array([5]), np.array([2])]),
    ("Gather", {"axis": 1}, [np.array([[3, -1], [0, 0]])]),
    ("Resize", {}, [np.zeros(0, np.float32), np.array([1, 1, 2, 3], np.float32)]),
    ("Tile", {}, [np.array([1, 2, 1, 2])]),
]


@both_types
@pytest.mark.parametrize("qdq", [False, True])
@pytest.mark.parametrize(("op", "attributes", "extra"), MOVES, ids=[each[0] for each in MOVES])
def test_moves_stay_in_8_bits(dtype, qdq, op, attributes, extra):
    constants = {f"c{place}": each for place, each in enumerate(extra)}
    nodes = [
        make_node(op, ["xf" if qdq else "x", *constants], ["yr" if qdq else "y"], **attributes)
    ]
    if qdq:
        nodes = [dequantize("x"), *nodes, quantize("y", like="x")]
        constants |= parameters(dtype, x=0.021)
    x = {"x": integers(dtype, 2, 8, 6, 7)}
    model = model_of(nodes, x, ["y"], constants)
    check(model, x)
    assert not any("quantize" in each for each in fused_operators(model, x))


@both_types
def test_other_operators_on_bytes(dtype):
    x = {"x": integers(dtype, 2, 3, 4, 5)}
    constants = {
        "low": np.array(20, dtype),
        "high": np.array(90, dtype),
        "factors": np.array([1, 1, 2, 2], np.float32),
        "pads": np.array([0, 0, 1, 0, 0, 0, 0, 2]),
    }
    nodes = [
        make_node("Clip", ["x", "low", "high"], ["clipped"]),
        make_node("Resize", ["x", "", "factors"], ["resized"]),
        make_node("Pad", ["x", "pads", "high"], ["padded"]),
        make_node("Split", ["x"], ["left", "right"], num_outputs=2),
        make_node("Concat", ["x", "clipped"], ["joined"], axis=1),
        make_node("Cast", ["x"], ["wide"], to=TensorProto.INT32),
        make_node("ArgMax", ["x"], ["places"], axis=3),
    ]
    check(model_of(nodes, x, [name for node in nodes for name in node.output], constants), x)


@both_types
def test_weights_alone_stay_integers(dtype):
    x = {"ids": np.array([[3, 0, 9]])}
    constants = parameters(dtype, table=0.02) | {
        "table": integers(dtype, 10, 40),
        "w": integers(dtype, 40, 24),
        "ws": scales(24),
        "wz": np.zeros(24, dtype),
    }
    nodes = [
        dequantize("table"),
        dequantize("w"),
        make_node("Gather", ["tablef", "ids"], ["rows"]),
        make_node("Tanh", ["rows"], ["hidden"]),
        make_node("MatMul", ["hidden", "wf"], ["y"]),
    ]
    model = serialized(model_of(nodes, x, ["y"], constants))
    # The runtime's optimizer would round the activations.
    (expected,) = ort.InferenceSession(model, unoptimized()).run(None, x)
    (ours,) = ranvier.onnx.session(model, options()).run(None, x)
    np.testing.assert_allclose(ours, expected, atol=1e-5 * abs(expected).max())
    assert fused_operators(model, x) == [
        "index_select",
        "elementwise+dequantize+tanh",
        "weight_only_linear",
    ]


def test_a_unit_goes_whole_to_the_runtime_or_to_a_partition():
    constants = parameters(np.uint8, x=0.021, a=0.037, b=0.011, y=0.02)
    constants |= {"w": weights(20, 20), "ws": scales(), "wz": np.array(0, np.int8)}
    constants |= {"v": weights(20, 20)}
    nodes = [
        *(
            dequantize("x"),
            dequantize("w"),
            make_node("MatMul", ["xf", "wf"], ["ar"]),
            quantize("a"),
        ),
        *(dequantize("a"), make_node("Atan", ["af"], ["br"]), quantize("b")),
        *(dequantize("b"), dequantize("v", like="w"), make_node("MatMul", ["bf", "vf"], ["y"])),
    ]
    x = {"x": integers(np.uint8, 4, 20)}
    model = model_of(nodes, x, ["y"], constants)
    check(model, x, left=["DequantizeLinear", "Atan", "QuantizeLinear"])
    assert sorted(fused_operators(model, x)) == ["quantized_matmul", "quantized_matmul+quantize"]


def test_a_product_with_weights_in_blocks_is_left_to_the_runtime():
    x = {"x": floats(3, 64)}
    nodes = [
        make_node("DequantizeLinear", ["w", "s"], ["wf"], axis=0, block_size=32),
        make_node("MatMul", ["x", "wf"], ["y"]),
    ]
    model = model_of(nodes, x, ["y"], {"w": weights(64, 8), "s": scales(2, 8)})
    check(model, x, left=["DequantizeLinear", "MatMul"])
