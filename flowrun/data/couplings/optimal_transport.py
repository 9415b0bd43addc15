"""Minibatch optimal transport (Tong et al. 2023)."""

import numpy as np
import torch
from torch import Tensor

from flowrun.core.capabilities import Capability
from flowrun.core.types import BlockSize
from flowrun.data.couplings.base import Batch, Independent
from flowrun.data.couplings.sinkhorn import solve_sinkhorn
from flowrun.data.distributions import Distribution

MIN_WARM_START_SIZE = 96  # a smaller assignment is solved in less time than its warm start takes
SINKHORN_SCHEDULE = ((0.1, 10), (0.02, 20))  # the temperature, relative to the mean cost, and the iterations


def subtract_sinkhorn_potentials(cost: np.ndarray) -> None:
    """Subtract from the rows and columns of `cost`, in place, the dual potentials of entropic OT.

    That keeps the optimal assignment, and makes it nearly the cheapest entry of each row, so that the exact
    solver's augmenting paths are short.
    """
    cost -= cost.min(1, keepdims=True)
    mean_cost = cost.mean() or 1.0
    for relative_temperature, iteration_count in SINKHORN_SCHEDULE:
        temperature = relative_temperature * mean_cost
        _, column_scales = solve_sinkhorn(cost / temperature, iteration_count)
        cost -= temperature * np.log(column_scales)
        cost -= cost.min(1, keepdims=True)


def compute_optimal_assignment(x0: Tensor, x1: Tensor) -> Tensor:
    """Return the permutation of the rows of `x1` that minimizes their total squared distance to `x0`."""
    from scipy.optimize import linear_sum_assignment  # slow to import

    def normalize(x: Tensor) -> np.ndarray:
        """Shifting or scaling a set keeps the assignment, and overlapping sets are solved faster."""
        points = x.flatten(1).cpu().numpy().astype(np.float64)
        centered = points - points.mean(0)
        return centered / (np.linalg.norm(centered) or 1)

    a = normalize(x0)
    b = normalize(x1)
    cost = (b * b).sum(1) - 2 * a @ b.T  # a constant per row does not affect the assignment
    if len(cost) >= MIN_WARM_START_SIZE:
        subtract_sinkhorn_potentials(cost)
    return torch.from_numpy(linear_sum_assignment(cost)[1])


class OptimalTransport(Independent):
    """Pairs each `block` of rows of a batch with the least total squared distance.

    The cost of an assignment is cubic in its size, and small blocks give most of the benefit.
    """

    capabilities = Independent.capabilities - {Capability.INDEPENDENT_PAIRS}

    def __init__(self, source: Distribution, data: Distribution, block: BlockSize = 64) -> None:
        super().__init__(source, data)
        self.block_size = block

    def pair_points(self, x0: Tensor, x1: Tensor, cond: Tensor | None = None) -> Batch:
        """Pair only rows with equal `cond`. Otherwise each condition would see a biased source."""
        indices = torch.arange(len(x0))
        groups = [indices]
        if cond is not None:
            _, group_indices, counts = cond.unique(dim=0, return_inverse=True, return_counts=True)
            groups = [indices[group_indices == group] for group in (counts > 1).nonzero()]
        partners = indices.clone()
        for group in groups:
            for block in group.split(self.block_size):
                partners[block] = block[compute_optimal_assignment(x0[block], x1[block])]
        return Batch(x0, x1[partners], cond)
