"""`TableReader`: a file or a data frame, read in chunks, with its cells parsed as numbers or as labels."""

import csv
import re
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from gzip import BadGzipFile
from pathlib import Path
from typing import Any, Literal, Self
from zipfile import BadZipFile

import numpy as np
import polars as pl

from flowrun.core.errors import DataError
from flowrun.core.table_writer import convert_to_text
from flowrun.core.types import OptionGroup
from flowrun.data.tables import cells as spellings
from flowrun.data.tables import delimited, formats
from flowrun.data.tables.frames import convert_to_polars
from flowrun.data.tables.matching import expand_patterns, find_columns, match_names
from flowrun.data.tables.schema import NumberFormat
from flowrun.data.tables.source import TableChunk, TableSource, get_default_names

SEPARATORS = {"comma": ",", "semicolon": ";", "tab": "\t", "pipe": "|", "space": " "}
DECIMAL_MARKS = {"point": ".", "comma": ","}
MAX_FILE_BYTES = 16 * 2**30
HEAD_ROW_COUNT = 10_000  # the rows from which the type of a column is detected
FORMAT_LIST = "CSV (also .gz), Excel, Parquet, JSON Lines, .npy or .npz"
PARSER_ERRORS = (
    ValueError,
    LookupError,
    EOFError,
    BadZipFile,
    BadGzipFile,
    zlib.error,
    csv.Error,
    pl.exceptions.PolarsError,
)


@dataclass(frozen=True)
class ReadOptions(OptionGroup):
    """How to read a file. conf/data/table.yaml describes each option. None means detect."""

    separator: Literal["comma", "semicolon", "tab", "pipe", "space"] | None = None
    decimal: Literal["point", "comma"] | None = None
    header: bool | None = None
    encoding: str | None = None
    missing: list[str | float] | None = None
    sheet: str | None = None
    day_first: bool | None = None


@contextmanager
def translate_parser_errors(name: str) -> Iterator[None]:
    try:
        yield
    except PARSER_ERRORS as error:
        reason = (str(error).splitlines() or ["it is truncated."])[0]
        raise DataError(f"Cannot read {name}: {reason}") from error


def open_source(path: Path, options: ReadOptions, inherited: NumberFormat) -> TableSource:
    """Open `path` in the format that its suffix names. Any unknown suffix means delimited text."""
    suffixes = "".join(path.suffixes[-2:]).lower()
    if suffixes.endswith((".npy", ".npz")):
        return formats.open_array_file(path)
    if suffixes.endswith((".parquet", ".pq")):
        return formats.open_parquet_file(path)
    if suffixes.removesuffix(".gz").endswith((".jsonl", ".ndjson")):
        return formats.open_json_lines_file(path)
    if suffixes.endswith((".xlsx", ".xlsm", ".xls", ".ods")):
        return formats.open_workbook(path, options.sheet, options.header)
    separator = SEPARATORS.get(options.separator or "")
    return delimited.open_text_file(path, separator, options.header, options.encoding, inherited.encoding)


