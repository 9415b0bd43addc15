"""The theorems of Liu et al. (2022), on flows that flowrun's commands train."""

import math

import pytest
import scipy.stats
import torch

import flowrun
from flowrun.data.couplings.base import Batch
from flowrun.evaluation import metrics
from flowrun.interpolants import VE, Linear
from flowrun.models.flows.base import SolveOptions
from flowrun.models.flows.rectified import KernelFlow, RectifiedFlow
from flowrun.training.objectives import FlowMatchingLoss
from tests.support import CliRunner, read_json, save_csv

TWO_MODES = "data=gaussians data.means=[[-2],[2]] data.deviations=0.7"


@pytest.fixture(scope="module")
def train_and_reflow(tmp_path_factory):
    """A function that returns the directories of a first flow and its reflow, and trains each only once."""
    output_directory = tmp_path_factory.mktemp("theory")
    cli = CliRunner()

    def get_runs(overrides, describe=False):
        options = f"output_dir={output_directory} describe={describe}"
        first_run = cli(f"train model=rf {overrides} trainer.steps=1500 {options}")
        return first_run, cli(f"reflow run={first_run} trainer.steps=800 pairs.n=20000 {options}")

    return get_runs


def compute_gaussian_velocity(x, t, mean, deviation):
    """Return E[x1 - x0 | xt = x], for x0 ~ N(0, 1) and x1 ~ N(mean, deviation^2)."""
    variance = (1 - t) ** 2 + (t * deviation) ** 2
    return mean + (t * deviation**2 - (1 - t)) / variance * (x - t * mean)


def test_learned_velocity_between_two_gaussians_matches_closed_form(cli):
    data = "data=gaussians data.means=[[3]] data.deviations=0.5"
    source = "data@source=gaussians source.means=[[0]] source.deviations=1"
    trained = flowrun.load(cli(f"train model=rf {data} {source} trainer.steps=1500 describe=false"))
    t = torch.rand(5000)
    x = torch.lerp(torch.randn(5000, 1), 3 + 0.5 * torch.randn(5000, 1), t[:, None])
    velocity = trained.transform.scaling.scale * trained.flow.field(trained.transform.encode(x), t)
    assert (velocity - compute_gaussian_velocity(x, t[:, None], 3, 0.5)).square().mean().sqrt() < 0.03


@pytest.mark.parametrize("reverse", [False, True])
def test_kernel_velocity_between_two_gaussians_matches_closed_form(reverse):
    flow = KernelFlow(1, Linear(), bandwidth=0.05, neighbours=5000, pairs=400_000)
    flow.field.load_state_dict({"x0": torch.randn(400_000, 1), "x1": 3 + 0.5 * torch.randn(400_000, 1)})
    x = 1.2 + torch.linspace(-0.8, 0.8, 9)[:, None]
    velocity = flow.get_velocity(reverse)(x, torch.full((9,), 0.4))
    torch.testing.assert_close(velocity, compute_gaussian_velocity(x, 0.4, 3, 0.5), rtol=0, atol=0.06)


@pytest.mark.parametrize("dim", [2, 9])
def test_kernel_velocity_equals_its_formula(dim):
    flow = KernelFlow(dim, Linear(), 0.3, neighbours=4, pairs=30)
    x0, x1 = torch.randn(2, 30, dim)
    flow.field.load_state_dict({"x0": x0, "x1": x1})
    z = torch.randn(1, dim)
    squared_distances, indices = (0.25 * x1 + 0.75 * x0 - z).square().sum(1).topk(4, largest=False)
    weights = torch.exp(-squared_distances / (2 * 0.3**2))
    expected = weights / weights.sum() @ (x1[indices] - z) / 0.75
    torch.testing.assert_close(flow.field(z, torch.tensor([0.25]))[0], expected)


