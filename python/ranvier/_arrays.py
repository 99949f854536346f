"""What the extension needs to know about each type of array. It asks once for each type."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic

import numpy as np

from ranvier import _frameworks, _gpus
from ranvier._types import ArrayT


@dataclass(frozen=True, eq=False)
class Blocked(Generic[ArrayT]):
    """A tensor in a layout that strides cannot express, such as oneDNN's nChw16c.

    `data` is its flat memory, padding included, `shape` its logical shape and `layout` its tag.
    """

    data: ArrayT
    shape: tuple[int, ...]
    layout: str


@dataclass(frozen=True)
class Kind:
    """The Python side of `ArrayKind` in array_kind.h."""

    adopt: Callable[[Any], object] = np.asarray
    gpu: _gpus.GpuLibrary | None = None
    empty_like: Callable[[Any], object] | None = None
    torch: bool = False
    requires_grad: object = None
    is_neg: Callable[[Any], bool] | None = None
    is_grad_enabled: Callable[[], bool] | None = None
    forward_ad: object = None
    lend: Callable[[Any, bool, bool], object] | None = None
    mark_written: Callable[[Any], None] | None = None
    legacy_dlpack: bool = False
    holds_bfloat16: bool = False
    blocked: bool = False


def kind_of(array: Any) -> Kind | None:
    """Describe the type of `array`, or return None if its memory is not its value."""
    if isinstance(array, Blocked):
        return Kind(blocked=True)
    # Whoever has a tensor has imported its framework. Paddle can pose as torch, so it is first.
    paddle = sys.modules.get("paddle")
    if paddle is not None and isinstance(array, paddle.Tensor):
        return Kind(
            adopt=paddle.utils.dlpack.from_dlpack,
            lend=partial(_frameworks.lend_paddle, paddle),
            mark_written=paddle.Tensor._bump_inplace_version,
            holds_bfloat16=True,
        )
    mxnet = sys.modules.get("mxnet")
    if mxnet is not None and isinstance(array, mxnet.nd.NDArray):
        if array.stype != "default":
            return None
        return Kind(
            adopt=partial(_frameworks.adopt_mxnet, mxnet, isinstance(array, mxnet.np.ndarray)),
            lend=partial(_frameworks.lend_mxnet, mxnet),
            legacy_dlpack=True,
            holds_bfloat16=True,
        )
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(array, torch.Tensor):
        # Fake, distributed and quantized-wrapper tensors give operators their own meaning.
        if type(array).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
            return None
        return Kind(
            adopt=torch.from_dlpack,
            gpu=_gpus.Torch(torch),
            empty_like=torch.empty_like,
            lend=None if hasattr(array, "__dlpack_c_exchange_api__") else _gpus.lend_unordered,
            torch=True,
            requires_grad=torch.Tensor.requires_grad,
            is_neg=torch.Tensor.is_neg,
            is_grad_enabled=torch.is_grad_enabled,
            forward_ad=torch.autograd.forward_ad,
            mark_written=torch.autograd.graph.increment_version,
            holds_bfloat16=True,
        )
    cupy = sys.modules.get("cupy")
    if cupy is not None and isinstance(array, cupy.ndarray):
        return Kind(gpu=_gpus.CuPy(cupy), lend=_gpus.lend_unordered)
    if hasattr(array, "__array_namespace__") and (library := array.__array_namespace__()) is not np:
        return Kind(adopt=library.from_dlpack, holds_bfloat16=True)
    return None if isinstance(array, np.ma.MaskedArray) else Kind()
