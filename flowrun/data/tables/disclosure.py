"""The rules that keep individual records out of a run: identifiers are excluded, rare labels pooled."""

import math
import re

import numpy as np
import polars as pl

from flowrun.data.tables.cells import normalize_label
from flowrun.data.tables.columns import OTHER_CATEGORY

DEFAULT_MIN_CATEGORY_COUNT = 5
MAX_CATEGORIES = 5000
MAX_SENTENCE_CATEGORIES = 100  # more sentences are free text, even if they recur
MAX_LABEL_WORDS = 6
MAX_NAMED_GROUPS = 20  # a column such as `store_id` or `name` with no more values names groups, not people
MIN_IDENTIFIER_DIGITS = 8
KEY_NAME = r"(^|[\W_])(?i:id|uid|row ?names?)$|[a-z]I[Dd]$|^(?i:id)[\W_]"
PERSONAL_NAME = (
    r"(?i)(^|[\W_])(e-?mail|(tele)?phone|ssn|passport|iban|mrn|surname|username|password|address"
    r"|(first|last|full|given|family)[ _]?name)([ _]?(no|nr|number|address))?$"
    r"|(^|[\W_])(account|card|licen[cs]e|serial|mobile)[ _]?(no|nr|number)$"
)
ENTITY_NAME = (
    r"(?i)(^|[\W_])(name|user|customer|patient|employee|client|person|student|subject"
    r"|member|driver|author|owner)$"
)
CODE_NAME = r"(?i)(^|[\W_])(zip|plz|(zip|post|postal)? ?code)$"
TIME_NAME = r"(?i)date|time|epoch|(_at|_ts)$"
IDENTIFIER_VALUE = "|".join(
    [
        r"[^\s@]+@[^\s@]+\.\w+",  # an email address
        r"(?i)^(https?://|www\.)",
        r"^\d{1,3}(\.\d{1,3}){3}$",  # an IP address
        r"(?i)^[0-9a-f]{8}-?[0-9a-f-]{8,}$",  # a UUID or a hash
        rf"^\d{{{MIN_IDENTIFIER_DIGITS},}}$",  # an account number
        r"^\+?(\(?\d[ ().-]{0,2}){9,}$",  # a phone, card or social security number
        r"^[A-Z]{2}\d{2} ?([A-Z0-9] ?){11,30}$",  # an IBAN
    ]
)


def detect_identifier_numbers(name: str, values: np.ndarray, is_array: bool = False) -> str | None:
    """Return why the numbers in the column `name` are not measurements, or None if they may be."""
    if len(values) < 3 or (values != values.round()).any():
        return None
    if re.search(PERSONAL_NAME, name) and np.abs(values).max() > 1000:
        return "identifiers"
    if re.search(KEY_NAME, name):
        if len(np.unique(values)) > min(MAX_NAMED_GROUPS, len(values) / DEFAULT_MIN_CATEGORY_COUNT):
            return "identifiers"
    elif re.search(TIME_NAME, name) and values.min() > 10_000:  # Unix times
        return None
    is_dense = np.ptp(values) < (2 if len(values) >= 20 else 1) * len(values)
    if is_dense and len(np.unique(values)) == len(values):
        return "a row counter"
    if not is_array and values.min() >= 0 and values.min() < values.max() < 1e20:
        # Measurements this large vary in length or are rounded.
        digit_counts = np.bincount(np.log10(values + 1).astype(int) + 1)
        has_fixed_length = digit_counts.argmax() >= MIN_IDENTIFIER_DIGITS and digit_counts.max() >= 0.8 * len(
            values
        )
        if has_fixed_length and np.mean(values % 10 == 0) < 0.5:
            return "identifiers"
    return None


def may_number_entities(name: str, values: np.ndarray) -> bool:
    """Return whether the column `name` may number people, so that its `values` must not be stored."""
    if not re.search(ENTITY_NAME, name) or (values != values.round()).any():
        return False
    return len(np.unique(values)) > MAX_NAMED_GROUPS


