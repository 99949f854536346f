"""Times Ranvier on a GPU beside PyTorch's eager and compiled kernels.

Each result is checked first. Times are medians, in microseconds, and "x" is PyTorch's time over
Ranvier's. "copy" is the rate at which Ranvier moves its arguments and results, as a share of a
copy's. Inductor is slow to compile, so by default it runs only some of the lines.
"""

import argparse
import json
import math
import multiprocessing
import os
import random
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from cuda_cases import LENGTHS, TENSOR_BYTES, Case, Work, other_cases, row_cases, tiny_cases

ROUNDS = 7
COMPILED_LENGTHS = {"bf16": (64, 768, 4096, 50257), "f32": (1000, 16384)}

Line = dict[str, Any]


def time_on_gpu(runs: Sequence[Callable[[], object]]) -> list[float]:
    """Return each one's median. The host queues every turn before it waits, and so stays ahead."""
    cuda: Any = torch.cuda
    marks = [cuda.Event(enable_timing=True) for _ in range(ROUNDS * len(runs) + 1)]
    for run in runs:
        run()
    cuda._sleep(2_000_000)
    marks[0].record()
    for run, mark in zip(list(runs) * ROUNDS, marks[1:], strict=True):
        run()
        mark.record()
    marks[-1].synchronize()
    times = [1e3 * start.elapsed_time(end) for start, end in pairwise(marks)]
    return [statistics.median(times[i :: len(runs)]) for i in range(len(runs))]


def time_on_host(runs: Sequence[Callable[[], object]], calls: int = 200) -> list[float]:
    """Return each one's median time to return, with too few calls to fill the GPU's queue."""
    times: list[list[float]] = [[] for _ in runs]
    for _ in range(ROUNDS):
        for run, samples in zip(runs, times, strict=True):
            torch.cuda.synchronize()
            start = time.perf_counter()
            for _ in range(calls):
                run()
            samples.append(1e6 * (time.perf_counter() - start) / calls)
    return [statistics.median(samples) for samples in times]


