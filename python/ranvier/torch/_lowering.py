"""Lowers one of Dynamo's nodes by its rule."""

import operator
import re
from collections.abc import Callable, Iterator
from typing import Any, cast

import torch
from torch import fx
from torch._subclasses.fake_tensor import FakeTensor
from torch.amp.autocast_mode import _enter_autocast

from ranvier.torch import (  # noqa: F401
    _fused,
    _rules_backward,
    _rules_elementwise,
    _rules_layers,
    _rules_quantized,
    _rules_sequences,
    _rules_views,
    _rules_weight_only,
)
from ranvier.torch._builder import SMALL_INTEGERS, TYPES, Builder, UnsupportedError, Value, require
from ranvier.torch._rules import Rule
from ranvier.torch._rules_aten import rule_for
from ranvier.torch._sizes import example_of

_IN_PLACE_OPERATORS = {
    getattr(operator, "i" + name): name
    for name in ("add", "sub", "mul", "truediv", "floordiv", "pow", "and", "or", "xor")
}


def example(node: fx.Node) -> Any:
    """Return what the node gives, with fake tensors and symbolic numbers.

    An assignment to items counts as giving the tensor that it changes.
    """
    if node.target is operator.setitem and isinstance(node.args[0], fx.Node):
        node = node.args[0]
    return node.meta.get("example_value")


def tensors_in(value: object) -> Iterator[torch.Tensor]:
    """Yield the tensors of a node's result."""
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, tuple | list):
        for item in value:
            yield from tensors_in(item)


def values_in(value: object) -> list[Value]:
    """Return the values of a lowered node, as `tensors_in` orders its tensors."""
    items = value if isinstance(value, list) else [value]
    return [item for item in items if isinstance(item, Value)]


def name_of(node: fx.Node) -> str:
    """Return the name of the node's function or method."""
    target = getattr(node.target, "overloadpacket", node.target)
    return str(getattr(target, "__name__", target))


def is_view(node: fx.Node) -> bool:
    """Return whether a node of a graph of ATen operators shows its first argument's memory."""
    if node.target is operator.getitem:
        return is_view(cast("fx.Node", node.args[0]))
    return getattr(node.target, "is_view", False)


def rule_of(node: fx.Node) -> Rule:
    """Return the node's rule, or raise UnsupportedError."""
    found = rule_for(node.target) if node.op in ("call_function", "call_method") else None
    if found is None:
        raise UnsupportedError("Ranvier lacks it")
    return found


def _label_of(node: fx.Node) -> str:
    """Return the path of the node's module, as `named_modules` gives it, or else its own name."""
    stack = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack")
    source = next(reversed(stack.values()))[0] if stack else ""
    steps = re.findall(r"""\['(.*?)'\]|\["(.*?)"\]|\[(\d+)\]|\.(\w+)|, '(.*?)'\)""", source)
    # The first step names the variable that holds the model.
    names = ["".join(step) for step in steps[1:]]
    return ".".join(name for name in names if name != "_modules") or node.name


def check_plain(tensor: torch.Tensor) -> None:
    """Refuse a tensor whose memory is not simply its elements."""
    plain = type(tensor) is FakeTensor and not torch._C._functorch.is_functorch_wrapped_tensor(
        tensor
    )
    require(
        plain and tensor.layout == torch.strided and not tensor.is_nested and not tensor.is_neg(),
        "a tensor is not a plain one",
    )


def check_tensor(tensor: torch.Tensor, types: dict[torch.dtype, str]) -> None:
    """Refuse a tensor that Ranvier's graph cannot take."""
    check_plain(tensor)
    require(tensor.device.type == "cpu", f"a tensor is on {tensor.device}")
    require(tensor.dtype in types, f"Ranvier does not take {tensor.dtype} here")


def inputs_for(g: Builder, value: Any) -> Any:
    """Add an input for each tensor of a node's result."""
    if isinstance(value, torch.Tensor):
        return g.input(value)
    return [inputs_for(g, item) for item in value] if isinstance(value, tuple | list) else value


def lower(g: Builder, node: fx.Node, value_of: Callable[[fx.Node], Any]) -> Any:
    """Record the node, and return its value or its list of values."""

    def argument(source: fx.Node) -> Any:
        return (
            value_of(source) if any(True for _ in tensors_in(example(source))) else example(source)
        )

    args, kwargs = fx.node.map_arg((node.args, node.kwargs), argument)
    g.result = example(node)
    g.name = _IN_PLACE_OPERATORS.get(node.target) or name_of(node).strip("_")
    g.autocast = torch.is_autocast_enabled("cpu") or bool(
        node.graph.find_nodes(op="call_function", target=_enter_autocast, sort=False)
    )
    g.tape.label(_label_of(node))
    result = rule_of(node).lower(g, *args, **kwargs)
    if isinstance(result, Value):
        return result.like(g.result)
    return [
        None if each is None else value.like(each)
        for value, each in zip(result, g.result, strict=True)
    ]


def check(node: fx.Node) -> None:
    """Raise UnsupportedError unless the node lowers to the types and shapes that PyTorch gives."""
    refused = () if rule_of(node).takes_integers else SMALL_INTEGERS
    types = {dtype: name for dtype, name in TYPES.items() if dtype not in refused}
    results = list(tensors_in(example(node)))
    require(results, "it gives no tensor")
    inputs: list[torch.Tensor] = []
    for tensor in (*results, *tensors_in([example(each) for each in node.all_input_nodes])):
        check_tensor(tensor, types)

    def input_of(source: fx.Node) -> Any:
        inputs.extend(tensors_in(example(source)))
        return inputs_for(g, example(source))

    def form(tensor: torch.Tensor) -> tuple[str, list[int]]:
        return types[tensor.dtype], [example_of(size) for size in tensor.shape]

    g = Builder()
    try:
        slots = [value.slot for value in values_in(lower(g, node, input_of))]
        forms = g.tape.infer([form(each) for each in inputs], list(g.parameters.values()), slots)
    except (TypeError, ValueError, AttributeError, IndexError, ArithmeticError) as error:
        raise UnsupportedError(f"Ranvier does not take these arguments ({error})") from error
    require(forms == [form(each) for each in results], "Ranvier would give another type or shape")
