"""The back end of `torch.compile(model, backend="ranvier")`."""

from ranvier.torch import _recompiles, _strides
from ranvier.torch._backend import backend
from ranvier.torch._explain import Explanation, explain

__all__ = ["Explanation", "backend", "explain"]

_recompiles.install()
_strides.install()
