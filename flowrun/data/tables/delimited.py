"""Delimited text, parsed in blocks by pyarrow. Every cell is read as text."""

import csv
import gzip
import re
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import IO, Any, cast

import polars as pl
import pyarrow
import pyarrow.csv
from bs4.dammit import UnicodeDammit

from flowrun.core.errors import DataError
from flowrun.data.tables import source
from flowrun.data.tables.cells import MISSING_NUMBERS, SUMMARY_PATTERN, is_number
from flowrun.data.tables.dialect import CsvDialect, detect_dialect
from flowrun.data.tables.source import TableChunk, TableSource, check_column_count, get_default_names

ENCODING_SAMPLE_BYTES = 2**24
MAX_CELL_LENGTH = 131_072  # the limit of the csv module, which detects the dialect
MAX_ROW_LENGTH = 2**24
END_MARKER = "\x1e"


def open_text_file(
    path: Path,
    separator: str | None,
    has_header: bool | None,
    encoding: str | None,
    legacy_encoding: str | None,
) -> TableSource:
    """Open a plain or gzipped file. Without `encoding`, UTF-8 and then `legacy_encoding` are tried."""
    open_file: Any = gzip.open if path.suffix.lower() == ".gz" else open
    if encoding is None:
        with open_file(path, "rb") as file:
            sample = file.read(ENCODING_SAMPLE_BYTES) + file.readline(MAX_ROW_LENGTH)
        candidates = ["utf-8", legacy_encoding or "windows-1252"]
        encoding = UnicodeDammit(sample, user_encodings=candidates).original_encoding or "utf-8"
    notes = () if encoding.lower() in ("utf-8", "ascii") else (f"Encoding: {encoding}",)
    open_stream = partial(open_file, path, "rt", encoding=encoding, errors="surrogateescape")
    return open_text_stream(open_stream, separator, has_header, notes)


