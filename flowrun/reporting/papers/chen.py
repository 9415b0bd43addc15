"""The figures of Chen et al. (2018), section 4."""

import math
import timeit
from collections.abc import Callable
from functools import partial
from itertools import product
from typing import cast

import numpy as np
import torch
from matplotlib.axes import Axes
from torch import Tensor, nn

from flowrun.config.overrides import Overrides
from flowrun.core.errors import DivergenceError
from flowrun.core.seeding import use_random_stream
from flowrun.data.distributions import Normal
from flowrun.evaluation import vectors
from flowrun.evaluation.run_plots import PLOT_TOLERANCE, compute_trajectories
from flowrun.evaluation.style import BLACK, BLUE, NEUTRAL_COLOR, PALETTE, RED
from flowrun.inference.tables import TrainedTableFlow
from flowrun.models.fields.planar import GatedPlanar
from flowrun.models.flows.base import SolveOptions
from flowrun.models.flows.ode import ODEFlow
from flowrun.models.flows.planar import PlanarFlow
from flowrun.pipelines.builders import build_distribution
from flowrun.pipelines.datasets import reload_data
from flowrun.reporting.axes import Bounds, add_line_legend, set_log_x_axis, set_log_y_axis, set_plane_bounds
from flowrun.reporting.papers.drawing import draw_points, draw_seed_curve
from flowrun.reporting.papers.experiments import ExperimentCache
from flowrun.reporting.papers.figure import PaperFigure
from flowrun.runs.directory import RunDirectory

SIZE_KEYS = {"planar": "model.depth", "cnf": "field.width"}
SIZE_TITLES = {"planar": "NF, K", "cnf": "CNF, M"}
GRID_SIZE = 100
SAMPLE_COUNT = 1500
FRAME_COUNT = 20
DECAY_RATE = 0.8
DECAY_END_TIME = 1.3
TIMING_BATCH_SIZE = 256  # the default training batch


class PartialFlow(ODEFlow):
    """The flow of `field` from time 0 to `end`."""

    def __init__(self, field: nn.Module, end: float) -> None:
        super().__init__(field)
        self.end = end


class DecayField(nn.Module):
    """The velocity dz/dt = -DECAY_RATE z, whose flow has a closed form."""

    def forward(self, x: Tensor, t: Tensor) -> Tensor:
        return -DECAY_RATE * x


def train_with_best_rate(
    cache: ExperimentCache, overrides: Overrides, rates: list[float]
) -> list[RunDirectory]:
    """Return one run for each seed, at the one of `rates` with the lowest validation loss for seed 0."""

    def compute_validation_loss(rate: float) -> float:
        try:
            run = cache.train_flow(overrides.with_values({"trainer.lr": rate, "seed": 0}))
        except DivergenceError:
            return math.inf
        return math.inf if run.manifest.validation is None else run.manifest.validation

    best_rate = cache.get_or_compute(
        lambda: min(rates, key=compute_validation_loss), "learning rate", overrides, rates
    )
    return cache.train_seeds(overrides.with_values({"trainer.lr": best_rate}))


def get_training_seconds(runs: list[RunDirectory]) -> np.ndarray:
    return np.array([run.manifest.seconds for run in runs])


def train_both_models(cache: ExperimentCache, data: str, size: int) -> dict[str, list[RunDirectory]]:
    """Return the runs of a CNF and of a planar flow of `size`, by model and then by seed.

    With `scale.equal_time`, the scale's planar runs only measure the time of a step. The median over the
    seeds excludes a run that compiled the kernels.
    """
    scale = cache.scale
    cnf_overrides, planar_overrides = (
        scale.create_overrides(model, {"model": model, "data": data, SIZE_KEYS[model]: size})
        for model in ("cnf", "planar")
    )
    cnf_runs = train_with_best_rate(cache, cnf_overrides, scale.rates["cnf"])
    if scale.equal_time:
        timing_runs = cache.train_seeds(planar_overrides)
        step_seconds = np.median(get_training_seconds(timing_runs)) / timing_runs[0].manifest.step
        step_count = math.ceil(np.median(get_training_seconds(cnf_runs)) / step_seconds)
        planar_overrides = planar_overrides.with_values({"trainer.steps": step_count})
    return {"cnf": cnf_runs, "planar": train_with_best_rate(cache, planar_overrides, scale.rates["planar"])}


