"""The column types. Each splits a value into a discrete state and, in some states, a continuous number."""

import math
from collections.abc import Iterable
from typing import Literal

import numpy as np
import polars as pl
import torch
from msgspec import Struct
from torch import Tensor

from flowrun.data.tables.cells import normalize_label, strip_labels
from flowrun.data.tables.dates import DateFormat
from flowrun.data.tables.formulas import Formula
from flowrun.data.tables.grids import reflect_into_range, round_outward, round_to_grid

OTHER_CATEGORY = "(other)"  # stands for every value that is too rare to be stored
IMPOSSIBLE_STATE = -1
MAX_LISTED_VALUES = 8


def format_list(items: list[str]) -> str:
    extra_count = len(items) - MAX_LISTED_VALUES
    return ", ".join(items[:MAX_LISTED_VALUES]) + (f" and {extra_count:,} more" if extra_count > 0 else "")


class Column(Struct, frozen=True, kw_only=True, tag=True):
    """One column of a run. If it `has_missing` values, they are its last state."""

    name: str
    is_condition: bool = False  # a condition is an input of the flow, and is not modeled
    has_missing: bool = False
    missing_text: str = ""  # how the training file spelled a missing value

    @property
    def present_state_count(self) -> int:
        raise NotImplementedError

    @property
    def state_count(self) -> int:
        return self.present_state_count + self.has_missing

    @property
    def is_variable(self) -> bool:
        """Whether the column's state is a variable of the row's discrete part."""
        return self.state_count > 1

    @property
    def is_constant(self) -> bool:
        return False

    def encode_states(self, values: Tensor, tolerance: float = 0.0) -> Tensor:
        """Return the state of each of `values`. Numbers are equal within the relative `tolerance`."""
        missing_state = self.present_state_count if self.has_missing else IMPOSSIBLE_STATE
        return self.encode_present_states(values, tolerance).masked_fill(values.isnan(), missing_state)

    def encode_present_states(self, values: Tensor, tolerance: float) -> Tensor:
        raise NotImplementedError

    def decode_states(self, states: Tensor) -> Tensor:
        """Return the value of each of `states` in float64, or NaN if the state has no single value."""
        values = self.list_state_values()
        padded = [*values, *[math.nan] * (self.state_count - len(values))]
        return torch.tensor(padded, dtype=torch.float64, device=states.device)[states]

    def list_state_values(self) -> list[float]:
        """Return the values of the first states, which are those that have a single value."""
        raise NotImplementedError

    def format_values(self, values: pl.Series) -> pl.Series:
        """Return row `values`, with null if missing, as a text file has them."""
        raise NotImplementedError

    def convert_to_frame_type(self, values: pl.Series) -> pl.Series:
        """Return row `values`, with null if missing, in the type that the training data had."""
        raise NotImplementedError

    def describe(self) -> str:
        description = self.describe_values() + (", or missing" if self.has_missing else "")
        return f"condition: {description}" if self.is_condition else description

    def describe_values(self) -> str:
        raise NotImplementedError


class CategoricalColumn(Column, frozen=True, kw_only=True):
    """Labels. In a row, a label is its index in `categories`."""

    categories: list[str]
    label_type: Literal["text", "categorical", "boolean", "integer"] = "text"  # in a data frame

    @property
    def present_state_count(self) -> int:
        return len(self.categories)

    @property
    def is_variable(self) -> bool:
        return True

    def encode_present_states(self, values: Tensor, tolerance: float) -> Tensor:
        is_index = (values == values.round()) & (values >= 0) & (values < len(self.categories))
        return values.where(is_index, IMPOSSIBLE_STATE).long()

    def list_state_values(self) -> list[float]:
        return list(range(len(self.categories)))

    def encode_categories(
        self, cells: pl.Series, missing_labels: Iterable[str], pool_unknown: bool
    ) -> np.ndarray:
        """Return each cell's index in `categories` as float32: NaN if it is missing, infinity if unknown.

        With `pool_unknown`, an unknown value gets the index of `OTHER_CATEGORY` if the column has that.
        """
        exact = {category: float(index) for index, category in enumerate(self.categories)}
        normalized = {normalize_label(category): index for category, index in exact.items()}
        unknown_index = exact.get(OTHER_CATEGORY, math.inf) if pool_unknown else math.inf
        missing = set(missing_labels)

        def encode_label(label: str) -> float:
            if label in exact:
                return exact[label]
            if label.lower() in missing:
                return math.nan
            return normalized.get(normalize_label(label), unknown_index)

        labels = strip_labels(cells).fill_null("")
        distinct = labels.unique()
        indices = [encode_label(label) for label in distinct]
        return labels.replace_strict(distinct, indices, return_dtype=pl.Float32).to_numpy()

    def format_values(self, values: pl.Series) -> pl.Series:
        return values.replace_strict(dict(enumerate(self.categories)), default=None, return_dtype=pl.String)

    def convert_to_frame_type(self, values: pl.Series) -> pl.Series:
        labels = self.format_values(values)
        if self.label_type == "categorical":
            return labels.cast(pl.Enum(self.categories))
        if self.label_type == "boolean":
            return labels.replace_strict({"true": True, "false": False}, default=None)
        is_integer = self.label_type == "integer" and OTHER_CATEGORY not in self.categories
        return labels.cast(pl.Int64) if is_integer else labels

    def describe_values(self) -> str:
        return f"categories {format_list(self.categories)}"


