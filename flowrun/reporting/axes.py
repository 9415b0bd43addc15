"""Axis scales, ticks and legends that the comparison page and the papers' figures share."""

from collections.abc import Sequence
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullLocator

Bounds = tuple[float, float, float, float]  # left, right, bottom and top, in the data's units


def has_label(artist: Artist) -> bool:
    """Return whether `artist` has an explicit label. Matplotlib's defaults start with an underscore."""
    return not str(artist.get_label()).startswith("_")


def add_line_legend(axes: Axes, **options: Any) -> None:
    """Add a legend of the labeled lines in `axes`, without its scatter plots."""
    axes.legend(handles=[line for line in axes.lines if has_label(line)], **options)


def set_plane_bounds(axes: Axes, bounds: Bounds) -> None:
    """Show `bounds` with equal scales. Only the outer panels of a grid get tick labels."""
    axes.set(xlim=bounds[:2], ylim=bounds[2:], aspect="equal")
    axes.locator_params(nbins=3, steps=[1, 3, 5, 10])
    subplot_spec = axes.get_subplotspec()
    assert subplot_spec is not None
    axes.tick_params(labelleft=subplot_spec.is_first_col(), labelbottom=subplot_spec.is_last_row(), length=2)


def set_log_x_axis(axes: Axes, ticks: Sequence[float]) -> None:
    """Make the x axis logarithmic, with decimal labels at `ticks` only."""
    axes.set_xscale("log")
    axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    axes.xaxis.set_minor_locator(NullLocator())


def set_log_y_axis(axes: Axes) -> None:
    """Make the y axis logarithmic, with decimal labels. Call this last: the ticks depend on the limits."""
    axes.set_yscale("log")
    low, high = axes.get_ylim()
    mantissas: Sequence[int]
    if high > 100 * low:
        mantissas = (1,)
    elif high > 8 * low:
        mantissas = (1, 2, 5)
    else:
        mantissas = range(1, 10)
    axes.yaxis.set(
        major_locator=LogLocator(subs=mantissas, numticks=12),
        major_formatter="{x:g}",
        minor_locator=NullLocator(),
    )
