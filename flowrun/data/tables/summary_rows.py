"""Detection of the rows of totals and averages that spreadsheets add to a table."""

import re
from collections import Counter

import numpy as np

from flowrun.data.tables.cells import MEAN_WORDS, TOTAL_WORDS

MAX_UNLABELED_ROWS = 3


def matches_most_columns(row: np.ndarray, expected: np.ndarray) -> bool:
    """Return whether most of the present numbers in `row` equal the nonzero numbers in `expected`."""
    is_equal = np.isclose(row, expected, rtol=1e-4, atol=0) & (expected != 0)
    return bool(2 * is_equal.sum() > np.count_nonzero(~np.isnan(row)))


def is_total(columns: list[np.ndarray], index: int, *, start: int, end: int) -> bool:
    """Return whether row `index` is the sum of the rows from `start` up to `end`."""
    row = np.array([column[index] for column in columns], float)
    sums = np.array([np.nansum(column[start:end], dtype=float) for column in columns])
    return end - start > 1 and matches_most_columns(row, sums)


def is_mean(columns: list[np.ndarray], index: int, *, end: int) -> bool:
    """Return whether row `index` is the mean of the first `end` rows, in at least three varying columns."""
    match_count = 0
    for column in columns:
        values = column[:end][~np.isnan(column[:end])]
        if len(values) and values.std() > 0 and not np.isnan(column[index]):
            if not abs(column[index] - values.mean(dtype=float)) < 2e-3 * values.std():
                return False
            match_count += 1
    return match_count > 2 or (match_count == 2 and any(column[index] % 1 for column in columns))


def find_summary_rows(columns: list[np.ndarray], labels: dict[int, str], row_count: int) -> list[int]:
    """Return the indices of the summary rows of a table with the numeric `columns`.

    `labels` has the rows with a cell such as "Total" or "Average". Such a word may also be a category or a
    name, so the row must be unique and at an edge of the table, or must sum the rows above it.
    """
    label_counts = Counter(labels.values())
    aggregate_pattern = rf"(?i)\b({TOTAL_WORDS}|{MEAN_WORDS})\b"
    summary_rows = set()
    start = 0
    for index, label in sorted(labels.items()):
        if (
            re.search(rf"(?i)\b({TOTAL_WORDS})\b", label)
            and index - start < 100_000
            and is_total(columns, index, start=start, end=index)
        ):
            summary_rows.add(index)
            start = index + 1

    end = row_count
    while end and (end - 1 in summary_rows or label_counts[labels.get(end - 1, "")] == 1):
        end -= 1
    if any(re.search(aggregate_pattern, labels[index]) for index in range(end, row_count)):
        summary_rows.update(range(end, row_count))
    else:
        end = row_count
    if label_counts[labels.get(0, "")] == 1 and re.search(aggregate_pattern, labels[0]):
        summary_rows.add(0)

    for data_end in range(max(2, end - MAX_UNLABELED_ROWS), end):
        if columns and all(
            is_total(columns, index, start=0, end=data_end) or is_mean(columns, index, end=data_end)
            for index in range(data_end, end)
        ):
            summary_rows.update(range(data_end, end))
            break
    return sorted(summary_rows)
