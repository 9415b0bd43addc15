"""The kinds of panel that several figures draw: points, curves over seeds, image grids and tables."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.transforms import Bbox
from numpy.typing import ArrayLike
from torch import Tensor

from flowrun.data.images.transform import rows_to_uint8
from flowrun.data.images.writer import tile_images
from flowrun.reporting.papers.figure import PaperFigure, get_panel_name


def draw_points(axes: Axes, points: ArrayLike, color: str, label: str, size: float = 3) -> None:
    """Draw opaque `points` of shape (n, 2) above any lines. `size` is the marker area in points squared."""
    x, y = np.asarray(points).T
    axes.scatter(x, y, s=size, c=color, linewidths=0, label=label, zorder=3)


def draw_seed_curve(axes: Axes, x: Sequence[float], values: np.ndarray, color: str, label: str) -> None:
    """Draw the mean of `values`, which have shape (seeds, len(x)), and a translucent dot for each value."""
    axes.plot(x, values.mean(0), "o-", color=color, label=label)
    axes.scatter(
        np.tile(x, len(values)),
        values.ravel(),
        s=5,
        c=color,
        alpha=0.45,
        linewidths=0,
        label=f"{label}, each seed",
    )


def compute_rms_difference(a: Tensor, b: Tensor, dim: int | tuple[int, ...]) -> Tensor:
    """Return the RMS over `dim` of the difference of standardized images, as a fraction of their range."""
    return ((a - b) / 2).square().mean(dim).sqrt()


def draw_image_grid(
    figure: PaperFigure,
    axes: Axes,
    images: Tensor,
    image_shape: tuple[int, ...],
    reference: Tensor,
    row_labels: Sequence[str] = (),
    column_labels: Sequence[str] = (),
) -> np.ndarray:
    """Draw standardized `images` of shape (rows, columns, dim), each of `image_shape`.

    Records and returns their RMS differences from `reference`, which is broadcast, as (rows, columns).
    """
    row_count, column_count, _ = images.shape
    pixels = tile_images(rows_to_uint8(images.flatten(0, 1), image_shape), column_count)
    extent = (-0.5, column_count - 0.5, row_count - 0.5, -0.5)
    axes.imshow(np.broadcast_to(pixels, (*pixels.shape[:2], 3)), extent=extent, interpolation="none")
    axes.set_xticks(range(len(column_labels)), column_labels)
    axes.set_yticks(range(len(row_labels)), row_labels)
    axes.tick_params(length=0, labeltop=True, labelbottom=False)
    axes.spines[:].set_visible(False)
    differences = compute_rms_difference(images.clamp(-1, 1), reference.clamp(-1, 1), dim=2).numpy()
    figure.record_values(
        get_panel_name(axes),
        "RMS difference",
        x=np.arange(column_count),
        y=np.arange(row_count)[:, None],
        value=differences,
    )
    return differences


def format_table_value(value: float, decimal_count: int) -> str:
    """Return `value` with `decimal_count` decimals, or with none if it is an integer or above 100."""
    return f"{value:,.0f}" if value > 100 or isinstance(value, int) else f"{value:,.{decimal_count}f}"


def draw_table(
    figure: PaperFigure,
    axes: Axes,
    title: str,
    header: Sequence[str],
    rows: Mapping[str, Iterable[float]],
    decimal_count: int,
) -> None:
    """Draw and record the named `rows`, each of which has one value for each column in `header`."""
    axes.set_title(title, loc="left")
    axes.set_axis_off()
    cells = [
        [name, *(format_table_value(value, decimal_count) for value in values)]
        for name, values in rows.items()
    ]
    table = axes.table(cells, colLabels=["", *header], cellLoc="right", edges="open", bbox=Bbox.unit())
    table.auto_set_font_size(False)
    table.set_fontsize(7)
    table.auto_set_column_width(range(len(header) + 1))
    header_height = 1 + 0.6 * max(text.count("\n") for text in header)
    for (row, column), cell in table.get_celld().items():
        cell.visible_edges = "B" if row in (0, len(rows)) else ""
        cell.set_linewidth(0.6)
        cell.set_height(header_height if row == 0 else 1)
        cell.set_text_props(ha="left" if column == 0 else "right")
    for name, values in rows.items():
        for column_name, value in zip(header, values, strict=True):
            figure.record_values(get_panel_name(axes), name, " ".join(column_name.split()), value=value)
