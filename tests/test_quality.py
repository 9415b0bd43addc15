"""Full-length runs with default options, against their quality targets. `make check` runs them."""

import math
import time

import numpy as np
import pytest
import torch

import flowrun
from flowrun.data.synthetic import Gaussians, Pinwheel
from flowrun.evaluation.metrics import compute_outlier_fraction, compute_sliced_w2
from tests.simulators import LinearGaussian, TwoModes
from tests.support import build_component, create_grid, read_json, save_csv

pytestmark = pytest.mark.slow

# For each data set, a function of the distribution and of points that returns the mode of each point.
MODE_CLASSIFIERS = {
    "moons": lambda data, x: torch.cdist(x, data.means.float()).argmin(1) * 2 // len(data.means),
    "circles": lambda data, x: (x.norm(dim=1) > 0.75).long(),
    "gaussians": lambda data, x: torch.cdist(x, data.means).argmin(1),
}


def train_and_report(cli, command):
    """Run `command`, print its main metrics and its duration, and return its flow and its metrics."""
    start_time = time.perf_counter()
    run = cli(command)
    metrics = read_json(run, "metrics.json")
    summary = {key: float(f"{metrics[key]:.3g}") for key in ("kl", "nll", "straightness") if key in metrics}
    print(f"\n{command}: {summary} in {time.perf_counter() - start_time:.0f} s", end="")
    return flowrun.load(run), metrics


@pytest.mark.parametrize(
    ("overrides", "max_kl"),
    [
        ("data=moons", 0.01),
        ("data=circles", 0.02),
        ("data=circles trainer.steps=40000", 0.02),
        ("data=u1", 0.05),
        ("data=u2", 0.05),
        ("data=u3", 0.05),
    ],
)
def test_cnf_meets_kl_target_and_is_normalized_and_invertible(cli, overrides, max_kl):
    trained, metrics = train_and_report(cli, f"train model=cnf {overrides}")
    centers, cell_area = create_grid(*((-7, 7) if "=u" in overrides else (-2, 3)), 250)
    mass = float(trained.log_prob(centers).exp().sum() * cell_area)
    x = trained.sample(2000, seed=0)
    round_trip_error = float((trained.transport(trained.transport(x, reverse=True)) - x).abs().max())
    print(f", mass {mass:.4f}, round trip {round_trip_error:.1e}", end="")
    assert metrics["kl"] <= max_kl
    assert abs(mass - 1) <= 0.01
    assert round_trip_error < 0.01


class ExactPinwheel(Pinwheel):
    def log_prob(self, x):
        """A blade maps p = (radial, tangential) to x. Newton's method inverts that map."""

        def apply_blade(p, index):
            angle = 2 * math.pi * index / 5 + 0.25 * p[0].exp()
            return 2 * torch.stack(
                [p[0] * angle.cos() + p[1] * angle.sin(), p[1] * angle.cos() - p[0] * angle.sin()]
            )

        map_points = torch.vmap(apply_blade, (0, None))
        compute_jacobians = torch.vmap(torch.func.jacrev(apply_blade), (0, None))
        base = torch.distributions.Normal(torch.tensor([1.0, 0]), torch.tensor([0.3, 0.1]))
        x = x.double()
        log_probs = []
        for index in range(5):
            p = torch.stack([x.norm(dim=1) / 2, torch.zeros(len(x))], dim=1)
            for _ in range(60):
                step = torch.linalg.solve(compute_jacobians(p, index), map_points(p, index) - x)
                p = p - step.clamp(-0.1, 0.1)
            log_prob = base.log_prob(p).sum(1) - compute_jacobians(p, index).det().abs().log()
            has_converged = (map_points(p, index) - x).norm(dim=1) < 1e-6
            log_probs.append(log_prob.where(has_converged, -torch.inf))
        return torch.stack(log_probs).logsumexp(0) - math.log(5)


@pytest.mark.parametrize(("name", "scales"), [("pinwheel", [1e4, 1e-3]), ("clusters", [0.01, 300])])
def test_cnf_meets_kl_target_on_badly_scaled_table(cli, name, scales):
    clusters = Gaussians((10 * torch.rand(12, 2)).tolist(), (0.15 + 0.35 * torch.rand(12)).tolist())
    data = ExactPinwheel() if name == "pinwheel" else clusters
    scales = torch.tensor(scales).double()
    np.save("t.npy", (data.sample(50_000) + 20) * scales)
    trained, _ = train_and_report(cli, "train model=cnf data=table data.path=t.npy")
    x = data.sample(10_000)
    kl = float((data.log_prob(x) - scales.log().sum() - trained.log_prob((x + 20) * scales)).mean())
    print(f", KL {kl:.4f}", end="")
    assert 0 < kl <= 0.03


@pytest.mark.parametrize("name", MODE_CLASSIFIERS)
def test_chain_meets_quality_targets(cli, name):
    first, first_metrics = train_and_report(cli, f"train model=rf data={name} name=a")
    reflowed, reflowed_metrics = train_and_report(cli, "reflow run=a name=b")
    distilled, _ = train_and_report(cli, "distill run=b")
    assert first_metrics["kl"] <= 0.03
    assert reflowed_metrics["straightness"] <= first_metrics["straightness"] / 100

    n = 100_000
    x0 = torch.randn(n, 2)
    before, after = ((trained.transport_standardized(x0) - x0).norm(dim=1) for trained in (first, reflowed))
    for power in (1, 2, 4):
        assert (after**power).mean() <= (before**power).mean() + 3 * (before**power).std() / math.sqrt(n)

    data = build_component("data", name)
    real = data.sample(n)
    samples = distilled.sample(n, 0)
    first_w2, distilled_w2, floor_w2 = (
        compute_sliced_w2(x, real) for x in (first.sample(n, 0, steps=100), samples, data.sample(n))
    )
    outlier_fraction = compute_outlier_fraction(data.log_prob(samples), data.log_prob(real))
    print(
        f"\nsliced W2: {first_w2:.4f} at 100 steps, {distilled_w2:.4f} distilled, {floor_w2:.4f} floor",
        end="",
    )
    print(f"; outliers {outlier_fraction:.3f}", end="")
    assert distilled_w2 <= max(1.25 * first_w2, floor_w2)
    assert outlier_fraction <= 0.03

    classify = MODE_CLASSIFIERS[name]
    mode_ratios = classify(data, samples).bincount() / classify(data, real).bincount()
    print(f"; modes at {mode_ratios.min():.3f} to {mode_ratios.max():.3f} of their weight", end="")
    assert (mode_ratios - 1).abs().max() < 0.06

    distant_points = 6 * torch.nn.functional.normalize(x0[:1000])
    for trained in (first, reflowed, distilled):
        assert trained.transport_standardized(distant_points).abs().max() < 10


@pytest.mark.parametrize("model", ["cnf", "rf"])
@pytest.mark.parametrize(("simulator", "max_kl"), [(LinearGaussian(), 0.02), (TwoModes(), 0.05)])
def test_posterior_meets_kl_target(cli, model, simulator, max_kl):
    save_csv("t.csv", simulator.simulate(20_000), simulator.names)
    conditions = ",".join(simulator.names[simulator.dim :])
    command = f"train model={model} data=table data.path=t.csv data.condition=[{conditions}]"
    trained, _ = train_and_report(cli, command)
    rows = simulator.simulate(10_000)
    kl = float((simulator.log_posterior(rows) - trained.log_prob(rows, extrapolate=True)).mean())
    print(f", KL {kl:.4f}", end="")
    assert -0.002 < kl <= max_kl
