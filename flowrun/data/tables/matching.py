"""Matching of column names, for options, files and data frames alike."""

import re
from collections import defaultdict
from collections.abc import Sequence
from fnmatch import fnmatchcase
from itertools import takewhile

from flowrun.core.errors import DataError, format_choices, suggest_choice
from flowrun.data.tables.cells import normalize_label
from flowrun.data.tables.source import get_default_names


def normalize_name(name: str) -> str:
    """Return `name` without the differences of case, spacing and formula escaping."""
    return re.sub(r"[\s_-]+", "", normalize_label(name.lstrip("'")))


def match_names(required: Sequence[str], available: Sequence[str]) -> dict[str, str]:
    """Return the `available` name for each `required` name that has one. No name is matched twice.

    An exact match takes precedence. Otherwise case and spacing are ignored, if that leaves one candidate.
    """
    exact = set(required) & set(available)
    candidates = defaultdict(list)
    required_by_key = defaultdict(list)
    for name in available:
        if name not in exact:
            candidates[normalize_name(name)].append(name)
    for name in dict.fromkeys(required):
        if name not in exact:
            required_by_key[normalize_name(name)].append(name)
    matches = {name: name for name in exact}
    for key, names in required_by_key.items():
        if len(names) == 1 and len(candidates[key]) == 1:
            matches[names[0]] = candidates[key][0]
        elif candidates[key]:
            raise DataError(
                f"The columns {', '.join(candidates[key])} do not match {', '.join(names)} one to one. "
                "Spell the names exactly."
            )
    return matches


def list_array_columns(array_name: str, available: Sequence[str]) -> list[str]:
    """Return the `available` names of the columns that the array `array_name` was flattened to."""
    names = set(available)
    return list(takewhile(names.__contains__, get_default_names(len(available), array_name)))


def expand_patterns(patterns: Sequence[str], available: Sequence[str], table_name: str) -> list[str]:
    """Replace each glob pattern that is not itself a name by the `available` names that it matches.

    Case is ignored if nothing matches otherwise. The name of an array, x, stands for its columns x0, x1 and
    so on. `table_name` is for the error message.
    """
    names = []
    for pattern in patterns:
        if match_names([pattern], available):
            names.append(pattern)
            continue
        if not re.search(r"[*?\[]", pattern):
            names += list_array_columns(pattern, available) or [pattern]
            continue
        matches = [name for name in available if fnmatchcase(name, pattern)]
        matches = matches or [name for name in available if fnmatchcase(name.casefold(), pattern.casefold())]
        if not matches:
            raise DataError(
                f"{table_name} has no column that matches '{pattern}'. {format_choices(available)}"
            )
        names += matches
    return list(dict.fromkeys(names))


def find_columns(required: Sequence[str], available: Sequence[str], table_name: str) -> list[str]:
    """Return the `available` name for each `required` name. `table_name` is for the error message."""
    matches = match_names(required, available)
    for name in required:
        if name not in matches:
            raise DataError(f"{table_name} has no column '{name}'. {suggest_choice(name, available)}")
    return [matches[name] for name in required]