def sample_two_modes(trained, n=40_000):
    """Return independent standardized x0 and x1 of `TWO_MODES`, and the trajectory of `trained` from x0."""
    x0 = torch.randn(n, 1)
    x1 = 2 * (2 * torch.randint(2, (n, 1)) - 1) + 0.7 * torch.randn(n, 1)
    trajectory = trained.flow.compute_trajectory(x0, 50, SolveOptions(tolerance=1e-3))
    return x0, trained.transform.encode(x1), trajectory


@pytest.mark.slow
def test_marginals_agree_at_intermediate_times(train_and_reflow):
    x0, x1, trajectory = sample_two_modes(flowrun.load(train_and_reflow(TWO_MODES)[0]))
    for frame in (10, 25, 40, 50):
        assert metrics.compute_sliced_w2(trajectory[frame], torch.lerp(x0, x1, frame / 50)) < 0.04


def test_one_dimensional_flow_is_quantile_map(train_and_reflow):
    x = torch.linspace(-3, 3, 61)[:, None]
    expected = (scipy.stats.norm.cdf(x, -2, 0.7) + scipy.stats.norm.cdf(x, 2, 0.7)) / 2
    for run in train_and_reflow(TWO_MODES):
        actual = scipy.stats.norm.cdf(flowrun.load(run).transport(x, reverse=True))
        assert abs(actual - expected).max() < 0.02


