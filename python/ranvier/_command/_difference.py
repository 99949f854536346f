"""How far two results of a model are apart."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Difference:
    """The largest difference, and the largest finite value that was expected.

    Where no number can express the difference, it is None and `mismatch` says what is wrong.
    """

    largest_difference: float | None = 0.0
    largest_value: float = 0.0
    mismatch: str | None = None

    def __str__(self) -> str:
        if self.mismatch:
            return f"MISMATCH: {self.mismatch}"
        return f"{self.largest_difference:.3g}, in values up to {self.largest_value:.3g}"


def worst(differences: list[Difference]) -> Difference:
    """Return the first mismatch, or else the largest difference."""
    return max(
        differences,
        key=lambda each: (bool(each.mismatch), each.largest_difference or 0, each.largest_value),
        default=Difference(),
    )


def difference(actual: Any, expected: Any) -> Difference:
    """Compare two tensors, or sequences or maps of them. A NaN equals a NaN."""
    if isinstance(expected, dict) and isinstance(actual, dict) and actual.keys() == expected.keys():
        return difference([actual[key] for key in expected], list(expected.values()))
    if isinstance(expected, list) and isinstance(actual, list):
        if len(actual) != len(expected):
            return _mismatch(f"{len(actual)} items, not {len(expected)}")
        return worst(list(map(difference, actual, expected)))

    actual, expected = np.asarray(actual), np.asarray(expected)
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return _mismatch(
            f"{actual.dtype} {list(actual.shape)}, not {expected.dtype} {list(expected.shape)}"
        )
    actual, expected = actual.ravel(), expected.ravel()
    if expected.dtype.kind == "f":
        finite = np.isfinite(actual) & np.isfinite(expected)
        same = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
        if count := np.count_nonzero(~finite & ~same):
            return _mismatch(f"{count} of {expected.size} values differ by a NaN or an infinity")
        actual, expected = actual[finite].astype(np.float64), expected[finite].astype(np.float64)
        gaps = np.nan_to_num(np.abs(actual - expected))
    elif expected.dtype.kind in "biu":
        # Exact, where float64 would round and a signed type overflow.
        high, low = np.maximum(actual, expected), np.minimum(actual, expected)
        gaps = high.astype(np.uint64) - low.astype(np.uint64)
    else:
        count = np.count_nonzero(actual != expected)
        return _mismatch(f"{count} of {expected.size} values differ") if count else Difference()
    largest = np.abs(expected.astype(np.float64)).max(initial=0)
    return Difference(float(gaps.max(initial=0)), float(largest))


def _mismatch(text: str) -> Difference:
    return Difference(largest_difference=None, mismatch=text)
