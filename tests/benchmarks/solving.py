"""Densities and adaptive transport through flowrun's Python API, beside each peer on the same weights.

A peer gets the loosest tolerance at which its error is within 1.5 times flowrun's, and the fastest is shown.
"""

import argparse
import copy
import itertools
import tempfile
from functools import partial
from typing import ClassVar, NamedTuple

import torch
import torchdiffeq
import zuko
from flow_matching.solver import ODESolver

import flowrun
from flowrun.data.distributions import Normal
from flowrun.models.flows.base import SolveOptions
from tests.benchmarks.cost import (
    COMPARISON_HEADER,
    CostComparison,
    format_comparison,
    measure_cost,
    measure_interleaved,
)
from tests.benchmarks.datasets import generate_curved_clusters
from tests.benchmarks.options import (
    add_overrides_option,
    add_peers_option,
    add_seeds_option,
    add_selection_option,
)
from tests.benchmarks.output import log_progress, print_table
from tests.benchmarks.peers import (
    FORWARD_TIMES,
    MAX_ERROR_RATIO,
    PEER_SOLVE_BATCH_SIZE,
    PEER_TOLERANCES,
    compute_autograd_trace,
    create_peer_velocity,
    transport_with_torchdiffeq,
)
from tests.benchmarks.training import configure_single_threaded_process

REFERENCE_ROW_COUNT = 100  # rows whose error is measured, against a solve in float64
REFERENCE_TOLERANCE = 1e-9
REVERSE_TIMES = FORWARD_TIMES.flip(0)
COLUMN_COUNTS = (2, 16, 256)
SMALL_ROW_COUNT = 100
LARGE_ROW_COUNT = 20_000


def score_with_torchdiffeq(velocity, x, tolerance):
    def compute_derivative(t, state):
        with torch.enable_grad():
            z = state[0].detach().requires_grad_()
            v = velocity(t, z)
            return v.detach(), compute_autograd_trace(v, z)

    state = (x, torch.zeros(len(x)))
    z, logdet = torchdiffeq.odeint(compute_derivative, state, REVERSE_TIMES, rtol=tolerance, atol=tolerance)
    return Normal(x.shape[1]).log_prob(z[-1]) + logdet[-1]


def score_with_zuko(velocity, x, tolerance):
    flow = zuko.transforms.FreeFormJacobianTransform(velocity, *REVERSE_TIMES, atol=tolerance, rtol=tolerance)
    z, logdet = flow.call_and_ladj(x)
    return Normal(x.shape[1]).log_prob(z) + logdet


def score_with_flow_matching(velocity, x, tolerance):
    options = {"method": "dopri5", "atol": tolerance, "rtol": tolerance, "exact_divergence": True}
    return ODESolver(velocity).compute_likelihood(x.clone(), Normal(x.shape[1]).log_prob, None, **options)[1]


def transport_with_zuko(velocity, x, tolerance):
    return zuko.utils.odeint(velocity, x, *FORWARD_TIMES, atol=tolerance, rtol=tolerance)


class LogProbWorkload:
    """A workload has the input, flowrun's call, the reference solve and the peers' solvers of one table."""

    title = "Scoring"
    peer_solvers: ClassVar = {
        "torchdiffeq": score_with_torchdiffeq,
        "zuko": score_with_zuko,
        "flow_matching": score_with_flow_matching,
    }
    large_row_counts: ClassVar = {16: 2000, 256: 100}  # by column count, where the peers' traces are slow

    def create_input(self, row_count, column_count, seed):
        return torch.from_numpy(generate_curved_clusters(row_count, column_count, seed + 1))

    def get_flowrun_function(self, trained):
        return trained.log_prob

    def solve_reference(self, trained, z):
        options = SolveOptions(reverse=True, tolerance=REFERENCE_TOLERANCE)
        return trained.compute_standardized_log_prob(z.double(), options=options)

    def solve_in_data_units(self, transform, solve, x):
        return solve(transform.encode(x)) + transform.compute_log_weight(x, None)


class TransportWorkload:
    """flow_matching and torchcfm are not peers here, because they sample through torchdiffeq or the like."""

    title = "Adaptive transport"
    peer_solvers: ClassVar = {"torchdiffeq": transport_with_torchdiffeq, "zuko": transport_with_zuko}
    large_row_counts: ClassVar = {256: 2000}

    def create_input(self, row_count, column_count, seed):
        return torch.randn(row_count, column_count, generator=torch.Generator().manual_seed(seed))

    def get_flowrun_function(self, trained):
        return trained.transport

    def solve_reference(self, trained, z):
        return trained.transport_standardized(z.double(), SolveOptions(tolerance=REFERENCE_TOLERANCE))

    def solve_in_data_units(self, transform, solve, x):
        return transform.decode(solve(x))


WORKLOADS = {"log_prob": LogProbWorkload(), "transport": TransportWorkload()}


class SolveRow(NamedTuple):
    workload_name: str
    model: str
    column_count: int
    row_count: int
    flowrun_error: float  # RMS, against the reference solve
    comparison: CostComparison  # with the fastest peer


