"""Inference of a table's schema: which columns are modeled, and as what."""

from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np
import polars as pl
import torch
from msgspec import structs

from flowrun.core.errors import ConfigError, DataError
from flowrun.core.types import Count, OptionGroup
from flowrun.data.tables import disclosure, relations
from flowrun.data.tables.columns import AnyColumn, CategoricalColumn, ContinuousColumn
from flowrun.data.tables.date_parsing import DateReader
from flowrun.data.tables.dates import DateFormat
from flowrun.data.tables.formulas import Formula
from flowrun.data.tables.layout import get_precision
from flowrun.data.tables.loading import MAX_DISTINCT_LABELS, LoadedColumns, ReadValues, load_columns
from flowrun.data.tables.numeric import NumericRules, infer_numeric_column
from flowrun.data.tables.reader import TableReader
from flowrun.data.tables.rows import read_numbers

MAX_COLUMNS_FOR_POINT_MASSES = 200  # a wider table holds pixels or learned features
MIN_ROWS_FOR_RANGE = 5000  # with this many, a sample outside the observed range is probably the flow's error
MIN_GRID_STEP = 1e-100
MAX_GRID_STEP = 1e100
Names = list[str] | None


@dataclass(frozen=True)
class ColumnOptions(OptionGroup):
    """What the user says about the columns. conf/data/table.yaml describes each option."""

    columns: Names = None
    exclude: Names = None
    condition: Names = None
    categorical: Names = None
    discrete: Names = None
    grid: Names = None
    bounds: Names = None
    warp: Names = None
    min_category_count: Count = disclosure.DEFAULT_MIN_CATEGORY_COUNT


def parse_column_numbers(
    reader: TableReader, entries: Names, option: str, syntax: str
) -> dict[str, list[float]]:
    """Parse the `entries` of an option such as data.grid=[mass:25] or data.bounds=[angle:0:90]."""
    count = syntax.count(":") + 1
    numbers_by_name: dict[str, list[float]] = {}
    for entry in entries or []:
        name, *parts = entry.rsplit(":", count)
        try:
            numbers = [float(part) for part in parts]
        except ValueError:
            numbers = []
        if len(numbers) != count:
            raise ConfigError(
                f"'{entry}' in data.{option} is not valid. Write data.{option}=[column:{syntax}]."
            )
        numbers_by_name |= dict.fromkeys(reader.select_columns([name]), numbers)
    return numbers_by_name