def measure_kl(cache: ExperimentCache, runs: list[RunDirectory]) -> np.ndarray:
    """Return KL(data || flow) in nats for each of `runs`, or KL(flow || target) for an energy."""
    n = 5 * cache.scale.points
    divergences = []
    for run in runs:
        trained = cache.load_vector_flow(run)
        data = reload_data(run, run.config).data
        with use_random_stream(0, "evaluation"):
            if data.has_samples:
                metrics = vectors.measure_likelihood(trained, data, data.sample(n))
            else:
                metrics = vectors.measure_energy_fit(trained, data, trained.source.sample(n))
        divergences.append(metrics["kl"])
    return np.array(divergences)


def record_comparison(
    cache: ExperimentCache, figure: PaperFigure, claim: str, runs: dict[str, list[RunDirectory]]
) -> tuple[np.ndarray, np.ndarray]:
    """Record the `claim` that the CNF of `runs` has the lower KL. Return its KL and the planar flow's."""
    cnf_kl = measure_kl(cache, runs["cnf"])
    planar_kl = measure_kl(cache, runs["planar"])
    measurements = {
        "KL of CNF": cnf_kl,
        "NF": planar_kl,
        "seconds of CNF": np.median(get_training_seconds(runs["cnf"])),
        "of NF": np.median(get_training_seconds(runs["planar"])),
    }
    figure.record_claim(claim, cnf_kl < planar_kl, measurements)
    return cnf_kl, planar_kl


def describe_training(cache: ExperimentCache, runs: dict[str, list[RunDirectory]]) -> str:
    cnf_steps, planar_steps = (runs[model][0].config["trainer"]["steps"] for model in ("cnf", "planar"))
    planar_budget = "the same training time" if cache.scale.equal_time else f"{planar_steps:,} steps"
    return (
        f"CNF: {cnf_steps:,} steps; NF: {planar_budget}; "
        f"each at the best of {len(cache.scale.rates['cnf'])} learning rates."
    )


def draw_density(
    axes: Axes, log_prob: Callable[[Tensor], Tensor], bounds: Bounds, maximum: float | None = None
) -> float:
    """Draw exp(`log_prob`) over `bounds`. Return the `maximum` of the color scale, by default its own."""
    x = torch.linspace(*bounds[:2], GRID_SIZE)
    y = torch.linspace(*bounds[2:], GRID_SIZE)
    density = log_prob(torch.cartesian_prod(x, y)).exp().view(GRID_SIZE, GRID_SIZE).T.cpu()
    maximum = maximum or float(density.quantile(0.998))
    axes.imshow(density.numpy(), origin="lower", extent=bounds, vmin=0, vmax=maximum)
    set_plane_bounds(axes, bounds)
    return maximum


def draw_target_density(axes: Axes, run: RunDirectory, bounds: Bounds) -> float:
    """Draw the normalized density that `run` was fitted to, and return the maximum of the color scale."""
    target = build_distribution(run.config, "data")
    log_z = target.log_z
    assert log_z is not None
    return draw_density(axes, lambda x: target.log_prob(x) - log_z, bounds)


