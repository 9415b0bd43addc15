"""The figures of Liu et al. (2022) on image translation and domain adaptation."""

from pathlib import Path

import numpy as np
import torch

from flowrun.core.errors import ConfigError, DataError
from flowrun.core.types import Metrics
from flowrun.models.flows.base import SolveOptions
from flowrun.reporting.papers.drawing import compute_rms_difference, draw_image_grid, draw_table
from flowrun.reporting.papers.estimates import Estimate
from flowrun.reporting.papers.experiments import ExperimentCache
from flowrun.reporting.papers.figure import PaperFigure
from flowrun.reporting.papers.image_chains import ImageChain

STEP_COUNT = 100
FLOW_NAMES = ("1-RF", "2-RF")
CSV_CAPTION = "The CSV file has each image's RMS difference from its input."
INPUT_CAPTION = f"Inputs are the first test images, transported in {STEP_COUNT} Euler steps. {CSV_CAPTION}"
ADAPTATION_HEADER = ("no\nadaptation", "CORAL", "1-RF,\nindependent", "1-RF,\nby class")
ACCURACY_MARGIN = 0.5  # the percentage points within which two methods match
PUBLISHED_METHODS = ("ERM", "IRM", "ARM", "Mixup", "MLDG", "CORAL", "1-RF")
PUBLISHED_ACCURACIES = {  # the paper's Table 2, in percent
    "OfficeHome": (66.5, 64.3, 64.8, 68.1, 66.8, 68.7, 69.2),
    "DomainNet": (40.9, 33.9, 35.5, 39.2, 41.2, 41.5, 41.4),
}


def draw_bidirectional_translation(chain: ImageChain, figure: PaperFigure) -> None:
    figure.set_layout(
        "Liu et al., Fig. 13: translation by the 1-rectified flow, in both directions",
        f"{chain.describe_setup()} {INPUT_CAPTION}",
        height_inches=2.9,
    )
    grid = figure.create_grid(["forward", "reverse"], [""])
    for axes, reverse in zip(grid.flat, (False, True), strict=True):
        distribution = chain.training_data.data if reverse else chain.training_data.source
        inputs = distribution.get_points("test", 10)
        outputs = chain.first_flow.transport_standardized(inputs, SolveOptions(reverse, STEP_COUNT))
        rows = torch.stack([inputs, outputs])
        draw_image_grid(figure, axes, rows, chain.image_shape, inputs, row_labels=["input", "result"])


def draw_one_step_translation(chain: ImageChain, figure: PaperFigure) -> None:
    figure.set_layout(
        "Liu et al., Fig. 14: after reflow, one step translates",
        f"{chain.describe_setup()} Inputs are the first test images. {CSV_CAPTION}",
        height_inches=3.1,
    )
    inputs = chain.training_data.source.get_points("test", 64)
    outputs = {
        (name, steps): chain.load_flow(name).transport_standardized(inputs, SolveOptions(steps=steps))
        for steps in (STEP_COUNT, 1)
        for name in FLOW_NAMES
    }
    images = torch.stack([inputs, *outputs.values()], dim=1)
    column_labels = ["input", *(f"{name}\nN = {steps}" for name, steps in outputs)]
    blocks = images[:8].chunk(2)  # a single test image gives only one block
    for axes, rows in zip(figure.create_grid([""], [""] * len(blocks)).flat, blocks, strict=True):
        draw_image_grid(figure, axes, rows, chain.image_shape, rows[:, :1], column_labels=column_labels)
    errors = {
        name: Estimate.from_mean(compute_rms_difference(outputs[name, STEP_COUNT], outputs[name, 1], dim=1))
        for name in reversed(FLOW_NAMES)
    }
    figure.record_ranking("By RMS difference, one step of 2-RF is nearer to its full translation", errors)