def test_rectification_lowers_squared_cost_by_straightness_plus_matching_loss(train_and_reflow):
    trained = flowrun.load(train_and_reflow(TWO_MODES)[0])
    x0, x1, trajectory = sample_two_modes(trained)
    independent_cost = metrics.compute_squared_distances(x0, x1).mean()
    rectified_cost = metrics.compute_squared_distances(x0, trajectory[-1]).mean()
    loss = FlowMatchingLoss(trained.source, times="uniform")(trained.flow, Batch(x0, x1), 1.0)["mse"]
    straightness = metrics.compute_straightness_terms(trajectory).mean()
    assert min(straightness, loss) > 0.3
    assert float(independent_cost - rectified_cost) == pytest.approx(float(straightness + loss), rel=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("cost", [torch.abs, torch.square, lambda d: d**4, torch.exp, torch.relu])
def test_rectification_lowers_convex_costs(train_and_reflow, cost):
    x0 = torch.randn(20_000, 2)
    first, second = (
        flowrun.load(run).transport_standardized(x0, SolveOptions(steps=50))
        for run in train_and_reflow("data=moons", describe=True)
    )
    independent = first[torch.randperm(len(x0))]
    costs = [cost(x1 - x0).sum(1) for x1 in (independent, first, second)]
    standard_error = costs[1].std() / math.sqrt(len(x0))
    assert costs[1].mean() < costs[0].mean() - 10 * standard_error
    assert costs[2].mean() < costs[1].mean() + 0.05 * (costs[0].mean() - costs[1].mean())


@pytest.mark.slow
def test_reflow_straightens_linear_interpolant(train_and_reflow):
    before, after = (read_json(run, "metrics.json") for run in train_and_reflow("data=moons", describe=True))
    assert after["straightness"] < before["straightness"] / 100
    assert after["sliced_w2_at_1"] < before["sliced_w2_at_1"] / 10


@pytest.mark.slow
@pytest.mark.parametrize("interpolant", ["vp", "sub_vp"])
def test_reflow_does_not_straighten_curved_interpolant(train_and_reflow, interpolant):
    runs = train_and_reflow(f"data=moons interpolant={interpolant}", describe=True)
    before, after = (read_json(run, "metrics.json") for run in runs)
    assert after["straightness"] > before["straightness"] / 2
    assert after["sliced_w2_at_1"] > 2 * after["sliced_w2"]


@pytest.fixture
def training_batches(monkeypatch):
    """A list that receives the batch of every training step, as rows of [x0, x1]."""
    batches = []
    compute_losses = FlowMatchingLoss.__call__

    def record_batch(self, flow, batch, progress):
        if flow.training:
            batches.append(torch.cat(batch[:2], dim=1))
        return compute_losses(self, flow, batch, progress)

    monkeypatch.setattr(FlowMatchingLoss, "__call__", record_batch)
    return batches


@pytest.mark.parametrize("coupling", ["independent", "ot"])
def test_first_flow_resamples_pairs(cli, training_batches, coupling):
    for name in ("source", "data"):
        save_csv(f"{name}.csv", torch.randn(25, 1), ["x"])
    tables = "data=table data.path=data.csv data@source=table source.path=source.csv"
    cli(f"train model=rf {tables} coupling={coupling} trainer.steps=60 trainer.batch_size=8")
    pairs = torch.cat(training_batches).unique(dim=0)
    assert len(pairs) > 4 * len(pairs[:, 0].unique())


@pytest.mark.parametrize("command", ["reflow", "distill", "reflow pairs.origin=data"])
def test_child_trains_on_exactly_the_pairs_of_its_parent(
    cli_with_runs, training_batches, command, monkeypatch
):
    monkeypatch.setattr("flowrun.data.couplings.stored_pairs.MAX_SHARD_ROWS", 100)
    options = "trainer.steps=30 trainer.batch_size=64 describe=false"
    cli_with_runs(f"{command} run=a pairs.n=250 pairs.tolerance=1e-6 {options}")
    pairs = torch.cat(training_batches).unique(dim=0)
    assert len(pairs) == 250
    parent = flowrun.load("a")
    assert (parent.transport(pairs[:, :2]) - parent.transform.decode(pairs[:, 2:])).abs().max() < 0.01


@pytest.mark.parametrize("parent_diverges", [False, True])
def test_reflow_has_pairs_in_the_tails_unless_its_parent_diverges_there(
    cli_with_runs, monkeypatch, parent_diverges
):
    def transport(flow, x, options):
        return torch.where(parent_diverges & (x.norm(dim=1, keepdim=True) > 5), 1e6 * x, x / 2)

    monkeypatch.setattr(RectifiedFlow, "transport", transport)
    run = cli_with_runs("reflow run=a pairs.n=20000 trainer.steps=1 describe=false")
    shard = torch.load(run / "pairs/00000.pt")
    assert torch.equal(shard["x1"], shard["x0"] / 2)
    # With a Rayleigh radius R and a uniform shift U, P(R + U > 5) = 0.099. Without the shift it is 4e-6.
    distant_count = int((shard["x0"].norm(dim=1) > 5).sum())
    assert distant_count == (0 if parent_diverges else pytest.approx(20_000 * 0.01 * 0.099, abs=13))


def test_straightness_of_parabola():
    t = torch.linspace(0, 1, 1001, dtype=torch.float64)
    trajectory = torch.stack([t, t**2], dim=1)[:, None]  # the integral of (2t - 1)^2 is 1/3
    assert float(metrics.compute_straightness_terms(trajectory).mean()) == pytest.approx(1 / 3, abs=1e-6)


def test_excess_cost_of_shift_and_swap():
    x = torch.tensor([[0.0], [1.0]])
    assert metrics.compute_excess_cost(x, x + 5) == 0
    assert metrics.compute_excess_cost(x, x.flip(0)) == 1


def test_sliced_w2_of_shift():
    x = torch.randn(500, 1)
    assert metrics.compute_sliced_w2(x, x.flip(0) + 0.3) == pytest.approx(0.3, abs=1e-5)


def test_preconditioned_ve_flow_is_exact_for_normal_data_without_a_network():
    flow = RectifiedFlow(lambda x, t: 0 * x, VE(data_scale=0.5), tolerance=1e-8)
    x0 = torch.randn(5, 2, dtype=torch.float64)
    torch.testing.assert_close(flow.transport(x0), 0.5 * x0, rtol=2e-4, atol=0)
    x0, x1 = torch.randn(2, 100_000, 1)
    for t in (0.0, 0.6, 0.99):
        field_input, target = flow.compute_regression_pair(x0, 0.5 * x1, torch.full((len(x0),), t))
        torch.testing.assert_close(
            torch.cat([field_input, target], 1).T.cov(), torch.eye(2), rtol=0, atol=0.02
        )
