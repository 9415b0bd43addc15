"""Comparison of a flow with the table that it was trained on."""

import statistics
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from flowrun.core.types import Metrics
from flowrun.data.distributions import Distribution, Normal
from flowrun.data.tables.fitting import count_fitted_rows, fit_linear_model
from flowrun.data.tables.transform import TableTransform
from flowrun.evaluation import metrics, table_metrics
from flowrun.inference.tables import TrainedTableFlow
from flowrun.models.flows.base import SolveOptions

MAX_SAMPLE_COUNT = 10_000  # unless there are more test rows
MAX_SAMPLES_PER_ROW = 8
CLASSIFIER_ROW_COUNT = 3000
NEAREST_QUERY_COUNT = 500
MIN_CLASSIFIER_ROWS = 10
WORST_COUNT = 3


@dataclass(frozen=True)
class TableComparison:
    real: Tensor
    samples: Tensor
    nearest_distances: dict[str, Tensor]  # to the nearest training row
    metrics: Metrics


def measure_likelihood(trained: TrainedTableFlow, table: Distribution, n: int) -> Metrics:
    """Return the NLL of `n` dequantized test rows, and that of a conditional Gaussian without warps."""
    transform = trained.transform
    train = transform.dequantize(table.get_points("train", count_fitted_rows(transform)))
    test = transform.dequantize(table.get_points("test", n))
    gaussian = fit_linear_model(replace(transform, scaling=replace(transform.scaling, warped=[])), train)
    gaussian_log_prob = Normal(transform.dim).log_prob(gaussian.encode(test)) + gaussian.compute_log_weight(
        test
    )
    result = metrics.compute_mean_and_error("nll", -trained.log_prob(test, extrapolate=True))
    return result | {"gaussian_nll": -float(gaussian_log_prob.mean())}


def compute_features(transform: TableTransform, x: Tensor) -> Tensor:
    """Return whole rows `x` with every column on a comparable scale."""
    parts = transform.split_parts(x)
    u = transform.scaling.forward(parts.numbers).nan_to_num()
    cond = transform.expand_template(parts.template)
    return u if cond is None else torch.cat([u, cond], dim=1)


def compare_rows(transform: TableTransform, real: Tensor, samples: Tensor) -> Metrics:
    """Return the two-sample metrics of `samples` against `real`, and each distance as `name[columns]`."""
    arguments = (real.numpy(), samples.numpy(), transform.columns)
    result = {}
    if len(real) >= MIN_CLASSIFIER_ROWS:
        result["detection_auc"] = table_metrics.compute_detection_auc(*arguments)
    for name, distances in {
        "marginal_distance": table_metrics.compute_marginal_distances(*arguments),
        "pair_distance": table_metrics.compute_pair_distances(*arguments),
    }.items():
        if distances:
            result[name] = statistics.mean(distances.values())
        result |= {f"{name}[{columns}]": distance for columns, distance in distances.items()}
    return result


def compare_with_baseline(
    transform: TableTransform, real: Tensor, samples: Tensor, baseline: Tensor
) -> Metrics:
    """Return each metric of `samples`, what the real rows `baseline` score in it, and its worst columns.

    The worst columns are those that most exceed their own baseline.
    """
    scores = compare_rows(transform, real, samples)
    baseline_scores = compare_rows(transform, real, baseline)
    result: Metrics = {}
    for name in ("detection_auc", "marginal_distance", "pair_distance"):
        if name in scores:
            result |= {name: scores[name], f"{name}_held_out": baseline_scores[name]}
        excesses = {key: scores[key] - baseline_scores[key] for key in scores if key.startswith(f"{name}[")}
        worst = sorted(excesses, key=lambda key: -excesses[key])[:WORST_COUNT]
        result |= {key: scores[key] for key in worst}
    if "detection_auc" in result:
        result["detection_auc_error"] = table_metrics.compute_auc_error(len(real), len(samples))
    return result


def compare_with_table(
    trained: TrainedTableFlow, table: Distribution, n: int, options: SolveOptions
) -> TableComparison:
    """Draw samples as a user does, under the conditions of up to `n` test rows, and compare the two."""
    transform = trained.transform
    real = table.get_points("test", n)
    train = table.get_points("train", table.count_rows("train") or 0)
    samples_per_row = max(1, min(MAX_SAMPLES_PER_ROW, min(MAX_SAMPLE_COUNT, len(train)) // len(real)))
    if transform.condition_indices:
        given = real[:, transform.condition_indices]
        samples = trained.sample(
            samples_per_row, steps=options.steps, solver=options.solver, given=given, extrapolate=True
        )
    else:
        samples = trained.sample(samples_per_row * len(real), steps=options.steps, solver=options.solver)
    matched_samples = samples[::samples_per_row]
    result = compare_with_baseline(transform, real, samples, train[: len(samples)])

    queries = compute_features(
        transform, torch.cat([matched_samples[:NEAREST_QUERY_COUNT], real[:NEAREST_QUERY_COUNT]])
    )
    batches = (compute_features(transform, rows) for rows in train.split(1024))
    sample_distances, real_distances = metrics.compute_nearest_distances(queries, batches).chunk(2)
    if len(real) >= MIN_CLASSIFIER_ROWS:
        row_sets = (x[:CLASSIFIER_ROW_COUNT] for x in (real, matched_samples))
        features = [compute_features(transform, transform.dequantize(x)) for x in row_sets]
        result |= metrics.compute_mean_and_error(
            "classifier_accuracy", metrics.run_classifier_test(*features)
        )
    result |= {
        "nearest_sample": float(sample_distances.mean()),
        "nearest_held_out": float(real_distances.mean()),
    }
    return TableComparison(
        real, samples, {"samples": sample_distances, "held-out rows": real_distances}, result
    )