def compute_intermediate_log_prob(trained: TrainedTableFlow, fraction: float, x: Tensor) -> Tensor:
    """Return the log-density in nats at points `x` of shape (n, dim), which are in the data's units.

    The density is that of the source after a `fraction` of the flow's time, or of its layers.
    """
    z = trained.transform.encode(x).to(trained.device)
    if trained.flow.has_velocity:
        partial_flow = PartialFlow(trained.flow.get_submodule("field"), fraction)
        result = partial_flow.transport_with_logdet(z, SolveOptions(reverse=True, tolerance=PLOT_TOLERANCE))
    else:
        planar_flow = cast(PlanarFlow, trained.flow)
        depth = len(planar_flow.w)
        result = planar_flow.transport_through(z, slice(depth - round(fraction * depth), depth), reverse=True)
    return trained.source.log_prob(result.x) + result.logdet - trained.transform.log_scale


def draw_density_matching(cache: ExperimentCache, figure: PaperFigure) -> None:
    targets = ("u1", "u2", "u3")
    sizes = (2, 8, 32)
    bounds = (-4, 4, -4, 4)
    variants = list(product(SIZE_KEYS, sizes))
    runs = {(target, size): train_both_models(cache, target, size) for target in targets for size in sizes}
    figure.set_layout(
        "Chen et al., Fig. 4: density matching by a planar NF of depth K and a CNF of width M",
        "Data: the energies U1 to U3 of Rezende and Mohamed; U2 and U3 decay beyond x = ±4. A row shares one "
        "color scale and shows the first seed. The loss is KL(flow ‖ target) in nats, over "
        f"{cache.scale.seeds} seeds. " + describe_training(cache, runs["u1", 2]),
        height_inches=3.1,
    )
    grid = figure.create_grid(
        [target.upper() for target in targets],
        ["target", *(f"{SIZE_TITLES[model]} = {size}" for model, size in variants), "loss"],
        width_ratios=[1] * (1 + len(variants)) + [1.2],
    )
    for target, (target_axes, *flow_panels, loss_axes) in zip(targets, grid, strict=True):
        maximum = draw_target_density(target_axes, runs[target, 2]["planar"][0], bounds)
        for axes, (model, size) in zip(flow_panels, variants, strict=True):
            trained = cache.load_vector_flow(runs[target, size][model][0])
            draw_density(axes, partial(compute_intermediate_log_prob, trained, 1.0), bounds, maximum)
        claim = f"The CNF beats the NF on {target.upper()} at size"
        divergences = [
            record_comparison(cache, figure, f"{claim} {size}", runs[target, size]) for size in sizes
        ]
        cnf_kl, planar_kl = np.stack(divergences, axis=2)
        draw_seed_curve(loss_axes, sizes, planar_kl, RED, "NF")
        draw_seed_curve(loss_axes, sizes, cnf_kl, BLUE, "CNF")
        set_log_x_axis(loss_axes, sizes)
        loss_axes.set_ylim(1e-3, 3)
        set_log_y_axis(loss_axes)
        loss_axes.yaxis.tick_right()
        loss_axes.spines["right"].set_visible(True)
        loss_axes.tick_params(labelbottom=target == targets[-1])
    add_line_legend(grid[0, -1], handlelength=1, borderpad=0, labelspacing=0.1, loc="lower left")
    grid[-1, -1].set_xlabel("K or M")


