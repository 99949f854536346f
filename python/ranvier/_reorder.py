"""Copies between layouts and data types."""

from typing import Any

import numpy as np

from ranvier import _core
from ranvier._types import Array

__all__ = ["reorder"]


def reorder(
    input: Array, layout: str | None = None, *, dtype: object = None, out: Array | None = None
) -> Any:
    """Copy `input` into a layout that oneDNN's tag names, into another type, or into `out`.

    A plain tag such as "nhwc" gives an array of the same shape with other strides. A blocked tag
    such as "nChw16c" gives a `Blocked`, which `input` and `out` may also be. `dtype` is float32 or
    bfloat16, as a name or as torch's or NumPy's type.
    """
    if isinstance(dtype, type):
        dtype = np.dtype(dtype)
    name = None if dtype is None else str(dtype).removeprefix("torch.")
    return _core.reorder(input, layout, name, out)
