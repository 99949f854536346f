"""The one `torch.autograd.Function`, which runs an operator forward and its rule backward."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, TypeAlias

import torch

import ranvier as rv

# An argument's name, and the tensor's place in it if it is a list.
_Key: TypeAlias = tuple[str, int | None]


class Call(SimpleNamespace):
    """A forward call as its rule sees it.

    It has each argument by name, `output` and any `indices`, the function's `name`, and `needs`,
    the names that need gradients. A tensor that the rule does not read has only its shape.
    """

    def select(self, *names: str) -> dict[str, Any]:
        """Return those of these arguments that the function has."""
        return {name: vars(self)[name] for name in names if name in vars(self)}


@dataclass(frozen=True)
class Rule:
    """`gradients(call, *grad_outputs)` gives each needed argument's gradient, by name."""

    gradients: Callable[..., Mapping[str, Any]]
    reads: Collection[str]


def apply(function: Callable[..., Any], rule: Rule, arguments: Mapping[str, Any]) -> Any:
    """Return `function(**arguments)`, recorded. A `residual` and a relu may be fused in it."""
    tensors = dict(_tensors_in(arguments))
    options = _filled(arguments, dict.fromkeys(tensors))
    operator: Any = RanvierOperator
    return operator.apply((function, rule, options, list(tensors)), *tensors.values())


def sum_to(gradient: torch.Tensor, shape: torch.Size) -> torch.Tensor:
    """Undo broadcasting from `shape`."""
    padded = (1,) * (gradient.ndim - len(shape)) + tuple(shape)
    dims = [dim for dim, size in enumerate(padded) if size != gradient.shape[dim]]
    return (rv.sum(gradient, dims) if dims else gradient).reshape(shape)


def _tensors_in(arguments: Mapping[str, Any]) -> Iterator[tuple[_Key, torch.Tensor]]:
    for name, value in arguments.items():
        for place, item in enumerate(value) if isinstance(value, list) else [(None, value)]:
            if isinstance(item, torch.Tensor):
                yield (name, place), item


def _filled(options: Mapping[str, Any], tensors: Mapping[_Key, Any]) -> dict[str, Any]:
    filled = {name: [*each] if isinstance(each, list) else each for name, each in options.items()}
    for (name, place), tensor in tensors.items():
        if place is None:
            filled[name] = tensor
        else:
            filled[name][place] = tensor
    return filled


class RanvierOperator(torch.autograd.Function):
    """Its name shows in `grad_fn`."""

    @staticmethod
    def forward(ctx: Any, description: Any, *inputs: torch.Tensor) -> Any:
        """Run the operator, and save only the tensors that its rule reads."""
        function, rule, options, keys = ctx.description = description
        tensors = dict(zip(keys, inputs, strict=True))
        arguments = _filled(options, tensors)
        reads = {*rule.reads, *(["output"] if options.get("activation") else [])}
        # A later call in training would write to statistics that this one did not use.
        if options.get("training") or options.get("use_input_stats"):
            reads -= {"running_mean", "running_var"}
        if "indices" in reads:
            output, indices = function(**arguments | {"return_indices": True})
            tensors["indices", None] = indices
            result = (output, indices) if options["return_indices"] else output
        else:
            result = function(**arguments)
        tensors["output", None] = result[0] if isinstance(result, tuple) else result

        ctx.saved_keys = [key for key in tensors if key[0] in reads]
        ctx.save_for_backward(*(tensors.pop(key) for key in ctx.saved_keys))
        ctx.unread = {key: SimpleNamespace(shape=each.shape) for key, each in tensors.items()}
        return result

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor, *other_grads: torch.Tensor) -> Any:
        """Undo the fused steps, and then run the rule."""
        function, rule, options, keys = ctx.description
        if torch.is_grad_enabled():
            raise RuntimeError(
                f"{function.__name__}: Ranvier has no second derivatives; use create_graph=False"
            )
        needed = dict(zip(keys, ctx.needs_input_grad[1:], strict=True))
        saved = dict(zip(ctx.saved_keys, ctx.saved_tensors, strict=True))
        call = Call(
            **_filled(options, saved | ctx.unread),
            name=function.__name__,
            needs={name for (name, _), is_needed in needed.items() if is_needed},
        )
        if options.get("activation"):
            grad = rv.activation_backward(grad, call.output, "relu", from_output=True)
        gradients = {}
        if "residual" in call.needs:
            gradients["residual"] = sum_to(grad, call.residual.shape)
        if call.needs != {"residual"}:
            gradients.update(rule.gradients(call, grad, *other_grads))

        def gradient_of(name: str, place: int | None) -> Any:
            return gradients[name] if place is None else gradients[name][place]

        return None, *(gradient_of(*key) if needed[key] else None for key in keys)
