"""The spellings of numbers, missing values, dates and labels in the cells of a table."""

import re
import unicodedata

import polars as pl

from flowrun.core.table_writer import convert_to_text

MISSING_LABELS = ["", "na", "n/a", "#n/a", "<na>", "nan", "null", "?", ".", "\\n"]
# In a text column, the further tokens may be categories.
MISSING_NUMBERS = [*MISSING_LABELS, "none", "missing", "-", "--"]
NUMBER_PADDING = r"^['\s]+|[\s%]+$|\s*[$€£¥]\s*"  # text beside a number that does not change its value
THOUSANDS_SEPARATORS = {".": "[,'\u2019\\s]", ",": "[.'\u2019\\s]"}  # by decimal mark
NUMBER_PATTERNS = {
    mark: rf"^[-+]?((\d+|[1-9]\d{{0,2}}({group}\d{{2,3}})*{group}\d{{3}})(\{mark}\d*)?|\{mark}\d+)"
    r"(e[-+]?\d+)?$"
    for mark, group in THOUSANDS_SEPARATORS.items()
}
TOTAL_WORDS = "(sub|grand )?totals?|sum|summe|gesamt|totale|totaal|somme|suma|итого|合计|合計"
MEAN_WORDS = "average|avg|mean|median|mittelwert|durchschnitt|moyenne|promedio"
STATISTIC_WORDS = "min|minimum|max|maximum|count|std|stdev|std dev|sd|variance"
SUMMARY_PATTERN = rf"(?i)^\s*({TOTAL_WORDS}|{MEAN_WORDS}|{STATISTIC_WORDS})(\W.*)?$|\btotal\s*$"


def is_number(cell: str) -> bool:
    """Return whether `cell` is a number under either decimal mark."""
    if cell.removeprefix("-").replace(".", "", 1).isdecimal():  # the common case; the patterns are slow
        return True
    digits = re.sub(NUMBER_PADDING, "", cell).replace("\u2212", "-").strip("()").lower()
    return any(re.match(pattern, digits) for pattern in NUMBER_PATTERNS.values())


def set_null(cells: pl.Series, mask: pl.Series) -> pl.Series:
    return pl.select(pl.when(~mask.fill_null(False)).then(cells).alias(cells.name)).to_series()


def normalize_numbers(cells: pl.Series) -> pl.Series:
    """Strip padding from text `cells`, write negatives with a leading minus, and null the missing values."""
    text = cells.str.to_lowercase().str.replace_all(NUMBER_PADDING, "")
    text = text.str.replace("[\u2212\u2013\u2014]", "-")
    text = text.str.replace(r"^\((.+)\)$", "-$1").str.replace(r"^([\d.,]+)-$", "-$1")
    return set_null(text, text.is_in(MISSING_NUMBERS))


def convert_to_plain_numbers(normalized: pl.Series, decimal_mark: str) -> pl.Series:
    """Rewrite `normalized` numbers with a decimal point and no thousands separator; null anything else."""
    digits = normalized.str.replace_all(THOUSANDS_SEPARATORS[decimal_mark], "").str.replace(",", ".")
    return set_null(digits, ~normalized.str.contains(NUMBER_PATTERNS[decimal_mark]))


def strip_labels(cells: pl.Series) -> pl.Series:
    """Strip spaces, the apostrophe that escapes a formula, and the `.0` of an integer."""
    labels = convert_to_text(cells).str.strip_chars().str.replace(r"^'([-+=@])", "$1")
    return labels.str.replace(r"^(-?\d+)\.0$", "$1")


def normalize_label(label: str) -> str:
    """Return the form that all spellings of `label` share."""
    return unicodedata.normalize("NFKC", label).casefold().rstrip(".")
