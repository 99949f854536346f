"""Reductions and cumulative sums, as in torch.

`dim` is one dimension or several. None, or an empty sequence, stands for all of them.
"""

from typing import Any, NamedTuple

from ranvier._native import native, native_as, native_like
from ranvier._types import Array, ArrayT, PerAxis

__all__ = [
    "all",
    "amax",
    "amin",
    "any",
    "argmax",
    "argmin",
    "cumsum",
    "max",
    "mean",
    "min",
    "norm",
    "prod",
    "sum",
    "vector_norm",
]


@native
def sum(
    input: ArrayT,
    dim: PerAxis | None = None,
    keepdim: bool = False,
    *,
    out: Array | None = None,
    candidate: str | None = None,
) -> ArrayT:
    """Return the sums over `dim`. Those of bool are int64."""


@native_like(sum)
def mean() -> None:
    """Return the means over `dim`."""


@native_like(sum)
def prod() -> None:
    """Return the products over `dim`. Those of bool are int64."""


@native_like(sum)
def amin() -> None:
    """Return the least elements over `dim`, or NaN where there is one."""


@native_like(sum)
def amax() -> None:
    """Return the greatest elements over `dim`, or NaN where there is one."""


@native_like(sum)
def argmin() -> None:
    """Return the index of the first NaN over `dim`, or else of the first least element."""


@native_like(sum)
def argmax() -> None:
    """Return the index of the first NaN over `dim`, or else of the first greatest element."""


@native_like(sum)
def any() -> None:
    """Return whether any element over `dim` is not zero."""


@native_like(sum)
def all() -> None:
    """Return whether every element over `dim` is not zero."""


@native_as("vector_norm", x="input")
def vector_norm(
    x: ArrayT,
    ord: float = 2,
    dim: PerAxis | None = None,
    keepdim: bool = False,
    *,
    out: Array | None = None,
    candidate: str | None = None,
) -> ArrayT:
    """Return `sum(abs(x) ** ord) ** (1 / ord)` over `dim`, as torch.linalg.vector_norm does."""


def norm(
    input: ArrayT,
    p: float | str | None = "fro",
    dim: PerAxis | None = None,
    keepdim: bool = False,
    out: Array | None = None,
) -> ArrayT:
    """Return the p-norms over `dim`, as torch.norm does. There is no nuclear norm."""
    if isinstance(p, str) and p != "fro":
        raise ValueError(f"norm: p is {p!r}, but must be a number or 'fro'")
    return vector_norm(input, 2 if p is None or isinstance(p, str) else p, dim, keepdim, out=out)


@native
def cumsum(
    input: ArrayT, dim: int, *, out: Array | None = None, candidate: str | None = None
) -> ArrayT:
    """Return the running sums along `dim`. Those of bool are int64. `out` may be `input`."""


class Extremes(NamedTuple):
    """What `min` and `max` give along a dimension."""

    values: Any
    indices: Any


def _extremes(
    input: Array, dim: int, keepdim: bool, out: Array | None = None, return_indices: bool = True
) -> Any:
    """The declaration of amin and amax with their indices."""


_least = native_as("amin")(_extremes)
_greatest = native_as("amax")(_extremes)


def min(
    input: Array, dim: int | None = None, keepdim: bool = False, *, out: Array | None = None
) -> Any:
    """Return the least element, or along `dim` the least values and their first indices."""
    if dim is None:
        return amin(input, None, keepdim, out=out)
    return Extremes(*_least(input, dim, keepdim, out))


def max(
    input: Array, dim: int | None = None, keepdim: bool = False, *, out: Array | None = None
) -> Any:
    """Return the greatest element, or along `dim` the greatest values and their first indices."""
    if dim is None:
        return amax(input, None, keepdim, out=out)
    return Extremes(*_greatest(input, dim, keepdim, out))