class NumericColumn(Column, frozen=True, kw_only=True):
    """Numbers or dates, whose first states are the `point_masses`.

    States and numbers refer to the modeled value: a date in the unit of its `date_format`, less the
    prediction of any `formula`.
    """

    point_masses: list[float] = []
    is_integer: bool = False
    date_format: DateFormat | None = None
    formula: Formula | None = None
    observed_range: tuple[float, float] | None = None  # of the modeled values, rounded outward

    def encode_present_states(self, values: Tensor, tolerance: float) -> Tensor:
        if not self.point_masses:
            return torch.full_like(values, IMPOSSIBLE_STATE, dtype=torch.long)
        masses = values.new_tensor(self.point_masses, dtype=torch.float64)
        values = values.detach().double().contiguous()
        nearest = torch.bucketize(values, (masses[1:] + masses[:-1]) / 2)
        is_equal = (values - masses[nearest]).abs() <= tolerance * masses[nearest].abs()
        return nearest.where(is_equal, IMPOSSIBLE_STATE)

    def list_state_values(self) -> list[float]:
        return self.point_masses

    def format_values(self, values: pl.Series) -> pl.Series:
        if self.date_format is not None:
            return self.date_format.format_values(values)
        is_whole = self.is_integer and ((values == values.round()) & (values.abs() < 2**62)).all()
        return values.cast(pl.Int64) if is_whole else values

    def convert_to_frame_type(self, values: pl.Series) -> pl.Series:
        if self.date_format is not None:
            return self.date_format.convert_to_frame_type(values)
        return self.format_values(values)

    def format_modeled_values(self, values: list[float], digit_count: int = 12) -> list[str]:
        """Return modeled `values` as text for a message."""
        if self.date_format is None or self.formula is not None:
            return [f"{value:.{digit_count}g}" for value in values]
        row_values = self.date_format.convert_from_units(torch.tensor(values, dtype=torch.float64))
        return self.date_format.format_values(pl.Series(row_values.numpy())).cast(pl.String).to_list()

    def describe(self) -> str:
        if self.formula is None:
            return super().describe()
        if self.point_masses == [0] and self.present_state_count == 1:
            return f"computed as {self.formula.describe()}" + (", or missing" if self.has_missing else "")
        unit = f", in {self.date_format.unit}s," if self.date_format else ""
        return f"{self.formula.describe()} plus{unit} {super().describe()}"


class DiscreteColumn(NumericColumn, frozen=True, kw_only=True):
    """Numbers or dates that take only the values in `point_masses`: flags, ratings, codes or a constant."""

    @property
    def present_state_count(self) -> int:
        return len(self.point_masses)

    @property
    def is_constant(self) -> bool:
        return self.state_count == 1 and self.formula is None

    def describe_values(self) -> str:
        listed = format_list(self.format_modeled_values(self.point_masses))
        return f"constant {listed}" if len(self.point_masses) == 1 else f"values {listed}"


