"""Tensors at addresses that their element size does not divide, which Ranvier refuses.

A checkpoint that is mapped from a file has them whenever its header has such a length.
"""

import threading
from pathlib import Path

import torch

_moving = threading.Lock()


def _is_private_map_of_a_file(address: int) -> bool:
    for line in Path("/proc/self/maps").read_bytes().splitlines():
        span, permissions, _, _, inode, *_ = line.split()
        start, end = (int(each, 16) for each in span.split(b"-"))
        if start <= address < end:
            return permissions.endswith(b"p") and inode != b"0"
    return False


def _has_no_other_name(tensor: torch.Tensor) -> bool:
    storage = tensor.untyped_storage()
    # The tensor is one user, and `storage` is another.
    alone = torch._C._storage_Use_Count(storage._cdata) == 2
    return alone and _is_private_map_of_a_file(tensor.data_ptr())


def aligned(tensor: torch.Tensor) -> torch.Tensor:
    """Return the tensor or a copy. A parameter keeps the copy if nothing else sees its memory."""
    with _moving:
        if tensor.data_ptr() % tensor.element_size() == 0:
            return tensor
        with torch.inference_mode(tensor.is_inference()):
            copy = tensor.detach().clone()
            if isinstance(tensor, torch.nn.Parameter) and _has_no_other_name(tensor):
                tensor.data = copy
        return copy
