"""What Dynamo calls with each graph."""

import copy
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import fx
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch.autograd import forward_ad

from ranvier import _core
from ranvier.torch import _recording
from ranvier.torch._float32_scales import narrow_scales
from ranvier.torch._gpu import choose_gpu_calls
from ranvier.torch._partition import GRADIENTS, Partition, Role, partition, storages_of
from ranvier.torch._rewrite import rewrite
from ranvier.torch._snapshots import Freezing, forget_snapshots
from ranvier.torch._training import compile_training, is_for_training

_core.find_openmp_in(str(Path(torch._C.__file__)))


def _weights(parts: Partition) -> set[fx.Node]:
    """Return the parameters and buffers that the graph cannot write to."""

    def only_reads(user: fx.Node, node: fx.Node) -> bool:
        role = parts.roles.get(user)
        if role is Role.WRITE:
            return user.args[0] is not node
        return stays_ours(user) if role is Role.VIEW else role in (Role.RANVIER, Role.SIZE)

    def stays_ours(node: fx.Node) -> bool:
        return all(only_reads(user, node) for user in node.users)

    def is_weight(node: fx.Node) -> bool:
        source = repr(getattr(node.meta.get("grapharg"), "source", ""))
        value = node.meta.get("example_value")
        return isinstance(value, torch.nn.Parameter) or (
            isinstance(value, torch.Tensor) and "'_buffers'" in source
        )

    inputs = [node for node, role in parts.roles.items() if role is Role.INPUT]
    exposed = {each for node in inputs if not stays_ours(node) for each in storages_of(node)}
    return {node for node in inputs if is_weight(node) and exposed.isdisjoint(storages_of(node))}


def _warn_if_in_eval_mode() -> None:
    frame = InstructionTranslator.current_tx().f_locals
    if any(isinstance(each, torch.nn.Module) and not each.training for each in frame.values()):
        # Python shows a warning from one line once.
        warnings.warn(
            "ranvier: this model is in eval mode but the call records gradients, which is slower. "
            "For inference, call it under torch.no_grad() or torch.inference_mode().",
            stacklevel=1,
        )


def _for_inference(
    module: fx.GraphModule, freeze: bool, breaks: bool, precision: str
) -> Callable[[Sequence[object]], Any]:
    narrow_scales(module.graph)
    parts = partition(module.graph)
    gpu_calls = choose_gpu_calls(module.graph, parts)
    if GRADIENTS in parts.reasons.values():
        _warn_if_in_eval_mode()
    freezing = Freezing(_weights(parts) if freeze else set(), breaks)
    return partial(_recording.run, rewrite(module, parts, freezing, precision, gpu_calls))


def _for_training(
    module: fx.GraphModule, example_inputs: Sequence[object], freeze: bool, precision: str
) -> Callable[[Sequence[object]], Any]:
    _warn_if_in_eval_mode()
    compiled = compile_training(module, example_inputs, precision)

    def run(inputs: Sequence[object]) -> Any:
        if freeze:  # The weights are about to change.
            forget_snapshots()
        return compiled(*inputs)

    return run


def backend(
    module: fx.GraphModule,
    example_inputs: Sequence[object],
    *,
    options: Mapping[str, object] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """Compile one of Dynamo's graphs. The options are "freeze" and "precision"."""
    unknown = {**(options or {}), **({} if mode is None else {"mode": mode})}
    freeze = unknown.pop("freeze", False)
    precision = str(unknown.pop("precision", "full"))
    if unknown or not isinstance(freeze, bool) or precision not in ("full", "bfloat16"):
        raise ValueError(
            "ranvier: the options are freeze, True or False, and precision, 'full' or 'bfloat16'; "
            f"not {unknown or options}"
        )
    ending: Any = module.compile_subgraph_reason
    if is_for_training(module.graph):
        # Compiling brings in operators that have no forward gradients.
        in_pytorch = fx.GraphModule(module, copy.deepcopy(module.graph))
        compiled = _for_training(module, example_inputs, freeze, precision)
    else:
        in_pytorch = module
        compiled = _for_inference(module, freeze, ending.graph_break, precision)
    graph_break = (
        f"{ending.user_stack[-1].filename}:{ending.user_stack[-1].lineno}: {ending.reason}"
        if ending.graph_break and ending.user_stack
        else None
    )

    def run(*inputs: object) -> Any:
        # Tangents travel inside tensors, where neither Dynamo nor Ranvier sees them.
        if forward_ad._current_level >= 0:
            return in_pytorch(*inputs)
        if graph_break and (recording := _recording.current.get()):
            recording.breaks.append(graph_break)
        return compiled(inputs)

    return run
