"""Functions that have no backward operator in Ranvier, in terms of PyTorch's operators.

Each takes Ranvier's function, and then that function's arguments without the fused steps.
"""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

Function = Callable[..., Any]


def is_needed(name: str, arguments: Mapping[str, Any]) -> bool:
    """Whether this call is beyond Ranvier's backward operators."""
    if name == "embedding":
        return bool(arguments["sparse"] or arguments["scale_grad_by_freq"])
    if name == "scaled_dot_product_attention":
        return getattr(arguments["attn_mask"], "requires_grad", False)
    return name in FUNCTIONS


def from_start(index: Tensor, size: int, negative_indices: bool) -> Tensor:
    """Return indices of which none counts from the end."""
    return torch.where(index < 0, index + size, index) if negative_indices else index


def _namesake(function: Function, **arguments: Any) -> Any:
    return getattr(torch, function.__name__)(**arguments)


def _binary(function: Function, input: Any, other: Any, **options: Any) -> Any:
    return _namesake(
        function, input=torch.as_tensor(input), other=torch.as_tensor(other), **options
    )


def _clip(_: Function, input: Tensor, min: Any, max: Any) -> Tensor:
    above = input.clone() if min is None else input.clamp(min=min)
    return above if max is None else above.clamp(max=max)


def _scaled_sum(_: Function, tensors: Sequence[Tensor], scales: Sequence[float] | None) -> Any:
    terms = zip(tensors, scales or [1] * len(tensors), strict=True)
    return functools.reduce(torch.add, (tensor * scale for tensor, scale in terms))


def _listed(value: Any) -> list[int]:
    return [] if value is None else value if isinstance(value, list) else [value]


def _reduction(function: Function, input: Tensor, dim: Any, keepdim: bool) -> Any:
    return _namesake(function, input=input, dim=_listed(dim), keepdim=keepdim)


def _prod(_: Function, input: Tensor, dim: Any, keepdim: bool) -> Tensor:
    rank = max(input.ndim, 1)
    for each in sorted((each % rank for each in _listed(dim) or range(rank)), reverse=True):
        input = input.prod(each, keepdim)
    return input


def _extremes(function: Function, input: Tensor, dim: int, keepdim: bool, **_: Any) -> Any:
    indices = function(input.detach(), dim, True)[1]
    values = input.gather(dim, indices)
    return (values, indices) if keepdim else (values.squeeze(dim), indices.squeeze(dim))


def _moved(function: Function, **arguments: Any) -> Tensor:
    """Have Ranvier move the elements' positions, so that its rules for indices hold."""
    input = arguments["input"]
    if not isinstance(arguments.get("src", input), Tensor):
        arguments["src"] = input.new_full(arguments["index"].shape, arguments["src"])
    sources = {name: arguments[name] for name in ("input", "src", "source") if name in arguments}
    elements = torch.cat([source.flatten() for source in sources.values()])
    counts = [source.numel() for source in sources.values()]
    numbers = torch.arange(len(elements), device=input.device).split_with_sizes(counts)
    for (name, source), own in zip(sources.items(), numbers, strict=True):
        arguments[name] = own.view(source.shape)
    positions = function(**arguments)
    return elements.index_select(0, positions.flatten()).view(positions.shape)


def _pad(function: Function, input: Tensor, pad: list[int], mode: str, value: Any) -> Tensor:
    if mode == "constant":
        return F.pad(input, pad, mode, value)
    return _moved(function, input=input, pad=pad, mode=mode)


def _scatter_add(
    _: Function, input: Tensor, dim: int, index: Tensor, src: Tensor, negative_indices: bool
) -> Tensor:
    index = from_start(index, torch.atleast_1d(input).shape[dim], negative_indices)  # type: ignore[no-untyped-call]
    return input.scatter_add(dim, index, src[tuple(slice(size) for size in index.shape)])


def _embedding(
    _: Function, input: Tensor, weight: Tensor, negative_indices: bool, **options: Any
) -> Tensor:
    return F.embedding(from_start(input, len(weight), negative_indices), weight, **options)


def _attention(
    _: Function,
    query: Tensor,
    key: Tensor,
    attn_mask: Tensor,
    is_causal: bool,
    causal_offset: int,
    **others: Any,
) -> Tensor:
    if is_causal:
        seen = query.new_ones(query.shape[-2], key.shape[-2], dtype=torch.bool).tril(causal_offset)
        attn_mask = torch.where(seen, attn_mask, -math.inf)
    return F.scaled_dot_product_attention(query, key, attn_mask=attn_mask, **others)


FUNCTIONS: dict[str, Function] = {
    **dict.fromkeys(["add", "sub", "mul", "div", "remainder", "fmod"], _binary),
    **dict.fromkeys(["minimum", "maximum"], _binary),
    **dict.fromkeys(["masked_fill", "cat", "cumsum", "channel_shuffle"], _namesake),
    **dict.fromkeys(["pixel_shuffle", "pixel_unshuffle"], _namesake),
    **dict.fromkeys(["sum", "mean", "amin", "amax"], _reduction),
    **dict.fromkeys(["gather", "index_select", "scatter", "index_copy"], _moved),
    "pow": lambda _, input, exponent: torch.pow(input, exponent),
    "where": lambda _, condition, input, other: torch.where(condition, input, other),
    "tile": lambda _, input, dims: input.tile(_listed(dims)),
    "roll": lambda _, input, shifts, dims: input.roll(shifts, _listed(dims)),
    "vector_norm": lambda _, x, ord, dim, keepdim: torch.linalg.vector_norm(
        x, ord, _listed(dim) or None, keepdim
    ),
    "clip": _clip,
    "scaled_sum": _scaled_sum,
    "prod": _prod,
    "_extremes": _extremes,
    "pad": _pad,
    "scatter_add": _scatter_add,
    "embedding": _embedding,
    "scaled_dot_product_attention": _attention,
}
