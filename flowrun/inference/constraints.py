"""The `where` option of `sample`: from the user's values to the allowed states of each variable."""

from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl
import torch

from flowrun.core.errors import ConfigError, DataError, format_choices, suggest_choice
from flowrun.data.tables.columns import IMPOSSIBLE_STATE, CategoricalColumn
from flowrun.data.tables.discrete import Constraints
from flowrun.data.tables.matching import find_columns
from flowrun.data.tables.reader import TableReader
from flowrun.data.tables.rows import RowReader
from flowrun.data.tables.schema import NumberFormat
from flowrun.data.tables.transform import TableTransform

Where = Mapping[str, Any] | Sequence[str] | None  # values by column, or entries such as "sex=Female"


def list_entries(where: Where) -> list[tuple[str, Any]]:
    """Return `where` as pairs of a column name and one value."""
    if isinstance(where, Mapping):
        lists = {
            name: value if isinstance(value, list | tuple | set) else [value] for name, value in where.items()
        }
        return [(str(name), value) for name, values in lists.items() for value in values]
    entries = []
    for entry in [where] if isinstance(where, str) else where or []:
        name, separator, value = str(entry).partition("=")
        if not separator:
            raise ConfigError(f"'{entry}' in where= is not valid. Write where=[column=value].")
        entries.append((name.strip(), value.strip()))
    return entries


def resolve_constraints(where: Where, transform: TableTransform, number_format: NumberFormat) -> Constraints:
    """Return the states that `where` allows. Several values of one column are alternatives."""
    constraints: dict[int, torch.Tensor] = {}
    for name, value in list_entries(where):
        index = transform.names.index(find_columns([name], transform.names, "This flow")[0])
        state = find_state(transform, index, value, number_format)
        if index in transform.variable_indices:
            is_allowed = torch.zeros(transform.columns[index].state_count, dtype=torch.bool)
            constraints.setdefault(transform.variable_indices.index(index), is_allowed)[state] = True
    return constraints


def find_state(transform: TableTransform, index: int, value: Any, number_format: NumberFormat) -> int:
    """Return the state of column `index` that is exactly `value`, which is read like a cell of an input."""
    column = transform.columns[index]
    if column.is_condition:
        raise ConfigError(f"where= cannot select '{column.name}', which is a condition. Pass it in given=.")
    if column.name in transform.formulas:
        raise ConfigError(
            f"where= cannot select '{column.name}', which is computed. Select the columns that determine it."
        )
    text = "" if value is None else str(value)
    reader = TableReader.from_frame(pl.DataFrame({column.name: [text]}), number_format)
    try:
        values = RowReader(reader, [column], pool_unknown=False).read_all()[:, 0]
    except DataError:
        values = torch.tensor([torch.inf])
    state = int(
        column.encode_states(transform.convert_date(values, index), 1e-7 * (not transform.is_float64))
    )
    is_single_value = state < len(column.list_state_values()) or bool(values.isnan())
    if state != IMPOSSIBLE_STATE and is_single_value and not values.isinf():
        return state
    if isinstance(column, CategoricalColumn):
        hint = suggest_choice(text, column.categories)
    elif column.point_masses:
        hint = format_choices(column.format_modeled_values(column.point_masses))
    else:
        hint = f"It is continuous. To fix its value, train with data.condition=[{column.name}]."
    raise DataError(f"where= cannot select {column.name}={text}. {hint}")
