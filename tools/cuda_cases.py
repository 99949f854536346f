"""What time_cuda.py times."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import ranvier as rv

TENSOR_BYTES = 256 << 20
TYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
LENGTHS = (64, 77, 256, 768, 1000, 4096, 16384, 50257, 65536)
_EPS = 1e-5


@dataclass(frozen=True)
class Work:
    """Two ways to one result, and their arguments."""

    ours: Callable[..., Any]
    theirs: Callable[..., Any]
    arguments: Sequence[Tensor]
    flops: int = 0


@dataclass(frozen=True)
class Case:
    """One line of a table. It holds no tensors, so another process can take it."""

    operator: str
    type: str
    shape: tuple[int, ...]

    def __str__(self) -> str:
        """Return the name that --match searches."""
        return f"{self.operator} {self.type} {'x'.join(map(str, self.shape))}"

    def work(self) -> Work:
        """Make the tensors."""
        x = torch.randn(self.shape, dtype=TYPES[self.type], device="cuda")
        return (ROW_OPERATORS | _OTHER_OPERATORS)[self.operator](x)


def _normal(like: Tensor, *shape: int) -> Tensor:
    return torch.randn(shape, dtype=like.dtype, device=like.device)


def _channels_last(x: Tensor) -> Tensor:
    return x.contiguous(memory_format=torch.channels_last)


def _same_name(name: str, *options: Any, library: Any = F) -> Callable[..., Work]:
    ours, theirs = getattr(rv, name), getattr(library, name)
    return lambda *tensors: Work(
        lambda *xs: ours(*xs, *options), lambda *xs: theirs(*xs, *options), tensors
    )


def _layer_norm(x: Tensor) -> Work:
    n = x.shape[-1]
    return Work(
        lambda x, w, b: rv.layer_norm(x, n, w, b),
        lambda x, w, b: F.layer_norm(x, (n,), w, b),
        (x, _normal(x, n), _normal(x, n)),
    )


def _rms_norm(x: Tensor) -> Work:
    n = x.shape[-1]
    return Work(
        lambda x, w: rv.rms_norm(x, n, w, _EPS),
        lambda x, w: F.rms_norm(x, (n,), w, _EPS),
        (x, _normal(x, n)),
    )


def _add_layer_norm(x: Tensor) -> Work:
    n = x.shape[-1]
    return Work(
        lambda x, skip, w, b: rv.layer_norm(x, n, w, b, skip=skip, return_sum=True),
        lambda x, skip, w, b: (F.layer_norm(total := x + skip, (n,), w, b), total),
        (x, torch.randn_like(x), _normal(x, n), _normal(x, n)),
    )


# PyTorch is given the statistics that its forward pass would have saved. Ranvier computes them.
def _layer_norm_backward(x: Tensor) -> Work:
    n = x.shape[-1]
    weight, bias = _normal(x, n), _normal(x, n)
    _, mean, scale = torch.native_layer_norm(x, (n,), weight, bias, _EPS)
    return Work(
        lambda grad, x, w, *_: rv.layer_norm_backward(grad, x, n, w),
        lambda grad, x, w, b, mean, scale: torch.ops.aten.native_layer_norm_backward(
            grad, x, (n,), mean, scale, w, b, [True] * 3
        ),
        (torch.randn_like(x), x, weight, bias, mean, scale),
    )


def _rms_norm_backward(x: Tensor) -> Work:
    n = x.shape[-1]
    weight = _normal(x, n)
    _, scale = torch.ops.aten._fused_rms_norm(x, (n,), weight, _EPS)
    return Work(
        lambda grad, x, w, _: rv.rms_norm_backward(grad, x, n, w, _EPS)[:2],
        lambda grad, x, w, scale: torch.ops.aten._fused_rms_norm_backward(
            grad, x, (n,), scale, w, [True] * 2
        ),
        (torch.randn_like(x), x, weight, scale),
    )


def _group_norm_silu(x: Tensor) -> Work:
    return Work(
        lambda x, w, b: rv.group_norm(x, 32, w, b, activation="silu"),
        lambda x, w, b: F.silu(F.group_norm(x, 32, w, b)),
        (x, _normal(x, x.shape[1]), _normal(x, x.shape[1])),
    )


def _linear(activation: str, x: Tensor) -> Work:
    n = x.shape[-1]
    return Work(
        partial(rv.linear, activation=activation),
        lambda x, w, b: getattr(F, activation)(F.linear(x, w, b)),
        (x, _normal(x, n, n) / math.sqrt(n), _normal(x, n)),
        flops=2 * x.numel() * n,
    )


def _conv_relu(x: Tensor) -> Work:
    n = x.shape[1]
    return Work(
        partial(rv.conv2d, padding=1, activation="relu"),
        lambda x, w, b: F.conv2d(x, w, b, padding=1).relu_(),
        (_channels_last(x), _channels_last(_normal(x, n, n, 3, 3)), _normal(x, n)),
        flops=2 * x.numel() * n * 9,
    )


ROW_OPERATORS: dict[str, Callable[[Tensor], Work]] = {
    "layer_norm": _layer_norm,
    "rms_norm": _rms_norm,
    "add_layer_norm": _add_layer_norm,
    "softmax": _same_name("softmax", -1),
    "log_softmax": _same_name("log_softmax", -1),
    "layer_norm_backward": _layer_norm_backward,
    "rms_norm_backward": _rms_norm_backward,
}

_add = _same_name("add", library=torch)
_max_pool = _same_name("max_pool2d", 3, 2, 1)
_OTHER_OPERATORS: dict[str, Callable[[Tensor], Work]] = {
    "group_norm_silu": _group_norm_silu,
    "group_norm_silu_nhwc": lambda x: _group_norm_silu(_channels_last(x)),
    "relu": _same_name("relu"),
    "gelu": _same_name("gelu"),
    "silu": _same_name("silu"),
    "add": lambda x: _add(x, torch.randn_like(x)),
    "add_row": lambda x: _add(x, _normal(x, x.shape[-1])),
    "add_transposed": lambda x: _add(x, _normal(x, *x.shape[::-1]).T),
    "mul_number": _same_name("mul", 2.5, library=torch),
    "sum_rows": _same_name("sum", 1, library=torch),
    "sum_columns": _same_name("sum", 0, library=torch),
    "amax_all": _same_name("amax", library=torch),
    "max_pool": _max_pool,
    "max_pool_nhwc": lambda x: _max_pool(_channels_last(x)),
    "avg_pool": _same_name("avg_pool2d", 2),
    "global_pool_nhwc": lambda x: _same_name("adaptive_avg_pool2d", 1)(_channels_last(x)),
    "linear_relu": partial(_linear, "relu"),
    "linear_gelu": partial(_linear, "gelu"),
    "conv3x3_relu_nhwc": _conv_relu,
}


def _large(operator: str, type: str, *inner: int) -> Case:
    count = math.ceil(TENSOR_BYTES / (TYPES[type].itemsize * math.prod(inner)))
    return Case(operator, type, (count, *inner))


def row_cases(lengths: Sequence[int]) -> list[Case]:
    return [_large(name, type, n) for name in ROW_OPERATORS for type in TYPES for n in lengths]


def other_cases() -> Iterator[Case]:
    for name in _OTHER_OPERATORS:
        for type in ("f32", "bf16"):
            if name.startswith("linear"):
                yield Case(name, type, (8192, 2048))
            elif name.startswith("conv"):
                yield Case(name, type, (32, 128, 56, 56))
            elif "pool" in name or name.startswith("group_norm"):
                yield _large(name, type, 256, 64, 64)
            else:
                yield _large(name, type, 4096)


def tiny_cases() -> list[Case]:
    names = ("relu", "add", "mul_number", "layer_norm", "add_layer_norm", "softmax", "sum_rows")
    return [Case(name, "f32", (4, 64)) for name in (*names, "linear_relu")]
