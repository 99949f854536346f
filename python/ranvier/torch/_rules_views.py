"""Rules that rearrange, select and make tensors."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F

from ranvier.torch._builder import Builder, Number, Value, require
from ranvier.torch._rules import rule
from ranvier.torch._sizes import Size


def listed(values: Sequence[Any]) -> Sequence[Any]:
    """Return the values of `f(a, b)` or of `f((a, b))`."""
    return values[0] if len(values) == 1 and isinstance(values[0], tuple | list) else values


@rule(
    "reshape",
    "flatten",
    "unflatten",
    "squeeze",
    "unsqueeze",
    "ravel",
    ".view",
    ".view_as",
    ".reshape_as",
    views=True,
)
def _reshape(g: Builder, input: Value, *_: object, **__: object) -> Value:
    require(g.result.dtype == input.dtype, "it reads the bits as another type")
    return g.reshape(input, g.result.shape)


@rule(".expand", ".expand_as", "broadcast_to", views=True)
def _expand(g: Builder, input: Value, *_: object, **__: object) -> Value:
    return g.expand(input, g.result.shape)


# The result's strides and device are checked or set elsewhere.
@rule(
    ".contiguous",
    "clone",
    "detach",
    ".to",
    ".float",
    ".half",
    ".bfloat16",
    ".long",
    ".bool",
    ".type_as",
    ".cpu",
    operator.pos,
    views=True,
)
def _convert(g: Builder, input: Value, *_: object, **__: object) -> Value:
    return g.cast(input, g.result.dtype)


@rule(F.dropout, F.dropout1d, F.dropout2d, F.dropout3d, F.alpha_dropout, torch.dropout, views=True)
def _dropout(
    g: Builder, input: Value, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Value:
    require(not training or p == 0, "it draws random numbers")
    return input


@rule("permute", views=True)
def _permute(g: Builder, input: Value, *order: Any, dims: Sequence[int] = ()) -> Value:
    return g.permute(input, dims or listed(order))


@rule("transpose", "swapaxes", "swapdims", "t", views=True)
def transpose(g: Builder, input: Value, dim0: int = 0, dim1: int = -1) -> Value:
    """Swap two dimensions."""
    order = list(range(input.rank))
    if order:
        order[dim0], order[dim1] = order[dim1], order[dim0]
    return g.permute(input, order)


@rule("movedim", "moveaxis", views=True)
def _movedim(g: Builder, input: Value, source: int, destination: int) -> Value:
    order = list(range(input.rank))
    order.insert(destination % input.rank, order.pop(source))
    return g.permute(input, order)


@rule(getattr, views=True)
def _attribute(g: Builder, input: Value, name: str) -> Value:
    require(name in ("T", "mT", "data"), f"Ranvier lacks the attribute {name}")
    if name == "mT":
        return transpose(g, input, -1, -2)
    return g.permute(input, list(reversed(range(input.rank)))) if name == "T" else input


@rule("narrow", views=True)
def _narrow(g: Builder, input: Value, dim: int, start: Size, length: Size) -> Value:
    return g.slice(input, dim, start, length)


@rule("select", views=True)
def _select(g: Builder, input: Value, dim: int, index: Size) -> Value:
    return g.reshape(g.slice(input, dim, index, 1), g.result.shape)


@rule("flip")
def _flip(g: Builder, input: Value, *given: Any, dims: Sequence[int] = ()) -> Value:
    for dim in dims or listed(given):
        input = g.slice(input, dim, -1, input.shape[dim], -1)
    return input


@rule("split", "chunk", "split_with_sizes", views=True)
def _split(g: Builder, input: Value, *first: Any, dim: int = 0, **_: object) -> list[Value]:
    dim = first[1] if len(first) > 1 else dim
    parts = []
    start = 0
    for part in g.result:
        parts.append(g.slice(input, dim, start, part.shape[dim]))
        start += part.shape[dim]
    return parts


@rule("unbind", views=True)
def _unbind(g: Builder, input: Value, dim: int = 0) -> list[Value]:
    return [g.reshape(g.slice(input, dim, i, 1), part.shape) for i, part in enumerate(g.result)]


def _look_up(g: Builder, input: Value, indices: dict[int, Value], place: int) -> Value:
    """Index several dimensions at once. The indices' own dimensions go at `place`."""
    if len(indices) == 1:
        ((dim, index),) = indices.items()
        return g.call("index_select", input, index, dim=dim, negative_indices=True)
    offsets = []
    merged: Size = 1
    for dim, index in reversed(indices.items()):
        # Through a table, so that each index is checked against its own dimension.
        table = g.arange(input.shape[dim], 0, merged)
        offsets.append(g.call("index_select", table, index, dim=0, negative_indices=True))
        merged *= input.shape[dim]
    others = [dim for dim in range(input.rank) if dim not in indices]
    sizes = [input.shape[dim] for dim in others]
    input = g.permute(input, [*others[:place], *indices, *others[place:]])
    input = g.reshape(input, [*sizes[:place], merged, *sizes[place:]])
    offset = functools.reduce(functools.partial(g.call, "add"), offsets)
    return g.call("index_select", input, offset, dim=place)


