"""Writing of tables, one chunk at a time."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

import numpy as np
import polars as pl

from flowrun.core.files import open_atomic

TABLE_SUFFIXES = (".csv", ".tsv", ".parquet", ".npy")


def convert_to_text(cells: pl.Series) -> pl.Series:
    if cells.dtype.is_nested() or cells.dtype in (pl.Binary, pl.Duration, pl.Object):
        return pl.Series(
            cells.name, [None if cell is None else str(cell) for cell in cells.to_list()], pl.String
        )
    return cells.cast(pl.String)


def escape_formulas(cells: pl.Series) -> pl.Series:
    """Put an apostrophe before each text cell that a spreadsheet would run as a formula."""
    if cells.dtype.is_numeric():
        return cells
    cells = convert_to_text(cells)
    is_number = cells.str.contains(r"^\s*[-+][$€£¥]?[\d.,]*([eE][-+]?\d+)?\s*%?\s*$")
    is_formula = cells.str.contains(r"^\s*[-+=@]") & ~is_number
    return ("'" + cells).zip_with(is_formula.fill_null(False), cells)


def escape_header(names: list[str]) -> list[str]:
    """Escape the formulas in `names`, with further apostrophes where that would repeat a name."""
    header = []
    used = set(names)
    for name, escaped in zip(names, escape_formulas(pl.Series(names)), strict=True):
        while escaped != name and escaped in used:
            escaped = f"'{escaped}"
        used.add(escaped)
        header.append(escaped)
    return header


def format_csv(tables: Iterable[pl.DataFrame], separator: str = ",") -> Iterator[str]:
    """Yield the CSV text of each chunk in `tables`, with one header. NaN becomes an empty cell."""
    for index, table in enumerate(tables):
        columns = zip(table, escape_header(table.columns), strict=True)
        escaped = pl.DataFrame([escape_formulas(cells).alias(name) for cells, name in columns])
        yield escaped.fill_nan(None).write_csv(include_header=index == 0, separator=separator)


def write_array(file: IO[bytes], tables: Iterable[pl.DataFrame]) -> None:
    """Write `tables` as one .npy array. NumPy pads its header, so the row count can be updated."""
    row_count = 0
    for table in tables:
        rows = table.to_numpy(order="c")
        if row_count:
            file.write(rows.data)
        else:
            np.save(file, rows)
        row_count += len(rows)
    file.seek(0)
    header = np.lib.format.header_data_from_array_1_0(rows)
    np.lib.format.write_array_header_1_0(file, header | {"shape": (row_count, rows.shape[1])})


def write_parquet(file: IO[bytes], tables: Iterable[pl.DataFrame]) -> None:
    """Write through pyarrow, which reports a full disk as an `OSError`."""
    import pyarrow.parquet

    pyarrow.parquet.write_table(pl.concat(tables, how="vertical_relaxed").fill_nan(None).to_arrow(), file)


def write_table(path: Path, tables: Iterable[pl.DataFrame]) -> None:
    """Write the chunks of one table atomically, in the format that the suffix of `path` names."""
    suffix = path.suffix.lower()
    with open_atomic(path) as file:
        if suffix == ".npy":
            write_array(file, tables)
        elif suffix == ".parquet":
            write_parquet(file, tables)
        else:
            file.writelines(text.encode() for text in format_csv(tables, "\t" if suffix == ".tsv" else ","))
