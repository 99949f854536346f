"""Time GPT-2's decoding, token by token, beside eager PyTorch and the memory's read bandwidth.

The weights and the past keys are random. Every token is checked, and the contenders take turns.
"""

import argparse
import itertools
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache, GPT2Config, GPT2LMHeadModel, StaticCache

import ranvier

# Dynamo traces the first two again, as the context grows.
WARM_TOKENS = 3
TIMED_TOKENS = 9
CACHES = ("dynamic", "static")


def timed(run: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = run()
    return time.perf_counter() - start, result


def read_bandwidth() -> float:
    """Return bytes a second: the best of several ways to read what no cache holds."""
    data, vector = torch.ones(2**17, 1024), torch.ones(1024)
    readers = (data.sum, partial(ranvier.sum, data), partial(ranvier.linear, vector, data))
    return data.nbytes / min(timed(read)[0] for read in readers for _ in range(3))


def filled_cache(kind: str, config: Any, past: Tensor) -> Any:
    length = past.shape[-2] + WARM_TOKENS + TIMED_TOKENS
    cache = StaticCache(config, length) if kind == "static" else DynamicCache(config=config)
    for layer, (keys, values) in enumerate(past):
        cache.update(keys, values, layer)
    return cache


def seconds_a_token(
    forwards: dict[str, Callable[..., Any]], cache: Callable[[], Any]
) -> dict[str, float]:
    steps = {name: partial(each, past_key_values=cache()) for name, each in forwards.items()}
    rounds = []
    for token in torch.randint(1000, (WARM_TOKENS + TIMED_TOKENS, 1, 1)):
        rounds.append({name: timed(partial(step, token)) for name, step in steps.items()})
        expected = rounds[-1]["eager"][1].logits
        for _, result in rounds[-1].values():
            bound = 1e-4 * expected.abs().max().item()
            torch.testing.assert_close(result.logits, expected, rtol=0, atol=bound)
    return {
        name: statistics.median(each[name][0] for each in rounds[WARM_TOKENS:]) for name in steps
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--contexts", nargs="+", type=int, default=[128, 2048])
    parser.add_argument("--caches", nargs="+", choices=CACHES, default=CACHES)
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    ranvier.set_num_threads(arguments.threads)
    torch.set_grad_enabled(False)
    torch.manual_seed(0)

    settings: Any = {"n_positions": max(arguments.contexts) + WARM_TOKENS + TIMED_TOKENS}
    config = GPT2Config(**settings)
    model: Any = GPT2LMHeadModel(config)
    weight_bytes = sum(each.nbytes for each in model.eval().parameters())
    weight_bytes -= model.transformer.wpe.weight.nbytes
    forwards = {
        "eager": model.forward,
        "default": torch.compile(model.forward, backend="ranvier"),
        "frozen": torch.compile(model.forward, backend="ranvier", options={"freeze": True}),
    }
    cases = []
    bandwidth = 0.0
    for kind, context in itertools.product(arguments.caches, arguments.contexts):
        head = config.n_embd // config.n_head
        past = torch.randn(config.n_layer, 2, 1, config.n_head, context, head)
        times = seconds_a_token(forwards, partial(filled_cache, kind, config, past))
        cases.append((kind, context, weight_bytes + past.nbytes, times))
        # It varies with whatever else uses the memory.
        bandwidth = max(bandwidth, read_bandwidth())

    print(f"Memory is read at {bandwidth / 1e9:.1f} GB/s. The limit reads weights and cache once.")
    print("cache   context   limit   eager  then default and frozen: ms, over eager, of the limit")
    for kind, context, size, times in cases:
        limit, eager = size / bandwidth, times.pop("eager")
        ours = (f"{1e3 * t:7.1f} {eager / t:5.2f}x {limit / t:4.0%}" for t in times.values())
        print(f"{kind:7} {context:7} {1e3 * limit:7.1f} {1e3 * eager:7.1f}", *ours)


if __name__ == "__main__":
    main()
