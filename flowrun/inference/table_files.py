"""The commands' operations on table files."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import polars as pl
from torch import Tensor

from flowrun.core.errors import ConfigError, DataError, OutputError, UnsupportedOperationError, reject_options
from flowrun.core.logging import logger
from flowrun.core.table_writer import TABLE_SUFFIXES, format_csv, write_table
from flowrun.core.types import MAX_ROWS
from flowrun.data.tables import cells as spellings
from flowrun.data.tables.columns import AnyColumn, CategoricalColumn, NumericColumn
from flowrun.data.tables.reader import TableReader
from flowrun.data.tables.rows import RowReader, convert_rows_to_table
from flowrun.data.tables.source import TableChunk
from flowrun.inference.files import (
    Destination,
    EditOptions,
    InputOptions,
    InterpolateOptions,
    SampleOptions,
    ScoreOptions,
    TransportOptions,
)
from flowrun.inference.tables import TrainedTableFlow

DEFAULT_SAMPLE_COUNT = 1000
CORNER_SAMPLE_COUNT = 10_000
MAX_PLOTTED_ROWS = 1_000_000
PLOT_SUFFIXES = (".png", ".pdf")
IMAGES_ONLY = "applies only to images"

# Takes a path, rows, their columns, and the number of observations that they were drawn for, or 0.
PlotSamples = Callable[[Path, np.ndarray, Sequence[AnyColumn], int], None]


def get_suffix(destination: Destination) -> str:
    return destination.suffix.lower() if isinstance(destination, Path) else ".csv"


def check_suffix(destination: Destination, suffixes: Sequence[str] = TABLE_SUFFIXES) -> None:
    if isinstance(destination, Path) and (get_suffix(destination) not in suffixes or destination.is_dir()):
        raise OutputError(
            f"out={destination} must be a file whose name ends in {', '.join(suffixes[:-1])} or "
            f"{suffixes[-1]}."
        )


def write_chunks(tables: Iterable[pl.DataFrame], destination: Destination) -> None:
    if isinstance(destination, Path):
        write_table(destination, tables)
    else:
        destination.writelines(format_csv(tables))


def add_log_prob(table: pl.DataFrame, log_prob: Tensor, modeled_names: list[str]) -> pl.DataFrame:
    if "log_prob" in modeled_names:
        raise DataError(
            "The data has a column named log_prob. Rename it and train again, or use flowrun.load."
        )
    return table.with_columns(pl.Series("log_prob", log_prob.numpy()))


def log_input_warnings(rows: RowReader) -> None:
    for line in [*rows.reader.source.notes, *rows.reader.list_warnings()]:
        logger.warning(line)


def copy_input_cells(rows: RowReader, chunk: TableChunk, suffix: str) -> pl.DataFrame:
    """Return the cells of `chunk` for an output file, with their values unchanged.

    Numbers with a decimal comma are rewritten with a point, which the added columns use. In Parquet, the
    run's numeric columns get a numeric type.
    """
    reader = rows.reader
    converted = []
    if reader.source.separator is not None and reader.decimal_mark == ",":
        for cells in chunk.cells:
            if reader.is_numeric(cells.name):
                plain = spellings.convert_to_plain_numbers(spellings.normalize_numbers(cells), ",")
                converted.append(plain.fill_null(cells))
    table = chunk.cells.with_columns(converted)
    if suffix != ".parquet":
        return table
    typed = []
    for name, column in zip(rows.names, rows.columns, strict=True):
        if isinstance(column, NumericColumn) and not column.date_format and table[name].dtype == pl.String:
            numbers = reader.parse_numbers(chunk, name)
            integers = spellings.set_null(
                table[name].str.strip_chars().cast(pl.Int64, strict=False), numbers.is_null()
            )
            typed.append(integers if column.is_integer and integers.count() == numbers.count() else numbers)
    return table.with_columns(typed)


class TableFiles:
    """Applies `trained` to table files. `plot_samples` draws the samples for a .png destination."""

    def __init__(
        self, trained: TrainedTableFlow, input_options: InputOptions, plot_samples: PlotSamples
    ) -> None:
        self.trained = trained
        self.read_options = input_options.table
        self.plot_samples = plot_samples

    def open_input(
        self,
        path: str,
        columns: Sequence[AnyColumn],
        are_names_optional: bool = False,
        pool_unknown: bool = True,
    ) -> RowReader:
        reader = TableReader.from_file(Path(path), self.read_options, self.trained.number_format)
        return RowReader(reader, columns, are_names_optional, pool_unknown)

    def get_default_sample_name(self, options: SampleOptions) -> None:
        return None

    def sample_to_file(self, options: SampleOptions, destination: Destination) -> None:
        trained = self.trained
        transform = trained.transform
        reject_options(IMAGES_ONLY, label=options.label, guidance=options.guidance or None)
        if options.log_prob:
            trained.check_density()
        check_suffix(destination, TABLE_SUFFIXES if options.log_prob else (*TABLE_SUFFIXES, *PLOT_SUFFIXES))
        if options.given and trained.conditions:
            rows = self.open_input(options.given, trained.condition_columns, pool_unknown=False)
            conditions = rows.read_valid()
            log_input_warnings(rows)
        else:
            conditions = trained.convert_conditions(options.given)
        suffix = get_suffix(destination)
        is_corner_plot = suffix in PLOT_SUFFIXES and trained.conditions and len(conditions) == 1
        n = options.n or (CORNER_SAMPLE_COUNT if is_corner_plot else DEFAULT_SAMPLE_COUNT)
        limit = MAX_PLOTTED_ROWS if suffix in PLOT_SUFFIXES else MAX_ROWS
        if n * len(conditions) > limit:
            raise ConfigError(
                f"n={n} gives {n * len(conditions):,} rows, and the limit for {suffix} is {limit:,}."
            )
        solve_options = trained.create_solve_options(False, options.steps, options.solver)
        batches = trained.iter_samples(
            n, options.seed, solve_options, conditions, options.extrapolate, options.where
        )
        if suffix in PLOT_SUFFIXES and isinstance(destination, Path):
            indices = transform.varying_indices
            points = np.concatenate([x[:, indices].numpy() for x in batches])
            columns = [transform.columns[index] for index in indices]
            return self.plot_samples(
                destination, points, columns, len(conditions) if trained.conditions else 0
            )

        def format_batch(x: Tensor) -> pl.DataFrame:
            table = convert_rows_to_table(x, transform.columns, suffix)
            return (
                add_log_prob(table, trained.log_prob(x, extrapolate=True), transform.names)
                if options.log_prob
                else table
            )

        write_chunks(map(format_batch, batches), destination)

    def map_chunks(
        self,
        rows: RowReader,
        function: Callable[[TableChunk, Tensor, int], tuple[pl.DataFrame, Tensor]],
        outcome: str,
    ) -> Iterator[pl.DataFrame]:
        """Yield one output row for each input row, and log how many had no result.

        `function` takes a chunk, its rows and their start index. It returns a table and a mask of results.
        """
        row_count = 0
        result_count = 0
        for chunk in rows.reader.iter_chunks():
            table, has_result = function(chunk, rows.read_rows(chunk), row_count)
            row_count += len(table)
            result_count += int(has_result.sum())
            yield table
        log_input_warnings(rows)
        if result_count < row_count:
            causes = ["a missing value where the data had none", "an unknown category"]
            causes += ["a condition out of range"] * self.trained.transform.has_numeric_conditions
            causes += ["a result that copies a training row"] * self.trained.traits.filters_copies
            logger.warning(
                f"{row_count - result_count:,} of {row_count:,} rows have {' or '.join(causes)}, "
                f"and {outcome}."
            )

    def score_file(self, options: ScoreOptions, destination: Destination) -> None:
        self.trained.check_density()
        reject_options(IMAGES_ONLY, label=options.label)
        check_suffix(destination)
        rows = self.open_input(options.input, self.trained.transform.columns)
        suffix = get_suffix(destination)

        def score_chunk(chunk: TableChunk, x: Tensor, start: int) -> tuple[pl.DataFrame, Tensor]:
            log_prob = self.trained.log_prob(x, extrapolate=options.extrapolate)
            table = (
                convert_rows_to_table(x, rows.columns, suffix)
                if suffix == ".npy"
                else copy_input_cells(rows, chunk, suffix)
            )
            return add_log_prob(table, log_prob, rows.names), ~log_prob.isnan()

        write_chunks(self.map_chunks(rows, score_chunk, "no score"), destination)

    def transport_file(self, options: TransportOptions, destination: Destination) -> None:
        trained = self.trained
        trained.create_solve_options(options.reverse, options.steps, options.solver)
        reject_options(IMAGES_ONLY, label=options.label, frames=options.frames)
        check_suffix(destination)
        start, end = trained.get_endpoint_transforms(options.reverse)
        rows = self.open_input(
            options.input, start.columns, are_names_optional=start is not trained.transform
        )

        def transport_chunk(chunk: TableChunk, x: Tensor, start: int) -> tuple[pl.DataFrame, Tensor]:
            result = trained.transport(
                x, options.reverse, options.steps, extrapolate=options.extrapolate, solver=options.solver
            )
            has_result = ~result[:, end.modeled_indices].isnan().all(1)
            return convert_rows_to_table(result, end.columns, get_suffix(destination)), has_result

        write_chunks(self.map_chunks(rows, transport_chunk, "no result"), destination)

    def edit_file(self, options: EditOptions, destination: Destination) -> None:
        solve_options = self.trained.create_solve_options(True, options.steps, options.solver)
        reject_options(IMAGES_ONLY, label=options.label)
        check_suffix(destination)
        rows = self.open_input(options.input, self.trained.transform.columns)
        suffix = get_suffix(destination)

        def edit_chunk(chunk: TableChunk, x: Tensor, start: int) -> tuple[pl.DataFrame, Tensor]:
            result, is_edited = self.trained.edit_rows(
                x, options.strength, options.seed, solve_options, start
            )
            table = convert_rows_to_table(result, rows.columns, suffix)
            if suffix != ".npy" and not rows.reader.source.holds_codes:  # this keeps rare and unknown labels
                table = table.with_columns(
                    spellings.strip_labels(chunk.cells[name]).alias(column.name)
                    for name, column in zip(rows.names, rows.columns, strict=True)
                    if isinstance(column, CategoricalColumn)
                )
            return table, is_edited

        write_chunks(self.map_chunks(rows, edit_chunk, "are unchanged"), destination)

    def interpolate_to_file(self, options: InterpolateOptions, destination: Destination) -> None:
        raise UnsupportedOperationError(
            "`interpolate` applies only to images. For rows, mix latents from `transport`."
        )