class ContinuousColumn(NumericColumn, frozen=True, kw_only=True):
    """Numbers or dates that the flow models, unless they are missing or one of the `point_masses`."""

    step: float = 0.0  # the numbers are origin + k * step; 0 if they are not on a grid
    origin: float = 0.0
    low: float = -math.inf  # the bounds of sampled numbers
    high: float = math.inf
    warp: str = ""  # why the numbers are warped towards a normal distribution, or empty

    @property
    def present_state_count(self) -> int:
        return len(self.point_masses) + 1

    @property
    def is_always_continuous(self) -> bool:
        return not self.point_masses and not self.has_missing

    @property
    def number_name(self) -> str:
        """The name of what the flow models of this column."""
        return self.name if self.formula is None else f"{self.name} - ({self.formula.describe()})"

    def is_continuous_state(self, states: Tensor) -> Tensor:
        return (states >= len(self.point_masses)) & (states < self.present_state_count)

    def encode_present_states(self, values: Tensor, tolerance: float) -> Tensor:
        states = super().encode_present_states(values, tolerance)
        return states.where(states != IMPOSSIBLE_STATE, len(self.point_masses) + self.compute_phases(values))

    def compute_phases(self, values: Tensor) -> Tensor:
        """Return which of the continuous states each of `values` has."""
        return torch.zeros_like(values, dtype=torch.long)

    def extract_numbers(self, values: Tensor) -> Tensor:
        """Return what the flow models of continuous `values`. The map preserves lengths."""
        return values

    def restore_values(self, numbers: Tensor, states: Tensor, quantize: bool) -> Tensor:
        """Invert `extract_numbers`. With `quantize`, the values are within the bounds and on the grid."""
        return self.quantize_numbers(numbers) if quantize else numbers

    def quantize_numbers(self, numbers: Tensor) -> Tensor:
        numbers = reflect_into_range(numbers, self.low - self.step / 2, self.high + self.step / 2)
        return round_to_grid(
            numbers.clamp(*numbers.new_tensor([self.low, self.high])), self.step, self.origin
        )

    def describe_values(self) -> str:
        description = self.describe_numbers()
        if self.warp:
            description += f", warped ({self.warp})"
        if not self.point_masses:
            return description
        masses = format_list(self.format_modeled_values(self.point_masses))
        return f"point masses at {masses}; else {description}"

    def describe_numbers(self) -> str:
        if self.date_format is not None and self.formula is None:
            return f"dates written as {self.date_format.pattern}"
        if self.is_condition:
            return "numbers"
        description = "integers" if self.is_integer else "numbers"
        if self.step and not (self.is_integer and self.step == 1):
            description += f" in steps of {self.step:g}"
        span = self.observed_range[1] - self.observed_range[0] if self.observed_range else 0
        low, high = round_outward(self.low, self.high, span)
        if math.isfinite(low):
            description += f", at least {low:.12g}"
        if math.isfinite(high):
            description += f", at most {high:.12g}"
        return description


class CyclicColumn(ContinuousColumn, frozen=True, kw_only=True):
    """Dates with a weekly or daily pattern, which is too fine for a flow.

    Each cycle has `phase_count` phases of `phase_length`: weekdays or hours. The phase is a state. The flow
    models the time on a line that joins that phase of all cycles, so that the split is invertible.
    """

    phase_count: int
    phase_length: float
    cycle_start: float  # lies between two grid points
    first_value: float
    last_value: float

    @property
    def present_state_count(self) -> int:
        return len(self.point_masses) + self.phase_count

    @property
    def number_name(self) -> str:
        return f"{self.name} (cycles)"

    def compute_phases(self, values: Tensor) -> Tensor:
        intervals = torch.floor((values.nan_to_num(0, 0, 0) - self.cycle_start) / self.phase_length)
        return intervals.long() % self.phase_count

    def extract_numbers(self, values: Tensor) -> Tensor:
        intervals = torch.floor((values - self.cycle_start) / self.phase_length)
        return values - self.phase_length * (intervals - torch.floor(intervals / self.phase_count))

    def restore_values(self, numbers: Tensor, states: Tensor, quantize: bool) -> Tensor:
        numbers = super().restore_values(numbers, states, quantize)
        cycles = torch.floor((numbers - self.cycle_start) / self.phase_length)
        phases = states - len(self.point_masses)
        values = numbers + self.phase_length * (cycles * (self.phase_count - 1) + phases)
        if not quantize:
            return values
        first, last, period = values.new_tensor(
            [self.first_value, self.last_value, self.phase_count * self.phase_length]
        )
        return values + period * (values < first) - period * (values > last)

    def describe_numbers(self) -> str:
        pattern = "daily" if self.phase_count == 24 else "weekly"
        return f"{super().describe_numbers()}, with a {pattern} pattern"


AnyColumn = CategoricalColumn | DiscreteColumn | ContinuousColumn | CyclicColumn
