"""Inference of a numeric column's type, grid, bounds and shape from its values."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from msgspec import structs

from flowrun.data.tables.calendar import SECONDS_PER_DAY, SECONDS_PER_HOUR
from flowrun.data.tables.columns import ContinuousColumn, CyclicColumn, DiscreteColumn
from flowrun.data.tables.grids import (
    SAMPLE_SIZE,
    dequantize_sorted,
    detect_grid,
    has_sharp_edge,
    round_outward,
)
from flowrun.data.tables.point_masses import find_point_masses

MAX_RATING_LEVELS = 12  # a column with no more grid points, such as a rating, stays within their range
MIN_CONTINUOUS_VALUES = 10  # fewer would be disclosed by their own bounds and moments
MIN_CYCLE_COUNT = 4
# By the unit of the dates, the number and the length of the phases of each cycle, from coarse to fine.
CYCLES = {"day": [(7, 1)], "second": [(7, SECONDS_PER_DAY), (24, SECONDS_PER_HOUR), (168, SECONDS_PER_HOUR)]}


@dataclass(frozen=True)
class NumericRules:
    """What the options and the size of the table decide about one numeric column."""

    step: float | None = None  # replaces the detected step
    bounds: tuple[float, float] | None = None
    bound_to_range: bool = False
    is_warped: bool | None = None  # None means detect
    is_discrete: bool | None = False  # True makes every recurring value a point mass; None means detect
    min_count: int = 1  # of the rows of a point mass


def detect_shape(ordered: np.ndarray) -> str:
    """Return "skewed" or "heavy-tailed" if `ordered` differs significantly from a normal sample."""
    n = len(ordered)
    with np.errstate(all="ignore"):
        scores = (ordered - ordered.mean()) / ordered.std()
    squares = scores**2  # NumPy is slow at any other power
    if abs((squares * scores).mean()) > 0.5 + 2 * math.sqrt(6 / n):
        return "skewed"
    return "heavy-tailed" if (squares**2).mean() > 4 + 2 * math.sqrt(24 / n) else ""


def infer_numeric_column(
    column: ContinuousColumn,
    values: np.ndarray,
    rules: NumericRules = NumericRules(),
) -> DiscreteColumn | ContinuousColumn:
    """Return the type that suits the present, modeled `values`, with the other fields of `column`."""
    low = float(values.min())
    high = float(values.max())
    column = structs.replace(column, observed_range=round_outward(low, high, high - low))
    if column.is_condition:
        return infer_continuous_column(column, values, rules) if low < high else column
    masses = np.array([low])
    if low < high:
        masses = find_point_masses(values, rules.min_count, rules.is_discrete)
    if rules.bounds and low < high:
        masses = masses[(masses >= rules.bounds[0]) & (masses <= rules.bounds[1])]
    column = structs.replace(column, point_masses=masses.tolist())
    remainder = values[~np.isin(values, masses)] if len(masses) else values
    if not len(remainder):
        return DiscreteColumn(**{name: getattr(column, name) for name in DiscreteColumn.__struct_fields__})
    if len(remainder) < MIN_CONTINUOUS_VALUES or remainder.min() == remainder.max():
        return structs.replace(infer_continuous_column(column, values, rules), warp="")
    if column.date_format is not None and column.formula is None:
        return infer_date_column(column, remainder, rules)
    return infer_continuous_column(column, remainder, rules)


def infer_continuous_column(
    column: ContinuousColumn, values: np.ndarray, rules: NumericRules
) -> ContinuousColumn:
    """Return `column` with the grid, bounds and warp of `values`, which are not all equal."""
    low = float(values.min())
    high = float(values.max())
    detected_step, origin = detect_grid(values)
    step = detected_step if rules.step is None else rules.step
    ordered = dequantize_sorted(values[:SAMPLE_SIZE], step)
    has_low_edge = has_sharp_edge(ordered)
    has_high_edge = has_sharp_edge(ordered[::-1])
    bound_to_range = rules.bound_to_range or high - low < MAX_RATING_LEVELS * step
    is_bounded = (has_low_edge or has_high_edge) and not column.is_condition
    if not (has_low_edge or bound_to_range):
        low = 0.0 if low >= 0 else -math.inf
    if not (has_high_edge or bound_to_range):
        high = 0.0 if high <= 0 else math.inf
    low, high = rules.bounds or (low, high)
    warp = detect_shape(ordered) or ("bounded" if is_bounded else "")
    if rules.is_warped is not None:
        warp = "by data.warp" if rules.is_warped else ""
    origin = origin if step and step == detected_step else 0.0
    is_on_integers = step > 0 and float(step).is_integer() and float(origin).is_integer()
    has_integer_masses = all(value.is_integer() for value in column.point_masses)
    is_integer = column.is_integer if column.formula else is_on_integers and has_integer_masses
    return structs.replace(
        column, step=step, origin=origin, low=low, high=high, warp=warp, is_integer=is_integer
    )


def infer_date_column(column: ContinuousColumn, values: np.ndarray, rules: NumericRules) -> ContinuousColumn:
    """Return `column` for the dates `values`, with their weekly or daily pattern if they have one."""
    assert column.date_format is not None
    first = float(values.min())
    last = float(values.max())
    step = float(np.gcd.reduce(np.round((values - first) * 1e6).astype(np.int64))) / 1e6
    cycle_start = first % step - step / 2
    best_evidence = 0.0
    for phase_count, phase_length in CYCLES.get(column.date_format.unit, []):
        is_aligned = phase_length >= step and round(phase_length / step, 3).is_integer()
        if not is_aligned or last - first < MIN_CYCLE_COUNT * phase_count * phase_length:
            continue
        phases = ((values - cycle_start) // phase_length % phase_count).astype(int)
        evidence = measure_nonuniformity(np.bincount(phases, minlength=phase_count))
        if evidence > best_evidence:
            best_evidence = evidence
            fields: dict[str, Any] = {
                name: getattr(column, name) for name in ContinuousColumn.__struct_fields__
            }
            column = CyclicColumn(
                **fields,
                phase_count=phase_count,
                phase_length=phase_length,
                cycle_start=cycle_start,
                first_value=first,
                last_value=last,
            )
    numbers = column.extract_numbers(torch.from_numpy(values)).numpy()
    if rules.step is not None:
        step = rules.step
    date_rules = NumericRules(step, bound_to_range=True, is_warped=rules.is_warped)
    return structs.replace(infer_continuous_column(column, numbers, date_rules), origin=float(numbers.min()))


def measure_nonuniformity(counts: np.ndarray) -> float:
    """Return the log-likelihood ratio of `counts` against equal frequencies, less a chance margin."""
    present = counts[counts > 0]
    return float(present @ np.log(present / counts.mean())) - len(counts) - 3
