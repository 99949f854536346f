"""Memory for what training makes anew in each step: saved activations and gradients.

malloc gives such large blocks back to the system, and the page faults of touching them again can
cost a third of a step. So a block returns here when its last tensor dies. New sizes push idle
blocks out, so the pool never holds more than was once in use at one time.
"""

import contextlib
import math
import mmap
import weakref
from collections import defaultdict, deque
from collections.abc import Sequence
from typing import TypeAlias

import torch

Layout: TypeAlias = tuple[Sequence[int], Sequence[int]]  # A shape, and dense strides.

# Below this, malloc reuses its own memory.
_LEAST_BYTES = 2**17

# By size. There is no lock, since a block may return at any time. Each step on a deque is atomic.
_idle: defaultdict[int, deque[mmap.mmap]] = defaultdict(deque)


def _take(size: int) -> mmap.mmap | None:
    try:
        return _idle[size].pop()
    except IndexError:
        return None


def _release(size: float) -> None:
    for each in list(_idle):
        while size > 0 and _take(each):
            size -= each
        if size > 0:
            _idle.pop(each, None)


def _new_block(size: int) -> mmap.mmap:
    block = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    with contextlib.suppress(OSError):  # The kernel may have no huge pages.
        block.madvise(mmap.MADV_HUGEPAGE)
    return block


def _give_back(block: mmap.mmap) -> None:
    _idle[len(block)].append(block)


def _tensor_in(block: mmap.mmap, layout: Layout, dtype: torch.dtype) -> torch.Tensor:
    loan = memoryview(block)
    weakref.finalize(loan, _give_back, block)
    flat = torch.frombuffer(loan, dtype=dtype)
    return flat.set_(flat.untyped_storage(), 0, *layout)


def allocate(layouts: Sequence[Layout], types: Sequence[torch.dtype]) -> tuple[torch.Tensor, ...]:
    """Return tensors with no values yet."""
    sizes = [math.prod(each[0]) * t.itemsize for each, t in zip(layouts, types, strict=True)]
    blocks = {i: _take(size) for i, size in enumerate(sizes) if size >= _LEAST_BYTES}
    _release(sum(sizes[i] for i, block in blocks.items() if block is None))
    return tuple(
        _tensor_in(blocks[i] or _new_block(sizes[i]), layout, dtype)
        if i in blocks
        else torch.empty_strided(*layout, dtype=dtype, device="cpu")
        for i, (layout, dtype) in enumerate(zip(layouts, types, strict=True))
    )


def empty_cache() -> None:
    """Give the system the memory that is kept for the next step of training."""
    _release(math.inf)
