"""Detection of columns that are linear functions of others, and of dates that follow other dates."""

import math
from collections.abc import Iterator
from fractions import Fraction

import numpy as np
from msgspec import structs

from flowrun.data.tables.formulas import Formula
from flowrun.data.tables.grids import detect_grid

MAX_COLUMNS = 256  # among more, no relation is sought
SAMPLE_SIZE = 5000
MIN_ROWS = 20  # beyond one for each column
MAX_RELATIVE_RESIDUAL = 0.05  # of a column's standard deviation
MIN_INDEPENDENT_VARIANCE = 1e-10  # a column with less would make the regression singular
MIN_COEFFICIENT_SCORE = 6  # in standard errors
MAX_RELATIVE_DELAY = 0.5  # the spread of the difference of two dates, relative to that of the later one

Columns = dict[str, np.ndarray]


def select_complete_rows(columns: Columns) -> Columns:
    """Return a sample of complete rows, without the columns that have too many missing values for one."""
    sample = {name: values[: 10 * SAMPLE_SIZE] for name, values in columns.items()}
    names = sorted(sample, key=lambda name: np.isnan(sample[name]).sum())
    is_complete = np.ones(len(sample[names[0]]), bool)
    selected: set[str] = set()
    for name in names:
        is_remaining = is_complete & ~np.isnan(sample[name])
        if is_remaining.sum() >= MIN_ROWS + 2 * len(selected):
            is_complete = is_remaining
            selected.add(name)
    indices = np.flatnonzero(is_complete)[:SAMPLE_SIZE]
    return {name: values[indices].astype(float) for name, values in sample.items() if name in selected}


def find_linear_formulas(columns: Columns, conditions: set[str], precision: float) -> dict[str, Formula]:
    """Return a formula for each of `columns` that others determine up to rounding. They form no cycle.

    `conditions` may only be sources. The values are known to the relative `precision`.
    """
    if not 1 < len(columns) <= MAX_COLUMNS:
        return {}
    with np.errstate(over="ignore"):
        sample = select_complete_rows(columns)
        sample = {name: values for name, values in sample.items() if 0 < values.std() < math.inf}
    if len(sample) < 2:
        return {}
    names = list(sample)
    correlations = np.corrcoef(list(sample.values()))
    if np.linalg.eigvalsh(correlations)[0] > MAX_RELATIVE_RESIDUAL**2:  # it bounds every residual variance
        return {}
    row_count = len(sample[names[0]])
    formulas = {}
    basis: list[int] = []
    for index in range(len(names)):
        inverse = np.linalg.inv(correlations[np.ix_(basis, basis)] + 1e-13 * np.eye(len(basis)))
        slopes = inverse @ correlations[basis, index]
        variance = max(1 - slopes @ correlations[basis, index], 1e-12)
        if variance > MAX_RELATIVE_RESIDUAL**2:
            basis.append(index)
            continue
        standard_errors = np.sqrt(variance * np.abs(inverse.diagonal()) / (row_count - len(basis)))
        is_source = np.abs(slopes) > MIN_COEFFICIENT_SCORE * standard_errors
        related = [*(names[i] for i in np.array(basis)[is_source]), names[index]]
        candidates = {}
        for target in rank_targets({name: sample[name] for name in related}, conditions):
            sources = [name for name in related if name != target]
            if formula := fit_formula(target, sources, sample, columns, precision):
                candidates[target] = formula
        if candidates:
            target = max(candidates, key=lambda name: candidates[name].tolerance > 0)  # the first exact one
            formulas[target] = candidates[target]
            basis = [i for i in [*basis, index] if names[i] != target]
        elif variance > MIN_INDEPENDENT_VARIANCE:
            basis.append(index)
    return formulas


def fit_slopes(target: np.ndarray, sources: list[np.ndarray]) -> np.ndarray:
    scales = np.std(sources, axis=1)
    centered = (np.transpose(sources) - np.mean(sources, axis=1)) / scales
    return np.linalg.lstsq(centered, target - target.mean(), rcond=None)[0] / scales


def rank_targets(related: Columns, conditions: set[str]) -> list[str]:
    """Order the `related` columns by their fitness to be computed: sums first, then those of most values.

    A difference could leave its bounds. A flag is never computed, because it could become -1.
    """
    if len(related) < 2:
        return []
    *sources, last = related.values()
    signs = np.sign([*fit_slopes(last, sources), -1])
    keys = {}
    for position, (name, values) in enumerate(related.items()):
        distinct_count = len(np.unique(values))
        if name not in conditions and distinct_count > 2:
            keys[name] = ((signs == signs[position]).sum() == 1, distinct_count, position)
    return sorted(keys, key=lambda name: keys[name], reverse=True)[:3]


