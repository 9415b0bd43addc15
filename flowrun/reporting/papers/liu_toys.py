"""The two-dimensional figures of Liu et al. (2022)."""

from itertools import cycle

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from torch import Tensor

from flowrun import interpolants
from flowrun.evaluation import metrics
from flowrun.evaluation.style import BLACK, BLUE, GREEN, ORANGE, PURPLE, RED, SKY_BLUE
from flowrun.reporting.axes import add_line_legend, set_plane_bounds
from flowrun.reporting.papers.drawing import draw_points, draw_seed_curve
from flowrun.reporting.papers.experiments import ExperimentCache
from flowrun.reporting.papers.figure import PaperFigure, get_panel_name
from flowrun.reporting.papers.toy_chains import (
    NORMAL_TO_TWO_MODES,
    THREE_MODES,
    TWO_MODES,
    ToyProblem,
    compute_mode_distance,
    compute_trajectories,
    get_evaluation_size,
    load_stored_pairs,
    measure_chains,
    train_kernel_chains,
    train_mlp_chains,
)
from flowrun.runs.directory import RunDirectory

TRAJECTORY_COUNT = 90
MAX_MARKED_STEPS = 5
INTERPOLANT_TITLES = {
    "linear": "linear",
    "vp": "VP",
    "sub_vp": "sub-VP",
    "constant_speed_vp": "constant-speed VP",
}
DIRECTION_CAPTION = "Trajectories run from purple to red."
STRAIGHTNESS_CAPTION = "S is the straightness, averaged over the seeds."


def draw_trajectories(
    axes: Axes, problem: ToyProblem, trajectories: Tensor, line_style: str = "solid"
) -> None:
    """Draw `trajectories` of shape (frames, points, 2), colored by the source mode that they start in."""
    source_means = torch.tensor(problem.source_means or [(0.0, 0.0)])
    modes = torch.cdist(trajectories[0], source_means).argmin(1)
    for mode, color in zip(modes.unique().tolist(), cycle((BLUE, GREEN, SKY_BLUE))):
        lines = LineCollection(
            list(trajectories[:, modes == mode].numpy().swapaxes(0, 1)),
            colors=color,
            linewidths=0.45,
            linestyles=line_style,
            alpha=0.7,
            label=f"paths from mode {mode + 1}",
        )
        axes.add_collection(lines)
    draw_points(axes, trajectories[0], PURPLE, "start")
    draw_points(axes, trajectories[-1], RED, "end")
    set_plane_bounds(axes, problem.bounds)


def annotate_straightness(figure: PaperFigure, axes: Axes, straightness: np.ndarray) -> None:
    """Record the `straightness` of each seed, and add its mean to the title of `axes`."""
    axes.set_title(f"{axes.get_title()}\nS = {straightness.mean():.3g}".strip())
    figure.record_values(get_panel_name(axes), "straightness", value=straightness)


def describe_kernel_run(run: RunDirectory, problem: ToyProblem) -> str:
    model = run.config["model"]
    return (
        f"Data: {problem.description}. The velocity is the kernel estimate on {model['pairs']:,} pairs, with "
        f"h = {model['bandwidth']:g} and {model['neighbours']} neighbors. The first seed is shown. "
        + DIRECTION_CAPTION
    )


def draw_rewiring(cache: ExperimentCache, figure: PaperFigure) -> None:
    chains = train_kernel_chains(cache, TWO_MODES, length=2, bandwidth=1.0)
    figure.set_layout(
        "Liu et al., Fig. 2: rectification rewires crossing paths, and reflow straightens them",
        f"{describe_kernel_run(chains[0][0], TWO_MODES)} Blue ones start in the upper mode, and green ones "
        "in the lower.",
        height_inches=1.8,
    )
    titles = ["(a) independent pairs", "(b) 1-rectified flow", "(c) its pairs", "(d) 2-rectified flow"]
    grid = figure.create_grid([""], titles)
    for run, (pair_axes, flow_axes) in zip(chains[0], grid.reshape(2, 2), strict=True):
        draw_trajectories(pair_axes, TWO_MODES, load_stored_pairs(cache, run, TRAJECTORY_COUNT), "dashed")
        draw_trajectories(flow_axes, TWO_MODES, compute_trajectories(cache, run, TRAJECTORY_COUNT))
    before, after = measure_chains(cache, chains, "straightness")
    figure.record_claim(
        "Reflow straightens the paths", after < before / 10, {"S of 1-RF": before, "2-RF": after}
    )


