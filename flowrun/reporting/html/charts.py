"""Overlaid loss curves, as SVG.

The SVG is inserted without escaping, so it contains no text from a run. The template writes the legend.
"""

import io
from collections import defaultdict
from dataclasses import dataclass
from itertools import cycle, product

import matplotlib
import numpy as np
from markupsafe import Markup
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from flowrun.core.types import Metrics
from flowrun.evaluation.style import NEUTRAL_COLOR, PALETTE, RC_PARAMS
from flowrun.reporting.axes import set_log_y_axis
from flowrun.reporting.html.run_content import RunContent

DASH_PATTERNS = ((), (4, 2), (1, 1.5), (6, 1.5, 1, 1.5))
GRID_COLOR = "#E8E8E8"
SVG_RC_PARAMS = RC_PARAMS | {
    "svg.fonttype": "none",
    "svg.hashsalt": "flowrun",
    "axes.edgecolor": NEUTRAL_COLOR,
}
MAX_POINTS = 1000
MAX_POINTS_WITH_MARKERS = 19


@dataclass(frozen=True)
class Curve:
    content: RunContent
    dashes: tuple[float, ...]
    color: str


@dataclass(frozen=True)
class LossChart:
    loss_name: str
    description: str
    curves: list[Curve]
    svg: Markup


def create_loss_charts(contents: list[RunContent]) -> list[LossChart]:
    """Return one chart for each group of runs that have the same loss, command and data set."""
    groups = defaultdict(list)
    for content in contents:
        if content.loss_name:
            fields = (content.summary.record.get(key) for key in ("command", "dataset_name"))
            description = " on ".join(str(field) for field in fields if field)
            groups[content.loss_name, description].append(content)
    charts = []
    for index, ((loss_name, description), group) in enumerate(groups.items()):
        styles = cycle(product(DASH_PATTERNS, PALETTE))
        curves = [Curve(content, *style) for content, style in zip(group, styles, strict=False)]
        with matplotlib.rc_context(SVG_RC_PARAMS):
            svg = render_svg(draw_curves(curves, loss_name, f"chart{index}"))
        charts.append(LossChart(loss_name, description, curves, svg))
    return charts


def select_points(history: list[Metrics], key: str) -> np.ndarray:
    """Return at most `MAX_POINTS` rows (step, value of `key`), at a stride that keeps the last one."""
    points = [(row["step"], row[key]) for row in history if key in row]
    stride = 1 + len(points) // MAX_POINTS
    return np.reshape(points[::-stride], (-1, 2))


def draw_curves(curves: list[Curve], loss_name: str, chart_id: str) -> Figure:
    """Draw the training and the validation loss side by side. `chart_id` makes the SVG ids unique."""
    figure = Figure(figsize=(6.4, 2.7), layout="constrained")
    panels = figure.subplots(1, 2, sharex=True, sharey=True)
    keys_by_title = {"training": loss_name, "validation": "validation"}
    all_losses = []
    for axes, (title, key) in zip(panels, keys_by_title.items(), strict=True):
        for index, curve in enumerate(curves):
            steps, losses = select_points(curve.content.history, key).T
            axes.plot(
                steps,
                losses,
                color=curve.color,
                dashes=curve.dashes,
                linewidth=1.3,
                marker="o" if len(steps) <= MAX_POINTS_WITH_MARKERS else "",
                markersize=2.5,
                gid=f"curve-{index}-{chart_id}-{title}",  # page.js selects curves by this prefix
            )
            all_losses.extend(losses)
        axes.set(title=title, xlabel="step")
        axes.grid(axis="y", color=GRID_COLOR)
    if max(all_losses) > 10 * min(all_losses) > 0:
        set_log_y_axis(panels[0])
    panels[0].xaxis.set(
        major_locator=MaxNLocator(5, steps=[1, 2, 5], integer=True), major_formatter=EngFormatter(sep="")
    )
    return figure


def render_svg(figure: Figure) -> Markup:
    """Return `figure` as an inline <svg> element, without the XML prolog and the metadata."""
    file = io.StringIO()
    figure.savefig(file, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return Markup("<svg" + file.getvalue().partition("<svg")[2])
