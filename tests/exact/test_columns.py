"""Grid detection and warps, against known answers."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.distributions import MultivariateNormal

from flowrun.data.tables.columns import ContinuousColumn
from flowrun.data.tables.disclosure import detect_identifier_numbers
from flowrun.data.tables.grids import detect_grid
from flowrun.data.tables.numeric import infer_numeric_column
from flowrun.data.tables.spline import ColumnScaling
from tests.simulators import LinearGaussian, TwoModes
from tests.support import create_grid

# For each distribution, a function that samples it, and the expected reason for a warp.
DISTRIBUTIONS = {
    "normal": (lambda rng, n: rng.normal(5, 2, n), ""),
    "lognormal": (lambda rng, n: rng.lognormal(0, 2, n), "skewed"),
    "student": (
        lambda rng, n: rng.standard_t(2, n // 2).repeat(2) * np.tile([1, -1], n // 2),
        "heavy-tailed",
    ),
    "uniform": (lambda rng, n: rng.uniform(0, 90, n), "bounded"),
    "zero_inflated": (lambda rng, n: rng.exponential(1, n) * (rng.random(n) < 0.3), "skewed"),
}


@given(st.sampled_from([0.001, 0.02, 0.25, 1, 5, 25, 1000]), st.integers(-(10**4), 10**4), st.booleans())
def test_detect_grid_finds_step(step, shift, is_float32):
    offset = shift // (100 if is_float32 else 1)
    values = step * (np.random.default_rng(0).normal(0, 8, 300).round() + offset)
    assert detect_grid(values.astype(np.float32) if is_float32 else values)[0] == step


def test_detect_grid_handles_continuous_and_irregular_values():
    rng = np.random.default_rng(0)
    assert detect_grid(rng.normal(size=5000))[0] == 0
    assert detect_grid(rng.normal(size=5000).astype(np.float32))[0] == 0
    assert detect_grid(np.append(rng.normal(size=990).round(1), rng.normal(size=10).round(2)))[0] == 0.1
    assert detect_grid(rng.integers(256, size=5000) / 255)[0] == pytest.approx(1 / 255)
    assert detect_grid(rng.integers(10**12, size=500).astype(float))[0] == 1
    sample_zero_inflated, _ = DISTRIBUTIONS["zero_inflated"]
    assert 0 < detect_grid(sample_zero_inflated(rng, 1000))[0] <= 1e-3


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("n", np.random.default_rng(0).permutation(50) + 1001, "a row counter"),
        ("customerId", np.arange(50) ** 2, "identifiers"),
        ("created_at", 1_700_000_000 + np.arange(50) ** 3, None),
        ("store_id", np.arange(50) % 4, None),
        ("acid", np.arange(50) ** 2, None),
        ("age", 20 + np.arange(50) % 30, None),
    ],
)
def test_detect_identifier_numbers(name, values, expected):
    assert detect_identifier_numbers(name, values.astype(float)) == expected


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
@pytest.mark.parametrize("n", [400, 20_000])
def test_warp_normalizes_inverts_and_matches_autograd_slope(distribution, n):
    sample, expected_warp = DISTRIBUTIONS[distribution]
    x = torch.from_numpy(sample(np.random.default_rng(1), n))
    column = infer_numeric_column(ContinuousColumn(name="x"), x.numpy())
    assert column.warp == expected_warp
    scaling = ColumnScaling.fit(x.mean()[None], x.std()[None], {0: (x, column.step)}, {})
    u = scaling.forward((x + column.step * (torch.rand(n) - 0.5))[:, None])
    assert abs(u.mean()) < 0.25
    assert abs(u.std() - 1) < 0.25
    assert u.abs().max() < 6

    outputs = torch.linspace(-9, 9, 400, dtype=torch.float64)[:, None]
    inputs = scaling.inverse(outputs).requires_grad_()
    round_trip = scaling.forward(inputs)
    (slopes,) = torch.autograd.grad(round_trip.sum(), inputs)
    torch.testing.assert_close(round_trip, outputs, rtol=0, atol=1e-6)
    torch.testing.assert_close(scaling.compute_log_slopes(inputs), slopes.log(), rtol=0, atol=1e-6)


def test_a_warp_resolves_narrow_peaks():
    random = np.random.default_rng(0)
    x = torch.from_numpy(random.normal(random.integers(12, size=20_000), 0.15))
    u = ColumnScaling.fit(x.mean()[None], x.std()[None], {0: (x, 0.0)}, {}).forward(x[:, None])[:, 0]
    quantiles = torch.special.ndtr(u.sort().values)
    assert (quantiles - torch.linspace(0, 1, len(x))).abs().max() < 0.01


def test_two_modes_posterior_integrates_to_one():
    centers, cell_area = create_grid(-6, 6, 120)
    rows = torch.cat([centers, torch.tensor([1.5, 0.3]).expand(len(centers), 2)], dim=1)
    assert float(TwoModes().log_posterior(rows).exp().sum() * cell_area) == pytest.approx(1, abs=0.01)


def test_linear_gaussian_posterior_matches_fitted_gaussian():
    rows = LinearGaussian().simulate(50_000)
    joint, marginal = (MultivariateNormal(0 * x[0], x.T.cov()) for x in (rows, rows[:, 3:]))
    expected = joint.log_prob(rows) - marginal.log_prob(rows[:, 3:])
    assert (expected - LinearGaussian().log_posterior(rows)).abs().mean() < 0.03