def open_text_stream(
    open_stream: Callable[[], IO[str]],
    separator: str | None,
    has_header: bool | None,
    notes: tuple[str, ...] = (),
) -> TableSource:
    with open_stream() as stream:
        sample = read_lines(stream, max(source.CHUNK_SIZE // 4, 2**12), first_line_number=1)
    if "\0" in sample:
        raise DataError("it is not text. Save the table as CSV, Excel (.xlsx), Parquet or .npy.")
    dialect = detect_dialect(sample.removeprefix("\ufeff"), separator, has_header)
    check_column_count(dialect.column_count)
    header = dialect.header or get_default_names(dialect.column_count)
    names = [name or f"column {position}" for position, name in enumerate(header, start=1)]
    ((most_common_name, count),) = Counter(names).most_common(1)
    if count > 1:
        raise DataError(f"{count} columns are named '{most_common_name}'. Rename them.")

    def iter_chunks(skipped_lines: Counter[str]) -> Iterator[TableChunk]:
        kept_names = None
        with open_stream() as stream:
            for _ in range(dialect.preamble_line_count):
                stream.readline()
            skipped_lines["above the table"] += dialect.preamble_line_count - (dialect.header is not None)
            for chunk in iter_blocks(stream, dialect, skipped_lines):
                chunk.cells.columns = names
                if kept_names is None:  # a trailing separator makes a column with no name and no values
                    kept_names = [
                        n for n, title in zip(names, header, strict=True) if title or chunk.cells[n].count()
                    ]
                yield TableChunk(chunk.cells[kept_names], chunk.line_numbers)

    return TableSource(iter_chunks, dialect.header is not None, dialect.separator, notes=notes)


def read_lines(stream: IO[str], length: int, first_line_number: int) -> str:
    """Read at least `length` characters of `stream`, up to the end of a line."""
    text = stream.read(length)
    line_end = stream.readline(MAX_ROW_LENGTH)
    text += line_end
    if len(line_end) == MAX_ROW_LENGTH:
        line_number = first_line_number + text.count("\n")
        raise DataError(f"line {line_number} is longer than the limit of {MAX_ROW_LENGTH:,} characters.")
    undecoded = None if text.isascii() else re.search("[\udc80-\udcff]", text)
    if undecoded:
        line_number = first_line_number + text.count("\n", 0, undecoded.start())
        raise DataError(
            f"line {line_number} has the byte 0x{ord(undecoded[0]) - 0xDC00:02X}, which is not valid in "
            f"{cast(Any, stream).encoding}. Save the file as UTF-8, "
            "or pass its real encoding as data.encoding=."
        )
    return text


def iter_blocks(stream: IO[str], dialect: CsvDialect, skipped_lines: Counter[str]) -> Iterator[TableChunk]:
    """Yield the data rows of `stream`. Empty rows are kept, except at the end of the file."""
    line_number = dialect.preamble_line_count + 1
    pending_empty_rows: list[TableChunk] = []
    text = ""
    while addition := read_lines(stream, max(source.CHUNK_SIZE, len(text)), line_number + text.count("\n")):
        text += addition.removeprefix("\ufeff").rstrip("\x1a")
        text += "" if text.endswith("\n") else "\n"
        chunk = parse_block(text, dialect, line_number)
        if chunk is None:  # the block ends inside a quoted cell
            if len(text) > MAX_ROW_LENGTH:
                break
            continue
        chunk = drop_non_data_lines(chunk, text, dialect, line_number, skipped_lines)
        line_number += text.count("\n")
        text = ""
        filled_indices = chunk.find_filled_rows().arg_true()
        end = filled_indices[-1] + 1 if len(filled_indices) else 0
        if end:
            if pending_empty_rows:
                yield TableChunk(*(pl.concat(parts) for parts in zip(*pending_empty_rows, strict=True)))
                pending_empty_rows = []
            yield TableChunk(chunk.cells[:end], chunk.line_numbers[:end])
        if end < len(chunk.cells):
            pending_empty_rows.append(TableChunk(chunk.cells[end:], chunk.line_numbers[end:]))
    if text:
        opening = list(re.finditer(rf'(?:^|[\n{dialect.separator}])(")', text))[-1].start(1)
        raise DataError(
            f"the quote that opens on line {line_number + text.count(chr(10), 0, opening)} is never closed."
        )
    skipped_lines["empty"] += sum(len(chunk.cells) for chunk in pending_empty_rows)


def parse_block(text: str, dialect: CsvDialect, first_line_number: int) -> TableChunk | None:
    """Parse whole lines into one row for each record. Return None if `text` ends inside a quoted cell."""
    names = get_default_names(dialect.column_count)
    ragged_rows: dict[int, str] = {}

    def collect_ragged_row(row: Any) -> str:
        ragged_rows[row.number - 1] = row.text
        return "skip"

    end_row = dialect.separator * dialect.column_count + END_MARKER
    content = (text + end_row + "\n").encode()
    table = pyarrow.csv.read_csv(
        pyarrow.BufferReader(content),
        pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(content) + 1),
        pyarrow.csv.ParseOptions(
            delimiter=dialect.separator,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=collect_ragged_row,
        ),
        pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(names, pyarrow.string()),
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        ),
    )
    if not ragged_rows or ragged_rows.popitem()[1] != end_row:
        return None
    cells = pl.DataFrame(table)
    if ragged_rows:
        cells = insert_ragged_rows(cells, ragged_rows, dialect)
    if " " in text and dialect.separator + " " in text:  # one character is found much faster than two
        cells = cells.select(pl.all().str.strip_chars_start(" ").str.replace(r'(?s)^"(.*)"$', "$1"))

    line_numbers = pl.int_range(first_line_number, first_line_number + len(cells), eager=True)
    if text.count("\n") > len(cells):
        line_breaks = cells.select(pl.sum_horizontal(pl.all().str.count_matches("\n"))).to_series()
        line_numbers += line_breaks.cum_sum() - line_breaks
        check_multiline_cells(cells.filter(line_breaks > 1), line_numbers.filter(line_breaks > 1), dialect)
    if len(text) > MAX_CELL_LENGTH:
        lengths = cells.select(pl.max_horizontal(pl.all().str.len_bytes())).to_series()
        for line_number in line_numbers.filter(lengths > MAX_CELL_LENGTH):
            raise DataError(
                f"line {line_number} has a cell longer than the limit of {MAX_CELL_LENGTH:,} bytes."
            )
    for index, row_text in ragged_rows.items():
        if not row_text.startswith("#") and any(split_row(row_text, dialect)[dialect.column_count :]):
            raise DataError(
                f"line {line_numbers[index]} has more than {dialect.column_count} cells. "
                "Correct or remove it."
            )
    return TableChunk(cells, line_numbers)


