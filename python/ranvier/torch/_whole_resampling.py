"""Resampling as one operator, which AOTAutograd would otherwise spell as indexing."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ranvier.torch._builder import FLOATS, Builder, Value
from ranvier.torch._rules import rule
from ranvier.torch._sizes import Size

_MODES = ("nearest", "nearest-exact", "linear", "bilinear", "trilinear", "bicubic")


def _options(size: Sequence[Size], scales: Sequence[float], mode: str, corners: bool) -> Any:
    sizing = {"scale_factor": list(scales)} if scales else {"size": list(size)}
    return {**sizing, "mode": mode, "align_corners": corners or None}


@torch.library.custom_op("ranvier::resample", mutates_args=())
def _resample(
    input: Tensor, size: Sequence[int], scales: Sequence[float], mode: str, corners: bool
) -> Tensor:
    result: Tensor = F.interpolate(input, **_options(size, scales, mode, corners))
    return _like(input, size).copy_(result)


@torch.library.custom_op("ranvier::resample_backward", mutates_args=())
def _resample_backward(
    grad: Tensor, size: Sequence[int], scales: Sequence[float], mode: str, corners: bool
) -> Tensor:
    name = "_upsample_nearest_exact" if mode == "nearest-exact" else f"upsample_{mode}"
    result = getattr(torch.ops.aten, f"{name}{len(size)}d_backward")(
        grad,
        grad.shape[2:],
        (*grad.shape[:2], *size),
        *([] if mode.startswith("nearest") else [corners]),
        *scales,
    )
    return _like(grad, size).copy_(result)


def _like(input: Tensor, size: Sequence[int], *_: object) -> Tensor:
    layout = torch._prims_common.suggest_memory_format(input)
    shape = (*input.shape[:2], *size)
    return torch.empty(shape, dtype=input.dtype, device=input.device, memory_format=layout)


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.arguments = (inputs[0].shape[2:], *inputs[2:])


def _differentiate(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
    return _resample_backward(grad, *ctx.arguments), None, None, None, None


_resample.register_fake(_like)
_resample_backward.register_fake(_like)
_resample.register_autograd(_differentiate, setup_context=_remember)


@rule("ranvier::resample")
def _lower_resample(g: Builder, input: Value, *given: Any) -> Value:
    return g.call("interpolate", input, **_options(*given))


@rule("ranvier::resample_backward")
def _lower_resample_backward(g: Builder, grad: Value, size: Any, *given: Any) -> Value:
    options = {f"forward.{name}": each for name, each in _options(grad.shape[2:], *given).items()}
    return g.call("interpolate_backward", grad, input_size=size, **options)


def interpolate(
    input: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Any:
    """Give `F.interpolate`'s result, by that operator if it can."""
    options = (size, scale_factor, mode, align_corners, recompute_scale_factor, antialias)
    result = F.interpolate(input, *options)  # Only its shape is read, if it is replaced.
    scales = [] if scale_factor is None or recompute_scale_factor else scale_factor
    scales = scales if isinstance(scales, tuple | list) else [scales] * (input.ndim - 2)
    if (
        antialias
        or mode not in _MODES
        or result.dtype != input.dtype
        or input.dtype not in FLOATS
        or not all(isinstance(each, int | float) for each in scales)
    ):
        return result
    return _resample(input, result.shape[2:], list(map(float, scales)), mode, bool(align_corners))
