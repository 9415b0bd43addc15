"""Conditional flows as posteriors: diagnostics, bounds, embeddings and array-valued observations."""

import math
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import flowrun
from flowrun.data.tables.spline import ColumnScaling
from flowrun.data.tables.whitening import find_relevant_predictors
from flowrun.evaluation import calibration
from tests.support import SHORT_TRAINING, read_json

SHORT_OVERRIDES = {"trainer.steps": 5, "trainer.batch_size": 16}
EMBEDDING_SOURCE = """
from torch import nn

class Mean(nn.Module):
    def __init__(self, conditions: int, features: int):
        super().__init__()
        self.layer = nn.Linear(2, features)

    def forward(self, conditions):
        return self.layer(conditions.unflatten(1, (-1, 2)).mean(1))
"""


def sample_gaussian_posteriors(row_count, dim, scale=1.0, bias=0.0):
    """Return draws and true values for theta ~ N(0, I) and x = theta + N(0, I / 4). The default is exact."""
    truth = torch.randn(row_count, dim)
    mean = 0.8 * (truth + 0.5 * torch.randn(row_count, dim))
    return mean + math.sqrt(0.2) * (bias + scale * torch.randn(100, row_count, dim)), truth


def simulate_series(row_count=200):
    random = np.random.default_rng(0)
    theta = random.uniform(-1, 1, (row_count, 2))
    return {"theta": theta, "series": theta[:, None] + random.normal(size=(row_count, 3, 2))}


@pytest.mark.parametrize("dim", [1, 4])
@pytest.mark.parametrize(("scale", "bias"), [(1, 0), (0.5, 0), (2, 0), (1, 0.7)])
def test_diagnostics_pass_only_the_exact_posterior(dim, scale, bias):
    draws, truth = sample_gaussian_posteriors(1000, dim, scale, bias)
    metrics = calibration.compare_draws(draws, truth, torch.randn(5000, dim)).compute_metrics()
    is_exact = (scale, bias) == (1, 0)
    assert (metrics["rank_gap"] < metrics["rank_gap_limit"]) == is_exact
    assert (metrics["calibration_gap"] < metrics["calibration_gap_limit"]) == is_exact


def test_the_prior_is_calibrated_and_has_no_contraction():
    draws, truth = sample_gaussian_posteriors(1000, 2)
    prior, posterior = (
        calibration.compare_draws(x, truth, torch.randn(5000, 2)).compute_metrics()
        for x in (torch.randn_like(draws), draws)
    )
    assert prior["rank_gap"] < prior["rank_gap_limit"]
    assert abs(prior["contraction"]) < 0.05
    assert posterior["contraction"] == pytest.approx(6 / math.pi * math.asin(0.4), abs=0.03)  # Spearman's rho


def test_ranks_of_discrete_values_are_uniform():
    values = torch.randint(3, (51, 4000)).float()
    assert calibration.compute_uniformity_gap(calibration.compute_ranks(values[1:], values[0])) < 0.03


@pytest.mark.slow
@pytest.mark.parametrize("scale", [1, 0.5])
def test_diagnostics_agree_with_sbi(scale):
    from sbi.diagnostics import sbc, tarp

    draws, truth = sample_gaussian_posteriors(1000, 3, scale)
    references = torch.randn_like(truth)
    expected_ranks = sbc._run_sbc(truth, truth, draws, show_progress_bar=False)
    torch.testing.assert_close(
        (101 * calibration.compute_ranks(draws, truth)).floor(), expected_ranks.float()
    )
    coverage, levels = tarp._run_tarp(draws, truth, references, num_bins=101)
    credibilities = calibration.compute_credibilities(draws, truth, references)
    torch.testing.assert_close(
        (credibilities[:, None] < levels).float().mean(0), coverage, rtol=0, atol=0.002
    )