def _items_of(key: Any, rank: int) -> list[Any]:
    """Return the items of a subscript, with slices for its ellipsis."""
    items = list(key) if isinstance(key, tuple) else [key]
    kinds = (slice, type(None), type(...), int, torch.SymInt, Value)
    require(all(type(item) in kinds for item in items), "an index is a list or a bool")
    spanned = rank - sum(item is not None and item is not ... for item in items)
    return [each for item in items for each in ([slice(None)] * spanned if item is ... else [item])]


def _sliced(g: Builder, input: Value, dim: int, item: slice, count: Size) -> Value:
    start = 0 if item.start is None else item.start
    return g.slice(input, dim, start, count, 1 if item.step is None else item.step)


@rule(operator.getitem, views=True)
def getitem(g: Builder, input: Value | Sequence[Value], key: Any) -> object:
    """Lower `input[key]`."""
    if not isinstance(input, Value):
        return input[key]
    items = _items_of(key, input.rank)

    # The tensors' dimensions go first if another dimension comes between them. Integers leave none.
    kept = [item for item in items if not isinstance(item, Size)]
    places = [place for place, item in enumerate(kept) if isinstance(item, Value)]
    apart = bool(places) and places[-1] - places[0] >= len(places)
    index_rank = max((kept[place].rank for place in places), default=0)

    # Dimensions are taken out and put in by one reshape at the end.
    dim = 0
    result_dim = index_rank if apart else 0
    indices: dict[int, Value] = {}
    for item in items:
        if isinstance(item, Value):
            require(item.dtype == torch.int64, "it selects by a mask")
            require(item.rank > 0, "it gives a view that depends on the data")
            result_dim += 0 if apart or indices else index_rank
            indices[dim] = item
        elif isinstance(item, slice):
            input = _sliced(g, input, dim, item, g.result.shape[result_dim])
        elif item is not None:
            input = g.slice(input, dim, item, 1)
        dim += item is not None
        result_dim += isinstance(item, slice | None)
    if indices:
        input = _look_up(g, input, indices, 0 if apart else min(indices))
    return g.reshape(input, g.result.shape)


@rule(".copy_")
def _copy(g: Builder, input: Value, src: Value, non_blocking: bool = False) -> Value:
    return _broadcast(g, src, input.dtype, input.shape)


def _broadcast(g: Builder, value: Value | Number, dtype: Any, shape: Sequence[Size]) -> Value:
    """Fit the value of an assignment to its target. It may have more leading sizes of 1."""
    result = g.cast(value, dtype)
    return g.expand(g.reshape(result, result.shape[max(result.rank - len(shape), 0) :]), shape)


def _is_whole(item: object) -> bool:
    return isinstance(item, slice) and item.start is item.stop is item.step is None


@rule(operator.setitem)
def _setitem(g: Builder, input: Value, key: Any, value: Value | Number) -> Value:
    items = _items_of(key, input.rank)
    require(all(item is not None for item in items), "an index adds a dimension")
    tensors = [item for item in items if isinstance(item, Value)]
    require(
        len(tensors) <= 1 and all((each.dtype, each.rank) == (torch.int64, 1) for each in tensors),
        "it selects by more than one vector of integers",
    )
    picking = [dim for dim, item in enumerate(items) if not _is_whole(item)]
    if not picking:
        return _copy(g, input, g.cast(value, g.result.dtype))

    # The dimensions that the key narrows become one, in which `index_copy` writes whole rows.
    first, last = picking[0], picking[-1]
    offsets = []
    counts: list[Size] = []
    merged: Size = 1
    for dim in range(last, first - 1, -1):
        item, table = items[dim], g.arange(input.shape[dim], 0, merged)
        if isinstance(item, Value):
            picked = g.call("index_select", table, item, dim=0, negative_indices=True).like(item)
        elif isinstance(item, slice):
            count = g.result[(*[slice(None)] * dim, item)].shape[dim]
            picked = _sliced(g, table, 0, item, count)
        else:
            picked = g.slice(table, 0, item, 1)
        offsets.append(g.reshape(picked, (*picked.shape, *[1] * len(counts))))
        if not isinstance(item, Size):
            counts.insert(0, picked.shape[0])
        merged *= input.shape[dim]
    before, after, total = input.shape[:first], input.shape[last + 1 :], math.prod(counts)
    index = functools.reduce(functools.partial(g.call, "add"), offsets)
    rows = _broadcast(g, value, input.dtype, (*before, *counts, *after))
    result = g.call(
        "index_copy",
        g.reshape(input, (*before, merged, *after)),
        g.reshape(index, (total,)),
        g.reshape(rows, (*before, total, *after)),
        dim=first,
    )
    return g.reshape(result, input.shape)


