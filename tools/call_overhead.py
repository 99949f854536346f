"""Time tiny calls on torch tensors beside the same calls in PyTorch, on one thread."""

import torch

from beside_torch import time_both

SHAPES = {"x": (1, 2, 4, 4), "w": (2, 2, 3, 3), "b": (2,), "m": (2, 4), "n": (4, 2)}
CALLS = (
    "conv2d(x, w, b, padding=1)",
    "linear(m, m, b)",
    "linear(m, m)",
    "matmul(m, n)",
    "max_pool2d(x, 2)",
    "avg_pool2d(x, 2)",
    "adaptive_avg_pool2d(x, 1)",
    "relu(x)",
    "leaky_relu(x, 0.1)",
    "silu(x)",
    "gelu(x)",
    "exp(x)",
)


def main() -> None:
    tensors = {name: torch.randn(shape) for name, shape in SHAPES.items()}
    print("| Call | PyTorch, ns | Ranvier, ns | Speed-up |\n|---|---|---|---|")
    for call in CALLS:
        theirs, ours = (time * 1e9 for time in time_both(call, tensors, seconds=1))
        print(f"| `{call}` | {theirs:.0f} | {ours:.0f} | {theirs / ours:.2f}x |")


if __name__ == "__main__":
    main()
