"""Measure Ranvier's share of a compiled model's first call, and peak memory beside eager's.

Each figure comes from a new process, which has imported the same modules.
"""

import argparse
import multiprocessing
import random
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from ranvier.torch import backend
from time_models import IMAGE_MODELS, TEXT_MODELS, load


def first_call(name: str, freeze: bool) -> tuple[float, float]:
    """Return the seconds of the first call, and of those the back end's and its graph's."""
    ours = 0.0

    def clocked(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            nonlocal ours
            start = time.perf_counter()
            result = function(*args, **kwargs)
            ours += time.perf_counter() - start
            return clocked(result) if function is backend else result

        return call

    model, x = load(name, 1)
    fast = torch.compile(model, backend=clocked(backend), options={"freeze": freeze})
    start = time.perf_counter()
    fast(x)
    return time.perf_counter() - start, ours


def peak_mebibytes() -> float:
    status = Path("/proc/self/status").read_text(encoding="ascii")
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def peaks(name: str, batch: int, sizes: int, compiles: bool) -> list[float]:
    """Return how far memory rose over the loaded model: at one size, and after more sizes."""
    model, x = load(name, 1)
    x = x.repeat(batch, *[1] * (x.ndim - 1))
    run = torch.compile(model, backend="ranvier", dynamic=sizes > 0) if compiles else model
    # PyTorch's own tracer is loaded for both, and loading the model leaves no peak behind.
    torch.compile(torch.nn.Linear(2, 2), backend="eager")(torch.ones(2))
    Path("/proc/self/clear_refs").write_text("5", encoding="ascii")
    start = peak_mebibytes()
    run(x)
    rises = [peak_mebibytes() - start]
    draw = random.Random(0)
    for count in range(1, sizes + 1):
        height, width = (draw.randint(40, size) for size in x.shape[2:])
        run(x[..., :height, :width].contiguous())
        if count in (sizes // 5, sizes):
            rises.append(peak_mebibytes() - start)
    return rises


def _inference() -> None:
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)


def main() -> None:
    names = [*IMAGE_MODELS, *TEXT_MODELS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=["first-call", "memory"])
    parser.add_argument("--models", nargs="+", choices=names, default=["resnet18"])
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--sizes", type=int, default=0, help="smaller images after the first")
    arguments = parser.parse_args()
    with multiprocessing.get_context("fork").Pool(1, _inference, maxtasksperchild=1) as pool:
        for name in arguments.models:
            for choice in (False, True):
                if arguments.measure == "first-call":
                    total, ours = pool.apply(first_call, (name, choice))
                    mode = "frozen" if choice else "default"
                    print(f"{name:16} {mode:8} {ours:.2f} s of {total:.2f} s", flush=True)
                else:
                    rises = pool.apply(peaks, (name, arguments.batch, arguments.sizes, choice))
                    mode = "default" if choice else "eager"
                    print(f"{name:16} {mode:8}", *(f"{each:.0f} MiB" for each in rises), flush=True)


if __name__ == "__main__":
    main()
