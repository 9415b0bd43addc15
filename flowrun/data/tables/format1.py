"""How format 1 selected, hashed and modeled the rows of a table, so that its runs give the same results."""

import re
from typing import Any

import numpy as np
from torch import Tensor

from flowrun.core.files import hash_tensors
from flowrun.data.distributions import Split
from flowrun.data.tables.discrete import DiscreteModel
from flowrun.data.tables.loading import LoadedColumns

HASHED_FIELDS = ("name", "given", "categories", "constant", "step", "origin", "low", "high", "warp")
MAX_CATEGORIES = 100
KEY_NAME = r"(?i)(id|zip|code|plz)$|date|time"  # of columns that format 1 may have excluded


class Nade(DiscreteModel):
    """A NADE (Larochelle and Murray 2011), whose inputs are the numbers and one-hot categories."""

    def summarize_numbers(self, numbers: Tensor) -> Tensor:
        bias = self.get_weight("hidden_biases", numbers).expand(numbers.shape[0], -1)
        if not self.number_count:
            return bias
        return numbers @ self.get_weight("inputs", numbers)[: self.number_count] + bias

    def embed_states(self, indices: Tensor) -> Tensor:
        return self.get_weight("inputs", indices)[indices + self.number_count]

    def predict_logits(self, summary: Tensor, variable: int, states: slice) -> Tensor:
        bias = self.get_weight("output_biases", summary)[states]
        if not (variable or self.number_count or self.given_sizes):
            return bias.expand(summary.shape[0], -1)
        return summary.tanh() @ self.get_weight("outputs", summary)[:, states] + bias


def find_summary_rows(loaded: LoadedColumns) -> list[int]:
    """Return the index of the last row, if it is the sum of the others in most columns."""
    last_values = np.array([values[-1] for values in loaded.values.values()])
    sums = np.array([np.nansum(values[:-1]) for values in loaded.values.values()])
    is_sum = np.isclose(last_values, sums, rtol=1e-4, atol=0) & (sums != 0)
    return [len(loaded.line_numbers) - 1] if 2 * is_sum.sum() > len(sums) else []


def is_usable(name: str, loaded: LoadedColumns) -> bool:
    """Return whether format 1 would have kept the column `name`, which is neither dates nor identifiers."""
    if 2 * np.isnan(loaded.values[name]).sum() > len(loaded.line_numbers):
        return False
    if name in loaded.labels:
        return len(loaded.labels[name]) <= MAX_CATEGORIES and not re.search(KEY_NAME, name)
    return not re.search(KEY_NAME, name)


def hash_rows(splits: dict[Split, Tensor], hashed_fields: list[dict[str, Any]]) -> str:
    """Return the hash that covered the values and the nine fields of each column."""
    tensors: dict[str, Tensor] = {}
    for index, stored in enumerate(hashed_fields):
        fields = {name: stored[name] for name in HASHED_FIELDS}
        if any((rows[:, index] != splits["train"][0, index]).any() for rows in splits.values()):
            fields["constant"] = None  # the stored schema also marks a column that is constant in training
        tensors |= {f"{split} {index} {fields}": rows[:, index] for split, rows in splits.items()}
    return hash_tensors(tensors)
