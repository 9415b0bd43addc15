"""Posterior estimation beside sbi's NPE and FMPE, on the same simulations and on one thread.

The quality is the C2ST against the reference samples of the SBI benchmark, as the mean of its observations.
"""

import argparse
import contextlib
import io
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

from tests.benchmarks.options import add_overrides_option, add_peers_option, add_selection_option
from tests.benchmarks.output import log_progress, print_table
from tests.benchmarks.sbi_tasks import TASKS
from tests.benchmarks.time_to_target import (
    Trial,
    format_time,
    interpolate_time,
    list_doubling_budgets,
)
from tests.benchmarks.training import configure_single_threaded_process, load_training_data, train_flowrun

SIMULATION_COUNT = 10_000
DRAW_COUNT = 10_000


def compute_c2st(reference, draws):
    """Return the held-out accuracy of the benchmark's classifier, over one fold."""
    x = (np.concatenate([reference, draws]) - reference.mean(0)) / reference.std(0)
    x_train, x_test, y_train, y_test = train_test_split(
        x, np.arange(len(x)) < len(reference), test_size=0.2, random_state=0
    )
    classifier = MLPClassifier([10 * x.shape[1]] * 2, max_iter=10_000, random_state=0)
    return classifier.fit(x_train, y_train).score(x_test, y_test)


class Problem:
    """The simulations of a task and its reference posteriors, with `noise_count` irrelevant conditions."""

    def __init__(self, name, reference_directory, noise_count, seed):
        torch.manual_seed(seed)
        self.task = TASKS[name]
        self.theta, x = self.task.simulate(SIMULATION_COUNT)
        with np.load(Path(reference_directory, f"{name}.npz")) as reference:
            self.references = reference["reference_samples"]
            observations = torch.from_numpy(reference["observations"]).double()
        self.x, self.observations = (
            torch.cat([rows, torch.randn(len(rows), noise_count)], dim=1) for rows in (x, observations)
        )

    def measure_c2st(self, sample_posterior):
        pairs = zip(self.references, self.observations, strict=True)
        return statistics.mean(
            compute_c2st(reference, sample_posterior(x).float().numpy()) for reference, x in pairs
        )


def run_flowrun_trial(problem, overrides):
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "simulations.npz")
        np.savez(path, theta=problem.theta.numpy(), x=problem.x.numpy())
        overrides = {"data": "table", "data.path": str(path), "data.condition": ["x"]} | overrides
        trained, seconds = train_flowrun(overrides, load_training_data(overrides))
    dim = problem.theta.shape[1]
    c2st = problem.measure_c2st(
        lambda x: trained.sample(DRAW_COUNT, 0, given=x[None], extrapolate=True)[:, :dim]
    )
    return Trial(seconds, c2st)


def run_sbi_trial(problem, method):
    """Train with sbi's defaults. NPE gets its spline flow, which is stronger than its default."""
    from sbi.inference import FMPE, NPE

    create_inference = {"NPE": partial(NPE, density_estimator="nsf"), "FMPE": FMPE}[method]
    with (
        tempfile.TemporaryDirectory() as directory,
        contextlib.chdir(directory),
        contextlib.redirect_stdout(io.StringIO()),
    ):
        inference = create_inference(problem.task.prior, show_progress_bars=False)
        start_time = time.perf_counter()
        inference.append_simulations(problem.theta.float(), problem.x.float()).train()
        seconds = time.perf_counter() - start_time
        sample = partial(inference.build_posterior().sample, (DRAW_COUNT,), show_progress_bars=False)
        return Trial(seconds, problem.measure_c2st(lambda x: sample(x=x.float())))


def format_trial(trial):
    return f"{trial.error:.3f} ({trial.seconds:.0f} s)"


def measure_task(name, options):
    """Return the table cells of flowrun's default run, and of each peer with flowrun's time to its C2ST."""
    problem = Problem(name, options.references, options.noise_columns, options.seed)
    overrides = {"seed": options.seed} | options.overrides
    default_trial = run_flowrun_trial(problem, overrides)
    log_progress(f"  {name}, flowrun: {format_trial(default_trial)}")
    peer_trials = []
    for method in options.peers:
        peer_trials.append(run_sbi_trial(problem, method))
        log_progress(f"  {name}, {method}: {format_trial(peer_trials[-1])}")
    trials = []
    for step_count in list_doubling_budgets(250, options.max_steps) if peer_trials else ():
        trials.append(run_flowrun_trial(problem, overrides | {"trainer.steps": step_count}))
        if trials[-1].error <= min(trial.error for trial in peer_trials):
            break
    label = f"{name} with {options.noise_columns} noise columns" if options.noise_columns else name
    cells = [label, format_trial(default_trial)]
    for trial in peer_trials:
        time_to_target = interpolate_time(trial.error, [*trials, default_trial])
        ratio = f" ({trial.seconds / time_to_target.seconds:.0f}x)" if time_to_target.is_reached else ""
        cells += [format_trial(trial), format_time(time_to_target) + ratio]
    return cells


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--references",
        required=True,
        help="directory of TASK.npz files with `observations` and `reference_samples`",
    )
    add_selection_option(parser, "--tasks", TASKS, "tasks to measure")
    add_peers_option(parser, ("NPE", "FMPE"))
    parser.add_argument("--noise-columns", type=int, default=0, help="number of irrelevant conditions to add")
    parser.add_argument("--max-steps", type=int, default=2000, help="largest budget of a shortened run")
    parser.add_argument("--seed", type=int, default=1, help="seed of the simulations and of training")
    add_overrides_option(parser)
    return parser.parse_args()


def main():
    options = parse_options()
    configure_single_threaded_process()
    header = ["Task", "flowrun"]
    for method in options.peers:
        header += [method, "flowrun to that C2ST"]
    print_table("Posteriors", header, [measure_task(name, options) for name in options.tasks])


if __name__ == "__main__":
    main()
