"""The U-Net, the recipes, the optimizer and the metrics, against published values and references."""

import math

import numpy as np
import pytest
import scipy.linalg
import scipy.stats
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from flowrun.config.overrides import Overrides
from flowrun.core.validation import call_with_options
from flowrun.data.couplings.optimal_transport import OptimalTransport
from flowrun.data.couplings.stored_pairs import generate_keyed_noise
from flowrun.data.distributions import Normal
from flowrun.data.images.transform import ImageTransform
from flowrun.evaluation.feature_metrics import (
    FeatureStatistics,
    compute_frechet_distance,
    compute_knn_coverage,
)
from flowrun.interpolants import Linear
from flowrun.models.fields.unet import UNet
from flowrun.models.flows.base import SolveOptions
from flowrun.models.flows.rectified import RectifiedFlow
from flowrun.pipelines.builders import build_flow
from flowrun.pipelines.composition import compose_command
from flowrun.training.config import TrainerConfig
from flowrun.training.optimizers import AdamW
from flowrun.training.trainer import Trainer
from tests.support import compose_config, perturb_parameters

PAPER_RECIPE = ("model=rf", "data=cifar10", "recipe=paper")


def test_paper_network_has_published_parameter_count():
    with torch.device("meta"):
        flow = build_flow(compose_config(*PAPER_RECIPE), ImageTransform((3, 32, 32), [], []))
    assert len(list(flow.parameters())) == 564
    assert sum(parameter.numel() for parameter in flow.parameters()) == 61_804_419


def test_paper_recipe_has_published_values():
    config = compose_config(*PAPER_RECIPE)
    assert {"dropout": 0.15, "precision": "float32"}.items() <= config["field"].items()
    assert {"start": 1e-3, "tolerance": 1e-5}.items() <= config["model"].items()
    assert config["data"]["flip"]
    assert config["objective"]["times"] == "uniform"

    trainer_config = call_with_options(TrainerConfig, config["trainer"])
    expected_options = {"steps": 800_000, "batch_size": 128, "clip": 1, "keep": "last"}
    assert expected_options.items() <= vars(trainer_config).items()
    learning_rates = [trainer_config.get_learning_rate(step) for step in (2499, 4999, 799_999)]
    assert learning_rates == pytest.approx([1e-4, 2e-4, 2e-4])
    for n in (1, 2, 1000, 10**7):
        expected = min(0.999999, (1 + n) / (10 + n))
        assert trainer_config.get_ema_decay(n - 1) == pytest.approx(expected, abs=1e-12)
    (adam,) = trainer_config.create_optimizers([nn.Parameter(torch.zeros(20, 20))])
    assert (type(adam), adam.betas, adam.weight_decay) == (AdamW, (0.9, 0.999), 0)


@pytest.mark.parametrize("command", ["reflow", "distill"])
def test_paper_recipe_of_children_has_published_values(image_runs, command):
    config = compose_command(command, Overrides([f"run={image_runs}/outputs/a", "recipe=paper"])).config
    assert {"n": 4_000_000, "steps": None, "tolerance": 1e-5}.items() <= config["pairs"].items()
    assert {"steps": 300_000, "ema": 0.9999, "lr": 2e-4}.items() <= config["trainer"].items()
    assert {"weights": "raw", "dropout": 0.1}.items() <= config["student"].items()
    assert {"times": "uniform", "lpips": command == "distill"}.items() <= config["objective"].items()


def test_euler_solve_uses_time_grid_of_paper():
    times = []

    def compute_velocity(x, t):
        times.append(t.item())
        return torch.ones_like(x)

    flow = RectifiedFlow(compute_velocity, Linear(), start=1e-3)
    x1 = flow.transport(torch.zeros(1, 1).double(), SolveOptions(steps=4))
    assert times == pytest.approx([1e-3 + 0.999 * step / 4 for step in range(4)])
    assert x1.item() == pytest.approx(1)


def test_mixed_precision_distinguishes_close_times_and_returns_float32():
    network = perturb_parameters(UNet((3, 8, 8), width=16, multipliers=(1, 2), blocks=1, attention=(4,)))
    network.eval()
    x = torch.randn(2, 192)
    t = torch.full((2,), 0.999)
    v = network(x, t)
    assert v.dtype == torch.float32
    assert not torch.equal(v, network(x, torch.ones(2)))
    network.precision = "float32"
    assert (v - network(x, t)).norm() < 0.05 * v.norm()


