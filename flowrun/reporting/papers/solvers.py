"""The figure that compares the fixed-step solvers on a flow of images."""

import torch
from torch import Tensor

from flowrun.core.types import FixedStepSolver
from flowrun.data.images.transform import rows_to_uint8
from flowrun.evaluation.images import extract_features
from flowrun.evaluation.style import PALETTE
from flowrun.models.flows.base import SolveOptions
from flowrun.reporting.axes import add_line_legend, set_log_x_axis, set_log_y_axis
from flowrun.reporting.papers.drawing import compute_rms_difference, draw_image_grid
from flowrun.reporting.papers.estimates import Estimate
from flowrun.reporting.papers.experiments import get_run_key
from flowrun.reporting.papers.figure import PaperFigure
from flowrun.reporting.papers.image_chains import ImageChain

EVALUATION_COUNTS: dict[FixedStepSolver, tuple[int, ...]] = {
    "euler": (4, 6, 10, 30),
    "midpoint": (4, 6, 10),
    "multistep": (4, 6, 10),
}
REFERENCE_OPTIONS = SolveOptions(steps=40, solver="multistep")
MAX_SAMPLES = 32
SHOWN_SAMPLES = 4


def draw_solver_comparison(chain: ImageChain, figure: PaperFigure) -> None:
    n = min(MAX_SAMPLES, chain.cache.scale.images)
    figure.set_layout(
        "Fixed-step solvers: the error against the number of network evaluations",
        f"{chain.describe_setup()} Errors are means over {n} images, against a solve of the same noise by "
        f"{REFERENCE_OPTIONS.steps} multistep evaluations. "
        "The feature error is 1 less the cosine similarity of "
        "the features. This figure is not in the papers.",
        height_inches=4.4,
    )
    x0, cond = chain.first_flow.sample_source(n, seed=0)

    def solve(options: SolveOptions) -> Tensor:
        def compute_rows() -> list[list[float]]:
            return chain.first_flow.transport_standardized(x0, options, cond).clamp(-1, 1).tolist()

        key = ("solve", get_run_key(chain.first_run), options, n)
        return torch.tensor(chain.cache.get_or_compute(compute_rows, *key))

    @torch.no_grad()
    def compute_features(rows: Tensor) -> Tensor:
        return extract_features(chain.extractor, rows_to_uint8(rows, chain.image_shape))[0].cpu()

    reference = solve(REFERENCE_OPTIONS)
    reference_features = compute_features(reference)
    samples = {
        (solver, count): solve(SolveOptions(steps=count, solver=solver))
        for solver, counts in EVALUATION_COUNTS.items()
        for count in counts
    }
    measures = {
        "RMS error": lambda rows: compute_rms_difference(rows, reference, dim=1),
        "feature error": lambda rows: 1 - torch.cosine_similarity(compute_features(rows), reference_features),
    }
    panels = figure.figure.subplot_mosaic([["images", "images"], list(measures)], height_ratios=[1.2, 1])
    for title, measure in measures.items():
        errors = {key: Estimate.from_mean(measure(rows)) for key, rows in samples.items()}
        axes = panels[title]
        for (solver, counts), color in zip(EVALUATION_COUNTS.items(), PALETTE, strict=False):
            axes.plot(
                counts, [errors[solver, count].value for count in counts], "o-", color=color, label=solver
            )
        axes.set(xlabel="network evaluations", ylabel=title)
        set_log_x_axis(axes, EVALUATION_COUNTS["euler"])
        set_log_y_axis(axes)
        add_line_legend(axes)
        figure.record_ranking(
            f"By {title}, multistep at 10 evaluations beats Euler at 30",
            {"multistep": errors["multistep", 10], "Euler": errors["euler", 30]},
        )
    rows = torch.stack([*samples.values(), reference], dim=1)[:SHOWN_SAMPLES]
    labels = [*(f"{solver}\n{count}" for solver, count in samples), "reference"]
    draw_image_grid(figure, panels["images"], rows, chain.image_shape, rows[:, -1:], column_labels=labels)
