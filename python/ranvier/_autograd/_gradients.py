"""Each function's gradients, from Ranvier's backward operators."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

import ranvier as rv
from ranvier._autograd._borrowed import from_start
from ranvier._autograd._function import Call, Rule, sum_to
from ranvier._types import ActivationLike

Gradients = dict[str, Any]

RULES: dict[str, Rule] = {}


def _rule(*names: str, reads: str = "") -> Callable[[Callable[..., Gradients]], Rule]:
    def register(gradients: Callable[..., Gradients]) -> Rule:
        rule = Rule(gradients, reads.split())
        RULES.update(dict.fromkeys(names, rule))
        return rule

    return register


def _ranks(*stems: str) -> list[str]:
    return [f"{stem}{rank}d" for stem in stems for rank in (1, 2, 3)]


def _spatial_size(call: Call) -> Any:
    return call.input.shape[-int(call.name[-2]) :]


def _named(names: str, gradients: Any) -> Gradients:
    return dict(zip(names.split(), gradients, strict=True))


@_rule(*_ranks("conv", "conv_transpose"), reads="input weight")
def _convolution(call: Call, grad: Tensor) -> Gradients:
    options = call.select("stride", "padding", "dilation", "groups")
    options["transposed"] = "transpose" in call.name
    # Winograd may not apply to the gradients of a convolution that it applies to.
    options["algorithm"] = "direct" if call.algorithm == "direct" else "auto"
    input, weight = call.input, call.weight
    if input.ndim < weight.ndim:
        input, grad = input[None], grad[None]
    gradients: Gradients = {}
    if "input" in call.needs:
        batch = rv.conv_backward_data(grad, weight, input.shape[2:], **options)
        gradients["input"] = batch.view(call.input.shape)
    if "weight" in call.needs:
        gradients["weight"], gradients["bias"] = rv.conv_backward_weights(
            grad, input, weight.shape[2:], **options, bias_gradient=True
        )
    elif "bias" in call.needs:
        gradients["bias"] = rv.sum(grad, [0, *range(2, grad.ndim)])
    return gradients


@_rule("linear", reads="input weight")
def _linear(call: Call, grad: Tensor) -> Gradients:
    weight = call.weight if call.weight.ndim > 1 else call.weight[None]
    count = call.input.shape[:-1].numel()
    rows = grad.reshape(count, len(weight))
    gradients: Gradients = {}
    if "input" in call.needs:
        gradients["input"] = rv.matmul(rows, weight, precision=call.precision)
    if "weight" in call.needs:
        inputs = call.input.reshape(count, weight.shape[1])
        gradients["weight"] = rv.matmul(rows.mT, inputs, precision=call.precision)
    shaped = {name: each.view(getattr(call, name).shape) for name, each in gradients.items()}
    return shaped | _bias_gradient(call, grad)


@_rule("matmul", reads="input other")
def _matmul(call: Call, grad: Tensor) -> Gradients:
    gradients = _bias_gradient(call, grad)
    left, right = call.input, call.other
    if right.ndim == 1:
        right, grad = right[:, None], grad[..., None]
    if left.ndim == 1:
        left, grad = left[None], grad[..., None, :]
    if right.ndim == 2:  # One product then sums over the batch too.
        left, grad = left.flatten(0, -2), grad.flatten(0, -2)
    if "input" in call.needs:
        product = rv.matmul(grad, right.mT, precision=call.precision)
        gradients["input"] = sum_to(product, left.shape).reshape(call.input.shape)
    if "other" in call.needs:
        product = rv.matmul(left.mT, grad, precision=call.precision)
        gradients["other"] = sum_to(product, right.shape).reshape(call.other.shape)
    return gradients


def _bias_gradient(call: Call, grad: Tensor) -> Gradients:
    return {"bias": sum_to(grad, call.bias.shape)} if "bias" in call.needs else {}


@_rule(*_ranks("max_pool"), reads="indices")
def _max_pool(call: Call, grad: Tensor, *_: Tensor) -> Gradients:
    options = call.select("kernel_size", "stride", "padding", "dilation", "ceil_mode")
    return {"input": rv.max_pool_backward(grad, call.indices, _spatial_size(call), **options)}


@_rule(*_ranks("adaptive_max_pool"), reads="indices")
def _adaptive_max_pool(call: Call, grad: Tensor, *_: Tensor) -> Gradients:
    size = _spatial_size(call)
    return {
        "input": rv.adaptive_max_pool_backward(grad, call.indices, size, grad.shape[-len(size) :])
    }


@_rule(*_ranks("avg_pool"))
def _avg_pool(call: Call, grad: Tensor) -> Gradients:
    options = call.select("kernel_size", "stride", "padding", "ceil_mode")
    options |= call.select("count_include_pad", "divisor_override")
    return {"input": rv.avg_pool_backward(grad, _spatial_size(call), **options)}


@_rule(*_ranks("adaptive_avg_pool"))
def _adaptive_avg_pool(call: Call, grad: Tensor) -> Gradients:
    size = _spatial_size(call)
    return {"input": rv.adaptive_avg_pool_backward(grad, size, grad.shape[-len(size) :])}


@_rule("interpolate")
def _interpolate(call: Call, grad: Tensor) -> Gradients:
    options = call.select("size", "scale_factor", "mode", "align_corners", "antialias")
    options |= call.select("recompute_scale_factor", "coordinates", "nearest_mode")
    options |= call.select("cubic_coeff_a", "exclude_outside")
    return {"input": rv.interpolate_backward(grad, call.input.shape[2:], **options)}


@_rule("embedding", reads="input")
def _embedding(call: Call, grad: Tensor) -> Gradients:
    rows = call.weight.shape[0]
    indices = from_start(call.input, rows, call.negative_indices)
    return {"weight": rv.embedding_backward(grad, indices, rows, call.padding_idx)}


def _activation_of(call: Call) -> ActivationLike:
    if call.name == "gelu":
        return "gelu_tanh" if call.approximate == "tanh" else "gelu"
    name = "clip" if call.name == "hardtanh" else call.name
    parameters = call.select("negative_slope", "alpha", "beta", "threshold", "min_val", "max_val")
    return rv.Activation(name, *parameters.values())


@_rule(
    *("relu6", "leaky_relu", "elu", "gelu", "silu", "mish", "softplus", "sigmoid", "tanh"),
    *("hardsigmoid", "hardswish", "hardtanh", "abs", "square", "sqrt", "exp", "log", "round"),
    *("neg", "reciprocal", "rsqrt", "erf", "sin", "cos", "floor", "ceil"),
    reads="input",
)
def _activation(call: Call, grad: Tensor) -> Gradients:
    return {"input": rv.activation_backward(grad, call.input, _activation_of(call))}


# The next layer keeps that output anyway.
@_rule("relu", reads="output")
def _relu(call: Call, grad: Tensor) -> Gradients:
    return {"input": rv.activation_backward(grad, call.output, "relu", from_output=True)}


def activate(input: Tensor, step: ActivationLike) -> Tensor:
    """Apply one of an epilogue's activations. Its rule is `STEP`."""
    return rv.elementwise(input, activation=step)


