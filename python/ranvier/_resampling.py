"""Resampling, as in torch.nn.functional, and as ONNX's Resize."""

from collections.abc import Sequence

from ranvier._native import native
from ranvier._types import ActivationLike, Array, ArrayT, Epilogue, PerAxis

__all__ = ["interpolate"]


@native
def interpolate(
    input: ArrayT,
    size: PerAxis | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
    *,
    coordinates: str = "pytorch",
    nearest_mode: str = "round_prefer_floor",
    cubic_coeff_a: float = -0.75,
    exclude_outside: bool = False,
    epilogue: Epilogue | None = None,
    operands: Sequence[Array] | None = None,
    residual: Array | None = None,
    activation: ActivationLike | None = None,
    out: Array | None = None,
    candidate: str | None = None,
) -> ArrayT:
    """Resample the axes after (N, C) to `size`, or by `scale_factor`.

    Any `coordinates` but "pytorch" is one of ONNX Resize's coordinate transformation modes. The
    three parameters that follow it are that operator's too.
    """
