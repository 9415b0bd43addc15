"""Properties of every choice in the `data` group, and of standardization."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from flowrun.data.distributions import EmpiricalDistribution, Energy, Normal
from flowrun.data.tables.fitting import estimate_moments, fit_table_transform
from tests.support import build_component, create_grid, list_choices

SYNTHETIC_CHOICES = sorted(
    set(list_choices("data")) - {"table", "cifar10", "fashion_mnist", "images", "domain"}
)


@pytest.mark.parametrize("name", SYNTHETIC_CHOICES)
def test_density_is_normalized_and_matches_samples(name):
    data = build_component("data", name)
    assert data.has_samples or data.has_density
    if data.has_samples:
        x = data.sample(100_000)
        assert x.shape == (100_000, 2)
        assert x.dtype == torch.float32
        assert x.isfinite().all()
    if data.has_density:
        centers, cell_area = create_grid(-7, 7, 400)
        masses = (data.log_prob(centers) - data.log_z).exp() * cell_area
        assert float(masses.sum()) == pytest.approx(1, abs=1e-4)
    if data.has_samples and data.has_density:
        frequencies = 3 * torch.randn(2, 20).double()
        expected = masses @ (centers @ frequencies + 1).cos()
        actual = (x.double() @ frequencies + 1).cos().mean(0)
        torch.testing.assert_close(actual, expected, rtol=0, atol=0.012)


@given(st.floats(-1e9, 1e9), st.floats(1e-3, 1e9))
def test_transform_standardizes_and_restores_any_units(shift, scale):
    x = torch.from_numpy(np.random.default_rng(0).normal(size=(50, 3)) * [scale, 0, 1] + shift)
    transform = fit_table_transform(EmpiricalDistribution({"train": x}), Normal())
    z = transform.encode(x)
    assert z.shape == (50, 2)
    torch.testing.assert_close(z.std(0, correction=0), torch.ones(2), rtol=1e-3, atol=0)
    assert ((transform.decode(z) - x).abs() <= 1e-4 * x.std(0) + 1e-15 * abs(shift)).all()
    expected_log_scale = math.log(x[:, 0].std(correction=0) * x[:, 2].std(correction=0))
    assert transform.log_scale == pytest.approx(expected_log_scale, abs=1e-3)


def test_estimate_moments_finds_distant_narrow_energy():
    mean = torch.tensor([300.0, -40, 0])
    scale = torch.tensor([5.0, 0.01, 1])

    class ShiftedGaussian(Energy):
        dim = 3

        def energy(self, x):
            return 0.5 * ((x - mean) / scale).square().sum(1)

    actual_mean, actual_scale = estimate_moments(ShiftedGaussian())
    assert ((actual_mean - mean).abs() < 0.2 * scale).all()
    assert ((actual_scale / scale).log().abs() < 0.2).all()