@given(st.floats(-100, 100), st.floats(0.01, 100), st.sampled_from(["both", "low", "high"]))
def test_edge_warp_is_invertible_and_linear_inside_the_bounds(low, width, sides):
    x = low + width * torch.linspace(0, 1, 2001, dtype=torch.float64)[:, None]
    bounds = (low if sides != "high" else -math.inf, low + width if sides != "low" else math.inf)
    scaling = ColumnScaling.fit(x.mean(0), x.std(0), {0: (x[:, 0], 0.0)}, {0: bounds})
    u = scaling.forward(x)
    torch.testing.assert_close(scaling.inverse(u), x, rtol=0, atol=1e-9 * width)
    torch.testing.assert_close(u[500:-500], scaling.standardize(x)[500:-500], rtol=0, atol=2e-3)
    overshoot = scaling.inverse(scaling.standardize(x[[0, -1]]) + torch.tensor([[-0.6], [0.6]]))
    assert bounds[0] - 1e-3 * width < overshoot[0] and overshoot[1] < bounds[1] + 1e-3 * width


def test_only_informative_conditions_enter_the_trend():
    x = torch.randn(2000, 50).double()
    x[:, 2] = x[:, 1] + 0.02 * x[:, 2]  # only the difference of these two is informative
    u = (x[:, 0] + 50 * (x[:, 2] - x[:, 1]) + 0.2 * torch.randn(2000))[:, None]
    assert find_relevant_predictors(x, u).nonzero()[:, 0].tolist() == [0, 1, 2]
    assert not find_relevant_predictors(x, u + torch.randn(2000, 1)).any()


@pytest.mark.parametrize("model", ["cnf", "rf"])
def test_embedding_runs_once_for_each_solve(cli, model):
    flow = flowrun.train(
        simulate_series(), model=model, condition="series", overrides=SHORT_OVERRIDES, describe=False
    )
    calls = []
    flow.flow.encoder.register_forward_hook(lambda *_: calls.append(1))
    observation = np.zeros((3, 2))
    draws = flow.sample(7, seed=0, given={"series": observation})
    assert len(calls) == 1
    assert flow.conditions == [f"series{index}" for index in range(6)]
    for same in (
        {"series": observation[None]},
        {"series": observation.tolist()},
        observation[None],
        observation.ravel(),
    ):
        assert torch.equal(flow.sample(7, seed=0, given=same), draws)
    with pytest.raises(flowrun.DataError, match="series must have 6 values"):
        flow.sample(1, given={"series": np.zeros((4, 2))})


def test_own_embedding_trains_on_an_npz_series_and_passes_to_children(cli):
    np.savez("t.npz", **simulate_series())
    np.savez("observed.npz", series=np.zeros((1, 3, 2)))
    Path("mean_embedding.py").write_text(EMBEDDING_SOURCE, "utf-8")
    Path("mine/embedding").mkdir(parents=True)
    Path("mine/embedding/mean.yaml").write_text("_target_: mean_embedding.Mean\nfeatures: 3\n", "utf-8")
    command = f"train --config-dir mine model=rf data=table data.path=t.npz embedding=mean {SHORT_TRAINING}"
    cli.assert_fails(command, "applies only to conditions")
    cli.assert_fails(f"{command} data.condition=[series0]", "embedding fails on conditions of shape (3, 1)")
    cli(f"{command} data.condition=[series] name=a describe=false")
    cli.assert_fails("sample run=a given=observed.npz", "mean_embedding.Mean", "trust=true")
    cli(f"distill run=a name=b pairs.n=64 {SHORT_TRAINING} trust=true describe=false")
    cli("sample run=b given=observed.npz n=3 out=draws.npy trust=true")
    assert np.load("draws.npy").shape == (3, 8)


@pytest.mark.plots
def test_evaluation_labels_what_it_pools(cli):
    np.savez("t.npz", **simulate_series())
    np.save("observed.npy", np.zeros((1, 6)))
    run = cli(f"train data=table data.path=t.npz data.condition=[series] {SHORT_TRAINING}")
    metrics = read_json(run, "metrics.json")
    assert {"calibration_gap", "rank_gap", "contraction", "pooled_detection_auc"} <= metrics.keys()
    assert not {"sliced_w2", "classifier_accuracy", "detection_auc"} & metrics.keys()
    names = {path.stem for path in (run / "plots").glob("*.png") if not path.name.startswith("pooled-")}
    assert names == {"loss", "calibration", "posterior", "transport"}
    cli(f"sample run={run} given=observed.npy out=corner.pdf")
    assert Path("corner.pdf").read_bytes().startswith(b"%PDF")
    cli(f"train name={run.name} overwrite=true describe=false trainer.steps=1")
    assert not list(run.glob("plots/*"))