def copy_rate() -> float:
    """Return the bytes that a copy reads and writes in a microsecond."""
    source, target = (torch.zeros(TENSOR_BYTES // 4, device="cuda") for _ in range(2))
    return 2 * TENSOR_BYTES / time_on_gpu([lambda: target.copy_(source)])[0]


def check(work: Work) -> int:
    """Compare with PyTorch's result in a wider type, and return the bytes that must be moved."""
    dtype = work.arguments[0].dtype
    wide = torch.float64 if dtype == torch.float32 else torch.float32
    actual = tree_leaves(work.ours(*work.arguments))
    expected = tree_leaves(work.theirs(*(each.to(wide) for each in work.arguments)))
    for ours, theirs in zip(actual, expected, strict=True):
        largest = theirs.norm(math.inf)
        error = (theirs.sub_(ours).norm(math.inf) / largest).item()
        if not error <= 2e-5 + 2 * torch.finfo(dtype).eps:
            raise ValueError(f"WRONG by {error:.2g} of the largest value")
    inputs = [each for each in work.arguments if each.shape == work.arguments[0].shape]
    return sum(each.nbytes for each in (*inputs, *actual))


def compile_theirs(work: Work) -> Callable[..., Any]:
    torch.compiler.reset()
    return torch.compile(work.theirs, dynamic=False, fullgraph=True)


def compile_once(case: Case) -> None:
    work = case.work()
    compile_theirs(work)(*work.arguments)


def fill_inductors_cache(cases: Sequence[Case], cache: Path) -> None:
    """Compile on every core. Inductor's own timings are then dropped, as they shared the GPU."""
    os.environ.update(TORCHINDUCTOR_CACHE_DIR=str(cache), TORCHINDUCTOR_COMPILE_THREADS="1")
    workers = min(len(cases), len(os.sched_getaffinity(0)))
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
        # A failure shows again on its own line.
        for case in cases:
            pool.submit(compile_once, case)
    for choice in cache.rglob("*.best_config"):
        choice.unlink()


def measure(case: Case, rate: float | None, compiles: bool) -> Line:
    """Without the `rate` of a copy, this takes the host's time."""
    work = case.work()
    moved = check(work)
    contenders = {"ranvier": work.ours, "eager": work.theirs}
    if compiles:
        contenders["compiled"] = compile_theirs(work)
    runs = [partial(function, *work.arguments) for function in contenders.values()]
    times = time_on_gpu(runs) if rate else time_on_host(runs)
    line: Line = dict(zip(contenders, times, strict=True))
    if rate and work.flops:
        line["tflops"] = work.flops / times[0] / 1e6
    elif rate:
        line["copy"] = moved / times[0] / rate
    return line


def to_text(line: Line) -> str:
    if "error" in line:
        return f"{line['case']:44}{line['error']}"
    share = f"{line['copy']:.0%}" if "copy" in line else ""
    share = f"{line['tflops']:.0f}TF" if "tflops" in line else share
    peers = [line[name] for name in ("eager", "compiled") if name in line]
    ratios = "".join(f"{peer:9.1f}{peer / line['ranvier']:6.2f}" for peer in peers)
    return f"{line['case']:44}{line['ranvier']:8.1f}{share:>6}{ratios}"


def table(
    title: str, cases: Iterable[Case], rate: float | None, compiled: Sequence[Case] = ()
) -> list[Line]:
    lines: list[Line] = []
    for case in cases:
        if not lines:
            print(f"\n{title:44} ranvier  copy    eager     x{' compiled     x' * bool(compiled)}")
        try:
            line = measure(case, rate, case in compiled)
        except (ValueError, TypeError, RuntimeError) as error:
            line = {"error": str(error).partition("\n")[0]}
        lines.append({"table": title, "case": str(case), **line})
        print(to_text(lines[-1]), flush=True)
    return lines


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--match", default="", help="a pattern, such as 'softmax bf16 .*x77$'")
    parser.add_argument("--json", type=Path, help="also write the lines to this file")
    parser.add_argument("--random", type=int, metavar="N", help="take N row lengths at random")
    parser.add_argument("--seed", type=int, default=0, help="for --random")
    compiling = parser.add_mutually_exclusive_group()
    compiling.add_argument("--no-compile", action="store_true", help="leave Inductor out")
    compiling.add_argument("--compile-all", action="store_true", help="run it on every row length")
    return parser.parse_args()


def main() -> int:
    arguments = parse_arguments()
    if not torch.cuda.is_available():
        sys.exit("PyTorch finds no GPU, so nothing was timed")
    torch.backends.cudnn.allow_tf32 = False

    def matching(cases: Iterable[Case]) -> list[Case]:
        return [case for case in cases if re.search(arguments.match, str(case))]

    lengths: Sequence[int] = LENGTHS
    if arguments.random:
        draw = random.Random(arguments.seed)
        lengths = sorted(round(2 ** draw.uniform(6, 16)) for _ in range(arguments.random))
    rows = matching(row_cases(lengths))
    if arguments.no_compile or arguments.compile_all:
        compiled = rows if arguments.compile_all else []
    else:
        chosen = {"bf16": lengths[::2]} if arguments.random else COMPILED_LENGTHS
        compiled = [case for case in rows if case.shape[-1] in chosen.get(case.type, ())]

    with tempfile.TemporaryDirectory() as cache:
        if compiled:
            fill_inductors_cache(compiled, Path(cache))
        rate = copy_rate()
        gpu = torch.cuda.get_device_name()
        print(f"{gpu}, PyTorch {torch.__version__}; a copy moves {rate / 1e6:.2f} TB/s")
        lines = table("Rows", rows, rate, compiled)
    lines += table("Other operators", matching(other_cases()), rate)
    lines += table("The host's time for a tiny call", matching(tiny_cases()), None)
    if arguments.json:
        report = {"gpu": gpu, "copy_bytes_per_second": rate * 1e6, "lines": lines}
        arguments.json.write_text(json.dumps(report, indent=1), encoding="utf-8")
    return any("error" in line for line in lines)


if __name__ == "__main__":
    sys.exit(main())
