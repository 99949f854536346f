"""Runs a segment's nodes in PyTorch, for a call that Ranvier refuses.

Dynamo does not notice when inputs come to share memory, which matters if one of them is written.
Nor does it know the values of zero points.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import fx
from torch.utils._pytree import tree_map_only

from ranvier.torch import _recording
from ranvier.torch._lowering import example, name_of, tensors_in
from ranvier.torch._sizes import function_of, source_of


def run_in_pytorch(
    nodes: Sequence[fx.Node],
    outputs: Sequence[fx.Node],
    inputs: Sequence[fx.Node],
    symbols: Iterable[object],
    numbers: Sequence[object],
    tensors: Sequence[torch.Tensor],
    reason: str,
) -> tuple[torch.Tensor, ...]:
    """Return the tensors of `outputs`, given the values of `symbols` and of `inputs`."""
    given = iter(tensors)
    values = {
        node: tree_map_only(torch.Tensor, lambda _: next(given), example(node)) for node in inputs
    }

    def value_of(node: fx.Node) -> Any:
        if not list(tensors_in(example(node))):
            return function_of(symbols, [source_of(example(node))])(*numbers)[0]
        if node not in values:
            args, kwargs = fx.node.map_arg((node.args, node.kwargs), value_of)
            target = (
                getattr(torch.Tensor, name_of(node)) if node.op == "call_method" else node.target
            )
            values[node] = target(*args, **kwargs)  # type: ignore[operator]
        return values[node]

    recording = _recording.current.get()
    for node in nodes:
        value_of(node)
        if recording:
            recording.left[name_of(node), f"in this call, {reason}"] += 1
    return tuple(tensors_in([values[node] for node in outputs]))
