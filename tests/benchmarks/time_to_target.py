"""Training time to a target error, measured in the same way for flowrun and its peers.

Each implementation trains from scratch at each of a series of budgets, with a complete learning-rate
schedule. Its time to a target is interpolated between the two budgets whose errors bracket the target.
"""

import math
from functools import partial
from typing import NamedTuple

from tests.benchmarks.cost import compute_column_medians
from tests.benchmarks.options import add_overrides_option, add_seeds_option, add_selection_option
from tests.benchmarks.output import log_progress, print_table
from tests.benchmarks.training import train_flowrun

TUNING_SEED = 9
SINGLE_SEED_ERROR_RATIO = 5  # a budget gets one seed if its error is at least this multiple of the target
MIN_SINGLE_SEED_SECONDS = 10  # so does a budget that takes this long


class Trial(NamedTuple):
    seconds: float
    error: float


class TimeToTarget(NamedTuple):
    seconds: float  # the longest time that was tried, if the target was not reached
    is_reached: bool


class TargetRow(NamedTuple):
    labels: tuple[str, ...]
    target: float
    flowrun: TimeToTarget
    peers: dict[str, TimeToTarget]


def list_doubling_budgets(first, last):
    """Return `first`, twice that, and so on up to `last`; or only `last` if that is the smaller."""
    if last < first:
        return [last]
    return [first * 2**exponent for exponent in range(int(math.log2(last / first)) + 1)]


def sweep_budgets(name, run_trial, budgets, target, seeds):
    """Return the median `run_trial(budget, seed)` of each budget, up to the first that reaches `target`."""
    medians = []
    for budget in budgets:
        trials = [run_trial(budget, seeds[0])]
        if trials[0].error < SINGLE_SEED_ERROR_RATIO * target and trials[0].seconds < MIN_SINGLE_SEED_SECONDS:
            trials += [run_trial(budget, seed) for seed in seeds[1:]]
        trials = [trial if math.isfinite(trial.error) else Trial(trial.seconds, math.inf) for trial in trials]
        median = Trial(*compute_column_medians(trials))
        medians.append(median)
        log_progress(f"  {name}: {median.error:.4f} after {median.seconds:.2f} s")
        if median.error <= target:
            break
    return medians


def sweep_flowrun(name, overrides, training_data, compute_error, step_counts, target, seeds):
    """Return `sweep_budgets` for flowrun. `compute_error` takes the trained flow."""

    def run_trial(step_count, seed):
        result = train_flowrun(overrides | {"trainer.steps": step_count, "seed": seed}, training_data)
        return Trial(result.seconds, compute_error(result.trained))

    return sweep_budgets(name, run_trial, step_counts, target, seeds)


def select_candidate(run_trial, candidates, tuning_seconds):
    return min(candidates, key=lambda candidate: run_trial(tuning_seconds, TUNING_SEED, **candidate).error)


def sweep_peer(name, run_trial, candidates, tuning_seconds, budgets, target, seeds):
    """Return `sweep_budgets` for the best of `candidates`, which are keyword arguments of `run_trial`."""
    best = select_candidate(run_trial, candidates, tuning_seconds)
    label = ", ".join([name, *(f"{key}={value}" for key, value in best.items())])
    return sweep_budgets(label, partial(run_trial, **best), budgets, target, seeds)


def interpolate_time(target, trials):
    """Return the `TimeToTarget` of `trials`, interpolated linearly in the logarithms of time and error."""
    for index, trial in enumerate(trials):
        if trial.error > target:
            continue
        previous = trials[index - 1]
        if index == 0 or trial.error <= 0 or math.isinf(previous.error):
            return TimeToTarget(trial.seconds, True)
        fraction = math.log(previous.error / target) / math.log(previous.error / trial.error)
        return TimeToTarget(previous.seconds * (trial.seconds / previous.seconds) ** fraction, True)
    return TimeToTarget(trials[-1].seconds, False)


def create_target_rows(labels, targets, flowrun_trials, trials_by_peer):
    rows = []
    for target in targets:
        peer_times = {name: interpolate_time(target, trials) for name, trials in trials_by_peer.items()}
        rows.append(TargetRow(labels, target, interpolate_time(target, flowrun_trials), peer_times))
    return rows


def format_time(time):
    return f"{time.seconds:.3g} s" if time.is_reached else f"over {time.seconds:.3g} s"


def format_peer_time(peer_time, flowrun_time):
    if not flowrun_time.is_reached:
        return format_time(peer_time)
    ratio = peer_time.seconds / flowrun_time.seconds
    if peer_time.is_reached:
        return f"{format_time(peer_time)} ({ratio:.1f}x)"
    return f"{format_time(peer_time)} (at least {math.floor(10 * ratio) / 10:.1f}x)"


def print_target_table(title, header, rows):
    """Print `rows`, which have the same peers. `header` names the columns of their labels and target."""
    cells = []
    for row in rows:
        peer_cells = [format_peer_time(time, row.flowrun) for time in row.peers.values()]
        cells.append([*row.labels, f"{row.target:.4g}", format_time(row.flowrun), *peer_cells])
    print_table(title, [*header, "flowrun", *rows[0].peers], cells)


def add_sweep_options(parser, dataset_names, targets, max_steps, max_seconds):
    """Add the options of a benchmark on `dataset_names`, with the given defaults."""
    add_selection_option(parser, "--data", dataset_names, "data sets")
    add_seeds_option(parser, "seeds of each budget near the target")
    add_overrides_option(parser)
    parser.add_argument("--targets", nargs="+", type=float, default=targets, help="target errors")
    parser.add_argument("--max-steps", type=int, default=max_steps, help="largest budget of flowrun")
    parser.add_argument("--max-seconds", type=float, default=max_seconds, help="largest budget of a peer")
    parser.add_argument("--tuning-seconds", type=float, default=2, help="budget of a peer's tuning trial")
