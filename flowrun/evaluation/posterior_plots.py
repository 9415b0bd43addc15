"""Plots of posteriors: the corner plot of one observation, and the calibration over many."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from flowrun.data.tables.columns import AnyColumn, NumericColumn
from flowrun.evaluation.calibration import SIGNIFICANCE, Calibration, compute_gap_limit
from flowrun.evaluation.plots import create_axes_grid, create_triangular_grid
from flowrun.evaluation.style import BACKGROUND_COLOR, BLACK, MODEL_COLOR, NEUTRAL_COLOR
from flowrun.evaluation.table_plots import NumberAxis, draw_histograms, plot_marginals, wrap_label

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_CORNER_COLUMNS = 10
MAX_RANK_PANELS = 11
CONTOUR_BIN_COUNT = 60
CONTOUR_MASSES = (0.95, 0.68)


def format_interval(values: np.ndarray) -> str:
    """Return the median of `values` and its distances to the ends of their central 68%."""
    low, median, high = np.nanquantile(values, [0.16, 0.5, 0.84])
    if low == high:
        return f"{median:g}"
    exponent = math.floor(math.log10(high - low))
    if abs(exponent) > 4:
        return f"{median:.4g} (+{high - median:.2g}, -{median - low:.2g})"
    digits = max(0, 1 - exponent)
    return f"{median:.{digits}f} (+{high - median:.{digits}f}, -{median - low:.{digits}f})"


def draw_credible_regions(axes: "Axes", points: np.ndarray, scales: Sequence[NumberAxis]) -> None:
    """Shade the smallest regions that hold `CONTOUR_MASSES` of the `points`, which have two columns."""
    from scipy.ndimage import gaussian_filter  # slow to import

    x, y = (
        scale.convert(values)
        for scale, values in zip(scales, points[np.isfinite(points).all(1)].T, strict=True)
    )
    edges = [scale.compute_edges(CONTOUR_BIN_COUNT) for scale in scales]
    axes.scatter(x[:3000], y[:3000], s=1, c=NEUTRAL_COLOR, alpha=0.25, linewidths=0, rasterized=True)
    if min(map(len, edges)) < 4 or not len(x):
        return
    smoothing = 8 / len(x) ** (1 / 6)  # in bins; reflection keeps the density right at a bound
    counts = gaussian_filter(np.histogram2d(x, y, edges)[0], smoothing, mode="reflect")
    ordered = np.sort(counts.ravel())[::-1]
    levels = np.unique(ordered[np.searchsorted(ordered.cumsum(), np.array(CONTOUR_MASSES) * ordered.sum())])
    centers = [(values[1:] + values[:-1]) / 2 for values in edges]
    for level in levels:
        axes.contourf(*centers, counts.T, [level, np.inf], colors=MODEL_COLOR, alpha=0.35)
    axes.contour(*centers, counts.T, levels, colors=MODEL_COLOR, linewidths=0.7)


def plot_corner(
    paths: Sequence[Path],
    draws: np.ndarray,
    columns: Sequence[AnyColumn],
    title: str,
    truth: np.ndarray | None = None,
) -> None:
    """Plot the marginals of the numeric `columns` of `draws` and of each pair, with any `truth` marked."""
    numeric = {i: column for i, column in enumerate(columns) if isinstance(column, NumericColumn)}
    indices = [index for index in numeric if np.isfinite(draws[:, index]).any()][:MAX_CORNER_COLUMNS]
    if not indices:
        return plot_marginals(paths, {"samples": draws}, columns)
    scales = [NumberAxis(numeric[index], draws[:, index]) for index in indices]
    with create_triangular_grid(paths, len(indices)) as grid:
        for (row, column), axes in grid.items():
            values = draws[:, indices[column]]
            if row == column:
                draw_histograms(axes, {"samples": values}, scales[row], [len(draws)])
                axes.set_yticks([])
                axes.spines["left"].set_visible(False)
                if numeric[indices[row]].date_format is None:
                    axes.set_title(format_interval(values), fontsize=8)
            else:
                draw_credible_regions(
                    axes, draws[:, [indices[column], indices[row]]], [scales[column], scales[row]]
                )
                scales[column].configure(axes, "x")
                scales[row].configure(axes, "y")
                axes.set_ylabel(wrap_label(columns[indices[row]].name))
            if truth is not None:
                axes.axvline(scales[column].convert(truth[[indices[column]]])[0], color=BLACK, linewidth=0.8)
                if row != column:
                    axes.axhline(scales[row].convert(truth[[indices[row]]])[0], color=BLACK, linewidth=0.8)
            axes.set_xlabel(wrap_label(columns[indices[column]].name))
            axes.tick_params(axis="x", labelrotation=45)
            axes.label_outer()
        shown = f" ({len(indices)} of {len(numeric)} columns)" if len(indices) < len(numeric) else ""
        grid[0, 0].figure.suptitle(title + shown, fontsize=9)


def draw_coverage(axes: "Axes", credibilities: np.ndarray) -> None:
    levels = np.linspace(0, 1, 101)
    limit = compute_gap_limit(len(credibilities))
    axes.fill_between(levels, levels - limit, levels + limit, color=BACKGROUND_COLOR, linewidth=0)
    axes.plot(levels, (credibilities[:, None] <= levels).mean(0), color=MODEL_COLOR)
    axes.set(
        xlim=(0, 1),
        ylim=(0, 1),
        title="Coverage (TARP)",
        xlabel="nominal coverage",
        ylabel="expected coverage",
    )


def draw_ranks(axes: "Axes", ranks: np.ndarray, name: str) -> None:
    from scipy.stats import binom  # slow to import

    bin_count = int(np.clip(len(ranks) // 20, 2, 20))
    band = binom.interval(1 - SIGNIFICANCE / bin_count, len(ranks), 1 / bin_count)
    axes.axhspan(*band, color=BACKGROUND_COLOR, linewidth=0)
    axes.stairs(*np.histogram(ranks, bin_count, (0, 1)), color=MODEL_COLOR, baseline=None, linewidth=1.5)
    axes.set(xlim=(0, 1), title=wrap_label(name), xlabel="rank of the true value", ylabel="test rows")
    axes.set_ylim(bottom=0)


def plot_calibration(paths: Sequence[Path], calibration: Calibration) -> None:
    """Plot the coverage curve, and the rank histograms of the columns that are furthest from uniform."""
    ranks = calibration.statistics.ranks.numpy()
    indices = sorted(np.argsort(calibration.statistics.compute_rank_gaps())[-MAX_RANK_PANELS:])
    width = min(4, len(indices) + 1) if len(indices) != 5 else 3
    with create_axes_grid(paths, math.ceil((len(indices) + 1) / width), width, (2.7, 2.6)) as grid:
        draw_coverage(grid[0, 0], calibration.statistics.credibilities.numpy())
        for axes, index in zip(grid.flat[1:], indices, strict=False):
            draw_ranks(axes, ranks[:, index], calibration.columns[index].name)
        for axes in grid.flat[len(indices) + 1 :]:
            axes.remove()
        grid[0, 0].figure.suptitle("An exact posterior stays in each gray band 95% of the time", fontsize=9)
