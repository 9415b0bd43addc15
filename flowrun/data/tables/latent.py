"""The rows of a normal source, which have one normal number for each modeled column."""

import math

import torch
from torch import Tensor

from flowrun.data.tables.columns import ContinuousColumn
from flowrun.data.tables.layout import ColumnLayout
from flowrun.data.tables.normal import compute_normal_cdf, compute_normal_quantile
from flowrun.data.tables.transform import TableTransform

MARGIN = 1e-6  # keeps noise inside the interval of its state, despite rounding in float32


class LatentTransform(ColumnLayout):
    """Maps latent rows to the source points and the templates of `transform`, and back.

    A column's number selects its state. If the state is continuous, the position of that number within the
    state's interval is the coordinate of the source point. The number of a computed column is unused.
    """

    def __init__(self, transform: TableTransform) -> None:
        kept = [index for index, column in enumerate(transform.columns) if not column.is_constant]
        columns = [transform.columns[index] for index in kept]
        super().__init__([c if c.is_condition else ContinuousColumn(name=c.name) for c in columns])
        self.transform = transform
        self.dtype = transform.dtype
        self.numeric_indices = [kept.index(index) for index in transform.numeric_indices]
        self.variable_indices = [kept.index(index) for index in transform.variable_indices]
        shared = [index for index in self.numeric_indices if index in self.variable_indices]
        self.shared_dims = [self.numeric_indices.index(index) for index in shared]
        self.shared_variables = [self.variable_indices.index(index) for index in shared]

    def split_rows(self, x: Tensor) -> tuple[Tensor, Tensor]:
        conditions = self.select_conditions(x)
        z = x[:, self.numeric_indices].float() if self.numeric_indices else 0 * x[:, :1].float().nan_to_num()
        states = x[:, :0]
        if self.variable_indices:
            encoded = self.transform.encode_conditions(conditions)
            states, positions = self.transform.discrete.decode_noise(encoded, x[:, self.variable_indices])
            if self.shared_dims:
                uniform = positions[:, self.shared_variables].clamp(MARGIN, 1 - MARGIN)
                z[:, self.shared_dims] = compute_normal_quantile(uniform).float()
        z = z.where(self.find_valid_rows(x)[:, None], math.nan)
        return z, self.transform.create_template(conditions, states)

    def join_rows(self, z: Tensor, template: Tensor) -> Tensor:
        transform = self.transform
        x = z.new_zeros(len(z), len(self.columns), dtype=torch.float64)
        if self.numeric_indices:
            x[:, self.numeric_indices] = z.double()
        if self.condition_indices:
            x[:, self.condition_indices] = transform.select_conditions(template)
        if self.variable_indices:
            positions = torch.full_like(x[:, self.variable_indices], 0.5)
            positions[:, self.shared_variables] = compute_normal_cdf(z[:, self.shared_dims]).clamp(
                MARGIN, 1 - MARGIN
            )
            conditions, states = transform.split_context(transform.extract_context(template))
            x[:, self.variable_indices] = transform.discrete.encode_noise(conditions, states, positions)
        return self.mask_unsolved_rows(x, z)
