"""Recurrent layers as one operator, which AOTAutograd would otherwise unroll over time."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import ranvier
from ranvier.torch._builder import FLOATS, Builder, Value
from ranvier.torch._rules import rule

FUNCTIONS: dict[object, str] = {
    getattr(torch, name): name for name in ("lstm", "gru", "rnn_tanh", "rnn_relu")
}
_SETTINGS = ("has_biases", "num_layers", "bidirectional", "batch_first")


def _count_states(kind: str) -> int:
    return 2 if kind == "lstm" else 1


def _options(kind: str, settings: Sequence[int]) -> tuple[str, dict[str, Any]]:
    name, _, nonlinearity = kind.partition("_")
    options: dict[str, Any] = dict(zip(_SETTINGS, map(bool, settings), strict=True))
    options["num_layers"] = settings[1]
    return name, options | ({"nonlinearity": nonlinearity} if nonlinearity else {})


# `tensors` holds the input, the states and the parameters.
@torch.library.custom_op("ranvier::recur", mutates_args=())
def _recur(kind: str, tensors: Sequence[Tensor], settings: Sequence[int]) -> list[Tensor]:
    end = 1 + _count_states(kind)
    state = tensors[1:end] if kind == "lstm" else tensors[1]
    has_biases, layers, *layout = settings
    results = getattr(torch, kind)(
        tensors[0], state, tensors[end:], bool(has_biases), layers, 0, False, *map(bool, layout)
    )
    return [each.contiguous() for each in results]


@_recur.register_fake
def _results(kind: str, tensors: Sequence[Tensor], settings: Sequence[int]) -> list[Tensor]:
    input, *states = tensors[: 1 + _count_states(kind)]
    output = input.new_empty((*input.shape[:2], states[0].shape[2] * (1 + settings[2])))
    return [output, *(each.new_empty(each.shape) for each in states)]


@torch.library.custom_op("ranvier::recur_backward", mutates_args=())
def _recur_backward(
    kind: str, grads: Sequence[Tensor], tensors: Sequence[Tensor], settings: Sequence[int]
) -> list[Tensor]:
    name, options = _options(kind, settings)
    given, end = [each.detach() for each in tensors], len(grads)
    results = getattr(ranvier, name + "_backward")(*grads, *given[:end], given[end:], **options)
    return [each.contiguous() for each in results]


@_recur_backward.register_fake
def _gradients(kind: str, grads: object, tensors: Sequence[Tensor], _: object) -> list[Tensor]:
    return [each.new_empty(each.shape) for each in tensors]


def _remember(ctx: Any, inputs: tuple[Any, ...], output: object) -> None:
    ctx.kind, tensors, ctx.settings = inputs
    ctx.save_for_backward(*tensors)


def _differentiate(ctx: Any, grads: list[Tensor]) -> tuple[Any, ...]:
    return None, _recur_backward(ctx.kind, grads, ctx.saved_tensors, ctx.settings), None


_recur.register_autograd(_differentiate, setup_context=_remember)


def _with_cell(kind: str, values: Sequence[Value]) -> list[Value | None]:
    """Keep the place of the cell state, which only an LSTM has."""
    return [*values] if kind == "lstm" else [*values[:2], None, *values[2:]]


@rule("ranvier::recur")
def _lower(g: Builder, kind: str, tensors: Sequence[Value], settings: Any) -> list[Value]:
    name, options = _options(kind, settings)
    return g.calls(name, len(g.result), *_with_cell(kind, tensors), **options)


@rule("ranvier::recur_backward")
def _lower_backward(g: Builder, kind: str, grads: Any, tensors: Any, settings: Any) -> list[Value]:
    name, options = _options(kind, settings)
    inputs = (*_with_cell(kind, grads), *_with_cell(kind, tensors))
    return g.calls(name + "_backward", len(tensors), *inputs, **options)


def recurrent(kind: str, input: Tensor, *given: Any) -> Any:
    """Give the results of `torch.lstm` or its like, by that operator if it can."""
    state, params, has_biases, layers, dropout, train, *layout = given
    is_packed = isinstance(has_biases, tuple | list)
    draws = not is_packed and train and dropout > 0 and layers > 1
    if is_packed or draws or input.dtype not in FLOATS or torch.is_autocast_enabled("cpu"):
        return getattr(torch, kind)(input, *given)
    tensors = [input, *(state if kind == "lstm" else [state]), *params]
    return tuple(_recur(kind, tensors, [int(each) for each in (has_biases, layers, *layout)]))
