"""Rules for attention and recurrent layers, some of which PyTorch passes as whole blocks."""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F

from ranvier.torch._builder import Builder, Value, require
from ranvier.torch._rules import rule
from ranvier.torch._rules_views import listed


@rule(F.scaled_dot_product_attention)
def _attention(
    g: Builder,
    query: Value,
    key: Value,
    value: Value,
    attn_mask: Value | None = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Value:
    require(dropout_p == 0, "it draws random numbers")
    return g.call(
        "scaled_dot_product_attention",
        *g.autocasted(query, key, value, *([attn_mask] if attn_mask else [])),
        is_causal=is_causal,
        scale=scale,
        enable_gqa=enable_gqa,
    )


@rule(torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu)
def _recurrent(
    g: Builder,
    input: Value,
    hx: Any,
    params: Sequence[Value],
    has_biases: bool,
    num_layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
) -> list[Value]:
    require(not train or dropout == 0, "it draws random numbers")
    name, _, nonlinearity = g.name.partition("_")
    state = g.autocasted(*hx) if name == "lstm" else [*g.autocasted(hx), None]
    return g.calls(
        name,
        len(g.result),
        *g.autocasted(input),
        *state,
        *params,
        has_biases=has_biases,
        num_layers=num_layers,
        bidirectional=bidirectional,
        batch_first=batch_first,
        nonlinearity=nonlinearity or None,
    )


@rule(torch.einsum)
def _einsum(g: Builder, equation: str, *given: Any) -> Value:
    operands = g.autocasted(*listed(given))
    sides, arrow, output = equation.replace(" ", "").partition("->")
    require(
        arrow and "." not in sides and len(operands) == 2, "it is not an explicit product of two"
    )
    left, right = sides.split(",")
    batch = [each for each in output if each in left and each in right]
    rows = [each for each in output if each not in right]
    columns = [each for each in output if each not in left]
    depth = [each for each in left if each not in output]
    require(
        sorted(left) == sorted(batch + rows + depth)
        and sorted(right) == sorted(batch + depth + columns),
        "it is not a plain product",
    )
    require(
        all(operands[0].shape[left.index(i)] == operands[1].shape[right.index(i)] for i in depth),
        "it sums over a broadcast dimension",
    )
    sizes = dict(zip(output, g.result.shape, strict=True))

    def matrices(operand: Value, letters: str, first: list[str], second: list[str]) -> Value:
        own = dict(zip(letters, operand.shape, strict=True))
        ordered = g.permute(operand, [letters.index(each) for each in batch + first + second])
        merged = (math.prod(own[each] for each in group) for group in (first, second))
        return g.reshape(ordered, (*(own[each] for each in batch), *merged))

    product = g.call(
        "matmul",
        matrices(operands[0], left, rows, depth),
        matrices(operands[1], right, depth, columns),
    )
    letters = batch + rows + columns
    return g.permute(
        g.reshape(product, [sizes[each] for each in letters]),
        [letters.index(each) for each in output],
    )


def _additive(g: Builder, mask: Value) -> Value:
    """In the modules' masks, true hides a key."""
    if mask.dtype != torch.bool:
        return mask
    return g.call("where", mask, g.cast(-math.inf, torch.float32), g.cast(0, torch.float32)).like(
        mask
    )


def _heads(
    g: Builder, inputs: Sequence[Value], count: int, weights: Sequence[Value], bias: Value | None
) -> list[Value]:
    """Project a batch-first query, key and value, and split each into heads.

    `weights` has a matrix for each of them, or one for all three.
    """
    width = inputs[0].shape[-1]
    weights = g.autocasted(*weights)
    if len(weights) == 1 and inputs[0] is inputs[1] is inputs[2]:
        joined = g.reshape(
            g.call("linear", *g.autocasted(inputs[0]), weights[0], bias),
            (*inputs[0].shape[:2], 3 * width),
        )
        parts = [g.slice(joined, 2, i * width, width) for i in range(3)]
    else:
        parts = [
            g.call(
                "linear",
                *g.autocasted(each),
                weights[i] if weights[1:] else g.slice(weights[0], 0, i * width, width),
                bias and g.slice(bias, 0, i * width, width),
            ).like(each)
            for i, each in enumerate(inputs)
        ]
    return [
        g.permute(g.reshape(part, (*part.shape[:2], count, width // count)), (0, 2, 1, 3))
        for part in parts
    ]


def _attend(
    g: Builder, heads: Sequence[Value], mask: Value | None, *, zeros_if_masked: bool
) -> Value:
    """Attend, and join the heads. The modules' own kernel gives NaN for a row that sees no key."""
    batch, count, length, size = heads[0].shape
    result = g.call("scaled_dot_product_attention", *heads, mask)
    if mask is not None and not zeros_if_masked:
        nans = g.call("mul", g.call("amax", mask, dim=-1, keepdim=True), g.cast(0, torch.float32))
        result = g.call("add", result, g.cast(nans, g.dtype))
    return g.reshape(g.permute(result.like(heads[0]), (0, 2, 1, 3)), (batch, length, count * size))


def _merged_mask(g: Builder, mask: Value | None, mask_type: int | None) -> Value | None:
    """Type 1 is a padding mask. Any value but zero hides a key."""
    if mask is None:
        return None
    mask = _additive(g, g.cast(mask, torch.bool))
    return g.reshape(mask, (mask.shape[0], 1, 1, mask.shape[1])) if mask_type == 1 else mask


@rule(torch._native_multi_head_attention)
def _native_attention(
    g: Builder,
    query: Value,
    key: Value,
    value: Value,
    embed_dim: int,
    num_head: int,
    qkv_weight: Value,
    qkv_bias: Value,
    proj_weight: Value,
    proj_bias: Value,
    mask: Value | None = None,
    need_weights: bool = True,
    average_attn_weights: bool = True,
    mask_type: int | None = None,
) -> list[Value | None]:
    require(not need_weights, "it returns the attention weights")
    heads = _heads(g, (query, key, value), num_head, [qkv_weight], qkv_bias)
    attended = _attend(g, heads, _merged_mask(g, mask, mask_type), zeros_if_masked=False)
    return [g.call("linear", attended, *g.autocasted(proj_weight), proj_bias), None]


@rule(torch._transformer_encoder_layer_fwd)
def _encoder_layer(
    g: Builder,
    x: Value,
    embed_dim: int,
    num_heads: int,
    qkv_weight: Value,
    qkv_bias: Value,
    proj_weight: Value,
    proj_bias: Value,
    use_gelu: bool,
    norm_first: bool,
    eps: float,
    norm_weight_1: Value,
    norm_bias_1: Value,
    norm_weight_2: Value,
    norm_bias_2: Value,
    ffn_weight_1: Value,
    ffn_bias_1: Value,
    ffn_weight_2: Value,
    ffn_bias_2: Value,
    mask: Value | None = None,
    mask_type: int | None = None,
) -> Value:
    ffn_weight_1, ffn_weight_2, proj_weight = g.autocasted(ffn_weight_1, ffn_weight_2, proj_weight)

    def attention(y: Value) -> Value:
        heads = _heads(g, (y, y, y), num_heads, [qkv_weight], qkv_bias)
        attended = _attend(g, heads, _merged_mask(g, mask, mask_type), zeros_if_masked=False)
        return g.call("linear", attended, proj_weight, proj_bias)

    def feed_forward(y: Value) -> Value:
        hidden = g.activate(
            g.call("linear", y, ffn_weight_1, ffn_bias_1), "gelu" if use_gelu else "relu"
        )
        return g.call("linear", hidden, ffn_weight_2, ffn_bias_2)

    for block, norm in (
        (attention, (norm_weight_1, norm_bias_1)),
        (feed_forward, (norm_weight_2, norm_bias_2)),
    ):
        if norm_first:
            x = g.call("add", block(g.call("layer_norm", x, *norm, eps=eps).like(x)), x).like(x)
        else:
            x = g.call("layer_norm", g.call("add", block(x), x), *norm, eps=eps).like(x)
    return x


@rule(F.multi_head_attention_forward)
def _multi_head_attention(
    g: Builder,
    query: Value,
    key: Value,
    value: Value,
    embed_dim_to_check: int,
    num_heads: int,
    in_proj_weight: Value,
    in_proj_bias: Value | None,
    bias_k: Value | None,
    bias_v: Value | None,
    add_zero_attn: bool,
    dropout_p: float,
    out_proj_weight: Value,
    out_proj_bias: Value | None,
    training: bool = True,
    key_padding_mask: Value | None = None,
    need_weights: bool = True,
    attn_mask: Value | None = None,
    use_separate_proj_weight: bool = False,
    q_proj_weight: Any = None,
    k_proj_weight: Any = None,
    v_proj_weight: Any = None,
    *,
    average_attn_weights: bool = True,
    is_causal: bool = False,
) -> list[Value | None]:
    require(not training or dropout_p == 0, "it draws random numbers")
    require(
        query.rank == 3 and bias_k is None and not add_zero_attn, "it is unbatched, or adds a key"
    )
    by_slot = {each.slot: g.permute(each, (1, 0, 2)) for each in (query, key, value)}
    heads = _heads(
        g,
        [by_slot[each.slot] for each in (query, key, value)],
        num_heads,
        [q_proj_weight, k_proj_weight, v_proj_weight]
        if use_separate_proj_weight
        else [in_proj_weight],
        in_proj_bias,
    )
    length, batch, _ = query.shape
    scores_shape = (batch, num_heads, length, key.shape[0])

    masks = []
    if is_causal and key_padding_mask is None and not need_weights:
        # PyTorch then trusts the hint, and does not read the mask.
        later = g.call("gt", g.arange(key.shape[0]), g.reshape(g.arange(length), (length, 1)))
        attn_mask = Value(later.slot, torch.bool, scores_shape[2:])
    if attn_mask is not None:
        masks.append(
            _additive(g, attn_mask if attn_mask.rank == 2 else g.reshape(attn_mask, scores_shape))
        )
    if key_padding_mask is not None:
        masks.append(_additive(g, g.reshape(key_padding_mask, (batch, 1, 1, key.shape[0]))))
    mask = g.call("add", *masks) if len(masks) == 2 else next(iter(masks), None)

    attended = _attend(g, heads, mask, zeros_if_masked=not need_weights)
    output = g.call(
        "linear", g.permute(attended, (1, 0, 2)), *g.autocasted(out_proj_weight), out_proj_bias
    )
    if not need_weights:
        return [output, None]
    # The graph drops these if nothing reads them.
    scores = g.call("matmul", heads[0], heads[1], transpose_b=True)
    scores = g.call("mul", scores, g.cast(heads[0].shape[-1] ** -0.5, torch.float32))
    weights = g.call("softmax", scores if mask is None else g.call("add", scores, mask))
    if average_attn_weights:
        weights = g.call("mean", weights, dim=1)
    return [output, g.cast(weights, g.result[1].dtype)]
