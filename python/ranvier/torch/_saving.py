"""Chooses what the backward pass computes again, so that training needs no more memory than eager.

Eager frees each saved tensor as it goes. One backward graph holds them all to its end, beside the
gradients and its arena, so it has to save less.
"""

import math
import operator
from collections.abc import Iterable
from typing import Any

import torch
from torch import fx

from ranvier.torch import _fused
from ranvier.torch._joint import add_call, value_of
from ranvier.torch._lowering import is_view
from ranvier.torch._sizes import SYMBOLIC, example_of

_ATEN = torch.ops.aten

# Each costs one pass over its result.
_CHEAP = frozenset(
    {_fused.normalize, torch.layer_norm, torch.group_norm, _ATEN.native_dropout_backward.default,
     _ATEN.gelu.default, _ATEN.silu.default, _ATEN.mish.default, _ATEN.hardswish.default,
     _ATEN.hardtanh.default, _ATEN.leaky_relu.default, _ATEN.mul.Tensor}
)  # fmt: skip
# The backward pass's arena, in the largest tensors that it computes.
_ARENA_TENSORS = 3


def _bytes_of(node: fx.Node) -> int:
    value = value_of(node)
    if not isinstance(value, torch.Tensor):
        return 0
    return math.prod(int(example_of(size) or 0) for size in value.shape) * value.element_size()


def _base_of(node: Any) -> Any:
    while is_view(node):
        node = node.args[0]
    return node


def _is_tensor(node: fx.Node) -> bool:
    return not isinstance(value_of(node), SYMBOLIC)


class Passes:
    """The two passes of a joint graph, as they are now."""

    def __init__(self, graph: fx.Graph) -> None:
        nodes = [node for node in graph.nodes if node.op not in ("placeholder", "output")]
        tags = [node.meta.get("partitioner_tag") == "is_forward" for node in nodes]
        count = len(tags) - tags[::-1].index(True) if any(tags) else 0
        self.forward, self.backward = nodes[:count], set(nodes[count:])

    def readers_of(self, node: fx.Node) -> list[fx.Node]:
        """Return the backward nodes that read its values."""
        return [user for user in node.users if user in self.backward and _is_tensor(user)]

    def saved_bytes(self) -> int:
        """Return the size of what the forward pass computes and the backward pass reads."""
        bases = {_base_of(node) for node in self.forward if self.readers_of(node)}
        return sum(_bytes_of(node) for node in bases if node.op != "placeholder")

    def repeat(self, node: fx.Node, target: Any, args: Iterable[Any]) -> None:
        """Have the backward pass get the node's value by this call."""
        readers = self.readers_of(node)
        copy = add_call(min(readers), target, tuple(args), value_of(node), **node.kwargs)
        self.backward.add(copy)
        for reader in readers:
            reader.replace_input_with(node, copy)


def _cheap_call(node: Any) -> tuple[Any, tuple[Any, ...]] | None:
    if node.target in _CHEAP:
        return node.target, node.args
    norm = node.args[0] if node.target is operator.getitem and node.args[1] == 0 else None
    if norm is None or norm.target is not _fused.batch_norm:
        return None
    # The statistics are its last results. They are gone if nothing reads them.
    items = {each.args[1] - len(value_of(norm)): each for each in norm.users}
    if -1 not in items:
        return None
    return _fused.normalize, (*norm.args[:3], items[-2], items[-1], *norm.args[5:8])


def save_less(graph: fx.Graph, num_fwd_outputs: int, eager_bytes: int) -> None:
    """Repeat views in the backward pass, and cheap operators until the memory is eager's."""
    passes = Passes(graph)
    for node in reversed(passes.forward):
        if is_view(node) and node.target is not operator.getitem and passes.readers_of(node):
            passes.repeat(node, node.target, node.args)

    outputs: Any = graph.output_node().args[0]
    results = {_base_of(each) for each in outputs[:num_fwd_outputs] if isinstance(each, fx.Node)}
    gradients = sum(_bytes_of(each) for each in outputs[num_fwd_outputs:] if each is not None)
    arena = _ARENA_TENSORS * max(map(_bytes_of, passes.forward), default=0)
    excess = passes.saved_bytes() + gradients + arena - eager_bytes
    written = {node.args[0] for node in graph.nodes if node.target is _ATEN.copy_.default}

    def is_at_hand(node: fx.Node) -> bool:
        if node.op == "placeholder" and node.meta.get("is_parameter"):
            return node not in written
        return not _is_tensor(node) or bool(passes.readers_of(node))

    for node in passes.forward:
        if excess <= 0:
            break
        # Checkpointing has made its own choice for the nodes that it has tagged.
        if node in results or "recompute" in node.meta or not passes.readers_of(node):
            continue
        call = _cheap_call(node)
        if call and all(is_at_hand(each) for each in call[1] if isinstance(each, fx.Node)):
            passes.repeat(node, *call)
            excess -= _bytes_of(node)
