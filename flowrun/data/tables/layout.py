"""The roles of a table's columns, and the split of its rows into states and numbers."""

import math
from collections.abc import Sequence
from graphlib import TopologicalSorter
from typing import NamedTuple

import torch
from torch import Tensor

from flowrun.data.tables.columns import (
    IMPOSSIBLE_STATE,
    AnyColumn,
    CategoricalColumn,
    ContinuousColumn,
    NumericColumn,
)
from flowrun.data.tables.grids import round_to_grid


def get_precision(is_float64: bool) -> float:
    """Return the relative difference below which two values of that precision are equal."""
    return 1e-14 if is_float64 else 2.5e-7


class ColumnLayout:
    """The indices of `columns` by role. In a row, NaN is a missing value and infinity an unreadable one."""

    def __init__(self, columns: Sequence[AnyColumn]) -> None:
        self.columns = list(columns)
        self.names = [column.name for column in columns]
        self.condition_indices = [index for index, column in enumerate(columns) if column.is_condition]
        self.modeled_indices = [index for index, column in enumerate(columns) if not column.is_condition]
        self.varying_indices = [index for index in self.modeled_indices if not columns[index].is_constant]

    def merge_conditions(self, x: Tensor, conditions: Tensor) -> Tensor:
        """Return whole float64 rows, from the `conditions` and the other columns `x`."""
        order = self.modeled_indices + self.condition_indices
        merged = torch.cat([x.double(), conditions.double()], dim=1)
        return merged[:, [order.index(index) for index in range(len(order))]]

    def select_conditions(self, x: Tensor) -> Tensor:
        # Exporters cannot trace indexing by an empty list.
        return x[:, self.condition_indices] if self.condition_indices else x[:, :0]

    def find_valid_rows(self, x: Tensor) -> Tensor:
        """Return whether each row has only known categories, and no missing value where the data had none."""
        may_be_missing = torch.tensor([column.has_missing for column in self.columns], device=x.device).bool()
        is_valid = (x.abs() < math.inf) | (x.isnan() & may_be_missing)
        is_valid_row = (~is_valid).sum(1) == 0
        for index, column in enumerate(self.columns):
            if isinstance(column, CategoricalColumn):
                is_valid_row = is_valid_row & (column.encode_states(x[:, index]) != IMPOSSIBLE_STATE)
        return is_valid_row

    def mask_unsolved_rows(self, x: Tensor, z: Tensor) -> Tensor:
        """Return rows `x`, with NaN in all modeled columns of each row whose point `z` has NaN."""
        is_modeled = torch.tensor([not column.is_condition for column in self.columns], device=x.device)
        return x.masked_fill(z.sum(1, keepdim=True).isnan() & is_modeled, math.nan)


class RowParts(NamedTuple):
    """Rows as a `template` and `numbers`, which have one column for each continuous column.

    The template has the shape of the rows, with their conditions and the state of every other column. A
    number is NaN if its state is not continuous.
    """

    template: Tensor
    numbers: Tensor
    is_possible: Tensor  # whether each value of the row is one that its column can have


