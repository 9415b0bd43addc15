"""A trained flow of table rows, which samples, scores and transports in the data's units."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
import torch
from torch import Tensor

from flowrun.core.errors import DataError, UnsupportedOperationError
from flowrun.core.logging import logger
from flowrun.core.seeding import use_random_stream
from flowrun.core.types import FixedStepSolver
from flowrun.data.distributions import Distribution
from flowrun.data.tables.columns import AnyColumn, CategoricalColumn, NumericColumn
from flowrun.data.tables.constrained import sample_constrained_states
from flowrun.data.tables.discrete import Constraints
from flowrun.data.tables.frames import convert_from_polars, flatten_arrays, get_frame_backend
from flowrun.data.tables.latent import LatentTransform
from flowrun.data.tables.layout import ColumnLayout
from flowrun.data.tables.reader import DECIMAL_MARKS, TableReader
from flowrun.data.tables.rows import RowReader, convert_rows_to_table
from flowrun.data.tables.transform import TableTransform
from flowrun.inference.base import RunTraits, TrainedFlow
from flowrun.inference.constraints import Where, resolve_constraints
from flowrun.inference.copies import CopyDetector
from flowrun.models.flows.base import FORWARD, Flow, SolveOptions

SAMPLE_BLOCK_SIZE = 4096  # rows that share a random stream, on every device and for every table
RANGE_MARGIN = 0.1  # the fraction of its observed range by which a condition may exceed that range
MAX_STANDARDIZED_VALUE = 1e15  # beyond this, the log-density overflows float32
MAX_COPY_FRACTION = 0.5
COPY_PROBE_SIZE = 256
MAX_REDRAWS = 40


class TrainedTableFlow(TrainedFlow):
    """Methods take arrays, tensors or data frames of `columns`, and return tensors of shape (rows, columns).

    In an array, a category is its index in `categories[column]`, a date is its Unix time in seconds, and a
    missing value is NaN. The columns in `conditions` are not modeled: they are part of each row, or are
    passed separately as `given`. Results have the precision and the device of their input, and are
    differentiable if it requires gradients. A row gives NaN if it has an unknown category, or a missing value
    where the data had none. Unless `extrapolate` is true, a condition far outside its training range is
    rejected or gives NaN.
    """

    transform: TableTransform

    def __init__(
        self,
        flow: Flow,
        transform: TableTransform,
        source: Distribution,
        device: torch.device,
        traits: RunTraits | None = None,
    ) -> None:
        super().__init__(flow, transform, source, device, traits)
        self.source_transform = LatentTransform(transform) if source.is_standard_normal else transform
        self.columns = transform.names
        self.condition_columns = [transform.columns[index] for index in transform.condition_indices]
        self.conditions = [column.name for column in self.condition_columns]
        self.categories = {
            column.name: column.categories
            for column in transform.columns
            if isinstance(column, CategoricalColumn)
        }
        data_config = self.traits.data_config
        self.number_format = replace(
            transform.schema.number_format,
            decimal_mark=DECIMAL_MARKS.get(
                data_config.get("decimal") or "", transform.schema.number_format.decimal_mark
            ),
            encoding=data_config.get("encoding"),
            missing=data_config.get("missing"),
        )
        self.checked_solves: set[SolveOptions] = set()

    def sample(
        self,
        n: int,
        seed: int | None = None,
        steps: int | None = None,
        given: Any = None,
        extrapolate: bool = False,
        where: Where = None,
        solver: FixedStepSolver = "euler",
    ) -> Tensor:
        """Draw `n` rows, or `n` for each row of `given` in turn. The default `seed` is torch's state.

        `where` maps categorical or discrete columns to the value, or the values, that each row must have.
        """
        conditions = self.convert_conditions(given, pool_unknown=False)
        n, seed = self.validate_sample_request(n, seed, len(conditions) * len(self.columns))
        x = torch.empty(n * len(conditions), len(self.columns), dtype=self.transform.dtype)
        start = 0
        options = self.create_solve_options(False, steps, solver)
        for batch in self.iter_samples(n, seed, options, conditions, extrapolate, where):
            x[start : start + len(batch)] = batch
            start += len(batch)
        return x

    def sample_frame(
        self,
        n: int,
        seed: int | None = None,
        steps: int | None = None,
        given: Any = None,
        extrapolate: bool = False,
        backend: str | None = None,
        where: Where = None,
        solver: FixedStepSolver = "euler",
    ) -> Any:
        """Return the rows of `sample` as a data frame, with categories by name.

        `backend` is "pandas" or "polars". The default is pandas for a run trained from pandas, else polars.
        """
        table = convert_rows_to_table(
            self.sample(n, seed, steps, given, extrapolate, where, solver), self.transform.columns, suffix=""
        )
        return convert_from_polars(
            table, backend or ("pandas" if self.traits.frame_backend == "pandas" else "polars")
        )

    def log_prob(self, x: Any, given: Any = None, extrapolate: bool = False) -> Tensor:
        """Return the log-density of each row of `x` in nats, given its conditions, with shape (rows,)."""
        rows = self.convert_rows(x, given, self.transform, extrapolate)
        return torch.cat([self.compute_log_prob(batch) for batch in rows.split(self.batch_size)])

    def transport(
        self,
        x: Any,
        reverse: bool = False,
        steps: int | None = None,
        given: Any = None,
        extrapolate: bool = False,
        solver: FixedStepSolver = "euler",
    ) -> Tensor:
        """Map the rows of `x` from the source to the data, or back if `reverse`.

        Unlike `sample`, this does not quantize, so it is invertible.
        """
        options = self.create_solve_options(reverse, steps, solver)
        start, end = self.get_endpoint_transforms(reverse)
        results = []
        for rows in self.convert_rows(x, given, start, extrapolate).split(self.batch_size):
            z, template = start.split_rows(rows)
            z = self.transport_standardized(z, options, self.transform.expand_template(template))
            results.append(end.join_rows(z, template).to(rows.dtype))
        return torch.cat(results)

    def edit(
        self,
        x: Any,
        strength: float = 0.05,
        seed: int | None = None,
        steps: int | None = None,
        solver: FixedStepSolver = "euler",
    ) -> Tensor:
        """Move the numbers in the rows of `x` towards the data. A row that cannot be solved is unchanged."""
        rows = self.convert_rows(x, None, self.transform, extrapolate=True)
        return self.edit_rows(rows, strength, seed, self.create_solve_options(True, steps, solver))[0]

    def edit_rows(
        self, x: Tensor, strength: float, seed: int | None, options: SolveOptions, start: int = 0
    ) -> tuple[Tensor, Tensor]:
        """Return the result of `edit` for rows `x`, and whether each row was edited."""
        z, template = self.transform.split_rows(self.mask_extrapolation(x, self.transform))
        z = self.edit_latent(z, self.transform.expand_template(template), strength, seed, options, start)
        is_edited = z.isfinite().all(1)
        edited = self.transform.join_rows(z, template, quantize=True).to(x.dtype)
        return edited.where(is_edited[:, None], x), is_edited

    def compute_log_prob(self, rows: Tensor, options: SolveOptions = SolveOptions(reverse=True)) -> Tensor:  # noqa: B008
        """Return `log_prob` for a tensor of whole `rows`, without checking their conditions."""
        transform = self.transform
        parts = transform.split_parts(rows)
        cond = transform.expand_template(parts.template)
        z = transform.encode_numbers(parts.numbers, cond)
        is_valid = transform.find_valid_rows(rows)
        is_solved = is_valid & parts.is_possible & (z.abs() < MAX_STANDARDIZED_VALUE).all(1)
        log_prob = self.compute_standardized_log_prob(z.where(is_solved[:, None], math.nan), cond, options)
        log_prob = (log_prob + transform.compute_parts_log_weight(parts, cond)).where(is_solved, -math.inf)
        return log_prob.where(is_valid, math.nan).to(rows.dtype)

    def get_endpoint_transforms(self, reverse: bool) -> tuple[TableTransform | LatentTransform, ...]:
        """Return the transforms of the input and of the output of a transport."""
        return (self.transform, self.source_transform) if reverse else (self.source_transform, self.transform)

    def iter_samples(
        self,
        n: int,
        seed: int | None,
        options: SolveOptions,
        conditions: Tensor,
        extrapolate: bool = False,
        where: Where = None,
    ) -> Iterator[Tensor]:
        """Yield the rows of `sample` in blocks, for `conditions` of shape (rows, len(self.conditions))."""
        constraints = resolve_constraints(where, self.transform, self.number_format)
        if not extrapolate:
            self.check_condition_range(conditions)
        total = n * len(conditions)
        for block, start in enumerate(range(0, total, SAMPLE_BLOCK_SIZE)):
            block_conditions = conditions[torch.arange(start, min(start + SAMPLE_BLOCK_SIZE, total)) // n]
            with use_random_stream(seed, "sample", block):
                x, is_rejected = self.sample_block(block_conditions, constraints, options)
            for attempt in range(MAX_REDRAWS):
                indices = is_rejected.nonzero()[:, 0]
                if not len(indices):
                    break
                with use_random_stream(seed, f"redraw {attempt}", block):
                    x[indices], is_rejected[indices] = self.sample_block(
                        block_conditions[indices], constraints, options
                    )
            yield x

    def sample_block(
        self, conditions: Tensor, constraints: Constraints, options: SolveOptions
    ) -> tuple[Tensor, Tensor]:
        """Return a row for each of `conditions`, and whether to redraw it: as a copy, or for its bounds."""
        transform = self.transform
        x0 = self.source.sample(len(conditions))
        encoded = transform.encode_conditions(conditions)
        states = conditions[:, :0]
        if constraints:
            states = sample_constrained_states(transform.discrete, encoded, constraints)
        elif transform.variable_indices:
            noise = torch.randn(len(conditions), len(transform.variable_indices))
            states, _ = transform.discrete.decode_noise(encoded, noise)
        template = transform.create_template(conditions, states)
        x0 = x0.where(ColumnLayout(self.condition_columns).find_valid_rows(conditions)[:, None], math.nan)
        z = self.transport_standardized(x0, options, transform.expand_template(template))
        x = transform.join_rows(z, template, quantize=True)
        is_copy = z.isnan().any(1) & self.traits.filters_copies
        return x.to(transform.dtype), is_copy | transform.find_bound_violations(x)

    def transport_standardized(
        self, z: Tensor, options: SolveOptions = FORWARD, cond: Tensor | None = None, guidance: float = 0.0
    ) -> Tensor:
        """Transport standardized points. A result that reproduces a stored training row becomes NaN."""
        result = super().transport_standardized(z, options, cond, guidance)
        if options.reverse or not self.traits.filters_copies:
            return result
        self.check_copy_fraction(options)
        return result.masked_fill(self.copy_detector.find_copies(result, cond)[:, None], math.nan)

    @cached_property
    def copy_detector(self) -> CopyDetector:
        stored = self.flow.get_stored_data()
        assert stored is not None
        return CopyDetector(self.transform, *stored)

    def check_copy_fraction(self, options: SolveOptions) -> None:
        """Reject a flow that mostly returns training rows, because its other outputs are near them."""
        stored = self.flow.get_stored_data()
        if stored is None or options in self.checked_solves:
            return
        with use_random_stream(0, "copy probe"):
            x0 = self.source.sample(COPY_PROBE_SIZE)
            cond = (
                None
                if stored[1] is None
                else stored[1].cpu()[torch.randint(len(stored[1]), (COPY_PROBE_SIZE,))]
            )
        fraction = (
            self.copy_detector.find_copies(super().transport_standardized(x0, options, cond), cond)
            .float()
            .mean()
        )
        if fraction > MAX_COPY_FRACTION:
            raise UnsupportedOperationError(
                f"{fraction:.0%} of this kernel flow's samples are copies of training rows. "
                "Train model=rf or model=cnf, or raise model.bandwidth and model.neighbours. "
                "allow_copies=true writes them anyway."
            )
        self.checked_solves.add(options)

    def find_extrapolation(self, conditions: Tensor) -> Tensor:
        """Return, for each value in `conditions`, whether it is far outside its training range."""
        is_outside = torch.zeros_like(conditions, dtype=torch.bool)
        for position, index in enumerate(self.transform.condition_indices):
            column = self.transform.columns[index]
            if isinstance(column, NumericColumn) and column.observed_range:
                low, high = column.observed_range
                margin = RANGE_MARGIN * (high - low) + 1e-6 * abs(high)
                values = self.transform.convert_date(conditions[:, position], index)
                is_outside[:, position] = (values < low - margin) | (values > high + margin)
        return is_outside

    def check_condition_range(self, conditions: Tensor) -> None:
        for row, position in self.find_extrapolation(conditions).nonzero()[:1].tolist():
            column = self.condition_columns[position]
            assert isinstance(column, NumericColumn) and column.observed_range is not None
            modeled = self.transform.convert_date(
                conditions[row, position], self.transform.condition_indices[position]
            )
            value, low, high = column.format_modeled_values(
                [float(modeled), *column.observed_range], digit_count=6
            )
            raise DataError(
                f"Row {row + 1} of given has {column.name}={value}, far outside the training range "
                f"of {low} to {high}, where the flow is unreliable. Pass extrapolate=true to sample anyway."
            )

    def mask_extrapolation(self, rows: Tensor, layout: ColumnLayout) -> Tensor:
        """Return `rows`, with an invalid value in each row whose conditions are out of range."""
        if not self.transform.has_numeric_conditions:
            return rows
        is_outside = self.find_extrapolation(rows[:, layout.condition_indices]).any(1)
        is_first = torch.arange(rows.shape[1], device=rows.device) == layout.modeled_indices[0]
        return rows.masked_fill(is_outside[:, None] & is_first, math.inf)

    def convert_conditions(self, given: Any, pool_unknown: bool = True) -> Tensor:
        """Return `given` as a tensor of shape (rows, len(self.conditions)). None gives one empty row."""
        if given is None and self.conditions:
            raise DataError(f"This flow is conditioned on {', '.join(self.conditions)}. Pass given=.")
        if given is not None and not self.conditions:
            raise DataError("This flow has no conditions. Remove given=, or train with data.condition=[c].")
        if given is None:
            return torch.empty(1, 0)
        return self.convert_to_tensor(given, self.condition_columns, pool_unknown).cpu()

    def convert_rows(
        self, x: Any, given: Any, layout: TableTransform | LatentTransform, extrapolate: bool
    ) -> Tensor:
        """Return the user's `x` and `given` as one tensor with the columns of `layout`."""
        is_latent = layout is not self.transform
        if given is None:
            rows = self.convert_to_tensor(x, layout.columns, are_names_optional=is_latent)
        else:
            conditions = self.convert_conditions(given)
            modeled = [column for column in layout.columns if not column.is_condition]
            x = self.convert_to_tensor(x, modeled, are_names_optional=is_latent)
            if len(conditions) not in (1, len(x)):
                raise DataError(
                    f"given has {len(conditions):,} rows. Pass one, or one for each of the {len(x):,} rows."
                )
            rows = layout.merge_conditions(x, conditions.to(x.device).expand(len(x), -1)).to(x.dtype)
        if extrapolate or not self.transform.has_numeric_conditions:
            return rows
        outside_count = int(self.find_extrapolation(rows[:, layout.condition_indices]).any(1).sum())
        if outside_count:
            logger.warning(
                f"{outside_count:,} rows have a condition far outside the training range, and no result. "
                "Pass extrapolate=true to solve them."
            )
        return self.mask_extrapolation(rows, layout)

    def convert_to_tensor(
        self,
        x: Any,
        columns: Sequence[AnyColumn],
        pool_unknown: bool = True,
        are_names_optional: bool = False,
    ) -> Tensor:
        """Return an array, a tensor, a data frame or a mapping as a tensor of shape (rows, len(columns))."""
        names = [column.name for column in columns]
        if isinstance(x, pl.Series) or type(x).__name__ == "Series":
            x = dict(x) if set(map(str, getattr(x, "keys", list)())) >= set(names) else x.to_numpy()
        if isinstance(x, Mapping):
            x = flatten_arrays(x, names)
        if isinstance(x, Mapping) or get_frame_backend(x):
            reader = RowReader(
                TableReader.from_frame(x, self.number_format), columns, are_names_optional, pool_unknown
            )
            return reader.read_all() if pool_unknown else reader.read_valid()
        try:
            rows = x if isinstance(x, Tensor) else torch.from_numpy(np.array(x))
        except (TypeError, ValueError):
            raise DataError(
                f"Expected numbers, or a data frame with the columns {', '.join(names)}."
            ) from None
        if rows.ndim < 2 and (len(names) == 1 or rows.numel() == len(names)):
            rows = rows.reshape(-1, len(names))
        if rows.ndim > 2:  # an array in each row, such as a time series
            rows = rows.flatten(1)
        if rows.ndim != 2 or rows.shape[1] != len(names):
            raise DataError(
                f"Expected shape (rows, {len(names)}) for {', '.join(names)}, got {tuple(rows.shape)}."
            )
        return rows if rows.dtype in (torch.float32, torch.float64) else rows.to(self.transform.dtype)
