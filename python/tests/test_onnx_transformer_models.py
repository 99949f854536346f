"""Whole transformers in the ONNX Runtime provider, against the runtime alone."""

import functools
import logging
from collections import Counter

import numpy as np
import onnx
import onnx_exports
import onnxruntime as ort
import pytest
from huggingface_hub import hf_hub_download
from onnx_support import assert_same, check, fused_operators, options

import ranvier.onnx

ATTENTION = "scaled_dot_product_attention"
LAYERS = onnx_exports.LAYERS

# The products with weights, and the most copies. Each layer copies its keys and values into the
# cache, with the old ones if there are any. The others are for masks and rotary embeddings.
EXPECTED = {
    "bert": (6 * LAYERS + 1, 3),
    "xlm_roberta": (6 * LAYERS + 1, 4),
    "whisper_encoder": (6 * LAYERS, 0),
    "whisper_decoder": (10 * LAYERS + 1, 4 * LAYERS),
    "whisper_decoder_with_past": (8 * LAYERS + 1, 4 * LAYERS),
    "llama": (7 * LAYERS + 2, 3 * LAYERS + 5),
    "llama_with_past": (7 * LAYERS + 2, 5 * LAYERS + 5),
}


def cases():
    """An export with dynamo takes seconds."""
    for name in onnx_exports.NETWORKS:
        yield pytest.param(name, False, id=f"{name}-torchscript")
        marks = [] if name == "bert" else [pytest.mark.slow]
        yield pytest.param(name, True, id=f"{name}-dynamo", marks=marks)


@pytest.fixture(autouse=True)
def no_logging():
    """pytest's handler switches on the exporter's traces, which take time."""
    logging.disable(logging.WARNING)
    yield
    logging.disable(logging.NOTSET)


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    @functools.cache
    def run(name, dynamo, opset=18):
        network, path = onnx_exports.network(name), tmp_path_factory.mktemp(name) / "model.onnx"
        network.export(path, dynamo, opset)
        return network, onnx.load(path)

    return run


def by_the_runtime(model, folder):
    path = str(folder / "extended.onnx")
    level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    settings = options(graph_optimization_level=level, optimized_model_filepath=path)
    ort.InferenceSession(model.SerializeToString(), settings)
    return onnx.load(path)


def by_the_optimizer(model, kind, heads, width):
    from onnxruntime.transformers import optimizer

    copy = onnx.load_from_string(model.SerializeToString())
    fused = optimizer.optimize_by_fusion(copy, kind, heads, width)
    fused.topological_sort()
    return fused.model


def check_fused(model, feeds, attentions, products, copies):
    assert len(check(model, *feeds, tolerance=2e-5).partitions) == 1
    counts = Counter(name.partition("+")[0] for name in fused_operators(model, feeds[0]))
    assert (counts[ATTENTION], counts["softmax"], counts["mean"]) == (attentions, 0, 0), counts
    assert counts["matmul"] <= products, counts
    assert counts["cast"] <= copies, counts


def operators_of(model):
    return {node.op_type for node in model.graph.node}


def check_network(name, network, model):
    # These files have one row of positions, and the runtime alone wants one for each sequence.
    batches = (1, 1, 1) if "RotaryEmbedding" in operators_of(model) else (3, 1, 2)
    feeds = [network.feed(*sizes) for sizes in zip(batches, (7, 1, 12), (4, 9, 1), strict=True)]
    # An exporter may drop an input that nothing reads.
    feeds = [{each.name: feed[each.name] for each in model.graph.input} for feed in feeds]
    check_fused(model, feeds, network.attentions, *EXPECTED[name])


@pytest.mark.parametrize(("name", "dynamo"), list(cases()))
def test_one_partition_with_attention_fused(export, name, dynamo, tmp_path):
    network, model = export(name, dynamo)
    check_network(name, network, model)
    check_network(name, network, by_the_runtime(model, tmp_path))

    kind = {"whisper": "bart", "llama": "gpt2"}.get(name.partition("_")[0], "bert")
    optimized = by_the_optimizer(model, kind, onnx_exports.HEADS, onnx_exports.WIDTH)
    assert operators_of(optimized) & {"SkipLayerNormalization", "SkipSimplifiedLayerNormalization"}
    check_network(name, network, optimized)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["bert", "whisper_decoder_with_past", "llama_with_past"])
def test_exported_with_the_standard_attention(export, name):
    network, model = export(name, True, 23)
    assert "Attention" in operators_of(model)
    check_network(name, network, model)


def test_decoding_from_an_empty_past_with_padding_on_the_left(export):
    network, model = export("llama_with_past", False)
    ours = ranvier.onnx.session(model.SerializeToString(), options())
    theirs = ort.InferenceSession(model.SerializeToString(), options())
    feed = network.feed(3, 6)
    feed["attention_mask"] = feed["attention_mask"][:, ::-1].copy()
    # More sizes than a graph keeps.
    for _ in range(40):
        logits, *cache = expected = theirs.run(None, feed)
        assert_same(ours.run(None, feed), expected, 2e-5)
        mask = np.pad(feed["attention_mask"], [(0, 0), (0, 1)], constant_values=1)
        feed = dict(zip(feed, [logits[:, -1:].argmax(-1), mask, *cache], strict=True))


@pytest.mark.parametrize("optimized", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_minilm_on_padded_batches(optimized):
    model = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    if optimized:
        model = by_the_optimizer(onnx.load(model), "bert", 12, 384)
        assert {"Attention", "EmbedLayerNormalization"} <= operators_of(model)
    random = np.random.default_rng(0)
    feeds = []
    for lengths in [9, 23, 14], [5], [31, 2]:
        mask = (np.arange(max(lengths)) < np.array(lengths)[:, None]).astype(np.int64)
        ids = random.integers(1000, 30000, mask.shape) * mask
        feeds.append({"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * mask})
    check_fused(model, feeds, attentions=6, products=36, copies=1)
