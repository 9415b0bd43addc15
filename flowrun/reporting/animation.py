"""A looping animation of two-dimensional points that move from the source to the data."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import matplotlib
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from PIL import Image

from flowrun.core.devices import limit_threads
from flowrun.core.errors import UnsupportedOperationError
from flowrun.core.files import open_atomic
from flowrun.core.seeding import use_random_stream
from flowrun.core.types import Config
from flowrun.evaluation import plots, run_plots
from flowrun.evaluation.style import DATA_COLOR, MODEL_COLOR, RC_PARAMS
from flowrun.inference.dispatch import AnyTrainedFlow
from flowrun.inference.tables import TrainedTableFlow
from flowrun.pipelines import datasets
from flowrun.runs.directory import RunDirectory

ANIMATION_SUFFIXES = (".gif", ".webp")
MODEL_TITLES = {"cnf": "CNF", "planar": "planar flow", "distilled": "distilled"}
MAX_DRAWN_TRAJECTORIES = 80
MAX_PANEL_COLUMNS = 4
PALETTE_SIZE = 32
FIRST_FRAME_MS = 600
FRAME_MS = 60
LAST_FRAME_MS = 1200


@dataclass(frozen=True)
class AnimationPanel:
    """The `trajectories` of one run, with shape (frames, points, 2) and in the data's units."""

    title: str
    trajectories: np.ndarray
    column_names: Sequence[str]


def compute_panel(
    run: RunDirectory, trained: AnyTrainedFlow, data_location: Config, n: int, frame_count: int, seed: int
) -> AnimationPanel:
    """Return the trajectories of `n` source points under `trained`, at `frame_count + 1` times.

    A conditional flow takes its conditions from the table of `run`, which `data_location` may relocate.
    """
    transform = trained.transform
    if transform.kind != "vector" or transform.dim != 2:
        raise UnsupportedOperationError(
            f"An animation requires two numeric columns, and '{run.name}' models {transform.dim}. "
            "Train on two with data.columns=[a,b]. For images, use `flowrun transport frames=6`."
        )
    trained = cast(TrainedTableFlow, trained)
    with limit_threads(trained.flow), use_random_stream(seed, "animation"):
        cond = None
        if transform.condition_dim:
            config = datasets.relocate_data(run, data_location, {})
            _, cond = datasets.reload_data(run, config).data.sample_batch(n)
        trajectories = run_plots.compute_trajectories(trained, trained.source.sample(n), cond, frame_count)
    model_title = MODEL_TITLES.get(run.manifest.model, f"{run.manifest.rank}-rectified flow")
    return AnimationPanel(f"{run.name[:24]}: {model_title}", trajectories, trained.transform.numeric_names)


def render_frames(panels: list[AnimationPanel]) -> list[Image.Image]:
    """Return one image for each frame of `panels`, which share their axis limits."""
    limits = plots.compute_limits(np.concatenate([panel.trajectories.reshape(-1, 2) for panel in panels]))
    column_count = min(MAX_PANEL_COLUMNS, len(panels))
    row_count = math.ceil(len(panels) / column_count)
    figure = Figure(figsize=(0.3 + 2.9 * column_count, 0.2 + 2.9 * row_count), dpi=100, layout="constrained")
    canvas = FigureCanvasAgg(figure)
    time_label = figure.suptitle("t = 0.00")
    artists = []
    for index, panel in enumerate(panels, 1):
        axes = figure.add_subplot(row_count, column_count, index)
        lines = LineCollection([], colors=DATA_COLOR, linewidths=0.6, alpha=0.6)
        axes.add_collection(lines)
        points = axes.scatter([], [], s=4, c=MODEL_COLOR, linewidths=0, zorder=3)
        plots.label_axes(axes, panel.title, panel.column_names, limits)
        artists.append((lines, points))
    canvas.draw()
    figure.set_layout_engine("none")  # otherwise the axes shift between frames

    images = []
    for frame, t in enumerate(np.linspace(0, 1, len(panels[0].trajectories))):
        time_label.set_text(f"t = {t:.2f}")
        for panel, (lines, points) in zip(panels, artists, strict=True):
            lines.set_segments(list(panel.trajectories[: frame + 1, :MAX_DRAWN_TRAJECTORIES].swapaxes(0, 1)))
            points.set_offsets(panel.trajectories[frame])
        canvas.draw()
        images.append(Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB").quantize(PALETTE_SIZE))
    return images


def save_animation(path: Path, panels: list[AnimationPanel]) -> None:
    """Write `panels` side by side, in the format that the suffix of `path` names."""
    with matplotlib.rc_context(RC_PARAMS):
        images = render_frames(panels)
    durations = [FIRST_FRAME_MS, *[FRAME_MS] * (len(images) - 2), LAST_FRAME_MS]
    with open_atomic(path) as file:
        images[0].save(
            file, path.suffix[1:], save_all=True, append_images=images[1:], duration=durations, loop=0
        )
