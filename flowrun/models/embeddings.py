"""Embeddings: modules that map the scaled numeric conditions, of shape (batch, conditions), to features."""

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from flowrun.core.errors import ConfigError
from flowrun.core.types import Fraction, Size
from flowrun.models.limits import check_parameter_count


class GatedEmbedding(nn.Module):
    """`depth` residual SwiGLU blocks of `width` units, with `features` outputs.

    The products in the blocks form statistics such as variances and ratios. Each condition has a learned
    gain, which training shrinks if the condition is irrelevant.
    """

    def __init__(
        self, conditions: int, width: Size = 64, depth: Size = 2, features: Size = 16, dropout: Fraction = 0.0
    ) -> None:
        super().__init__()
        check_parameter_count(
            width * (conditions + 3 * depth * width + features),
            f"embedding.width={width} and embedding.depth={depth}",
        )
        self.gains = nn.Parameter(torch.ones(conditions))
        self.input_layer = nn.Linear(conditions, width)
        self.expansions = nn.ModuleList(nn.Linear(width, 2 * width) for _ in range(depth))
        self.projections = nn.ModuleList(nn.Linear(width, width) for _ in range(depth))
        self.dropout = nn.Dropout(dropout)
        self.output_layer = nn.Linear(width, features)

    def forward(self, conditions: Tensor) -> Tensor:
        h = self.input_layer(self.gains * conditions)
        for expansion, projection in zip(self.expansions, self.projections, strict=True):
            gate, value = expansion(h).chunk(2, dim=1)
            h = h + projection(self.dropout(silu(gate) * value))
        return self.output_layer(h)


class ConditionEncoder(nn.Module):
    """Replaces the first `number_count` of the `condition_dim` values of `cond` by their `embedding`."""

    def __init__(self, embedding: nn.Module, number_count: int, condition_dim: int) -> None:
        super().__init__()
        self.embedding = embedding
        self.number_count = number_count
        try:
            with torch.no_grad():
                shape = embedding.eval()(torch.zeros(3, number_count)).shape
        except (RuntimeError, TypeError, AttributeError) as error:
            raise ConfigError(
                f"The embedding fails on conditions of shape (3, {number_count}): {error}"
            ) from error
        if len(shape) != 2 or shape[0] != 3:
            raise ConfigError(
                f"The embedding must map 3 rows to the shape (3, features), got {tuple(shape)}."
            )
        self.output_dim = shape[1] + condition_dim - number_count

    def forward(self, cond: Tensor) -> Tensor:
        features = self.embedding(cond[:, : self.number_count])
        return torch.cat([features, cond[:, self.number_count :]], dim=1)
