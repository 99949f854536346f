"""Keeps AOTAutograd from taking apart operators whose gradients Ranvier has."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import fx

from ranvier.torch._lowering import example
from ranvier.torch._whole_recurrent import FUNCTIONS, recurrent
from ranvier.torch._whole_resampling import interpolate


def _replace(node: fx.Node, target: Any, *args: Any, **kwargs: Any) -> None:
    with node.graph.inserting_before(node):
        new = node.graph.call_function(target, args, kwargs)
    node.replace_all_uses_with(new, propagate_meta=True)
    node.graph.erase_node(node)


def _is_global_pool(node: fx.Node) -> bool:
    if node.target is not F.adaptive_avg_pool2d or not node.args:
        return False
    return all(isinstance(each, int) and each == 1 for each in example(node).shape[-2:])


def keep_whole(graph: fx.Graph) -> None:
    """Replace calls in Dynamo's graph by others that give the same."""
    for node in list(graph.nodes):
        if node.target is F.interpolate:
            _replace(node, interpolate, *node.args, **node.kwargs)
        elif node.target in FUNCTIONS and not node.kwargs:
            _replace(node, recurrent, FUNCTIONS[node.target], *node.args)
        elif _is_global_pool(node):
            # PyTorch would turn it into a mean, whose strides it then changes in place.
            _replace(node, torch.ops.aten._adaptive_avg_pool2d.default, node.args[0], [1, 1])