@rule("cat", "concat", "concatenate")
def _cat(g: Builder, tensors: Sequence[Value], dim: int = 0, *, axis: int | None = None) -> Value:
    return g.call("cat", *tensors, dim=dim if axis is None else axis)


@rule("stack")
def _stack(g: Builder, tensors: Sequence[Value], dim: int = 0) -> Value:
    shape = list(g.result.shape)
    shape[dim] = 1
    return g.call("cat", *(g.reshape(each, shape) for each in tensors), dim=dim)


@rule(".repeat", "tile")
def _repeat(g: Builder, input: Value, *dims: Any) -> Value:
    return g.call("tile", input, dims=listed(dims))


@rule("repeat_interleave")
def _repeat_interleave(g: Builder, input: Value, repeats: Size, dim: int) -> Value:
    before, after = input.shape[: dim % input.rank + 1], input.shape[dim % input.rank + 1 :]
    copies = g.expand(g.reshape(input, (*before, 1, *after)), (*before, repeats, *after))
    return g.reshape(copies, g.result.shape)


@rule("roll")
def _roll(g: Builder, input: Value, shifts: object, dims: object = None) -> Value:
    return g.call("roll", input, shifts=shifts, dims=dims)


@rule(F.pad, torch._C._nn.pad)
def _pad(
    g: Builder, input: Value, pad: object, mode: str = "constant", value: Number | None = None
) -> Value:
    return g.call("pad", *g.autocasted(input), pad=pad, mode=mode, value=value)


@rule("pixel_shuffle", "pixel_unshuffle", "channel_shuffle")
def _shuffle(g: Builder, input: Value, factor: int) -> Value:
    return g.call(g.name, input, factor=factor)


@rule(F.embedding)
def _embedding(
    g: Builder,
    input: Value,
    weight: Value,
    padding_idx: object = None,
    max_norm: object = None,
    norm_type: object = 2,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Value:
    require(max_norm is None, "max_norm changes the weights")
    return g.call("embedding", input, weight)


@rule("gather", "index_select")
def _gather(g: Builder, input: Value, dim: int, index: Value) -> Value:
    return g.reshape(g.call(g.name, input, index, dim=dim), g.result.shape)


@rule("scatter", "scatter_add", "index_copy")
def _scatter(g: Builder, input: Value, dim: int, index: Value, src: Value) -> Value:
    return g.call(g.name, input, index, src, dim=dim)


def _filled(g: Builder, value: Value | Number, options: dict[str, object]) -> Value:
    require("out" not in options and not options.get("pin_memory"), "its memory is special")
    return g.expand(g.cast(value, g.result.dtype), g.result.shape)


@rule(torch.zeros, torch.zeros_like, ".new_zeros", torch.ones, torch.ones_like, ".new_ones")
def _zeros_or_ones(g: Builder, *_: object, **options: object) -> Value:
    return _filled(g, "ones" in g.name, options)


@rule(torch.full, torch.full_like, ".new_full")
def _full(g: Builder, *given: Any, **options: Any) -> Value:
    return _filled(g, options["fill_value"] if "fill_value" in options else given[-1], options)


@rule(torch.tensor, torch.scalar_tensor)
def _tensor(g: Builder, data: Any, **options: object) -> Value:
    if isinstance(data, tuple | list):
        require(not data, "it is made from a list")
        data = 0
    return _filled(g, data, options)


@rule(torch.arange)
def _arange(
    g: Builder,
    *given: Any,
    start: Any = 0,
    end: Any = None,
    step: Any = 1,
    dtype: object = None,
    layout: object = None,
    device: object = None,
    pin_memory: bool = False,
) -> Value:
    require(not pin_memory, "its memory is special")
    bounds = (*given, start, 0 if end is None else end, step)
    require(all(isinstance(each, Size) for each in bounds), "its bounds are not integers")
    start = given[0] if len(given) + (end is not None) > 1 and given else start
    return g.cast(
        g.arange(g.result.shape[0], start, given[2] if len(given) > 2 else step), g.result.dtype
    )


@rule(torch.meshgrid, views=True)
def _meshgrid(g: Builder, *given: Any, indexing: str | None = None) -> list[Value]:
    vectors = listed(given)
    dims = list(range(len(vectors)))
    if indexing == "xy":
        dims[:2] = reversed(dims[:2])
    shape = g.result[0].shape
    return [
        g.expand(g.reshape(vector, (shape[dim], *[1] * (len(dims) - 1 - dim))), shape)
        for vector, dim in zip(vectors, dims, strict=True)
    ]


@rule("tril", "triu")
def _triangle(g: Builder, input: Value, diagonal: Size = 0) -> Value:
    rows, columns = input.shape[-2:]
    border = g.reshape(g.arange(rows, diagonal), (rows, 1))
    kept = g.call("le" if g.name == "tril" else "ge", g.arange(columns), border)
    return g.call("where", kept, input, g.cast(0, g.result.dtype))
