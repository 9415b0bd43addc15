"""Plots of arrays, saved as PNG or PDF files. None requires a display."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from flowrun.core.files import open_atomic
from flowrun.core.types import Metrics
from flowrun.evaluation.style import (
    BACKGROUND_COLOR,
    DATA_COLOR,
    MODEL_COLOR,
    NEUTRAL_COLOR,
    RC_PARAMS,
    SOURCE_COLOR,
)
from flowrun.runs.metric_specs import find_loss_name

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MAX_PAIR_COLUMNS = 6
NONNEGATIVE_LOSSES = ("mse", "mixed", "huber", "lpips")

PointSets = dict[str, np.ndarray]


def get_color(label: str) -> str:
    return MODEL_COLOR if label in ("samples", "model") else DATA_COLOR


@contextmanager
def suppress_font_messages() -> Iterator[None]:
    """Hide the hundreds of lines that fontTools logs for each PDF, if the user's log level is INFO."""
    font_logger = logging.getLogger("fontTools")
    level = font_logger.level
    font_logger.setLevel(logging.WARNING)
    try:
        yield
    finally:
        font_logger.setLevel(level)


@contextmanager
def create_figure(paths: Path | Sequence[Path], width: float, height: float) -> Iterator["Figure"]:
    """Yield a figure of `width` by `height` inches, and save it to `paths` when the block ends."""
    import matplotlib  # slow to import
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure
    from matplotlib.layout_engine import ConstrainedLayoutEngine

    with matplotlib.rc_context(RC_PARAMS):
        layout = ConstrainedLayoutEngine()
        figure = Figure(figsize=(width, height), dpi=120, layout=layout)
        FigureCanvasAgg(figure)
        yield figure
        layout.execute(figure)
        figure.set_layout_engine(None)  # with any engine, each save would draw the figure twice
        for path in [paths] if isinstance(paths, Path) else paths:
            with open_atomic(path) as file, suppress_font_messages():
                figure.savefig(file, format=path.suffix[1:].lower(), dpi="figure")


@contextmanager
def create_axes_grid(
    paths: Path | Sequence[Path], rows: int, columns: int, size: tuple[float, float], **options: Any
) -> Iterator[Any]:
    """Yield a grid of axes, each of `size` inches, on a figure from `create_figure`."""
    with create_figure(paths, size[0] * columns, size[1] * rows) as figure:
        yield figure.subplots(rows, columns, squeeze=False, **options)


@contextmanager
def create_triangular_grid(paths: Path | Sequence[Path], count: int) -> Iterator[dict[tuple[int, int], Any]]:
    """Yield the axes on and below the diagonal of a pair plot of `count` variables, by row and column."""
    side = max(4.5, 1.75 * count)
    with create_figure(paths, side, side) as figure:
        cells = figure.add_gridspec(count, count)
        yield {(i, j): figure.add_subplot(cells[i, j]) for i in range(count) for j in range(i + 1)}


def compute_limits(points: np.ndarray) -> np.ndarray:
    """Return axis limits of shape (columns, 2) that contain all `points` but the outliers."""
    points = np.where(np.isnan(points).all(0), 0, points)
    low, high = np.nanquantile(points, [0.002, 0.998], axis=0)
    margin = np.where(high > low, 0.1 * (high - low), 1.0)
    return np.stack([low - margin, high + margin], axis=1)


def label_axes(axes: "Axes", title: str, names: Sequence[str], limits: np.ndarray) -> None:
    axes.set(title=title, xlabel=names[0], ylabel=names[1], xlim=limits[0], ylim=limits[1])
    axes.label_outer()


def draw_points(axes: "Axes", points: np.ndarray, color: str, label: str | None = None) -> None:
    size, alpha = (3, 0.4) if len(points) > 1000 else (8, 0.7)
    axes.scatter(points[:, 0], points[:, 1], s=size, c=color, alpha=alpha, linewidths=0, label=label)


def add_legend_below(axes: "Axes", **options: Any) -> None:
    handles, labels = axes.get_legend_handles_labels()
    axes.figure.figure.legend(  # the root figure, if the axes are in a subfigure
        handles, labels, loc="outside lower center", ncols=len(labels), frameon=False, **options
    )


def plot_loss_history(path: Path, history: list[Metrics], best_step: int) -> None:
    """Plot the first loss term and the validation loss against the step."""
    name = find_loss_name(history)
    if name is None:
        return
    training, validation = (
        np.array([(row["step"], row[key]) for row in history if key in row]).reshape(-1, 2)
        for key in (name, "validation")
    )
    with create_axes_grid(path, 1, 1, (6, 3.6)) as ((axes,),):
        axes.plot(*training.T, color=DATA_COLOR, linewidth=1, label="training")
        axes.plot(*validation.T, "o-", color=MODEL_COLOR, markersize=3, label="validation")
        axes.axvline(best_step, color=NEUTRAL_COLOR, linestyle=":", label="weights kept")
        axes.set(xlabel="step", ylabel=name.replace("_", " "))
        losses = training[:, 1]
        if name in NONNEGATIVE_LOSSES and losses.min() > 0 and (validation[:, 1] > 0).all():
            axes.set_yscale("log" if losses.max() > 10 * losses.min() else "linear")
            axes.yaxis.set_major_formatter("{x:g}")
            axes.yaxis.set_minor_formatter("")
        axes.legend(frameon=False)