def draw_translation_trajectories(chain: ImageChain, figure: PaperFigure) -> None:
    frame_count = 6
    figure.set_layout(
        "Liu et al., Fig. 15: trajectories from one domain to the other",
        f"{chain.describe_setup()} {INPUT_CAPTION}",
        height_inches=3.2,
    )
    inputs = chain.training_data.source.get_points("test", 5)
    time_labels = [f"t = {t:.1f}" for t in np.linspace(0, 1, frame_count)]
    for axes, name in zip(figure.create_grid([""], FLOW_NAMES).flat, FLOW_NAMES, strict=True):
        rows = chain.load_flow(name).compute_trajectories(inputs, frame_count, SolveOptions(steps=STEP_COUNT))
        draw_image_grid(figure, axes, rows, chain.image_shape, inputs[:, None], column_labels=time_labels)


def measure_adaptation(cache: ExperimentCache, labeled_path: str, shifted_path: str) -> np.ndarray:
    """Return the accuracy in percent on the shifted domain, for each method in `ADAPTATION_HEADER`."""

    def measure_coupling(coupling: str) -> Metrics:
        options = {
            "task": "adapt",
            "data.path": labeled_path,
            "source.path": shifted_path,
            "coupling": coupling,
        }
        run = cache.train_flow(cache.scale.create_overrides("adaptation", options), describe=True)
        metrics = run.read_metrics()
        if "accuracy_flow" not in metrics:
            raise DataError(
                f"{shifted_path} in shifted= has no labels, so its accuracy cannot be measured. Add a label "
                "column, or one subdirectory for each class."
            )
        return metrics

    independent = measure_coupling("independent")
    by_class = measure_coupling("by_class")
    accuracies = [
        by_class["accuracy_none"],
        by_class["accuracy_coral"],
        independent["accuracy_flow"],
        by_class["accuracy_flow"],
    ]
    return 100 * np.array(accuracies)


def draw_adaptation_table(cache: ExperimentCache, figure: PaperFigure) -> None:
    labeled_paths = cache.inputs.labelled
    shifted_paths = cache.inputs.shifted
    if not labeled_paths or len(labeled_paths) != len(shifted_paths):
        raise ConfigError(
            f"liu-table2 requires pairs of domains, got {len(labeled_paths)} in labelled= and "
            f"{len(shifted_paths)} in shifted=. Pass them as in labelled=[a.csv,b.csv] shifted=[c.csv,d.csv]."
        )
    rows = {}
    for number, (labeled_path, shifted_path) in enumerate(zip(labeled_paths, shifted_paths, strict=True), 1):
        name = f"{number}. {Path(labeled_path).stem[:24]} → {Path(shifted_path).stem[:24]}"
        rows[name] = measure_adaptation(cache, labeled_path, shifted_path)
    means = np.mean(list(rows.values()), axis=0)
    figure.set_layout(
        "Liu et al., Table 2: accuracy in percent on a shifted domain",
        "Data: the pairs of domains in the rows, labeled → shifted. One logistic regression on the labeled "
        "features classifies the shifted ones. Independent pairs are the paper's method, and pairs by class "
        "flowrun's default. The paper uses other data and another backbone, so the tables are not "
        "comparable.",
        height_inches=1.7 + 0.2 * len(rows),
    )
    grid = figure.create_grid(["", ""], [""], height_ratios=[len(rows) + 2.6, 3])
    draw_table(figure, grid[0, 0], "Ours", ADAPTATION_HEADER, rows | {"mean": means}, decimal_count=1)
    draw_table(figure, grid[1, 0], "The paper's", PUBLISHED_METHODS, PUBLISHED_ACCURACIES, decimal_count=1)
    unadapted, coral, independent, by_class = means
    figure.record_claim(
        "A rectified flow on independent pairs matches CORAL",
        independent >= coral - ACCURACY_MARGIN,
        {
            "accuracy unadapted": unadapted,
            "by CORAL": coral,
            "by 1-RF": independent,
            "with pairs by class": by_class,
        },
    )
