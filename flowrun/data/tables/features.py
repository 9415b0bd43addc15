"""The vectors that stand for discrete states in the conditions of a flow."""

import torch
from torch import Tensor

from flowrun.data.tables.autoregressive_loss import Variable, compute_cosines

MAX_ONE_HOT_STATES = 16
MAX_EFFECT_FEATURES = 16
MIN_EFFECT_VARIANCE = 0.01  # of a scaled column, whose own variance is 1
EMBEDDING_FEATURES = 6
COSINE_COUNT = 3


class FeatureTable:
    """Looks up features in one operation. `tables` pairs variables with (states, width) tensors."""

    def __init__(self, tables: list[tuple[int, Tensor]]) -> None:
        features = [(variable, values) for variable, table in tables for values in table.T]
        self.width = len(features)
        self.values = torch.cat([torch.empty(0), *(values for _, values in features)])
        self.variables = torch.tensor([variable for variable, _ in features], dtype=torch.long)
        sizes = torch.tensor([len(values) for _, values in features], dtype=torch.long)
        self.starts = sizes.cumsum(0) - sizes

    def look_up(self, states: Tensor) -> Tensor:
        """Return the features, of shape (rows, width), for the `states` of all variables."""
        indices = states.index_select(1, self.variables.to(states.device)) + self.starts.to(states.device)
        return self.values.to(states.device)[indices]


def fit_state_features(variable: Variable, states: Tensor, u: Tensor, embeddings: Tensor) -> Tensor:
    """Return a vector for each state of `variable`: one-hot if they are few, and otherwise a short summary.

    The training rows have `states` and the scaled numbers `u`. The `embeddings` are the discrete model's.
    """
    if variable.size <= MAX_ONE_HOT_STATES:
        return torch.eye(variable.size)[:, -1:] if variable.size == 2 else torch.eye(variable.size)
    counts = states.bincount(minlength=variable.size).double()
    effects = compute_principal_components(estimate_effects(states, counts, u), counts, MAX_EFFECT_FEATURES)
    effects = effects[:, counts @ effects.square() > MIN_EFFECT_VARIANCE * counts.sum()]
    if variable.ordered_count < variable.size // 2:
        identity = compute_principal_components(embeddings.double(), counts, EMBEDDING_FEATURES)
        identity = identity / (counts @ identity.square().sum(1) / counts.sum()).sqrt().clamp(min=1e-9)
    else:
        cosines = compute_cosines(counts[: variable.ordered_count] + 0.5, COSINE_COUNT)
        identity = torch.block_diag(cosines, torch.eye(variable.size - variable.ordered_count).double())
    return torch.cat([effects, identity], dim=1).float()


def estimate_effects(states: Tensor, counts: Tensor, u: Tensor) -> Tensor:
    """Return the mean of the centered `u` in each state, shrunk by its reliability (empirical Bayes)."""
    centered = (u - u.nanmean(0)).nan_to_num()
    sums = centered.new_zeros(len(counts), u.shape[1]).index_add_(0, states, centered)
    means = sums / counts[:, None].clamp(min=1)
    within = (centered - means[states]).square().sum(0) / (len(u) - (counts > 0).sum()).clamp(min=1)
    between = (centered.square().mean(0) - within).clamp(min=1e-9)
    return sums / (counts[:, None] + within / between + 1e-9)


def compute_principal_components(vectors: Tensor, counts: Tensor, limit: int) -> Tensor:
    """Return up to `limit` principal components of `vectors`, which are weighted by their `counts`."""
    centered = vectors - counts @ vectors / counts.sum()
    directions = torch.linalg.svd(centered * counts[:, None].sqrt(), full_matrices=False).Vh
    return centered @ directions[:limit].T
