"""The figures of Liu et al. (2022) on image generation."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from matplotlib.axes import Axes
from torch import Tensor

from flowrun.core.types import Checkpoint
from flowrun.evaluation.style import NEUTRAL_COLOR, PALETTE
from flowrun.inference.images import TrainedImageFlow
from flowrun.models.flows.base import SolveOptions
from flowrun.reporting.axes import add_line_legend, set_log_x_axis, set_log_y_axis
from flowrun.reporting.papers.drawing import compute_rms_difference, draw_image_grid, draw_table
from flowrun.reporting.papers.estimates import Estimate
from flowrun.reporting.papers.figure import PaperFigure
from flowrun.reporting.papers.image_chains import ImageChain
from flowrun.runs.directory import RunDirectory

RECTIFIED_FLOWS = ("1-RF", "2-RF", "3-RF")
COMPARED_FLOWS = (*RECTIFIED_FLOWS, "VP", "sub-VP")
EXTRAPOLATION_SAMPLES = 16
EDITING_OPTIONS = SolveOptions(steps=20, solver="multistep")
INTERPOLATION_OPTIONS = SolveOptions(steps=12, solver="multistep")
SAMPLER_TITLES = ("1 step", "distilled", "full")
# The paper's Table 1(a): IS, FID and recall for each of SAMPLER_TITLES, then the NFE of a full solve.
PUBLISHED_RESULTS = {
    "1-RF": (1.13, 378, 0.0, 9.08, 6.18, 0.45, 9.60, 2.58, 0.57, 127),
    "2-RF": (8.08, 12.21, 0.34, 9.01, 4.85, 0.50, 9.24, 3.36, 0.54, 110),
    "3-RF": (8.47, 8.15, 0.41, 8.79, 5.21, 0.51, 9.01, 3.96, 0.53, 104),
    "VP": (1.20, 451, 0.0, 8.73, 16.23, 0.29, 9.37, 3.93, 0.51, 140),
    "sub-VP": (1.21, 451, 0.0, 8.80, 14.32, 0.35, 9.46, 3.16, 0.55, 146),
}


def describe_evaluation(chain: ImageChain) -> str:
    caption = f"{chain.describe_setup()} Metrics use {chain.cache.scale.images:,} samples."
    return caption if chain.uses_inception else f"{caption} The DINOv2 distance is not FID."


def draw_snapshot_curve(
    axes: Axes,
    chain: ImageChain,
    measure: Callable[[RunDirectory, Checkpoint], float],
    color: str,
    label: str,
) -> None:
    """Draw `measure` of each snapshot of `RECTIFIED_FLOWS`, against the cumulative training step."""
    steps = []
    values = []
    step_offset = 0
    for run in map(chain.get_or_train_run, RECTIFIED_FLOWS):
        checkpoints: dict[int, Checkpoint] = {step: step for step in run.list_snapshot_steps()}
        for step, checkpoint in (checkpoints or {run.manifest.step: "best"}).items():
            steps.append(step_offset + step)
            values.append(measure(run, checkpoint))
        if run is not chain.first_run:
            axes.axvline(step_offset, color=NEUTRAL_COLOR, linewidth=0.7, linestyle=":")
        step_offset += run.manifest.step
    axes.plot(steps, values, "o-", color=color, label=label)
    axes.set_xlabel("training steps (dotted: reflow)")


def draw_quality_by_step_count(chain: ImageChain, figure: PaperFigure) -> None:
    step_counts = sorted(chain.cache.scale.euler_steps)
    runs = {name: chain.get_or_train_run(name) for name in COMPARED_FLOWS}

    def measure_metric(
        metric_name: str, steps: int | None, run: RunDirectory, checkpoint: Checkpoint = "best"
    ) -> float:
        quality = chain.measure_quality(run, checkpoint, steps)
        return quality.recall if metric_name == "recall" else quality.distance.value

    figure.set_layout(
        "Liu et al., Fig. 8: the quality of images against Euler steps, and through training",
        f"{describe_evaluation(chain)} Stars are distilled to one step. VP and sub-VP train as the first "
        "flow does. The paper's FIDs on CIFAR-10, at one step and fully solved: 378 and 2.58 for 1-RF; 12.21 "
        "and 3.36 for 2-RF.",
        height_inches=4.6,
    )
    grid = figure.create_grid(
        [chain.distance_title, "recall"], ["(a) against steps", "(b) through training"], sharey="row"
    )
    for metric_name, (step_axes, training_axes) in zip(("distance", "recall"), grid, strict=True):
        for (name, run), color in zip(runs.items(), PALETTE, strict=False):
            values = [measure_metric(metric_name, steps, run) for steps in step_counts]
            step_axes.plot(
                step_counts, values, "o-" if name in RECTIFIED_FLOWS else "s--", color=color, label=name
            )
            step_axes.scatter(
                1,
                measure_metric(metric_name, None, chain.get_or_distill_run(name)),
                s=70,
                c=color,
                marker="*",
                edgecolors="white",
                linewidths=0.4,
                zorder=3,
                label=f"{name} distilled",
            )
        set_log_x_axis(step_axes, step_counts)
        step_axes.set_xlabel("Euler steps, N")
        for steps, color in zip((1, 2, 3), reversed(PALETTE), strict=False):
            measure = partial(measure_metric, metric_name, steps)
            draw_snapshot_curve(training_axes, chain, measure, color, f"N = {steps}")
    set_log_y_axis(grid[0, 0])
    grid[1, 0].set_ylim(bottom=-0.01)
    for axes in grid[0]:
        add_line_legend(axes)
    for steps, verb, names in (
        (step_counts[0], "wins", ("2-RF", "1-RF")),
        (step_counts[-1], "loses", ("1-RF", "2-RF")),
    ):
        figure.record_ranking(
            f"By {chain.distance_title}, reflow {verb} at N = {steps}",
            {name: chain.measure_quality(runs[name], steps=steps).distance for name in names},
        )


def draw_straightening(chain: ImageChain, figure: PaperFigure) -> None:
    names = ("1-RF", "2-RF")
    steps = chain.step_count
    figure.set_layout(
        "Liu et al., Fig. 9: reflow straightens the paths of images",
        f"{chain.describe_setup()} The straightness is divided by the number of values in an image. The "
        f"right panels follow the same pixels of the same noise, in {steps} Euler steps.",
        height_inches=2.3,
    )
    grid = figure.create_grid(["straightness"], ["", *names], width_ratios=[1.4, 1, 1])
    curve_axes, *pixel_panels = grid[0]
    draw_snapshot_curve(
        curve_axes,
        chain,
        lambda *snapshot: chain.measure_straightness(*snapshot).value,
        PALETTE[0],
        "straightness",
    )
    set_log_y_axis(curve_axes)
    x0, cond = chain.first_flow.sample_source(1, seed=0)
    pixel_indices = torch.randperm(x0.shape[1])[:14]
    labels = [f"value {index}" for index in pixel_indices.tolist()]
    for axes, name in zip(pixel_panels, names, strict=True):
        (trajectory,) = chain.load_flow(name).compute_trajectories(
            x0, steps + 1, SolveOptions(steps=steps), cond
        )
        axes.plot(np.linspace(0, 1, steps + 1), trajectory[:, pixel_indices], linewidth=0.9, label=labels)
        axes.set_xlabel("t")
    pixel_panels[0].set_ylabel("pixel value")
    pixel_panels[1].sharey(pixel_panels[0])
    figure.record_ranking(
        "By S, reflow straightens the paths of images",
        {name: chain.measure_straightness(chain.get_or_train_run(name)) for name in reversed(names)},
    )


def draw_extrapolation(chain: ImageChain, figure: PaperFigure) -> None:
    names = ("1-RF", "2-RF", "sub-VP")
    steps = 100
    stride = 10
    figure.set_layout(
        "Liu et al., Fig. 10: where the tangent points, along each path",
        f"{chain.describe_setup()} Each pair of rows has z(t) and its extrapolation z(t) + (1 - t) v, from "
        f"the same noise, in {steps} Euler steps. The CSV file has each image's RMS difference from the end "
        "of its trajectory.",
        height_inches=4.6,
    )
    x0, cond = chain.first_flow.sample_source(min(EXTRAPOLATION_SAMPLES, chain.cache.scale.images), seed=0)
    time_labels = [f"t = {step / steps:g}" for step in range(0, steps + 1, stride)]
    remaining_steps = torch.arange(steps, -1, -1)[:, None]
    errors = {}
    for axes, name in zip(figure.create_grid(names, [""]).flat, names, strict=True):
        z = chain.load_flow(name).compute_trajectories(x0, steps + 1, SolveOptions(steps=steps), cond)
        extrapolated = (z + remaining_steps * z.diff(dim=1, append=z[:, -1:])).clamp(-1, 1)
        draw_image_grid(
            figure,
            axes,
            torch.stack([z[0, ::stride], extrapolated[0, ::stride]]),
            chain.image_shape,
            reference=z[0, -1],
            row_labels=["z(t)", "endpoint"],
            column_labels=time_labels if name == names[0] else [],
        )
        errors[name] = Estimate.from_mean(
            compute_rms_difference(extrapolated[:, stride], extrapolated[:, -1], 1)
        )
    figure.record_ranking(
        "By RMS error at t = 0.1, 2-RF predicts its end best, and sub-VP worst",
        {name: errors[name] for name in ("2-RF", "1-RF", "sub-VP")},
    )


def draw_editing(chain: ImageChain, figure: PaperFigure) -> None:
    latent_scales = (1.0, 0.95, 0.9, 0.8, 0.7)
    figure.set_layout(
        "Liu et al., Fig. 12: a collage is made natural by shrinking its latent",
        f"{chain.describe_setup()} Each collage has the top of a light test image and the bottom of a dark "
        "one. The first flow solves it back to z, and forward from a z, or from a z + sqrt(1 - a²) of fresh "
        "noise. The CSV file has each image's RMS difference from its collage.",
        height_inches=2.8,
    )
    images, cond = chain.training_data.data.get_batch("test", 200)
    brightness_order = images.mean(1).argsort()
    outlier_count = len(images) // 10
    collage_count = min(4, max(1, len(images) // 2))
    ranks = slice(outlier_count, outlier_count + collage_count)
    light_indices = brightness_order.flip(0)[ranks]
    dark_indices = brightness_order[ranks]
    midpoint = images.shape[1] // 2  # rows are channels-last, so their first half is the top of the image
    collages = torch.cat([images[light_indices, :midpoint], images[dark_indices, midpoint:]], dim=1)
    collage_cond = None if cond is None else cond[light_indices]

    def edit_collages(scales: tuple[float, ...], seed: int | None) -> dict[str, Tensor]:
        return {
            f"a = {scale:g}": chain.first_flow.edit_latent(
                collages, collage_cond, 1 - scale, seed, EDITING_OPTIONS
            )
            for scale in scales
        }

    columns_by_title = {
        "": {"top": images[light_indices], "bottom": images[dark_indices], "collage": collages},
        "shrunk": edit_collages(latent_scales, seed=None),
        "shrunk, with fresh noise": edit_collages(latent_scales[1:], seed=0),
    }
    grid = figure.create_grid(
        [""], list(columns_by_title), width_ratios=[len(columns) for columns in columns_by_title.values()]
    )
    for axes, columns in zip(grid.flat, columns_by_title.values(), strict=True):
        rows = torch.stack(list(columns.values()), dim=1)
        draw_image_grid(figure, axes, rows, chain.image_shape, collages[:, None], column_labels=list(columns))


def draw_few_step_samples(chain: ImageChain, figure: PaperFigure) -> None:
    names = ("VE", "VP", "sub-VP", "1-RF", "2-RF")
    step_counts = (1, 2, 3, chain.step_count)
    figure.set_layout(
        "Liu et al., Fig. 16: samples after a few Euler steps",
        f"{chain.describe_setup()} VE, VP and sub-VP train as the first flow does. All start from the same "
        f"noise. The CSV file has each image's RMS difference from its result in {chain.step_count} steps.",
        height_inches=2.6,
    )
    x0, cond = chain.first_flow.sample_source(4, seed=0)
    flows = [chain.load_flow(name) for name in names]
    samples = [
        torch.stack([flow.transport_standardized(x0, SolveOptions(steps=steps), cond) for flow in flows])
        for steps in step_counts
    ]
    grid = figure.create_grid([""], [f"N = {steps}" for steps in step_counts])
    for axes, images in zip(grid.flat, samples, strict=True):
        row_labels = names if axes is grid[0, 0] else ()
        draw_image_grid(figure, axes, images, chain.image_shape, samples[-1], row_labels)


def draw_interpolation(
    chain: ImageChain, figure: PaperFigure, names: tuple[str, ...] = ("1-RF", "2-RF")
) -> None:
    frame_count = 11
    figure.set_layout(
        "Liu et al., Fig. 17: images between two latents",
        f"{chain.describe_setup()} Each row decodes sqrt(1 - a) z + sqrt(a) z' in "
        f"{INTERPOLATION_OPTIONS.steps} "
        "multistep evaluations. The CSV file has each image's RMS difference from the first of its row.",
        height_inches=0.1 + 2 * len(names),
    )
    transform = chain.first_flow.transform
    first_trained_class = next((index for index, count in enumerate(transform.class_counts) if count), None)
    x0, _ = chain.first_flow.sample_source(4, seed=2)
    latents = chain.first_flow.source_transform.decode(x0)
    weight_labels = [f"a = {weight:.1f}" for weight in np.linspace(0, 1, frame_count)]
    for axes, name in zip(figure.create_grid(names, [""]).flat, names, strict=True):
        images = chain.load_flow(name).interpolate(
            latents,
            frame_count,
            INTERPOLATION_OPTIONS.steps,
            first_trained_class,
            INTERPOLATION_OPTIONS.solver,
        )
        rows = transform.encode(images).view(-1, frame_count, transform.dim)
        column_labels = weight_labels if name == names[0] else []
        draw_image_grid(figure, axes, rows, chain.image_shape, rows[:, :1], column_labels=column_labels)


def draw_reconstruction(chain: ImageChain, figure: PaperFigure) -> None:
    images, cond = chain.training_data.data.get_batch("test", 64)
    first_flow = chain.first_flow
    second_flow = chain.load_flow("2-RF")
    distilled_flow = chain.cache.load_image_flow(chain.get_or_distill_run("2-RF"))

    def reconstruct_images(
        encoder: TrainedImageFlow,
        encoder_steps: int | None,
        decoder: TrainedImageFlow,
        decoder_steps: int | None,
    ) -> Tensor:
        x0 = encoder.transport_standardized(images, SolveOptions(reverse=True, steps=encoder_steps), cond)
        return decoder.transport_standardized(x0, SolveOptions(steps=decoder_steps), cond).clamp(-1, 1)

    reconstructions = {
        "1-RF\nfull, full": reconstruct_images(first_flow, None, first_flow, None),
        "1-RF\n1, 1": reconstruct_images(first_flow, 1, first_flow, 1),
        "2-RF\nfull, full": reconstruct_images(second_flow, None, second_flow, None),
        "2-RF\nfull, 1": reconstruct_images(second_flow, None, second_flow, 1),
        "2-RF\n1, full": reconstruct_images(second_flow, 1, second_flow, None),
        "2-RF\n1, 1": reconstruct_images(second_flow, 1, second_flow, 1),
        "2-RF\n1, distilled": reconstruct_images(second_flow, 1, distilled_flow, None),
    }
    errors = {
        title: Estimate.from_mean(compute_rms_difference(reconstruction, images, dim=1))
        for title, reconstruction in reconstructions.items()
    }
    figure.set_layout(
        "Liu et al., Fig. 20: test images, encoded and then reconstructed",
        f"{chain.describe_setup()} A heading names the flow, its reverse steps and its forward steps; a full "
        f"solve is adaptive. Below those is the mean RMS error of {len(images)} images with values in [0, "
        "1].",
        height_inches=4.0,
    )
    axes = figure.create_grid([""], [""])[0, 0]
    column_labels = ["original", *(f"{title}\n{error.value:.3f}" for title, error in errors.items())]
    rows = torch.stack([images, *reconstructions.values()], dim=1)[:4]
    draw_image_grid(figure, axes, rows, chain.image_shape, rows[:, :1], column_labels=column_labels)
    figure.record_ranking(
        "By RMS error, one step each way reconstructs better with 2-RF",
        {"2-RF": errors["2-RF\n1, 1"], "1-RF": errors["1-RF\n1, 1"]},
    )
    figure.record_ranking(
        "By RMS error, one step each way reconstructs better still if distilled",
        {"distilled": errors["2-RF\n1, distilled"], "2-RF": errors["2-RF\n1, 1"]},
    )


def create_table_header(metric_titles: list[str]) -> list[str]:
    return [*(f"{sampler}\n{title}" for sampler in SAMPLER_TITLES for title in metric_titles), "full\ncalls"]


def draw_generation_table(chain: ImageChain, figure: PaperFigure) -> None:
    inception_columns = ["IS", "FID", "recall"]
    columns = inception_columns if chain.uses_inception else ["distance", "recall"]
    rows = {}
    distilled_distances = {}
    for name in COMPARED_FLOWS:
        run = chain.get_or_train_run(name)
        one_step = chain.measure_quality(run, steps=1)
        distilled = chain.measure_quality(chain.get_or_distill_run(name))
        full_solve = chain.measure_quality(run)
        values = [
            value
            for quality in (one_step, distilled, full_solve)
            for value in (quality.inception_score, quality.distance.value, quality.recall)
            if value is not None
        ]
        rows[name] = [*values, full_solve.network_calls]
        distilled_distances[name] = distilled.distance
    figure.set_layout(
        "Liu et al., Table 1: images in one Euler step, distilled to one step, and fully solved",
        f"{describe_evaluation(chain)} VP and sub-VP train as the first flow does. A full solve uses dopri5.",
        height_inches=3.4,
    )
    measured_axes, published_axes = figure.create_grid(["", ""], [""]).flat
    draw_table(
        figure,
        measured_axes,
        f"Ours, by {chain.distance_title}",
        create_table_header(columns),
        rows,
        decimal_count=2,
    )
    draw_table(
        figure,
        published_axes,
        "The paper's, on CIFAR-10 with 50,000 samples",
        create_table_header(inception_columns),
        PUBLISHED_RESULTS,
        decimal_count=2,
    )
    figure.record_ranking(
        f"By {chain.distance_title}, the best distilled model is that of 2-RF",
        {"2-RF": distilled_distances["2-RF"]} | distilled_distances,
        is_total=False,
    )
