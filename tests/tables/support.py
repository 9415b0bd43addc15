"""Helpers that write tables and train on them."""

from pathlib import Path

import numpy as np
import polars as pl

from flowrun.core.validation import call_with_options
from flowrun.data.tables.dataset import TableDataset

NO_TRAINING = "trainer.steps=1 trainer.batch_size=8 field.width=4 model.tolerance=0.01 describe=false"


def load_table(path, content=None, stored_schema=None, **options):
    """Return the data set at `path`, after writing `content` there if it is given."""
    if content is not None:
        Path(path).write_bytes(content if isinstance(content, bytes) else content.encode())
    return call_with_options(
        TableDataset, {"path": str(path), **options}, "data.", stored_schema=stored_schema
    )


def create_normal_table(row_count=60, names="ab", **other_columns):
    rows = np.random.default_rng(0).normal(size=(row_count, len(names))).round(5)
    return pl.DataFrame({**other_columns, **dict(zip(names, rows.T, strict=True))})


def train_on(cli, table, options=NO_TRAINING):
    """Save `table`, a data frame or text, as t.csv, and train the run `t` on it."""
    Path("t.csv").write_text(table if isinstance(table, str) else table.write_csv(), "utf-8")
    return cli(f"train data=table data.path=t.csv name=t {options}")


def read_text_table(path):
    return pl.read_csv(path, infer_schema=False)
