"""Decides what each node of Dynamo's graph is to Ranvier.

Ranvier's values are pure, while PyTorch's share memory and change in place. So Ranvier only ever
makes tensors that own their memory. A view is made anew from its base wherever it is read, by
Ranvier or by PyTorch. Ranvier writes to an input by giving it a new value, and PyTorch does every
other write that a second name could see.
"""

import enum
import operator
from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import statically_known_true

from ranvier.torch._builder import UnsupportedError, require
from ranvier.torch._lowering import check, example, is_view, name_of, rule_of, tensors_in
from ranvier.torch._sizes import SYMBOLIC, symbols_in

# After these, Dynamo's examples no longer show what earlier nodes gave, or a tensor has parts that
# its memory does not.
_OPAQUE = frozenset(
    {"squeeze_", "unsqueeze_", "transpose_", "t_", "swapaxes_", "swapdims_", "as_strided_",
     "resize_", "resize_as_", "set_", "detach_", "requires_grad_",
     "_enter_dual_level", "_make_dual"}
)  # fmt: skip


class Role(enum.Enum):
    """What a node is."""

    INPUT = enum.auto()
    SIZE = enum.auto()  # Numbers that follow from the graph's symbols.
    VIEW = enum.auto()
    RANVIER = enum.auto()
    WRITE = enum.auto()  # Ranvier changes the input that is its first argument. Nothing reads it.
    PYTORCH = enum.auto()


@dataclass
class Partition:
    """The role of each node, and why PyTorch has those that it has."""

    roles: dict[fx.Node, Role] = field(default_factory=dict)
    reasons: dict[fx.Node, str] = field(default_factory=dict)
    # The node that gives each symbol's value.
    symbols: dict[object, fx.Node] = field(default_factory=dict)
    # The name of an operator that leaves the whole graph to PyTorch.
    opaque: str | None = None
    # Whether the graph is one pass of a step of training.
    trains: bool = False


def storages_of(node: fx.Node) -> set[int]:
    """Return what identifies the memory of the node's tensors."""
    plain = (each for each in tensors_in(example(node)) if torch._C._has_storage(each))
    return {tensor.untyped_storage()._cdata for tensor in plain}


def _is_numbers(value: object) -> bool:
    if isinstance(value, tuple | list):
        return bool(value) and all(map(_is_numbers, value))
    return isinstance(value, (int, float, *SYMBOLIC))


def _wraps_a_number(node: fx.Node) -> bool:
    return getattr(node.meta.get("grapharg"), "pass_arg_as_tensor", False)


