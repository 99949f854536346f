"""Ranvier's problems as calls of eager PyTorch. pytorch_server.py loads this."""

import gc
import mmap
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

Message = dict[str, Any]
Call = Callable[[], Any]

SHARED_FILE = 3
FIELDS = ("kind", "alpha", "beta")  # Of an activation.


@dataclass(frozen=True)
class Problem:
    """An operator by Ranvier's name. An input that is left out is None."""

    name: str
    options: dict[str, Any]
    inputs: list[Any]
    out: Tensor

    def named(self, *fields: str) -> dict[str, Any]:
        """Return these options, as keyword arguments."""
        return {field: self.options[field] for field in fields}


# The operators whose options, or these of them, are PyTorch's keyword arguments.
KEYWORDS = {
    "add": ("alpha",),
    "sub": ("alpha",),
    "softmax": ("dim",),
    "log_softmax": ("dim",),
    "cumsum": ("dim",),
    "sum": ("dim", "keepdim"),
    "mean": ("dim", "keepdim"),
    "amin": ("dim", "keepdim"),
    "amax": ("dim", "keepdim"),
    "any": ("dim", "keepdim"),
    "all": ("dim", "keepdim"),
} | dict.fromkeys(
    (
        *("mul", "remainder", "fmod", "pow", "minimum", "maximum", "where"),
        *("eq", "ne", "lt", "le", "gt", "ge"),
        *("logical_and", "logical_or", "logical_xor", "logical_not"),
    ),
    (),
)


def by_keywords(p: Problem) -> Call:
    """Call the function of the same name, into the given output."""
    options = p.named(*KEYWORDS[p.name])
    if options.get("alpha") == 1:
        del options["alpha"]  # It is a float, which integer tensors refuse.
    return partial(getattr(torch, p.name), *p.inputs, **options, out=p.out)


def along_one_dim(p: Problem) -> Call:
    """Call a reduction that takes only one dimension."""
    if len(p.options["dim"]) != 1:
        raise NotImplementedError
    function = getattr(torch, p.name)
    return partial(function, p.inputs[0], p.options["dim"][0], p.options["keepdim"], out=p.out)


def indexing(p: Problem) -> Call:
    """Call a gather or a scatter."""
    return partial(getattr(torch, p.name), p.inputs[0], p.options["dim"], *p.inputs[1:], out=p.out)


def shuffle(p: Problem) -> Call:
    """Call a shuffle of channels or pixels."""
    return partial(getattr(torch, p.name), p.inputs[0], p.options["factor"])


def div(p: Problem) -> Call:
    """Divide."""
    mode = p.options["rounding_mode"]
    return partial(torch.div, *p.inputs, rounding_mode=None if mode == "none" else mode, out=p.out)


def scaled_sum(p: Problem) -> Call:
    """Add up in the output, with one pass for each term."""
    first, *others = zip(p.inputs, p.options["scales"] or [1] * len(p.inputs), strict=True)

    def call() -> Tensor:
        total: Tensor = first[0] if first[1] == 1 else torch.mul(*first, out=p.out)
        for term, scale in others:
            total = torch.add(total, term, alpha=scale, out=p.out)
        return total

    return call


def norm(p: Problem) -> Call:
    """Normalize, after adding the residual if there is one."""
    o = p.options
    slots = {"batch_norm": 6, "instance_norm": 6, "local_response_norm": 2}.get(p.name, 4)
    x, *vectors, skip = p.inputs + [None] * (slots - len(p.inputs))
    mean, variance, weight, bias = ([None] * 4 + vectors)[-4:]
    shape = o.get("normalized_shape") or x.shape[-1:]
    functions: dict[str, Callable[[Tensor], Tensor]] = {
        "layer_norm": lambda x: torch.layer_norm(x, shape, weight, bias, o["eps"] or 1e-5),
        "rms_norm": lambda x: torch.rms_norm(x, shape, weight, o["eps"]),
        "group_norm": lambda x: torch.group_norm(x, o["num_groups"], weight, bias, o["eps"]),
        "batch_norm": lambda x: torch.batch_norm(
            x, weight, bias, mean, variance, o["training"], o["momentum"], o["eps"], False
        ),
        "instance_norm": lambda x: torch.instance_norm(
            x, weight, bias, mean, variance, o["use_input_stats"], o["momentum"], o["eps"], False
        ),
        "local_response_norm": lambda x: F.local_response_norm(
            x, o["size"], o["alpha"], o["beta"], o["k"]
        ),
    }
    function = functions[p.name]
    call: Call = partial(function, x) if skip is None else lambda: function(x + skip)
    if p.name == "rms_norm" and bias is not None:
        return lambda: call().add_(bias)
    return call


def conv_transpose(p: Problem) -> Call:
    """Convolve, with the weights already in the layout that goes with the input's."""
    padding = p.options["padding"]
    if padding["before"] != padding["after"]:
        raise NotImplementedError
    x, weight, *bias = p.inputs
    if x.stride(1) == 1 and x.dim() > 3:
        weight = weight.movedim(1, -1).contiguous().movedim(-1, 1)
    options = p.named("stride", "output_padding", "groups", "dilation")
    return partial(getattr(torch, p.name), x, weight, *bias, padding=padding["before"], **options)


