"""Detection of the spelling of dates in a column, and their conversion to numbers."""

import itertools
import re
from collections import Counter
from datetime import datetime
from functools import cached_property

import numpy as np
import polars as pl
import torch

from flowrun.core.errors import DataError
from flowrun.data.tables.calendar import SECONDS_PER_DAY
from flowrun.data.tables.cells import SUMMARY_PATTERN, set_null
from flowrun.data.tables.dates import DAY_NUMBER_PATTERN, MONTH_NUMBER_PATTERN, DateFormat
from flowrun.data.tables.reader import TableReader
from flowrun.data.tables.source import TableChunk

SEPARATORS = ("-", "/", ".", ". ")
NAMED_MONTH_PATTERNS = (
    *("%d %b %Y", "%d-%b-%Y", "%d-%b-%y", "%d/%b/%Y", "%d%b%Y", "%d %b %y", "%d. %b %Y", "%d %b, %Y"),
    *("%b %d, %Y", "%b %d %Y", "%b. %d, %Y", "%b-%d-%Y", "%Y-%b-%d", "%b %Y", "%b-%Y", "%b-%y"),
    *("%a, %d %b %Y", "%a %d %b %Y", "%a, %b %d, %Y", "%a %b %d %Y"),
)
UNAMBIGUOUS_PATTERNS = (
    *(separator.join(["%Y", "%m", "%d"]) for separator in SEPARATORS),
    *("%Y-%m", "%Y/%m", "%m/%Y", "%Y年%m月%d日"),
    *NAMED_MONTH_PATTERNS,
    *(pattern.replace("%b", "%B").replace("%a", "%A") for pattern in NAMED_MONTH_PATTERNS),
)
DIGIT_PATTERNS = {6: MONTH_NUMBER_PATTERN, 8: DAY_NUMBER_PATTERN, 14: "%Y%m%d%H%M%S"}  # by length
DIGITS = r"^(1[89]|2[01]|99)\d\d(0[1-9]|1[0-2])(\d\d|\d{8})?$"
MIN_DATE_NUMBER = 180001  # the smallest that `DIGITS` matches
DAY_AND_MONTH = r"^(\d{1,2})(?:[-/]|\. ?)(\d{1,2})(?:[-/]|\. ?)\d{2}"
TIME = re.compile(
    r"(?P<gap>^|T|,? +)\d{1,2}:\d\d(?P<seconds>:\d\d(?P<fraction>\.\d+)?)?(?P<half> ?[AaPp][Mm])?"
    r"(?P<zone> ?(Z|UTC|GMT)|(?P<space> ?)(?P<sign>[-+])(?P<hours>\d\d):?(?P<minutes>\d\d)?)?$"
)
MAX_PATTERNS = 20  # in one chunk of a column
SAMPLE_SIZE = 200


def list_date_patterns(text: str, is_day_first: bool) -> list[str]:
    """Return the patterns that the date `text` may have."""
    if text.isdecimal():
        return [DIGIT_PATTERNS[len(text)]] if re.match(DIGITS, text) else []
    if not re.match(DAY_AND_MONTH, text):
        return list(UNAMBIGUOUS_PATTERNS)
    order = ["%d", "%m"] if is_day_first else ["%m", "%d"]
    is_version = re.fullmatch(r"\d+[-.]\d+[-.]\d\d", text) and len(text) < 8  # such as 1.2.10
    years = ["%Y"] if is_version else ["%Y", "%y"]
    return [separator.join([*order, year]) for separator in SEPARATORS for year in years]


def matches_pattern(text: str, pattern: str) -> bool:
    try:
        datetime.strptime(text, pattern)
    except ValueError:
        return False
    return True


def guess_pattern(cell: str, is_day_first: bool) -> str | None:
    """Return the strptime pattern of `cell`, or None if it is neither a date nor a time."""
    time = TIME.search(cell)
    date = cell[: time.start()] if time else cell
    candidates = list_date_patterns(date, is_day_first) if date else [""]
    pattern = next((candidate for candidate in candidates if matches_pattern(date, candidate)), None)
    if pattern is None or time is None:
        return pattern
    pattern += time["gap"] + ("%I:%M" if time["half"] else "%H:%M") + (":%S%.f" if time["seconds"] else "")
    if time["half"]:
        pattern += time["half"][:-2] + ("%p" if time["half"].isupper() else "%P")
    return pattern + (time["space"] + "%#z" if time["sign"] else time["zone"] or "")


