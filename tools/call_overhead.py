"""Time tiny calls on torch tensors beside the same calls in PyTorch, on one thread."""

import statistics
import timeit

import torch
import torch.nn.functional as F

import ranvier as rv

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
ROUNDS = 15
CALLS_PER_ROUND = 5000


def main() -> None:
    torch.set_num_threads(1)
    rv.set_num_threads(1)
    tensors = {name: torch.randn(shape) for name, shape in SHAPES.items()}
    print("| Call | PyTorch, ns | Ranvier, ns | Speed-up |\n|---|---|---|---|")
    for call in CALLS:
        name = call.partition("(")[0]
        functions = (getattr(F if hasattr(F, name) else torch, name), getattr(rv, name))
        scopes = [{name: function, **tensors} for function in functions]
        torch.testing.assert_close(*(eval(call, scope) for scope in scopes))
        timers = [timeit.Timer(call, globals=scope) for scope in scopes]
        rounds = [[timer.timeit(CALLS_PER_ROUND) for timer in timers] for _ in range(ROUNDS)]
        theirs, ours = (
            statistics.median(times) / CALLS_PER_ROUND * 1e9 for times in zip(*rounds, strict=True)
        )
        print(f"| `{call}` | {theirs:.0f} | {ours:.0f} | {theirs / ours:.2f}x |")


if __name__ == "__main__":
    main()
