"""A table as a distribution: its rows, shuffled once and split."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from flowrun.core.errors import ConfigError, DataChangedError, DataError
from flowrun.core.files import hash_tensors
from flowrun.core.types import Fraction, OptionGroup, Seed
from flowrun.data.distributions import EmpiricalDistribution, shuffle_indices, split_rows
from flowrun.data.tables import format1
from flowrun.data.tables.columns import CategoricalColumn
from flowrun.data.tables.inference import ColumnOptions, SchemaInference
from flowrun.data.tables.loading import LoadedColumns, ReadValues, load_columns
from flowrun.data.tables.matching import expand_patterns, match_names
from flowrun.data.tables.reader import ReadOptions, TableReader
from flowrun.data.tables.rows import create_value_reader, get_categories
from flowrun.data.tables.schema import TableSchema

MIN_ROWS = 10
MAX_LISTED_ITEMS = 40


@dataclass(frozen=True)
class SplitOptions(OptionGroup):
    """How the rows are split. conf/data/table.yaml describes each option."""

    validation: Fraction = 0.1
    test: Fraction = 0.1
    split_seed: Seed = 0


class TableDataset(EmpiricalDistribution):
    """The rows of the file at `path`, with categories as indices.

    The `schema` is inferred, unless a run's `stored_schema` is given: then the rows are read as that run read
    them, whatever the current rules of inference. With `reject_new_columns`, a column that the run would
    now model is an error. A table that is one of two data sets (`is_paired`) has only numeric columns,
    and only complete rows.
    """

    def __init__(
        self,
        path: str,
        reading: ReadOptions = ReadOptions(),  # noqa: B008
        selection: ColumnOptions = ColumnOptions(),  # noqa: B008
        split: SplitOptions = SplitOptions(),
        is_paired: bool = False,
        stored_schema: TableSchema | None = None,
        reject_new_columns: bool = False,
    ) -> None:
        self.reader = TableReader.from_file(Path(path), reading)
        self.excluded: dict[str, str] = {}
        inference = None
        if stored_schema is None:
            inference = SchemaInference(self.reader, selection, is_paired)
            loaded = inference.load_candidates()
        else:
            if reject_new_columns and not selection.columns:
                check_new_columns(self.reader, stored_schema, selection, is_paired)
            loaded = load_stored_columns(self.reader, stored_schema)
        is_format_1 = stored_schema is not None and stored_schema.version == 1
        summary_rows = format1.find_summary_rows(loaded) if is_format_1 else loaded.find_summary_rows()
        self.summary_line_numbers = loaded.line_numbers[summary_rows].tolist()
        row_indices = np.delete(np.arange(len(loaded.line_numbers), dtype=np.uint32), summary_rows)
        loaded.drop_rows(summary_rows)
        if inference is not None:
            inference.exclude_unusable(loaded)
            self.excluded = inference.excluded
        if not loaded.values:
            reasons = "".join(
                f" '{name}' is excluded: {reason}." for name, reason in list(self.excluded.items())[:3]
            )
            raise DataError(f"{path} has no column to model.{reasons} Name some with data.columns=[a,b].")

        self.missing_counts = loaded.count_missing_values()
        row_count = len(row_indices)
        complete = loaded.find_complete_rows() if is_paired or is_format_1 else None
        self.incomplete_row_count = 0 if complete is None else row_count - len(complete)
        check_row_count(path, row_count, self.incomplete_row_count)
        order = shuffle_indices(row_count - self.incomplete_row_count, split.split_seed).numpy()
        order = order if complete is None else complete[order]
        self.row_indices = row_indices[order]  # among the file's rows: validation, test, then training
        matrix = loaded.reorder_rows(order)
        del order, row_indices  # each is as large as a column

        if inference is not None:
            columns = inference.infer_columns(loaded)
            if all(column.is_condition for column in columns):
                raise DataError(f"{path} has no column to model besides its conditions.")
            unused = [name for name in self.reader.columns if name not in loaded.values]
            stored_schema = TableSchema(columns, unused, self.reader.get_number_format())
        assert stored_schema is not None
        self.schema = stored_schema

        held_out_counts = [
            max(1, round(fraction * matrix.shape[1])) for fraction in (split.validation, split.test)
        ]
        if matrix.shape[1] - sum(held_out_counts) < 2:
            raise ConfigError(
                f"data.validation={split.validation} and data.test={split.test} leave no training rows."
            )
        super().__init__(split_rows(torch.from_numpy(matrix.T), *held_out_counts), self.schema.names)
        self.warnings = self.reader.list_warnings()

    def compute_hash(self) -> str:
        """Return a hash of the names, categories and values, which does not depend on inferred types."""
        if self.schema.version == 1:
            return format1.hash_rows(self.splits, self.schema.hashed_fields)
        return hash_tensors(
            {
                f"{split} {index} {column.name} {get_categories(column)}": rows[:, index]
                for split, rows in self.splits.items()
                for index, column in enumerate(self.schema.columns)
            }
        )

    def describe(self) -> list[str]:
        unlisted = [column.name for column in self.schema.columns if not get_categories(column)][
            MAX_LISTED_ITEMS:
        ]
        descriptions = {column.name: column.describe() for column in self.schema.columns}
        for name in unlisted:
            del descriptions[name]
        if unlisted:
            descriptions["..."] = f"{len(unlisted):,} more numeric columns"
        width = max(map(len, descriptions))
        sizes = ", ".join(f"{len(rows):,} {split}" for split, rows in reversed(self.splits.items()))
        return [
            *self.reader.source.notes,
            "Columns:" if self.reader.source.has_names else "Columns (the file has no names):",
            *(f"  {name:{width}}  {description}" for name, description in descriptions.items()),
            f"Rows: {sizes}",
        ]

    def list_warnings(self) -> list[str]:
        lines = [
            f"Excluded column '{name}': {reason}"
            for name, reason in self.excluded.items()
            if reason != "by data.exclude"
        ]
        lines += self.warnings
        if self.summary_line_numbers:
            numbers = ", ".join(map(str, self.summary_line_numbers[:MAX_LISTED_ITEMS]))
            lines.append(
                f"Excluded rows of totals or averages: {len(self.summary_line_numbers):,} (line {numbers})"
            )
        if self.incomplete_row_count:
            counts = list(self.missing_counts.items())[:MAX_LISTED_ITEMS]
            listed = ", ".join(f"{name} {count:,}" for name, count in counts)
            lines.append(
                f"Excluded incomplete rows: {self.incomplete_row_count:,} (missing values: {listed})"
            )
        return lines


def check_row_count(path: str, row_count: int, incomplete_count: int) -> None:
    if incomplete_count and row_count - incomplete_count < MIN_ROWS:
        raise DataError(
            f"{path} has {row_count - incomplete_count} complete rows of {row_count}, and training requires "
            f"{MIN_ROWS}. Add rows, or remove columns with missing values by data.exclude=[a,b]."
        )
    if row_count < MIN_ROWS:
        raise DataError(f"{path} has {row_count} data rows, and training requires {MIN_ROWS}. Add rows.")


def load_stored_columns(reader: TableReader, schema: TableSchema) -> LoadedColumns:
    """Load the columns of `schema` from `reader`, in the schema's order."""
    matches = match_names(schema.names, reader.columns)
    if len(matches) < len(schema.names):
        raise DataChangedError(
            f"{reader.name} lacks the column '{next(n for n in schema.names if n not in matches)}'."
        )
    value_readers: dict[str, ReadValues | None] = {
        matches[column.name]: create_value_reader(reader, matches[column.name], column)
        for column in schema.columns
    }
    try:
        loaded = load_columns(reader, value_readers)
    except DataError as error:
        raise DataChangedError(str(error)) from error
    loaded.labels = {
        matches[c.name]: c.categories for c in schema.columns if isinstance(c, CategoricalColumn)
    }
    return loaded


def check_new_columns(
    reader: TableReader, schema: TableSchema, selection: ColumnOptions, is_paired: bool
) -> None:
    """Raise a `DataChangedError` if `reader` has a usable column that the run's file did not have."""
    excluded = expand_patterns(selection.exclude or [], reader.columns, reader.name)
    known = match_names([*schema.names, *schema.excluded, *excluded], reader.columns)
    if len(known) == len(reader.columns):
        return
    # Format 1 did not list its excluded columns, so only columns that inference keeps count as new.
    options = ColumnOptions(exclude=list(known.values()), min_category_count=selection.min_category_count)
    inference = SchemaInference(
        reader, replace(options, min_category_count=max(5, options.min_category_count)), is_paired
    )
    loaded = inference.load_candidates()
    loaded.drop_rows(loaded.find_summary_rows())
    inference.exclude_unusable(loaded)
    for name in inference.names:
        if schema.version > 1 or (name not in inference.date_formats and format1.is_usable(name, loaded)):
            raise DataChangedError(f"{reader.name} has the new column '{name}'.")
