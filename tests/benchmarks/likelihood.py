"""CNF training time beside zuko and plain torchdiffeq, and planar training steps beside normflows."""

import argparse
import time
from functools import partial
from typing import NamedTuple

import normflows
import torch
import torchdiffeq
import zuko
from torch import nn

from flowrun.data.distributions import Normal
from tests.benchmarks.cost import compute_column_medians
from tests.benchmarks.densities import DENSITY_NAMES, load_density
from tests.benchmarks.options import add_peers_option, add_selection_option, add_shapes_option
from tests.benchmarks.output import print_table
from tests.benchmarks.peers import compute_autograd_trace
from tests.benchmarks.time_to_target import (
    Trial,
    add_sweep_options,
    create_target_rows,
    interpolate_time,
    list_doubling_budgets,
    print_target_table,
    select_candidate,
    sweep_flowrun,
    sweep_peer,
)
from tests.benchmarks.training import (
    PEER_BATCH_SIZE,
    configure_single_threaded_process,
    load_training_data,
    train_flowrun,
    train_peer,
)

PEER_CANDIDATES = [{"learning_rate": learning_rate} for learning_rate in (3e-3, 1e-2, 3e-2)]
PLANAR_SHAPES = ((8, 100, 2000), (32, 100, 2000), (128, 256, 2000))
NORMFLOWS_STEP_COUNT = 50
NSF_BUDGET_FACTOR = 4


class TorchdiffeqCNF(nn.Module):
    """The paper's model, written directly on torchdiffeq: the adjoint, dopri5, and a trace by autograd."""

    def __init__(self, dim, width=64):
        super().__init__()
        self.dim = dim
        self.width = width
        self.hypernetwork = nn.Sequential(
            nn.Linear(1, 32), nn.Tanh(), nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, (3 * dim + 1) * width)
        )

    def forward(self, t, state):
        with torch.enable_grad():
            z = state[0] if state[0].requires_grad else state[0].detach().requires_grad_()
            w, u, gate, b = self.hypernetwork(t.view(1)).split([self.dim * self.width] * 3 + [self.width])
            activations = torch.tanh(z @ w.view(self.dim, -1) + b)
            v = activations @ (u * gate.sigmoid()).view(-1, self.dim) / self.width
            return v, compute_autograd_trace(v, z, create_graph=True)

    def log_prob(self, x):
        times = torch.tensor([10.0, 0.0])  # the authors' time span
        z, logdet = torchdiffeq.odeint_adjoint(self, (x, torch.zeros(len(x))), times, rtol=1e-5, atol=1e-5)
        return Normal(self.dim).log_prob(z[-1]) + logdet[-1]


PEER_MODELS = {
    "zuko-nsf": partial(zuko.flows.NSF, transforms=3, hidden_features=(64, 64)),
    "zuko-cnf": partial(zuko.flows.CNF, hidden_features=(64, 64)),
    "torchdiffeq-cnf": TorchdiffeqCNF,
}


class PlanarRow(NamedTuple):
    depth: int
    batch_size: int
    step_count: int
    flowrun_seconds: float  # per step
    normflows_seconds: float | None = None


def compute_peer_log_prob(model, x):
    return model.log_prob(x) if isinstance(model, TorchdiffeqCNF) else model().log_prob(x)


def run_peer_trial(create_model, density, budget, seed, learning_rate):
    data = density.training_data.data
    torch.manual_seed(seed)
    model = create_model(data.dim)

    def compute_loss():
        return -compute_peer_log_prob(model, data.sample(PEER_BATCH_SIZE)).mean()

    seconds = train_peer(model, compute_loss, budget, learning_rate)
    return Trial(seconds, density.estimate_kl(partial(compute_peer_log_prob, model)))


def measure_time_to_kl(dataset_name, peer_names, options):
    """Return a `TargetRow` for each of `options.targets`."""
    density = load_density(dataset_name, {"model": "cnf"} | options.overrides)
    final_target = min(options.targets)
    flowrun_trials = sweep_flowrun(
        "flowrun",
        density.overrides,
        density.training_data,
        lambda trained: density.estimate_kl(trained.compute_standardized_log_prob),
        list_doubling_budgets(50, options.max_steps),
        final_target,
        options.seeds,
    )
    trials_by_peer = {}
    for name in peer_names:
        if name == "zuko-nsf":
            tuning_seconds = options.tuning_seconds
            budgets = list_doubling_budgets(0.5, options.max_seconds)
            seeds = options.seeds
        else:  # the CNF peers are too slow for a sweep
            tuning_seconds = 2 * options.tuning_seconds
            flowrun_time = interpolate_time(max(options.targets), flowrun_trials)
            budgets = [options.cnf_budget_factor * flowrun_time.seconds]
            seeds = options.seeds[:1]
        run_trial = partial(run_peer_trial, PEER_MODELS[name], density)
        trials_by_peer[name] = sweep_peer(
            name, run_trial, PEER_CANDIDATES, tuning_seconds, budgets, final_target, seeds
        )
    return create_target_rows((dataset_name,), options.targets, flowrun_trials, trials_by_peer)


