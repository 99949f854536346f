"""Time PaddlePaddle's ResNet-18 in Paddle Inference with oneDNN, and exported to Ranvier."""

import argparse
import tempfile
from pathlib import Path
from typing import Any

from framework_timing import THREADS, race

# isort: split
import numpy as np
import paddle
import paddle2onnx


def load(name: str) -> Any:
    """Return a model of the zoo, with random weights and batch norms that are fitted to them."""
    paddle.seed(0)
    model = getattr(paddle.vision.models, name)()
    for layer in model.sublayers():
        if isinstance(layer, paddle.nn.BatchNorm2D):
            layer._momentum = 0.0
    with paddle.no_grad():
        model(paddle.randn([2, 3, 224, 224]))
    model.eval()
    return model


def export(model: Any, folder: Path) -> Path:
    """Save `model` in `folder` for Paddle Inference, and convert that to ONNX."""
    stem = folder / "model"
    images = paddle.static.InputSpec([None, 3, 224, 224], "float32", "images")
    paddle.jit.save(model, str(stem), input_spec=[images])
    paddle2onnx.export(f"{stem}.json", f"{stem}.pdiparams", f"{stem}.onnx", opset_version=17)
    return stem.with_suffix(".onnx")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="resnet18")
    arguments = parser.parse_args()
    x = np.random.default_rng(0).standard_normal((1, 3, 224, 224), dtype=np.float32)
    with tempfile.TemporaryDirectory() as folder:
        path = export(load(arguments.model), Path(folder))
        config = paddle.inference.Config(f"{folder}/model.json", f"{folder}/model.pdiparams")
        config.enable_onednn()
        config.set_cpu_math_library_num_threads(THREADS)
        config.disable_glog_info()
        predictor = paddle.inference.create_predictor(config)
        source = predictor.get_input_handle(predictor.get_input_names()[0])
        result = predictor.get_output_handle(predictor.get_output_names()[0])

        def run() -> Any:
            source.copy_from_cpu(x)
            predictor.run()
            return result.copy_to_cpu()

        race(f"PaddlePaddle {paddle.__version__}", run, path, x)


if __name__ == "__main__":
    main()
