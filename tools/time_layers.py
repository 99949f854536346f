"""Time Python calls on raw weights beside torch.nn.functional, for the layers of some suites.

Convolutions run in NCHW and in channels-last, weights included, as after `model.to(...)`. Products
of two matrices run as `linear`, unless the suite has no weights; all others run as `matmul`.
"""

import argparse
import re
import statistics
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import torch

from beside_torch import time_both

# The form that it is reported under, the call, and its tensors.
Variant = tuple[str, str, dict[str, torch.Tensor]]


def convolutions(descriptor: str) -> Iterator[Variant]:
    """Read benchdnn's syntax, in which an axis that is left out repeats the first."""
    fields = {key: int(value) for key, value in re.findall(r"([a-z]+)(\d+)", descriptor)}
    first = next(axis for axis in "dhw" if f"i{axis}" in fields)
    axes = [axis if f"i{axis}" in fields else first for axis in "dhw"["dhw".index(first) :]]

    def each(letter: str, default: int = 0) -> tuple[int, ...]:
        return tuple(fields.get(letter + axis, default) for axis in axes)

    groups = fields.get("g", 1)
    x = torch.randn(fields["mb"], fields["ic"], *each("i"))
    w = torch.randn(fields["oc"], fields["ic"] // groups, *each("k"))
    b = torch.randn(fields["oc"])
    dilation = tuple(gaps + 1 for gaps in each("d"))
    call = f"conv{len(axes)}d(x, w, b, {each('s', 1)}, {each('p')}, {dilation}, {groups})"
    yield "NCHW", call, {"x": x, "w": w, "b": b}
    x, w = (tensor.movedim(1, -1).contiguous().movedim(-1, 1) for tensor in (x, w))
    yield "channels-last", call, {"x": x, "w": w, "b": b}


def products(descriptor: str, has_weights: bool) -> Iterator[Variant]:
    x, w = (torch.randn(*map(int, shape.split("x"))) for shape in descriptor.split(":"))
    if has_weights and w.ndim == 2:
        yield "linear", "linear(x, w, b)", {"x": x, "w": w.T.contiguous(), "b": w[0].clone()}
    else:
        yield "matmul", "matmul(x, w)", {"x": x, "w": w}


def problems(arguments: list[str]) -> Iterator[tuple[str, Variant]]:
    """Yield the variants of each descriptor, and of each line of each file."""
    for argument in arguments:
        text = Path(argument).read_text() if argument.endswith(".txt") else argument
        has_weights = "--weights=raw" not in text
        for descriptor in re.findall(r'^(\w[^\s"]*?)(?:n".*)?$', text, re.MULTILINE):
            is_product = ":" in descriptor
            variants = products(descriptor, has_weights) if is_product else convolutions(descriptor)
            yield from ((descriptor, variant) for variant in variants)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="+", help="files of bench/suites/, or lines of them")
    parser.add_argument("--seconds", type=float, default=0.05, help="the least time for each")
    arguments = parser.parse_args()

    speedups = defaultdict(list)
    print(f"{'problem':56} {'form':13} {'PyTorch, us':>11} {'Ranvier, us':>11} {'speed-up':>8}")
    for descriptor, (form, call, tensors) in problems(arguments.problems):
        theirs, ours = (time * 1e6 for time in time_both(call, tensors, arguments.seconds))
        print(f"{descriptor:56} {form:13} {theirs:11.1f} {ours:11.1f} {theirs / ours:7.2f}x")
        speedups[form].append((theirs / ours, descriptor))
    for form, results in speedups.items():
        mean = statistics.geometric_mean(speedup for speedup, _ in results)
        lowest, descriptor = min(results)
        print(f"{form}: geometric mean {mean:.2f}x, lowest {lowest:.2f}x ({descriptor})")


if __name__ == "__main__":
    main()
