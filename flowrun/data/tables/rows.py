"""Conversions between tables and tensors of a run's columns, in which categories are indices."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import polars as pl
import torch
from torch import Tensor

from flowrun.core.errors import DataError, suggest_choice
from flowrun.data.tables.cells import TOTAL_WORDS
from flowrun.data.tables.columns import AnyColumn, CategoricalColumn
from flowrun.data.tables.date_parsing import DateReader
from flowrun.data.tables.loading import ReadValues
from flowrun.data.tables.reader import TableReader
from flowrun.data.tables.source import TableChunk


def read_numbers(reader: TableReader, name: str, chunk: TableChunk) -> np.ndarray:
    return reader.parse_numbers(chunk, name).to_numpy(writable=True)


def create_value_reader(
    reader: TableReader, name: str, column: AnyColumn, pool_unknown: bool = True
) -> ReadValues:
    """Return the function that reads the table's column `name` as the run's `column`."""
    if isinstance(column, CategoricalColumn):
        return lambda chunk: column.encode_categories(chunk.cells[name], reader.missing_labels, pool_unknown)
    if column.date_format is not None:
        return DateReader(reader, name, column.date_format).read_values
    return partial(read_numbers, reader, name)


class RowReader:
    """Reads the `columns` of a run from `reader`. `names` has the table's own name for each of them.

    With `pool_unknown`, an unknown label belongs to the category of rare labels, if there is one.
    """

    def __init__(
        self,
        reader: TableReader,
        columns: Sequence[AnyColumn],
        are_names_optional: bool = False,
        pool_unknown: bool = True,
    ) -> None:
        self.reader = reader
        self.columns = columns
        self.names = reader.match_columns([column.name for column in columns], are_names_optional)
        self.value_readers = [
            partial(read_numbers, reader, name)
            if reader.source.holds_codes
            else create_value_reader(reader, name, column, pool_unknown)
            for name, column in zip(self.names, columns, strict=True)
        ]

    def read_rows(self, chunk: TableChunk) -> Tensor:
        """Return the rows of `chunk`, with NaN for a missing value.

        An unknown category is infinite, and so is each value of a row that is empty or has totals.
        """
        rows = np.stack([read_values(chunk) for read_values in self.value_readers], axis=1)
        is_unused = self.find_total_rows(chunk)
        if chunk.cells.width > 1:
            is_unused |= ~chunk.find_filled_rows()
        rows[is_unused.to_numpy()] = np.inf
        return torch.from_numpy(rows)

    def find_total_rows(self, chunk: TableChunk) -> pl.Series:
        """Return whether each row starts with a word such as "Total" that is not one of the categories."""
        labels = chunk.cells.to_series()
        if labels.dtype != pl.String:
            return pl.repeat(False, len(labels), eager=True)
        categories = [category.lower() for column in self.columns for category in get_categories(column)]
        labels = labels.str.strip_chars(" :").str.to_lowercase().fill_null("")
        return labels.str.contains(f"^({TOTAL_WORDS})$") & ~labels.is_in(categories)

    def read_all(self) -> Tensor:
        return torch.cat([self.read_rows(chunk) for chunk in self.reader.iter_chunks()])

    def read_valid(self) -> Tensor:
        """Return all non-empty rows. None may have an unknown category, or an unexpected missing value."""
        may_be_missing = torch.tensor([column.has_missing for column in self.columns])
        keeps_empty_rows = may_be_missing.all() and len(self.reader.columns) == 1
        parts = []
        for chunk in self.reader.iter_chunks() if keeps_empty_rows else self.reader.iter_filled_chunks():
            is_total = self.find_total_rows(chunk)
            self.reader.skipped_lines["with totals"] += int(is_total.sum())
            chunk = TableChunk(chunk.cells.filter(~is_total), chunk.line_numbers.filter(~is_total))
            rows = self.read_rows(chunk)
            for row, index in (rows.isinf() | (rows.isnan() & ~may_be_missing)).nonzero()[:1].tolist():
                cell = chunk.cells[row, self.names[index]]
                cell = "" if cell is None else str(cell)
                categories = get_categories(self.columns[index])
                hint = suggest_choice(cell, categories) if categories else "Fill it in, or remove the row."
                raise DataError(
                    f"{self.reader.name}, line {chunk.line_numbers[row]}: "
                    f"'{self.names[index]}' cannot be {cell!r}. {hint}"
                )
            parts.append(rows)
        if not parts:
            raise DataError(f"{self.reader.name} has no data rows.")
        return torch.cat(parts)


def get_categories(column: AnyColumn) -> list[str]:
    return column.categories if isinstance(column, CategoricalColumn) else []


def convert_rows_to_table(x: Tensor, columns: Sequence[AnyColumn], suffix: str) -> pl.DataFrame:
    """Return rows `x` as a table for a file with `suffix`, or for a data frame if that is empty."""
    rows = x.masked_fill(x.isinf(), torch.nan).numpy()
    table = pl.DataFrame(rows, schema=[column.name for column in columns], orient="row")
    if suffix == ".npy":
        return table
    converted = []
    for column, values in zip(columns, table.fill_nan(None), strict=True):
        if not suffix or (suffix == ".parquet" and not isinstance(column, CategoricalColumn)):
            cells = column.convert_to_frame_type(values)
        else:
            cells = column.format_values(values)
        if column.missing_text and suffix in (".csv", ".tsv"):
            cells = cells.cast(pl.String).fill_null(column.missing_text)
        converted.append(cells)
    return pl.DataFrame(converted)
