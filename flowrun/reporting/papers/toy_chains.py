"""The two-dimensional problems of Liu et al. (2022), their reflow chains, and the metrics of those.

The paper gives no coordinates for its problems, so these are flowrun's own.
"""

from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from flowrun.core.seeding import use_random_stream
from flowrun.core.types import Config, Metrics
from flowrun.evaluation import metrics
from flowrun.models.flows.base import SolveOptions
from flowrun.reporting.axes import Bounds
from flowrun.reporting.papers.experiments import ExperimentCache, get_run_key
from flowrun.runs.directory import RunDirectory

FRAME_COUNT = 50

Means = list[tuple[float, float]]
Chains = list[list[RunDirectory]]  # for each seed, the 1-rectified flow, the 2-rectified flow and so on
ChainMetric = Literal["straightness", "excess_cost", "mode_distance"]


@dataclass(frozen=True)
class ToyProblem:
    """Two Gaussian mixtures, which are not standardized. Without `source_means`, the source is N(0, I)."""

    description: str
    source_means: Means
    data_means: Means
    deviation: float
    bounds: Bounds

    def get_options(self) -> Config:
        """Return the options of `train` that select the two mixtures."""
        options: Config = {
            "data": "gaussians",
            "+data.standardise": False,
            "data.means": self.data_means,
            "data.deviations": self.deviation,
        }
        if self.source_means:
            options |= {
                "data@source": "gaussians",
                "source.means": self.source_means,
                "source.deviations": self.deviation,
            }
        return options


TWO_MODES = ToyProblem(
    description="two Gaussians to two others",
    source_means=[(-5.0, 4.0), (-5.0, -4.0)],
    data_means=[(5.0, 4.0), (5.0, -4.0)],
    deviation=0.5,
    bounds=(-7, 7, -6, 6),
)
THREE_MODES = ToyProblem(
    description="three Gaussians to their mirror image",
    source_means=[(8.66, 5.0), (-8.66, 5.0), (0.0, -8.66)],
    data_means=[(8.66, -5.0), (-8.66, -5.0), (0.0, 8.66)],
    deviation=0.548,
    bounds=(-11.5, 11.5, -11.5, 11.5),
)
NORMAL_TO_TWO_MODES = ToyProblem(
    description="N(0, I) to two narrow Gaussians",
    source_means=[],
    data_means=[(9.0, 3.5), (9.0, -3.5)],
    deviation=0.25,
    bounds=(-3.5, 12.5, -5.8, 5.8),
)


def train_chains(
    cache: ExperimentCache, run_kind: str, length: int, train_options: Config, reflow_options: Config
) -> Chains:
    """Return chains of `length` flows, with the scale's options for `run_kind` and for its reflow."""
    first_runs = cache.train_seeds(cache.scale.create_overrides(run_kind, train_options))
    reflow_options = reflow_options | {"pairs.tail_fraction": 0}  # the paper's pairs all follow the source
    reflow_overrides = cache.scale.create_overrides(f"{run_kind}_reflow", reflow_options)
    chains = [[run] for run in first_runs]
    for chain in chains:
        while len(chain) < length:
            chain.append(cache.reflow_flow(chain[-1], reflow_overrides))
    return chains


def train_kernel_chains(
    cache: ExperimentCache, problem: ToyProblem, length: int, bandwidth: float, interpolant: str = "linear"
) -> Chains:
    """Return chains of `length` kernel flows on `problem`. `bandwidth` is in the data's units."""
    options = {"model": "kernel", "model.bandwidth": bandwidth, "interpolant": interpolant}
    return train_chains(cache, "kernel", length, options | problem.get_options(), {})


def train_mlp_chains(cache: ExperimentCache, problem: ToyProblem, length: int, l2_penalty: float) -> Chains:
    """Return chains of `length` MLP flows on `problem`. `l2_penalty` is relative to the paper's loss."""
    shared_options = {
        "objective.l2": l2_penalty / 2,  # flowrun averages over the two coordinates, and the paper sums
        "objective.times": "uniform",
        "trainer.keep": "last",
    }
    options = {"model": "rf", "field.depth": 2, **shared_options, **problem.get_options()}
    return train_chains(cache, "mlp", length, options, shared_options)


def compute_trajectories(
    cache: ExperimentCache, run: RunDirectory, n: int, steps: int | None = None
) -> Tensor:
    """Return trajectories of shape (frames, n, 2), from source points that are the same for every run.

    With `steps`, the frames are the iterates of that many Euler steps.
    """
    trained = cache.load_vector_flow(run)
    with use_random_stream(0, "paths"):
        x0 = trained.source.sample(n).to(trained.device)
    return trained.flow.compute_trajectory(x0, steps or FRAME_COUNT, SolveOptions(steps=steps)).cpu()


def load_stored_pairs(cache: ExperimentCache, run: RunDirectory, n: int) -> Tensor:
    """Return the first `n` pairs (x0, x1) that the kernel flow of `run` stores, with shape (2, n, 2)."""
    flow = cache.load_vector_flow(run).flow
    return torch.stack([flow.get_buffer("field.x0")[:n], flow.get_buffer("field.x1")[:n]]).cpu()


def get_evaluation_size(cache: ExperimentCache) -> int:
    """Return the number of trajectories on which a run is measured."""
    return cache.scale.points // 4


def compute_mode_distance(run: RunDirectory, samples: Tensor) -> float:
    """Return the mean distance from `samples` of shape (n, 2) to the nearest mode of the data of `run`.

    Unlike W2, it is insensitive to the sampling noise in the number of points at each mode.
    """
    return float(torch.cdist(samples, torch.tensor(run.config["data"]["means"])).amin(1).mean())


def measure_run(cache: ExperimentCache, run: RunDirectory, n: int) -> Metrics:
    """Return each `ChainMetric` of `run`, measured on `n` trajectories."""
    trajectories = compute_trajectories(cache, run, n)
    return {
        "straightness": float(metrics.compute_straightness_terms(trajectories).mean()),
        "excess_cost": metrics.compute_excess_cost(trajectories[0], trajectories[-1]),
        "mode_distance": compute_mode_distance(run, trajectories[-1]),
    }


def measure_chains(cache: ExperimentCache, chains: Chains, metric_name: ChainMetric) -> np.ndarray:
    """Return the metric `metric_name` of each run in `chains`, with shape (chain length, seeds)."""
    n = get_evaluation_size(cache)

    def get_metric(run: RunDirectory) -> float:
        measure = partial(measure_run, cache, run, n)
        return cache.get_or_compute(measure, "toy metrics", get_run_key(run), n)[metric_name]

    return np.array([[get_metric(run) for run in chain] for chain in chains]).T
