"""Plots of table rows, in which a category is an index and a missing value is NaN."""

import math
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
import torch

from flowrun.data.tables.columns import AnyColumn, CategoricalColumn, ContinuousColumn, NumericColumn
from flowrun.evaluation.plots import (
    MAX_PAIR_COLUMNS,
    PointSets,
    add_legend_below,
    create_figure,
    create_triangular_grid,
    draw_points,
    get_color,
    plot_samples,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_MARGINALS = 24
MAX_BARS = 12
MAX_BINS = 40
MAX_SEPARATE_MASSES = 3
MIN_SEPARATE_FRACTION = 0.03
LABEL_LINE_LENGTH = 20
MIN_TAIL_RATIO = 8  # of a log axis: the range, relative to the interquartile range
MAX_SCATTER_POINTS = 1500
TITLE_LINE_LENGTH = 28


def wrap_label(text: str, width: int = LABEL_LINE_LENGTH) -> str:
    """Return `text` on up to two lines. The middle of a longer one is elided, because its end may differ."""
    if len(text) > 2 * width:
        text = f"{text[: width - 1]}…{text[-width + 2 :]}"
    return "\n".join(textwrap.wrap(text, width)) or text


def format_labels(column: AnyColumn, values: Sequence[float]) -> list[str]:
    cells = column.format_values(pl.Series(values, dtype=pl.Float64).fill_nan(None))
    return [
        "(missing)" if cell is None else f"{cell:.6g}" if isinstance(cell, float) else str(cell)
        for cell in cells
    ]


class NumberAxis:
    """The limits, scale and bins that suit the pooled `values` of a numeric `column`."""

    def __init__(self, column: NumericColumn, values: np.ndarray) -> None:
        self.column = column
        values = values[np.isfinite(values)]
        values = values if len(values) else np.zeros(1)
        low, high = np.quantile(values, [0.002, 0.998], method="nearest")
        first, third = np.quantile(values[values != 0] if values.any() else values, [0.25, 0.75])
        self.low = float(low)
        self.high = float(high)
        is_heavy = high - low > MIN_TAIL_RATIO * (third - first) > 0 and not column.date_format
        self.is_log = bool(is_heavy and low >= 0 and high > 20 * first)
        # With zeros, the axis is linear below this value.
        self.threshold = float(np.quantile(values[values > 0], 0.02)) if self.is_log and low == 0 else 0.0
        self.step = column.step if isinstance(column, ContinuousColumn) and not column.formula else 0.0
        if column.date_format is not None:
            self.step = 0.0
        elif not self.step and column.is_integer:
            self.step = float(np.gcd.reduce((values - low).astype(np.int64))) or 1.0

    def convert(self, values: np.ndarray) -> np.ndarray:
        """Return row `values` in the coordinates of the axis, which for dates are days."""
        date_format = self.column.date_format
        if date_format is None:
            return values
        return date_format.convert_to_days(torch.from_numpy(np.array(values, float))).numpy()

    def compute_edges(self, bin_count: int) -> np.ndarray:
        """Return bin edges. On a grid, they lie between its points."""
        low, high = self.convert(np.array([self.low, self.high]))
        step = 1.0 if self.column.date_format and self.column.date_format.unit != "second" else self.step
        if self.is_log:
            edges = np.geomspace(self.threshold or low, high, bin_count + 1)
            edges = np.concatenate([[0], edges]) if self.threshold else edges
            if step:
                edges = np.unique(
                    low + step * (np.ceil((np.append(edges[:-1], high + step) - low) / step) - 0.5)
                )
            return edges
        width = (high - low) / bin_count or 1.0
        width = step * math.ceil(width / step) if step else width
        return low - step / 2 + width * np.arange(max(1, math.ceil((high - low + step) / width)) + 1)

    def configure(self, axes: "Axes", name: str) -> None:
        """Set the scale, limits and ticks of the axis `name`, x or y."""
        from matplotlib import dates, ticker

        axis = getattr(axes, f"{name}axis")
        low, high = self.compute_edges(MAX_BINS)[[0, -1]]
        if self.is_log:
            options: dict[str, Any] = {"linthresh": self.threshold, "linscale": 0.5} if self.threshold else {}
            getattr(axes, f"set_{name}scale")("symlog" if self.threshold else "log", **options)
            exponents = np.arange(math.ceil(math.log10(self.threshold or self.low)), math.log10(high))
            ticks = 10.0 ** exponents[:: len(exponents) // 4 + 1]
            axis.set_major_locator(ticker.FixedLocator([0, *ticks] if self.threshold else list(ticks)))
            axis.set_major_formatter(ticker.FuncFormatter(format_tick))
            axis.set_minor_locator(ticker.NullLocator())
        elif self.column.date_format is not None:
            locator = dates.AutoDateLocator(minticks=2, maxticks=5)
            axis.set_major_locator(locator)
            formatter = dates.ConciseDateFormatter(locator, show_offset=False)
            axis.set_major_formatter(
                formatter if self.column.date_format.has_date else dates.DateFormatter("%H:%M")
            )
        else:
            axis.set_major_locator(ticker.MaxNLocator(4, integer=self.column.is_integer))
            axis.set_major_formatter(ticker.FuncFormatter(format_tick))
        margin = 0 if self.is_log else 0.03 * (high - low)
        axes.set(**{f"{name}lim": (low - margin, high + margin)})


def format_tick(value: float, position: int) -> str:
    for factor, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if 10_000 <= abs(value) < 1e12 and abs(value) >= factor and len(f"{value / factor:.10g}") <= 5:
            return f"{value / factor:g}{suffix}"
    return f"{value:.8g}"


def find_separate_values(column: NumericColumn, pooled: np.ndarray) -> list[float]:
    """Return the values that would dominate a histogram, and NaN if any value is missing."""
    distinct, counts = np.unique(pooled[~np.isnan(pooled)], return_counts=True)
    order = np.argsort(-counts)[:MAX_SEPARATE_MASSES]
    threshold = max(MIN_SEPARATE_FRACTION * len(pooled), 4 * np.sort(counts)[-8:].min(initial=len(pooled)))
    separate = (
        distinct[order][counts[order] > threshold]
        if column.point_masses and len(distinct) > MAX_BINS
        else distinct[:0]
    )
    return [*sorted(separate), *[math.nan] * bool(np.isnan(pooled).any())]


def match_values(values: np.ndarray, targets: Sequence[float]) -> np.ndarray:
    """Return whether each of `values` equals each of `targets`, counting NaN as equal to NaN."""
    return (values[:, None] == targets) | (np.isnan(values[:, None]) & np.isnan(targets))


def draw_frequencies(
    axes: "Axes", values: PointSets, column: AnyColumn, shown: list[float], is_vertical: bool
) -> None:
    """Draw, for each set of `values`, the fraction that equals each of the `shown` values."""
    positions = np.arange(len(shown))
    width = 0.8 / len(values)
    for index, (label, x) in enumerate(values.items()):
        draw_bars = axes.bar if is_vertical else axes.barh
        offset = (index + 0.5) * width - 0.4
        draw_bars(
            positions + offset, match_values(x, shown).mean(0), width, color=get_color(label), label=label
        )
    labels = [wrap_label(label) for label in format_labels(column, shown)]
    if is_vertical:
        axes.set_xticks(positions, labels, rotation=90 if len(shown) > 1 else 0, fontsize=7)
        axes.tick_params(axis="y", labelsize=7)
    else:
        axes.set_yticks(positions, labels, fontsize=7 if len(shown) > 6 else 8, linespacing=0.8)
        axes.locator_params(axis="x", nbins=4)
        axes.invert_yaxis()


def draw_histograms(axes: "Axes", values: PointSets, axis: NumberAxis, row_counts: list[int]) -> None:
    edges = axis.compute_edges(int(np.clip(1.5 * min(map(len, values.values())) ** 0.5, 8, MAX_BINS)))
    for (label, x), row_count in zip(values.items(), row_counts, strict=True):
        fractions = np.histogram(axis.convert(x[np.isfinite(x)]), edges)[0] / row_count
        axes.stairs(fractions, edges, color=get_color(label), label=label)
    axis.configure(axes, "x")


def draw_marginal(figure: Any, values: PointSets, column: AnyColumn) -> "Axes":
    """Draw bars for few values. Otherwise draw a histogram, beside point masses and missing values."""
    pooled = np.concatenate(list(values.values()))
    distinct, counts = np.unique(pooled, return_counts=True)
    title = wrap_label(column.name, TITLE_LINE_LENGTH)
    if isinstance(column, CategoricalColumn) or len(distinct) <= MAX_BARS:
        shown = distinct[np.sort(np.argsort(-counts, kind="stable")[:MAX_BARS])]
        axes = figure.subplots()
        draw_frequencies(axes, values, column, shown.tolist(), is_vertical=False)
        figure.suptitle(
            title + (f" ({MAX_BARS} of {len(distinct):,})" if len(distinct) > MAX_BARS else ""), fontsize=9
        )
        return axes
    separate = find_separate_values(column, pooled)
    ratios = [3, 0.3 + 0.3 * len(separate)] if separate else [1]
    axes, *others = figure.subplots(1, len(ratios), width_ratios=ratios, squeeze=False)[0]
    remainders = {label: x[~match_values(x, separate).any(1)] for label, x in values.items()}
    axis = NumberAxis(column, np.concatenate(list(remainders.values())))
    draw_histograms(axes, remainders, axis, [len(x) for x in values.values()])
    for other in others:
        draw_frequencies(other, values, column, separate, is_vertical=True)
    figure.suptitle(title, fontsize=9)
    return axes


def plot_marginals(paths: Sequence[Path], row_sets: PointSets, columns: Sequence[AnyColumn]) -> None:
    """Plot the fraction of the rows of each of `row_sets` at each value of each of `columns`."""
    columns = columns[:MAX_MARGINALS]
    width = min(4, len(columns))
    height = math.ceil(len(columns) / width)
    with create_figure(paths, 3.1 * max(width, 1.3), 2.5 * height + 0.3) as figure:
        panels = figure.subfigures(height, width, squeeze=False)
        for index, column in enumerate(columns):
            axes = draw_marginal(
                panels.flat[index], {label: x[:, index] for label, x in row_sets.items()}, column
            )
        add_legend_below(axes, title="fraction of rows")


def plot_column_pairs(paths: Sequence[Path], row_sets: PointSets, columns: Sequence[AnyColumn]) -> None:
    """Plot each pair of the numeric `columns` that have the most values, with histograms on the diagonal."""
    pooled = np.concatenate(list(row_sets.values()))
    numeric = {i: column for i, column in enumerate(columns) if isinstance(column, NumericColumn)}
    by_resolution = sorted(numeric, key=lambda index: -min(100, len(np.unique(pooled[:, index]))))
    indices = sorted(by_resolution[:MAX_PAIR_COLUMNS])
    scales = [NumberAxis(numeric[index], pooled[:, index]) for index in indices]
    point_count = min(MAX_SCATTER_POINTS, *map(len, row_sets.values())) if len(row_sets) > 1 else None
    with create_triangular_grid(paths, len(indices)) as grid:
        for (i, j), axes in grid.items():
            if i == j:
                values = {label: x[:, indices[i]] for label, x in row_sets.items()}
                draw_histograms(axes, values, scales[i], [len(x) for x in values.values()])
                axes.set_yticks([])
            else:
                for label, x in row_sets.items():
                    points = np.stack(
                        [scales[k].convert(x[:point_count, indices[k]]) for k in (j, i)], axis=1
                    )
                    draw_points(axes, points, get_color(label))
                scales[j].configure(axes, "x")
                scales[i].configure(axes, "y")
                axes.set_ylabel(wrap_label(columns[indices[i]].name))
            axes.set_xlabel(wrap_label(columns[indices[j]].name))
            axes.label_outer()
        grid[0, 0].figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="upper right", frameon=False)


def plot_sampled_rows(path: Path, rows: np.ndarray, columns: Sequence[AnyColumn]) -> None:
    """Plot two plain numbers as points, more in pairs, and a table with fewer by its marginals."""
    numeric = [index for index, column in enumerate(columns) if isinstance(column, NumericColumn)]
    if len(numeric) < 2:
        plot_marginals([path], {"samples": rows}, columns)
    elif len(numeric) == 2 and not any(getattr(column, "date_format", None) for column in columns):
        plot_samples(path, {"samples": rows[:, numeric]}, [columns[index].name for index in numeric])
    else:
        plot_column_pairs([path], {"samples": rows[: MAX_SCATTER_POINTS * 10]}, columns)
