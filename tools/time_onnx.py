"""Time ONNX models through the provider, beside ONNX Runtime alone and OpenVINO.

The weights are random. Every result is checked, and then the contenders take turns.
"""

import argparse
import statistics
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
import torchvision
from torch import Tensor, nn

import ranvier.onnx
import time_models
from time_models import fitted
from varied_models import VARIED, Loader


class Detector(nn.Module):
    """RetinaNet on ResNet-18, up to its raw boxes and scores."""

    def __init__(self) -> None:
        super().__init__()
        detection = torchvision.models.detection
        backbone = detection.backbone_utils.resnet_fpn_backbone(
            backbone_name="resnet18",
            weights=None,
            norm_layer=nn.BatchNorm2d,
            returned_layers=[2, 3, 4],
        )
        self.backbone, self.head = backbone, detection.retinanet.RetinaNetHead(256, 3, 80)

    def forward(self, x: Tensor) -> Tensor:
        """Return each anchor's scores and box."""
        return torch.cat(list(self.head(list(self.backbone(x).values())).values()), -1)


class Reader(nn.Module):
    """CRNN: convolutions over a line of text, and then two bidirectional LSTMs."""

    def __init__(self) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        widths = (1, 64, 128, 256, 256, 512, 512)
        pools = ((2, 2), (2, 2), None, (2, 1), None, (2, 1))
        for inputs, outputs, pool in zip(widths, widths[1:], pools, strict=False):
            layers += [nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU()]
            layers += [nn.MaxPool2d(pool)] if pool else []
        self.features = nn.Sequential(*layers, nn.Conv2d(512, 512, 2), nn.ReLU())
        self.lstm = nn.LSTM(512, 256, 2, bidirectional=True)
        self.letters = nn.Linear(512, 97)

    def forward(self, x: Tensor) -> Any:
        """Return each column's scores."""
        return self.letters(self.lstm(self.features(x).squeeze(2).permute(2, 0, 1))[0])


def enlarger() -> tuple[nn.Module, Tensor]:
    """Real-ESRGAN's compact network, with 8 hidden layers."""
    layers: list[nn.Module] = []
    for inputs in (3, *[64] * 8):
        layers += [nn.Conv2d(inputs, 64, 3, padding=1), nn.PReLU(64)]
    model = nn.Sequential(*layers, nn.Conv2d(64, 48, 3, padding=1), nn.PixelShuffle(4))
    return model.eval(), torch.randn(1, 3, 128, 128)


def whisper() -> tuple[nn.Module, Tensor]:
    """The encoder of whisper-tiny."""
    from transformers import WhisperConfig, WhisperModel

    return WhisperModel(WhisperConfig()).encoder.eval(), torch.randn(1, 80, 3000)


def faster_rcnn() -> tuple[nn.Module, Tensor]:
    model = torchvision.models.detection.fasterrcnn_mobilenet_v3_large_320_fpn(
        weights=None, weights_backbone=None, box_score_thresh=0.012
    )
    return fitted(model, torch.rand(1, 3, 320, 320))


def fragmented(name: str, after: str) -> tuple[nn.Module, Tensor]:
    """The model with an arc tangent, which Ranvier lacks, after each block of that class."""
    model, x = time_models.load(name, 1)
    for module in model.modules():
        if type(module).__name__ == after:
            module.register_forward_hook(lambda _module, _inputs, output: output.atan())
    return model, x


WHOLE: dict[str, Loader] = {
    **{
        name: partial(time_models.load, name, 1)
        for name in (*time_models.IMAGE_MODELS, *time_models.TEXT_MODELS)
    },
    "detector": lambda: fitted(Detector(), torch.randn(1, 3, 320, 320)),
    "ocr": lambda: fitted(Reader(), torch.randn(1, 1, 32, 256)),
    "super_resolution": enlarger,
    "whisper": whisper,
}
FRAGMENTED: dict[str, Loader] = {
    "faster_rcnn": faster_rcnn,
    "cut_resnet18": partial(fragmented, "resnet18", "BasicBlock"),
    "cut_resnet50": partial(fragmented, "resnet50", "Bottleneck"),
    "cut_mobilenet_v2": partial(fragmented, "mobilenet_v2", "InvertedResidual"),
    "cut_minilm": partial(fragmented, "minilm", "BertOutput"),
}
# A float model, and the form that the runtime's quantizer gives it.
QUANTIZED = {
    f"{name}_{form}": (name, form)
    for name, form in [
        ("resnet18", "qdq"),
        ("resnet50", "qdq"),
        ("resnet50", "qoperator"),
        ("mobilenet_v2", "qdq"),
        ("efficientnet_b0", "qdq"),
        ("minilm", "qdq"),
        ("minilm", "dynamic"),
        ("bert", "dynamic"),
    ]
}
MODELS = WHOLE | FRAGMENTED | {name: partial(time_models.load, name, 1) for name in VARIED}


