"""The hardware and the library versions of a benchmark run, on Linux."""

import os
import platform
import re
from importlib.metadata import version
from pathlib import Path

PACKAGES = ("torch", "torchdiffeq", "zuko", "normflows", "torchcfm", "flow_matching", "sbi", "pandas")
INSTRUCTION_SETS = {"avx2": "AVX2", "avx512f": "AVX-512", "avx512_bf16": "bfloat16", "amx_bf16": "AMX"}


def describe_machine():
    cpu_info = Path("/proc/cpuinfo").read_text()
    model = re.search(r"model name\s*: (.*)", cpu_info)
    features = [name for flag, name in INSTRUCTION_SETS.items() if flag in cpu_info.split()]
    gibibytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    versions = ", ".join(f"{name} {version(name)}" for name in PACKAGES)
    return (
        f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()} "
        f"({', '.join(features) or 'no AVX2'}) with {gibibytes:.0f} GiB of memory; "
        f"Python {platform.python_version()}, {versions}."
    )
