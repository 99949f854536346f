"""The libraries whose arrays may be on a GPU: their streams and their allocators.

Each hands out memory for use on its current stream, and takes it back in that stream's order. So a
temporary may be dropped as soon as the work that uses it is queued there. `index` names the GPU.
"""

import math
from dataclasses import dataclass
from typing import Any, Protocol

# DLPack's names for two streams.
_UNORDERED = -1
_DEFAULT = 1


class GpuLibrary(Protocol):
    """What gpu.cc asks of an array's library."""

    def stream(self, index: int) -> int:
        """Return the handle of the current stream."""

    def empty(
        self, index: int, dtype: str, shape: tuple[int, ...], strides: tuple[int, ...]
    ) -> object:
        """Return a new, dense array. Its strides count elements."""

    def scalar(self, index: int, dtype: str, value: float) -> object:
        """Return an array of rank 0. A kernel writes it, so a CUDA graph keeps the value."""

    def precede(self, index: int, stream: int) -> None:
        """Make `stream` wait for the work that is now on the current stream."""


def lend_unordered(array: Any, _writes: bool, _refuses_autograd: bool) -> object:
    """Return a capsule of a GPU's array, which no stream has been made to wait for."""
    return array.__dlpack__(stream=_UNORDERED) if getattr(array, "is_cuda", True) else array


@dataclass(frozen=True)
class Torch:
    """PyTorch's tensors. DLPack's allocator would give ones that ignore `record_stream`."""

    torch: Any

    def stream(self, index: int) -> int:
        return int(self.torch.cuda.current_stream(index).cuda_stream)

    def empty(
        self, index: int, dtype: str, shape: tuple[int, ...], strides: tuple[int, ...]
    ) -> object:
        torch = self.torch
        return torch.empty_strided(shape, strides, dtype=getattr(torch, dtype), device=index)

    def scalar(self, index: int, dtype: str, value: float) -> object:
        return self.torch.full((), value, dtype=getattr(self.torch, dtype), device=index)

    def precede(self, index: int, stream: int) -> None:
        with self.torch.cuda.device(index):
            self.torch.empty(0, device=index).__dlpack__(stream=stream or _DEFAULT)


@dataclass(frozen=True)
class CuPy:
    """CuPy's arrays."""

    cupy: Any

    def stream(self, index: int) -> int:
        return int(self.cupy.cuda.get_current_stream(index).ptr)

    def empty(
        self, index: int, dtype: str, shape: tuple[int, ...], strides: tuple[int, ...]
    ) -> object:
        with self.cupy.cuda.Device(index):
            flat = self.cupy.empty(math.prod(shape), dtype)
        in_bytes = tuple(stride * flat.itemsize for stride in strides)
        return self.cupy.ndarray(shape, flat.dtype, flat.data, in_bytes)

    def scalar(self, index: int, dtype: str, value: float) -> object:
        with self.cupy.cuda.Device(index):
            return self.cupy.full((), value, dtype)

    def precede(self, index: int, stream: int) -> None:
        with self.cupy.cuda.Device(index):
            self.cupy.empty(1).__dlpack__(stream=stream or _DEFAULT)
