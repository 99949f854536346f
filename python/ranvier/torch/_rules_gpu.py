"""The nodes that become calls of Ranvier's functions on a GPU, where it has no graph.

These are the operators of its row kernels. A rule takes PyTorch's arguments, as nodes.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import fx
from torch.fx.experimental.symbolic_shapes import statically_known_true

import ranvier as rv
from ranvier.torch._builder import UnsupportedError, require
from ranvier.torch._lowering import example
from ranvier.torch._sizes import example_of


@dataclass(frozen=True)
class GpuCall:
    """`function(input, **options)`, in place of `nodes`. The last of those has its result."""

    function: Callable[..., Any]
    input: fx.Node
    options: dict[str, Any]
    nodes: tuple[fx.Node, ...] = field(default=(), kw_only=True)

    @property
    def name(self) -> str:
        """Such as "add+layer_norm"."""
        parts = ("add" if "skip" in self.options else None, self.function.__name__)
        return "+".join(filter(None, (*parts, self.options.get("activation"))))


def _value_of(argument: Any) -> Any:
    return example_of(example(argument)) if isinstance(argument, fx.Node) else argument


def _eps(eps: Any) -> Any:
    value = _value_of(eps)
    require(eps is None or (isinstance(value, int | float) and value >= 0), "its eps is unusual")
    return eps


def _layer_norm(
    input: fx.Node,
    normalized_shape: object,
    weight: fx.Node | None = None,
    bias: fx.Node | None = None,
    eps: object = 1e-5,
    cudnn_enable: bool = True,
) -> GpuCall:
    options = {"normalized_shape": normalized_shape, "weight": weight, "bias": bias}
    return GpuCall(rv.layer_norm, input, options | {"eps": _eps(eps)})


def _rms_norm(
    input: fx.Node, normalized_shape: object, weight: fx.Node | None = None, eps: object = None
) -> GpuCall:
    options = {"normalized_shape": normalized_shape, "weight": weight, "eps": _eps(eps)}
    return GpuCall(rv.rms_norm, input, options)


def _group_norm(
    input: fx.Node,
    num_groups: object,
    weight: fx.Node | None = None,
    bias: fx.Node | None = None,
    eps: object = 1e-5,
    cudnn_enabled: bool = True,
) -> GpuCall:
    options = {"num_groups": num_groups, "weight": weight, "bias": bias, "eps": _eps(eps)}
    return GpuCall(rv.group_norm, input, options)


def _is_last(dim: object, input: fx.Node) -> bool:
    return dim in (-1, example(input).ndim - 1)


def _along_rows(function: Callable[..., Any]) -> Callable[..., GpuCall]:
    # The other arguments can only change the result's type, which is checked.
    def rule(input: fx.Node, dim: object = None, *_: object, **__: object) -> GpuCall:
        require(_is_last(dim, input), "it is not over the last dimension")
        return GpuCall(function, input, {"dim": -1})

    return rule


_RULES: dict[object, Callable[..., GpuCall]] = {
    **dict.fromkeys((F.layer_norm, torch.layer_norm), _layer_norm),
    **dict.fromkeys((F.rms_norm, torch.rms_norm), _rms_norm),
    **dict.fromkeys((F.group_norm, torch.group_norm), _group_norm),
    **dict.fromkeys((F.softmax, torch.softmax, "softmax"), _along_rows(rv.softmax)),
    **dict.fromkeys((F.log_softmax, torch.log_softmax, "log_softmax"), _along_rows(rv.log_softmax)),
}

ADDITIONS = (operator.add, torch.add, "add")
_PRODUCTS = (operator.mul, torch.mul, "mul")
_CASTS = ("to", "float", "type_as")


def operands_of(node: object, targets: tuple[object, ...], count: int) -> tuple[Any, ...] | None:
    """Return the arguments of a node that calls one of `targets` with `count` and no keywords."""
    if not isinstance(node, fx.Node) or not node.op.startswith("call"):
        return None
    fits = node.target in targets and len(node.args) == count and not node.kwargs
    return node.args if fits else None


def _expect(condition: object) -> None:
    require(condition, "it is not an RMS norm")


class _SpelledOutRmsNorm:
    """Reads `weight * (x * rsqrt(x.pow(2).mean(-1, keepdim=True) + eps))`, as in Llama and T5.

    `x` may be widened to float32 first, and the inner product narrowed again.
    """

    def __init__(self) -> None:
        self.nodes: set[fx.Node] = set()

    def take(self, node: Any, targets: tuple[object, ...], count: int) -> tuple[Any, ...]:
        operands = operands_of(node, targets, count) or ()
        _expect(operands)
        self.nodes.add(node)
        return operands

    def before_cast(self, node: Any, dtype: torch.dtype) -> Any:
        is_cast = isinstance(node, fx.Node) and node.op == "call_method" and node.target in _CASTS
        if not is_cast or example(node).dtype != dtype:
            return node
        self.nodes.add(node)
        return node.args[0]

    def squared(self, mean: Any) -> Any:
        _expect(isinstance(mean, fx.Node) and mean.target in ("mean", torch.mean))
        given = dict(zip(("input", "dim", "keepdim"), mean.args, strict=False)) | mean.kwargs
        _expect(given.keys() == {"input", "dim", "keepdim"} and given["keepdim"] is True)
        self.nodes.add(mean)
        base, exponent = self.take(given["input"], ("pow", torch.pow, operator.pow), 2)
        _expect(exponent == 2 and isinstance(base, fx.Node) and _is_last(given["dim"], base))
        return base

    def read(self, result: fx.Node, weight: Any, scaled: Any) -> GpuCall:
        product = self.before_cast(scaled, example(result).dtype)
        wide, scale = self.take(product, _PRODUCTS, 2)
        (variance,) = self.take(scale, (torch.rsqrt, "rsqrt"), 1)
        mean, eps = self.take(variance, ADDITIONS, 2)
        x = self.before_cast(wide, torch.float32)
        _expect(self.before_cast(self.squared(mean), torch.float32) is x)
        _expect(isinstance(weight, fx.Node) and isinstance(example(weight), torch.Tensor))
        _expect(example(x).ndim > 0 and example(weight).ndim == 1)
        sizes = (example(x).shape[-1], example(weight).shape[0])
        size = example_of(sizes[0])
        _expect(size is not None and all(statically_known_true(each == size) for each in sizes))
        nodes = (*sorted(self.nodes), result)
        return replace(_rms_norm(x, (size,), weight, eps), nodes=nodes)


def _spelled_out_rms_norm(node: fx.Node) -> GpuCall | None:
    factors = operands_of(node, _PRODUCTS, 2)
    if factors is None:
        return None
    for weight, scaled in (factors, factors[::-1]):
        try:
            return _SpelledOutRmsNorm().read(node, weight, scaled)
        except UnsupportedError:
            continue
    return None


def call_for(node: fx.Node) -> GpuCall | None:
    """Return the call that gives this node's result. UnsupportedError says why one does not fit."""
    if not node.op.startswith("call") or node.target not in _RULES:
        return _spelled_out_rms_norm(node)
    try:
        return replace(_RULES[node.target](*node.args, **node.kwargs), nodes=(node,))
    except TypeError as error:
        raise UnsupportedError(f"Ranvier does not take these arguments ({error})") from error
