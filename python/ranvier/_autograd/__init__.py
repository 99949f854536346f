"""Puts a call into PyTorch's autograd. The extension comes here only if a tensor needs a gradient.

A call is taken apart into its operator and its fused steps, since a step's derivative needs the
value that fusion would not have stored. The extension has checked the arguments already.
"""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np
import torch

import ranvier as rv
from ranvier._autograd import _borrowed, _gradients
from ranvier._autograd._function import apply

# Their results are integers or bool.
_DISCRETE = {
    *("eq", "ne", "lt", "le", "gt", "ge", "isnan", "isinf", "any", "all", "argmin", "argmax"),
    *("logical_and", "logical_or", "logical_xor", "logical_not"),
}


def record(function: Callable[..., Any], given: dict[str, Any]) -> Any:
    """Return `function(**given)`, with a place in autograd's graph."""
    name = function.__name__
    if name in _DISCRETE:
        with torch.no_grad():
            return function(**given)
    if given.get("out") is not None:
        _refuse(name, "out cannot be used while a tensor requires grad")
    if given.get("return_statistics"):
        _refuse(name, "return_statistics cannot be used while a tensor requires grad")
    if name not in _gradients.RULES and name not in _borrowed.FUNCTIONS and name != "elementwise":
        _refuse(name, "an argument requires grad, but this function has no gradient")

    arguments = _defaults(function) | {key: _tensors(name, value) for key, value in given.items()}
    arguments.pop("out", None)
    for statistic in ("running_mean", "running_var"):
        if getattr(given.get(statistic), "requires_grad", False):
            _refuse(name, f"{statistic} requires grad, but has no gradient")
        if statistic in given:
            arguments[statistic] = given[statistic]  # It may be written, so a copy will not do.
    if arguments.pop("inplace", False):
        input = arguments.pop("input")
        return input.copy_(_with_steps(function, arguments | {"input": input.clone()}))
    if "skip" not in arguments:
        return _with_steps(function, arguments)
    if (skip := arguments.pop("skip")) is not None:
        arguments["input"] = _binary(torch.add, arguments["input"], skip)
    total = arguments["input"] if arguments.pop("return_sum") else None
    result = _with_steps(function, arguments)
    return result if total is None else (result, total)


def _refuse(name: str, reason: str) -> NoReturn:
    raise ValueError(f"{name}: {reason}; call it under torch.no_grad(), or pass tensor.detach()")


@functools.cache
def _defaults(function: Callable[..., Any]) -> dict[str, Any]:
    parameters = inspect.signature(function).parameters.values()
    return {p.name: p.default for p in parameters if p.default is not p.empty}


def _tensors(name: str, value: Any) -> Any:
    """Return `value` with torch tensors in place of any other arrays."""
    if isinstance(value, list | tuple):
        return [_tensors(name, item) for item in value]
    if isinstance(value, rv.Blocked):
        _refuse(name, "a Blocked cannot be used while a tensor requires grad")
    if isinstance(value, np.ndarray | memoryview):
        return torch.from_numpy(np.array(value))
    if hasattr(value, "__dlpack__") and not isinstance(value, torch.Tensor):
        return torch.utils.dlpack.from_dlpack(value)
    return value


def _with_steps(function: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    name = function.__name__
    steps = list(arguments.pop("epilogue", None) or ())
    operands = list(arguments.pop("operands", None) or ())
    for step in steps:
        if isinstance(step, list | rv.Accumulate) or step == "accumulate":
            _refuse(name, f"the epilogue's step {step!r} has no gradient")
    borrows = name == "elementwise" or _borrowed.is_needed(name, arguments)
    # The derivative of these follows from the result, so they can stay fused.
    if not steps and not borrows and arguments.get("activation") in (None, "relu"):
        return apply(function, _gradients.RULES[name], arguments)

    if (residual := arguments.pop("residual", None)) is not None:
        steps.append("add")
        operands.append(residual)
    if (activation := arguments.pop("activation", None)) is not None:
        steps.append(activation)
    if name == "elementwise":
        result = arguments["input"] if steps else arguments["input"].clone()
    elif borrows:
        arguments.pop("candidate", None)
        result = _borrowed.FUNCTIONS[name](function, **arguments)
    else:
        result = apply(function, _gradients.RULES[name], arguments)
    return _run_steps(result, steps, operands)


def _run_steps(result: Any, steps: Sequence[Any], operands: Sequence[torch.Tensor]) -> Any:
    remaining = iter(operands)
    for step in steps:
        if step in ("add", "mul"):
            result = _binary(getattr(torch, step), result, next(remaining))
        else:
            result = apply(_gradients.activate, _gradients.STEP, {"input": result, "step": step})
    return result


def _binary(operation: Callable[..., Any], result: torch.Tensor, operand: torch.Tensor) -> Any:
    """A fused operand does not change the result's type."""
    combined = operation(result, operand)
    return combined.to(result.dtype) if result.is_floating_point() else combined