def plot_samples(path: Path, point_sets: PointSets, names: Sequence[str]) -> None:
    """Plot two-dimensional `point_sets` side by side, and any others together in a pair plot."""
    limits = compute_limits(np.concatenate(list(point_sets.values())))
    if len(names) != 2:
        return plot_pairs(path, point_sets, names[:MAX_PAIR_COLUMNS], limits)
    with create_axes_grid(path, 1, len(point_sets), (3.8, 3.8), sharex=True, sharey=True) as (row,):
        for axes, (label, points) in zip(row, point_sets.items(), strict=True):
            draw_points(axes, points, get_color(label))
            label_axes(axes, label, names, limits)


def plot_pairs(path: Path, point_sets: PointSets, names: Sequence[str], limits: np.ndarray) -> None:
    with create_triangular_grid(path, len(names)) as grid:
        for (i, j), axes in grid.items():
            for label, points in point_sets.items():
                color = get_color(label)
                if i == j:
                    axes.hist(
                        points[:, i],
                        40,
                        range=limits[i],
                        density=True,
                        histtype="step",
                        color=color,
                        label=label,
                    )
                else:
                    draw_points(axes, points[:1500, [j, i]], color)
            axes.set(xlabel=names[j], xlim=limits[j])
            axes.set(**({"yticks": []} if i == j else {"ylabel": names[i], "ylim": limits[i]}))
            axes.locator_params(nbins=3)
            axes.label_outer()
        grid[0, 0].figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="upper right", frameon=False)


def plot_nearest_distances(paths: Sequence[Path], distances: PointSets) -> None:
    with create_axes_grid(paths, 1, 1, (5, 3.4)) as ((axes,),):
        for label, values in distances.items():
            axes.ecdf(values, color=get_color(label), label=label)
        axes.set(xlabel="distance to the nearest training row (standardized)", ylabel="cumulative fraction")
        axes.set_xlim(left=0)
        axes.legend(frameon=False)


def plot_densities(
    path: Path, densities: PointSets, data: np.ndarray | None, names: Sequence[str], limits: np.ndarray
) -> None:
    """Plot `densities` on a 1-D or 2-D grid over `limits`, on one color scale and beside the `data`."""
    if len(names) == 1:
        with create_axes_grid(path, 1, 1, (6, 3.6)) as ((axes,),):
            if data is not None:
                axes.hist(
                    data[:, 0], 60, range=limits[0], density=True, color=DATA_COLOR, alpha=0.3, label="data"
                )
            for label, density in densities.items():
                axes.plot(
                    np.linspace(limits[0, 0], limits[0, 1], len(density)),
                    density,
                    color=get_color(label),
                    label=label,
                )
            axes.set(xlabel=names[0], ylabel="density")
            axes.legend(frameon=False)
        return
    maximum = max(np.quantile(density, 0.999) for density in densities.values())
    with create_axes_grid(
        path, 1, len(densities) + (data is not None), (3.8, 3.6), sharex=True, sharey=True
    ) as (row,):
        if data is not None:
            draw_points(row[0], data, DATA_COLOR)
            label_axes(row[0], "data", names, limits)
        for axes, (label, density) in zip(row[-len(densities) :], densities.items(), strict=True):
            image = axes.imshow(
                density.T, origin="lower", extent=limits.ravel(), aspect="auto", vmin=0, vmax=maximum
            )
            label_axes(axes, f"{label} density", names, limits)
        axes.figure.colorbar(image)


def plot_trajectories(
    path: Path, trajectories: np.ndarray, data: np.ndarray | None, names: Sequence[str]
) -> None:
    """Plot `trajectories` of shape (frames, points, dim) in the first two columns, or against time in 1-D."""
    from matplotlib.collections import LineCollection

    if len(names) == 1:
        times = np.broadcast_to(np.linspace(0, 1, len(trajectories))[:, None, None], trajectories.shape)
        trajectories = np.concatenate([times, trajectories], axis=2)
        names = ["t", *names]
        data = None
    with create_axes_grid(path, 1, 1, (5, 4.8)) as ((axes,),):
        if data is not None:
            draw_points(axes, data, BACKGROUND_COLOR, "data")
        lines = list(trajectories[..., :2].swapaxes(0, 1))
        axes.add_collection(LineCollection(lines, colors=DATA_COLOR, linewidths=0.6, alpha=0.6))
        draw_points(axes, trajectories[0], SOURCE_COLOR, "start")
        draw_points(axes, trajectories[-1], MODEL_COLOR, "end")
        limits = compute_limits(trajectories.reshape(-1, trajectories.shape[2]))
        label_axes(axes, "trajectories from source to data", names, limits)
        add_legend_below(axes, markerscale=2)


