"""`make bench`: run each unfinished part of the benchmarks, and write all their tables into the page."""

import argparse
import fnmatch
import os
import shlex
import sys
from datetime import date
from pathlib import Path

from tests.benchmarks.machine import describe_machine
from tests.benchmarks.page import fill_page, merge_tables
from tests.benchmarks.parts import list_parts
from tests.benchmarks.runner import ResultStore, run_parts


def parse_options():
    parser = argparse.ArgumentParser("python -m tests.benchmarks", description=__doc__)
    parser.add_argument("--cifar", default="null", help="CIFAR-10 directory; null downloads it")
    parser.add_argument("--tables", nargs="*", default=[], help="table files for the likelihood benchmark")
    parser.add_argument("--posteriors", nargs="?", help="directory of reference posteriors")
    parser.add_argument("--peer-python", required=True, help="a Python that has the table synthesizers")
    parser.add_argument("--rerun", nargs="*", default=[], help="glob patterns of finished parts to run again")
    parser.add_argument("--jobs", type=int, default=2, help="parts to run at a time, each on its own core")
    parser.add_argument("--output-dir", type=Path, default="outputs/benchmarks", help="results and logs")
    parser.add_argument("--page", type=Path, default="docs/benchmarks.md", help="the page to update")
    return parser.parse_args()


def main():
    options = parse_options()
    parts = list_parts(options.cifar, options.tables, options.posteriors, options.peer_python)
    names = [part.name for part in parts]
    store = ResultStore(options.output_dir)
    machine = describe_machine()
    if not store.claim_for_machine(machine):
        sys.exit(f"error: {store.directory} has results of another machine or other versions. Delete it.")
    for pattern in options.rerun:
        if not fnmatch.filter(names, pattern):
            sys.exit(f"error: no part matches {shlex.quote(pattern)}. The parts: {', '.join(names)}.")
        for name in fnmatch.filter(names, pattern):
            store.delete_result(name)

    failed_names = run_parts(parts, store, sorted(os.sched_getaffinity(0))[: options.jobs])
    if failed_names:
        sys.exit(f"error: {', '.join(failed_names)} failed. See the logs in {store.directory}, and repeat.")
    results = [store.read_result(name) for name in names]
    minutes = sum(result.seconds for result in results) / 60
    finish_date = date.fromtimestamp(max(result.finish_time for result in results))
    blocks = merge_tables([result.output for result in results])
    blocks["Machine"] = (
        f"{machine} The run ended on {finish_date}, and its parts took {minutes:.0f} minutes in all."
    )
    options.page.write_text(fill_page(options.page.read_text("utf-8"), blocks), "utf-8")
    print(f"Wrote {options.page}. To measure anew, pass RERUN='*' or delete {store.directory}.")


if __name__ == "__main__":
    main()
