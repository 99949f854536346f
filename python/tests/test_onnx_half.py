"""ONNX models in float16 and bfloat16."""

import numpy as np
import onnx
import onnx_exports
import pytest
import torch
from compile_support import Block, trained
from onnx import TensorProto, helper
from onnx_support import alone, check, fused_operators, model_of, options
from onnxruntime.transformers.float16 import convert_float_to_float16

import ranvier.onnx

RANDOM = np.random.default_rng(0)
ROUNDING = 2**-10  # Of a float16 output, relative to the largest.


def half(*shape):
    return RANDOM.standard_normal(shape).astype(np.float16)


def in_float16(network, path, keep_io_types):
    network.export(path, dynamo=False)
    return convert_float_to_float16(onnx.load(path), keep_io_types=keep_io_types)


@pytest.mark.parametrize("keep_io_types", [False, True])
def test_a_converted_convolutional_network(tmp_path, keep_io_types):
    call = onnx_exports.Call(trained(Block().requires_grad_(False)), lambda model, x: model(x))
    network = onnx_exports.Network(call, {"x": ("batch", 8, 9, 9)}, 0)
    model = in_float16(network, tmp_path / "model.onnx", keep_io_types)
    feed = {"x": half(2, 8, 9, 9).astype(np.float32 if keep_io_types else np.float16)}
    assert len(check(model, feed, tolerance=ROUNDING).partitions) == 1
    ran = [each for each in fused_operators(model, feed) if each != "cast"]
    assert ran == ["conv2d+relu", "conv2d+add+relu"]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:the float32 number")
@pytest.mark.parametrize("name", ["bert", "whisper_encoder", "llama_with_past"])
def test_a_converted_transformer(tmp_path, name):
    network = onnx_exports.network(name)
    model = in_float16(network, tmp_path / "model.onnx", keep_io_types=True)
    feed = network.feed(2, 7, 4)
    report = ranvier.onnx.explain(model.SerializeToString(), options=options())
    assert (len(report.partitions), list(report.left)) == (1, [])
    ours = ranvier.onnx.session(model.SerializeToString(), options()).run(None, feed)
    exact = alone(tmp_path / "model.onnx", feed)
    for one, theirs, truth in zip(ours, alone(model, feed), exact, strict=True):
        assert np.linalg.norm(one - truth) <= 1.3 * np.linalg.norm(theirs - truth)
    ran = fused_operators(model, feed)
    assert ran.count("scaled_dot_product_attention") == network.attentions


def test_the_runtime_casts_around_a_node_that_is_left_to_it():
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["a"]),
        helper.make_node("Atan", ["a"], ["b"]),
        helper.make_node("Gemm", ["b", "w", "c"], ["y"]),
    ]
    feed = {"x": half(5, 16)}
    model = model_of(nodes, feed, ["a", "y"], {"w": half(16, 16), "c": half(16)})
    assert len(check(model, feed, tolerance=2 * ROUNDING, left=["Atan"]).partitions) == 2


def test_4_bit_weights_with_float16_scales():
    sizes = {"K": 64, "N": 24, "bits": 4, "block_size": 32}
    node = helper.make_node("MatMulNBits", ["x", "w", "s"], ["y"], domain="com.microsoft", **sizes)
    constants = {"w": RANDOM.integers(256, size=(24, 2, 16), dtype=np.uint8), "s": half(48)}
    feed = {"x": half(3, 64)}
    check(model_of([node], feed, ["y"], constants), feed, tolerance=2 * ROUNDING)


def test_values_between_nodes_may_pass_float16s_range():
    nodes = [helper.make_node("Mul", ["x", "x"], ["a"]), helper.make_node("Sqrt", ["a"], ["y"])]
    feed = {"x": np.array([300, 2e4, 1e-6], np.float16)}
    session = ranvier.onnx.session(model_of(nodes, feed, ["y"]).SerializeToString(), options())
    np.testing.assert_array_equal(session.run(None, feed)[0], feed["x"], strict=True)


def test_gelu_with_float16_constants_is_fused():
    steps = [("Div", "x", "root"), ("Erf", "0"), ("Add", "1", "one"), ("Mul", "2", "x")]
    steps.append(("Mul", "3", "half"))
    nodes = [helper.make_node(op, inputs, [str(i)]) for i, (op, *inputs) in enumerate(steps)]
    numbers = {"root": 2**0.5, "one": 1, "half": 0.5}
    feed = {"x": 3 * half(100)}
    model = model_of(nodes, feed, ["4"], {k: np.array(v, np.float16) for k, v in numbers.items()})
    check(model, feed, tolerance=ROUNDING)
    assert "elementwise+gelu " in str(ranvier.onnx.explain(model.SerializeToString(), feed))


def test_the_precision_option_reaches_the_products():
    x, w = (RANDOM.standard_normal((128, 128), np.float32) for _ in range(2))
    model = model_of([helper.make_node("MatMul", ["x", "w"], ["y"])], {"x": x}, ["y"], {"w": w})
    session = ranvier.onnx.session(model.SerializeToString(), options(), precision="bfloat16")
    expected = ranvier.Linear(w.T, precision="bfloat16")(x)
    np.testing.assert_allclose(session.run(None, {"x": x})[0], expected, rtol=0, atol=1e-3)


def test_a_bfloat16_product_between_casts():
    x, w = torch.randn(5, 32), torch.randn(32, 24).bfloat16()
    nodes = [
        helper.make_node("Cast", ["x"], ["a"], to=TensorProto.BFLOAT16),
        helper.make_node("MatMul", ["a", "w"], ["b"]),
        helper.make_node("Cast", ["b"], ["y"], to=TensorProto.FLOAT),
    ]
    feed = {"x": x.numpy()}
    model = model_of(nodes, feed, ["y"])
    bits = w.view(torch.int16).numpy().tobytes()
    model.graph.initializer.append(
        helper.make_tensor("w", TensorProto.BFLOAT16, w.shape, bits, True)
    )
    (y,) = ranvier.onnx.session(model.SerializeToString(), options()).run(None, feed)
    np.testing.assert_allclose(y, x.bfloat16().double() @ w.double(), rtol=0, atol=1e-4)
    assert fused_operators(model, feed) == ["cast", "matmul"]
