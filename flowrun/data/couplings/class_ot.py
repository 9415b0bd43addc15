"""A coupling of two whole data sets that keeps classes together, for domain adaptation."""

import math

import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot

from flowrun.core.capabilities import Capability
from flowrun.core.errors import ConfigError
from flowrun.core.types import NonNegative, Positive, Size
from flowrun.data.couplings.base import Batch, count_validation_pairs
from flowrun.data.couplings.sinkhorn import solve_sinkhorn
from flowrun.data.distributions import Distribution

BLOCK_SIZE = 4096  # the rows of each set in one transport plan
PARTNER_COUNT = 16  # the entries of the plan that are kept for each source row
SINKHORN_ITERATIONS = 50
PROPAGATION_ITERATIONS = 20
PROPAGATION_WEIGHT = 0.9


class ClassRegularizedOT:
    """Entropic optimal transport with a class regularizer, after Courty et al. (2017).

    The plan gives each source row class probabilities. Label propagation smooths those over the source's
    neighbor graph, and the next plan is penalized for disagreeing with them. Source labels are never used.
    """

    capabilities = frozenset({Capability.PAIRS})

    def __init__(
        self,
        source: Distribution,
        data: Distribution,
        components: Size = 64,
        entropy: Positive = 0.05,
        classes: NonNegative = 1.0,
        neighbours: Size = 10,
        rounds: Size = 10,
    ) -> None:
        if not source.splits or not data.splits or data.class_indices is None:
            raise ConfigError("coupling=by_class requires the classes of task=adapt. Use coupling=ot.")
        self.x0 = source.splits["train"]
        self.x1 = data.splits["train"]
        self.entropy = entropy
        self.class_weight = classes
        self.neighbor_count = neighbours
        self.round_count = rounds
        self.row_count: int | None = len(self.x0)
        weights = []
        partners = []
        for block in self.x0.tensor_split(math.ceil(len(self.x0) / BLOCK_SIZE)):
            candidates = torch.randperm(len(self.x1))[:BLOCK_SIZE]
            a, b = project_jointly(block, self.x1[candidates], components)
            largest = self.compute_plan(a, b, data.class_indices[candidates]).topk(
                min(PARTNER_COUNT, len(candidates))
            )
            weights.append(largest.values)
            partners.append(candidates[largest.indices])
        self.weights = torch.cat(weights)
        self.partners = torch.cat(partners)

    def compute_plan(self, a: Tensor, b: Tensor, class_indices: Tensor) -> Tensor:
        """Return, for each row of `a`, the probability of each row of `b`, which has `class_indices`."""
        cost = 1 - a @ b.T
        graph = build_neighbor_graph(a, self.neighbor_count)
        labels = one_hot(class_indices).float()
        plan = compute_entropic_plan(cost / self.entropy)
        for _ in range(self.round_count if self.class_weight else 0):
            initial = plan @ labels
            probabilities = initial
            for _ in range(PROPAGATION_ITERATIONS):
                probabilities = torch.lerp(initial, graph @ probabilities, PROPAGATION_WEIGHT)
            plan = compute_entropic_plan(
                (cost - self.class_weight * probabilities[:, class_indices]) / self.entropy
            )
        return plan

    def sample_batch(self, n: int) -> Batch:
        rows = torch.randint(len(self.x0), (n,))
        partners = self.partners[rows, self.weights[rows].multinomial(1)[:, 0]]
        return Batch(self.x0[rows], self.x1[partners])

    def get_validation_batch(self) -> Batch:
        """Return new draws from the plan, because held-out rows have no partners."""
        return self.sample_batch(count_validation_pairs(self.x0.shape[1]))


def project_jointly(a: Tensor, b: Tensor, component_count: int) -> tuple[Tensor, Tensor]:
    """Return unit vectors in the leading principal components of `a` and `b`, each centered separately."""
    a = normalize(a - a.mean(0))
    b = normalize(b - b.mean(0))
    axes = torch.linalg.eigh(a.T @ a / len(a) + b.T @ b / len(b)).eigenvectors[:, -component_count:]
    return normalize(a @ axes), normalize(b @ axes)


def build_neighbor_graph(a: Tensor, neighbor_count: int) -> Tensor:
    """Return the sparse, row-normalized matrix of the symmetric nearest-neighbor graph of `a`."""
    neighbors = (a @ a.T).topk(min(neighbor_count + 1, len(a))).indices
    adjacency = torch.zeros(len(a), len(a)).scatter_(1, neighbors, 1.0)
    return normalize(adjacency + adjacency.T, p=1).to_sparse()


def compute_entropic_plan(cost: Tensor) -> Tensor:
    """Return the plan with uniform marginals and kernel exp(-cost), scaled so that each row sums to 1."""
    kernel, column_scales = solve_sinkhorn(cost.numpy(), SINKHORN_ITERATIONS)
    return normalize(torch.from_numpy(kernel * column_scales), p=1, eps=0)
