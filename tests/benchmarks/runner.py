"""Running the parts of the benchmarks as processes, and storing each result so that a run can resume."""

import queue
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import msgspec

from flowrun.core.files import write_json
from tests.benchmarks.output import log_progress


class Part(NamedTuple):
    """`python *arguments` prints tables. It gets one core, or the whole machine if it `uses_all_cores`."""

    name: str
    arguments: list[str]
    expected_minutes: float = 1  # the longest parts start first, so that the cores finish together
    uses_all_cores: bool = False


class PartResult(msgspec.Struct):
    output: str
    seconds: float
    finish_time: float


class ResultStore:
    def __init__(self, directory):
        self.directory = Path(directory)
        self.directory.mkdir(parents=True, exist_ok=True)

    def claim_for_machine(self, description):
        """Record the machine of a new store, and return whether the store's results are of this one."""
        path = self.directory / "machine.txt"
        if not any(self.directory.glob("*.json")):
            path.write_text(description, "utf-8")
        return path.read_text("utf-8") == description

    def get_result_path(self, name):
        return self.directory / f"{name}.json"

    def read_result(self, name):
        return msgspec.json.decode(self.get_result_path(name).read_bytes(), type=PartResult)

    def delete_result(self, name):
        self.get_result_path(name).unlink(missing_ok=True)


def run_part(part, store, core=None):
    """Run `part`, on `core` alone if one is given, and store its result if it succeeds."""
    pinning = [] if core is None else ["taskset", "--cpu-list", str(core)]
    start_time = time.time()
    with open(store.directory / f"{part.name}.log", "w") as log:
        process = subprocess.run(
            [*pinning, sys.executable, *part.arguments], stdout=subprocess.PIPE, stderr=log, text=True
        )
    result = PartResult(process.stdout, time.time() - start_time, time.time())
    if not process.returncode:
        write_json(store.get_result_path(part.name), msgspec.structs.asdict(result))
    log_progress(f"{part.name}: {'failed' if process.returncode else 'finished'} in {result.seconds:.0f} s")


def run_parts(parts, store, cores):
    """Run each of `parts` that has no result in `store`, and return the names of those that failed."""
    pending = [part for part in parts if not store.get_result_path(part.name).exists()]
    log_progress(f"{len(pending)} of {len(parts)} parts remain. Their logs are in {store.directory}.")
    free_cores = queue.SimpleQueue()
    for core in cores:
        free_cores.put(core)

    def run_on_free_core(part):
        core = free_cores.get()
        run_part(part, store, core)
        free_cores.put(core)

    pinned = [part for part in pending if not part.uses_all_cores]
    with ThreadPoolExecutor(len(cores)) as pool:
        list(pool.map(run_on_free_core, sorted(pinned, key=lambda part: -part.expected_minutes)))
    for part in pending:
        if part.uses_all_cores:
            run_part(part, store)
    return [part.name for part in pending if not store.get_result_path(part.name).exists()]
