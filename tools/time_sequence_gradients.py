"""Time the gradients of attention and of the recurrent layers beside PyTorch's, on one thread."""

from collections.abc import Callable

import torch

import ranvier as rv
from ranvier._command._timing import time_in_turns


def milliseconds(*contenders: Callable[[], object]) -> list[float]:
    """Alternate the contenders, and give each one's median after a first round."""
    for contender in contenders:
        contender()
    return [1e3 * each for each in time_in_turns(contenders, seconds=0)]


def time_attention(
    shape: tuple[int, ...], causal: bool = False, dtype: torch.dtype = torch.float32
) -> None:
    """`shape` is (batch, heads, tokens, head size), and the tokens are stored before the heads."""
    batch, heads, tokens, size = shape
    grad, *inputs = torch.randn(4, batch, tokens, heads, size, dtype=dtype).transpose(2, 3)
    aten = torch.ops.aten
    saved = aten._scaled_dot_product_flash_attention_for_cpu(*inputs, 0.0, causal)
    flash = aten._scaled_dot_product_flash_attention_for_cpu_backward
    query, key, value = inputs
    theirs, ours = milliseconds(
        lambda: flash(grad, *inputs, *saved, 0.0, causal),
        lambda: rv.scaled_dot_product_attention_backward(grad, query, key, value, None, causal),
    )
    print(f"attention {shape} {causal=} {dtype}: PyTorch {theirs:.2f} ms, Ranvier {ours:.2f} ms")


def time_network(name: str, shape: tuple[int, ...], layers: int = 1, both: bool = False) -> None:
    """`shape` is (steps, batch, inputs, units)."""
    module = getattr(torch.nn, name.upper())(*shape[2:], layers, bidirectional=both)
    x = torch.randn(shape[:3], requires_grad=True)
    y = module(x)[0]
    grad, plain = torch.randn_like(y), x.detach()
    params = [each.detach() for each in module.parameters()]
    states = [None] * (2 if name == "lstm" else 1)
    forward = getattr(rv, "rnn_tanh" if name == "rnn" else name)
    backward = getattr(rv, f"{name}_backward")
    theirs, ours, their_forward, our_forward = milliseconds(
        lambda: torch.autograd.grad(y, [x, *module.parameters()], grad, retain_graph=True),
        lambda: backward(grad, *states, plain, *states, params, True, layers, both),
        lambda: module(x),
        lambda: forward(plain, None, params, True, layers, bidirectional=both),
    )
    whole = (theirs + their_forward) / (ours + our_forward)
    print(f"{name} {shape} {layers=}: backward {theirs / ours:.2f}x, with forward {whole:.2f}x")


def main() -> None:
    """Print a line for each problem."""
    torch.set_num_threads(1)
    rv.set_num_threads(1)
    time_attention((16, 12, 128, 64))
    time_attention((16, 12, 128, 64), dtype=torch.bfloat16)
    time_attention((16, 12, 32, 32))
    time_attention((1, 6, 512, 64))
    time_attention((1, 4, 1024, 64), causal=True)
    time_attention((1, 1, 4096, 64))
    time_network("lstm", (32, 16, 256, 256))
    time_network("lstm", (25, 16, 512, 512))
    time_network("lstm", (50, 16, 64, 128), layers=2, both=True)
    time_network("lstm", (100, 1, 128, 128))
    time_network("gru", (32, 16, 256, 256))
    time_network("rnn", (32, 16, 256, 256))


if __name__ == "__main__":
    main()