def draw_maximum_likelihood(cache: ExperimentCache, figure: PaperFigure) -> None:
    bounds_by_data = {"circles": (-1.6, 1.6, -1.6, 1.6), "moons": (-1.6, 2.6, -1.85, 2.35)}
    fractions = (0.05, 0.2, 0.4, 0.6, 0.8, 1.0)
    runs = {name: train_both_models(cache, name, size=64) for name in bounds_by_data}
    figure.set_layout(
        "Chen et al., Fig. 5: maximum likelihood by a CNF and a planar NF, both of size 64",
        "Data: two circles, and two moons. Columns are fractions of the CNF's time, or of the NF's layers. "
        "Each density has its own color scale. The NF's intermediate densities extend beyond the axes. The "
        "first seed is shown. " + describe_training(cache, runs["moons"]),
        height_inches=6.1,
    )
    grid = figure.create_grid(
        [f"{name}\n{row}" for name in bounds_by_data for row in ("CNF density", "CNF samples", "NF density")],
        [*(f"{fraction:.0%}" for fraction in fractions), "target"],
    )
    for (name, bounds), rows in zip(bounds_by_data.items(), np.split(grid, 2), strict=True):
        cnf_row, sample_row, planar_row = rows
        cnf_run = runs[name]["cnf"][0]
        cnf = cache.load_vector_flow(cnf_run)
        planar = cache.load_vector_flow(runs[name]["planar"][0])
        trajectories = compute_trajectories(cnf, cnf.source.sample(SAMPLE_COUNT), None, FRAME_COUNT)
        for column, fraction in enumerate(fractions):
            draw_density(cnf_row[column], partial(compute_intermediate_log_prob, cnf, fraction), bounds)
            draw_points(sample_row[column], trajectories[round(FRAME_COUNT * fraction)], BLUE, "samples", 0.8)
            draw_density(planar_row[column], partial(compute_intermediate_log_prob, planar, fraction), bounds)
        for axes in (cnf_row[-1], planar_row[-1]):
            draw_target_density(axes, cnf_run, bounds)
        data_points = build_distribution(cnf_run.config, "data").sample(SAMPLE_COUNT)
        draw_points(sample_row[-1], data_points, BLACK, "data", 0.8)
        for axes in sample_row:
            set_plane_bounds(axes, bounds)
        for axes in planar_row:
            axes.tick_params(labelbottom=True)
        record_comparison(cache, figure, f"The CNF fits the {name} better than the NF", runs[name])


def solve_decay_log_prob(z: Tensor, t: float, tolerance: float | None = None) -> Tensor:
    """Return the log-density at time `t` of points `z` of shape (n, 1) under `DecayField`, by a solve."""
    options = SolveOptions(reverse=True, tolerance=tolerance)
    result = PartialFlow(DecayField(), t).transport_with_logdet(z, options)
    return Normal(1).log_prob(result.x) + result.logdet


def compute_exact_decay_log_prob(z: Tensor, t: float) -> Tensor:
    """Return the closed form of `solve_decay_log_prob`."""
    return Normal(1).log_prob(z * math.exp(DECAY_RATE * t)) + DECAY_RATE * t


@torch.no_grad()
def draw_closed_form_check(cache: ExperimentCache, figure: PaperFigure) -> None:
    figure.set_layout(
        "Chen et al.: the instantaneous change of variables, against a closed form",
        f"Data: none. dz/dt = -{DECAY_RATE} z transports N(0, 1) to N(0, exp(-{2 * DECAY_RATE} t)). Lines "
        "are exact, and dots are flowrun's solves in float64.",
        height_inches=2.1,
    )
    grid = figure.create_grid([""], ["paths", "densities", f"error at t = {DECAY_END_TIME}"])
    trajectory_axes, density_axes, error_axes = grid[0]

    times = torch.linspace(0, DECAY_END_TIME, 14)
    z0 = torch.linspace(-2, 2, 5, dtype=torch.float64)[:, None]
    trajectories = PartialFlow(DecayField(), DECAY_END_TIME).compute_trajectory(z0, len(times) - 1)
    for start, trajectory in zip(z0, trajectories[..., 0].T, strict=True):
        trajectory_axes.plot(times, start * (-DECAY_RATE * times).exp(), color=NEUTRAL_COLOR, label="exact")
        trajectory_axes.plot(times, trajectory, "o", color=BLUE, markersize=2.5, label="solved")
    trajectory_axes.set(xlabel="t", ylabel="z")

    z = torch.linspace(-2, 2, 161, dtype=torch.float64)[:, None]
    for t, color in zip((0.1, 0.7, DECAY_END_TIME), PALETTE, strict=False):
        density_axes.plot(z, compute_exact_decay_log_prob(z, t).exp(), color=color, label=f"t = {t}")
        points = torch.column_stack([z[::5], solve_decay_log_prob(z[::5], t).exp()])
        draw_points(density_axes, points, color, f"solved, t = {t}", size=9)
    density_axes.set(xlabel="z", ylabel="density")
    add_line_legend(density_axes, handlelength=1, loc="upper right", borderpad=0)

    exact_log_prob = compute_exact_decay_log_prob(z, DECAY_END_TIME)
    errors = {
        tolerance: float((solve_decay_log_prob(z, DECAY_END_TIME, tolerance) - exact_log_prob).abs().max())
        for tolerance in (1e-3, 1e-4, 1e-5, 1e-6, 1e-7, 1e-8, 1e-9, 1e-10)
    }
    error_axes.loglog(list(errors), list(errors.values()), "o", color=BLUE, label="error")
    error_axes.set(xlabel="tolerance", ylabel="largest error in log-density")
    for axis in (error_axes.xaxis, error_axes.yaxis):
        axis.set_major_formatter("{x:.0e}")
    figure.record_claim(
        "The solved log-density converges to the exact one",
        errors[1e-10] < 1e-7,
        {"error at a tolerance of 1e-5": errors[1e-5], "at 1e-10": errors[1e-10]},
    )


