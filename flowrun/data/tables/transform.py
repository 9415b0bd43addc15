"""The map between a table's rows and the standardized points that a flow works on."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import msgspec
import torch
from torch import Tensor

from flowrun.core.capabilities import Capability
from flowrun.data.distributions import DataKind, Distribution, EmpiricalDistribution, Normal, Split
from flowrun.data.tables.autoregressive import AutoregressiveModel
from flowrun.data.tables.discrete import DiscreteModel
from flowrun.data.tables.features import FeatureTable
from flowrun.data.tables.format1 import Nade
from flowrun.data.tables.layout import RowCodec, RowParts
from flowrun.data.tables.schema import TableSchema
from flowrun.data.tables.spline import ColumnScaling
from flowrun.data.tables.standardized import EncodedRows, LazilyEncodedRows, StandardizedDistribution
from flowrun.data.tables.whitening import whiten_masked_column
from flowrun.data.transforms import expand_mask

LOG_NORMAL_PEAK = -0.5 * math.log(2 * math.pi)
MAX_ENCODED_ROWS = 2**17  # a table that exceeds both limits is encoded batch by batch
MAX_ENCODED_VALUES = 2**21


@dataclass(eq=False)
class TableTransform(RowCodec):
    """Splits a row into its context, which is its conditions and states, and its continuous numbers.

    The numbers are scaled column by column to u. The flow models z, the whitened residual of a linear
    regression of u on `cond`, the context as features. Without `whitening`, z = u. A row's probability is
    p(states | conditions) p(z | cond) |det dz/dx|.

    A coordinate of z is inactive in a row where its column is missing or at a point mass. `cond` ends in one
    flag for each of these `masked_dims`, and the flow leaves an inactive coordinate as it is. A table without
    continuous numbers has one coordinate, which is never active.
    """

    schema: TableSchema
    scaling: ColumnScaling
    condition_scaling: ColumnScaling
    discrete: DiscreteModel
    state_features: dict[int, Tensor]  # by column index; any other variable is one-hot
    trend: Tensor  # (condition_dim + 1, numbers), with the offset last
    whitening: Tensor | None  # (2, numbers, numbers): the matrix of the unmasked columns, and the inverse map
    is_float64: bool  # whether the data was read in float64
    log_scale: float  # the mean of -compute_log_weight over training rows

    def __post_init__(self) -> None:
        super().__init__(self.schema.columns, self.is_float64)
        self.kind: DataKind = "vector"
        self.pair_dtype = torch.float32
        self.stores_noise_as_key = False
        self.has_numbers = bool(self.numeric_indices)
        self.dim = max(1, len(self.numeric_indices))
        self.shape: tuple[int, ...] = (self.dim,)
        self.class_count = 0
        self.numeric_condition_dim = len(self.numeric_condition_indices)
        self.has_numeric_conditions = bool(self.numeric_condition_indices)
        self.capabilities = frozenset(
            () if self.has_numeric_conditions else {Capability.NO_NUMERIC_CONDITIONS}
        )
        self.dtype = torch.float64 if self.is_float64 else torch.float32
        self.numeric_names = [column.number_name for column in self.continuous_columns.values()]
        self.masked_columns = {
            index: column
            for index, column in self.continuous_columns.items()
            if not column.is_always_continuous
        }
        self.masked_dims = [self.numeric_indices.index(index) for index in self.masked_columns]
        self.masked_dims += [] if self.has_numbers else [0]
        self.requires_condition = bool(self.condition_indices)
        self.features = self.create_feature_table()
        self.state_dim = self.features.width
        self.condition_dim = len(self.numeric_condition_indices) + self.state_dim

    def create_feature_table(self) -> FeatureTable:
        """Return the table of the features of each variable, and then of the flags of `masked_dims`."""
        indices = self.given_variable_indices + self.variable_indices
        tables = [
            (
                position,
                self.state_features[index]
                if index in self.state_features
                else torch.eye(self.columns[index].state_count),
            )
            for position, index in enumerate(indices)
        ]
        for index, column in self.masked_columns.items():
            is_active = column.is_continuous_state(torch.arange(column.state_count))
            tables.append((indices.index(index), is_active[:, None].float()))
        if not self.has_numbers:
            tables.append((0, torch.zeros(self.columns[indices[0]].state_count, 1)))
        return FeatureTable(tables)

    @classmethod
    def from_state_dict(cls, state: dict[str, Any]) -> Self:
        schema = msgspec.convert(state["schema"], TableSchema)
        parts: dict[str, Any] = {
            "schema": schema,
            "discrete": (Nade if schema.version == 1 else AutoregressiveModel)(**state["discrete"]),
            "scaling": ColumnScaling(**state["scaling"]),
            "condition_scaling": ColumnScaling(**state["condition_scaling"]),
        }
        return cls(**state | parts)

    def state_dict(self) -> dict[str, Any]:
        state = {name: getattr(self, name) for name in self.__dataclass_fields__}
        parts = {name: dict(vars(state[name])) for name in ("discrete", "scaling", "condition_scaling")}
        return {"kind": self.kind, **state, **parts, "schema": msgspec.to_builtins(self.schema)}

    def get_reading_context(self) -> dict[str, Any]:
        return {"stored_schema": self.schema}

    def standardize_data(self, data: Distribution) -> Distribution:
        if not data.splits:
            return StandardizedDistribution(data, self)
        train = data.splits["train"]
        is_large = len(train) > MAX_ENCODED_ROWS and train.numel() > MAX_ENCODED_VALUES
        # Format 1 fixes the noise of each row, and a labeled domain is read as a whole.
        is_lazy = is_large and self.schema.version > 1 and data.class_indices is None
        return LazilyEncodedRows(data, self) if is_lazy else EncodedRows(data, self)

    def standardize_source(self, source: Distribution) -> Distribution:
        """The normal source is standard in the standardized space. Any other is in the data's units."""
        if source.is_standard_normal:
            return Normal(self.dim)
        if source.splits:
            return EmpiricalDistribution({split: self.encode(rows) for split, rows in source.splits.items()})
        return StandardizedDistribution(source, self)

    def get_stored_source_rows(self, source: Distribution) -> dict[Split, Tensor] | None:
        return source.splits

    def sample_classes(self, uniform: Tensor) -> None:
        return None

    def encode_conditions(self, conditions: Tensor) -> Tensor:
        """Return the scaled numbers and then the states of `conditions`, the discrete model's input."""
        values = (
            dict(zip(self.condition_indices, conditions.unbind(1), strict=True))
            if self.condition_indices
            else {}
        )
        parts = []
        if self.numeric_condition_indices:
            numbers = [self.convert_date(values[index], index) for index in self.numeric_condition_indices]
            scaled = self.condition_scaling.forward(torch.stack(numbers, dim=1))
            parts.append(scaled.masked_fill(scaled.isnan(), 0).float())
        for index in self.given_variable_indices:
            parts.append(self.columns[index].encode_states(values[index]).clamp(min=0)[:, None].float())
        return torch.cat(parts, dim=1) if parts else conditions.float()

    def extract_context(self, template: Tensor) -> Tensor:
        """Return the encoded conditions of `template`, followed by the states of its variables."""
        conditions = self.encode_conditions(self.select_conditions(template))
        if not self.variable_indices:
            return conditions
        states = template[:, self.variable_indices].float()
        return torch.cat([conditions, states], dim=1) if self.condition_indices else states

    def split_context(self, context: Tensor) -> tuple[Tensor, Tensor]:
        """Return the encoded conditions in `context`, and the states of the modeled variables."""
        count = context.shape[1] - len(self.variable_indices)
        return context[:, :count], context[:, count:].long()

    def expand_context(self, context: Tensor) -> Tensor | None:
        """Return `cond`, the networks' input, with shape (rows, condition_dim), or None without a context."""
        if not self.features.width:
            return context if self.condition_dim else None
        count = len(self.numeric_condition_indices)
        features = self.features.look_up(context[:, count:].long())
        return torch.cat([context[:, :count], features], dim=1) if count else features

    def expand_template(self, template: Tensor) -> Tensor | None:
        return self.expand_context(self.extract_context(template)) if self.condition_dim else None

    def compute_condition(self, x: Tensor) -> Tensor | None:
        """Return `cond` for rows `x`."""
        return self.expand_template(self.split_parts(x).template) if self.condition_dim else None

    def find_active_dims(self, cond: Tensor) -> Tensor:
        """Return whether each coordinate of z is active under `cond`."""
        return expand_mask(cond, self.masked_dims, self.dim) > 0

    @cached_property
    def whitening_logdets(self) -> Tensor:
        """The term of each coordinate in log |det dz/du|."""
        logdets = torch.zeros(self.dim, dtype=torch.float64)
        if self.whitening is not None:
            dense = [index for index in range(self.dim) if index not in self.masked_dims]
            logdets[dense] = self.whitening[0, dense][:, dense].logdet() / max(1, len(dense))
            logdets[self.masked_dims] = -self.whitening[1].diagonal()[self.masked_dims].log()
        return logdets

    def predict_mean(self, cond: Tensor | None, device: torch.device) -> Tensor:
        trend = self.trend.to(device)
        return trend[-1] if cond is None else cond.double() @ trend[:-1] + trend[-1]

    def encode_numbers(self, numbers: Tensor, cond: Tensor | None) -> Tensor:
        """Return z in float32 for `numbers`, with 0 in each inactive coordinate."""
        if not self.has_numbers:
            return numbers.new_zeros(numbers.shape[0], 1, dtype=torch.float32)
        if cond is not None and self.masked_dims:
            is_active = self.find_active_dims(cond)
            numbers = numbers.where(is_active, 0)
        u = self.scaling.forward(numbers)
        if self.whitening is None:
            return u.float()
        matrix, root = self.whitening.to(u.device)
        residuals = u - self.predict_mean(cond, u.device)
        z = residuals @ matrix
        for index in self.masked_dims:
            column = whiten_masked_column(residuals[:, index], z, root, index).where(is_active[:, index], 0)
            z = z.select_scatter(column, 1, index)
        return z.float()

    def decode_numbers(self, z: Tensor, cond: Tensor | None = None) -> Tensor:
        """Return the continuous numbers for `z`, with NaN in each inactive coordinate."""
        if not self.has_numbers:
            return z[:, :0].double()
        is_active = self.find_active_dims(cond) if cond is not None and self.masked_dims else None
        if self.whitening is not None:
            z = z.double() if is_active is None else z.double() * is_active
            z = z @ self.whitening[1].to(z.device) + self.predict_mean(cond, z.device)
        numbers = self.scaling.inverse(z)
        return numbers if is_active is None else numbers.where(is_active, math.nan)

    def encode(self, x: Tensor, cond: Tensor | None = None) -> Tensor:
        """Return z in float32 for the valid rows `x`. Their `cond` is computed unless it is given."""
        parts = self.split_parts(x)
        return self.encode_numbers(
            parts.numbers, self.expand_template(parts.template) if cond is None else cond
        )

    def compute_log_weight(self, x: Tensor, cond: Tensor | None = None) -> Tensor:
        """Return log p(x) - log p(z | cond) for the valid rows `x`, whose `cond` may be given."""
        parts = self.split_parts(x)
        return self.compute_parts_log_weight(
            parts, self.expand_template(parts.template) if cond is None else cond
        )

    def compute_parts_log_weight(self, parts: RowParts, cond: Tensor | None) -> Tensor:
        """Return the log-probability of the states plus log |det dz/dx|, or -inf for an impossible row.

        It also cancels the normal density of each inactive coordinate.
        """
        log_weight = self.compute_state_log_prob(parts)
        numbers = parts.numbers if self.has_numbers else log_weight.new_zeros(len(log_weight), 1)
        is_active = (
            torch.ones_like(numbers, dtype=torch.bool) if cond is None else self.find_active_dims(cond)
        )
        logdets = self.whitening_logdets.to(numbers.device).expand_as(numbers)
        if self.has_numbers:
            logdets = logdets + self.scaling.compute_log_slopes(numbers.where(is_active, 0))
        log_weight = log_weight + logdets.where(is_active, -LOG_NORMAL_PEAK).sum(1)
        return log_weight.masked_fill(~parts.is_possible, -math.inf)

    def compute_state_log_prob(self, parts: RowParts) -> Tensor:
        if not self.variable_indices:
            return parts.numbers.new_zeros(len(parts.numbers), dtype=torch.float64)
        return self.discrete.log_prob(*self.split_context(self.extract_context(parts.template)))

    def create_template(self, conditions: Tensor, states: Tensor) -> Tensor:
        """Return the template of rows with `conditions`, whose modeled variables have `states`."""
        template = conditions.new_zeros(conditions.shape[0], len(self.columns), dtype=torch.float64)
        if self.condition_indices:
            template[:, self.condition_indices] = conditions.double()
        if self.variable_indices:
            template[:, self.variable_indices] = states.double()
        return template

    def split_rows(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return z for rows `x`, and the template that `join_rows` completes. An invalid row gives NaN."""
        parts = self.split_parts(x)
        z = self.encode_numbers(parts.numbers, self.expand_template(parts.template))
        is_valid = self.find_valid_rows(x)
        if self.variable_indices:
            is_valid = is_valid & parts.is_possible
        return z.where(is_valid[:, None], math.nan), parts.template

    def join_rows(self, z: Tensor, template: Tensor, quantize: bool = False) -> Tensor:
        """Return the rows for `z` and `template`. If z has NaN, the row has only its conditions."""
        x = self.join_parts(template, self.decode_numbers(z, self.expand_template(template)), quantize)
        return self.mask_unsolved_rows(x, z)

    def decode(self, z: Tensor) -> Tensor:
        """Return whole rows for `z`, for a table without conditions or variables."""
        if self.is_plain:
            return self.decode_numbers(z)
        return self.join_rows(z, self.create_template(z[:, :0], z[:, :0]))
