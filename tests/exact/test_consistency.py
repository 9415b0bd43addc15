"""Consistency tuning, against the closed-form flow in one dimension."""

import pytest
import scipy.stats
import torch
from torch import nn

import flowrun
from flowrun.data.couplings.base import Batch
from flowrun.models.flows.consistency import ConsistencyFlow, derive_noise
from flowrun.models.flows.ode import ODEFlow
from flowrun.training.consistency import ConsistencyLoss
from tests.support import SHORT_TRAINING, read_json


def test_tuned_flow_is_the_monotone_map_of_its_parent(cli):
    data = "data=gaussians data.means=[[-2],[2]] data.deviations=0.7"
    cli(f"train model=rf {data} name=first trainer.steps=500 describe=false")
    run = cli("distill run=first method=consistency trainer.steps=800 describe=false")
    assert not (run / "pairs").exists()
    modes = torch.distributions.Normal(torch.tensor([-2.0, 2.0]), 0.7)
    x0 = torch.tensor([[-1.5], [-1.0], [-0.5], [0.5], [1.0], [1.5]])
    expected_quantiles = torch.special.ndtr(x0[:, 0])
    quantiles = modes.cdf(flowrun.load(run).transport(x0)).mean(1)
    torch.testing.assert_close(quantiles.float(), expected_quantiles, rtol=0, atol=0.06)


def test_derived_noise_is_normal_and_uncorrelated_with_its_source():
    x0 = torch.randn(200_000)
    noise = derive_noise(x0)
    assert scipy.stats.kstest(noise, "norm").statistic < 0.01
    correlations = torch.stack([noise, noise**2, x0, x0**2, (3 * x0).sin()]).corrcoef()
    assert correlations[:2, 2:].abs().max() < 0.02


def test_both_predictions_share_a_dropout_mask_and_only_the_earlier_has_a_gradient():
    class RecordingField(nn.Module):
        def __init__(self):
            super().__init__()
            self.calls = []

        def forward(self, x, t):
            mask = nn.functional.dropout(torch.ones_like(x))
            self.calls.append((mask, t, torch.is_grad_enabled()))
            return mask

    field = RecordingField()
    ConsistencyLoss(0.4, 0.1, 0.01, ODEFlow(lambda x, t: x))(
        ConsistencyFlow(field, 1, 0.5), Batch(*torch.randn(2, 50, 4)), 0.5
    )
    (target_mask, later, target_has_gradient), (mask, t, has_gradient) = field.calls
    assert torch.equal(target_mask, mask)
    assert has_gradient and not target_has_gradient
    torch.testing.assert_close(later, (t + 0.2).clamp(max=1))


def test_consistency_run_takes_one_or_two_steps_and_ends_its_chain(cli_with_runs):
    cli = cli_with_runs
    run = cli(f"distill run=a method=consistency steps=2 name=tuned {SHORT_TRAINING}")
    assert read_json(run, "metrics.json")["network_calls"] == 2
    trained = flowrun.load("tuned")
    assert torch.equal(trained.sample(5, 0), trained.sample(5, 0, steps=2))
    assert not torch.equal(trained.sample(5, 0), trained.sample(5, 0, steps=1))
    cli.assert_fails("sample run=tuned steps=3", "steps=1 or steps=2")
    cli.assert_fails("sample run=tuned solver=midpoint", "Remove solver=midpoint")
    cli.assert_fails("distill run=b method=consistency", "requires a first flow")
    cli.assert_fails("train model=rf objective=consistency", "method=consistency")
    cli.assert_fails("reflow run=tuned", "ends a chain")
    cli.assert_fails(f"distill run=a steps=2 name=tuned {SHORT_TRAINING}", "exists with other options")
    cli.assert_fails("distill run=a method=consistency pairs.n=5", "no option 'pairs.n'")
    cli.assert_fails("distill run=a method=consistent", "Did you mean 'consistency'")
    with pytest.raises(flowrun.UnsupportedOperationError, match="no density"):
        trained.log_prob(torch.zeros(1, 2))


def test_consistency_chain_has_no_reflow(cli):
    stages = "distill.method=consistency distill.trainer.steps=2 evaluate.n=20 describe=false"
    cli(f"chain name=m {SHORT_TRAINING} {stages}")
    assert read_json("outputs/m-distill")["parent"] == "m"
    cli.assert_fails(f"chain {stages} reflow.pairs.n=5", "has no reflow")
