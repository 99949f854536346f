"""Process-wide settings."""

import functools
import sys
from collections.abc import Callable

from ranvier._core import (
    available_backends,
    available_devices,
    get_algorithm,
    get_backend,
    get_cache_bytes,
    get_cache_bytes_used,
    get_isa,
    get_num_threads,
    get_tuning,
    get_verbose,
    set_algorithm,
    set_backend,
    set_cache_bytes,
    set_max_isa,
    set_num_threads,
    set_tuning,
    set_verbose,
    supported_isas,
)

__all__ = [
    "available_backends",
    "available_devices",
    "get_algorithm",
    "get_backend",
    "get_cache_bytes",
    "get_cache_bytes_used",
    "get_isa",
    "get_num_threads",
    "get_tuning",
    "get_verbose",
    "set_algorithm",
    "set_backend",
    "set_cache_bytes",
    "set_max_isa",
    "set_num_threads",
    "set_tuning",
    "set_verbose",
    "supported_isas",
]


def _picklable(name: str, function: Callable[..., object]) -> Callable[..., object]:
    """Return a plain Python function, which pickles by name as nanobind's do not."""

    @functools.wraps(function, updated=())
    def setting(*args: object, **kwargs: object) -> object:
        return function(*args, **kwargs)

    setting.__module__, setting.__qualname__ = "ranvier", name
    return setting


globals().update({name: _picklable(name, globals()[name]) for name in __all__})


def _worker_threads() -> int | None:
    """Return PyTorch's count in a DataLoader's worker, 0 in what may become one, or else None."""
    processes = sys.modules.get("multiprocessing.process")
    if processes is None:
        return None
    # A spawned process has no parent yet while it imports its main module and unpickles its work.
    if processes.parent_process() is None and not hasattr(
        processes.current_process(), "_inheriting"
    ):
        return None
    worker_info = getattr(sys.modules.get("torch.utils.data"), "get_worker_info", None)
    return int(sys.modules["torch"].get_num_threads()) if worker_info and worker_info() else 0