def test_guidance_equals_its_formula():
    network = perturb_parameters(UNet((3, 4, 4), classes=2, width=8, multipliers=(1,), blocks=1)).eval()
    x = torch.randn(2, 48)
    t = torch.rand(2)
    cond = torch.tensor([0, 1])
    actual = RectifiedFlow(network, Linear()).with_condition(cond, 1.5).get_velocity(False)(x, t)
    expected = 2.5 * network(x, t, cond) - 1.5 * network(x, t, torch.tensor([-1, -1]))
    torch.testing.assert_close(actual, expected)


def test_ot_pairs_only_within_each_class():
    cond = torch.randint(3, (90,))
    x1 = cond[:, None] + 0.1 * torch.rand(90, 1)
    batch = OptimalTransport(Normal(1), Normal(1)).pair_points(torch.randn(90, 1), x1, cond)
    assert torch.equal(batch.cond, cond)
    assert torch.equal(batch.x1[:, 0].long(), cond)
    assert torch.equal(batch.x1.sort(0).values, x1.sort(0).values)
    assert not torch.equal(batch.x1, x1)


def test_gradient_accumulation_equals_gradient_of_whole_batch():
    rows = torch.rand(256, 3)
    model = nn.Linear(3, 1)

    class FixedBatchLoss:
        row_count = None

        def __init__(self):
            self.model = model
            self.start = 0

        def __call__(self, batch_size, progress):
            self.start += batch_size
            return {"loss": model(rows[self.start - batch_size : self.start]).square().mean()}

    gradients = []
    for count in (1, 4):
        config = compose_config(
            "trainer.lr=1e-20", f"trainer.accumulate={count}", "trainer.clip=null", "trainer.batch_size=256"
        )
        Trainer(call_with_options(TrainerConfig, config["trainer"]), FixedBatchLoss(), 0).take_step()
        gradients.append(model.weight.grad)
    torch.testing.assert_close(*gradients)


@given(st.integers(0, 30), st.integers(1, 10), st.integers(1, 50))
def test_keyed_noise_is_independent_of_requested_range(start, n, dim):
    expected = generate_keyed_noise(7, 0, 40, dim)[start : start + n]
    assert torch.equal(generate_keyed_noise(7, start, n, dim), expected)


def test_keyed_noise_is_normal_and_stable_across_releases():
    assert scipy.stats.kstest(generate_keyed_noise(1, 0, 100, 3072).flatten(), "norm").statistic < 0.003
    expected = [0.147347, -0.304166, 1.115365]  # stored pairs depend on these values
    assert generate_keyed_noise(12345, 3, 1, 20)[0, :3].tolist() == pytest.approx(expected, abs=1e-6)


def accumulate_statistics(features, logits=None):
    statistics = FeatureStatistics()
    for start in range(0, len(features), 70):
        rows = slice(start, start + 70)
        statistics.update(features[rows], None if logits is None else logits[rows])
    return statistics


@pytest.fixture
def feature_sets():
    return torch.randn(300, 6) @ torch.randn(6, 6), torch.randn(200, 6) @ torch.randn(6, 6) + 1


def test_frechet_distance_equals_its_formula(feature_sets):
    a, b = feature_sets
    covariance_a = np.cov(a.T)
    covariance_b = np.cov(b.T)
    root = scipy.linalg.sqrtm(covariance_a @ covariance_b).real
    expected = float((a.mean(0) - b.mean(0)).square().sum()) + np.trace(
        covariance_a + covariance_b - 2 * root
    )
    actual = compute_frechet_distance(*map(accumulate_statistics, feature_sets))
    assert actual == pytest.approx(expected, rel=1e-5)


def test_frechet_distance_equals_torch_fidelity(feature_sets):
    reference = pytest.importorskip("torch_fidelity.metric_fid")
    statistics = map(reference.fid_features_to_statistics, feature_sets)
    expected = reference.fid_statistics_to_metric(*statistics, verbose=False)["frechet_inception_distance"]
    actual = compute_frechet_distance(*map(accumulate_statistics, feature_sets))
    assert actual == pytest.approx(expected, rel=1e-5)


def test_inception_score_counts_confident_classes():
    logits = 100 * torch.eye(10)[torch.arange(210) % 7]
    assert accumulate_statistics(logits, logits).inception_score == pytest.approx(7)
    assert accumulate_statistics(logits, 0 * logits).inception_score == pytest.approx(1)


def test_knn_coverage_extends_to_third_neighbor():
    points = torch.tensor([[-2.9], [-3.1], [4.5], [math.pi * 10]])
    assert compute_knn_coverage(points, reference=torch.arange(10.0)[:, None]) == 0.5


def test_stored_feature_count_is_bounded(monkeypatch):
    monkeypatch.setattr("flowrun.evaluation.feature_metrics.MAX_STORED_FEATURES", 100)
    assert len(accumulate_statistics(torch.randn(1000, 2)).stored_features) == 100
