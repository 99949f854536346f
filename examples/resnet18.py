"""Classify a photograph with a pretrained ResNet-18, using only Ranvier's operators.

The model is timm/resnet18.a1_in1k, from Hugging Face. The default photograph is scikit-image's cat
Chelsea, taken by Stefan van der Walt (CC0).
"""

import argparse
import statistics
import time
from collections.abc import Callable
from importlib.resources import files
from pathlib import Path
from typing import Any

import timm
import torch
from PIL import Image
from timm.data.config import resolve_model_data_config
from timm.data.imagenet_info import ImageNetInfo
from timm.data.transforms_factory import create_transform
from torch import Tensor, nn

import ranvier as rv

Network = Callable[[Tensor], Tensor]


def folded(
    conv: nn.Conv2d, norm: nn.BatchNorm2d, *, activation: str | None, residual: bool = False
) -> rv.Conv2d:
    """Return one layer that does a convolution and the batch norm after it."""
    merged = nn.utils.fuse_conv_bn_eval(conv, norm)
    padding = conv.kernel_size[0] // 2
    return rv.Conv2d(
        merged.weight, merged.bias, conv.stride, padding, activation=activation, residual=residual
    )


class Block:
    """Two convolutions and a shortcut. The addition and both ReLUs are fused."""

    def __init__(self, block: Any) -> None:
        self.first = folded(block.conv1, block.bn1, activation="relu")
        self.second = folded(block.conv2, block.bn2, activation="relu", residual=True)
        self.downsample = folded(*block.downsample, activation=None) if block.downsample else None

    def __call__(self, x: Tensor) -> Tensor:
        """Apply the block."""
        shortcut = self.downsample(x) if self.downsample else x
        return self.second(self.first(x), residual=shortcut)


class ResNet:
    """A copy of one of timm's ResNets that runs on Ranvier."""

    def __init__(self, model: Any) -> None:
        self.stem = folded(model.conv1, model.bn1, activation="relu")
        stages = (model.layer1, model.layer2, model.layer3, model.layer4)
        self.blocks = [Block(block) for stage in stages for block in stage]
        self.head = rv.Linear(model.fc.weight, model.fc.bias)

    def __call__(self, images: Tensor) -> Tensor:
        """Return the logits. Each operator keeps its input's layout, so one reorder is enough."""
        x: Tensor = rv.reorder(images, "nhwc")
        x = rv.max_pool2d(self.stem(x), kernel_size=3, stride=2, padding=1)
        for block in self.blocks:
            x = block(x)
        return self.head(rv.adaptive_avg_pool2d(x, 1).flatten(1))


def median_seconds(networks: dict[str, Network], images: Tensor) -> dict[str, float]:
    """Time the networks in turn, so that a change in the machine's speed touches all alike."""
    times: dict[str, list[float]] = {name: [] for name in networks}
    for _ in range(15):
        for name, network in networks.items():
            start = time.perf_counter()
            network(images)
            times[name].append(time.perf_counter() - start)
    return {name: statistics.median(samples) for name, samples in times.items()}


@torch.no_grad()
def main() -> None:
    """Run the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    cat = files("skimage.data") / "chelsea.png"
    parser.add_argument("image", nargs="?", type=Path, default=cat, help="a photograph")
    parser.add_argument("--threads", type=int, default=1, help="for both libraries (default: 1)")
    arguments = parser.parse_args()
    if arguments.threads < 1:
        parser.error(f"--threads must be at least 1, not {arguments.threads}")
    try:
        photograph = Image.open(arguments.image).convert("RGB")
    except OSError as error:
        parser.error(str(error))
    torch.set_num_threads(arguments.threads)
    rv.set_num_threads(arguments.threads)

    model = timm.create_model("hf-hub:timm/resnet18.a1_in1k", pretrained=True).eval()
    images = create_transform(**resolve_model_data_config(model))(photograph)[None]
    network = ResNet(model)

    logits, expected = network(images), model(images)
    torch.testing.assert_close(logits, expected, rtol=0, atol=1e-4)
    labels = ImageNetInfo()
    for probability, index in zip(*logits[0].softmax(0).topk(5), strict=True):
        print(f"{probability:6.1%}  {labels.index_to_description(int(index))}")
    print(f"The logits match PyTorch's to {(logits - expected).abs().max():.1e}.")

    # PyTorch is faster with channels-last weights, and then keeps that layout throughout.
    model.to(memory_format=torch.channels_last)
    seconds = median_seconds({"PyTorch": model, "Ranvier": network}, images)
    print(
        f"On {arguments.threads} thread(s): PyTorch {seconds['PyTorch'] * 1e3:.1f} ms, "
        f"Ranvier {seconds['Ranvier'] * 1e3:.1f} ms ({rv.get_isa()}), "
        f"{seconds['PyTorch'] / seconds['Ranvier']:.2f}x."
    )


if __name__ == "__main__":
    main()
