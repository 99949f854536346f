"""Operators that move elements of any type: joining, padding, shuffling and indexing.

Indices are int64. One that is out of range raises ValueError before anything is written. With
`negative_indices` they may count from the end, as in ONNX.
"""

from collections.abc import Sequence
from typing import Literal

from ranvier._native import native, native_as
from ranvier._types import Array, ArrayT, PerAxis

__all__ = [
    "cat",
    "channel_shuffle",
    "embedding",
    "gather",
    "index_copy",
    "index_select",
    "pad",
    "pixel_shuffle",
    "pixel_unshuffle",
    "roll",
    "scatter",
    "scatter_add",
    "tile",
]


@native
def cat(
    tensors: Sequence[ArrayT],
    dim: int = 0,
    *,
    out: Array | None = None,
    candidate: str | None = None,
) -> ArrayT:
    """Join tensors along `dim`, in the type that holds them all."""


@native
def pad(
    input: ArrayT,
    pad: Sequence[int],
    mode: Literal["constant", "reflect", "replicate", "circular"] = "constant",
    value: float | None = None,
    *,
    out: Array | None = None,
    candidate: str | None = None,
) -> ArrayT:
    """Pad before and after the last dimension, then the one before it. A negative pad cuts."""


@native_as("channel_shuffle", groups="factor")
def channel_shuffle(
    input: ArrayT, groups: int, *, out: Array | None = None, candidate: str | None = None
) -> ArrayT:
    """Interleave the `groups` groups of channels of (N, C, ...)."""


@native_as("pixel_shuffle", upscale_factor="factor")
def pixel_shuffle(
    input: ArrayT, upscale_factor: int, *, out: Array | None = None, candidate: str | None = None
) -> ArrayT:
    """Rearrange (..., C * r * r, H, W) into (..., C, H * r, W * r)."""


@native_as("pixel_unshuffle", downscale_factor="factor")
def pixel_unshuffle(
    input: ArrayT, downscale_factor: int, *, out: Array | None = None, candidate: str | None = None
) -> ArrayT:
    """Rearrange (..., C, H * r, W * r) into (..., C * r * r, H, W)."""


@native
def tile(
    input: ArrayT, dims: PerAxis, *, out: Array | None = None, candidate: str | None = None
) -> ArrayT:
    """Repeat `input` along its last dimensions, as often as `dims` says."""


@native
def roll(
    input: ArrayT,
    shifts: PerAxis,
    dims: PerAxis | None = None,
    *,
    out: Array | None = None,
    candidate: str | None = None,
) -> ArrayT:
    """Shift elements along `dims`, or as if `input` were flat, and wrap them around."""


@native_as("embedding", scale_grad_by_freq="for_gradients", sparse="for_gradients")
def embedding(
    input: ArrayT,
    weight: Array,
    padding_idx: int | None = None,
    max_norm: None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
    *,
    negative_indices: bool = False,
    out: Array | None = None,
    candidate: str | None = None,
) -> ArrayT:
    """Look up the row of `weight` for each index in `input`.

    As in PyTorch, `padding_idx`, `scale_grad_by_freq` and `sparse` do not change the result.
    `max_norm` would write to `weight`, and is refused.
    """


@native_as("gather", sparse_grad="for_gradients")
def gather(
    input: ArrayT,
    dim: int,
    index: Array,
    *,
    sparse_grad: bool = False,
    negative_indices: bool = False,
    out: Array | None = None,
    candidate: str | None = None,
) -> ArrayT:
    """Take, at each position of `index`, the element that it names along `dim`."""


@native_as("index_select", index="index_list")
def index_select(
    input: ArrayT,
    dim: int,
    index: Array,
    *,
    negative_indices: bool = False,
    out: Array | None = None,
    candidate: str | None = None,
) -> ArrayT:
    """Take the slices that `index` names along `dim`. Its dimensions replace that one."""


@native_as("scatter", src="scattered")
def scatter(
    input: ArrayT,
    dim: int,
    index: Array,
    src: Array | float,
    *,
    negative_indices: bool = False,
    out: Array | None = None,
    candidate: str | None = None,
) -> ArrayT:
    """Write each element of `src` where `index` says along `dim`. Of duplicates the last wins.

    `src` may be a number. With `out=input` it works in place, and touches only those elements.
    """


@native
def scatter_add(
    input: ArrayT,
    dim: int,
    index: Array,
    src: Array,
    *,
    negative_indices: bool = False,
    out: Array | None = None,
    candidate: str | None = None,
) -> ArrayT:
    """Add each element of `src`, in order, where `index` says along `dim`. `out` may be `input`."""


@native_as("index_copy", source="src")
def index_copy(
    input: ArrayT,
    dim: int,
    index: Array,
    source: Array,
    *,
    negative_indices: bool = False,
    out: Array | None = None,
    candidate: str | None = None,
) -> ArrayT:
    """Write each slice of `source` where `index` says along `dim`. `out` may be `input`."""