class _Partitioner:
    def __init__(self, graph: fx.Graph) -> None:
        self.result = Partition()
        self.position = {node: index for index, node in enumerate(graph.nodes)}
        self.names_of: defaultdict[int, list[fx.Node]] = defaultdict(list)  # By storage.
        self.result.opaque = next(
            (
                name_of(n)
                for n in graph.nodes
                if name_of(n) in _OPAQUE or n.kwargs.get("out") is not None
            ),
            None,
        )
        for node in graph.find_nodes(op="placeholder"):
            self.note_symbol(node)

    def note_symbol(self, node: fx.Node) -> None:
        value = example(node)
        if isinstance(value, SYMBOLIC) and value.node.expr.is_Symbol:
            self.result.symbols.setdefault(value.node.expr, node)

    def add(self, node: fx.Node) -> None:
        try:
            self.result.roles[node] = self.role_of(node)
        except UnsupportedError as error:
            self.result.roles[node] = Role.PYTORCH
            self.result.reasons[node] = str(error)
        for storage in storages_of(node):
            self.names_of[storage].append(node)

    def role_of(self, node: fx.Node) -> Role:
        # As an input, the log's entry is made first, and so splits no graph.
        if node.op in ("placeholder", "get_attr") or node.target is torch._C._log_api_usage_once:
            return Role.INPUT
        opaque = self.result.opaque
        require(opaque is None, f"the graph has {opaque}, which changes a tensor's form")
        value = example(node)
        # Dynamo may pass a float, such as a norm's eps, as a tensor that the graph then unwraps.
        if (
            name_of(node) == "item"
            and isinstance(value, SYMBOLIC)
            and value.node.has_hint()
            and all(map(_wraps_a_number, node.all_input_nodes))
        ):
            self.note_symbol(node)
            return Role.INPUT
        needed = symbols_in([value, *map(example, node.all_input_nodes)])
        require(needed <= self.result.symbols.keys(), "a size depends on the data")
        if _is_numbers(value):
            return Role.SIZE
        for each in node.all_input_nodes:
            require(example(each) is not None, "an argument is not known")
        return self.role_of_operator(node)

    def role_of_operator(self, node: fx.Node) -> Role:
        check(node)
        value = example(node)
        shares = any(storage in self.names_of for storage in storages_of(node))
        if shares and rule_of(node).views:
            # Such as `to` with nothing to change. A write to its result is not through a view.
            if isinstance(
                base := node.args[0] if node.args else None, fx.Node
            ) and value is example(base):
                node.replace_all_uses_with(base)
            return Role.VIEW
        require(not any(each.requires_grad for each in tensors_in(value)), GRADIENTS)
        if not shares:
            return Role.RANVIER
        written = node.args[0] if node.args else None
        require(
            isinstance(written, fx.Node) and storages_of(written) == storages_of(node),
            "it writes in place",
        )
        assert isinstance(written, fx.Node)
        if self.result.roles[written] is Role.INPUT:
            self.make_update(node, written)
            return Role.WRITE
        require(node.target is not operator.setitem, "it writes to a part of a tensor")
        self.make_pure(node, written)
        return Role.RANVIER

    def make_update(self, node: fx.Node, written: fx.Node) -> None:
        """Have the readers of a write to an input read that input."""
        # An assignment has no result to show that it records gradients.
        operands = tensors_in([example(each) for each in node.all_input_nodes])
        if node.target is operator.setitem:
            require(not any(each.requires_grad for each in operands), GRADIENTS)
        (storage,) = storages_of(node)
        others = (self.result.roles[name] for name in self.names_of[storage] if name is not written)
        require(
            all(role in (Role.VIEW, Role.WRITE) for role in others),
            "it writes to an input that has another name",
        )
        node.replace_all_uses_with(written)

    def make_pure(self, node: fx.Node, written: fx.Node) -> None:
        """Turn a write in place into a new tensor, which later readers take instead."""

        def comes_later(user: fx.Node) -> bool:
            return self.position[user] > self.position[node]

        result = example(node)
        whole = result.numel() * result.element_size() == result.untyped_storage().nbytes()
        require(
            not result._is_view() or statically_known_true(whole), "it writes to a part of a tensor"
        )
        (storage,) = storages_of(node)
        for name in self.names_of[storage]:
            require(
                self.result.roles[name] is not Role.INPUT, "it writes through a view of an input"
            )
            require(not any(each.requires_grad for each in tensors_in(example(name))), GRADIENTS)
            require(
                name is written or not any(map(comes_later, name.users)),
                "it writes to a tensor that has views",
            )
        written.replace_all_uses_with(node, comes_later)
        self.names_of[storage].clear()


class _FunctionalPartitioner(_Partitioner):
    """For AOTAutograd's graphs, in which only the last nodes write, and only to inputs."""

    def role_of_operator(self, node: fx.Node) -> Role:
        roles = self.result.roles
        require("draws" not in node.meta, "it draws random numbers")
        source: Any = node.args[0] if node.args else None
        if node.target is operator.getitem and roles[source] is not Role.VIEW:
            # As a value of its own, one result can leave a graph while the others stay inside.
            return roles[source]
        check(node)
        if node.target is torch.ops.aten.copy_.default:
            require(roles[source] is Role.INPUT, "it writes through a view of an input")
            node.replace_all_uses_with(source)
            return Role.WRITE
        schema = getattr(node.target, "_schema", None)
        require(schema is None or not schema.is_mutable, "it writes in place")
        return Role.VIEW if is_view(node) else Role.RANVIER


GRADIENTS = "it needs gradients"


def partition(graph: fx.Graph) -> Partition:
    """Give each node its role. After a write in place, readers take the write's result."""
    return _partition(graph, _Partitioner)


def partition_functional(graph: fx.Graph) -> Partition:
    """Give each node of a forward or backward pass its role."""
    for node in graph.find_nodes(op="call_function", target=operator.getitem):
        node.args[0].append(node)
    return replace(_partition(graph, _FunctionalPartitioner), trains=True)


def _partition(graph: fx.Graph, kind: type[_Partitioner]) -> Partition:
    # `torch.export` puts one before each conversion. Tracing checked it, and guards keep it true.
    assertion = torch.ops.aten._assert_tensor_metadata.default
    for node in graph.find_nodes(op="call_function", target=assertion):
        graph.erase_node(node)
    partitioner = kind(graph)
    for node in graph.nodes:
        if node.op != "output":
            partitioner.add(node)
    return partitioner.result
