"""The autoregressive network of a row's discrete part."""

from collections.abc import Mapping

from torch import Tensor
from torch.nn.functional import embedding, silu

from flowrun.data.tables.discrete import DiscreteModel


def compute_hidden(weights: Mapping[str, Tensor], summaries: Tensor, variables: int | slice) -> Tensor:
    """Return the activations from which `variables` are predicted, given the summary that precedes each."""
    first = silu(summaries * weights["gains"][variables] + weights["first_biases"][variables])
    return first + silu(first @ weights["hidden"] + weights["second_biases"][variables])


class AutoregressiveModel(DiscreteModel):
    """Predicts each variable from the sum of the embeddings of all that precedes it.

    The hidden layer is shared. Each variable has its own gains, biases and output layer.
    """

    def summarize_numbers(self, numbers: Tensor) -> Tensor:
        weight = self.get_weight("numbers", numbers)
        return numbers @ weight if self.number_count else weight.new_zeros(numbers.shape[0], weight.shape[1])

    def embed_states(self, indices: Tensor) -> Tensor:
        return embedding(indices, self.get_weight("embeddings", indices))

    def predict_logits(self, summary: Tensor, variable: int, states: slice) -> Tensor:
        weights = {name: self.get_weight(name, summary) for name in self.weights}
        hidden = compute_hidden(weights, summary, variable)
        return hidden @ weights["outputs"][states].T + weights["output_biases"][states]
