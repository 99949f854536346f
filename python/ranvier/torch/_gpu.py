"""Chooses the GPU's nodes that Ranvier runs, and fuses their neighbours into them.

Only nodes that follow one another become one call. So nothing between them can write to a tensor,
or change the stream or the mode of autograd.
"""

from collections.abc import Sequence
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import fx
from torch.fx.experimental.symbolic_shapes import statically_known_true

import ranvier as rv
from ranvier.torch._builder import UnsupportedError, require
from ranvier.torch._lowering import check_plain, example, tensors_in
from ranvier.torch._partition import GRADIENTS, Partition, Role
from ranvier.torch._rules_gpu import ADDITIONS, GpuCall, call_for, operands_of

_DEVICE_TYPE = "cuda"
_TYPES = (torch.float32, torch.float16, torch.bfloat16)
_MAX_RANK = 12
_ACTIVATIONS: dict[object, str] = {
    F.silu: "silu",
    **dict.fromkeys((F.relu, torch.relu, torch.relu_, "relu", "relu_"), "relu"),
}


def _is_row_major(tensor: torch.Tensor) -> bool:
    """Unlike `is_contiguous`, this adds no guard."""
    step = 1
    for size, stride in zip(tensor.shape[::-1], tensor.stride()[::-1], strict=True):
        if not (statically_known_true(size == 1) or statically_known_true(stride == step)):
            return False
        step = step * size
    return True


def _have_one_shape(first: torch.Tensor, second: torch.Tensor) -> bool:
    sizes = zip(first.shape, second.shape, strict=False)
    return first.ndim == second.ndim and all(statically_known_true(a == b) for a, b in sizes)


class _Chooser:
    def __init__(self, graph: fx.Graph, partition: Partition) -> None:
        self.roles = partition.roles
        self.steps = [n for n in graph.nodes if self.roles.get(n) not in (Role.INPUT, Role.SIZE)]

    def is_read_outside(self, node: fx.Node, nodes: Sequence[fx.Node]) -> bool:
        return any(u not in nodes and self.roles.get(u) is not Role.SIZE for u in node.users)

    def check(self, call: GpuCall, end: int) -> None:
        """Refuse a call unless it can stand for the steps before `end`."""
        start = end - len(call.nodes)
        require(tuple(self.steps[start:end]) == call.nodes, "other nodes come between its parts")
        inner = call.nodes[1:-1] if call.options.get("return_sum") else call.nodes[:-1]
        require(
            not any(self.is_read_outside(node, call.nodes) for node in inner),
            "one of its parts is used elsewhere",
        )
        arguments = [call.input, *(a for a in call.options.values() if isinstance(a, fx.Node))]
        require(not set(arguments) & set(call.nodes), "one of its parts is also an argument")
        made = list(tensors_in([example(node) for node in call.nodes]))
        given = list(tensors_in([example(node) for node in arguments]))
        result = example(call.nodes[-1])
        for tensor in (*made, *given):
            check_plain(tensor)
            require(tensor.device == result.device, "its tensors are on several devices")
        require(str(result.device) in rv.available_devices(), f"Ranvier cannot use {result.device}")
        require(not any(each.requires_grad for each in made), GRADIENTS)
        require(result.dtype in _TYPES, f"Ranvier has no {result.dtype}")
        require(all(each.dtype == result.dtype for each in given), "its tensors' types differ")
        require(0 < result.ndim <= _MAX_RANK, f"its rank is {result.ndim}")
        require(_is_row_major(result), "its result is not row-major")

    def with_addition(self, call: GpuCall, end: int) -> GpuCall | None:
        total = call.input
        terms = operands_of(total, ADDITIONS, 2)
        if call.function not in (rv.layer_norm, rv.rms_norm) or terms is None:
            return None
        # The sum is made row-major, as PyTorch's is from such terms.
        values = [example(term) if isinstance(term, fx.Node) else term for term in terms]
        if not all(
            isinstance(each, torch.Tensor)
            and _have_one_shape(each, example(total))
            and _is_row_major(each)
            for each in values
        ):
            return None
        options = {"skip": terms[1], "return_sum": self.is_read_outside(total, call.nodes)}
        nodes = (total, *call.nodes)
        return self.if_fit(
            GpuCall(call.function, terms[0], call.options | options, nodes=nodes), end
        )

    def with_activation(self, call: GpuCall, end: int) -> GpuCall | None:
        after = self.steps[end]
        if call.function is not rv.group_norm or after.target not in _ACTIVATIONS:
            return None
        if after.all_input_nodes != [call.nodes[-1]]:
            return None
        options = call.options | {"activation": _ACTIVATIONS[after.target]}
        return self.if_fit(replace(call, options=options, nodes=(*call.nodes, after)), end + 1)

    def if_fit(self, call: GpuCall, end: int) -> GpuCall | None:
        try:
            self.check(call, end)
        except UnsupportedError:
            return None
        return call


def choose_gpu_calls(graph: fx.Graph, partition: Partition) -> list[GpuCall]:
    """Return the calls that replace some of PyTorch's nodes, and note why others are left."""
    if partition.opaque:
        return []
    chooser = _Chooser(graph, partition)
    calls = []
    for end, node in enumerate(chooser.steps, start=1):
        result = example(node)
        on_gpu = isinstance(result, torch.Tensor) and result.device.type == _DEVICE_TYPE
        if not on_gpu or partition.roles.get(node) is not Role.PYTORCH:
            continue
        try:
            if (call := call_for(node)) is None:
                continue
            chooser.check(call, end)
        except UnsupportedError as error:
            partition.reasons[node] = str(error)
            continue
        calls.append(chooser.with_addition(call, end) or chooser.with_activation(call, end) or call)
    return calls