class RowCodec(ColumnLayout):
    """Splits rows into `RowParts`, and joins them again. Both maps preserve volume."""

    def __init__(self, columns: Sequence[AnyColumn], is_float64: bool) -> None:
        super().__init__(columns)
        self.is_float64 = is_float64
        continuous = {i: column for i, column in enumerate(columns) if isinstance(column, ContinuousColumn)}
        self.continuous_columns = {i: column for i, column in continuous.items() if not column.is_condition}
        self.numeric_indices = list(self.continuous_columns)
        self.numeric_condition_indices = [index for index in continuous if index in self.condition_indices]
        self.given_variable_indices = [i for i in self.condition_indices if columns[i].is_variable]
        self.variable_indices = [i for i in self.modeled_indices if columns[i].is_variable]
        numeric = {i: column for i, column in enumerate(columns) if isinstance(column, NumericColumn)}
        self.date_formats = {i: column.date_format for i, column in numeric.items() if column.date_format}
        formulas = {column.name: column.formula for column in numeric.values() if column.formula}
        order = TopologicalSorter(
            {name: formula.sources for name, formula in formulas.items()}
        ).static_order()
        self.formulas = {name: formulas[name] for name in order if name in formulas}
        self.is_plain = len(self.numeric_indices) == len(columns) and not (
            self.variable_indices or self.date_formats or self.formulas
        )

    def get_precision(self, x: Tensor) -> float:
        return get_precision(self.is_float64 and x.dtype == torch.float64)

    def convert_date(self, values: Tensor, index: int) -> Tensor:
        """Return the `values` of column `index` in float64, and in their modeled unit if they are dates."""
        values = values.double()
        return self.date_formats[index].convert_to_units(values) if index in self.date_formats else values

    def compute_modeled_values(self, x: Tensor) -> list[Tensor]:
        """Return each column of rows `x`, with dates in their units and formulas subtracted."""
        values = {name: self.convert_date(x[:, index], index) for index, name in enumerate(self.names)}
        residuals = {
            name: formula.compute_residuals(values[name], values, self.get_precision(x))
            for name, formula in self.formulas.items()
        }
        return list((values | residuals).values())

    def split_parts(self, x: Tensor) -> RowParts:
        if self.is_plain:
            return RowParts(x[:, :0], x, torch.ones(x.shape[0], dtype=torch.bool, device=x.device))
        precision = self.get_precision(x)
        is_possible = torch.ones(x.shape[0], dtype=torch.bool, device=x.device)
        template = []
        numbers = [x[:, :0].double()]
        for index, (column, values) in enumerate(
            zip(self.columns, self.compute_modeled_values(x), strict=True)
        ):
            if column.is_condition:
                template.append(x[:, index].double())
                continue
            states = column.encode_states(values, precision)
            is_possible = is_possible & (states != IMPOSSIBLE_STATE) & ~values.isinf()
            template.append(states.clamp(min=0).double())
            if index in self.continuous_columns:
                column = self.continuous_columns[index]
                numbers.append(
                    column.extract_numbers(values).where(column.is_continuous_state(states), math.nan)[
                        :, None
                    ]
                )
        return RowParts(torch.stack(template, dim=1), torch.cat(numbers, dim=1), is_possible)

    def join_parts(self, template: Tensor, numbers: Tensor, quantize: bool = False) -> Tensor:
        """Return float64 rows. With `quantize`, their numbers are within their bounds and on their grids."""
        if self.is_plain and not quantize:
            return numbers.double()
        values = {}
        for index, column in enumerate(self.columns):
            if column.is_condition:
                values[column.name] = self.convert_date(template[:, index], index)
            elif index in self.continuous_columns:
                values[column.name] = self.restore_continuous_values(template, numbers, index, quantize)
            else:
                values[column.name] = column.decode_states(template[:, index].long())
        for name, formula in self.formulas.items():
            total = values[name] + formula.predict(values)
            values[name] = round_to_grid(total, formula.step, formula.origin) if quantize else total
        rows = list(values.values())
        for index, date_format in self.date_formats.items():
            is_given = self.columns[index].is_condition
            rows[index] = template[:, index] if is_given else date_format.convert_from_units(rows[index])
        return torch.stack(rows, dim=1)

    def restore_continuous_values(
        self, template: Tensor, numbers: Tensor, index: int, quantize: bool
    ) -> Tensor:
        column = self.continuous_columns[index]
        column_numbers = numbers[:, self.numeric_indices.index(index)].double()
        if not column.is_variable:
            return column.restore_values(column_numbers, torch.zeros_like(column_numbers), quantize)
        states = template[:, index].long()
        values = column.restore_values(column_numbers, states, quantize)
        return values.where(column.is_continuous_state(states), column.decode_states(states))

    def dequantize(self, x: Tensor) -> Tensor:
        """Add uniform noise over each grid cell, so that a density cannot collapse onto the grid."""
        if not any(column.step for column in self.continuous_columns.values()):
            return x
        parts = self.split_parts(x)
        return self.join_parts(parts.template, self.dequantize_numbers(parts.numbers))

    def dequantize_numbers(self, numbers: Tensor) -> Tensor:
        steps = [column.step for column in self.continuous_columns.values()]
        if not any(steps):
            return numbers
        # Stored runs fix this stream to one number for each column of the table.
        uniform = torch.rand(len(numbers), len(self.columns), dtype=torch.float64)[:, self.numeric_indices]
        return numbers + torch.tensor(steps, dtype=torch.float64) * (uniform - 0.5)

    def quantize(self, x: Tensor) -> Tensor:
        """Move the continuous numbers of the valid rows `x` within their bounds and onto their grids."""
        parts = self.split_parts(x)
        return self.join_parts(parts.template, parts.numbers, quantize=True)

    def find_bound_violations(self, x: Tensor) -> Tensor:
        """Return whether each of the rows `x` has a computed value with a sign that the data never has."""
        is_violated = torch.zeros(len(x), dtype=torch.bool)
        for name, formula in self.formulas.items():
            index = self.names.index(name)
            values = self.convert_date(x[:, index], index)
            is_violated |= (values < formula.low) | (values > formula.high)
        return is_violated
