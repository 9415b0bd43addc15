"""The time and the additional memory of a call, on Linux. This module does not import torch."""

import ctypes
import re
import statistics
import time
from functools import partial
from pathlib import Path
from typing import NamedTuple

MIN_TIMED_SECONDS = 0.2
COMPARISON_HEADER = ("flowrun", "Peer", "Ratio", "Peer name")


class Cost(NamedTuple):
    seconds: float
    megabytes: float

    def __str__(self):
        duration = f"{1000 * self.seconds:.3g} ms" if self.seconds < 0.9995 else f"{self.seconds:.3g} s"
        return f"{duration}, {self.megabytes:,.0f} MB"


class CostComparison(NamedTuple):
    flowrun: Cost
    peer: Cost | None = None
    peer_name: str | None = None


def read_memory_megabytes(field_name):
    return int(re.search(rf"{field_name}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def measure_cost(function):
    """Return the cost of a call. A call shorter than `MIN_TIMED_SECONDS` is timed over further repeats."""
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets VmHWM, the peak resident size
    initial_megabytes = read_memory_megabytes("VmRSS")
    start_time = time.perf_counter()
    function()
    seconds = time.perf_counter() - start_time
    megabytes = read_memory_megabytes("VmHWM") - initial_megabytes
    repeat_count = int(MIN_TIMED_SECONDS / seconds)
    if repeat_count:
        start_time = time.perf_counter()
        for _ in range(repeat_count):
            function()
        seconds = (time.perf_counter() - start_time) / repeat_count
    return Cost(seconds, megabytes)


def compute_column_medians(rows):
    return [statistics.median(column) for column in zip(*rows, strict=True)]


def compute_median_costs(rounds):
    """Return the median cost at each position of `rounds`, which are equally long lists of costs."""
    return [Cost(*compute_column_medians(costs)) for costs in zip(*rounds, strict=True)]


def measure_interleaved(functions, create_arguments, seeds):
    """Return the median cost of each of `functions` on `create_arguments(seed)`, which is not timed.

    The functions alternate, so that a change in the machine's load affects all of them.
    """
    rounds = [
        [measure_cost(partial(function, *create_arguments(seed))) for function in functions] for seed in seeds
    ]
    return compute_median_costs(rounds)


def format_time_ratio(numerator, denominator):
    ratio = numerator.seconds / denominator.seconds
    return f"{ratio:.{1 if ratio >= 1 else 2}f}x"


def format_comparison(comparison):
    """Return the cells of `COMPARISON_HEADER`."""
    if comparison.peer is None:
        return [str(comparison.flowrun), "", "", ""]
    ratio = format_time_ratio(comparison.peer, comparison.flowrun)
    return [str(comparison.flowrun), str(comparison.peer), ratio, comparison.peer_name]
