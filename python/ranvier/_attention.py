"""Attention."""

from ranvier._native import native
from ranvier._types import Array, ArrayT

__all__ = ["scaled_dot_product_attention", "scaled_dot_product_attention_backward"]


@native
def scaled_dot_product_attention(
    query: ArrayT,
    key: Array,
    value: Array,
    attn_mask: Array | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
    causal_offset: int = 0,
    out: Array | None = None,
    candidate: str | None = None,
) -> ArrayT:
    """Return `softmax(scale * query @ key.mT + mask) @ value`, as torch.nn.functional does.

    With `is_causal`, query i sees the keys up to i + `causal_offset`, which is the number of keys
    that a cache held before these queries. `dropout_p` must be 0.
    """


@native
def scaled_dot_product_attention_backward(
    grad_output: ArrayT,
    query: Array,
    key: Array,
    value: Array,
    attn_mask: Array | None = None,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
    causal_offset: int = 0,
    out: tuple[Array, Array, Array] | None = None,
    candidate: str | None = None,
) -> tuple[ArrayT, ArrayT, ArrayT]:
    """Return `(grad_query, grad_key, grad_value)`, each with the shape and order of its input.

    The weights are computed again, so nothing is needed from the forward pass.
    """
