"""Corrects the strides that Dynamo predicts, where eager's kernels give others.

This is done while it traces, so later views, `is_contiguous` and guards all follow eager too.
"""

import operator
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch._dynamo import utils
from torch._prims_common import suggest_memory_format
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx.experimental.symbolic_shapes import statically_known_true

from ranvier.torch._recompiles import is_tracing_for_ranvier


def _like_the_input(result: torch.Tensor, input: torch.Tensor, *_: Any, **__: Any) -> torch.Tensor:
    """Channels-last if the input is nearly so, and otherwise row-major."""
    return result.contiguous(memory_format=suggest_memory_format(input))


def _roll(result: torch.Tensor, input: torch.Tensor, shifts: Any, dims: Any = ()) -> torch.Tensor:
    """Eager concatenates two parts. If one is empty, or the roll is flat, that is row-major."""
    shifts, dims = (each if isinstance(each, tuple | list) else [each] for each in (shifts, dims))
    if not dims or dims == [None] or input.ndim < 4:
        return result
    for shift, dim in zip(shifts, dims, strict=True):
        size = input.shape[dim]
        if statically_known_true(size == 0) or statically_known_true(shift % size == 0):
            return result
    return _like_the_input(result, input)


def _of_a_line(result: torch.Tensor, *_: Any, **__: Any) -> torch.Tensor:
    return result.contiguous() if result.ndim <= 3 else result


def _pow(result: torch.Tensor, input: Any = None, *_: Any, **__: Any) -> torch.Tensor:
    return result if isinstance(input, torch.Tensor) else result.contiguous()


def _like_a_product(result: torch.Tensor, input: Any, other: Any, **_: Any) -> torch.Tensor:
    return torch.empty_like(input * other, dtype=result.dtype)


def _div(
    result: torch.Tensor, *args: Any, rounding_mode: Any = None, **kwargs: Any
) -> torch.Tensor:
    return result if rounding_mode is None else _like_a_product(result, *args, **kwargs)


# Each takes the predicted result and then the call's arguments, and gives eager's result.
_CORRECTIONS: dict[object, Callable[..., torch.Tensor]] = {
    **dict.fromkeys((F.batch_norm, torch.batch_norm, F.channel_shuffle), _like_the_input),
    **dict.fromkeys((torch.roll, "roll"), _roll),
    **dict.fromkeys((F.max_pool1d, torch.max_pool1d, F.interpolate), _of_a_line),
    **dict.fromkeys((torch.pow, operator.pow, "__rpow__"), _pow),
    **dict.fromkeys((torch.floor_divide, operator.floordiv, "floor_divide"), _like_a_product),
    **dict.fromkeys((torch.div, torch.divide, "div", "divide"), _div),
}


def install() -> None:
    """Apply the corrections whenever Dynamo traces for this back end."""
    run_node = utils.run_node

    def run_and_correct(tracer: Any, node: Any, args: Any, kwargs: Any, module: Any) -> Any:
        result = run_node(tracer, node, args, kwargs, module)
        # With gradients PyTorch runs the call, and sometimes by another kernel.
        applies = (
            type(result) is FakeTensor
            and result.is_cpu
            and result.layout == torch.strided
            and not result.requires_grad
            and kwargs.get("out") is None
            and node.target in _CORRECTIONS
            and is_tracing_for_ranvier()
        )
        return _CORRECTIONS[node.target](result, *args, **kwargs) if applies else result

    utils.run_node = run_and_correct  # type: ignore[assignment]