class SchemaInference:
    """Decides the role of each column of `reader`. `excluded` collects the reason for each one left out.

    A table that is one of two data sets of a flow (`is_paired`) has only plain numeric columns.
    """

    def __init__(self, reader: TableReader, options: ColumnOptions, is_paired: bool) -> None:
        if is_paired and (options.condition or options.categorical or options.discrete or options.warp):
            raise ConfigError(
                "Conditions, discrete columns and warps require the normal source. Remove data@source=."
            )
        self.reader = reader
        self.is_paired = is_paired
        self.min_category_count = options.min_category_count
        self.conditions = reader.select_columns(options.condition or [])
        self.categorical = reader.select_columns(options.categorical or [])
        self.warped = [] if is_paired else options.warp and reader.select_columns(options.warp)
        self.discrete = [] if is_paired else options.discrete and reader.select_columns(options.discrete)
        self.date_formats: dict[str, DateFormat] = {}
        bounds = parse_column_numbers(reader, options.bounds, "bounds", "low:high")
        self.bounds = {name: (low, high) for name, (low, high) in bounds.items()}
        self.steps = {
            name: step for name, (step,) in parse_column_numbers(reader, options.grid, "grid", "step").items()
        }
        for name, step in self.steps.items():
            if step != 0 and not MIN_GRID_STEP <= step <= MAX_GRID_STEP:
                raise ConfigError(
                    f"data.grid: the step of '{name}' must be 0 or from 1e-100 to 1e100, got {step}."
                )
        for name, (low, high) in self.bounds.items():
            if not low < high:
                raise ConfigError(f"data.bounds: the low bound of '{name}' must be below {high}, got {low}.")

        selected = reader.select_columns(options.columns or [])
        self.excluded = dict.fromkeys(reader.select_columns(options.exclude or []), "by data.exclude")
        self.requested = {
            *selected,
            *self.conditions,
            *self.categorical,
            *(self.discrete or []),
            *self.steps,
            *self.bounds,
        }
        names = list(dict.fromkeys([*selected, *self.conditions])) if selected else reader.columns
        if not reader.source.has_names:  # later inputs are matched by position
            names = sorted(names, key=reader.columns.index)
        self.names = [name for name in names if name not in self.excluded]

    def exclude_column(self, name: str, reason: str) -> None:
        if name in self.requested:
            raise DataError(f"The column '{name}' cannot be used ({reason}). Remove it from the options.")
        self.excluded[name] = reason
        self.names.remove(name)

    def is_text(self, name: str) -> bool:
        if name in self.categorical or name in self.reader.source.categorical_columns:
            return True
        is_code = (
            name not in self.steps
            and name not in self.bounds
            and disclosure.has_leading_zeros(self.reader.head[name])
        )
        return is_code or not self.reader.is_numeric(name)

    def detect_dates(self, name: str) -> None:
        """Record the date format of the column `name`, or exclude it if its dates cannot be read."""
        is_declared = name in self.steps or name in self.bounds or name in self.categorical
        dates = DateReader(self.reader, name)
        if is_declared or self.reader.source.holds_codes or not dates.has_dates():
            return
        try:
            self.date_formats[name] = dates.detect_format()
        except DataError as error:
            counts = self.reader.head[name].drop_nulls().unique_counts()
            if (counts < self.min_category_count).any():  # recurring dates serve as categories
                self.exclude_column(name, str(error).removeprefix(f"{self.reader.name}: ").rstrip("."))

    def load_candidates(self) -> LoadedColumns:
        """Load the columns whose first rows do not already exclude them."""
        for name in [] if self.is_paired else list(self.names):
            self.detect_dates(name)
        text_names = [name for name in self.names if name not in self.date_formats and self.is_text(name)]
        for name in list(self.names):
            reason = None
            if name in text_names and self.is_paired:
                reason = "not numbers"
            elif name not in self.requested and name not in self.date_formats and self.reader.is_index(name):
                reason = "a row counter"
            elif name not in self.requested and name in text_names:
                reason = disclosure.detect_identifier_labels(
                    name, self.reader.parse_labels(self.reader.head[name])
                )
            if reason:
                self.exclude_column(name, reason)
        loaded = load_columns(
            self.reader,
            {name: None if name in text_names else self.create_value_reader(name) for name in self.names},
        )
        code_names = [
            name
            for name in self.names
            if name not in text_names and self.has_rare_codes(name, loaded.values[name])
        ]
        if code_names:
            loaded.replace_columns(load_columns(self.reader, dict.fromkeys(code_names)))
        for name in loaded.overflowed:
            self.exclude_column(name, f"identifiers or free text: over {MAX_DISTINCT_LABELS:,} values")
        return loaded

    def create_value_reader(self, name: str) -> ReadValues:
        if name in self.date_formats:
            return DateReader(self.reader, name, self.date_formats[name]).read_values
        return partial(read_numbers, self.reader, name)

    def has_rare_codes(self, name: str, values: np.ndarray) -> bool:
        is_quantity = name in self.date_formats or name in self.steps or name in self.bounds
        if is_quantity or self.discrete is not None or not self.reader.source.has_names:
            return False
        present = values[~np.isnan(values)]
        is_identifier = name not in self.requested and disclosure.detect_identifier_numbers(name, present)
        return not is_identifier and disclosure.has_rare_codes(name, present, self.min_category_count)

    def exclude_unusable(self, loaded: LoadedColumns) -> None:
        """Remove from `loaded` the columns that have too few values, or that identify their rows."""
        for name in list(self.names):
            values = loaded.values[name]
            present = values[~np.isnan(values)]
            is_requested = name in self.requested
            reason = None
            if self.is_paired and not is_requested and 2 * len(present) < len(values):
                reason = "mostly missing"
            elif len(present) < min(self.min_category_count, len(values)):
                reason = f"only {len(present)} values"
            elif name in loaded.labels:
                reason = disclosure.detect_free_text(loaded.labels[name], present, self.min_category_count)
            elif not is_requested and name not in self.date_formats:
                reason = disclosure.detect_identifier_numbers(
                    name,
                    present,
                    self.reader.head[name].dtype.is_float() and not self.reader.source.has_names,
                )
            if reason:
                self.exclude_column(name, reason)
        loaded.values = {name: loaded.values[name] for name in self.names}

    def infer_columns(self, loaded: LoadedColumns) -> list[AnyColumn]:
        """Return the column for each of `loaded.values`. Indices into its labels are recoded in place."""
        values = loaded.values
        numbers = {name: values[name] for name in values if name not in loaded.labels}
        for name, date_format in self.date_formats.items():
            if name in numbers:
                present = numbers[name][~np.isnan(numbers[name])]
                date_format = self.date_formats[name] = date_format.infer_unit(
                    present, name not in self.conditions
                )
                numbers[name] = date_format.convert_to_units(torch.from_numpy(numbers[name])).numpy()
        precision = get_precision(all(column.dtype == np.float64 for column in values.values()))
        formulas = {} if self.is_paired else self.find_formulas(numbers, precision)
        columns = []
        for name in values:
            if name in numbers:
                column = self.infer_numeric_column(name, numbers, formulas.get(name), precision)
            else:
                column = self.infer_categorical_column(name, values[name], loaded.labels[name])
            if np.isnan(values[name]).any():
                column = structs.replace(column, has_missing=True, missing_text=loaded.missing_texts[name])
            columns.append(column)
        return columns

    def find_formulas(self, numbers: dict[str, np.ndarray], precision: float) -> dict[str, Formula]:
        """Return the formula of each column that is predicted from others. An option for it prevents that."""
        fixed = {*self.conditions, *self.steps, *self.bounds, *(self.discrete or [])}
        formulas = relations.find_linear_formulas(numbers, fixed, precision)
        for unit in ("second", "day", "month"):
            names = [name for name, date_format in self.date_formats.items() if date_format.unit == unit]
            dates = {name: numbers[name] for name in names if name in numbers and name not in formulas}
            formulas |= relations.find_date_offsets(dates, fixed)
        return formulas

    def infer_categorical_column(self, name: str, values: np.ndarray, labels: list[str]) -> AnyColumn:
        is_present = ~np.isnan(values)
        codes = values[is_present].astype(np.int32)
        counts = np.bincount(codes, minlength=len(labels))
        assigned = disclosure.assign_categories(
            labels, counts, self.min_category_count, name in self.categorical
        )
        categories = disclosure.sort_categories(set(assigned.values()))
        indices = {category: index for index, category in enumerate(categories)}
        recoding = np.array([indices.get(assigned.get(code, ""), 0) for code in range(len(labels))])
        values[is_present] = recoding[codes]
        return CategoricalColumn(
            name=name,
            is_condition=name in self.conditions,
            categories=categories,
            label_type=get_label_type(self.reader.head[name].dtype),
        )

    def infer_numeric_column(
        self, name: str, numbers: dict[str, np.ndarray], formula: Formula | None, precision: float
    ) -> AnyColumn:
        values = numbers[name]
        is_present = ~np.isnan(values)
        column = ContinuousColumn(
            name=name,
            is_condition=name in self.conditions,
            is_integer=bool(((values == values.round()) | ~is_present).all()),
            date_format=self.date_formats.get(name),
            formula=formula,
        )
        if formula is not None:
            sources = {source: torch.from_numpy(numbers[source]) for source in formula.sources}
            values = formula.compute_residuals(torch.from_numpy(values), sources, precision).numpy()
        present = values if is_present.all() else values[is_present]
        is_discrete = None if self.discrete is None else name in self.discrete
        is_wide = len(numbers) > MAX_COLUMNS_FOR_POINT_MASSES
        if is_discrete is None and (
            is_wide or name in self.steps or disclosure.may_number_entities(name, present)
        ):
            is_discrete = False
        rules = NumericRules(
            step=self.steps.get(name),
            bounds=self.bounds.get(name),
            bound_to_range=len(present) >= MIN_ROWS_FOR_RANGE and not self.conditions,
            is_warped=None if self.warped is None else name in self.warped,
            is_discrete=None if formula else is_discrete,
            min_count=self.min_category_count,
        )
        return infer_numeric_column(column, present, rules)


def get_label_type(dtype: pl.DataType) -> Literal["text", "categorical", "boolean", "integer"]:
    if dtype == pl.Boolean:
        return "boolean"
    if dtype.is_integer():
        return "integer"
    return "categorical" if dtype in (pl.Categorical, pl.Enum) else "text"
