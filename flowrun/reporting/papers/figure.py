"""One figure: its panels and caption, the values that it plots, and the claims that it tests."""

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from flowrun.core.files import open_atomic
from flowrun.core.table_writer import write_table
from flowrun.evaluation.style import PALETTE, RC_PARAMS
from flowrun.reporting.axes import has_label
from flowrun.reporting.papers.estimates import Estimate

WIDTH_INCHES = 7.2  # the text width of a page
DPI = 200
PAPER_RC_PARAMS = RC_PARAMS | {
    "font.size": 8,
    "axes.titlesize": 8,
    "axes.prop_cycle": f"cycler(color={PALETTE})",
    "xtick.labelsize": 7,
    "ytick.labelsize": 7,
    "legend.fontsize": 7,
    "legend.frameon": False,
    "lines.linewidth": 1.2,
    "lines.markersize": 3.5,
    "pdf.fonttype": 42,
}
LABEL_COLUMNS = ("panel", "series", "item")
NUMERIC_COLUMNS = ("x", "y", "value")


@dataclass(frozen=True)
class ClaimResult:
    """A `claim` of a paper, which `held` for that many of the `seeds`. The fields are CSV columns."""

    claim: str
    measured: str
    held: int
    seeds: int
    undecided: bool = False  # whether the measured differences are within their sampling errors

    def __str__(self) -> str:
        verdict = "Undecided" if self.undecided else f"Held in {self.held} of {self.seeds}"
        return f"{self.claim}: {self.measured}. {verdict}."


