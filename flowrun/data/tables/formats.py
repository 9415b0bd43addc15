"""Tables that store typed values: arrays, Parquet, JSON Lines, Excel and data frames."""

import csv
import io
import math
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from flowrun.core.errors import DataError, suggest_choice
from flowrun.data.tables import source
from flowrun.data.tables.delimited import open_text_stream
from flowrun.data.tables.source import TableChunk, TableSource, check_column_count, get_default_names


def create_chunk_iterator(
    read_rows: Callable[[int, int], pl.DataFrame], row_count: int, column_count: int
) -> Callable[[Counter[str]], Iterator[TableChunk]]:
    """Return `TableSource.iter_chunks` for a table whose rows `read_rows(start, count)` returns."""
    check_column_count(column_count)
    size = max(1, source.CHUNK_SIZE // (8 * column_count))

    def iter_chunks(skipped_lines: Counter[str]) -> Iterator[TableChunk]:
        for start in range(0, row_count, size):
            cells = read_rows(start, size)
            yield TableChunk(cells, pl.int_range(start + 1, start + 1 + len(cells), eager=True))

    return iter_chunks


def open_array_file(path: Path) -> TableSource:
    """Open a .npy file, or a .npz archive, in which each array gives columns that are named after it."""
    content = np.load(path, mmap_mode="r", allow_pickle=False)
    if isinstance(content, np.ndarray):
        return replace(open_arrays({"x": content}), holds_codes=True)
    with content:
        arrays = dict(content)
    return open_arrays({"x": next(iter(arrays.values()))} if len(arrays) == 1 else arrays)


def open_arrays(arrays: dict[str, np.ndarray]) -> TableSource:
    """Open the `arrays` that have as many rows as `x`, or as the largest. An integer `y` holds labels."""
    main_array = arrays.get("x", max(arrays.values(), key=np.size, default=np.empty(0)))
    if main_array.dtype.kind not in "biuf" or not main_array.ndim or not main_array.size:
        raise DataError(
            f"it has {main_array.dtype} of shape {main_array.shape}. Save numbers as (rows, columns)."
        )
    row_count = len(main_array)
    if "y" in arrays and arrays["y"].size == row_count:
        arrays = arrays | {"y": arrays["y"].ravel()}
    elif "y" in arrays and arrays["y"].shape[:1] != (row_count,):
        raise DataError(f"y has shape {arrays['y'].shape}, and the other arrays have {row_count:,} rows.")
    used = {key: array for key, array in arrays.items() if array.shape[:1] == (row_count,)}
    if list(used) == ["y", "x"]:
        used = {key: used[key] for key in "xy"}
    names = {
        key: [key] if array.ndim == 1 and key != "x" else get_default_names(math.prod(array.shape[1:]), key)
        for key, array in used.items()
    }
    has_labels = names.get("y") == ["y"] and used["y"].dtype.kind != "f"

    def read_rows(start: int, count: int) -> pl.DataFrame:
        parts = []
        for key, array in used.items():
            rows = array[start : start + count].reshape(-1, len(names[key]))
            if rows.dtype.kind in "biuf" and not (key == "y" and has_labels):
                rows = rows.astype(np.float32 if rows.dtype == np.float32 else np.float64)
            parts += [pl.Series(name, np.ascontiguousarray(rows[:, i])) for i, name in enumerate(names[key])]
        return pl.DataFrame(parts)

    unused = [f"{key} of shape {array.shape}" for key, array in arrays.items() if key not in used]
    return TableSource(
        create_chunk_iterator(read_rows, row_count, sum(map(len, names.values()))),
        has_names=not set(used) <= {"x", "y"},
        categorical_columns=("y",) if has_labels else (),
        warnings=(f"Skipped arrays without {row_count:,} rows: {', '.join(unused)}",) if unused else (),
    )


def open_lazy_frame(frame: pl.LazyFrame, has_names: bool = True) -> TableSource:
    schema = frame.collect_schema()
    row_count = frame.select(pl.len()).collect().item()
    return TableSource(
        create_chunk_iterator(
            lambda start, count: frame.slice(start, count).collect(), row_count, len(schema)
        ),
        has_names,
        categorical_columns=tuple(
            name for name, dtype in schema.items() if dtype in (pl.Categorical, pl.Enum)
        ),
    )


def open_parquet_file(path: Path) -> TableSource:
    return open_lazy_frame(pl.scan_parquet(path, glob=False))


def open_json_lines_file(path: Path) -> TableSource:
    with path.open("rb") as file:
        return open_lazy_frame(pl.read_ndjson(file, infer_schema_length=None).lazy())


def open_workbook(path: Path, sheet: str | None, has_header: bool | None) -> TableSource:
    """Open the worksheet called `sheet`, or the only one that has cells."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with CalamineWorkbook.from_path(path) as workbook:
            names = workbook.sheet_names
            if sheet is not None and sheet not in names:
                raise DataError(f"it has no sheet '{sheet}'. {suggest_choice(sheet, names)}")
            sheets = [workbook.get_sheet_by_name(name) for name in ([sheet] if sheet else names)]
    except CalamineError as error:
        raise DataError(f"it is not a valid workbook ({error}).") from error
    filled = [worksheet for worksheet in sheets if worksheet.height]
    if len(filled) > 1:
        raise DataError(
            f"it has the sheets {', '.join(s.name for s in filled)}. Choose one with data.sheet=."
        )
    # As text, a worksheet gets the same detection of titles and headers as a CSV file.
    text = io.StringIO()
    for worksheet in filled:
        rows = worksheet.to_python(skip_empty_area=False)
        csv.writer(text, lineterminator="\n").writerows(map(format_workbook_cell, row) for row in rows)
    content = text.getvalue()
    return replace(open_text_stream(lambda: io.StringIO(content), ",", has_header), separator=None)


def format_workbook_cell(cell: Any) -> str:
    if isinstance(cell, bool):
        return str(cell).lower()
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)