class TableReader:
    """Reads `source` in chunks. `name` identifies the table in messages.

    `inherited` is the format of a run's training file, which decides what this table leaves ambiguous.
    `skipped_lines` counts, by reason, the lines that the latest pass did not yield as rows.
    """

    def __init__(self, source: TableSource, name: str, options: ReadOptions, inherited: NumberFormat) -> None:
        self.source = source
        self.name = name
        self.options = options
        self.inherited = inherited
        missing = inherited.missing if options.missing is None else options.missing
        self.missing_values = (
            None if missing is None else [str(value).removesuffix(".0") for value in missing]
        )
        self.skipped_lines = Counter[str]()
        head_chunks = []
        for chunk in self.iter_chunks():
            head_chunks.append(chunk.cells)
            if chunk.find_filled_rows().any():
                break
        if not head_chunks:
            raise DataError(f"{name} has no data rows.")
        self.head = head_chunks[-1].head(HEAD_ROW_COUNT)
        self.columns = self.head.columns

    @classmethod
    def from_file(
        cls, path: Path, options: ReadOptions | None = None, inherited: NumberFormat | None = None
    ) -> Self:
        options = options or ReadOptions()
        inherited = inherited or NumberFormat()
        if not path.is_file():
            reason = "is a directory" if path.is_dir() else "does not exist"
            raise DataError(f"{path} {reason}. Give the path of a table: {FORMAT_LIST}.")
        size = path.stat().st_size
        if not 0 < size <= MAX_FILE_BYTES:
            raise DataError(f"{path} is {'larger than the limit of 16 GiB' if size else 'empty'}.")
        with translate_parser_errors(str(path)):
            source = open_source(path, options, inherited)
        return cls(source, str(path), options, inherited)

    @classmethod
    def from_frame(cls, frame: Any, inherited: NumberFormat) -> Self:
        """Open a data frame, or a mapping from column names to values."""
        table, has_names = convert_to_polars(frame)
        with translate_parser_errors("the data frame"):
            source = formats.open_lazy_frame(table.lazy(), has_names)
        return cls(source, "The data frame", ReadOptions(), inherited)

    def iter_chunks(self) -> Iterator[TableChunk]:
        self.skipped_lines.clear()
        with translate_parser_errors(self.name):
            yield from (chunk for chunk in self.source.iter_chunks(self.skipped_lines) if len(chunk.cells))

    def iter_filled_chunks(self) -> Iterator[TableChunk]:
        """Yield the chunks without their empty rows, which count as skipped lines."""
        for chunk in self.iter_chunks():
            is_filled = chunk.find_filled_rows()
            self.skipped_lines["empty"] += len(is_filled) - int(is_filled.sum())
            if is_filled.any():
                yield TableChunk(chunk.cells.filter(is_filled), chunk.line_numbers.filter(is_filled))

    def list_warnings(self) -> list[str]:
        """Return one line for each part of the file that the latest pass did not read as rows."""
        counts = ", ".join(f"{count:,} {reason}" for reason, count in self.skipped_lines.items() if count)
        return [*self.source.warnings, *([f"Skipped lines: {counts}"] if counts else [])]

    def find_columns(self, names: Sequence[str]) -> list[str]:
        """Return this table's spelling of each of `names`."""
        return find_columns(names, self.columns, self.name)

    def select_columns(self, patterns: Sequence[str]) -> list[str]:
        """Return the columns that an option lists, by their names or by glob `patterns`."""
        return self.find_columns(expand_patterns(patterns, self.columns, self.name))

    def match_columns(self, names: list[str], are_names_optional: bool = False) -> list[str]:
        """Return the column that supplies each of a run's `names`.

        Columns match by name. They match by position if the table or the run has no names, or if
        `are_names_optional` and the table has none of them.
        """
        matches = match_names(names, self.columns)
        if self.source.has_names:
            are_names_optional = are_names_optional or names == get_default_names(len(names))
            if matches or not are_names_optional:
                return self.find_columns(names)
        elif len(matches) == len(names) < len(self.columns):
            return self.find_columns(names)
        columns = [name for name in self.columns if name != "log_prob"]
        if len(columns) != len(names):
            columns = [name for name in columns if self.is_numeric(name) and not self.is_index(name)]
        if len(columns) != len(names):
            raise DataError(
                f"{self.name} has {len(columns)} numeric columns, and the run requires {len(names)}: "
                f"{', '.join(names)}."
            )
        return columns

    def is_index(self, column: str) -> bool:
        """Return whether `column` is the row index that pandas or R writes along with a data frame."""
        if re.fullmatch(r"__index_level_\d+__", column):
            return True
        cells = self.head[column]
        is_unnamed = re.fullmatch(r"column 1|Unnamed: 0(\.\d+)?|index|level_0", column) is not None
        return (
            is_unnamed
            and cells.cast(pl.Int64, strict=False).drop_nulls().n_unique() == cells.count() > 0
            and not cells.dtype.is_float()
        )

    @cached_property
    def plain_number_counts(self) -> dict[str, int]:
        """For each text column, how many cells at its head are finite numbers without normalization."""
        counts = self.head.select(pl.col(pl.String).cast(pl.Float64, strict=False).is_finite().sum())
        return {column.name: column.item() for column in counts}

    def is_numeric(self, column: str) -> bool:
        """Return whether most values of `column` are numbers."""
        cells = self.head[column]
        if cells.dtype != pl.String:
            return cells.dtype.is_numeric() or cells.dtype == pl.Null
        if 2 * self.plain_number_counts[column] >= cells.count():
            return True
        text = spellings.normalize_numbers(cells).drop_nulls()
        is_number = text.str.contains("|".join(spellings.NUMBER_PATTERNS.values()))
        return 2 * is_number.sum() >= len(text)

    def parse_numbers(self, chunk: TableChunk, column: str) -> pl.Series:
        """Return `column` of `chunk` as floats, with null or NaN for a missing value."""
        cells = chunk.cells[column]
        if cells.dtype.is_numeric() or cells.dtype in (pl.Boolean, pl.Null):
            values = cells if cells.dtype == pl.Float32 else cells.cast(pl.Float64)
            present = values
        else:
            present = convert_to_text(cells)
            if self.missing_values:
                present = spellings.set_null(present, present.str.strip_chars().is_in(self.missing_values))
            values = present.cast(pl.Float64, strict=False)
            if self.decimal_mark == "," or values.null_count() > present.null_count():
                present = spellings.normalize_numbers(present)
                values = spellings.convert_to_plain_numbers(present, self.decimal_mark).cast(pl.Float64)
                if column == self.columns[0]:  # it may hold the label of a row of totals
                    present = spellings.set_null(present, present.str.contains(spellings.SUMMARY_PATTERN))
        if values.null_count() > present.null_count() or np.isinf(values.to_numpy()).any():
            row = ((values.is_null() & present.is_not_null()) | values.is_infinite()).arg_true()[0]
            raise DataError(
                f"{self.name}, line {chunk.line_numbers[row]}: "
                f"'{str(cells[row])[:80]}' in column '{column}' is "
                "not a finite number. Correct it, or declare it as a missing value with data.missing=[...]."
            )
        if not self.missing_values:
            return values
        missing_numbers = pl.Series(self.missing_values).cast(values.dtype, strict=False).drop_nulls()
        return spellings.set_null(values, values.is_in(missing_numbers.to_list()))

    def parse_labels(self, cells: pl.Series) -> pl.Series:
        """Return `cells` as stripped text, with null for a missing value."""
        labels = spellings.strip_labels(cells)
        return spellings.set_null(labels, labels.str.to_lowercase().is_in(self.missing_labels))

    @cached_property
    def missing_labels(self) -> list[str]:
        """The tokens for a missing label, in lower case."""
        if self.missing_values is None:
            return spellings.MISSING_LABELS
        return ["", *(value.lower() for value in self.missing_values)]

    def find_missing_text(self, cells: pl.Series) -> str:
        """Return the most common spelling among the missing `cells` of a delimited file."""
        if self.source.separator is None:
            return ""
        text = cells.str.strip_chars().fill_null("")
        is_token = text.str.to_lowercase().is_in([*spellings.MISSING_NUMBERS, *self.missing_labels])
        return next(iter(text.filter(is_token).mode().sort()), "")

    @cached_property
    def numeric_text(self) -> pl.Series:
        """The cells at the head of all numeric columns that are stored as text."""
        columns = (cells for cells in self.head if cells.dtype == pl.String and self.is_numeric(cells.name))
        return pl.concat([pl.Series(dtype=pl.String), *columns])

    @cached_property
    def decimal_mark(self) -> str:
        """The decimal mark: the option, else the one that some cell requires, else the training file's."""
        if self.options.decimal:
            return DECIMAL_MARKS[self.options.decimal]
        separator = self.source.separator
        inherited_mark = self.inherited.decimal_mark if separator is not None else None
        may_use_comma = separator == ";" or inherited_mark == ","
        plain_count = sum(count for name, count in self.plain_number_counts.items() if self.is_numeric(name))
        if not may_use_comma and plain_count == self.numeric_text.count():
            return "."
        text = spellings.normalize_numbers(self.numeric_text)
        fits_point = text.str.contains(spellings.NUMBER_PATTERNS["."])
        fits_comma = text.str.contains(spellings.NUMBER_PATTERNS[","])
        point_votes = (fits_point & ~fits_comma).sum()
        comma_votes = (fits_comma & ~fits_point).sum()
        if point_votes or comma_votes:
            return "." if point_votes >= comma_votes else ","
        ambiguous = text.filter(fits_point & text.str.contains("[.,]" if may_use_comma else ","))
        has_same_separator = len(self.columns) == 1 or self.inherited.separator in (None, separator)
        if inherited_mark and has_same_separator:
            return inherited_mark
        if len(ambiguous):
            raise DataError(
                f"{self.name}: '{ambiguous[0]}' may have a decimal mark or a thousands separator. "
                "Pass data.decimal=point or data.decimal=comma."
            )
        return "."

    def get_number_format(self) -> NumberFormat:
        """Return what later inputs of a run that was trained on this table inherit."""
        is_known = self.options.decimal or self.numeric_text.str.contains("[.,]").any()
        decimal_mark = self.decimal_mark if is_known else None
        return NumberFormat(decimal_mark, self.source.separator)
