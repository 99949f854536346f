"""Copies between layouts and data types."""

from typing import Any

from ranvier import _core
from ranvier._native import native
from ranvier._types import Array, ArrayT

__all__ = ["cast", "reorder"]


@native
def cast(input: ArrayT, dtype: object, *, out: Array | None = None) -> ArrayT:
    """Return a copy of `input` in its own layout, as a float, an integer or bool.

    `dtype` is a name, or torch's or NumPy's type. To int64 or int32, a float drops its fraction
    and saturates, and NaN gives 0.
    """


def reorder(
    input: Array, layout: str | None = None, *, dtype: object = None, out: Array | None = None
) -> Any:
    """Copy `input` into a layout that oneDNN's tag names, into another type, or into `out`.

    A plain tag such as "nhwc" gives an array of the same shape with other strides. A blocked tag
    such as "nChw16c" gives a `Blocked`, which `input` and `out` may also be. `dtype` is as for
    `cast`.
    """
    return _core.reorder(input, layout, dtype, out)