def split_row(text: str, dialect: CsvDialect) -> list[str]:
    return [
        cell.strip()
        for cell in next(csv.reader([text.strip(" ")], delimiter=dialect.separator, skipinitialspace=True))
    ]


def insert_ragged_rows(cells: pl.DataFrame, ragged_rows: dict[int, str], dialect: CsvDialect) -> pl.DataFrame:
    """Insert the rows that pyarrow cannot represent, by index, padded or cut to the width of `cells`."""
    padding = [""] * cells.width
    rows = [
        [cell or None for cell in (split_row(text, dialect) + padding)[: cells.width]]
        for text in ragged_rows.values()
    ]
    indices = pl.int_range(len(cells) + len(rows), eager=True)
    order = pl.concat([indices.filter(~indices.is_in(list(ragged_rows))), pl.Series(list(ragged_rows))])
    return pl.concat([cells, pl.DataFrame(rows, cells.schema, orient="row")])[order.arg_sort()]


def check_multiline_cells(cells: pl.DataFrame, line_numbers: pl.Series, dialect: CsvDialect) -> None:
    """Reject a cell whose inner lines are rows of the table, because two stray quotes have enclosed them."""
    for line_number, row in zip(line_numbers, cells.iter_rows(), strict=True):
        for cell in filter(None, row):
            inner_lines = cell.split("\n")[1:-1]
            counts = {line.count(dialect.separator) + 1 for line in inner_lines}
            if counts == {dialect.column_count} and all(
                any(map(is_number, line.split(dialect.separator))) for line in inner_lines
            ):
                raise DataError(
                    f"a quote on line {line_number} encloses the rows below it. Remove or close it."
                )


def drop_non_data_lines(
    chunk: TableChunk, text: str, dialect: CsvDialect, first_line_number: int, skipped_lines: Counter[str]
) -> TableChunk:
    """Remove blank lines, comments and notes from `chunk`, and count them in `skipped_lines`."""
    first_cell = pl.first().fill_null("")
    is_candidate = first_cell.str.starts_with("#") | (first_cell.str.strip_chars() == "")
    if dialect.column_count > 1:
        is_candidate |= pl.all_horizontal(pl.exclude("x0").is_null())
    if dialect.header and not dialect.header[0].isdecimal():
        is_candidate |= first_cell == dialect.header[0]
    candidates = chunk.cells.select(is_candidate).to_series().arg_true()
    if not len(candidates):
        return chunk
    lines = text.split("\n")
    dropped = []
    for index in candidates:
        reason = classify_line(lines[chunk.line_numbers[index] - first_line_number], dialect)
        if reason is not None:
            skipped_lines[reason] += 1
            dropped.append(index)
    is_kept = ~pl.int_range(len(chunk.cells), eager=True).is_in(dropped)
    return TableChunk(chunk.cells.filter(is_kept), chunk.line_numbers.filter(is_kept))


def classify_line(line: str, dialect: CsvDialect) -> str | None:
    """Return why `line` is not a data row, or None if it is one."""
    has_one_column = dialect.column_count == 1
    if not line.strip(" "):
        return None if has_one_column else "empty"  # in one column, a blank line is a missing value
    cells = split_row(line, dialect)
    if cells == dialect.header and not has_one_column:
        return "repeating the header"
    if is_number(cells[0]) or cells[0].lower() in MISSING_NUMBERS or re.match(SUMMARY_PATTERN, cells[0]):
        return None
    is_spreadsheet_error = re.fullmatch(r"#[A-Z/0]+[!?]", cells[0])
    if line.startswith("#") and not is_spreadsheet_error:
        return "with a comment" if dialect.starts_with_number or len(cells) != dialect.column_count else None
    if not has_one_column and not any(cells[1:]) and (dialect.starts_with_number or len(cells) == 1):
        return "with a note"
    return None
