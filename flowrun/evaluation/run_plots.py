"""The plots of a flow of vectors, in the data's units."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from flowrun.core.seeding import use_random_stream
from flowrun.core.types import Metrics
from flowrun.data.distributions import Distribution
from flowrun.data.tables.columns import AnyColumn, NumericColumn
from flowrun.data.tables.transform import TableTransform
from flowrun.evaluation import plots, posterior_plots, table_plots
from flowrun.evaluation.calibration import Calibration
from flowrun.evaluation.tables import TableComparison
from flowrun.inference.tables import TrainedTableFlow
from flowrun.models.flows.base import FORWARD, SolveOptions

POINT_COUNT = 3000
TRAJECTORY_COUNT = 150
FRAME_COUNT = 20
GRID_SIZE = 120
MIN_ACTIVE_FRACTION = 0.1
PLOT_TOLERANCE = 1e-3  # finer than a pixel or a color level


@dataclass
class VectorDiagnostics:
    """The `metrics` of a flow of vectors, and the standardized arrays that their plots show."""

    cond: Tensor | None  # of the source points; the first rows are those of `test`
    metrics: Metrics = field(default_factory=dict)
    test: Tensor | None = None
    costs: dict[str, Tensor] = field(default_factory=dict)  # squared distances: of the flow, and optimal
    straightness_by_time: Tensor | None = None
    samples_by_step_count: dict[int, Tensor] = field(default_factory=dict)
    table: TableComparison | None = None
    calibration: Calibration | None = None  # of a flow with the user's conditions


def select_plotted_dims(transform: TableTransform, cond: Tensor | None) -> list[int]:
    """Return the coordinates that are active in enough rows to plot, or else the most active one."""
    if cond is None:
        return list(range(transform.dim))
    fractions = transform.find_active_dims(cond).float().mean(0)
    return (fractions >= min(MIN_ACTIVE_FRACTION, float(fractions.max()))).nonzero()[:, 0].tolist()


def decode_for_plot(transform: TableTransform, z: Tensor, cond: Tensor | None = None) -> np.ndarray:
    z = z[:POINT_COUNT].cpu()
    return transform.decode_numbers(z, None if cond is None else cond[: len(z)]).numpy()


@torch.no_grad()
def compute_trajectories(
    trained: TrainedTableFlow,
    x0: Tensor,
    cond: Tensor | None,
    frame_count: int,
    options: SolveOptions = FORWARD,
) -> np.ndarray:
    """Return the trajectories from `x0` in the data's units, with shape (frame_count + 1, points, dim)."""
    cond = None if cond is None else cond[: len(x0)]
    flow = trained.flow.with_condition(None if cond is None else cond.to(trained.device))
    frames = flow.compute_trajectory(x0.to(trained.device), frame_count, options).cpu()
    return np.stack([trained.transform.decode_numbers(z, cond) for z in frames])


def save_diagnostic_plots(
    directory: Path, prefix: str, diagnostics: VectorDiagnostics, transform: TableTransform
) -> None:
    """Write transport.png; for a rectified flow, steps.png; and for a table, the comparison plots.

    A conditional flow also gets its posterior plots, and the names of those that pool its rows say so.
    """
    pooled_prefix = prefix
    if diagnostics.calibration:
        save_posterior_plots(directory, prefix, diagnostics.calibration)
        pooled_prefix = f"{prefix}pooled-"
    if diagnostics.table:
        save_table_plots(directory, pooled_prefix, diagnostics.table, transform)
    if not transform.has_numbers:
        return
    distances = {name: costs.sqrt().numpy() for name, costs in diagnostics.costs.items()}
    straightness = diagnostics.straightness_by_time
    plots.plot_transport(
        directory / f"{prefix}transport.png",
        distances,
        None if straightness is None else straightness.numpy(),
    )
    samples = diagnostics.samples_by_step_count
    if samples and diagnostics.test is not None:
        dims = select_plotted_dims(transform, diagnostics.cond)
        plots.plot_step_counts(
            directory / f"{pooled_prefix}steps.png",
            {count: diagnostics.metrics[f"sliced_w2_at_{count}"] for count in samples},
            diagnostics.metrics["sliced_w2_floor"],
            {
                count: decode_for_plot(transform, samples[count], diagnostics.cond)[:, dims]
                for count in (1, 2, 5, 100)
            },
            decode_for_plot(transform, diagnostics.test, diagnostics.cond)[:, dims],
            [transform.numeric_names[dim] for dim in dims],
        )


def list_plot_paths(directory: Path, name: str) -> list[Path]:
    return [directory / f"{name}{suffix}" for suffix in (".png", ".pdf")]