def has_rare_codes(name: str, values: np.ndarray, min_count: int) -> bool:
    """Return whether `values` are codes, not quantities, and some have fewer than `min_count` rows.

    Such a column is read as labels, because no number can stand for its rare codes.
    """
    if not len(values) or values.min() < 0 or (values != values.round()).any():
        return False
    distinct, counts = np.unique(values, return_counts=True)
    if counts.min() >= min_count or distinct[-1] < 100:
        return False
    if re.search(CODE_NAME, name):
        return True
    has_fixed_length = len(f"{distinct[0]:.0f}") == len(f"{distinct[-1]:.0f}") >= 5
    is_sparse = 50 * len(distinct) < np.ptp(distinct)
    is_rounded = np.isin(distinct % 10, (0, 5, 9)).mean() > 0.6  # as prices are
    return (
        has_fixed_length
        and is_sparse
        and not is_rounded
        and counts[counts >= min_count].sum() > 0.8 * len(values)
    )


def has_leading_zeros(cells: pl.Series) -> bool:
    """Return whether text `cells` are codes such as 01234, which would change if read as numbers."""
    if cells.dtype != pl.String or not cells.str.contains(r"^0\d+$").any():
        return False
    is_code = cells.str.contains(r"^0\d{3,}$").any() or 20 * cells.n_unique() <= len(cells)
    return is_code and not cells.str.contains(r"\d[.,]\d").any()


def detect_identifier_labels(name: str, labels: pl.Series) -> str | None:
    """Return why a sample of the `labels` in the column `name` is not categorical, or None if it may be."""
    labels = labels.drop_nulls()
    distinct_count = labels.n_unique()
    if 2 * labels.str.contains(IDENTIFIER_VALUE).sum() > len(labels):
        return "identifiers"
    if re.search(PERSONAL_NAME, name) and distinct_count > 3:  # fewer values are a flag, such as yes or no
        return "identifiers"
    names_entities = re.search(KEY_NAME, name) or re.search(ENTITY_NAME, name)
    return "identifiers" if names_entities and distinct_count > MAX_NAMED_GROUPS else None


def assign_categories(
    labels: list[str], counts: np.ndarray, min_count: int, keep_spellings: bool
) -> dict[int, str]:
    """Return the category of each of `labels` that occurs, by index. `counts` has their frequencies.

    A label is named by its most common spelling, unless `keep_spellings`. Short codes such as AA and Aa
    stay distinct if both are common. A category of fewer than `min_count` rows becomes `OTHER_CATEGORY`.
    """
    categories = {}
    first_indices: dict[str, int] = {}
    totals: dict[str, int] = {}
    for index in np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)].tolist():
        label = labels[index]
        first_index = first_indices.setdefault(normalize_label(label), index)
        is_distinct_code = len(label) <= 2 and 4 * counts[index] >= counts[first_index]
        category = label if keep_spellings or is_distinct_code else labels[first_index]
        categories[index] = category
        totals[category] = totals.get(category, 0) + counts[index]
    return {
        index: name if totals[name] >= min_count else OTHER_CATEGORY for index, name in categories.items()
    }


def detect_free_text(labels: list[str], codes: np.ndarray, min_count: int) -> str | None:
    """Return why a column whose rows index `labels` by `codes` has too few recurring values, or None."""
    counts = np.bincount(codes.astype(int), minlength=len(labels))
    categories = assign_categories(labels, counts, min_count, keep_spellings=False)
    pooled_count = sum(counts[index] for index, name in categories.items() if name == OTHER_CATEGORY)
    if 2 * pooled_count > len(codes):
        return (
            f"identifiers or free text: most values have fewer rows than data.min_category_count={min_count}"
        )
    category_count = len(set(categories.values()))
    has_sentences = np.median([len(label.split()) for label in labels]) > MAX_LABEL_WORDS
    max_categories = MAX_SENTENCE_CATEGORIES if has_sentences else MAX_CATEGORIES
    return f"identifiers or free text: {category_count:,} values" if category_count > max_categories else None


def sort_categories(categories: set[str]) -> list[str]:
    """Order integers by value, then text, then `OTHER_CATEGORY`."""

    def get_sort_key(name: str) -> tuple[bool, float, str]:
        return name == OTHER_CATEGORY, int(name) if name.removeprefix("-").isdecimal() else math.inf, name

    return sorted(categories, key=get_sort_key)
