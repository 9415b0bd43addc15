"""Sampling of a row's discrete part, given the states of some of its variables."""

from itertools import islice

import torch
from torch import Tensor

from flowrun.core.errors import DataError
from flowrun.data.tables.discrete import Constraints, DiscreteModel

MIN_POOL_SIZE = 512
MAX_POOL_SIZE = 8192
MAX_PROPOSALS_PER_ROW = 200
MIN_PROBABILITY = 1e-7  # below this, the model only reflects its initial weights


def sample_constrained_states(model: DiscreteModel, conditions: Tensor, constraints: Constraints) -> Tensor:
    """Draw one row of states that satisfies `constraints` for each row of `conditions`."""
    if conditions.shape[1]:
        groups, counts = conditions.unique_consecutive(dim=0, return_counts=True)
    else:
        groups, counts = conditions[:1], torch.tensor([len(conditions)])
    prefixes = [
        sample_prefixes(model, group, int(count), constraints)
        for group, count in zip(groups, counts, strict=True)
    ]
    variables = model.propose_states(conditions, {}, torch.cat(prefixes))
    return torch.stack([states for states, _ in variables], dim=1)


def sample_prefixes(model: DiscreteModel, condition: Tensor, n: int, constraints: Constraints) -> Tensor:
    """Draw `n` rows of the variables up to the last constrained one, by importance resampling.

    A proposal is forced to satisfy `constraints`, and weighted by the probability that it would have. The
    pool grows until no proposal is due more than one row, which makes the result equal rejection sampling's.
    """
    pool_size = min(MAX_POOL_SIZE, max(MIN_POOL_SIZE, 4 * n))
    conditions = condition.expand(pool_size, -1)
    proposals = []
    weight_blocks = []
    while True:
        variables = model.propose_states(conditions, constraints, conditions[:, :0])
        states, probabilities = zip(*islice(variables, max(constraints) + 1), strict=True)
        proposals.append(torch.stack(states, dim=1).short())
        weight_blocks.append(torch.stack(probabilities).prod(0))
        weights = torch.cat(weight_blocks)
        if weights.sum() >= n * weights.max() or len(weights) >= MAX_PROPOSALS_PER_ROW * max(n, 100):
            break
    if not weights.mean() >= MIN_PROBABILITY:
        raise DataError(
            f"The values in where= have a probability of {weights.mean():.1g}, so the data has no such rows. "
            "Remove one of them."
        )
    thresholds = (torch.randperm(n) + torch.rand((), dtype=torch.float64)).double() / n * weights.sum()
    indices = torch.searchsorted(weights.cumsum(0), thresholds).clamp(max=len(weights) - 1)
    return torch.cat(proposals)[indices].long()
