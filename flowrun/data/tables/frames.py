"""Conversions between the user's data frames and polars."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from flowrun.core.errors import ConfigError, DataError, import_optional
from flowrun.data.tables.matching import list_array_columns
from flowrun.data.tables.source import get_default_names


def get_frame_backend(data: Any) -> str | None:
    """Return the name of the library whose data frame `data` is, or None if it is not a data frame."""
    if isinstance(data, np.ndarray | Mapping | list | tuple) or type(data).__module__ == "torch":
        return None  # the common inputs, which need not import narwhals
    import narwhals

    frame = narwhals.from_native(data, pass_through=True)
    return frame.implementation.value if isinstance(frame, narwhals.DataFrame | narwhals.LazyFrame) else None


def flatten_arrays(data: Mapping[Any, Any], columns: Sequence[str] = ()) -> dict[Any, Any]:
    """Return `data` with each array of several values in a row, x, split into the columns x0, x1 and so on.

    An array whose flattened names are among `columns` may also be a single row, without the first axis.
    """
    flattened = {}
    for key, values in data.items():
        array = np.asarray(
            values.detach().cpu() if hasattr(values, "detach") else values,
            dtype=None if hasattr(values, "shape") else object,
        )
        width = 0 if key in columns else len(list_array_columns(str(key), columns))
        if not width and array.ndim > 1 and key not in columns:
            width = math.prod(array.shape[1:])
        if not width:
            flattened[key] = values
        elif width in (array.size, math.prod(array.shape[1:])):
            flattened |= zip(get_default_names(width, str(key)), array.reshape(-1, width).T, strict=True)
        else:
            raise DataError(f"{key} must have {width} values in each row, got the shape {array.shape}.")
    return flattened


def convert_to_polars(data: Any) -> tuple[pl.DataFrame, bool]:
    """Return a data frame or a mapping of columns as polars, and whether its columns have names."""
    import narwhals

    try:
        if isinstance(data, Mapping):
            arrays = np.broadcast_arrays(*(np.atleast_1d(values) for values in data.values()))
            columns = [values.tolist() if values.dtype == object else np.array(values) for values in arrays]
            return pl.DataFrame(dict(zip(map(str, data), columns, strict=True)), strict=False), True
        frame = narwhals.from_native(data)
        frame = frame.collect() if isinstance(frame, narwhals.LazyFrame) else frame
        table = frame.to_polars()
    except (ValueError, TypeError, pl.exceptions.PolarsError) as error:
        raise DataError(f"Cannot read the data frame: {str(error).splitlines()[0]}") from error
    if list(frame.columns) == list(range(table.width)):  # pandas numbers the columns of an array
        return table.rename(dict(zip(table.columns, get_default_names(table.width), strict=True))), False
    return table, True


def convert_from_polars(table: pl.DataFrame, backend: str) -> Any:
    """Return `table` as a data frame of `backend`, pandas or polars."""
    if backend == "pandas":
        import_optional("pandas", "pandas")
        return table.to_pandas()
    if backend != "polars":
        raise ConfigError(f"backend={backend} is not valid. Choose from: pandas, polars.")
    return table
