"""Compiles a graph that needs gradients. AOTAutograd derives its backward pass."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._functorch import config
from torch._functorch.partitioners import default_partition

from ranvier.torch import _joint, _layouts, _recording
from ranvier.torch._builder import FLOATS, UnsupportedError
from ranvier.torch._draws import hoist_draws, split_dropout
from ranvier.torch._lowering import check_plain, example, name_of, tensors_in
from ranvier.torch._partition import partition_functional
from ranvier.torch._rewrite import rewrite
from ranvier.torch._saving import Passes, save_less
from ranvier.torch._snapshots import Freezing
from ranvier.torch._whole import keep_whole

_ATEN = torch.ops.aten


def is_for_training(graph: fx.Graph) -> bool:
    """Return whether the graph records gradients that Ranvier can compute, all on the CPU."""
    tensors = {node: list(tensors_in(example(node))) for node in graph.nodes}
    everything = [tensor for each in tensors.values() for tensor in each]
    try:
        for tensor in everything:
            check_plain(tensor)
    except UnsupportedError:
        return False
    inputs = {id(each) for node in graph.find_nodes(op="placeholder") for each in tensors[node]}
    # Without grad mode, a view of a parameter still says that it requires gradients.
    records = any(
        each.grad_fn is not None and each.dtype in FLOATS
        for each in everything
        if each.requires_grad and id(each) not in inputs and torch.is_grad_enabled()
    )
    has_tangents = any(name_of(node) == "_enter_dual_level" for node in graph.nodes)
    return records and not has_tangents and all(each.is_cpu for each in everything)


def _split(
    parameters: Sequence[bool], joint: fx.GraphModule, inputs: Any, **options: Any
) -> tuple[fx.GraphModule, fx.GraphModule]:
    """Return the forward and the backward pass."""
    graph, num_fwd_outputs = joint.graph, options["num_fwd_outputs"]
    primals = [node for node in graph.find_nodes(op="placeholder") if "primals" in node.name]
    if len(primals) == len(parameters):  # AOTAutograd merges inputs that share memory.
        for node, is_parameter in zip(primals, parameters, strict=True):
            node.meta["is_parameter"] = is_parameter
    _joint.simplify(graph)
    eager_bytes = Passes(graph).saved_bytes()
    _joint.fuse(graph)
    save_less(graph, num_fwd_outputs, eager_bytes)
    forward, backward = default_partition(joint, inputs, **options)
    _layouts.mark_saved(forward.graph, num_fwd_outputs)
    _layouts.mark_restored(backward.graph)
    _layouts.mark_gradients(forward.graph, backward.graph)
    return forward, backward


def _compile_pass(precision: str, module: fx.GraphModule) -> Callable[..., Any]:
    # Compiled autograd may trace the module later, so it stays as it is.
    graph = fx.Graph()
    graph.output(graph.graph_copy(module.graph, {}))
    for node in graph.nodes:
        node.meta["example_value"] = node.meta.get("val")
    copy = fx.GraphModule(module, graph)
    hoist_draws(graph)
    parts = partition_functional(graph)
    _layouts.choose_layouts(graph, parts)
    rewritten = rewrite(copy, parts, Freezing(set(), False), precision, ())
    _layouts.restore_layouts(graph, rewritten)

    def run(inputs: list[Any]) -> Any:
        return _recording.run(rewritten, inputs)

    run._boxed_call = True  # type: ignore[attr-defined]
    return run


def _compile_forward(precision: str, module: fx.GraphModule, _: object) -> Callable[..., Any]:
    # Nothing writes over a saved tensor, so `retain_graph` is allowed at any time.
    metadata: Any = torch._guards.TracingContext.get().fw_metadata
    metadata.bw_donated_idxs = []
    return _compile_pass(precision, module)


def _compile_backward(precision: str, module: fx.GraphModule, _: object) -> Callable[..., Any]:
    compiled = _compile_pass(precision, module)

    def run(inputs: list[Any]) -> Any:
        # AOTAutograd objects only if a saved tensor requires gradients, and else drops the term.
        if torch.is_grad_enabled():
            raise RuntimeError(
                "ranvier: a compiled model does not support double backward (create_graph=True)"
            )
        return compiled(inputs)

    run._boxed_call = True  # type: ignore[attr-defined]
    return run


def compile_training(
    module: fx.GraphModule, example_inputs: Sequence[Any], precision: str
) -> Callable[..., Any]:
    """Return the graph as a function whose forward and backward passes run in Ranvier."""
    keep_whole(module.graph)
    module.recompile()
    inputs = module.graph.find_nodes(op="placeholder")
    parameters = [isinstance(example(node), torch.nn.Parameter) for node in inputs]
    compiler = aot_autograd(
        fw_compiler=partial(_compile_forward, precision),
        bw_compiler=partial(_compile_backward, precision),
        partition_fn=partial(_split, parameters),
        decompositions={_ATEN.native_dropout.default: split_dropout},
        keep_inference_input_mutations=True,
    )
    with config.patch(donated_buffer=False):
        return compiler(module, example_inputs)
