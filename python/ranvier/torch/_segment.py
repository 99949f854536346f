"""A run of nodes that is one Ranvier graph."""

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any, cast

import torch
from torch import fx

from ranvier import _core
from ranvier.torch import _pool, _recording
from ranvier.torch._alignment import aligned
from ranvier.torch._builder import Builder
from ranvier.torch._fallback import run_in_pytorch
from ranvier.torch._growing import grown_from
from ranvier.torch._lowering import example, inputs_for, lower, tensors_in, values_in
from ranvier.torch._partition import Partition, Role
from ranvier.torch._sizes import function_of, source_of, symbols_in
from ranvier.torch._snapshots import Freezing, FrozenGraphs

_SHARED_MEMORY = "an input that is written is misaligned or shares its memory"
_ODD_QUANTIZATION = "a scale is negative, or a zero point does not fit its values' type"


def _input_that_grows(node: fx.Node, inputs: list[fx.Node]) -> int | None:
    """Return the place of the input that this node concatenates onto, if its size may change."""
    parts = node.args[0] if node.target is torch.cat and node.args else None
    first = parts[0] if isinstance(parts, tuple | list) else None
    if not isinstance(first, fx.Node) or first not in inputs or not symbols_in(example(first)):
        return None
    return inputs.index(first) if example(first).dtype == example(node).dtype else None


class Segment:
    """Called with the symbols' values and the tensors of `inputs`, it gives those of `outputs`.

    It also does the nodes' writes to its inputs.
    """

    __name__ = "ranvier_segment"

    def __init__(
        self,
        nodes: Sequence[fx.Node],
        outputs: Sequence[fx.Node],
        partition: Partition,
        freezing: Freezing,
        precision: str,
    ) -> None:
        g = Builder(precision)
        values: dict[fx.Node, Any] = {}
        views: dict[fx.Node, Any] = {}
        self.inputs: list[fx.Node] = []

        def value_of(node: fx.Node) -> Any:
            if partition.roles[node] is Role.VIEW:
                if node not in views:
                    views[node] = lower(g, node, value_of)
                return views[node]
            if node not in values:
                self.inputs.append(node)
                values[node] = inputs_for(g, example(node))
            return values[node]

        written = set()
        for node in nodes:
            values[node] = lower(g, node, value_of)
            if partition.roles[node] is Role.WRITE:
                target = cast("fx.Node", node.args[0])
                values[target] = values[node]
                written.add(target)
                views.clear()
        owners = [node for node in self.inputs for _ in tensors_in(example(node))]
        self._written = [i for i, node in enumerate(owners) if node in written]
        objection = [reduce(partial(g.call, "logical_or"), g.objections)] if g.objections else []
        self._may_object = bool(objection)
        slots = [value.slot for value in objection] + [
            value.slot
            for node in (*outputs, *(owners[i] for i in self._written))
            for value in values_in(values[node])
        ]
        self._in_pytorch = partial(run_in_pytorch, nodes, outputs, self.inputs, partition.symbols)
        results = [tensor for node in outputs for tensor in tensors_in(example(node))]
        self._types = [tensor.dtype for tensor in results]
        self._trains = partition.trains
        self._grown_from = [
            _input_that_grows(node, owners) for node in outputs for _ in tensors_in(example(node))
        ]
        layouts = source_of([(list(tensor.shape), tensor.stride()) for tensor in results])
        parameters = f"[{', '.join(g.parameters)}]"
        self._sizes = function_of(partition.symbols, (parameters, layouts))

        make_graph = partial(_core.Graph, g.tape, slots)
        self._graph: _core.Graph | FrozenGraphs = (
            make_graph([None] * len(owners))
            if freezing.weights.isdisjoint(owners)
            else FrozenGraphs(owners, freezing, make_graph)
        )

    def _allocate(
        self, layouts: Sequence[_pool.Layout], inputs: Sequence[torch.Tensor]
    ) -> tuple[torch.Tensor, ...]:
        if self._trains:
            return _pool.allocate(layouts, self._types)
        # They have the strides that PyTorch would give them.
        return tuple(
            torch.empty_strided(shape, strides, dtype=dtype, device="cpu")
            if source is None
            else grown_from(inputs[source], shape, strides)
            for (shape, strides), dtype, source in zip(
                layouts, self._types, self._grown_from, strict=True
            )
        )

    def __call__(
        self, symbols: tuple[object, ...], *inputs: torch.Tensor
    ) -> tuple[torch.Tensor, ...]:
        parameters, layouts = self._sizes(*symbols)
        outputs = self._allocate(layouts, inputs)
        written = tuple([inputs[i] for i in self._written])
        graph = self._graph
        live: Sequence[torch.Tensor] = inputs
        if isinstance(graph, FrozenGraphs):
            graph, live = graph.find(inputs)
        objection = (torch.empty((), dtype=torch.bool, device="cpu"),) if self._may_object else ()
        if not _run(graph, live, objection + outputs, written, parameters):
            return self._in_pytorch(symbols, inputs, _SHARED_MEMORY)
        if objection and objection[0]:
            if written:
                raise ValueError(
                    f"ranvier: {_ODD_QUANTIZATION}, in a graph that writes to an input"
                )
            return self._in_pytorch(symbols, inputs, _ODD_QUANTIZATION)
        return outputs


class _BadValueError(IndexError, RuntimeError, ValueError):
    """PyTorch raises one or another of these for such a value, by the operator."""


def _run(
    graph: _core.Graph,
    inputs: Sequence[torch.Tensor],
    outputs: tuple[torch.Tensor, ...],
    written: tuple[torch.Tensor, ...],
    parameters: list[int],
) -> bool:
    """Return false, with nothing changed, if Ranvier cannot write to the memory of `written`."""
    arguments = (inputs, outputs + written, parameters, torch.get_num_threads())
    try:
        if (recording := _recording.current.get()) is None:
            graph.run(*arguments)
        else:
            recording.run_graph(graph, arguments)
    except ValueError as error:
        if written and "graph: output" in str(error):
            return False
        if "not aligned" not in str(error):
            # With the sizes already checked, this is a bad index or divisor.
            raise _BadValueError(*error.args) from None
        return _run(graph, tuple(map(aligned, inputs)), outputs, written, parameters)
    if written:
        torch.autograd.graph.increment_version(written)
    return True
