"""The back end of `torch.compile(model, backend="ranvier")`."""

from ranvier.torch import _recompiles, _strides
from ranvier.torch._backend import backend
from ranvier.torch._explain import Explanation, explain
from ranvier.torch._pool import empty_cache

__all__ = ["Explanation", "backend", "empty_cache", "explain"]

_recompiles.install()
_strides.install()
