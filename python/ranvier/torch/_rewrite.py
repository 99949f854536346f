"""Builds the graph that runs: PyTorch's nodes in their order, with segments between them."""

import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx

from ranvier.torch._lowering import example, name_of
from ranvier.torch._partition import Partition, Role
from ranvier.torch._rules_gpu import GpuCall
from ranvier.torch._segment import Segment
from ranvier.torch._sizes import function_of, source_of
from ranvier.torch._snapshots import Freezing

_COMPUTED = (Role.RANVIER, Role.WRITE)


def _read_by_pytorch(graph: fx.Graph, partition: Partition) -> set[fx.Node]:
    """Return the nodes whose results must exist as PyTorch's own objects."""
    needed: set[fx.Node] = set()
    for node in reversed(graph.nodes):
        role = partition.roles.get(node, Role.PYTORCH)
        if role is Role.PYTORCH or (role is Role.VIEW and node in needed):
            needed.update(node.all_input_nodes)
    return needed


class _Rewriter:
    def __init__(
        self, graph: fx.Graph, partition: Partition, freezing: Freezing, precision: str
    ) -> None:
        self.partition = partition
        self.freezing = freezing
        self.precision = precision
        self.needed = _read_by_pytorch(graph, partition)
        self.graph = fx.Graph()
        self.copies: dict[fx.Node, Any] = {}

    def copy(self, node: fx.Node) -> None:
        self.copies[node] = self.graph.node_copy(node, self.copies.__getitem__)
        self.copies[node].meta = (
            {"left": (name_of(node), self.partition.reasons[node])}
            if node in self.partition.reasons
            else {}
        )

    def symbols(self) -> tuple[fx.Node, ...]:
        return tuple(self.copies[node] for node in self.partition.symbols.values())

    def call(self, function: Callable[..., object], *args: Any) -> fx.Node:
        return self.graph.call_function(function, args)

    def is_read_outside(self, node: fx.Node, run: set[fx.Node]) -> bool:
        roles = self.partition.roles
        return node in self.needed or any(
            self.is_read_outside(user, run)
            if roles.get(user) is Role.VIEW
            else roles.get(user) in _COMPUTED and user not in run
            for user in node.users
        )

    def tensors_of(self, node: fx.Node) -> list[fx.Node]:
        def walk(copy: Any, value: object) -> list[fx.Node]:
            if not isinstance(value, tuple | list):
                return [copy] if isinstance(value, torch.Tensor) else []
            return [
                each
                for i, item in enumerate(value)
                for each in walk(self.call(operator.getitem, copy, i), item)
            ]

        return walk(self.copies[node], example(node))

    def add_segment(self, nodes: Sequence[fx.Node]) -> None:
        run = set(nodes)
        outputs = [node for node in nodes if self.is_read_outside(node, run)]
        if not outputs and all(self.partition.roles[node] is not Role.WRITE for node in nodes):
            return
        segment = Segment(nodes, outputs, self.partition, self.freezing, self.precision)
        inputs = [tensor for node in segment.inputs for tensor in self.tensors_of(node)]
        results = self.call(segment.__call__, self.symbols(), *inputs)
        taken = (self.call(operator.getitem, results, i) for i in itertools.count())
        for node in outputs:
            value = example(node)
            if isinstance(value, torch.Tensor):
                self.copies[node] = next(taken)
            else:
                self.copies[node] = tuple(None if item is None else next(taken) for item in value)

    def add_gpu_call(self, call: GpuCall) -> None:
        input, options = fx.node.map_arg((call.input, call.options), self.copies.__getitem__)
        # PyTorch's kernels copy such an input too, and the result takes its layout.
        input = self.graph.call_method("contiguous", (input,))
        result = self.graph.call_function(call.function, (input,), options)
        result.meta["on_gpu"] = call.name
        if call.options.get("return_sum"):
            self.copies[call.nodes[0]] = self.call(operator.getitem, result, 1)
            result = self.call(operator.getitem, result, 0)
        self.copies[call.nodes[-1]] = result

    def add_run(self, nodes: Sequence[fx.Node]) -> None:
        """Add nodes between which PyTorch does nothing, so that their order does not matter."""
        roles = self.partition.roles
        self.add_segment([node for node in nodes if roles[node] in _COMPUTED])
        for node in nodes:
            if node in self.needed and roles[node] is Role.VIEW:
                self.copy(node)
            elif node in self.needed and roles[node] is Role.SIZE:
                size = function_of(self.partition.symbols, [source_of(example(node))])
                self.copies[node] = self.call(operator.getitem, self.call(size, *self.symbols()), 0)


def rewrite(
    module: fx.GraphModule,
    partition: Partition,
    freezing: Freezing,
    precision: str,
    gpu_calls: Sequence[GpuCall],
) -> fx.GraphModule:
    """Return a module that gives the same results. Each node left to PyTorch has meta["left"]."""
    rewriter = _Rewriter(module.graph, partition, freezing, precision)
    for node in module.graph.nodes:
        if partition.roles.get(node) is Role.INPUT:
            rewriter.copy(node)
    replaced = {node: call for call in gpu_calls for node in call.nodes}
    run: list[fx.Node] = []
    for node in module.graph.nodes:
        if partition.roles.get(node, Role.PYTORCH) is Role.PYTORCH:
            rewriter.add_run(run)
            run = []
            if node not in replaced:
                rewriter.copy(node)
            elif node is replaced[node].nodes[-1]:
                rewriter.add_gpu_call(replaced[node])
        else:
            run.append(node)
    return fx.GraphModule(module, rewriter.graph)