STEP = Rule(
    lambda call, grad: {"input": rv.activation_backward(grad, call.input, call.step)}, ["input"]
)


@_rule("prelu", reads="input weight")
def _prelu(call: Call, grad: Tensor) -> Gradients:
    return _named("input weight", rv.prelu_backward(grad, call.input, call.weight))


@_rule("softmax", "log_softmax", reads="output")
def _softmax(call: Call, grad: Tensor) -> Gradients:
    return {"input": getattr(rv, f"{call.name}_backward")(grad, call.output, call.dim)}


@_rule("layer_norm", "rms_norm", "group_norm", reads="input weight")
def _norm(call: Call, grad: Tensor, **statistics: Any) -> Gradients:
    backward = getattr(rv, f"{call.name}_backward")
    options = call.select("input", "weight", "normalized_shape", "num_groups", "eps") | statistics
    if call.needs.isdisjoint(["weight", "bias"]):
        return {"input": backward(grad, **options, parameter_gradients=False)}
    return _named("input weight bias", backward(grad, **options))


@_rule("batch_norm", "instance_norm", reads="input weight running_mean running_var")
def _norm_with_statistics(call: Call, grad: Tensor) -> Gradients:
    training = call.training if call.name == "batch_norm" else call.use_input_stats
    running = {} if training else {"mean": call.running_mean, "variance": call.running_var}
    return dict(_norm.gradients(call, grad, training=training, **running))


@_rule("local_response_norm", reads="input")
def _local_response_norm(call: Call, grad: Tensor) -> Gradients:
    options = call.select("input", "size", "alpha", "beta", "k")
    return {"input": rv.local_response_norm_backward(grad, **options)}


@_rule("scaled_dot_product_attention", reads="query key value attn_mask")
def _attention(call: Call, grad: Tensor) -> Gradients:
    options = call.select("query", "key", "value", "attn_mask", "is_causal", "causal_offset")
    options |= call.select("scale", "enable_gqa")
    return _named("query key value", rv.scaled_dot_product_attention_backward(grad, **options))


@_rule("lstm", "gru", "rnn_tanh", "rnn_relu", reads="input hx params")
def _recurrent(call: Call, *grads: Tensor) -> Gradients:
    options = call.select("has_biases", "num_layers", "bidirectional", "batch_first")
    operator, _, nonlinearity = call.name.partition("_")
    if nonlinearity:
        options["nonlinearity"] = nonlinearity
    states = (call.hx or [None, None]) if operator == "lstm" else [call.hx]
    backward = getattr(rv, f"{operator}_backward")
    input, *others = backward(*grads, call.input, *states, call.params, **options)
    hx = others[:2] if operator == "lstm" else others[0]
    return {"input": input, "hx": hx, "params": others[len(states) :]}


# Autograd converts a gradient to its tensor's type.
@_rule("cast", "reorder")
def _copy(_: Call, grad: Tensor) -> Gradients:
    return {"input": grad}
