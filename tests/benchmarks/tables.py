"""Held-out likelihood on tables, beside zuko's NSF on the same encoded rows with twice the training time."""

import argparse
import copy
import itertools
import math
from pathlib import Path
from typing import NamedTuple

import torch
import zuko

from flowrun.evaluation.metrics import compute_mean_and_error
from tests.benchmarks.options import add_overrides_option, add_selection_option
from tests.benchmarks.output import log_progress, print_table
from tests.benchmarks.training import (
    PEER_BATCH_SIZE,
    configure_single_threaded_process,
    load_training_data,
    train_flowrun,
    train_peer,
)

NSF_CANDIDATES = (
    {"transform_count": 3, "width": 64, "learning_rate": 3e-3},
    {"transform_count": 5, "width": 128, "learning_rate": 1e-3},
)
NSF_BUDGET_FACTOR = 2  # multiplies the training time of flowrun's best model


class ValidatedModel(NamedTuple):
    validation_nll: float
    model: zuko.flows.NSF | None


class ModelScore(NamedTuple):
    test_nll: float
    training_seconds: float


class LikelihoodRow(NamedTuple):
    table_name: str
    scores: dict[str, ModelScore]  # by model name
    nll_difference: float  # the NSF's test NLL minus that of flowrun's best model
    standard_error: float


def train_nsf(training_data, seconds, seed, transform_count, width, learning_rate):
    """Return the `ValidatedModel` with the lowest validation NLL during training."""
    data = training_data.data
    transform = training_data.transform
    torch.manual_seed(seed)
    model = zuko.flows.NSF(
        transform.dim, transform.condition_dim, transforms=transform_count, hidden_features=(width, width)
    )
    validation_z, validation_cond = data.get_batch("validation", 2048)
    validation_interval = max(5, min(200, data.count_rows("train") // PEER_BATCH_SIZE))
    step_counter = itertools.count()
    best = ValidatedModel(math.inf, None)

    @torch.no_grad()
    def validate():
        nonlocal best
        nll = -float(model(validation_cond).log_prob(validation_z).mean())
        if nll < best.validation_nll:
            best = ValidatedModel(nll, copy.deepcopy(model))

    def compute_loss():
        if next(step_counter) % validation_interval == 0:
            validate()
        z, cond = data.sample_batch(PEER_BATCH_SIZE)
        return -model(cond).log_prob(z).mean()

    train_peer(model, compute_loss, seconds, learning_rate)
    validate()
    validation_nll = best.validation_nll + transform.log_scale
    log_progress(f"  NSF {transform_count} x {width}: validation NLL {validation_nll:.3f}")
    return best


@torch.no_grad()
def compute_row_nlls(compute_standardized_log_prob, transform, rows):
    """Return the negative log-likelihood of each of `rows`, in the data's units."""
    cond = transform.compute_condition(rows)
    log_prob = compute_standardized_log_prob(transform.encode(rows, cond), cond)
    return -log_prob - transform.compute_log_weight(rows, cond)


def measure_test_nll(path, options):
    # Without point masses, because an NSF cannot leave out the coordinates of a row that are inactive.
    overrides = {"data": "table", "data.path": path, "data.discrete": [], "seed": options.seed}
    overrides |= options.overrides
    training_data = load_training_data(overrides)
    transform = training_data.transform
    torch.manual_seed(0)
    test_rows = transform.dequantize(training_data.data.original.get_points("test", 10_000))
    nlls = {}
    seconds = {}
    for model in options.models:
        result = train_flowrun(overrides | {"model": model}, training_data)
        seconds[model] = result.seconds
        nlls[model] = compute_row_nlls(result.trained.compute_standardized_log_prob, transform, test_rows)
    best_model = min(nlls, key=lambda model: nlls[model].mean())

    nsf_seconds = NSF_BUDGET_FACTOR * seconds[best_model]
    candidates = [train_nsf(training_data, nsf_seconds, options.seed, **config) for config in NSF_CANDIDATES]
    nsf = min(candidates, key=lambda candidate: candidate.validation_nll).model
    seconds["zuko-nsf"] = nsf_seconds
    nlls["zuko-nsf"] = compute_row_nlls(lambda z, cond: nsf(cond).log_prob(z), transform, test_rows)

    scores = {name: ModelScore(float(nlls[name].mean()), seconds[name]) for name in nlls}
    difference = compute_mean_and_error("nll", nlls["zuko-nsf"] - nlls[best_model])
    return LikelihoodRow(Path(path).name, scores, difference["nll"], difference["nll_error"])


def print_likelihood_table(rows):
    cells = []
    for row in rows:
        scores = [f"{score.test_nll:.3f} ({score.training_seconds:.0f} s)" for score in row.scores.values()]
        cells.append([row.table_name, *scores, f"{row.nll_difference:.2f} ± {row.standard_error:.2f}"])
    print_table("Likelihood of tables", ["Table", *rows[0].scores, "NSF minus flowrun's best"], cells)


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="+", help="table files")
    add_selection_option(parser, "--models", ("cnf", "rf"), "flowrun's models")
    parser.add_argument("--seed", type=int, default=0, help="training seed of every model")
    add_overrides_option(parser)
    return parser.parse_args()


def main():
    options = parse_options()
    configure_single_threaded_process()
    print_likelihood_table([measure_test_nll(path, options) for path in options.paths])


if __name__ == "__main__":
    main()
