"""The distribution of a row's discrete part: exact probabilities, and sampling through normal noise."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from flowrun.data.tables.normal import compute_normal_cdf

Constraints = Mapping[int, Tensor]  # for some variables, whether each of their states is allowed


@dataclass(eq=False)
class DiscreteModel:
    """p(states | conditions), as a product over variables with `sizes` states, each given those before it.

    `conditions` has `number_count` scaled numbers, then the states of variables with `given_sizes` states.
    A subclass keeps all that precedes a variable in one `summary` vector for each row.
    """

    number_count: int
    given_sizes: list[int]
    sizes: list[int]
    weights: dict[str, Tensor]

    def summarize_numbers(self, numbers: Tensor) -> Tensor:
        raise NotImplementedError

    def embed_states(self, indices: Tensor) -> Tensor:
        """Return what a state adds to the summary. `indices` count the states of all variables in turn."""
        raise NotImplementedError

    def predict_logits(self, summary: Tensor, variable: int, states: slice) -> Tensor:
        """Return the logits of `variable`, whose `states` are counted over the modeled variables."""
        raise NotImplementedError

    def get_weight(self, name: str, like: Tensor) -> Tensor:
        return self.weights[name].to(like.device)

    def iter_variables(
        self, conditions: Tensor, choose_states: Callable[[int, Tensor], Tensor]
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield each variable's log-probabilities, and the states that `choose_states` picks given them."""
        summary = self.summarize_numbers(conditions[:, : self.number_count])
        given_count = 0
        for position, size in enumerate(self.given_sizes, start=self.number_count):
            summary = summary + self.embed_states(conditions[:, position].long() + given_count)
            given_count += size
        start = 0
        for variable, size in enumerate(self.sizes):
            logits = self.predict_logits(summary, variable, slice(start, start + size))
            log_probs = logits.double().log_softmax(1)
            states = choose_states(variable, log_probs)
            yield log_probs, states
            summary = summary + self.embed_states(states + given_count + start)
            start += size

    def log_prob(self, conditions: Tensor, states: Tensor) -> Tensor:
        """Return log p(`states` | `conditions`) for each row."""
        total = torch.zeros(len(states), dtype=torch.float64, device=states.device)
        for log_probs, chosen in self.iter_variables(conditions, lambda variable, _: states[:, variable]):
            total = total + log_probs.gather(1, chosen[:, None])[:, 0]
        return total

    def decode_noise(self, conditions: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Return states by inverse transform sampling, from one normal number for each variable.

        The second result is the position of the noise within its state's interval, which is uniform again.
        """
        uniform = compute_normal_cdf(noise)
        all_states = []
        positions = []
        variables = self.iter_variables(
            conditions, lambda variable, log_probs: invert_cdf(log_probs.exp(), uniform[:, variable])
        )
        for variable, (log_probs, states) in enumerate(variables):
            start, length = locate_intervals(log_probs.exp(), states)
            all_states.append(states)
            positions.append((uniform[:, variable] - start) / length)
        return torch.stack(all_states, dim=1), torch.stack(positions, dim=1)

    def encode_noise(self, conditions: Tensor, states: Tensor, positions: Tensor) -> Tensor:
        """Return the noise that `decode_noise` maps to `states` and `positions`."""
        uniform = []
        variables = self.iter_variables(conditions, lambda variable, _: states[:, variable])
        for variable, (log_probs, chosen) in enumerate(variables):
            start, length = locate_intervals(log_probs.exp(), chosen)
            uniform.append(start + length * positions[:, variable])
        return torch.special.ndtri(torch.stack(uniform, dim=1).clamp(1e-15, 1 - 1e-15))

    def propose_states(
        self, conditions: Tensor, constraints: Constraints, prefix: Tensor
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield random states of each variable that satisfy `constraints`, and the probability of doing so.

        The first variables take their states from `prefix`.
        """

        def choose_states(variable: int, log_probs: Tensor) -> Tensor:
            if variable < prefix.shape[1]:
                return prefix[:, variable]
            if variable in constraints:
                log_probs = log_probs.masked_fill(~constraints[variable], -torch.inf).log_softmax(1)
            return invert_cdf(log_probs.exp(), 1 - torch.rand(len(log_probs), dtype=torch.float64))

        for variable, (log_probs, states) in enumerate(self.iter_variables(conditions, choose_states)):
            is_allowed = constraints.get(variable, slice(None))
            yield states, log_probs[:, is_allowed].exp().sum(1)


def invert_cdf(probabilities: Tensor, uniform: Tensor) -> Tensor:
    return (probabilities.cumsum(1)[:, :-1] < uniform[:, None]).sum(1)


def locate_intervals(probabilities: Tensor, states: Tensor) -> tuple[Tensor, Tensor]:
    """Return the start and the length of the interval of [0, 1] that `invert_cdf` maps to `states`."""
    length = probabilities.gather(1, states[:, None])[:, 0]
    return probabilities.cumsum(1).gather(1, states[:, None])[:, 0] - length, length
