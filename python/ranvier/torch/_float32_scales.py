"""Narrows the float64 scales of PyTorch's quantizing operators, since Ranvier has no float64."""

import operator
from typing import Any

import torch
from torch import fx

from ranvier.torch._builder import BYTES, NARROW
from ranvier.torch._rules import qualified_name


def choose_qparams(name: str, *args: object) -> tuple[torch.Tensor, torch.Tensor]:
    """Call the operator of this name. Its scales are float32 values, whatever their type."""
    scale, zero_point = getattr(torch.ops.quantized_decomposed, name)(*args)
    return scale.float(), zero_point.long()


def _name_of(node: fx.Node) -> str:
    """Return the name of a quantizing operator, and nothing for any other node."""
    namespace, _, name = qualified_name(node.target).partition("::")
    return name if namespace == "quantized_decomposed" else ""


def _type_of(argument: object) -> torch.dtype | None:
    value = argument.meta.get("example_value") if isinstance(argument, fx.Node) else None
    return value.dtype if isinstance(value, torch.Tensor) and value.is_cpu else None


def _takes_scale(node: fx.Node) -> bool:
    """Return whether it converts between bytes and floats that float32 can hold."""
    name = _name_of(node).removeprefix("de")
    if name not in ("quantize_per_tensor", "quantize_per_channel", "quantize_per_token"):
        return False
    ends = {_type_of(each) for each in (node, *node.args[:1])}
    return ends <= {torch.float32, *NARROW, *BYTES}


def _narrowed(value: Any) -> Any:
    with value.fake_mode:
        return value.float()


def _narrow_choice(node: fx.Node) -> None:
    """Have a choice give float32, if nothing can see its type."""
    unseen = all(
        part.target is operator.getitem
        and all(_takes_scale(user) and user.args[:1] != (part,) for user in part.users)
        for part in node.users
    )
    if node.kwargs or _type_of(node.args[0]) != torch.float32 or not unseen:
        return
    node.target, node.args = choose_qparams, (_name_of(node), *node.args)
    scale, zero_point = node.meta["example_value"]
    results: Any = _narrowed(scale), zero_point
    node.meta["example_value"] = results
    for part in node.users:
        part.meta["example_value"] = results[part.args[1]]


def narrow_scales(graph: fx.Graph) -> None:
    """Give each quantizing operator a float32 scale."""
    for node in list(graph.nodes):
        if _name_of(node).startswith("choose_qparams"):
            _narrow_choice(node)
        elif _takes_scale(node) and len(node.args) > 1 and _type_of(node.args[1]) == torch.float64:
            scale = node.args[1]
            with graph.inserting_before(node):
                narrow = graph.call_method("float", (scale,))
            narrow.meta["example_value"] = _narrowed(scale.meta["example_value"])
            node.update_arg(1, narrow)