def draw_reflow_rounds(cache: ExperimentCache, figure: PaperFigure) -> None:
    chains = train_kernel_chains(cache, THREE_MODES, length=4, bandwidth=0.1)
    figure.set_layout(
        "Liu et al., Fig. 3: straightness and transport cost fall with each reflow",
        f"{describe_kernel_run(chains[0][0], THREE_MODES)} In (d), each curve is divided by its maximum, and "
        "dots are seeds. The cost is the excess over the optimal assignment; k = 0 stands for independent "
        "pairs.",
        height_inches=2.0,
    )
    titles = ["(a) 1-rectified flow", "(b) 2-rectified flow", "(c) 3-rectified flow", "(d)"]
    *flow_panels, curve_axes = figure.create_grid([""], titles)[0]
    for axes, run in zip(flow_panels, chains[0], strict=False):
        draw_trajectories(axes, THREE_MODES, compute_trajectories(cache, run, TRAJECTORY_COUNT))

    n = get_evaluation_size(cache)
    independent_costs = [
        metrics.compute_excess_cost(*load_stored_pairs(cache, chain[0], n)) for chain in chains
    ]
    costs = np.vstack([independent_costs, measure_chains(cache, chains, "excess_cost")])
    straightness = measure_chains(cache, chains, "straightness")
    draw_seed_curve(curve_axes, range(1, 5), straightness.T / straightness.max(), BLUE, "straightness")
    draw_seed_curve(curve_axes, range(5), costs.T / costs.max(), RED, "relative L2 cost")
    curve_axes.set(xlabel="k-rectified flow", xticks=range(5), box_aspect=1)
    add_line_legend(curve_axes, handlelength=1, borderpad=0, loc="center right", bbox_to_anchor=(1.08, 0.6))
    figure.record_claim(
        "Each reflow straightens further",
        (np.diff(straightness, axis=0) < 0).all(0),
        dict(zip(("S of 1-RF", "2-RF", "3-RF", "4-RF"), straightness, strict=True)),
    )
    figure.record_claim(
        "Each rectification lowers the transport cost",
        (np.diff(costs, axis=0) < 0).all(0),
        dict(zip(("excess cost of independent pairs", "1-RF", "2-RF", "3-RF", "4-RF"), costs, strict=True)),
    )


def draw_reflow_by_interpolant(cache: ExperimentCache, figure: PaperFigure) -> None:
    problem = NORMAL_TO_TWO_MODES
    chains_by_interpolant = {
        interpolant: train_kernel_chains(cache, problem, length=2, bandwidth=1.0, interpolant=interpolant)
        for interpolant in ("linear", "vp", "sub_vp")
    }
    figure.set_layout(
        "Liu et al., Fig. 4: reflow straightens the linear path, and not those of diffusion",
        f"{describe_kernel_run(chains_by_interpolant['linear'][0][0], problem)} {STRAIGHTNESS_CAPTION} "
        "It is 0 for straight trajectories at constant speed.",
        height_inches=3.3,
    )
    grid = figure.create_grid(
        ["first flow", "after one reflow"], [INTERPOLANT_TITLES[name] for name in chains_by_interpolant]
    )
    for (interpolant, chains), panels in zip(chains_by_interpolant.items(), grid.T, strict=True):
        straightness = measure_chains(cache, chains, "straightness")
        for axes, run, values in zip(panels, chains[0], straightness, strict=True):
            draw_trajectories(axes, problem, compute_trajectories(cache, run, TRAJECTORY_COUNT))
            annotate_straightness(figure, axes, values)
        before, after = straightness
        should_straighten = interpolant == "linear"
        effect = "straightens" if should_straighten else "does not straighten"
        figure.record_claim(
            f"Reflow {effect} the {INTERPOLANT_TITLES[interpolant]} path",
            (after < before / 10) == should_straighten,
            {"S before": before, "after": after},
        )


def draw_euler_steps(cache: ExperimentCache, figure: PaperFigure) -> None:
    problem = NORMAL_TO_TWO_MODES
    step_counts = (1, 2, 5, 100)
    runs_by_title = {}
    for interpolant, title in INTERPOLANT_TITLES.items():
        chains = train_kernel_chains(cache, problem, length=1, bandwidth=1.0, interpolant=interpolant)
        runs_by_title[title] = [chain[0] for chain in chains]
    figure.set_layout(
        "Liu et al., Fig. 5: N Euler steps along each kind of path",
        f"{describe_kernel_run(runs_by_title['linear'][0], problem)} Orange dots are the intermediate steps, "
        f"shown up to N = {MAX_MARKED_STEPS}. Crosses are the target's modes.",
        height_inches=4.9,
    )
    grid = figure.create_grid([f"N = {steps}" for steps in step_counts], list(runs_by_title))
    for steps, panels in zip(step_counts, grid, strict=True):
        for axes, runs in zip(panels, runs_by_title.values(), strict=True):
            trajectories = compute_trajectories(cache, runs[0], n=50, steps=steps)
            draw_trajectories(axes, problem, trajectories)
            if steps <= MAX_MARKED_STEPS:
                draw_points(axes, trajectories[1:-1].flatten(0, 1), ORANGE, "steps")
            x, y = np.transpose(problem.data_means)
            axes.plot(x, y, "+", color=BLACK, markersize=6, zorder=4, label="modes")

    def measure_mode_distance(run: RunDirectory, steps: int) -> float:
        samples = compute_trajectories(cache, run, get_evaluation_size(cache), steps)[-1]
        return compute_mode_distance(run, samples)

    for steps in (2, 5):
        distances = {
            title: np.array([measure_mode_distance(run, steps) for run in runs])
            for title, runs in runs_by_title.items()
        }
        linear_distances = distances.pop("linear")
        figure.record_claim(
            f"The linear path is nearest to the target at N = {steps}",
            linear_distances <= np.min(list(distances.values()), axis=0),
            {"distance to a mode for linear": linear_distances, **distances},
        )


