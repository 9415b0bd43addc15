"""Conversion of the `data` argument of `flowrun.train` to overrides.

A data frame or an array is saved once under `output_dir`, outside any run, so that later processes can
evaluate, reflow and resume the run, and so that sharing a run directory does not share the table.
"""

import hashlib
import io
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from flowrun.config.compose import Composer
from flowrun.core.errors import DataError
from flowrun.core.files import open_atomic
from flowrun.data.tables.frames import convert_to_polars, flatten_arrays, get_frame_backend
from flowrun.pipelines.datasets import IN_MEMORY_DIRECTORY


def get_data_overrides(data: Any, composer: Composer, output_dir: str) -> dict[str, Any]:
    """Return the overrides that select `data`: a choice of that group, a path, a data frame or an array."""
    if isinstance(data, str) and data in composer.list_choices("data"):
        # A directory that is named after a built-in data set probably holds that data set's files.
        is_path = os.path.isfile(data) or (os.path.isdir(data) and composer.requires_data_path(data))
        if not is_path:
            return {"data": data}
    if isinstance(data, str | os.PathLike):
        path = Path(data).expanduser()
        return {"data": "images" if path.is_dir() else "table", "data.path": str(path)}
    return {"data": "table", "data.path": str(save_table(data, output_dir))}


def save_table(data: Any, output_dir: str) -> Path:
    """Save a data frame or an array under a path that its content determines, and return that path."""
    content = io.BytesIO()
    if isinstance(data, Mapping) or get_frame_backend(data):
        table, _ = convert_to_polars(flatten_arrays(data) if isinstance(data, Mapping) else data)
        try:
            table.rechunk().write_parquet(content)
        except pl.exceptions.PolarsError as error:
            raise DataError(f"Cannot store the data frame: {error}") from error
        name = "frame.parquet"
    else:
        try:
            array = np.asarray(data.detach().cpu() if hasattr(data, "detach") else data)
        except (TypeError, ValueError):
            array = np.empty(0, object)
        if array.dtype.kind not in "biuf":
            raise DataError(
                "data must be a data frame, a numeric array, a path or the name of a data set, "
                f"got {type(data).__name__}."
            )
        np.save(content, array)
        name = "array.npy"
    path = Path(output_dir, IN_MEMORY_DIRECTORY, hashlib.sha256(content.getbuffer()).hexdigest()[:16], name)
    if not path.exists():
        with open_atomic(path) as file:
            file.write(content.getbuffer())
    return path
