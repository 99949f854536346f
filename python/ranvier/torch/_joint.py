"""Rewrites the graph that holds both passes into the operators that Ranvier has."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import fx

from ranvier.torch import _fused
from ranvier.torch._builder import FLOATS

_ATEN = torch.ops.aten

_BATCH_NORMS = (
    _ATEN._native_batch_norm_legit_functional.default,
    _ATEN._native_batch_norm_legit.no_stats,
    _ATEN._native_batch_norm_legit_no_training.default,
)
# These read only the layout of their second argument.
_POOL_GRADIENTS = frozenset(
    getattr(_ATEN, name.format(axes)).default
    for axes in (2, 3)
    for name in ("max_pool{}d_with_indices_backward", "adaptive_max_pool{}d_backward",
                 "avg_pool{}d_backward", "_adaptive_avg_pool{}d_backward")
)  # fmt: skip


def value_of(node: Any) -> Any:
    """Return what a node of AOTAutograd's gives, with fake tensors."""
    return node.meta.get("val")


def add_call(
    before: fx.Node, target: Callable[..., Any], args: Sequence[Any], value: Any, **kwargs: Any
) -> fx.Node:
    """Add a call to the pass, and to the module, that `before` belongs to."""
    with before.graph.inserting_before(before):
        node = before.graph.call_function(target, tuple(args), kwargs)
    node.meta = {**before.meta, "val": value}
    node.meta.pop("tensor_meta", None)
    return node


def _arguments(node: fx.Node) -> dict[str, Any]:
    schema = node.target._schema  # type: ignore[union-attr]
    defaults = {each.name: each.default_value for each in schema.arguments}
    return defaults | dict(zip(defaults, node.args, strict=False)) | dict(node.kwargs)


def _item(node: fx.Node, index: int) -> fx.Node | None:
    return next((each for each in node.users if each.args[1] == index), None)


def _reader(node: fx.Node | None, target: object) -> fx.Node | None:
    return next((each for each in node.users if each.target is target), None) if node else None


