"""Times contenders fairly."""

import statistics
import time
from collections.abc import Callable, Sequence

_ROUNDS = 7


def time_in_turns(runs: Sequence[Callable[[], object]], seconds: float) -> list[float]:
    """Return each one's median time. Turns give all of them the same share of a machine's noise."""
    turn = seconds / (_ROUNDS * len(runs))
    times: list[list[float]] = [[] for _ in runs]
    for _ in range(_ROUNDS):
        for run, samples in zip(runs, times, strict=True):
            now = time.perf_counter()
            end = now + turn
            while now <= end:
                start = now
                run()
                now = time.perf_counter()
                samples.append(now - start)
    return [statistics.median(samples) for samples in times]