def iter_roundings(values: np.ndarray) -> Iterator[np.ndarray]:
    """Yield simple numbers near `values`, the simplest first, and finally `values`."""
    yield values.round()
    for digit_count in range(1, 10):
        yield np.array([float(f"{value:.{digit_count}g}") for value in values])
        yield np.array([float(Fraction(value).limit_denominator(6**digit_count)) for value in values])
    yield values


def fit_formula(
    target: str, sources: list[str], sample: Columns, columns: Columns, precision: float
) -> Formula | None:
    """Return the formula that gives `target` from `sources` in all rows of `columns`, or None.

    If only the rounding of the sources explains the residuals, the formula has no tolerance.
    """
    step, origin = detect_grid(sample[target])
    slopes = fit_slopes(sample[target], [sample[name] for name in sources])
    magnitudes = np.array([np.abs(sample[name]).max() for name in sources])
    float_error = 4 * precision * (np.abs(slopes) @ magnitudes + np.abs(sample[target]).max())
    tolerances = [float_error]
    if step < MAX_RELATIVE_RESIDUAL * sample[target].std():
        source_steps = np.array([detect_grid(sample[name])[0] for name in sources])
        tolerances += [float_error + step / 2, float_error + 0.6 * (step + np.abs(slopes) @ source_steps)]

    def compute_residuals(rows: Columns, coefficients: np.ndarray) -> np.ndarray:
        residuals = rows[target].astype(float)
        for name, coefficient in zip(sources, coefficients, strict=True):
            residuals -= coefficient * rows[name]
        return residuals[~np.isnan(residuals)]

    for level, tolerance in enumerate(tolerances):
        for coefficients in iter_roundings(slopes):
            if np.ptp(compute_residuals(sample, coefficients)) > 2 * tolerance:
                continue
            residuals = compute_residuals(columns, coefficients)
            extremes = np.array([residuals.min(), residuals.max()])
            for (offset,) in iter_roundings(extremes.mean(keepdims=True)):
                if np.abs(extremes - offset).max() <= tolerance:
                    formula = create_formula(columns, target, sources, coefficients.tolist(), float(offset))
                    is_exact = level < 2
                    return structs.replace(
                        formula, tolerance=float(tolerance) * is_exact, step=step, origin=origin
                    )
    return None


def create_formula(
    columns: Columns, target: str, sources: list[str], coefficients: list[float], offset: float
) -> Formula:
    """Return a formula that keeps the sign of `target`, and fills missing sources with their medians."""
    fills = [
        float(np.nanquantile(columns[name][: SAMPLE_SIZE * 10], 0.5, method="lower")) for name in sources
    ]
    low = 0.0 if np.nanmin(columns[target]) >= 0 else -math.inf
    high = 0.0 if np.nanmax(columns[target]) <= 0 else math.inf
    return Formula(sources, coefficients, offset + 0.0, np.nan_to_num(fills).tolist(), low=low, high=high)


def find_date_offsets(dates: Columns, conditions: set[str]) -> dict[str, Formula]:
    """Return, for each of `dates` that stays near or after an earlier one, the formula that is that date.

    The `dates` have one unit. Modeling their difference keeps a delivery after its order.
    """
    names = sorted(dates, key=lambda name: (name not in conditions, np.nanmean(dates[name])))
    formulas = {}
    for position, name in enumerate(names):
        spreads = {}
        for base in names[:position] if name not in conditions else []:
            delays = (dates[name] - dates[base])[~np.isnan(dates[name])]
            has_placeholder = np.mean(dates[name] == np.nanmax(dates[name])) > 0.05  # such as 9999-12-31
            if (
                not has_placeholder
                and np.isnan(delays).mean() < 0.5
                and np.count_nonzero(~np.isnan(delays)) >= MIN_ROWS
            ):
                overlaps = np.nanmedian(dates[name]) < np.nanmax(dates[base])
                is_ordered = overlaps and np.nanmin(delays) >= 0
                if np.nanstd(delays) < (1.0 if is_ordered else MAX_RELATIVE_DELAY) * np.nanstd(dates[name]):
                    spreads[base] = (not is_ordered, np.nanstd(delays))
        if spreads:
            base = min(spreads, key=lambda base: spreads[base])
            formula = create_formula(dates, name, [base], [1.0], 0.0)
            formulas[name] = structs.replace(formula, low=-math.inf, high=math.inf)
    return formulas