def solve_in_batches(workload, transform, solve, x):
    """Apply `solve`, a function of standardized points, in the data's units as flowrun's API does."""
    batches = x.split(PEER_SOLVE_BATCH_SIZE)
    return torch.cat([workload.solve_in_data_units(transform, solve, batch) for batch in batches])


def calibrate_peer(workload, peer_name, trained, compute_error, max_error):
    """Return the peer's function at the loosest tolerance that meets `max_error`, or else at the tightest."""
    velocity = create_peer_velocity(trained.flow.field)
    for tolerance in PEER_TOLERANCES:
        solve = partial(workload.peer_solvers[peer_name], velocity, tolerance=tolerance)
        function = partial(solve_in_batches, workload, trained.transform, solve)
        error = compute_error(function)
        if error <= max_error:
            break
    log_progress(f"  {peer_name}: tolerance {tolerance:.0e}, error {error:.1e}, limit {max_error:.1e}")
    return function


@torch.no_grad()
def measure_solve(workload_name, model, trained, row_count, peer_names, seeds):
    """Return a `SolveRow`. The input of the first seed calibrates and ranks the peers."""
    workload = WORKLOADS[workload_name]
    column_count = trained.transform.dim

    def create_arguments(seed):
        return [workload.create_input(row_count, column_count, seed)]

    (x,) = create_arguments(seeds[0])
    reference = copy.deepcopy(trained)
    reference.flow.double()
    solve_reference = partial(workload.solve_reference, reference)
    expected = solve_in_batches(workload, trained.transform, solve_reference, x[:REFERENCE_ROW_COUNT])

    def compute_error(function):
        return float((function(x)[:REFERENCE_ROW_COUNT] - expected).square().mean().sqrt())

    flowrun_function = workload.get_flowrun_function(trained)
    flowrun_error = compute_error(flowrun_function)
    peers = {
        name: calibrate_peer(workload, name, trained, compute_error, MAX_ERROR_RATIO * flowrun_error)
        for name in workload.peer_solvers
        if name in peer_names
    }
    fastest_name = min(peers, key=lambda name: measure_cost(partial(peers[name], x)).seconds, default=None)
    functions = [flowrun_function, peers[fastest_name]] if peers else [flowrun_function]
    costs = measure_interleaved(functions, create_arguments, seeds)
    comparison = CostComparison(*costs, peer_name=fastest_name)
    return SolveRow(workload_name, model, column_count, row_count, flowrun_error, comparison)


def train_model(model, column_count, overrides, output_directory):
    if model == "rf":
        step_count = 3000
    elif column_count < 100:
        step_count = 1000
    else:
        step_count = 50
    return flowrun.train(
        generate_curved_clusters(20_000, column_count),
        model=model,
        overrides={"trainer.steps": step_count} | overrides,
        output_dir=output_directory,
        device="cpu",
        describe=False,
    )


def measure_solves(options, output_directory):
    rows = []
    for model, column_count in itertools.product(options.models, options.columns):
        trained = train_model(model, column_count, options.overrides, output_directory)
        for workload_name in options.only:
            large_row_count = WORKLOADS[workload_name].large_row_counts.get(column_count, LARGE_ROW_COUNT)
            for row_count in options.rows or sorted({SMALL_ROW_COUNT, large_row_count}):
                row = measure_solve(workload_name, model, trained, row_count, options.peers, options.seeds)
                log_progress(" | ".join([workload_name, *format_row(row)]))
                rows.append(row)
    return rows


def format_row(row):
    shape_cells = [row.model, str(row.column_count), f"{row.row_count:,}"]
    return [*shape_cells, *format_comparison(row.comparison), f"{row.flowrun_error:.0e}"]


def print_solve_tables(rows):
    header = ["Model", "Columns", "Rows", *COMPARISON_HEADER, "flowrun's RMS error"]
    for name, workload in WORKLOADS.items():
        cells = [format_row(row) for row in rows if row.workload_name == name]
        if cells:
            print_table(workload.title, header, cells)


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    add_selection_option(parser, "--only", WORKLOADS, "workloads to measure")
    add_selection_option(parser, "--models", ("cnf", "rf"), "models to measure")
    parser.add_argument("--columns", nargs="+", type=int, default=COLUMN_COUNTS, help="column counts")
    parser.add_argument("--rows", nargs="+", type=int, help="row counts; by default a small and a large one")
    add_peers_option(parser, LogProbWorkload.peer_solvers)
    add_seeds_option(parser, "seeds of the inputs")
    add_overrides_option(parser)
    parser.add_argument("--output-dir", help="directory that keeps the trained runs for later invocations")
    return parser.parse_args()


def main():
    options = parse_options()
    configure_single_threaded_process()
    with tempfile.TemporaryDirectory() as temporary_directory:
        rows = measure_solves(options, options.output_dir or temporary_directory)
    print_solve_tables(rows)


if __name__ == "__main__":
    main()
