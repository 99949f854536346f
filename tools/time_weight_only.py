"""Time 4-bit and 8-bit weights through the ONNX provider, beside ONNX Runtime's MatMulNBits.

`layers` runs a chain of square products whose weights no cache holds. `model` quantizes a Llama
from Hugging Face with the runtime's own quantizer, and times a prompt and one token. Results are
checked against the runtime's float32 path, and the contenders take turns.
"""

import argparse
import importlib
import itertools
import logging
import statistics
import sys
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
import torch
import transformers
from onnx import helper, numpy_helper
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

import ranvier.onnx
from time_decoding import read_bandwidth, timed

ROOT = Path(__file__).parents[1]
CHAIN_BYTES = 150e6
PAST_TOKENS = 128
Feed = dict[str, Any]


def sessions(model: onnx.ModelProto, threads: int) -> dict[str, Any]:
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    plain = model.SerializeToString()
    for node in model.graph.node:
        if node.op_type == "MatMulNBits":
            kept = [each for each in node.attribute if each.name != "accuracy_level"]
            del node.attribute[:]
            node.attribute.extend([*kept, helper.make_attribute("accuracy_level", 4)])
    return {
        "ranvier": ranvier.onnx.session(plain, options),
        "level 0": ort.InferenceSession(plain, options),
        "level 4": ort.InferenceSession(model.SerializeToString(), options),
    }


def report(title: str, contenders: dict[str, Any], feed: Feed, size: int, rounds: int) -> None:
    runs = {name: partial(each.run, None, feed) for name, each in contenders.items()}
    results = {name: run()[0] for name, run in runs.items()}
    expected = results["level 0"]
    errors = {
        n: np.abs(each - expected).max() / np.abs(expected).max() for n, each in results.items()
    }
    if not errors["ranvier"] < 1e-4:
        raise SystemExit(f"{title}: Ranvier is off by {errors['ranvier']:.1e}")
    times = [[timed(run)[0] for run in runs.values()] for _ in range(rounds)]
    ours, exact, rounded = map(statistics.median, zip(*times, strict=True))
    print(
        f"{title:32} {1e3 * ours:8.2f} ms {size / ours / 1e9:5.1f} GB/s"
        f" | {exact / ours:5.2f}x level 0 | {rounded / ours:5.2f}x level 4,"
        f" which is off by {errors['level 4']:.0e}",
        flush=True,
    )


