"""Loading of a table's columns into one array, under a new schema or under a run's stored one."""

import mmap
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl

from flowrun.data.tables.cells import SUMMARY_PATTERN
from flowrun.data.tables.reader import TableReader
from flowrun.data.tables.source import TableChunk
from flowrun.data.tables.summary_rows import find_summary_rows

MAX_DISTINCT_LABELS = 50_000

ReadValues = Callable[[TableChunk], np.ndarray]


@dataclass
class LoadedColumns:
    """Whole columns by name, with NaN for a missing value. A text column holds indices into its `labels`.

    The `values` are views of the rows of `matrix`, in order, so that the table is in memory only once.
    """

    matrix: np.ndarray
    values: dict[str, np.ndarray]
    dtypes: dict[str, np.dtype]  # the precision that each column requires
    labels: dict[str, list[str]]
    line_numbers: np.ndarray
    summary_labels: dict[int, str]  # the rows that have a cell such as "Total"
    overflowed: list[str]  # text columns that were not read to the end, for too many distinct values
    missing_texts: dict[str, str]  # how each column spells a missing value

    def find_summary_rows(self) -> list[int]:
        numeric_columns = [values for name, values in self.values.items() if name not in self.labels]
        return find_summary_rows(numeric_columns, self.summary_labels, len(self.line_numbers))

    def drop_rows(self, indices: list[int]) -> None:
        if indices:
            self.line_numbers = np.delete(self.line_numbers, indices)
            for name, values in self.values.items():
                self.values[name] = values[: len(self.line_numbers)]
                self.values[name][:] = np.delete(values, indices)

    def replace_columns(self, other: "LoadedColumns") -> None:
        """Take over the columns of `other`, which has read the same rows as labels."""
        for name, values in other.values.items():
            self.values[name][:] = values
        self.dtypes |= other.dtypes
        self.labels |= other.labels
        self.overflowed += other.overflowed

    def count_missing_values(self) -> dict[str, int]:
        counts = {name: int(np.isnan(values).sum()) for name, values in self.values.items()}
        return {name: count for name, count in counts.items() if count}

    def find_complete_rows(self) -> np.ndarray:
        is_complete = np.ones(len(self.line_numbers), bool)
        for values in self.values.values():
            is_complete &= np.isfinite(values)
        return np.flatnonzero(is_complete)

    def reorder_rows(self, order: np.ndarray) -> np.ndarray:
        """Keep the rows in `order`, and return the `values` as an array of shape (columns, rows)."""
        matrix = self.matrix[: len(self.values), : len(order)]
        for row, values in zip(matrix, self.values.values(), strict=True):
            row[:] = values[order]
            row[np.isnan(row)] = np.nan  # a hash covers the bits of a NaN
        matrix = matrix.astype(np.result_type(*(self.dtypes[name] for name in self.values)), copy=False)
        self.values = dict(zip(self.values, matrix, strict=True))
        return matrix


def load_columns(reader: TableReader, value_readers: dict[str, ReadValues | None]) -> LoadedColumns:
    """Read each column through its function in `value_readers`, or as new labels if that is None."""
    indices: dict[str, dict[str, int]] = {name: {} for name in value_readers if value_readers[name] is None}
    dtypes = dict.fromkeys(value_readers, np.dtype(np.float32))
    label_columns = [
        name for name in reader.columns if name == reader.columns[0] or not reader.is_numeric(name)
    ]
    label_columns = [name for name in label_columns if reader.head[name].dtype == pl.String]
    summary_labels = {}
    missing_texts = {}
    blocks = []
    line_numbers = [np.empty(0, np.uint32)]
    row_count = 0
    for chunk in reader.iter_filled_chunks():
        for name in label_columns:
            cells = chunk.cells[name]
            for index in cells.str.contains(SUMMARY_PATTERN).arg_true():
                summary_labels[row_count + index] = cells[index].strip()
        columns = []
        for name, read_values in value_readers.items():
            values = (
                read_values(chunk)
                if read_values
                else encode_new_labels(reader, chunk.cells[name], indices[name])
            )
            if name not in missing_texts and np.isnan(values).any():
                missing_texts[name] = reader.find_missing_text(chunk.cells[name].filter(np.isnan(values)))
            dtypes[name] = np.result_type(dtypes[name], values)
            columns.append(values)
        blocks.append(
            allocate_pages((len(columns), len(chunk.cells)), np.result_type(np.float32, *dtypes.values()))
        )
        for row, values in zip(blocks[-1], columns, strict=True):
            row[:] = values
        line_numbers.append(chunk.line_numbers.to_numpy().astype(np.uint32))
        row_count += len(chunk.cells)

    matrix = allocate_pages((len(dtypes), row_count), np.result_type(np.float32, *dtypes.values()))
    while blocks:
        block = blocks.pop()
        matrix[:, row_count - block.shape[1] : row_count] = block
        row_count -= block.shape[1]
    return LoadedColumns(
        matrix,
        dict(zip(value_readers, matrix, strict=True)),
        dtypes,
        {name: list(label_indices) for name, label_indices in indices.items()},
        np.concatenate(line_numbers),
        summary_labels,
        [name for name in indices if len(indices[name]) > MAX_DISTINCT_LABELS],
        missing_texts,
    )


def allocate_pages(shape: tuple[int, int], dtype: np.dtype) -> np.ndarray:
    """Return an array whose memory returns to the system when it is freed, unlike that of `malloc`."""
    count = shape[0] * shape[1]
    pages = mmap.mmap(-1, max(1, count * dtype.itemsize), access=mmap.ACCESS_COPY)
    return np.frombuffer(pages, dtype, count).reshape(shape)


def encode_new_labels(reader: TableReader, cells: pl.Series, indices: dict[str, int]) -> np.ndarray:
    """Return the index of each label in `cells` as float32, after adding the new ones to `indices`."""
    if len(indices) > MAX_DISTINCT_LABELS:
        return np.zeros(len(cells), np.float32)
    labels = reader.parse_labels(cells)
    distinct = labels.drop_nulls().unique(maintain_order=True)
    codes = [indices.setdefault(label, len(indices)) for label in distinct]
    encoded = labels.replace_strict(distinct, codes, default=None, return_dtype=pl.Float32)
    return encoded.cast(pl.Float32).to_numpy()
