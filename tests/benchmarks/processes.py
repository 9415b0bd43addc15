"""The time and the peak memory of a child process.

A child's peak memory starts from its parent's, so the callers import neither torch nor any data.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.benchmarks.cost import Cost

REPOSITORY_ROOT = Path(__file__).parents[2]


def measure_python(*arguments):
    with tempfile.TemporaryFile("w+") as log:
        start_time = time.perf_counter()
        with subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL, stderr=log) as process:
            _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start_time
        if status:
            log.seek(0)
            raise RuntimeError(f"python {' '.join(arguments)} failed:\n{log.read()[-2000:]}")
    return Cost(seconds, usage.ru_maxrss / 1024)


def measure_command(command):
    return measure_python("-m", "flowrun", *command.split())


def run_script(script, *arguments):
    """Run `script`, which may import these benchmarks, in the working directory. Return its output."""
    environment = os.environ | {"PYTHONPATH": str(REPOSITORY_ROOT)}
    command = [sys.executable, "-c", script, *arguments]
    return subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE, text=True).stdout


def write_inputs(*calls):
    """Execute `calls` of the functions in `datasets`."""
    run_script("\n".join(["from tests.benchmarks.datasets import *", *calls]))