def chain(width: int, bits: int, group_size: int, zero_points: bool) -> onnx.ModelProto:
    random = np.random.default_rng(0)
    groups = width // group_size
    shapes = {"w": (width, groups, group_size * bits // 8), "z": (width, -(-groups * bits // 8))}
    sizes: Any = {"K": width, "N": width, "bits": bits, "block_size": group_size}
    nodes, constants = [], []
    for layer in range(int(CHAIN_BYTES / (width * width * bits / 8))):
        # These keep the activations near 1.
        scale = (2.4 if zero_points else 3.4) / 2**bits / np.sqrt(width)
        arrays = {
            name: random.integers(256, size=shape, dtype=np.uint8) for name, shape in shapes.items()
        }
        arrays["s"] = random.choice(np.array([-scale, scale], np.float32), (width, groups))
        names = {key: f"{key}{layer}" for key in ("wsz" if zero_points else "ws")}
        constants += [numpy_helper.from_array(arrays[key], name) for key, name in names.items()]
        inputs, outputs = [f"x{layer}", *names.values()], [f"x{layer + 1}"]
        nodes.append(
            helper.make_node("MatMulNBits", inputs, outputs, domain="com.microsoft", **sizes)
        )
    first, last = (
        helper.make_tensor_value_info(f"x{each}", onnx.TensorProto.FLOAT, [None, width])
        for each in (0, len(nodes))
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph(nodes, "chain", [first], [last], constants)
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def weight_bytes(model: onnx.ModelProto) -> int:
    read = {
        name for node in model.graph.node if node.op_type == "MatMulNBits" for name in node.input
    }
    return sum(len(each.raw_data) for each in model.graph.initializer if each.name in read)


def time_layers(given: argparse.Namespace) -> None:
    for width, bits, group_size in itertools.product(given.widths, given.bits, given.groups):
        model = chain(width, bits, group_size, given.zero_points)
        contenders = sessions(model, given.threads)
        for rows in given.rows:
            feed = {"x0": np.random.default_rng(1).standard_normal((rows, width), np.float32)}
            title = f"{rows}x{width}x{width} int{bits} g{group_size}"
            report(title, contenders, feed, weight_bytes(model), given.rounds)


def quantized_llama(given: argparse.Namespace, bits: int, group_size: int) -> onnx.ModelProto:
    """Return the model, which is exported and quantized only if the folder lacks it."""
    exported = given.folder / f"{given.name.replace('/', '_')}.onnx"
    path = exported.with_suffix(f".{bits}.{group_size}.{given.zero_points}.onnx")
    if not exported.exists():
        sys.path.append(str(ROOT / "python" / "tests"))
        exports = importlib.import_module("onnx_exports")
        trained: Any = transformers.LlamaForCausalLM.from_pretrained(given.name, dtype="float32")
        network = exports.llama(trained.config.to_dict(), past=True)
        network.module.model = trained
        given.folder.mkdir(parents=True, exist_ok=True)
        network.export(str(exported), dynamo=False)
    if not path.exists():
        quantizer = MatMulNBitsQuantizer(
            str(exported), bits=bits, block_size=group_size, is_symmetric=not given.zero_points
        )
        quantizer.process()
        onnx.save(quantizer.model.model, path)
    return onnx.load(path)


def time_model(given: argparse.Namespace) -> None:
    config = transformers.AutoConfig.from_pretrained(given.name)
    text = " ".join((ROOT / "LICENSE").read_text().split())
    ids = np.array([transformers.AutoTokenizer.from_pretrained(given.name).encode(text)])

    def tokens(start: int, end: int) -> Feed:
        return {"input_ids": ids[:, start:end], "attention_mask": np.ones((1, end), np.int64)}

    for bits, group_size in itertools.product(given.bits, given.groups):
        model = quantized_llama(given, bits, group_size)
        contenders = sessions(model, given.threads)
        names = [each.name for each in model.graph.input[2:]]
        empty = np.empty((1, config.num_key_value_heads, 0, config.head_dim), np.float32)
        first = dict.fromkeys(names, empty) | tokens(0, PAST_TOKENS)
        past = dict(zip(names, contenders["ranvier"].run(None, first)[1:], strict=True))
        for rows in given.rows:
            feed = past | tokens(PAST_TOKENS, PAST_TOKENS + rows)
            title = f"{rows} after {PAST_TOKENS} tokens, int{bits} g{group_size}"
            report(title, contenders, feed, weight_bytes(model), given.rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["layers", "model"])
    parser.add_argument("--name", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--folder", type=Path, default=Path("build/onnx"), help="for the files")
    parser.add_argument("--widths", nargs="+", type=int, default=[4096])
    parser.add_argument("--bits", nargs="+", type=int, default=[4, 8])
    parser.add_argument("--groups", nargs="+", type=int, default=[32])
    parser.add_argument("--rows", nargs="+", type=int, default=[1, 4, 64])
    parser.add_argument("--zero-points", action="store_true")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=7)
    given = parser.parse_args()
    logging.disable(logging.INFO)  # The quantizer turns that on for every library.
    ranvier.set_num_threads(given.threads)
    torch.set_num_threads(given.threads)
    print(f"Memory is read at {read_bandwidth() / 1e9:.1f} GB/s.")
    (time_layers if given.what == "layers" else time_model)(given)


if __name__ == "__main__":
    main()
