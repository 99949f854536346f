"""A run of nodes that is one Ranvier graph."""

import weakref
from collections.abc import Sequence
from typing import Any

import torch
from torch import fx

from ranvier import _core
from ranvier.torch import _recording
from ranvier.torch._alignment import aligned
from ranvier.torch._builder import Builder
from ranvier.torch._lowering import example, inputs_for, lower, tensors_in, values_in
from ranvier.torch._partition import Partition, Role
from ranvier.torch._sizes import function_of, source_of
from ranvier.torch._snapshots import Snapshots, current_snapshots


class Segment:
    """Called with the symbols' values and the tensors of `inputs`, it gives those of `outputs`."""

    __name__ = "ranvier_segment"

    def __init__(
        self,
        nodes: Sequence[fx.Node],
        outputs: Sequence[fx.Node],
        partition: Partition,
        frozen: set[fx.Node],
    ) -> None:
        g = Builder()
        values: dict[fx.Node, Any] = {}
        self.inputs: list[fx.Node] = []

        def value_of(node: fx.Node) -> Any:
            if node not in values:
                if partition.roles[node] is Role.VIEW:
                    values[node] = lower(g, node, value_of)
                else:
                    self.inputs.append(node)
                    values[node] = inputs_for(g, example(node))
            return values[node]

        for node in nodes:
            values[node] = lower(g, node, value_of)
        self._tape = g.tape
        self._slots = [value.slot for node in outputs for value in values_in(values[node])]
        results = [tensor for node in outputs for tensor in tensors_in(example(node))]
        self._types = [tensor.dtype for tensor in results]
        layouts = source_of([(list(tensor.shape), tensor.stride()) for tensor in results])
        parameters = f"[{', '.join(g.parameters)}]"
        self._sizes = function_of(partition.symbols, (parameters, layouts))

        is_frozen = [node in frozen for node in self.inputs for _ in tensors_in(example(node))]
        self._frozen = [i for i, each in enumerate(is_frozen) if each]
        self._live = [i for i, each in enumerate(is_frozen) if not each]
        self._graph = None if self._frozen else self._make_graph([None] * len(is_frozen))
        self._frozen_graphs: weakref.WeakKeyDictionary[Snapshots, Any] = weakref.WeakKeyDictionary()

    def __call__(
        self, symbols: tuple[object, ...], *inputs: torch.Tensor
    ) -> tuple[torch.Tensor, ...]:
        parameters, layouts = self._sizes(*symbols)
        # They have the strides that PyTorch would give them.
        outputs = tuple(
            torch.empty_strided(shape, strides, dtype=dtype, device="cpu")
            for (shape, strides), dtype in zip(layouts, self._types, strict=True)
        )
        graph = self._graph
        if graph is None:
            graph = self._frozen_graph(inputs)
            inputs = tuple(inputs[i] for i in self._live)
        _run(graph, inputs, outputs, parameters)
        return outputs

    def _make_graph(self, constants: Sequence[_core.Constant | None]) -> _core.Graph:
        return _core.Graph(self._tape, constants, self._slots)

    def _frozen_graph(self, inputs: Sequence[torch.Tensor]) -> _core.Graph:
        """One compiled function serves every instance of a module, and each has its own weights."""
        snapshots = current_snapshots()
        graphs = self._frozen_graphs.setdefault(snapshots, {})
        key = tuple([id(inputs[i]) for i in self._frozen])
        if key not in graphs:
            constants: list[_core.Constant | None] = [None] * len(inputs)
            for i in self._frozen:
                constants[i] = snapshots.of(inputs[i])
            # Once a weight is gone, its id may be another's.
            watchers = [
                weakref.ref(inputs[i], lambda _: graphs.pop(key, None)) for i in self._frozen
            ]
            graphs[key] = self._make_graph(constants), watchers
        graph: _core.Graph = graphs[key][0]
        return graph


class _BadValueError(IndexError, RuntimeError, ValueError):
    """PyTorch raises one or another of these for such a value, by the operator."""


def _run(
    graph: _core.Graph,
    inputs: Sequence[torch.Tensor],
    outputs: Sequence[torch.Tensor],
    parameters: list[int],
) -> None:
    arguments = (inputs, outputs, parameters, torch.get_num_threads())
    try:
        if (recording := _recording.current.get()) is None:
            graph.run(*arguments)
        else:
            recording.run_graph(graph, arguments)
    except ValueError as error:
        if "not aligned" not in str(error):
            # With the sizes already checked, this is a bad index or divisor.
            raise _BadValueError(*error.args) from None
        _run(graph, tuple(map(aligned, inputs)), outputs, parameters)
