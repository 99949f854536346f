"""Softmax and its logarithm."""

from ranvier._native import native
from ranvier._types import Array, ArrayT

__all__ = ["log_softmax", "softmax"]


@native
def softmax(
    input: ArrayT, dim: int, *, out: Array | None = None, candidate: str | None = None
) -> ArrayT:
    """Return exp(input) over its sum along `dim`, as torch.softmax does. `out` may be `input`."""


@native
def log_softmax(
    input: ArrayT, dim: int, *, out: Array | None = None, candidate: str | None = None
) -> ArrayT:
    """Return the logarithm of the softmax along `dim`, as torch.log_softmax does."""
