"""The overhead of the command line: its start-up, a sweep of many jobs, and a listing of many runs."""

import argparse
import contextlib
import shutil
import tempfile

from tests.benchmarks.cost import compute_median_costs
from tests.benchmarks.output import print_table
from tests.benchmarks.processes import measure_command, measure_python, write_inputs

STARTUP_REPEAT_COUNT = 3


def measure_startup():
    write_inputs("write_clusters_csv('row.csv', 1, 2)")
    measure_command("train trainer.steps=50 name=startup describe=false")
    rounds = [
        [
            measure_python("-c", "import torch"),
            measure_command("--help"),
            measure_command("score run=startup input=row.csv"),
        ]
        for _ in range(STARTUP_REPEAT_COUNT)
    ]
    labels = ("`import torch`, for comparison", "`--help`", "`score` of one row")
    return dict(zip(labels, compute_median_costs(rounds), strict=True))


def measure_sweep(job_count):
    sweep = f"train model=planar trainer.steps=1 describe=false seed=range({job_count}) -j 2"
    return {f"A sweep of {job_count} jobs of one step, with `-j 2`": measure_command(sweep)}


def measure_listing(run_count):
    measure_command("train model=planar trainer.steps=1 name=template")
    for index in range(run_count):
        shutil.copytree(
            "outputs/template", f"many/run{index}", ignore=shutil.ignore_patterns("plots", "*.pt")
        )
    return {
        f"`runs` on {run_count:,} runs": measure_command("runs output_dir=many"),
        "The same, filtered by an option": measure_command("runs output_dir=many where=[trainer.steps=1]"),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--job-count", type=int, default=200, help="jobs of the sweep")
    parser.add_argument("--run-count", type=int, default=2000, help="runs in the listing")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        costs = measure_startup() | measure_sweep(options.job_count) | measure_listing(options.run_count)
    rows = [[label, str(cost)] for label, cost in costs.items()]
    print_table("Overhead of commands", ["Command", "Time and memory"], rows)


if __name__ == "__main__":
    main()
