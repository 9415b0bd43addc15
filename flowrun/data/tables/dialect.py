"""Detection of what a CSV parser must be told: the separator, and the position of the header."""

import csv
import io
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from flowrun.core.errors import DataError
from flowrun.data.tables.cells import MISSING_NUMBERS, is_number

SEPARATORS = "\t;|, "  # ordered by how rarely each occurs inside a cell
MIN_SAMPLE_ROWS = 40
MAX_SAMPLE_ROWS = 500
MAX_SAMPLE_CELLS = 10_000


@dataclass(frozen=True)
class CsvDialect:
    separator: str
    column_count: int
    header: list[str] | None
    preamble_line_count: int  # the lines above the first data row, including the header
    starts_with_number: bool = False  # whether the first column is numeric


class SampleRow(NamedTuple):
    line_number: int  # of the row's last line
    cells: list[str]
    numeric_indices: set[int]


def parse_sample(text: str, separator: str) -> list[SampleRow]:
    """Return the first non-empty rows of `text`."""
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    rows: list[SampleRow] = []
    for raw_cells in reader:
        cells = [cell.strip() for cell in raw_cells]
        if any(cells):
            numeric_indices = {index for index, cell in enumerate(cells) if is_number(cell)}
            rows.append(SampleRow(reader.line_num, cells, numeric_indices))
        if len(rows) >= min(MAX_SAMPLE_ROWS, max(MIN_SAMPLE_ROWS, MAX_SAMPLE_CELLS // max(1, len(cells)))):
            break
    return rows


def get_modal_width(rows: list[SampleRow]) -> int:
    """Return the most common cell count among the rows that have a number, or 0 if none has."""
    widths = Counter(len(row.cells) for row in rows if row.numeric_indices)
    return max(widths, key=lambda width: (widths[width], width), default=0)


def detect_separator(text: str) -> tuple[str, list[SampleRow]]:
    """Return the first separator that splits most rows equally and isolates numbers, and those rows."""
    for separator in SEPARATORS:
        if separator in text:
            rows = parse_sample(text, separator)
            width = get_modal_width(rows)
            body = rows[len(rows) // 2 :]
            if width > 1 and 2 * sum(len(row.cells) == width for row in body) >= len(body):
                return separator, rows
    return "\t", parse_sample(text, "\t")


def detect_dialect(text: str, separator: str | None, has_header: bool | None) -> CsvDialect:
    """Return the dialect of a file that starts with `text`. Arguments that are None are detected."""
    is_detected = separator is None
    separator, rows = (
        detect_separator(text) if separator is None else (separator, parse_sample(text, separator))
    )
    width = get_modal_width(rows)
    if not width:
        return detect_text_dialect(text, SEPARATORS[:-1] if is_detected else separator, has_header)

    body = rows[len(rows) // 2 :]
    votes = Counter(index for row in body for index in row.numeric_indices)
    numeric_columns = {index for index in votes if 2 * votes[index] >= max(votes.values())}

    def create_dialect(header: list[str] | None, preamble_line_count: int) -> CsvDialect:
        column_count = width if header is None else len(header)
        return CsvDialect(separator, column_count, header, preamble_line_count, 0 in numeric_columns)

    data_index = next(
        (i for i, row in enumerate(rows) if is_data_row(row, width, numeric_columns)), len(rows)
    )
    # The header has the most names above the data. Rows between the two have missing or invalid values.
    name_counts = [sum(map(bool, row.cells)) - len(row.numeric_indices) for row in rows[:data_index]]
    if name_counts:
        name_count = max(name_counts)
        header_index = name_counts.index(name_count)
        line_number, cells, _ = rows[header_index]
        if header_index + 1 < data_index and is_units_row(rows[header_index + 1], numeric_columns):
            line_number = rows[header_index + 1].line_number
        if name_count >= width // 2 + (width == 1 or bool(cells[0])) and len(cells) >= width - 1:
            if len(cells) == 1 and width == 2 and separator == "," and is_detected:
                raise DataError(
                    f"line {rows[data_index].line_number} may be one number with a comma, or two numbers. "
                    "Pass data.separator=tab for one, or data.separator=comma for two."
                )
            if has_header is not False and len(cells) >= width:
                return create_dialect(cells, line_number)
            if has_header is not False and name_count > 1 and separator != " ":
                return create_dialect(["", *cells], line_number)  # R writes no name above its row names

    if data_index and len(rows[data_index - 1].cells) == width and rows[data_index - 1].numeric_indices:
        data_index -= 1
        if has_header is None:
            raise DataError(
                f"line {rows[data_index].line_number} mixes names and numbers. "
                "Pass data.header=true if it is the header, or data.header=false if it is data."
            )
    first_row = rows[min(data_index, len(rows) - 1)]
    positions = [str(index) for index in range(width)]
    is_pandas_header = width > 1 and first_row.cells in (positions, ["", *positions[:-1]])
    if has_header or (has_header is None and is_pandas_header):
        return create_dialect(first_row.cells, first_row.line_number)
    if has_header is None and resembles_header(first_row, rows[data_index + 1 :]):
        raise DataError(
            f"line {first_row.line_number} may be a header of numbers, such as years. "
            "Pass data.header=true or data.header=false."
        )
    return create_dialect(None, first_row.line_number - 1)


def is_data_row(row: SampleRow, width: int, numeric_columns: set[int]) -> bool:
    """Return whether `row` has `width` cells, with numbers or missing values in the `numeric_columns`."""
    if len(row.cells) < width:
        return False
    filled = {
        index
        for index in numeric_columns
        if index < width and row.cells[index].lower() not in MISSING_NUMBERS
    }
    return bool(filled) and filled <= row.numeric_indices


def is_units_row(row: SampleRow, numeric_columns: set[int]) -> bool:
    """Return whether `row` has only units such as "mm" in the `numeric_columns`, and dashes."""
    is_comment = row.cells[0].startswith("#")
    return (
        not row.numeric_indices
        and not is_comment
        and all(
            cell in ("", "-") or (index in numeric_columns and cell.lower() not in MISSING_NUMBERS)
            for index, cell in enumerate(row.cells)
        )
    )


def parse_plain_numbers(row: SampleRow) -> dict[int, float]:
    return {
        i: float(row.cells[i])
        for i in sorted(row.numeric_indices)
        if row.cells[i].replace(".", "", 1).isdecimal()
    }


def is_axis(row: SampleRow) -> bool:
    """Return whether the numbers of `row` are strictly monotonic, as years or wavelengths are."""
    steps = [after - before for before, after in pairwise(parse_plain_numbers(row).values())]
    is_monotonic = all(step > 0 for step in steps) or all(step < 0 for step in steps)
    return is_monotonic and len(steps) + 1 == len(row.numeric_indices)


def resembles_header(first_row: SampleRow, rows: list[SampleRow]) -> bool:
    """Return whether the numbers in `first_row` are more plausible as column names than as a data row."""
    numbers = parse_plain_numbers(first_row)
    if not is_axis(first_row) or not rows:
        return False
    has_label = any(cell for index, cell in enumerate(first_row.cells) if index not in numbers)

    def has_only_integers(row: SampleRow) -> bool:
        return all(row.cells[index].removeprefix("-").isdecimal() for index in row.numeric_indices)

    def has_only_years(row: SampleRow) -> bool:
        return is_axis(row) and all(value in range(1800, 2101) for value in parse_plain_numbers(row).values())

    def is_evenly_spaced(row: SampleRow) -> bool:
        values = list(parse_plain_numbers(row).values())
        return (
            len(values) > 2
            and len({round(b - a, 9) for a, b in pairwise(values)} - {0}) == 1
            and is_axis(row)
        )

    tests = [is_evenly_spaced] if has_label or min(numbers.values()) > 99 else []
    if has_label or len(numbers) > 1:
        tests.append(has_only_years)
    if has_label and len(numbers) > 1:
        tests.append(has_only_integers)
    return any(test(first_row) and 20 * sum(map(test, rows)) < len(rows) for test in tests)


def detect_text_dialect(text: str, separators: str, has_header: bool | None) -> CsvDialect:
    """Return the dialect of a file without numbers, whose header is its first row of full width."""
    separator = next((candidate for candidate in separators if candidate in text), separators[0])
    rows = parse_sample(text, separator)
    if not rows:
        raise DataError("it has no rows.")
    widths = Counter(len(row.cells) for row in rows)
    width = max(widths, key=lambda width: (widths[width], width))
    first_row = next((row for row in rows if sum(map(bool, row.cells)) > width // 2), rows[0])
    if has_header is False:
        return CsvDialect(separator, len(first_row.cells), None, first_row.line_number - 1)
    return CsvDialect(separator, len(first_row.cells), first_row.cells, first_row.line_number)