def plot_transport(path: Path, distances: PointSets, straightness: np.ndarray | None) -> None:
    """Plot histograms of the transport `distances`, and the integrand of the `straightness` over time."""
    with create_axes_grid(path, 1, 1 + (straightness is not None), (4.2, 3.2)) as (row,):
        edges = np.histogram_bin_edges(np.concatenate(list(distances.values())), 40)
        for (name, values), color in zip(distances.items(), (MODEL_COLOR, DATA_COLOR), strict=False):
            label = f"{name}: mean square {np.mean(values**2):.3g}"
            row[0].hist(values, edges, histtype="step", color=color, label=label)
        row[0].set(title="transport cost", xlabel="distance (standardized)", ylabel="points")
        row[0].margins(y=0.25)
        row[0].legend(frameon=False)
        if straightness is not None:
            row[1].plot(
                (np.arange(len(straightness)) + 0.5) / len(straightness), straightness, color=MODEL_COLOR
            )
            row[1].set(title=f"straightness {straightness.mean():.3g} (the area)", xlabel="t", ylim=0)
            row[1].set(ylabel="squared deviation of the velocity")


def plot_step_counts(
    path: Path,
    errors: dict[int, float],
    floor: float,
    samples: dict[int, np.ndarray],
    data: np.ndarray,
    names: Sequence[str],
) -> None:
    """Plot `errors` against the number of Euler steps, and `samples` over `data` in the first two columns."""
    from matplotlib.ticker import LogLocator

    limits = compute_limits(data)
    with create_axes_grid(path, 1, 1 + len(samples), (2.9, 3)) as ((curve, *row),):
        curve.loglog(list(errors), list(errors.values()), "o-", color=MODEL_COLOR, label="samples")
        curve.axhline(floor, color=NEUTRAL_COLOR, linestyle=":", label="real points")
        curve.set(xlabel="Euler steps", ylabel="sliced W2")
        curve.set_xticks(list(errors), list(map(str, errors)))
        curve.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        curve.yaxis.set_major_formatter("{x:g}")
        curve.minorticks_off()
        curve.set_ylim(0.6 * min(floor, *errors.values()) + 1e-9, 1.7 * max(floor, *errors.values()))
        curve.legend(frameon=False)
        for axes, (count, points) in zip(row, samples.items(), strict=True):
            if len(names) == 1:
                axes.hist(data[:, 0], 40, range=limits[0], density=True, color=BACKGROUND_COLOR)
                axes.hist(points[:, 0], 40, range=limits[0], density=True, histtype="step", color=MODEL_COLOR)
            else:
                draw_points(axes, data, BACKGROUND_COLOR)
                draw_points(axes, points, MODEL_COLOR)
                axes.set(ylabel=names[1], ylim=limits[1])
            axes.set(title=f"{count} step{'s' * (count > 1)}", xlabel=names[0], xlim=limits[0])


def plot_metrics_by_step(path: Path, metrics_by_step: dict[int, Metrics], names: Sequence[str]) -> None:
    with create_axes_grid(path, 1, len(names), (3.4, 2.9)) as (row,):
        for axes, name in zip(row, names, strict=True):
            axes.plot(
                list(metrics_by_step),
                [metrics[name] for metrics in metrics_by_step.values()],
                "o-",
                color=MODEL_COLOR,
            )
            axes.set(xlabel="training step", ylabel=name.replace("_", " "))


def plot_domains(path: Path, point_sets: PointSets, metrics: Metrics) -> None:
    """Plot the shifted domain after each method of adaptation, over the labeled domain."""
    titles = {"none": "no adaptation", "coral": "CORAL", "flow": "flow"}
    limits = compute_limits(np.concatenate(list(point_sets.values())))
    with create_axes_grid(path, 1, 3, (3.4, 3.7), sharex=True, sharey=True) as (row,):
        for axes, (method, title) in zip(row, titles.items(), strict=True):
            draw_points(axes, point_sets["data"], DATA_COLOR, "labeled")
            draw_points(axes, point_sets[method], MODEL_COLOR, "shifted")
            accuracy = metrics.get(f"accuracy_{method}")
            title += "" if accuracy is None else f": accuracy {accuracy:.3f}"
            label_axes(axes, title, ["principal component 1", "principal component 2"], limits)
        add_legend_below(axes, markerscale=3)