class PaperFigure:
    """A matplotlib figure, with the values and the claims that are saved beside it as CSV files.

    Create it and draw on it under `PAPER_RC_PARAMS`. The caption starts with `scale_name`.
    """

    def __init__(self, scale_name: str) -> None:
        self.scale_name = scale_name
        self.figure = Figure(layout="constrained")
        self.value_tables: list[pl.DataFrame] = []
        self.claims: list[ClaimResult] = []

    def set_layout(self, title: str, caption: str, height_inches: float) -> None:
        """Set the `title`, the `caption` below the panels, and the height of the panels."""
        caption = textwrap.fill(f"Scale: {self.scale_name}. {caption}", 140)
        self.figure.set_size_inches(WIDTH_INCHES, height_inches + 0.4 + 0.12 * caption.count("\n"))
        self.figure.suptitle(textwrap.fill(title, 95), x=0.01, ha="left", fontsize=9, fontweight="bold")
        self.figure.supxlabel(caption, x=0.01, ha="left", fontsize=6.8, color="#444444")

    def create_grid(
        self, row_labels: Sequence[str], column_titles: Sequence[str], **options: Any
    ) -> np.ndarray:
        """Return axes of shape (rows, columns). Each has its row and column as its CSV panel name."""
        grid = self.figure.subplots(len(row_labels), len(column_titles), squeeze=False, **options)
        for (row, column), axes in np.ndenumerate(grid):
            axes.set_label(" ".join(f"{row_labels[row]} {column_titles[column]}".split()))
            axes.set_title(column_titles[column] if row == 0 else "")
            axes.set_ylabel(row_labels[row] if column == 0 else "")
        return grid

    def record_values(self, panel: str, series: str, item: str | None = None, **columns: ArrayLike) -> None:
        """Add rows to the CSV file. `columns` are any of `NUMERIC_COLUMNS`, and are broadcast together."""
        arrays = np.broadcast_arrays(*(np.asarray(values, float) for values in columns.values()))
        table = pl.DataFrame({name: array.ravel() for name, array in zip(columns, arrays, strict=True)})
        labels = zip(LABEL_COLUMNS, (panel, series, item), strict=True)
        self.value_tables.append(
            table.with_columns(pl.lit(label, pl.String).alias(name) for name, label in labels)
        )

    def record_artists(self) -> None:
        """Record the labeled lines, points and densities, so that the CSV file equals what is drawn."""
        for axes in self.figure.axes:
            panel = get_panel_name(axes)
            for line in filter(has_label, axes.lines):
                x, y = np.asarray(line.get_xydata()).T
                self.record_values(panel, str(line.get_label()), x=x, y=y)
            for collection in filter(has_label, axes.collections):
                series = str(collection.get_label())
                if isinstance(collection, LineCollection):
                    for index, segment in enumerate(collection.get_segments()):
                        self.record_values(panel, series, str(index), x=segment[:, 0], y=segment[:, 1])
                else:
                    x, y = np.asarray(collection.get_offsets()).T
                    self.record_values(panel, series, x=x, y=y)
            for image in axes.images:
                density = np.asarray(image.get_array())
                if density.ndim == 2:  # an RGB image has three dimensions
                    left, right, bottom, top = image.get_extent()
                    x = np.linspace(left, right, density.shape[1])
                    y = np.linspace(bottom, top, density.shape[0])
                    self.record_values(panel, "density", x=x, y=y[:, None], value=density)

    def record_claim(self, text: str, holds: ArrayLike, measurements: Mapping[str, ArrayLike]) -> None:
        """Record a claim of the paper. `holds` and each of `measurements` have one value for each seed."""
        holds = np.atleast_1d(holds)
        measured = "; ".join(f"{name} {format_mean(values)}" for name, values in measurements.items())
        self.claims.append(ClaimResult(text, measured, int(holds.sum()), holds.size))

    def record_ranking(self, text: str, estimates: Mapping[str, Estimate], is_total: bool = True) -> None:
        """Record the claim that `estimates` ascend or, unless `is_total`, that the first is the least."""
        first, *others = estimates.values()
        pairs = list(pairwise(estimates.values())) if is_total else [(first, other) for other in others]
        holds = all(low.is_significantly_below(high) for low, high in pairs)
        fails = any(high.is_significantly_below(low) for low, high in pairs)
        measured = "; ".join(
            f"{name} {format_mean(estimate.value)} ± {format_mean(float(f'{estimate.standard_error:.2g}'))}"
            for name, estimate in estimates.items()
        )
        self.claims.append(ClaimResult(text, measured, int(holds), 1, undecided=not holds and not fails))

    def save_files(self, base_path: Path) -> None:
        """Write the files that `list_output_paths` names for `base_path`."""
        pdf_path, png_path, values_path, claims_path = list_output_paths(base_path)
        for path in (pdf_path, png_path):
            with matplotlib.rc_context(PAPER_RC_PARAMS), open_atomic(path) as file:
                self.figure.savefig(file, format=path.suffix[1:], dpi=DPI)
        schema = dict.fromkeys(LABEL_COLUMNS, pl.String()) | dict.fromkeys(NUMERIC_COLUMNS, pl.Float32())
        values = pl.concat([pl.DataFrame(schema=schema), *self.value_tables], how="diagonal_relaxed")
        write_table(values_path, [values.cast(pl.Schema(schema))])
        if self.claims:
            write_table(claims_path, [pl.DataFrame([asdict(claim) for claim in self.claims])])


def list_output_paths(base_path: Path, has_claims: bool = True) -> list[Path]:
    """Return the files of the figure `base_path`: PDF, PNG, plotted values and, if it has any, claims."""
    endings = [".pdf", ".png", ".csv", *(["-claims.csv"] if has_claims else [])]
    return [base_path.with_name(base_path.name + ending) for ending in endings]


def get_panel_name(axes: Axes) -> str:
    """Return the name of `axes` in the CSV file: its label from `create_grid`, or else its left title."""
    return str(axes.get_label()) or axes.get_title("left")


def format_mean(values: ArrayLike) -> str:
    """Return the mean of `values`, with their standard deviation if there are several."""
    values = np.atleast_1d(values)
    mean = values.mean()
    text = f"{mean:,.0f}" if abs(mean) >= 1000 else f"{mean:.3g}"
    return f"{text} ± {values.std(ddof=1):.2g}" if values.size > 1 else text
