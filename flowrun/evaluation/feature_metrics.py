"""Metrics of generated images, computed from their features in constant memory."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

MAX_STORED_FEATURES = 10_000  # for precision and recall
NEIGHBOR_COUNT = 3


def create_zero() -> Tensor:
    return torch.zeros((), dtype=torch.float64)


@dataclass
class FeatureStatistics:
    """Running sums over the features of one set of images."""

    count: int = 0
    feature_sum: Tensor = field(default_factory=create_zero)
    outer_product_sum: Tensor = field(default_factory=create_zero)
    probability_sum: Tensor = field(default_factory=create_zero)  # of p(y|x)
    entropy_sum: Tensor = field(default_factory=create_zero)  # of p(y|x)
    stored_batches: list[Tensor] = field(default_factory=list)

    def update(self, features: Tensor, logits: Tensor | None = None) -> None:
        if self.count < MAX_STORED_FEATURES:
            self.stored_batches.append(features[: MAX_STORED_FEATURES - self.count].cpu())
        features = features.double()
        self.count += len(features)
        self.feature_sum = self.feature_sum + features.sum(0)
        self.outer_product_sum = self.outer_product_sum + features.T @ features
        if logits is not None:
            probabilities = logits.double().softmax(1)
            self.probability_sum = self.probability_sum + probabilities.sum(0)
            self.entropy_sum = self.entropy_sum + torch.special.entr(probabilities).sum()

    @property
    def stored_features(self) -> Tensor:
        return torch.cat(self.stored_batches)

    @property
    def mean(self) -> Tensor:
        return self.feature_sum.cpu() / self.count

    @property
    def covariance(self) -> Tensor:
        return (self.outer_product_sum.cpu() - self.count * self.mean.outer(self.mean)) / (self.count - 1)

    @property
    def inception_score(self) -> float | None:
        """exp(E KL(p(y|x) || p(y))) in one split, as in the paper's code; None without logits."""
        if not self.probability_sum.ndim:
            return None
        marginal_entropy = torch.special.entr(self.probability_sum / self.count).sum()
        return float((marginal_entropy - self.entropy_sum / self.count).exp())


def compute_frechet_distance(a: FeatureStatistics, b: FeatureStatistics) -> float:
    """Return |m1 - m2|^2 + tr(C1 + C2 - 2 (C1 C2)^(1/2)), through the symmetric C1^(1/2) C2 C1^(1/2)."""
    values, vectors = torch.linalg.eigh(a.covariance)
    root = vectors * values.relu().sqrt()
    cross_trace = torch.linalg.eigvalsh(root.T @ b.covariance @ root).relu().sqrt().sum()
    return float(
        (a.mean - b.mean).square().sum() + a.covariance.trace() + b.covariance.trace() - 2 * cross_trace
    )


def compute_knn_coverage(points: Tensor, reference: Tensor) -> float:
    """Return the fraction of `points` inside a ball from some `reference` point to its third neighbor.

    With the data as `reference` this is precision, and with the samples recall (Kynkaanniemi et al. 2019).
    """
    k = min(NEIGHBOR_COUNT + 1, len(reference))  # the nearest is the point itself
    radii = torch.cat([torch.cdist(rows, reference).kthvalue(k).values for rows in reference.split(1000)])
    is_covered = [(torch.cdist(rows, reference) <= radii).any(1) for rows in points.split(1000)]
    return float(torch.cat(is_covered).double().mean())
