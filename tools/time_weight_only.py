"""Time 4-bit and 8-bit weights through the ONNX provider, beside ONNX Runtime's MatMulNBits.

`layers` runs a chain of square products whose weights no cache holds. `model` quantizes a Llama
from Hugging Face with the runtime's own quantizer, and times a prompt and one token. Results are
checked against the runtime's float32 path, and the contenders take turns.
"""

import argparse
import itertools
import statistics
import sys
import tempfile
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

CHAIN_BYTES = 200e6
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


def time_model(given: argparse.Namespace) -> None:
    sys.path.append(str(Path(__file__).parents[1] / "python" / "tests"))
    from onnx_exports import llama  # type: ignore[import-not-found]

    trained: Any = transformers.AutoModelForCausalLM.from_pretrained(given.name, dtype="float32")
    network = llama(trained.config.to_dict() | {"dtype": "float32"}, past=True)
    network.module.model = trained
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/model.onnx"
        network.export(path, dynamo=False)
        for bits, group_size in itertools.product(given.bits, given.groups):
            quantizer = MatMulNBitsQuantizer(
                path, bits=bits, block_size=group_size, is_symmetric=not given.zero_points
            )
            quantizer.process()
            model = quantizer.model.model
            contenders = sessions(model, given.threads)
            for rows in given.rows:
                title = f"{rows} after 128 tokens, int{bits} g{group_size}"
                feed = network.feed(1, rows, 128)
                report(title, contenders, feed, weight_bytes(model), given.rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["layers", "model"])
    parser.add_argument("--name", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--widths", nargs="+", type=int, default=[4096])
    parser.add_argument("--bits", nargs="+", type=int, default=[4, 8])
    parser.add_argument("--groups", nargs="+", type=int, default=[32])
    parser.add_argument("--rows", nargs="+", type=int, default=[1, 4, 64])
    parser.add_argument("--zero-points", action="store_true")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=7)
    given = parser.parse_args()
    ranvier.set_num_threads(given.threads)
    torch.set_num_threads(given.threads)
    print(f"Memory is read at {read_bandwidth() / 1e9:.1f} GB/s.")
    (time_layers if given.what == "layers" else time_model)(given)


if __name__ == "__main__":
    main()