def quantize(source: Path, path: Path, form: str, x: Tensor) -> None:
    """Write the model with uint8 activations and int8 weights, the runtime's fastest types."""
    from onnxruntime import quantization

    if form == "dynamic":
        quantization.quantize_dynamic(source, path, per_channel=True)
        return
    quantization.quantize_static(
        source,
        path,
        SimpleNamespace(get_next=partial(next, iter([{"x": x.numpy()}]), None)),
        quantization.QuantFormat.QDQ if form == "qdq" else quantization.QuantFormat.QOperator,
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
    )


def export(name: str, folder: Path) -> tuple[Path, Tensor]:
    """Return the model's file and its input, which are made if the folder lacks them."""
    path, input_path = folder / f"{name}.onnx", folder / f"{name}.pt"
    if name in QUANTIZED:
        original, form = QUANTIZED[name]
        source, x = export(original, folder)
        if not path.exists():
            quantize(source, path, form, x)
        return path, x
    if not input_path.exists():
        torch.manual_seed(0)
        model, x = MODELS[name]()
        folder.mkdir(parents=True, exist_ok=True)
        with warnings.catch_warnings(action="ignore"):
            path.write_bytes(time_models.exported(model, x))
        torch.save(x, input_path)
    return path, torch.load(input_path)


def create(make: Callable[..., Any], path: Path) -> tuple[Any, float]:
    """Return a session, and the least time that making one took."""
    times = []
    for _ in range(3):
        session = None
        start = time.perf_counter()
        session = make(path, time_models.runtime_options())
        times.append(time.perf_counter() - start)
    return session, min(times)


def measure(name: str, folder: Path, *, with_openvino: bool) -> tuple[dict[str, float], float]:
    """Return each contender's milliseconds, and the time to make our session over the runtime's."""
    import onnxruntime as ort  # After PyTorch, which may need a newer C++ library than it loads.

    ort.set_default_logger_severity(3)  # It warns of each constant that its quantizer left behind.
    path, x = export(name, folder)
    ours, our_start = create(ranvier.onnx.session, path)
    alone, own_start = create(ort.InferenceSession, path)
    inputs = {"x": x.numpy()}
    runners: dict[str, time_models.Runner] = {
        "ranvier": lambda: ours.run(None, inputs)[0],
        "onnxruntime": lambda: alone.run(None, inputs)[0],
    }
    if with_openvino:
        runners["openvino"] = time_models.openvino_runner(path.read_bytes(), x)
    expected, slack = runners["onnxruntime"](), 0.0
    if name in QUANTIZED:
        # One rounding that falls the other way moves later ones, so results differ by as much as
        # quantizing moves them.
        floats = ort.InferenceSession(export(QUANTIZED[name][0], folder)[0]).run(None, inputs)[0]
        expected, slack = floats, 2 * abs(expected - floats).max()
    time_models.check(runners, torch.as_tensor(expected), slack)
    return time_models.milliseconds(runners), our_start / own_start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    names = [*MODELS, *QUANTIZED]
    parser.add_argument("--models", nargs="+", choices=names, default=names)
    parser.add_argument("--openvino", action="store_true", help="install it first")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--folder", type=Path, default=Path("build/onnx"), help="for the files")
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    torch.set_grad_enabled(False)

    columns = ["ranvier", "onnxruntime", "openvino"]
    print(f"{'ms':20}", *(f"{each:>11}" for each in columns), " over the fastest  creation")
    ratios = {}
    for name in arguments.models:
        with_openvino = arguments.openvino and (name in WHOLE or name in VARIED)
        times, creation = measure(name, arguments.folder, with_openvino=with_openvino)
        cells = [f"{times[each]:11.2f}" if each in times else " " * 11 for each in columns]
        ratio = min(times[each] for each in times if each != "ranvier") / times["ranvier"]
        ratios[name] = ratio
        print(f"{name:20}", *cells, f"{ratio:16.2f}x {creation:8.2f}x", flush=True)
    for title, group in ("whole", WHOLE), ("varied", VARIED), ("int8", QUANTIZED):
        if own := [ratios[name] for name in ratios if name in group]:
            print(f"Geometric mean of the {title} models: {statistics.geometric_mean(own):.2f}x")


if __name__ == "__main__":
    main()
