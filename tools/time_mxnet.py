"""Time MXNet's ResNet-18 with its oneDNN fusions, and exported to Ranvier."""

import argparse
import tempfile
from pathlib import Path
from typing import Any

from framework_timing import race

# isort: split
import mxnet as mx
import numpy as np
import onnx

SHAPE = (1, 3, 224, 224)


def load(name: str) -> Any:
    """Return a model of the zoo, with random weights and batch norms that are fitted to them."""
    mx.random.seed(0)
    model = mx.gluon.model_zoo.vision.get_model(name)
    model.initialize(mx.init.MSRAPrelu())

    def forget_old_statistics(block: Any) -> None:
        if isinstance(block, mx.gluon.nn.BatchNorm):
            block._kwargs["momentum"] = 0

    model.apply(forget_old_statistics)
    # With oneDNN, the statistics change in the backward pass.
    with mx.autograd.record():
        y = model(mx.nd.random.normal(shape=(2, *SHAPE[1:])))
    y.backward()
    return model


def export(model: Any, folder: Path, shape: tuple[int, ...] = SHAPE) -> Path:
    """Save `model` in `folder`, and convert that to ONNX."""
    stem = folder / "model"
    model.hybridize()
    model(mx.nd.zeros(shape))
    model.export(str(stem))
    mx.onnx.export_model(
        f"{stem}-symbol.json", f"{stem}-0000.params", [shape], [np.float32], f"{stem}.onnx"
    )
    return stem.with_suffix(".onnx")


def mend(path: Path) -> Path:
    """Correct two things that MXNet's exporter says of a model, in a new file."""
    model = onnx.load(str(path))
    # It writes the operators of opset 13, but names the newest that the onnx package knows.
    model.opset_import[0].version = 13
    # It also lists the weights as inputs, which lets every run replace them.
    weights = {each.name for each in model.graph.initializer}
    inputs = [each for each in model.graph.input if each.name not in weights]
    del model.graph.input[:]
    model.graph.input.extend(inputs)
    mended = path.with_stem("mended")
    onnx.save(model, str(mended))
    return mended


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="resnet18_v1")
    arguments = parser.parse_args()
    x = np.random.default_rng(0).standard_normal(SHAPE, dtype=np.float32)
    model = load(arguments.model)
    with tempfile.TemporaryDirectory() as folder:
        path = export(model, Path(folder))
        image = mx.nd.array(x)
        model.optimize_for(image, backend="MKLDNN", static_alloc=True, static_shape=True)
        for name, file in {"as exported": path, "mended": mend(path)}.items():
            race(f"MXNet {mx.__version__}, {name}", lambda: model(image).asnumpy(), file, x)


if __name__ == "__main__":
    main()
