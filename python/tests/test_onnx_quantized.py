"""Quantized operators and models in the ONNX Runtime provider, against the runtime alone."""

import warnings
from collections import Counter
from functools import partial
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime as ort
import pytest
import torch
from huggingface_hub import hf_hub_download
from onnx import TensorProto
from onnx.helper import make_node
from onnx_support import alone, check, describe, fused_operators, model_of, options, serialized
from onnxruntime import quantization
from torch import nn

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


def unoptimized():
    return options(graph_optimization_level=ort.GraphOptimizationLevel.ORT_DISABLE_ALL)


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


class RandomModel:
    """Its scales are powers of two and its sums are short, so any order of them gives the same
    bits. Each value has the shape (2, 4, 6, 6)."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.nodes, self.constants = [], {}
        self.grids = [self.grid() for _ in range(2)]
        self.values = [self.rounded("x")]
        for _ in range(10):
            value = self.step(self.values[-1] if self.random.random() < 0.7 else self.any_value())
            while self.random.random() < 0.4:
                value = self.exact_step(value)
            self.values.append(self.rounded(value))

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def any_value(self):
        return self.pick(*self.values)

    def node(self, op, *inputs, **attributes):
        names = []
        for each in inputs:
            names.append(each if isinstance(each, str) else f"c{len(self.constants)}")
            self.constants |= {} if isinstance(each, str) else {names[-1]: np.asarray(each)}
        self.nodes.append(make_node(op, names, [f"v{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def grid(self):
        zero = self.pick(np.uint8(0), np.uint8(117), np.int8(0), np.int8(-9))
        return np.float32(self.pick(1 / 8, 1 / 16, 1 / 32)), zero

    def rounded(self, value):
        grid = self.pick(*self.grids)
        return self.node("DequantizeLinear", self.node("QuantizeLinear", value, *grid), *grid)

    def weights(self, *shape, axis=0):
        scale = (2.0 ** self.random.integers(-5, -3, shape[axis])).astype(np.float32)
        zero = self.pick(0, 1) * self.random.integers(-3, 3, shape[axis], np.int8)
        values = self.random.integers(-9, 9, shape, np.int8)
        return self.node("DequantizeLinear", values, scale, zero, axis=axis)

    def exact_step(self, x):
        node, pads = self.node, np.array([0, 0, 1, 0, 0, 0, -1, 0])
        return self.pick(
            lambda: node("Relu", x),
            lambda: node("Clip", x, np.float32(-1.3125), np.float32(2.25)),
            lambda: node(
                self.pick("Add", "Sub"), *self.pick((x, self.any_value()), (self.any_value(), x))
            ),
            lambda: node("Add", x, self.weights(4, 1, 1)),
            lambda: node(self.pick("Mul", "Div"), x, np.float32(self.pick(2, -0.5))),
            lambda: node("Transpose", x, perm=[0, 1, 3, 2]),
            lambda: node("MaxPool", x, kernel_shape=[3, 3], pads=[1] * 4),
            lambda: node("Pad", x, pads, np.float32(self.pick(0, 0.75))),
            lambda: node("Gather", x, np.array([3, 0, 0, 1]), axis=1),
            lambda: node("Slice", node("Concat", x, self.any_value(), axis=1), [2], [6], [1]),
        )()

    def step(self, x):
        node, weights = self.node, self.weights
        return self.pick(
            lambda: self.exact_step(x),
            lambda: node("Conv", x, weights(4, 4, 3, 3), weights(4), pads=[1] * 4),
            lambda: node("Conv", x, weights(4, 1, 3, 3), group=4, pads=[1] * 4),
            lambda: node("ConvTranspose", x, weights(4, 2, 1, 1, axis=self.pick(0, 1)), group=2),
            lambda: node("MatMul", x, weights(6, 6, axis=1)),
            lambda: node("MatMul", x, node("Transpose", weights(6, 6))),
            lambda: node(self.pick("MatMul", "Mul"), x, self.any_value()),
            lambda: node("Add", self.any_value(), x),
            lambda: node("Mul", x, node("GlobalMaxPool", self.any_value())),
            lambda: node("Mul", x, self.rounded(node("Relu", x))),
            lambda: node(
                "AveragePool",
                x,
                kernel_shape=[2, 2],
                pads=[1, 1, 0, 0],
                count_include_pad=self.pick(0, 1),
            ),
        )()


@pytest.mark.parametrize(
    "seeds", [range(40), pytest.param(range(40, 1000), marks=pytest.mark.slow)]
)
def test_random_models_give_the_bits_of_their_parts(seeds):
    x = {"x": 2 * floats(2, 4, 6, 6)}
    for seed in seeds:
        drawn = RandomModel(seed)
        outputs = sorted({drawn.values[-1], drawn.any_value()})
        model = serialized(model_of(drawn.nodes, x, outputs, drawn.constants))
        expected = ort.InferenceSession(model, unoptimized()).run(None, x)
        ours = ranvier.onnx.session(model, unoptimized()).run(None, x)
        np.testing.assert_array_equal(ours, expected, f"seed {seed}")


def exported(module, x, path):
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module.eval(), (torch.from_numpy(x),), path, input_names=["x"], dynamo=False
        )
    return path


def quantized(source, form, feed, folder, dtype=quantization.QuantType.QUInt8):
    path = folder / f"{form}.onnx"
    settings = {"per_channel": True, "reduce_range": True}
    if form == "dynamic":
        quantization.quantize_dynamic(source, path, **settings)
    else:
        reader = SimpleNamespace(get_next=partial(next, iter([feed]), None))
        quantization.quantize_static(
            source, path, reader, quantization.QuantFormat[form], activation_type=dtype, **settings
        )
    return path


def check_each_rounding(path, feed):
    """Cuts the model at each 8-bit tensor, and gives every part the runtime's values as inputs."""
    model = onnx.load(path)
    graph = model.graph
    rounding = ("QuantizeLinear", "QLinear", "QGemm", "DynamicQuantizeLinear")
    names = [node.output[0] for node in graph.node if node.op_type.startswith(rounding)]
    del graph.output[:]
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    expected = alone(model, feed)
    given = {f"{name}_given": each for name, each in zip(names, expected, strict=True)}
    graph.input.extend(describe(*each) for each in given.items())
    for node in graph.node:
        node.input[:] = [f"{name}_given" if name in names else name for name in node.input]
    results = ranvier.onnx.session(serialized(model), options()).run(None, feed | given)
    for name, ours, theirs in zip(names, results, expected, strict=True):
        difference = np.abs(ours.astype(int) - theirs)
        assert difference.max() <= 1, name
        # The runtime's 8-bit softmax truncates its scale's inverse. The 1 that GELU adds is 127.5
        # steps, so every sum there is a tie.
        if not any(part in name for part in ("Softmax", "intermediate_act_fn/Add")):
            assert difference.sum() <= 1 + difference.size / 100, name