def measure_microseconds(function: Callable[[], object], repeat_count: int) -> float:
    """Return the shortest of `repeat_count` calls of `function`, which other processes disturb least."""
    return 1e6 * min(timeit.repeat(function, number=1, repeat=repeat_count))


def time_trace(width: int, repeat_count: int) -> float:
    """Return the microseconds for each point that a planar field of `width` and its exact trace take."""
    x = torch.randn(TIMING_BATCH_SIZE, 2)
    t = torch.zeros(()).expand(len(x))
    evaluate_field = partial(GatedPlanar(2, width).compute_velocity_and_divergence, x, t, None)
    return measure_microseconds(evaluate_field, repeat_count) / len(x)


def time_determinant(width: int, repeat_count: int) -> float:
    """Return the microseconds that one determinant of size `width` takes."""
    matrix_count = max(1, TIMING_BATCH_SIZE * 16 // width**2 * 16)  # fewer where each is slow
    matrices = torch.randn(matrix_count, width, width)
    return measure_microseconds(matrices.slogdet, repeat_count) / matrix_count


@torch.no_grad()
def draw_cost_by_width(cache: ExperimentCache, figure: PaperFigure) -> None:
    widths = [2**exponent for exponent in range(2, 11)]
    repeat_count = 2 + 3 * cache.scale.seeds
    figure.set_layout(
        "Chen et al.: the cost of a change of density against the number of hidden units",
        "Data: random points, timed on one thread of this machine. The CNF evaluates its planar field and "
        "the exact trace once; a solve does so about a hundred times. A discrete layer of M units requires "
        "an M by M determinant, as the paper counts it, and only that is timed.",
        height_inches=2.6,
    )
    axes = figure.create_grid(["microseconds a point"], [""])[0, 0]

    def draw_timings(name: str, timer: Callable[[int, int], float], color: str) -> float:
        """Draw the timings, and return their log-log slope over the three largest widths."""
        timings = [timer(width, repeat_count) for width in widths]
        slope = np.polyfit(np.log(widths[-3:]), np.log(timings[-3:]), 1)[0]
        axes.loglog(widths, timings, "o-", color=color, label=f"{name} (final slope {slope:.1f})")
        return slope

    trace_slope = draw_timings("CNF: trace", time_trace, BLUE)
    determinant_slope = draw_timings("discrete layer: determinant", time_determinant, RED)
    set_log_x_axis(axes, widths)
    set_log_y_axis(axes)
    axes.set_xlabel("hidden units, M")
    axes.legend()
    figure.record_claim(
        "The cost of a CNF is linear in its width",
        trace_slope < 1.3,
        {"exponent of the trace's time": trace_slope, "of the determinant's": determinant_slope},
    )
