"""The Nadaraya-Watson velocity of Liu et al. (2022)."""

import math

import torch
from torch import Tensor, nn

from flowrun.core.errors import ConfigError
from flowrun.interpolants import Interpolant

MAX_STORED_VALUES = 2**25  # of each endpoint; all pairs are held in memory
MAX_TREE_DIM = 6  # in more dimensions, a k-d tree visits nearly every point
CATEGORY_DISTANCE = 100.0  # between pairs of different categories


def search_tree(queries: Tensor, points: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Return the squared distances and the indices of the `count` nearest `points` to each query."""
    from scipy.spatial import KDTree  # slow to import

    tree = KDTree(points.cpu().numpy(), leafsize=32, balanced_tree=False)
    _, neighbors = tree.query(queries.detach().cpu().numpy(), count, workers=-1)
    indices = torch.from_numpy(neighbors).view(len(queries), -1).to(queries.device)
    return (nn.functional.embedding(indices, points) - queries[:, None]).square().sum(2), indices


def select_smallest(values: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Return the `count` smallest `values` of each row and their indices, in any order.

    `topk` is slow on long rows, so it first selects the `count` groups of columns with the smallest minima.
    """
    group_size = math.isqrt(values.shape[1] // count)
    if group_size < 4:
        return values.topk(count, largest=False, sorted=False)
    padded = nn.functional.pad(values, (0, -values.shape[1] % group_size), value=math.inf)
    minima = padded.view(len(values), group_size, -1).amin(1)
    groups = minima.topk(count, largest=False, sorted=False).indices
    offsets = torch.arange(0, padded.shape[1], minima.shape[1], device=values.device)
    candidates = (offsets[:, None] + groups[:, None]).flatten(1)
    smallest, positions = padded.gather(1, candidates).topk(count, largest=False, sorted=False)
    return smallest, candidates.gather(1, positions)


def search_exhaustively(queries: Tensor, points: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Return what `search_tree` does, less each query's squared norm, which a softmax ignores."""
    squared_norms = points.square().sum(1)
    results = [
        select_smallest(torch.addmm(squared_norms, block, points.T, alpha=-2), count)
        for block in queries.split(max(1, 2**20 // len(points)))
    ]
    distances, indices = zip(*results, strict=True)
    return torch.cat(distances), torch.cat(indices)


class Kernel(nn.Module):
    """v(z, t) = sum_i w_i (x1_i - z) / (1 - t), over the `neighbor_count` pairs whose xt are nearest to z.

    The weights are proportional to exp(-|xt_i - z|^2 / (2 bandwidth^2)). For any interpolant, the term of
    pair i is the velocity of the path through z that ends at x1_i or, in reverse, that starts at x0_i.
    """

    x0: Tensor
    x1: Tensor
    cond: Tensor

    def __init__(
        self,
        dim: int,
        interpolant: Interpolant,
        bandwidth: float,
        neighbor_count: int,
        pair_count: int,
        condition_dim: int,
    ) -> None:
        super().__init__()
        max_pairs = MAX_STORED_VALUES // (dim + condition_dim)
        if pair_count > max_pairs:
            raise ConfigError(
                f"A kernel flow of this dimension stores at most {max_pairs:,} pairs, got {pair_count:,}."
            )
        self.interpolant = interpolant
        self.bandwidth = bandwidth
        self.neighbor_count = min(neighbor_count, pair_count)
        self.register_buffer("x0", torch.zeros(pair_count, dim))
        self.register_buffer("x1", torch.zeros(pair_count, dim))
        self.register_buffer("cond", torch.zeros(pair_count, condition_dim), persistent=bool(condition_dim))

    def forward(self, x: Tensor, t: Tensor, cond: Tensor | None = None, reverse: bool = False) -> Tensor:
        """Return the velocity at `x`. All rows must have the same time, as they do in a solve."""
        alpha, beta, alpha_rate, beta_rate = self.interpolant.schedule(t[0])
        xt = torch.cat([alpha * self.x1 + beta * self.x0, CATEGORY_DISTANCE * self.cond], dim=1)
        queries = x if cond is None else torch.cat([x, CATEGORY_DISTANCE * cond], dim=1)
        search = search_tree if x.shape[1] <= MAX_TREE_DIM else search_exhaustively
        distances, indices = search(queries, xt, self.neighbor_count)
        weights = (distances / (-2 * self.bandwidth**2)).softmax(1)
        endpoints = self.x0 if reverse else self.x1
        endpoint = nn.functional.embedding_bag(indices, endpoints, per_sample_weights=weights, mode="sum")
        if reverse:
            return alpha_rate * (x - beta * endpoint) / alpha + beta_rate * endpoint
        return alpha_rate * endpoint + beta_rate * (x - alpha * endpoint) / beta
