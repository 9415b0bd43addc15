"""The columns of a table as a run models them."""

from dataclasses import dataclass, field
from typing import Any

from flowrun.data.tables.columns import AnyColumn


@dataclass(frozen=True)
class NumberFormat:
    """How the training file spelled its values. A run's later inputs inherit what they leave ambiguous."""

    decimal_mark: str | None = None
    separator: str | None = None
    encoding: str | None = None
    missing: list[str] | None = None


@dataclass(frozen=True)
class TableSchema:
    """The `columns` of a run's rows, and how they were read from its training file."""

    columns: list[AnyColumn]
    excluded: list[str] = field(default_factory=list)  # the file's other columns
    number_format: NumberFormat = field(default_factory=NumberFormat)
    version: int = 2  # the run format whose rules selected and hashed the rows
    hashed_fields: list[dict[str, Any]] = field(default_factory=list)  # of each column, in format 1

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]
