"""Device selection and thread counts."""

import ctypes
import platform
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch
from torch import Tensor, nn

from flowrun.core import distributed
from flowrun.core.errors import ConfigError
from flowrun.core.logging import logger

CPU = torch.device("cpu")
MIN_PARAMETERS_FOR_THREADS = 100_000
M_TRIM_THRESHOLD = -1  # from malloc.h
M_MMAP_MAX = -4

thread_count_lock = threading.Lock()
original_thread_counts: list[int] = []  # one entry for each active `single_threaded` block


def select_device(name: str) -> torch.device:
    """Return the device for `name`: auto, cpu, cuda or cuda:N. Each local rank gets its own GPU."""
    if name == "cpu":
        return CPU
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    available = ["auto", "cpu", *(["cuda", *gpus] if gpus else [])]
    if name not in available:
        raise ConfigError(f"device={name} is not available. Choose from: {', '.join(available)}.")
    if not gpus:
        return CPU
    local_rank = distributed.get_context().local_rank
    device = torch.device(name if name in gpus else gpus[local_rank % len(gpus)])
    failure = probe_device(device)
    if failure is None:
        if local_rank:  # otherwise pinned memory and NCCL would also create a context on GPU 0
            torch.cuda.set_device(device)
        return device
    if name != "auto":
        raise ConfigError(f"torch cannot use device={name} ({failure}). Pass device=cpu.")
    warn_cpu_fallback(f"Using the CPU, because torch cannot use {device}: {failure}.")
    return CPU


@cache
def warn_cpu_fallback(message: str) -> None:
    logger.warning(message)


@cache
def probe_device(device: torch.device) -> str | None:
    """Run one kernel on `device`. Return the first line of the error, or None if it works."""
    try:
        with warnings.catch_warnings(action="ignore"):
            torch.ones(1, device=device).add(1).item()
    except (RuntimeError, AssertionError) as error:  # a CPU-only build raises AssertionError
        return str(error).strip().partition("\n")[0].rstrip(".")
    return None


def move_to_device(x: Tensor, device: torch.device) -> Tensor:
    """Return `x` on `device`. A copy to a GPU goes through pinned memory, so that it does not block."""
    if x.is_cpu and device.type == "cuda":
        return x.pin_memory().to(device, non_blocking=True)
    return x.to(device)


def count_parameters(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())


def get_available_threads() -> int:
    """Return torch's thread count, without the limit of any `single_threaded` block."""
    return next(iter(original_thread_counts), None) or torch.get_num_threads()


@contextmanager
def single_threaded() -> Iterator[None]:
    """Run torch on one thread inside the block. Overlapping blocks all restore the original count."""
    with thread_count_lock:
        original = get_available_threads()
        original_thread_counts.append(original)
        nested = torch.get_num_threads() == 1 and len(original_thread_counts) > 1
        torch.set_num_threads(1)
    try:
        yield
    finally:
        with thread_count_lock:
            original_thread_counts.pop()
            if not (nested and original_thread_counts):
                torch.set_num_threads(original)


@contextmanager
def limit_threads(module: nn.Module) -> Iterator[None]:
    """Use one thread inside the block if `module` is so small that synchronization would dominate."""
    if count_parameters(module) >= MIN_PARAMETERS_FOR_THREADS:
        yield
        return
    with single_threaded():
        yield


def tune_process() -> None:
    """Apply process-wide speed settings. Only the command line, which owns its process, calls this."""
    torch.backends.cudnn.benchmark = True
    if platform.libc_ver()[0] == "glibc":  # it unmaps large freed blocks, which then page-fault at each step
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_MAX, 0)
        mallopt(M_TRIM_THRESHOLD, 2**31 - 1)
