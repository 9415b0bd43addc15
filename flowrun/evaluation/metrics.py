"""Metrics of a flow, as functions of tensors."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from flowrun.core.types import Metrics
from flowrun.data.couplings.optimal_transport import compute_optimal_assignment
from flowrun.data.distributions import Normal


def compute_mean_and_error(name: str, values: Tensor) -> Metrics:
    """Return the mean of `values` under `name`, and its standard error under `<name>_error`."""
    values = values.double()
    metrics = {name: float(values.mean())}
    if len(values) > 1:
        metrics[f"{name}_error"] = float(values.std()) / math.sqrt(len(values))
    return metrics


def compute_gaussian_log_prob(train: Tensor, x: Tensor) -> Tensor:
    """Return the log-density at `x` of a full-covariance Gaussian fitted to the standardized rows `train`."""
    train = train.double()
    covariance = torch.atleast_2d(train.T.cov(correction=0)) + 1e-9 * torch.eye(train.shape[1])
    factor = torch.linalg.cholesky(covariance)  # torch's MultivariateNormal imports sympy, which is slow
    z = torch.linalg.solve_triangular(factor, (x - train.mean(0)).T, upper=False).T
    return Normal(train.shape[1]).log_prob(z) - factor.diagonal().log().sum()


def compute_sliced_w2(a: Tensor, b: Tensor, direction_count: int = 64) -> float:
    """Return the RMS of the W2 distances between 1-D projections of `a` and `b`, which have equal sizes."""
    directions = torch.randn(direction_count, a.shape[1], generator=torch.Generator().manual_seed(0))
    directions = torch.nn.functional.normalize(directions, dim=1).to(a)
    sorted_a, sorted_b = (torch.from_numpy(np.sort((directions @ x.T).numpy())) for x in (a, b))
    return float((sorted_a - sorted_b).square().mean().sqrt())


def compute_outlier_fraction(sample_log_prob: Tensor, data_log_prob: Tensor) -> float:
    """Return the fraction of samples whose true log-density is below the data's first percentile."""
    threshold = data_log_prob.kthvalue(math.ceil(len(data_log_prob) / 100)).values
    return float((sample_log_prob < threshold).double().mean())


def compute_squared_distances(x0: Tensor, x1: Tensor) -> Tensor:
    return (x1 - x0).flatten(1).square().sum(1)


def compute_optimal_costs(x0: Tensor, x1: Tensor) -> Tensor:
    """Return the squared distance of each pair in the optimal assignment of `x1` to `x0`."""
    return compute_squared_distances(x0, x1[compute_optimal_assignment(x0, x1)])


def compute_excess_cost(x0: Tensor, x1: Tensor, optimal_costs: Tensor | None = None) -> float:
    """Return the paper's relative L2 cost: mean |x1 - x0|^2, minus that of the optimal assignment."""
    optimal_costs = compute_optimal_costs(x0, x1) if optimal_costs is None else optimal_costs
    return float((compute_squared_distances(x0, x1) - optimal_costs).mean())


def compute_straightness_terms(trajectory: Tensor) -> Tensor:
    """Return |(z1 - z0) - dz/dt|^2, shaped (points, frames), for a (frames + 1, points, dim) `trajectory`.

    Their mean is the paper's straightness S, which is 0 if one Euler step is exact.
    """
    velocities = trajectory.diff(dim=0) * (len(trajectory) - 1)
    return (velocities - (trajectory[-1] - trajectory[0])).flatten(2).square().sum(2).T


def run_classifier_test(real: Tensor, samples: Tensor) -> Tensor:
    """Return whether each row is classified correctly in a two-sample test (Lopez-Paz and Oquab 2017)."""
    from sklearn.ensemble import ExtraTreesClassifier  # slow to import
    from sklearn.model_selection import GroupKFold, cross_val_predict

    rows = torch.cat([real, samples]).numpy()
    is_sample = np.arange(len(rows)) >= len(real)
    groups = np.arange(len(rows)) % len(real)  # row i and sample i may share conditions, so they share a fold
    classifier = ExtraTreesClassifier(50, min_samples_leaf=2, random_state=0)
    return torch.from_numpy(
        cross_val_predict(classifier, rows, is_sample, groups=groups, cv=GroupKFold(3)) == is_sample
    )


def compute_nearest_distances(x: Tensor, batches: Iterable[Tensor]) -> Tensor:
    """Return the distance from each row of `x` to the nearest row in any of `batches`."""
    x = x.double()
    nearest = torch.full((len(x),), math.inf, dtype=torch.float64)
    for batch in batches:
        nearest = nearest.minimum(torch.cdist(x, batch.double()).amin(1))
    return nearest


def compute_importance_estimates(log_weights: Tensor) -> Metrics:
    """Return log Z and the effective sample fraction, from log p~ - log q at samples of q."""
    log_weights = log_weights.double()
    n = len(log_weights)
    return {
        "log_z_estimate": float(log_weights.logsumexp(0)) - math.log(n),
        "effective_share": 1 / (n * float(log_weights.softmax(0).square().sum())),
    }


@contextmanager
def record_batch_sizes(network: nn.Module) -> Iterator[list[int]]:
    """Yield a list that receives the number of rows in each call of `network` inside the block."""
    batch_sizes: list[int] = []
    with network.register_forward_hook(lambda module, inputs, output: batch_sizes.append(len(inputs[0]))):
        yield batch_sizes
