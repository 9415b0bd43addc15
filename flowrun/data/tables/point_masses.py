"""Detection of the values of a numeric column that have a probability of their own."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from flowrun.data.tables.grids import SAMPLE_SIZE, detect_grid

MAX_FEW_VALUES = 16  # a column with no more recurring values is discrete at any size
MAX_ORDINAL_VALUES = 256
MIN_ROWS_PER_VALUE = 100  # with fewer, a smooth histogram is estimated better by the flow
MIN_DISCRETE_FRACTION = 0.8  # of the rows that the values of a discrete column cover
MIN_SPIKE_FRACTION = 0.002  # of the rows, for a point mass in a column that is otherwise continuous
MAX_POINT_MASSES = 5000
MAX_SMALL_CODE = 99  # such a number discloses no record, however rare it is
NEIGHBOR_COUNT = 4  # on each side
MIN_SPIKE_EVIDENCE = 5.0  # a log-likelihood ratio, beyond the correction for the number of tests


def find_spikes(distinct: np.ndarray, counts: np.ndarray, step: float) -> np.ndarray:
    """Return which `distinct` values are much more frequent than the density of their neighbors explains."""
    padded_counts = np.pad(counts, NEIGHBOR_COUNT, mode="reflect")
    windows = sliding_window_view(padded_counts, 2 * NEIGHBOR_COUNT + 1)
    neighbor_counts = np.median(np.delete(windows, NEIGHBOR_COUNT, axis=1), axis=1)
    gaps = np.pad(np.diff(distinct), NEIGHBOR_COUNT, mode="reflect")
    spacings = np.median(sliding_window_view(gaps, 2 * NEIGHBOR_COUNT), axis=1)
    expected = np.maximum(neighbor_counts * np.minimum(1, step / spacings), 1e-3)
    log_ratio = counts * np.log(counts / expected) - (counts - expected)  # of two Poisson rates
    test_count = min(counts.sum() ** 2, np.ptp(distinct) / step + 1 if step else np.inf)
    return (counts > 2 * expected) & (log_ratio > np.log(test_count) + MIN_SPIKE_EVIDENCE)


def find_point_masses(values: np.ndarray, min_count: int, is_discrete: bool | None) -> np.ndarray:
    """Return the point masses of `values`, which are not all equal, in ascending order.

    They are all values of at least `min_count` rows in a column that `is_discrete`, and otherwise only the
    spikes of its histogram. None detects whether it is, and False gives no point masses.
    """
    if is_discrete is False:
        return np.empty(0)
    distinct, counts = np.unique(values[:SAMPLE_SIZE], return_counts=True)
    if len(distinct) <= 2 * MAX_POINT_MASSES:
        distinct, counts = np.unique(values, return_counts=True)
    else:  # a sample shows the spikes of a continuous column, in far less memory
        values = values[:SAMPLE_SIZE]
    is_common = counts >= min_count
    if len(counts) > MAX_POINT_MASSES:
        is_common &= counts > np.partition(counts, -MAX_POINT_MASSES - 1)[-MAX_POINT_MASSES - 1]
    common_count = int(is_common.sum())
    if is_discrete or not common_count:
        return distinct[is_common]
    step = detect_grid(values)[0]
    if counts[is_common].sum() >= MIN_DISCRETE_FRACTION * len(values):
        is_small = (distinct == distinct.round()).all() and np.abs(distinct).max() <= MAX_SMALL_CODE
        has_gaps = len(distinct) < np.ptp(distinct) / 2
        if is_small and (len(distinct) == 2 or (has_gaps and len(distinct) <= MAX_FEW_VALUES // 2)):
            return distinct
        if common_count <= max(MAX_FEW_VALUES, min(MAX_ORDINAL_VALUES, len(values) / MIN_ROWS_PER_VALUE)):
            return distinct[is_common]
    is_spike = is_common & find_spikes(distinct, counts, step)
    if counts[is_spike].sum() >= MIN_DISCRETE_FRACTION * len(values):
        return distinct[is_common]
    return distinct[is_spike & (counts >= MIN_SPIKE_FRACTION * len(values))]
