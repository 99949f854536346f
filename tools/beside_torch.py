"""Times a call in PyTorch and in Ranvier, on one thread."""

import statistics
import timeit
from collections.abc import Mapping

import torch
import torch.nn.functional as F

import ranvier as rv

ROUNDS = 7


def time_both(call: str, tensors: Mapping[str, torch.Tensor], seconds: float) -> list[float]:
    """Check that both agree on `call`, and return PyTorch's and Ranvier's median seconds for it.

    `call` is source text, such as "relu(x)", so that no wrapper adds to a tiny call's time. The two
    take turns, for about `seconds` in all, or for longer if single calls need it.
    """
    torch.set_num_threads(1)
    rv.set_num_threads(1)
    name = call.partition("(")[0]
    functions = (getattr(F if hasattr(F, name) else torch, name), getattr(rv, name))
    scopes = [{name: function, **tensors} for function in functions]
    expected, result = (eval(call, scope) for scope in scopes)
    torch.testing.assert_close(result, expected, rtol=0, atol=1e-4 * expected.abs().max().item())

    timers = [timeit.Timer(call, globals=scope) for scope in scopes]
    repeats = max(1, round(seconds / ROUNDS / sum(timer.timeit(1) for timer in timers)))
    rounds = [[timer.timeit(repeats) / repeats for timer in timers] for _ in range(ROUNDS)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]