def interpolate(p: Problem) -> Call:
    """Resize."""
    o = p.options
    if o["coordinates"] != "pytorch":
        raise NotImplementedError
    each = p.inputs[0].dim() - 2
    size, scale = (v * (each // len(v)) if v else None for v in (o["size"], o["scale_factor"]))
    corners = o["align_corners"] or None
    return partial(
        F.interpolate, p.inputs[0], size, scale, o["mode"], corners, antialias=o["antialias"]
    )


def pool(p: Problem) -> Call:
    """Pool. A global average goes by its usual name, which has its own loops."""
    x, o = p.inputs[0], p.options
    if (
        p.name.startswith("avg")
        and o["kernel_size"] == list(x.shape[2:])
        and p.out[0, 0].numel() == 1
    ):
        return partial(getattr(F, f"adaptive_{p.name}"), x, 1)
    function = partial(getattr(F, p.name), x, o["kernel_size"], o["stride"], o["padding"]["before"])
    own = "dilation" if p.name.startswith("max") else "count_include_pad"
    return partial(function, **p.named(own))


def attention(p: Problem) -> Call:
    """Attend. PyTorch's causal mask has no offset, so one that needs it is made ahead."""
    query, key, value, mask = [*p.inputs, None][:4]
    options = p.named("is_causal", "scale", "enable_gqa")
    if offset := options["is_causal"] and p.options["causal_offset"]:
        options["is_causal"] = False
        if offset < key.size(-2) - 1:
            mask = torch.ones(query.size(-2), key.size(-2), dtype=torch.bool).tril(offset)
    if mask is not None and mask.dtype == torch.bool:
        mask = torch.where(mask, 0.0, -torch.inf).to(query.dtype)
    return partial(F.scaled_dot_product_attention, query, key, value, mask, **options)


def recurrent(p: Problem) -> Call:
    """Call the function behind nn.LSTM, nn.GRU or nn.RNN."""
    o = p.options
    x, hidden, cell, *parameters = p.inputs
    function = getattr(torch, f"rnn_{o['nonlinearity']}" if p.name == "rnn" else p.name)
    state = (hidden, cell) if p.name == "lstm" else hidden
    flags = (o["has_biases"], o["num_layers"], 0.0, False, o["bidirectional"], o["batch_first"])
    return lambda: function(x, state, parameters, *flags)[0]


MAKERS: dict[str, Callable[[Problem], Call]] = {
    **dict.fromkeys(KEYWORDS, by_keywords),
    **dict.fromkeys(("prod", "argmin", "argmax"), along_one_dim),
    **dict.fromkeys(("gather", "index_select", "scatter", "scatter_add", "index_copy"), indexing),
    **dict.fromkeys(("channel_shuffle", "pixel_shuffle", "pixel_unshuffle"), shuffle),
    **dict.fromkeys(("layer_norm", "rms_norm", "group_norm", "batch_norm"), norm),
    **dict.fromkeys(("instance_norm", "local_response_norm"), norm),
    **{f"conv_transpose{axes}d": conv_transpose for axes in (1, 2, 3)},
    **dict.fromkeys(("rnn", "gru", "lstm"), recurrent),
    **dict.fromkeys(
        ("prelu", "isnan", "isinf"), lambda p: partial(getattr(torch, p.name), *p.inputs)
    ),
    **{f"{kind}_pool{axes}d": pool for kind in ("max", "avg") for axes in (1, 2, 3)},
    "div": div,
    "scaled_sum": scaled_sum,
    "interpolate": interpolate,
    "scaled_dot_product_attention": attention,
    "cat": lambda p: partial(torch.cat, p.inputs, p.options["dim"], out=p.out),
    "cast": lambda p: partial(p.out.copy_, p.inputs[0]),
    "embedding": lambda p: partial(torch.embedding, p.inputs[1], p.inputs[0]),
    "pad": lambda p: partial(F.pad, p.inputs[0], **p.options),
    "tile": lambda p: partial(torch.tile, p.inputs[0], **p.options),
    "roll": lambda p: partial(torch.roll, p.inputs[0], **p.options),
    "vector_norm": lambda p: partial(
        torch.linalg.vector_norm,
        p.inputs[0],
        float(p.options["ord"]),
        **p.named("dim", "keepdim"),
        out=p.out,
    ),
}


def activation(kind: str, alpha: float, beta: float) -> Callable[[Tensor], Tensor]:
    """Return the activation, in place."""
    aten = torch.ops.aten
    with_parameters: dict[str, Callable[[Tensor], Tensor]] = {
        "leaky_relu": lambda x: F.leaky_relu_(x, alpha),
        "elu": lambda x: F.elu_(x, alpha),
        "clip": lambda x: x.clamp_(alpha, beta),
        "linear": lambda x: x.mul_(alpha).add_(beta),
        "pow": lambda x: x.pow_(alpha),
        "softplus": lambda x: F.softplus(x, alpha, beta),
        "hardsigmoid": lambda x: x.mul_(alpha).add_(beta).clamp_(0, 1),
        "gelu_tanh": lambda x: aten.gelu_(x, approximate="tanh"),
    }
    return (
        with_parameters.get(kind)
        or getattr(Tensor, f"{kind}_", None)
        or aten.__getattr__(f"{kind}_")
    )


def followed_by(call: Call, step: Message, operands: list[Tensor]) -> Call:
    """Return `call` with a step of an epilogue after it. A step takes the first of `operands`."""
    if step["kind"] == "accumulate":
        raise NotImplementedError
    if step["kind"] == "activation":
        kind, alpha, beta = (step["activation"][field] for field in FIELDS)
        function = activation(kind, float(alpha), float(beta))
        return lambda: function(call())
    method, operand = getattr(Tensor, f"{step['kind']}_"), operands.pop(0)
    return lambda: method(call(), operand)


def differentiable(p: Problem) -> Tensor:
    """Compute the problem in a way that autograd can follow."""
    x = p.inputs[0]
    result: Tensor
    if p.name.endswith("softmax"):
        result = getattr(torch, p.name)(x, p.options["dim"])
    elif p.name == "elementwise":
        kind, alpha, beta = (p.options["epilogue"][0]["activation"][field] for field in FIELDS)
        result = activation(kind, float(alpha), float(beta))(x.clone())
    else:
        result = MAKERS[p.name](p)()
    return result


def gradient(p: Problem, of_parameters: bool) -> Call:
    """Run the problem once, and return its backward pass for the gradient in `p.out`."""
    statistics = (1, 2) if p.name == "batch_norm" else ()
    wanted = p.inputs if of_parameters else p.inputs[:1]
    leaves = [
        x.requires_grad_() for i, x in enumerate(wanted) if x is not None and i not in statistics
    ]
    with torch.enable_grad():
        result = differentiable(p)
    if result.shape != p.out.shape:
        raise NotImplementedError
    node: Any = result.grad_fn
    passive = ("AccumulateGrad", "CloneBackward0")
    if any(each and type(each).__name__ not in passive for each, _ in node.next_functions):
        return lambda: torch.autograd.grad(result, leaves, p.out, retain_graph=True)[0]

    given = [p.out, *[None] * (len(node._input_metadata) - 1)]

    def call() -> Any:
        """Call the one node that there is, which spares PyTorch its engine."""
        gradients = node(*given)
        return gradients[0] if isinstance(gradients, tuple) else gradients

    return call


def shared_tensor(memory: mmap.mmap, desc: Message) -> Tensor:
    """Return a view of a dense tensor in the shared memory."""
    count = torch.Size(desc["shape"]).numel()
    dtype = getattr(torch, desc["type"])
    flat = torch.frombuffer(memory, dtype=dtype, count=count, offset=desc["offset"])
    return flat.as_strided(desc["shape"], desc["strides"])


class Session:
    """Holds one problem at a time."""

    def __init__(self, threads: int) -> None:
        torch.set_num_threads(threads)
        torch.set_grad_enabled(False)
        gc.disable()
        self.ways: dict[str, Call] = {}
        self.output = torch.empty(0)
        self.infers = True

    def answer(self, request: Message) -> Message:
        """Do what a request's "do" says: prepare, time or result."""
        if request["do"] == "prepare":
            self.infers = request["grad_output"] is None
        with torch.inference_mode(self.infers), torch.no_grad():
            if request["do"] == "prepare":
                self.prepare(request)
                return {"ways": list(self.ways)}
            # PyTorch's own loops beat its use of oneDNN on some problems.
            torch.backends.mkldnn.enabled = request["way"] != "native"
            call = self.ways[request["way"]]
            if request["do"] == "result":
                self.output.copy_(call())
                return {}
            if request["warm_up"]:
                call()
            calls = range(request["calls"])
            start = time.perf_counter()
            for _ in calls:
                call()
            return {"seconds": time.perf_counter() - start}

    def prepare(self, request: Message) -> None:
        """Take a problem's tensors into PyTorch's own memory, and find the ways to compute it."""
        self.ways = {}
        name, options = request["operator"], request["options"]
        memory = mmap.mmap(SHARED_FILE, 0)
        self.output = shared_tensor(memory, request["output"])
        tensors = [desc and shared_tensor(memory, desc).clone() for desc in request["inputs"]]
        inputs, operands = tensors[: request["first_operand"]], tensors[request["first_operand"] :]
        if self.infers and name not in MAKERS:
            return
        try:
            if self.infers:
                call = MAKERS[name](Problem(name, options, inputs, torch.empty_like(self.output)))
                for step in options.get("epilogue", ()):
                    call = followed_by(call, step, operands)
            else:
                grad_output = shared_tensor(memory, request["grad_output"]).clone()
                problem = Problem(name, options, inputs, grad_output)
                call = gradient(problem, request["of_parameters"])
            call()
        except (NotImplementedError, RuntimeError):
            return
        self.ways["eager"] = call
        if name == "lstm" or name.startswith("conv_transpose"):
            self.ways["native"] = call