def _become(node: fx.Node, target: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
    node.target, node.args, node.kwargs = target, args, kwargs


def _simplify(node: fx.Node) -> None:
    source: Any = node.args[0] if node.args else None
    if node.target in (_ATEN.alias.default, _ATEN.detach.default):
        node.replace_all_uses_with(source, lambda user: user.op != "output")
    elif node.target in (_ATEN.view.default, _ATEN._unsafe_view.default):
        # A fused operator that PyTorch runs may give other strides than were traced.
        node.target = _ATEN.reshape.default


def _stop_reading(node: fx.Node, place: int) -> None:
    """Give a backward operator an empty tensor for one whose layout is all that it reads."""
    source: Any = node.args[place]
    value = value_of(source)

    def numbers(target: Any, values: Sequence[Any]) -> list[Any]:
        return [
            each if isinstance(each, int) else add_call(node, target, (source, dim), each)
            for dim, each in enumerate(values)
        ]

    layout = numbers(_ATEN.sym_size.int, value.shape), numbers(_ATEN.sym_stride.int, value.stride())
    options = {"dtype": value.dtype, "device": value.device}
    node.update_arg(place, add_call(node, _ATEN.empty_strided.default, layout, value, **options))


def _residual_of(result: fx.Node, norm: fx.Node) -> tuple[fx.Node, fx.Node | None]:
    """Return the sum and its other term if all that reads a norm's result is an addition."""
    total = _reader(result, _ATEN.add.Tensor)
    if total is None or len(result.users) > 1 or total.kwargs or len(total.all_input_nodes) != 2:
        return result, None
    (other,) = (each for each in total.all_input_nodes if each is not result)
    forms = {
        (str(getattr(value, "shape", None)), getattr(value, "dtype", None))
        for value in map(value_of, (result, other))
    }
    return (total, other) if len(forms) == 1 and other < norm else (result, None)


def _clip_of(result: fx.Node, grad: fx.Node | None) -> tuple[fx.Node, _fused.Bounds]:
    """Return the relu or clip of `result` whose backward operator gives `grad`, if that is all."""
    relu, clip = (_reader(result, each.default) for each in (_ATEN.relu, _ATEN.hardtanh))
    if relu and len(result.users) == 1:
        if grad is None or (
            grad.target is _ATEN.threshold_backward.default and grad.args[1:] == (relu, 0)
        ):
            return relu, _fused.RELU
    elif clip:
        bounds = tuple(_arguments(clip).values())[1:]
        readers = {clip}
        if grad is not None:
            if grad.target is not _ATEN.hardtanh_backward.default or grad.args[2:] != bounds:
                return result, None
            saved: Any = grad.args[1]
            # A clip in place saves a copy of its input.
            is_copy = saved.target is _ATEN.clone.default and len(saved.users) == 1
            readers.add(saved if is_copy else grad)
        if set(result.users) == readers and not any(isinstance(each, fx.Node) for each in bounds):
            return clip, bounds
    return result, None


def _fuse_batch_norm(norm: fx.Node) -> None:
    """Join a batch norm, its residual and its clip, in both passes."""
    given = _arguments(norm)
    input, weight, bias, eps = (given[name] for name in ("input", "weight", "bias", "eps"))
    running = [given.get(name) for name in ("running_mean", "running_var")]
    training = given.get("training", False)
    result = _item(norm, 0)
    readers = {user for i in (1, 2) if (each := _item(norm, i)) for user in each.users}
    backward = _reader(_item(norm, 1), _ATEN.native_batch_norm_backward.default)
    if result is None or readers - {backward} or value_of(input).dtype not in FLOATS:
        return
    if not training and (_item(norm, 3) or _item(norm, 4)):
        return
    grad: Any = backward and backward.args[0]
    total, residual = _residual_of(result, norm)
    output, bounds = _clip_of(total, grad)
    args = (input, weight, bias, *running, residual, eps, bounds)
    mean, variance = running
    if training:
        updated = [] if running[0] is None else list(value_of(norm)[3:])
        channels = value_of(input).shape[1:2]
        statistics = [value_of(input).new_empty(channels, dtype=torch.float32) for _ in range(2)]
        values = (value_of(output), *updated, *statistics)
        fused = add_call(norm, _fused.batch_norm, (*args, given["momentum"]), values)
        new, *updates, mean, variance = (
            add_call(norm, operator.getitem, (fused, i), each) for i, each in enumerate(values)
        )
        for i, update in enumerate(updates):
            if old := _item(norm, 3 + i):
                old.replace_all_uses_with(update)
    else:
        new = add_call(norm, _fused.normalize, args, value_of(output))
    output.replace_all_uses_with(new)
    if backward is None:
        return

    shares_grad = bounds is not None and len(grad.users) > 1
    wanted = [*backward.args[-1], shares_grad]  # type: ignore[misc]
    values = (*value_of(backward), value_of(grad))
    values = tuple(each if keep else None for each, keep in zip(values, wanted, strict=True))
    start = grad if bounds else backward
    masks = (None, new) if bounds and residual else (bias if bounds else None, None)
    args = (start.args[0], input, weight, mean, variance, *masks, training, eps, bounds, wanted)
    fused = add_call(start, _fused.batch_norm_backward, args, values)
    replaced = [*(_item(backward, i) for i in range(3)), grad if shares_grad else None]
    for i, old in enumerate(replaced):
        if old:
            old.replace_all_uses_with(add_call(start, operator.getitem, (fused, i), values[i]))


def _keep_first_result(
    node: fx.Node, target: Callable[..., Any], *args: Any, **kwargs: Any
) -> None:
    """Call `target` instead, if nothing reads the statistics that are the node's other results."""
    if (result := _item(node, 0)) and not any(u.users for u in node.users if u is not result):
        _become(result, target, *args, **kwargs)


def _recompute_layer_norm(norm: fx.Node) -> None:
    input, shape, weight, bias, eps = norm.args
    if backward := _reader(_item(norm, 1), _ATEN.native_layer_norm_backward.default):
        grad, *_, wanted = backward.args
        _become(backward, _fused.layer_norm_backward, grad, input, shape, weight, bias, eps, wanted)
    _keep_first_result(norm, torch.layer_norm, *norm.args)


def _recompute_group_norm(norm: fx.Node) -> None:
    input, weight, bias, *_, groups, eps = norm.args
    if backward := _reader(_item(norm, 1), _ATEN.native_group_norm_backward.default):
        grad, *_, wanted = backward.args
        _become(backward, _fused.group_norm_backward, grad, input, weight, groups, eps, wanted)
    _keep_first_result(norm, torch.group_norm, input, groups, weight, bias, eps)


def _recompute_attention(node: fx.Node) -> None:
    query, key, value, dropout, is_causal, mask, scale = _arguments(node).values()
    # PyTorch's public function takes only one of the two.
    if dropout != 0 or (is_causal and mask is not None):
        return
    inputs = (query, key, value, mask)
    gradient = _ATEN._scaled_dot_product_flash_attention_for_cpu_backward.default
    if backward := _reader(_item(node, 1), gradient):
        _become(backward, _fused.attention_backward, backward.args[0], *inputs, is_causal, scale)
    attend = F.scaled_dot_product_attention
    _keep_first_result(node, attend, *inputs, 0, is_causal, scale=scale, enable_gqa=True)


_REWRITES: dict[object, Callable[[fx.Node], None]] = {
    **dict.fromkeys(_BATCH_NORMS, _fuse_batch_norm),
    _ATEN.native_layer_norm.default: _recompute_layer_norm,
    _ATEN.native_group_norm.default: _recompute_group_norm,
    _ATEN._scaled_dot_product_flash_attention_for_cpu.default: _recompute_attention,
}


def simplify(graph: fx.Graph) -> None:
    """Drop the nodes that only autograd needed."""
    for node in graph.nodes:
        _simplify(node)
    graph.eliminate_dead_code()


def fuse(graph: fx.Graph) -> None:
    """Rewrite each operator together with its gradient."""
    for node in list(graph.nodes):
        if node.target in _REWRITES:
            _REWRITES[node.target](node)
        elif node.target in _POOL_GRADIENTS or (
            node.target is _ATEN.convolution_backward.default and not node.args[-1][1]
        ):
            _stop_reading(node, 1)
    graph.eliminate_dead_code()
