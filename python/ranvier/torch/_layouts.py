"""The strides of the tensors that leave a training graph, where PyTorch does not dictate them."""

import math
import operator
from typing import Any

import torch
from torch import fx

from ranvier.torch._lowering import example, is_view, tensors_in
from ranvier.torch._partition import Partition, Role
from ranvier.torch._segment import Segment
from ranvier.torch._sizes import example_of

_ATEN = torch.ops.aten
_CONVOLUTIONS = (_ATEN.convolution.default, _ATEN.convolution_backward.default)


def _order_of(tensor: torch.Tensor) -> list[int]:
    """Return the dimensions from the outermost in memory."""
    return sorted(range(tensor.ndim), key=lambda dim: -(example_of(tensor.stride(dim)) or 0))


def _is_row_major_image(node: fx.Node) -> bool:
    tensor = node.meta.get("val")
    if not isinstance(tensor, torch.Tensor) or tensor.ndim < 3:
        return False
    shape = [example_of(size) or 0 for size in tensor.shape]
    dense = [math.prod(shape[dim + 1 :]) for dim in range(tensor.ndim)]
    return list(map(example_of, tensor.stride())) == dense


def _lay_out(node: fx.Node, order: list[int]) -> None:
    value = example(node)
    if order != _order_of(value):
        dense = value.new_empty([value.shape[dim] for dim in order])
        node.meta["example_value"] = dense.permute([order.index(i) for i in range(value.ndim)])


def _ranks_of(node: fx.Node) -> set[int]:
    return {tensor.ndim for tensor in tensors_in(example(node))}


def mark_saved(forward: fx.Graph, num_fwd_outputs: int) -> None:
    """Let the row-major results that only the backward pass gets have any strides."""
    outputs: Any = forward.output_node().args[0]
    results = set(outputs[:num_fwd_outputs])
    for node in outputs[num_fwd_outputs:]:
        if node.op == "call_function" and node not in results and _is_row_major_image(node):
            node.meta["any_strides"] = True


def mark_restored(backward: fx.Graph) -> None:
    """Note the inputs that may come in other strides than were traced."""
    for node in filter(_is_row_major_image, backward.find_nodes(op="placeholder")):
        node.meta = {**node.meta, "any_strides": True}


def mark_gradients(forward: fx.Graph, backward: fx.Graph) -> None:
    """Ask for each gradient in its tensor's layout, which autograd then takes with no copy."""
    gradients: Any = backward.output_node().args[0]
    for input, gradient in zip(forward.find_nodes(op="placeholder"), gradients, strict=False):
        value = input.meta.get("val")
        if isinstance(value, torch.Tensor) and gradient is not None:
            gradient.meta["order"] = _order_of(value)


def choose_layouts(graph: fx.Graph, parts: Partition) -> None:
    """Keep what comes from a convolution channels-last, unless PyTorch reads it."""

    def stays_ours(node: fx.Node, may_leave: bool) -> bool:
        return all(
            may_leave
            if user.op == "output"
            else stays_ours(user, False)
            if parts.roles[user] is Role.VIEW
            else parts.roles[user] is not Role.PYTORCH
            for user in node.users
        )

    images: set[fx.Node] = set()
    for node in graph.nodes:
        keeps_layout = not is_view(node) or node.target in (operator.getitem, _ATEN.slice.Tensor)
        sources = [each for each in node.all_input_nodes if each in images]
        rank = max(_ranks_of(node), default=0)
        if node.target in _CONVOLUTIONS or (
            keeps_layout and rank > 2 and any(rank in _ranks_of(each) for each in sources)
        ):
            images.add(node)
        if parts.roles.get(node) is not Role.RANVIER or not isinstance(example(node), torch.Tensor):
            continue
        if len(node.meta.get("order", ())) == rank > 1 and stays_ours(node, True):
            _lay_out(node, node.meta["order"])
        elif node in images and stays_ours(node, "any_strides" in node.meta):
            _lay_out(node, [0, *range(2, rank), 1])


def restore_layouts(graph: fx.Graph, rewritten: fx.GraphModule) -> None:
    """Give PyTorch's nodes the saved tensors as they were traced."""
    inputs = (each.find_nodes(op="placeholder") for each in (graph, rewritten.graph))
    for original, node in zip(*inputs, strict=True):
        for user in list(node.users) if "any_strides" in original.meta else ():
            if not isinstance(getattr(user.target, "__self__", None), Segment):
                with rewritten.graph.inserting_before(user):
                    user.replace_input_with(node, node.graph.call_method("contiguous", (node,)))
    rewritten.recompile()
