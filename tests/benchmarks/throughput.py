"""Call rates and operation counts of torch code."""

import time
from typing import NamedTuple

import torch
from torch.utils.flop_counter import FlopCounterMode

from flowrun.core.devices import CPU

TRAINING_FLOP_FACTOR = 3  # a backward pass costs two forward passes


class CallRate(NamedTuple):
    calls_per_second: float
    warmup_seconds: float  # includes compilation and kernel selection


def get_synchronized_time(device):
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter()


def measure_call_rate(function, seconds, warmup_count=1, device=CPU):
    """Call `function` `warmup_count` times, and then repeatedly for `seconds`."""
    warmup_start_time = get_synchronized_time(device)
    for _ in range(warmup_count):
        function()
    start_time = get_synchronized_time(device)
    call_count = 0
    while time.perf_counter() - start_time < seconds:
        function()
        call_count += 1
    elapsed_seconds = get_synchronized_time(device) - start_time
    return CallRate(call_count / elapsed_seconds, start_time - warmup_start_time)


def count_forward_flops(field, x):
    """Return the floating-point operations of one evaluation of `field` on one row of `x`."""
    with FlopCounterMode(display=False) as counter:
        field(x[:1], x[:1, 0])
    return counter.get_total_flops()
