"""The interface between the file formats and `TableReader`."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import polars as pl

from flowrun.core.errors import DataError
from flowrun.core.types import MAX_COLUMNS

CHUNK_SIZE = 2**22  # characters of text, or bytes of numbers


class TableChunk(NamedTuple):
    cells: pl.DataFrame
    line_numbers: pl.Series  # of each row in the file, counted from 1

    def find_filled_rows(self) -> pl.Series:
        """Return whether each row has any cell that is not null."""
        return self.cells.select(pl.any_horizontal(pl.all().is_not_null())).to_series()


@dataclass(frozen=True)
class TableSource:
    """An opened table. `iter_chunks` reads it from the start, and counts each line it skips by reason."""

    iter_chunks: Callable[[Counter[str]], Iterator[TableChunk]]
    has_names: bool
    separator: str | None = None  # None for a format that stores numbers as numbers
    categorical_columns: tuple[str, ...] = ()  # those that the format marks as categorical
    holds_codes: bool = False  # whether categories are stored as their indices, as in an array
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()


def get_default_names(count: int, prefix: str = "x") -> list[str]:
    return [f"{prefix}{index}" for index in range(count)]


def check_column_count(count: int) -> None:
    if not 0 < count <= MAX_COLUMNS:
        raise DataError(f"it has {count:,} columns, and the valid range is 1 to {MAX_COLUMNS:,}.")
