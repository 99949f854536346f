"""Memory for a tensor that is concatenated onto call after call, as a key-value cache is.

One graph makes every layer's new cache while the old ones live, so malloc would get all that memory
from the system and give it back on each token. The page faults cost more than the model does. So
two storages take turns. The idle one lives only as long as the newest tensor.
"""

import math
import sys
from collections.abc import MutableMapping, Sequence

import torch
from torch.utils.weak import WeakIdKeyDictionary

# Below this, malloc reuses its own memory.
_LEAST_BYTES = 2**17

# For each tensor that was made here, the storage of the one before it, if that was too.
_earlier: MutableMapping[torch.Tensor, torch.UntypedStorage | None] = WeakIdKeyDictionary()


def _take_unused(tensor: torch.Tensor) -> torch.UntypedStorage | None:
    """Return the storage before the tensor's, unless a tensor, Python or another process has it."""
    storage, unnamed = _earlier.pop(tensor, None), torch.empty(0).untyped_storage()
    unused = (
        storage is not None
        and torch._C._storage_Use_Count(storage._cdata) == 1
        and sys.getrefcount(storage) == sys.getrefcount(unnamed)
        and not storage.is_shared()
    )
    return storage if unused else None


def grown_from(tensor: torch.Tensor, shape: Sequence[int], strides: Sequence[int]) -> torch.Tensor:
    """Return a dense tensor, with no values yet, that will take the place of `tensor`."""
    count = math.prod(shape)
    size = count * tensor.element_size()
    if size < _LEAST_BYTES:
        return tensor.new_empty_strided(shape, strides)
    repeats = tensor in _earlier
    storage = _take_unused(tensor)
    if storage is None or not size <= storage.nbytes() <= 2 * size:
        memory = tensor.new_empty(count + (count // 16 if repeats else 0))
        memory[count:] = 0  # `torch.save` writes the whole storage.
        storage = memory.untyped_storage()
    result = tensor.new_empty(0).set_(storage, 0, shape, strides)
    _earlier[result] = tensor.untyped_storage() if repeats else None
    return result