def draw_schedules(cache: ExperimentCache, figure: PaperFigure) -> None:
    figure.set_layout(
        "Liu et al., Fig. 6: the weights of the data and the noise along each path",
        "Data: none. A path is X(t) = alpha(t) X1 + beta(t) X0. VP and sub-VP share alpha, with a = 19.9 and "
        "b = 0.1; constant-speed VP has the alpha of the linear path.",
        height_inches=2.5,
    )
    grid = figure.create_grid([""], ["alpha: the data's weight", "beta: the noise's weight"], sharey=True)
    alpha_axes, beta_axes = grid[0]
    t = torch.linspace(0, 1, 201)
    for name, interpolant, line_style in (
        ("linear", interpolants.Linear(), "-"),
        ("vp", interpolants.VP(), "-"),
        ("sub_vp", interpolants.SubVP(), "--"),
        ("constant_speed_vp", interpolants.ConstantSpeedVP(), ":"),
    ):
        schedule = interpolant.schedule(t)
        alpha_axes.plot(t, schedule.alpha, line_style, linewidth=1.8, label=INTERPOLANT_TITLES[name])
        beta_axes.plot(t, schedule.beta, line_style, linewidth=1.8, label=INTERPOLANT_TITLES[name])
    alpha_axes.set_xlabel("t")
    beta_axes.set_xlabel("t")
    alpha_axes.legend()


def draw_smoothing(cache: ExperimentCache, figure: PaperFigure) -> None:
    ranks = (1, 2, 3)
    chains_by_title = {
        "MLP, L2 = 0": train_mlp_chains(cache, THREE_MODES, len(ranks), l2_penalty=0.0),
        "MLP, L2 = 0.01": train_mlp_chains(cache, THREE_MODES, len(ranks), l2_penalty=0.01),
        "kernel, h = 0.01": train_kernel_chains(cache, THREE_MODES, len(ranks), bandwidth=0.01),
        "kernel, h = 1": train_kernel_chains(cache, THREE_MODES, len(ranks), bandwidth=1.0),
    }
    figure.set_layout(
        "Liu et al., Fig. 7: what smoothing the velocity does to the paths",
        f"Data: {THREE_MODES.description}. The MLP has two hidden layers of 64 units, and L2 is the weight "
        f"of its squared parameters. The first seed is shown. {DIRECTION_CAPTION} {STRAIGHTNESS_CAPTION}",
        height_inches=3.1,
    )
    grid = figure.create_grid(["", ""], [f"{rank}-rectified" for rank in ranks] * 2)
    panel_rows = np.vstack(np.hsplit(grid, 2))  # the MLPs are on the left, and the kernels on the right
    straightness = {
        title: measure_chains(cache, chains, "straightness") for title, chains in chains_by_title.items()
    }
    for (title, chains), panels in zip(chains_by_title.items(), panel_rows, strict=True):
        panels[0].set_ylabel(title)
        for rank, axes, run, values in zip(ranks, panels, chains[0], straightness[title], strict=True):
            axes.set_label(f"{title} {rank}-rectified")
            draw_trajectories(axes, THREE_MODES, compute_trajectories(cache, run, n=60))
            annotate_straightness(figure, axes, values)

    unpenalized, penalized, narrow, wide = straightness.values()
    for rank in ranks:
        figure.record_claim(
            f"The L2 penalty straightens the {rank}-RF",
            penalized[rank - 1] < unpenalized[rank - 1],
            {"S with it": penalized[rank - 1], "without": unpenalized[rank - 1]},
        )
    unpenalized_distance = measure_chains(cache, chains_by_title["MLP, L2 = 0"], "mode_distance")[-1]
    penalized_distance = measure_chains(cache, chains_by_title["MLP, L2 = 0.01"], "mode_distance")[-1]
    figure.record_claim(
        "The L2 penalty leaves the target as well fitted",
        penalized_distance < 1.25 * unpenalized_distance,
        {"distance of 3-RF to a mode with it": penalized_distance, "without": unpenalized_distance},
    )
    for rank in (1, 3):
        figure.record_claim(
            f"A wider kernel straightens the {rank}-RF",
            wide[rank - 1] < narrow[rank - 1],
            {"S at h = 1": wide[rank - 1], "at h = 0.01": narrow[rank - 1]},
        )