def check_model(source, path, feed):
    """One rounding that falls the other way moves later ones, so the whole result is only held to
    be as near to the float model's as the runtime's is."""
    check_each_rounding(path, feed)
    report = ranvier.onnx.explain(path, feed, options())
    assert (len(report.partitions), report.left) == (1, []), str(report)
    ours = ranvier.onnx.session(path, options()).run(None, feed)[0]
    theirs, exact = alone(path, feed)[0], alone(source, feed)[0]
    assert np.linalg.norm(ours - exact) < 1.2 * np.linalg.norm(theirs - exact)
    return Counter(node.operator for node in report.nodes)


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 16, 3), nn.ReLU(), nn.MaxPool2d(2))
        self.block = nn.Sequential(
            nn.Conv2d(16, 16, 3, padding=1, groups=16), nn.ReLU6(), nn.Conv2d(16, 16, 1)
        )
        self.head = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 50))

    def forward(self, x):
        x = self.stem(x)
        return self.head((self.block(x) + x).relu())


@pytest.mark.parametrize(
    ("form", "dtype"), [("QDQ", "QInt8"), ("QDQ", "QUInt8"), ("QOperator", "QUInt8")]
)
def test_a_residual_network_is_one_node_for_each_product(form, dtype, tmp_path):
    torch.manual_seed(0)
    feed = {"x": floats(4, 3, 12, 12)}
    source = exported(Residual(), feed["x"], tmp_path / "float.onnx")
    path = quantized(source, form, feed, tmp_path, quantization.QuantType[dtype])
    assert check_model(source, path, feed) == {
        "elementwise+quantize": 1,
        "quantized_conv2d+quantize": 2,
        "max_pool2d": 1,
        "quantized_conv2d+quantize+dequantize+add+quantize": 1,
        "adaptive_avg_pool2d": 1,
        "elementwise+dequantize+quantize": 1,
        "quantized_matmul+quantize": 1,
        "elementwise+dequantize": 1,
    }


def products_in(counts):
    assert not any(name.startswith(("conv", "matmul")) for name in counts), counts
    return sum(count for name, count in counts.items() if name.startswith("quantized_"))


@pytest.mark.slow
@pytest.mark.parametrize("form", ["QDQ", "QOperator", "dynamic"])
def test_resnet50(form, tmp_path):
    import timm

    patches = np.random.default_rng(0).standard_normal((1, 3, 7, 7), np.float32)
    feed = {"x": patches.repeat(32, 2).repeat(32, 3)}
    network = timm.create_model("resnet50.a1_in1k", pretrained=True)
    source = exported(network, feed["x"], tmp_path / "float.onnx")
    assert products_in(check_model(source, quantized(source, form, feed, tmp_path), feed)) == 54


@pytest.mark.slow
@pytest.mark.parametrize("form", ["QDQ", "QOperator", "dynamic"])
def test_minilm(form, tmp_path):
    source = tmp_path / "float.onnx"
    model = onnx.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    # DequantizeLinear has scales for each channel from opset 13.
    onnx.save(onnx.version_converter.convert_version(model, 13) if form == "QDQ" else model, source)
    ids = np.random.default_rng(0).integers(1000, 30000, (2, 24))
    feed = {"input_ids": ids, "attention_mask": 1 + 0 * ids, "token_type_ids": 0 * ids}
    counts = check_model(source, quantized(source, form, feed, tmp_path), feed)
    assert products_in(counts) == (36 if form == "dynamic" else 48)
