"""What the page shows of one run directory. A corrupt file is skipped, and its name is recorded."""

import base64
import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from PIL import Image

from flowrun.core.errors import CorruptRunError, UserError
from flowrun.core.types import Metrics
from flowrun.runs.directory import CONFIG_FILE, HISTORY_FILE, MANIFEST_FILE, METRICS_FILE, RunDirectory
from flowrun.runs.metric_specs import find_loss_name
from flowrun.runs.query import RunSummary, format_value

MAX_PLOTTED_VALUE = 1e30  # matplotlib overflows when it places ticks near the float64 limit


@dataclass(frozen=True)
class StoredEvaluation:
    """One result of `flowrun evaluate`. It `is_outdated` if the run's best weights have changed since."""

    name: str
    metrics: dict[str, Any]
    is_outdated: bool


def list_plot_files(run: RunDirectory) -> list[Path]:
    """Return the plots of `run`, or else its latest sample grid, followed by the plots of `evaluate`."""

    def list_png_files(subdirectory: str) -> list[Path]:
        return sorted(path for path in run.path.glob(f"{subdirectory}/*.png") if path.is_file())

    paths = (list_png_files("plots") or list_png_files("samples")[-1:]) + list_png_files("eval")
    return [path for path in paths if path.name != "loss.png"]  # the page has its own loss charts


def count_content_bytes(run: RunDirectory, include_plots: bool) -> int:
    """Return the size of the loss history of `run`, plus that of its plots if `include_plots`."""
    paths = [run.path / HISTORY_FILE, *(list_plot_files(run) if include_plots else [])]
    return sum(path.stat().st_size for path in paths if path.is_file())


def encode_data_url(path: Path) -> str:
    """Return the PNG file at `path` as a data URL, after verifying its checksums."""
    content = path.read_bytes()
    try:
        Image.open(io.BytesIO(content), formats=["PNG"]).verify()
    except Exception as error:  # Pillow raises many types for a corrupt file, even SyntaxError
        raise CorruptRunError(f"{path} is not a valid PNG file.") from error
    return f"data:image/png;base64,{base64.b64encode(content).decode()}"


class RunContent:
    """The `options`, `history`, `evaluations` and `plot_urls` of one run, and its `corrupt_files`.

    `label` is unique on the page, and `tree_prefix` draws the run's position below its parent.
    """

    def __init__(self, summary: RunSummary, label: str, tree_prefix: str, include_plots: bool) -> None:
        self.summary = summary
        self.run = summary.run
        self.label = label
        self.tree_prefix = tree_prefix
        self.options: dict[str, str] = {}
        self.history: list[Metrics] = []
        self.evaluations: list[StoredEvaluation] = []
        self.plot_urls: dict[Path, str] = {}
        self.corrupt_files = [] if summary.config_values else [CONFIG_FILE]
        if summary.record["status"] == "unreadable":
            has_manifest_fields = "step" in summary.record
            self.corrupt_files.append(METRICS_FILE if has_manifest_fields else MANIFEST_FILE)
        with self.record_corruption(self.run.path / CONFIG_FILE):
            self.options = {key: format_value(value) for key, value in summary.config_values.items()}
        with self.record_corruption(self.run.path / HISTORY_FILE):
            self.history = self.read_history()
        for path in sorted(self.run.path.glob("eval/*.json")):
            with self.record_corruption(path):
                self.evaluations.append(self.read_evaluation(path))
        for path in list_plot_files(self.run) if include_plots else []:
            with self.record_corruption(path):
                self.plot_urls[path] = encode_data_url(path)

    @contextmanager
    def record_corruption(self, path: Path) -> Iterator[None]:
        """Suppress an error from reading `path` inside the block, and add the file to `corrupt_files`."""
        file_name = path.relative_to(self.run.path).as_posix()
        try:
            with self.run.report_corruption(file_name):
                yield
        except (UserError, OSError):
            self.corrupt_files.append(file_name)

    def read_history(self) -> list[Metrics]:
        """Return the rows of the loss history that can be plotted, and record whether any are skipped."""
        path = self.run.path / HISTORY_FILE
        if not path.exists():
            return []
        line_count = len(path.read_bytes().splitlines())  # first, because a running job adds lines
        rows = [
            row
            for row in self.run.read_history()
            if all(abs(value) < MAX_PLOTTED_VALUE for value in row.values())
        ]
        if len(rows) < line_count:
            self.corrupt_files.append(f"part of {HISTORY_FILE}")
        return rows

    def read_evaluation(self, path: Path) -> StoredEvaluation:
        metrics = self.run.read_metrics(f"eval/{path.name}")
        checkpoint = metrics.pop("checkpoint")
        is_outdated = checkpoint == "best" and metrics.get("weights") != self.run.manifest.weights
        return StoredEvaluation(path.stem, metrics, is_outdated)

    @property
    def loss_name(self) -> str | None:
        return find_loss_name(self.history)