def save_posterior_plots(directory: Path, prefix: str, calibration: Calibration) -> None:
    """Write the plots calibration and posterior, as PNG and as PDF."""
    posterior_plots.plot_calibration(list_plot_paths(directory, f"{prefix}calibration"), calibration)
    posterior_plots.plot_corner(
        list_plot_paths(directory, f"{prefix}posterior"),
        calibration.example_draws.numpy(),
        calibration.columns,
        "Posterior of one test row, and its true values",
        calibration.example_truth.numpy(),
    )


def save_table_plots(
    directory: Path, prefix: str, comparison: TableComparison, transform: TableTransform
) -> None:
    """Write the plots marginals, nearest and, for two or more numeric columns, pairs, as PNG and as PDF."""

    def select_columns(indices: list[int]) -> tuple[plots.PointSets, list[AnyColumn]]:
        row_sets = {
            "test rows": comparison.real[:, indices].numpy(),
            "samples": comparison.samples[:, indices].numpy(),
        }
        return row_sets, [transform.columns[index] for index in indices]

    marginal_paths = list_plot_paths(directory, f"{prefix}marginals")
    table_plots.plot_marginals(marginal_paths, *select_columns(transform.varying_indices))
    distances = {name: values.numpy() for name, values in comparison.nearest_distances.items()}
    plots.plot_nearest_distances(list_plot_paths(directory, f"{prefix}nearest"), distances)
    numeric = [
        index
        for index, column in enumerate(transform.columns)
        if isinstance(column, NumericColumn) and not column.is_constant
    ]
    if len(numeric) > 1:
        table_plots.plot_column_pairs(list_plot_paths(directory, f"{prefix}pairs"), *select_columns(numeric))


@torch.no_grad()
def save_sample_plots(directory: Path, trained: TrainedTableFlow, data: Distribution) -> None:
    """Write samples.png, paths.png and, for one or two numbers without a context, density.png."""
    transform = trained.transform
    if not transform.has_numbers:
        return
    options = SolveOptions(tolerance=PLOT_TOLERANCE)
    with use_random_stream(0, "pictures"):
        real, cond = data.get_batch("train", POINT_COUNT) if data.has_samples else (None, None)
        x0 = trained.source.sample(POINT_COUNT if real is None else max(300, len(real)))
    dims = select_plotted_dims(transform, cond)
    names = [transform.numeric_names[dim] for dim in dims]
    data_points = None if real is None else decode_for_plot(transform, real, cond)[:, dims]
    cond = None if cond is None else cond[torch.arange(len(x0)) % len(cond)]
    samples = decode_for_plot(transform, trained.transport_standardized(x0, options, cond), cond)[:, dims]
    point_sets = {"samples": samples} if data_points is None else {"data": data_points, "samples": samples}
    plots.plot_samples(directory / "samples.png", point_sets, names)
    trajectories = compute_trajectories(trained, x0[:TRAJECTORY_COUNT], cond, FRAME_COUNT, options)[..., dims]
    plots.plot_trajectories(directory / "paths.png", trajectories, data_points, names)
    if transform.dim > 2 or transform.condition_dim or trained.density_error:
        return
    limits = plots.compute_limits(samples if data_points is None else data_points)
    if data_points is None:  # for an energy, a wider view shows any mode that the samples miss
        low, high = decode_for_plot(transform, torch.tensor([[-3.0], [3.0]]).expand(2, transform.dim))
        limits = np.stack([np.minimum(limits[:, 0], low), np.maximum(limits[:, 1], high)], axis=1)
    plots.plot_densities(
        directory / "density.png", compute_density_grids(trained, data, limits), data_points, names, limits
    )


def compute_density_grids(
    trained: TrainedTableFlow, data: Distribution, limits: np.ndarray
) -> dict[str, np.ndarray]:
    """Return the flow's density over `limits`, and the true one if known. An energy is normalized there."""
    transform = trained.transform
    shape = (GRID_SIZE, GRID_SIZE) if len(limits) > 1 else (4 * GRID_SIZE,)
    axes = (torch.linspace(low, high, shape[0], dtype=torch.float64) for low, high in limits)
    points = torch.cartesian_prod(*axes).view(-1, len(limits))
    grid = transform.join_parts(transform.create_template(points[:, :0], points[:, :0]), points)
    log_probs = {}
    if data.has_density:
        log_p = data.log_prob(transform.encode(grid)) + transform.compute_log_weight(grid)
        cell_volume = np.prod(np.diff(limits)) / len(grid)
        log_z = log_p.logsumexp(0) + np.log(cell_volume) if data.log_z is None else data.log_z
        log_probs["target"] = log_p - log_z
    log_probs["model"] = trained.compute_log_prob(grid, SolveOptions(reverse=True, tolerance=PLOT_TOLERANCE))
    return {name: log_prob.exp().view(shape).numpy() for name, log_prob in log_probs.items()}
