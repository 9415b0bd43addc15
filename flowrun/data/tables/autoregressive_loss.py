"""The trainable parameters of an `AutoregressiveModel`, and its loss for all variables at once."""

import math
from collections import defaultdict
from dataclasses import dataclass
from itertools import accumulate

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, dropout, embedding, embedding_bag

from flowrun.data.tables.autoregressive import AutoregressiveModel, compute_hidden

WIDTH = 64
COSINE_COUNT = 8
PRIOR_COUNT = 0.3  # of each state
INITIAL_EMBEDDING_SCALE = 0.3
# These factors slow the learning of the parameters that overfit first.
OUTPUT_SCALE = 0.3
ORDERED_STATE_SCALE = 0.3
FULL_SCALE_COUNT = 50  # the scale of a state with fewer rows falls with the root of their number


@dataclass(frozen=True)
class Variable:
    """A discrete variable with `size` states, of which the first `ordered_count` are ascending numbers."""

    size: int
    ordered_count: int = 0


def compute_cosines(counts: Tensor, cosine_count: int) -> Tensor:
    """Return smooth functions of ordered states, of a position halfway between their rank and quantile."""
    masses = counts / counts.sum() + 1 / len(counts)
    positions = (masses.cumsum(0) - masses / 2) / 2
    return torch.cos(math.pi * positions[:, None] * torch.arange(1, cosine_count + 1))


def count_states(variables: list[Variable], states: Tensor) -> list[Tensor]:
    """Return how often each state of each of `variables` occurs, plus `PRIOR_COUNT`."""
    columns = zip(variables, states.T, strict=True)
    return [values.long().bincount(minlength=variable.size) + PRIOR_COUNT for variable, values in columns]


class StateTable(nn.Module):
    """A vector for each state. Those of ordered states share smooth terms, so that neighbors are similar."""

    def __init__(self, variables: list[Variable], counts: list[Tensor], initial_scale: float) -> None:
        super().__init__()
        all_counts = torch.cat([torch.empty(0), *counts])
        self.scales = (all_counts[:, None] / FULL_SCALE_COUNT).clamp(max=1).sqrt()
        self.cosines = torch.zeros(len(all_counts), COSINE_COUNT)
        self.indices = torch.zeros(len(all_counts), COSINE_COUNT, dtype=torch.long)
        coefficient_count = 0
        starts = accumulate((variable.size for variable in variables), initial=0)
        for variable, start in zip(variables, starts, strict=False):
            if variable.ordered_count > 2:
                states = slice(start, start + variable.ordered_count)
                frequencies = torch.arange(1, COSINE_COUNT + 1)
                self.cosines[states] = compute_cosines(all_counts[states], COSINE_COUNT) / frequencies
                self.indices[states] = coefficient_count + torch.arange(COSINE_COUNT)
                self.scales[states] *= ORDERED_STATE_SCALE
                coefficient_count += COSINE_COUNT
        self.vectors = nn.Parameter(initial_scale * torch.randn(len(all_counts), WIDTH))
        self.coefficients = nn.Parameter(initial_scale * torch.randn(coefficient_count, WIDTH))

    def forward(self) -> Tensor:
        table = self.vectors * self.scales
        if not len(self.coefficients):
            return table
        return table + embedding_bag(
            self.indices, self.coefficients, mode="sum", per_sample_weights=self.cosines
        )


def group_variables(sizes: list[int]) -> list[tuple[Tensor, Tensor, Tensor]]:
    """Group variables of similar `sizes`, so that one padded product predicts each group.

    A group has its variables, the indices of their states, and a logit offset that disables the padding.
    """
    starts = torch.tensor([0, *accumulate(sizes)])
    members = defaultdict(list)
    for variable, size in enumerate(sizes):
        members[math.ceil(math.log(max(size, 16) / 16, 3))].append(variable)
    groups = []
    for group in members.values():
        variables = torch.tensor(group)
        indices = starts[variables, None] + torch.arange(max(sizes[variable] for variable in group))
        is_padding = indices >= starts[variables + 1, None]
        groups.append((variables, indices.masked_fill(is_padding, 0), -1e9 * is_padding))
    return groups


class AutoregressiveLoss(nn.Module):
    """Starts as the independent variables with the frequencies in the `train` contexts.

    A context has `number_count` numbers, and then the states of the `given` and of the `modeled` variables.
    """

    def __init__(
        self, number_count: int, given: list[Variable], modeled: list[Variable], train: Tensor
    ) -> None:
        super().__init__()
        self.number_count = number_count
        self.given_sizes = [variable.size for variable in given]
        self.sizes = [variable.size for variable in modeled]
        self.starts = torch.tensor([0, *accumulate(self.given_sizes + self.sizes)][:-1])
        self.groups = group_variables(self.sizes)
        counts = count_states(given + modeled, train[:, number_count:])
        self.log_counts = torch.cat([torch.empty(0), *counts[len(given) :]]).log()
        self.embeddings = StateTable(given + modeled, counts, INITIAL_EMBEDDING_SCALE)
        self.outputs = StateTable(modeled, counts[len(given) :], initial_scale=0)
        self.dense = nn.ParameterDict(
            {
                "numbers": torch.randn(number_count, WIDTH) / math.sqrt(1 + number_count),
                "hidden": torch.randn(WIDTH, WIDTH) / math.sqrt(WIDTH),
                "gains": torch.zeros(len(modeled), WIDTH),
                "first_biases": torch.zeros(len(modeled), WIDTH),
                "second_biases": torch.zeros(len(modeled), WIDTH),
                "output_biases": torch.zeros(len(self.log_counts)),
            }
        )

    def compute_weights(self) -> dict[str, Tensor]:
        """Return the model's weights. Weight decay pulls them towards independent variables."""
        return dict(self.dense) | {
            "gains": 1 + self.dense["gains"],
            "embeddings": self.embeddings(),
            "outputs": OUTPUT_SCALE * self.outputs(),
            "output_biases": self.log_counts + self.dense["output_biases"],
        }

    def create_model(self) -> AutoregressiveModel:
        weights = {name: weight.detach().clone() for name, weight in self.compute_weights().items()}
        return AutoregressiveModel(self.number_count, self.given_sizes, self.sizes, weights)

    def forward(self, context: Tensor, dropout_rate: float = 0.0) -> Tensor:
        """Return the mean loss of each variable in `context`, in the order of `groups`."""
        weights = self.compute_weights()
        given_count = len(self.given_sizes)
        states = context[:, self.number_count :].long()
        embedded = embedding(states + self.starts, weights["embeddings"])
        summaries = (embedded.cumsum(1) - embedded)[:, given_count:]
        if self.number_count:
            summaries = summaries + (context[:, : self.number_count] @ weights["numbers"])[:, None]
        ones = torch.ones(len(context), 1, WIDTH)  # one dropout mask for all variables is much faster
        hidden = compute_hidden(weights, summaries * dropout(ones, dropout_rate / 2), slice(None))
        hidden = hidden * dropout(ones, dropout_rate)
        losses = []
        for variables, indices, padding in self.groups:
            biases = weights["output_biases"][indices] + padding
            inputs = hidden.index_select(1, variables).permute(1, 2, 0)
            logits = torch.baddbmm(biases[:, :, None], embedding(indices, weights["outputs"]), inputs)
            losses.append(cross_entropy(logits, states[:, given_count + variables].T, reduction="none"))
        return torch.cat(losses).mean(1)