def parse_with_pattern(text: pl.Series, pattern: str) -> pl.Series:
    """Return the Unix time of each cell in `text` that has `pattern`, and null for the others."""
    if "%y" not in pattern.lower():
        text = "1970-01-01 " + text
        pattern = f"%Y-%m-%d {pattern}"
    elif "%d" not in pattern:
        text = text + " 01"
        pattern += " %d"
    timestamps = text.str.to_datetime(pattern, time_unit="us", strict=False)
    timestamps = set_null(timestamps, timestamps.dt.year() < 1000)  # %Y also matches two digits
    return pl.Series(text.name, timestamps.dt.epoch("us").to_numpy() / 1e6, nan_to_null=True)


def parse_dates(text: pl.Series, is_day_first: bool) -> tuple[pl.Series, dict[str, int]]:
    """Return the Unix times for `text`, and the number of cells that have each pattern.

    Parsing stops at the first cell that is no date, so that cell has the first null.
    """
    seconds = pl.repeat(None, len(text), dtype=pl.Float64, eager=True)
    counts = {}
    for _ in range(MAX_PATTERNS):
        remaining = set_null(text, seconds.is_not_null())
        pattern = guess_pattern(remaining.drop_nulls()[0], is_day_first) if remaining.count() else None
        if pattern is None or pattern in counts:
            break
        parsed = parse_with_pattern(remaining, pattern)
        counts[pattern] = parsed.count()
        seconds = seconds.fill_null(parsed)
    return seconds, counts


def choose_output_pattern(pattern: str, text: pl.Series, seconds: pl.Series) -> tuple[str, int]:
    """Return the variant of the parsing `pattern` that best reproduces `text`, and its UTC offset."""
    utc_offset = 0
    if pattern in DIGIT_PATTERNS.values():
        return pattern, utc_offset
    if "%#z" in pattern:
        zones = (TIME.search(cell) for cell in text)
        zone = next(zone for zone in zones if zone and zone["sign"])
        utc_offset = int(zone["sign"] + "60") * (60 * int(zone["hours"]) + int(zone["minutes"] or 0))
        pattern = pattern.replace("%#z", zone["zone"].strip())
    alternatives = {
        "%d": ("%d", "%-d"),
        "%m": ("%m", "%-m"),
        "%H": ("%H", "%-H"),
        "%I": ("%I", "%-I"),
        "%b": ("%b", "%B"),
        "%.f": ("", "%.3f", "%.6f", "%.9f", "%.f"),
    }
    parts = [alternatives.get(part, (part,)) for part in re.split(r"(%\.?\w)", pattern)]
    variants = ["".join(choice) for choice in itertools.product(*parts)]
    if (seconds != seconds.round()).any():
        variants = [variant for variant in variants if "%S%." in variant]

    def count_reproduced_cells(variant: str) -> int:
        written = DateFormat(variant, utc_offset=utc_offset).format_values(seconds)
        return int((written.cast(pl.String) == text).sum())

    return max(variants, key=count_reproduced_cells), utc_offset