def measure_default_run(dataset_name, options):
    """Return the table cells of a default run and of the NSF with `NSF_BUDGET_FACTOR` times its time."""
    density = load_density(dataset_name, {"model": "cnf"} | options.overrides)
    run_trial = partial(run_peer_trial, PEER_MODELS["zuko-nsf"], density)
    candidate = select_candidate(run_trial, PEER_CANDIDATES, options.tuning_seconds)
    results = []
    for seed in options.seeds:
        trained, seconds = train_flowrun(density.overrides | {"seed": seed}, density.training_data)
        kl = density.estimate_kl(trained.compute_standardized_log_prob)
        results.append([seconds, kl, *run_trial(NSF_BUDGET_FACTOR * seconds, seed, **candidate)])
    seconds, kl, nsf_seconds, nsf_kl = compute_column_medians(results)
    return [dataset_name, f"{kl:.4f} ({seconds:.0f} s)", f"{nsf_kl:.4f} ({nsf_seconds:.0f} s)"]


def measure_normflows_step(depth, batch_size, energy):
    """Return the seconds per step. normflows cannot invert a tanh layer, so both sides match an `energy`."""
    source = normflows.distributions.DiagGaussian(2, trainable=False)
    model = normflows.NormalizingFlow(source, [normflows.flows.Planar((2,)) for _ in range(depth)], energy)
    optimizer = torch.optim.Adam(model.parameters(), 1e-3, fused=True)
    start_time = time.perf_counter()
    for _ in range(NORMFLOWS_STEP_COUNT):
        optimizer.zero_grad()
        model.reverse_kld(batch_size).backward()
        optimizer.step()
    return (time.perf_counter() - start_time) / NORMFLOWS_STEP_COUNT


def measure_planar_step(depth, batch_size, step_count, options):
    """Return a `PlanarRow`. normflows runs before and after flowrun."""
    defaults = {"model": "planar", "data": "u1", "trainer.lr": 1e-3, "trainer.validate_every": 10_000}
    shape_overrides = {"model.depth": depth, "trainer.batch_size": batch_size, "trainer.steps": step_count}
    overrides = defaults | options.overrides | shape_overrides
    training_data = load_training_data(overrides)

    def measure_flowrun():
        return train_flowrun(overrides, training_data).seconds / step_count

    def measure_medians(*functions):
        repeat_count = len(options.seeds)
        return compute_column_medians([[function() for function in functions] for _ in range(repeat_count)])

    if "normflows" not in options.peers:
        return PlanarRow(depth, batch_size, step_count, *measure_medians(measure_flowrun))
    measure_peer = partial(measure_normflows_step, depth, batch_size, training_data.data.original)
    peer_before, flowrun_seconds, peer_after = measure_medians(measure_peer, measure_flowrun, measure_peer)
    return PlanarRow(depth, batch_size, step_count, flowrun_seconds, (peer_before + peer_after) / 2)


def print_planar_table(rows):
    cells = []
    for row in rows:
        peer_cell = ""
        if row.normflows_seconds is not None:
            ratio = row.normflows_seconds / row.flowrun_seconds
            peer_cell = f"{1000 * row.normflows_seconds:.2f} ms ({ratio:.1f}x)"
        flowrun_cell = f"{1000 * row.flowrun_seconds:.2f} ms"
        cells.append([str(row.depth), str(row.batch_size), f"{row.step_count:,}", flowrun_cell, peer_cell])
    print_table("Planar training step", ["Depth", "Batch size", "Steps", "flowrun", "normflows"], cells)


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    add_selection_option(parser, "--only", ("nsf", "cnf-peers", "defaults", "planar"), "tables to measure")
    add_peers_option(parser, (*PEER_MODELS, "normflows"))
    add_sweep_options(parser, DENSITY_NAMES, targets=(0.03, 0.015), max_steps=6400, max_seconds=32)
    parser.add_argument(
        "--cnf-budget-factor",
        type=float,
        default=50,
        help="budget of a CNF peer, as a multiple of flowrun's time to the largest target",
    )
    add_shapes_option(parser, "--planar-shapes", PLANAR_SHAPES, "DEPTHxBATCHxSTEPS", "planar runs to time")
    return parser.parse_args()


def main():
    options = parse_options()
    configure_single_threaded_process()
    for selection, title, table_peer_names in (
        ("nsf", "Time to a KL beside the NSF", ["zuko-nsf"]),
        ("cnf-peers", "Time to a KL beside other CNFs", ["zuko-cnf", "torchdiffeq-cnf"]),
    ):
        if selection in options.only:
            peer_names = [name for name in table_peer_names if name in options.peers]
            rows = [row for name in options.data for row in measure_time_to_kl(name, peer_names, options)]
            print_target_table(title, ["Data", "KL"], rows)
    if "defaults" in options.only:
        rows = [measure_default_run(name, options) for name in options.data]
        print_table("KL of a default run", ["Data", "flowrun", "zuko-nsf"], rows)
    if "planar" in options.only:
        print_planar_table([measure_planar_step(*shape, options) for shape in options.planar_shapes])


if __name__ == "__main__":
    main()
