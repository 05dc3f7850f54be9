"""Benchmarks on generated inputs, each with a baseline from the same run (docs/benchmarks.md)."""

import statistics
import time
from collections.abc import Callable

import torch


def measure_seconds(function: Callable[[], object], repeats: int = 5) -> float:
    """Return the median duration of ``function`` in seconds, after one warmup call."""
    durations = []
    for _ in range(repeats + 1):
        start = get_synchronized_time()
        function()
        durations.append(get_synchronized_time() - start)
    return statistics.median(durations[1:])


def get_synchronized_time() -> float:
    """Return ``time.perf_counter()`` after synchronizing the GPU, if one is in use."""
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()
