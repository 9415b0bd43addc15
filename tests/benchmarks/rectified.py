"""Rectified flow beside torchcfm and flow_matching: training time to the same sample quality."""

import argparse
import itertools
from functools import partial

import torch
from flow_matching.path import CondOTProbPath
from torch import nn
from torchcfm.conditional_flow_matching import (
    ConditionalFlowMatcher,
    ExactOptimalTransportConditionalFlowMatcher,
)
from torchcfm.models import MLP
from torchcfm.optimal_transport import OTPlanSampler

from flowrun.core.seeding import use_random_stream
from flowrun.data.distributions import Normal
from flowrun.evaluation.metrics import compute_outlier_fraction
from flowrun.models.flows.base import REVERSE, SolveOptions
from flowrun.models.flows.ode import ODEFlow
from tests.benchmarks.datasets import SYNTHETIC_DATASETS
from tests.benchmarks.options import add_peers_option, add_selection_option
from tests.benchmarks.time_to_target import (
    Trial,
    add_sweep_options,
    create_target_rows,
    list_doubling_budgets,
    print_target_table,
    sweep_flowrun,
    sweep_peer,
)
from tests.benchmarks.training import configure_single_threaded_process, load_training_data, train_peer

PEER_LEARNING_RATES = (5e-3, 1e-2, 2e-2)
PEER_BATCH_SIZES = {"independent": (256, 512), "ot": (64, 256)}  # by coupling
EVALUATION_ROW_COUNT = 5000
DATA_OUTLIER_FRACTION = 0.01  # what `compute_outlier_fraction` gives for the data itself


class PeerField(nn.Module):
    """A `network` of the concatenated x and t, as a velocity field."""

    def __init__(self, network):
        super().__init__()
        self.network = network

    def forward(self, x, t):
        return self.network(torch.cat([x, t[:, None]], dim=1))


def create_torchcfm_model(coupling, dim):
    """Return a field, and the function of x0 and x1 that computes its loss."""
    is_ot = coupling == "ot"
    matcher = ExactOptimalTransportConditionalFlowMatcher(0.0) if is_ot else ConditionalFlowMatcher(0.0)
    field = PeerField(MLP(dim, time_varying=True))

    def compute_loss(x0, x1):
        t, xt, velocity = matcher.sample_location_and_conditional_flow(x0, x1)
        return nn.functional.mse_loss(field(xt, t), velocity)

    return field, compute_loss


def create_flow_matching_model(coupling, dim):
    """flow_matching has no network and no coupling, so it gets flowrun's layer sizes and torchcfm's OT."""
    hidden_layers = [layer for size in (dim + 1, 64, 64) for layer in (nn.Linear(size, 64), nn.SiLU())]
    field = PeerField(nn.Sequential(*hidden_layers, nn.Linear(64, dim)))
    probability_path = CondOTProbPath()
    plan_sampler = OTPlanSampler("exact")

    def compute_loss(x0, x1):
        if coupling == "ot":
            x0, x1 = plan_sampler.sample_plan(x0, x1)
        sample = probability_path.sample(x0, x1, torch.rand(len(x0)))
        return nn.functional.mse_loss(field(sample.x_t, sample.t), sample.dx_t)

    return field, compute_loss


PEER_MODELS = {"torchcfm": create_torchcfm_model, "flow_matching": create_flow_matching_model}


@torch.no_grad()
def compute_error(field, data, coupling):
    """Return the KL. OT is meant for few steps, so there it is at least the outlier excess at four steps."""
    flow = ODEFlow(field, tolerance=1e-3)
    with use_random_stream(1, "benchmark"):
        x = data.sample(EVALUATION_ROW_COUNT)
        noise = torch.randn(EVALUATION_ROW_COUNT, data.dim)
    x0, logdet, _ = flow.transport_with_logdet(x, REVERSE)
    kl = float((data.log_prob(x) - Normal(data.dim).log_prob(x0) - logdet).mean())
    if coupling != "ot":
        return kl
    samples = flow.transport(noise, SolveOptions(steps=4))
    outlier_fraction = compute_outlier_fraction(data.log_prob(samples), data.log_prob(x))
    return max(kl, outlier_fraction - DATA_OUTLIER_FRACTION)


def run_peer_trial(create_model, data, coupling, budget, seed, learning_rate, batch_size):
    torch.manual_seed(seed)
    field, compute_pair_loss = create_model(coupling, data.dim)

    def compute_loss():
        return compute_pair_loss(torch.randn(batch_size, data.dim), data.sample(batch_size))

    seconds = train_peer(field, compute_loss, budget, learning_rate)
    return Trial(seconds, compute_error(field, data, coupling))


def measure_time_to_error(coupling, dataset_name, options):
    """Return a `TargetRow` for each of `options.targets`."""
    overrides = {"model": "rf", "coupling": coupling} | SYNTHETIC_DATASETS[dataset_name] | options.overrides
    training_data = load_training_data(overrides)
    data = training_data.data
    final_target = min(options.targets)
    flowrun_trials = sweep_flowrun(
        "flowrun",
        overrides,
        training_data,
        lambda trained: compute_error(trained.flow.field, data, coupling),
        list_doubling_budgets(125, options.max_steps),
        final_target,
        options.seeds,
    )
    candidates = [
        {"learning_rate": learning_rate, "batch_size": batch_size}
        for learning_rate, batch_size in itertools.product(PEER_LEARNING_RATES, PEER_BATCH_SIZES[coupling])
    ]
    budgets = list_doubling_budgets(0.25, options.max_seconds)
    trials_by_peer = {}
    for name in options.peers:
        run_trial = partial(run_peer_trial, PEER_MODELS[name], data, coupling)
        trials_by_peer[name] = sweep_peer(
            name, run_trial, candidates, options.tuning_seconds, budgets, final_target, options.seeds
        )
    return create_target_rows((coupling, dataset_name), options.targets, flowrun_trials, trials_by_peer)


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    add_selection_option(parser, "--couplings", PEER_BATCH_SIZES, "couplings to measure")
    add_peers_option(parser, PEER_MODELS)
    add_sweep_options(parser, SYNTHETIC_DATASETS, targets=(0.1, 0.05), max_steps=32_000, max_seconds=16)
    return parser.parse_args()


def main():
    options = parse_options()
    configure_single_threaded_process()
    rows = []
    for coupling, dataset_name in itertools.product(options.couplings, options.data):
        rows += measure_time_to_error(coupling, dataset_name, options)
    print_target_table("Time of a rectified flow to an error", ["Coupling", "Data", "Error"], rows)


if __name__ == "__main__":
    main()
