"""Time whole models through torch.compile, beside eager PyTorch and the fastest runtimes.

The weights are random. Every result is checked, and then the contenders take turns.
"""

import argparse
import io
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torchvision
from torch import Tensor, nn

from varied_models import VARIED

ROUNDS = 7
IMAGE_MODELS = ("resnet18", "resnet50", "vgg16", "mobilenet_v2", "efficientnet_b0", "vit_b_16")
# Layers, width and tokens.
TEXT_MODELS = {"minilm": (6, 384, 32), "bert": (12, 768, 128)}

Runner = Callable[[], Any]


class Encoder(nn.Module):
    """BERT, as a function of its tokens alone."""

    def __init__(self, layers: int, width: int) -> None:
        from transformers import BertConfig, BertModel

        super().__init__()
        sizes: Any = {
            "num_hidden_layers": layers,
            "hidden_size": width,
            "intermediate_size": 4 * width,
        }
        self.bert = BertModel(BertConfig(**sizes), add_pooling_layer=False)

    def forward(self, tokens: Tensor) -> Any:
        """Return the last hidden state."""
        return self.bert(tokens)[0]


def load(name: str, batch: int) -> tuple[nn.Module, Tensor]:
    if name in VARIED:
        return fitted(*VARIED[name]())
    if name in TEXT_MODELS:
        layers, width, tokens = TEXT_MODELS[name]
        return Encoder(layers, width).eval(), torch.randint(1000, (batch, tokens))
    return fitted(torchvision.models.get_model(name), torch.randn(batch, 3, 224, 224))


def fitted(model: nn.Module, x: Tensor) -> tuple[nn.Module, Tensor]:
    # Fitted statistics keep the signal from fading into subnormal numbers.
    for module in model.eval().modules():
        if isinstance(module, nn.BatchNorm2d | nn.Linear):
            module.reset_parameters()
        if isinstance(module, nn.BatchNorm2d):
            module.train().momentum = 1
    model(x)
    return model.eval(), x


def exported(model: nn.Module, x: Tensor) -> bytes:
    file: Any = io.BytesIO()
    with torch.enable_grad():  # Attention then avoids a fused operator that ONNX lacks.
        torch.onnx.export(model, (x,), file, input_names=["x"], dynamo=False)
    return bytes(file.getvalue())


def inductor(model: nn.Module, x: Tensor) -> Runner:
    return partial(torch.compile(model, options={"freezing": True}), x)


def runtime_options() -> Any:
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    return options


def onnxruntime(model: nn.Module, x: Tensor) -> Runner:
    import onnxruntime as ort

    session = ort.InferenceSession(exported(model, x), runtime_options())
    return lambda: session.run(None, {"x": x.numpy()})[0]


def openvino_runner(model: bytes, x: Tensor) -> Runner:
    import openvino as ov

    core = ov.Core()
    settings = {"INFERENCE_NUM_THREADS": torch.get_num_threads(), "INFERENCE_PRECISION_HINT": "f32"}
    request = core.compile_model(core.read_model(model), "CPU", settings).create_infer_request()
    return lambda: request.infer([x.numpy()], share_inputs=True, share_outputs=True)[0]


def openvino(model: nn.Module, x: Tensor) -> Runner:
    return openvino_runner(exported(model, x), x)


PEERS = {peer.__name__: peer for peer in (inductor, onnxruntime, openvino)}


def prepare(name: str, batch: int, peers: list[str], dtype: torch.dtype) -> dict[str, Runner]:
    torch.compiler.reset()
    with torch.autocast("cpu", enabled=False):
        model, x = load(name, batch)
        expected = model(x)
    if not torch.is_autocast_enabled("cpu"):
        model, x = model.to(dtype), x.to(dtype) if x.is_floating_point() else x
    runners: dict[str, Runner] = {
        "eager": partial(model, x),
        "default": partial(torch.compile(model, backend="ranvier"), x),
        "frozen": partial(torch.compile(model, backend="ranvier", options={"freeze": True}), x),
    }
    runners |= {peer: PEERS[peer](model, x) for peer in peers}
    # In 16 bits, a contender may be twice as far from float32's result as eager is.
    check(runners, expected, 2 * (model(x) - expected).abs().max().item())
    return runners


def check(runners: dict[str, Runner], expected: Tensor, slack: float = 0) -> None:
    bound = 1e-4 * expected.abs().max().item() + slack
    for run in runners.values():
        torch.testing.assert_close(torch.as_tensor(run()).float(), expected, rtol=0, atol=bound)


def milliseconds(runners: dict[str, Runner]) -> dict[str, float]:
    def once(run: Runner) -> float:
        run()  # The contender before it has emptied the caches.
        start = time.perf_counter()
        run()
        return 1e3 * (time.perf_counter() - start)

    rounds = [{name: once(run) for name, run in runners.items()} for _ in range(ROUNDS)]
    return {name: statistics.median(each[name] for each in rounds) for name in runners}


def main() -> None:
    names = [*IMAGE_MODELS, *TEXT_MODELS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=[*names, *VARIED], default=names)
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=[], help="install them first")
    parser.add_argument("--batch", type=int, default=1, help="of the default models")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--dtype", choices=["float32", "bfloat16", "float16"], default="float32")
    parser.add_argument("--autocast", action="store_true", help="do not convert the model")
    arguments = parser.parse_args()
    dtype = getattr(torch, arguments.dtype)
    torch.set_num_threads(arguments.threads)
    torch.set_grad_enabled(False)
    torch.manual_seed(0)

    columns = ["eager", "default", "frozen", *arguments.peers]
    print(f"{'ms':16}", *(f"{each:>11}" for each in columns), " default/eager  frozen/fastest peer")
    for name in arguments.models:
        with torch.autocast("cpu", dtype, enabled=arguments.autocast):
            times = milliseconds(prepare(name, arguments.batch, arguments.peers, dtype))
        fastest = min(times[peer] for peer in ["eager", *arguments.peers])
        ratios = f"{times['eager'] / times['default']:13.2f}x {fastest / times['frozen']:19.2f}x"
        print(f"{name:16}", *(f"{times[each]:11.2f}" for each in columns), ratios, flush=True)


if __name__ == "__main__":
    main()
