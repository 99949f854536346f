"""Random numbers, which PyTorch's generator draws ahead of a forward graph so as not to cut it."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx

from ranvier.torch import _pool
from ranvier.torch._lowering import example
from ranvier.torch._sizes import SYMBOLIC, function_of, source_of, symbols_in

_ATEN = torch.ops.aten

# The method that fills a tensor with the same numbers, and whether it takes the call's arguments
# after the first. None of these reads a tensor's values.
_FILLS: dict[object, tuple[str, bool]] = {
    _ATEN.bernoulli.p: ("bernoulli_", True),
    _ATEN.uniform.default: ("uniform_", True),
    _ATEN.normal_functional.default: ("normal_", True),
    _ATEN.rand.default: ("uniform_", False),
    _ATEN.rand_like.default: ("uniform_", False),
    _ATEN.randn.default: ("normal_", False),
    _ATEN.randn_like.default: ("normal_", False),
}


def split_dropout(input: Tensor, p: float, train: bool | None) -> Any:
    """Decompose `native_dropout` into a draw and a product. The mask is eager's for a seed."""
    if train is False or not 0 < p < 1:
        return NotImplemented
    mask = _ATEN.bernoulli.p(torch.empty_like(input, dtype=torch.bool), 1 - p)
    return _ATEN.native_dropout_backward(input, mask, 1 / (1 - p)), mask


def _drawing(node: fx.Node, symbols: list[object]) -> Callable[..., Tensor]:
    method, has_arguments = _FILLS[node.target]
    arguments = node.args[1:] if has_arguments else ()
    value = example(node)
    dtype = value.dtype
    layouts = function_of(symbols, [source_of((list(value.shape), value.stride()))])

    def draw(*numbers: object) -> Tensor:
        (result,) = _pool.allocate(layouts(*numbers), [dtype])
        getattr(result, method)(*arguments)
        return result

    return draw


def _may_draw(node: fx.Node) -> bool:
    is_nested = isinstance(node.target, torch._ops.HigherOrderOperator)
    return is_nested or torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())


def hoist_draws(graph: fx.Graph) -> None:
    """Move draws to the start in their order, up to the first that has to stay where it is."""
    inputs = graph.find_nodes(op="placeholder")
    numbers = [node for node in inputs if isinstance(example(node), SYMBOLIC)]
    symbols = {each: node for node in numbers if (each := example(node).node.expr).is_Symbol}
    last = max(inputs)
    for node in list(filter(_may_draw, graph.nodes)):
        if (
            node.target not in _FILLS
            or node.kwargs.get("generator") is not None
            or any(isinstance(each, fx.Node) for each in node.args[1:])
            or not symbols_in(example(node)) <= symbols.keys()
        ):
            break
        node.target = _drawing(node, list(symbols))
        node.args, node.kwargs = tuple(symbols.values()), {}
        node.meta["draws"] = True
        last.append(node)
        last = node
    graph.eliminate_dead_code(lambda node: "draws" in node.meta or node.is_impure())