class DateReader:
    """Reads the column `name` of `reader` as dates. `stored` is its format in a run's training file."""

    def __init__(self, reader: TableReader, name: str, stored: DateFormat | None = None) -> None:
        self.reader = reader
        self.name = name
        self.stored = stored

    def get_text(self, cells: pl.Series) -> pl.Series:
        """Return `cells` as text, with null for a missing value or the label of a row of totals."""
        text = self.reader.parse_labels(cells.fill_nan(None) if cells.dtype.is_float() else cells)
        is_placeholder = text.str.contains(rf"(?i)^(nat|none|-+|0000-00-00.*)$|{SUMMARY_PATTERN}")
        return set_null(text, is_placeholder)

    def has_plain_numbers(self, cells: pl.Series) -> bool:
        """Return whether `cells` are numbers that no date matches. This is much faster than the patterns."""
        if cells.dtype.is_float():
            return bool((cells != cells.round()).any())
        if cells.dtype != pl.String or self.reader.missing_values:
            return False
        numbers = cells.drop_nulls().head(SAMPLE_SIZE).cast(pl.Float64, strict=False).to_numpy()
        return bool((numbers < MIN_DATE_NUMBER).all())

    def has_dates(self) -> bool:
        """Return whether most of the column's first cells are dates."""
        cells = self.reader.head[self.name]
        if self.has_plain_numbers(cells):
            return False
        text = self.get_text(cells.drop_nulls().head(10 * SAMPLE_SIZE)).drop_nulls().head(SAMPLE_SIZE)
        candidates = text.filter(
            text.str.contains(rf"{DIGITS}|\d[-/:年]\d|\d\. ?\d+\. ?\d|\d\D*[A-Za-z]{{3}}|^[A-Za-z]{{3}}\D*\d")
        )
        if 2 * len(candidates) <= len(text):
            return False
        probes = candidates.gather_every(len(candidates) // 20 + 1)
        date_count = sum(bool(guess_pattern(cell, True) or guess_pattern(cell, False)) for cell in probes)
        if text.str.contains(r"^\d{6}$").all():  # codes and amounts may look like months by chance
            return len(candidates) == len(text) and text.n_unique() > 3
        return 2 * date_count > len(probes)

    @cached_property
    def is_day_first(self) -> bool | None:
        """The order of day and month in cells such as 03/04/2024, or None if the column has none."""
        if self.reader.options.day_first is not None:
            return self.reader.options.day_first
        example = None
        for chunk in self.reader.source.iter_chunks(Counter()):
            text = self.get_text(chunk.cells[self.name]).drop_nulls()
            text = text.filter(text.str.contains(DAY_AND_MONTH))
            for position, is_day_first in ((1, True), (2, False)):
                if (text.str.extract(DAY_AND_MONTH, position).cast(pl.Int8) > 12).any():
                    return is_day_first
            example = example or next(iter(text), None)
        if example is None:
            return None
        if self.stored is not None and self.stored.is_day_first is not None:
            return self.stored.is_day_first
        if re.match(r"\d+\.", example):  # no locale writes the month first with points
            return True
        raise DataError(
            f"{self.reader.name}: '{example}' in column '{self.name}' may have the day or the month first. "
            "Pass data.day_first=true or data.day_first=false."
        )

    def parse_text(self, text: pl.Series, line_numbers: pl.Series | None) -> tuple[pl.Series, dict[str, int]]:
        """Return the result of `parse_dates`, or raise a `DataError` for the first cell that is no date."""
        is_day_first = bool(text.str.contains(DAY_AND_MONTH).any() and self.is_day_first)
        seconds, counts = parse_dates(text, is_day_first)
        for row in (seconds.is_null() & text.is_not_null()).arg_true().head(1):
            location = self.reader.name + ("" if line_numbers is None else f", line {line_numbers[row]}")
            raise DataError(
                f"{location}: '{text[row][:80]}' in column '{self.name}' is not a date. "
                "Correct it, or declare it as a missing value with data.missing=[...]."
            )
        return seconds, counts

    def detect_format(self) -> DateFormat:
        """Return the most common spelling among the column's first cells."""
        cells = self.reader.head[self.name]
        text = self.get_text(cells).drop_nulls()
        seconds, counts = self.parse_text(text, None)
        stride = len(text) // SAMPLE_SIZE + 1
        pattern = max(counts, key=lambda pattern: counts[pattern])
        has_pattern = parse_with_pattern(text, pattern).is_not_null()
        pattern, utc_offset = choose_output_pattern(
            pattern,
            text.filter(has_pattern).gather_every(stride),
            seconds.filter(has_pattern).gather_every(stride),
        )
        dtype = cells.dtype
        if isinstance(dtype, pl.Datetime):
            return DateFormat(pattern, None, utc_offset, "datetime", dtype.time_unit, dtype.time_zone)
        if dtype in (pl.Date, pl.Time):
            return DateFormat(pattern, frame_type="date" if dtype == pl.Date else "time")
        is_day_first = self.is_day_first if text.str.contains(DAY_AND_MONTH).any() else None
        return DateFormat(pattern, is_day_first, utc_offset)

    def read_values(self, chunk: TableChunk) -> np.ndarray:
        """Return the column's row values in `chunk` under the `stored` format, with NaN if missing."""
        assert self.stored is not None
        seconds = self.parse_text(self.get_text(chunk.cells[self.name]), chunk.line_numbers)[0].to_numpy()
        if not self.stored.has_time:
            seconds = np.floor(seconds / SECONDS_PER_DAY) * SECONDS_PER_DAY
        if self.stored.is_number:
            return self.stored.convert_from_days(torch.from_numpy(seconds / SECONDS_PER_DAY)).numpy()
        return seconds
