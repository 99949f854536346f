"""Models from the runtime's own quantizer in the provider, against the runtime alone."""

import warnings
from collections import Counter
from functools import partial
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
import torch
from huggingface_hub import hf_hub_download
from onnx_support import alone, describe, options, serialized
from onnxruntime import quantization
from torch import nn

import ranvier.onnx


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
    feed = {"x": np.random.default_rng(0).standard_normal((4, 3, 12, 12), np.float32)}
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
