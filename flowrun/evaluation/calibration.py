"""Checks of a conditional flow against held-out pairs of parameters and observations.

If the flow is the exact posterior, the true parameters of a row are one more of its draws. Every rank
statistic of them is then uniform over the rows.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from flowrun.core.types import Metrics
from flowrun.data.distributions import Distribution
from flowrun.data.tables.columns import AnyColumn
from flowrun.inference.tables import TrainedTableFlow
from flowrun.models.flows.base import SolveOptions

MAX_OBSERVATIONS = 1000
DRAW_COUNT = 100  # for each observation
MAX_DRAWN_VALUES = 2**21
CORNER_DRAW_COUNT = 5000
SIGNIFICANCE = 0.05


@dataclass(frozen=True)
class RankStatistics:
    """Where the true values of each test row lie among its draws, as fractions in [0, 1]."""

    ranks: Tensor  # (rows, columns)
    credibilities: Tensor  # (rows,), of the smallest TARP region that contains the true values
    contractions: Tensor  # (columns,), the fraction of the prior's variance that the conditions explain

    def compute_rank_gaps(self) -> list[float]:
        return [compute_uniformity_gap(ranks) for ranks in self.ranks.T]

    def compute_metrics(self) -> Metrics:
        row_count = len(self.ranks)
        rank_gaps = self.compute_rank_gaps()
        return {
            "calibration_gap": compute_uniformity_gap(self.credibilities),
            "calibration_gap_limit": compute_gap_limit(row_count),
            "rank_gap": max(rank_gaps),
            "rank_gap_limit": compute_gap_limit(row_count, len(rank_gaps)),
            "contraction": float(self.contractions.mean()),
        }


@dataclass(frozen=True)
class Calibration:
    """The `statistics` of the modeled `columns`, and the draws and the true values of one test row."""

    columns: list[AnyColumn]
    statistics: RankStatistics
    example_draws: Tensor
    example_truth: Tensor


def compute_ranks(draws: Tensor, truth: Tensor) -> Tensor:
    """Return the rank of `truth` among `draws`, whose first axis it lacks, as a fraction (Talts et al. 2018).

    The rank is spread at random over its cell and over any ties, so it is exactly uniform for exact draws.
    """
    below = (draws < truth).sum(0)
    ties = (draws == truth).sum(0)
    return (below + (ties + 1) * torch.rand(truth.shape)) / (len(draws) + 1)


def compute_credibilities(draws: Tensor, truth: Tensor, references: Tensor) -> Tensor:
    """Return the posterior mass of the ball around each row's reference that just contains its `truth`.

    This is TARP (Lemos et al. 2023). `draws` has shape (draws, rows, columns).
    """
    return compute_ranks((draws - references).norm(dim=-1), (truth - references).norm(dim=-1))


def compute_uniformity_gap(fractions: Tensor) -> float:
    """Return the largest gap between the distribution function of `fractions` and the uniform one."""
    ordered = fractions.sort().values
    levels = torch.arange(len(ordered) + 1) / len(ordered)
    return float(torch.maximum(levels[1:] - ordered, ordered - levels[:-1]).max())


def compute_gap_limit(row_count: int, test_count: int = 1) -> float:
    """Return what the largest of `test_count` gaps exceeds with probability `SIGNIFICANCE`, by chance."""
    return math.sqrt(math.log(2 * test_count / SIGNIFICANCE) / (2 * row_count))  # the DKW inequality


def convert_to_quantiles(values: Tensor, population: Tensor) -> Tensor:
    """Map each column of `values` to [0, 1] by the distribution of that column of `population`."""
    ordered = population.T.sort().values.contiguous()
    columns = values.flatten(0, -2).T.contiguous()
    positions = torch.searchsorted(ordered, columns) + torch.searchsorted(ordered, columns, right=True)
    return (positions / (2 * len(population))).T.reshape(values.shape)


def compare_draws(draws: Tensor, truth: Tensor, prior_draws: Tensor) -> RankStatistics:
    """Rank `truth`, of shape (rows, columns), among `draws`, of shape (draws, rows, columns).

    Distances are in quantiles of `prior_draws`, so units and heavy tails do not decide them. A missing value
    ranks last.
    """
    draws, truth, prior_draws = (x.double().nan_to_num(math.inf) for x in (draws, truth, prior_draws))
    draw_quantiles, true_quantiles, prior_quantiles = (
        convert_to_quantiles(x, prior_draws) for x in (draws, truth, prior_draws)
    )
    squared_errors = (draw_quantiles - true_quantiles).square().mean((0, 1))
    prior_errors = prior_quantiles.var(0) + (true_quantiles - prior_quantiles.mean(0)).square().mean(0)
    return RankStatistics(
        compute_ranks(draws, truth),
        compute_credibilities(draw_quantiles, true_quantiles, torch.rand(truth.shape)),
        (1 - squared_errors / prior_errors).nan_to_num(0, neginf=0),
    )


def measure_calibration(
    trained: TrainedTableFlow, table: Distribution, n: int, options: SolveOptions
) -> Calibration:
    """Draw posteriors as a user does, for up to `n` test rows of `table`, and rank the true values."""
    transform = trained.transform
    indices = transform.varying_indices
    row_count = min(n, MAX_OBSERVATIONS, max(100, MAX_DRAWN_VALUES // (DRAW_COUNT * len(indices))))
    test = table.get_points("test", row_count)

    def sample_posteriors(rows: Tensor, draw_count: int) -> Tensor:
        given = rows[:, transform.condition_indices]
        batches = trained.iter_samples(draw_count, 0, options, given, extrapolate=True)
        draws = torch.cat([batch[:, indices] for batch in batches])
        return draws.view(len(rows), draw_count, -1).transpose(0, 1)

    prior_draws = table.get_points("train", MAX_DRAWN_VALUES // len(transform.columns))[:, indices]
    return Calibration(
        [transform.columns[index] for index in indices],
        compare_draws(sample_posteriors(test, DRAW_COUNT), test[:, indices], prior_draws),
        sample_posteriors(test[:1], CORNER_DRAW_COUNT)[:, 0],
        test[0, indices],
    )
