"""Properties of every interpolant, coupling and distribution of training times."""

import itertools
import math

import pytest
import scipy.optimize
import scipy.stats
import torch
from hypothesis import given
from hypothesis import strategies as st

from flowrun.data.couplings.base import Batch
from flowrun.data.couplings.optimal_transport import OptimalTransport, compute_optimal_assignment
from flowrun.data.distributions import Normal
from flowrun.models.fields.kernel import select_smallest
from flowrun.models.fields.mlp import MLP
from flowrun.models.flows.rectified import DistilledFlow
from flowrun.training.objectives import TIME_DISTRIBUTIONS, FlowMatchingLoss
from tests.support import build_component, list_choices

TIME_CDFS = {
    "uniform": lambda t: t,
    "late": lambda t: t ** (1 / 0.6),
    "logit_normal": lambda t: scipy.stats.norm.cdf(scipy.special.logit(t)),
    "u_shaped": lambda t: 0.5 + (math.e ** (4 * t) - math.e ** (4 - 4 * t)) / (2 * math.expm1(4)),
}


@pytest.mark.parametrize("name", list_choices("interpolant"))
def test_interpolant_connects_endpoints_with_correct_velocity(name):
    interpolant = build_component("interpolant", name, "model=rf")
    x0, x1 = torch.randn(2, 200, 3).double()
    t = torch.linspace(0, interpolant.end, 200).double()
    xt, velocity = interpolant.interpolate(x0, x1, t)
    later, earlier = (interpolant.interpolate(x0, x1, t + shift)[0] for shift in (1e-8, -1e-8))
    torch.testing.assert_close(velocity, (later - earlier) / 2e-8, rtol=1e-5, atol=1e-5)
    _, float32_velocity = interpolant.interpolate(x0.float(), x1.float(), t.float())
    torch.testing.assert_close(float32_velocity, velocity.float(), rtol=1e-3, atol=1e-3)
    assert (xt[0] / interpolant.source_scale - x0[0]).abs().max() < 0.06
    assert (xt[-1] - x1[-1]).abs().max() < 0.12


def test_vp_interpolant_has_published_initial_alpha():
    schedule = build_component("interpolant", "vp", "model=rf").schedule(torch.zeros(()))
    assert float(schedule.alpha) == pytest.approx(0.00657, abs=1e-5)


@pytest.mark.parametrize("name", TIME_DISTRIBUTIONS)
def test_training_times_follow_their_distribution(name):
    times = TIME_DISTRIBUTIONS[name](torch.rand(50_000)).double()
    assert scipy.stats.kstest(times, TIME_CDFS[name]).statistic < 0.01


@given(st.integers(1, 50))
def test_distillation_trains_at_exactly_its_sampling_times(step_count):
    times = DistilledFlow(MLP(1), step_count).get_training_times(torch.linspace(0, 1, 1000)).unique()
    assert times.tolist() == pytest.approx([step / step_count for step in range(step_count)])


@given(st.integers(1, 6), st.integers(0, 1000))
def test_optimal_assignment_is_cheapest_permutation(n, seed):
    x0, x1 = torch.randn(2, n, 3, generator=torch.Generator().manual_seed(seed))
    expected = min(float((x1[list(order)] - x0).square().sum()) for order in itertools.permutations(range(n)))
    assert float((x1[compute_optimal_assignment(x0, x1)] - x0).square().sum()) == pytest.approx(expected)


@given(
    st.integers(96, 200), st.integers(1, 5), st.sampled_from([0, 1, 1e6]), st.booleans(), st.integers(0, 1000)
)
def test_warm_start_keeps_assignment_optimal_with_outliers_and_ties(n, dim, outlier_scale, has_ties, seed):
    x0, x1 = torch.randn(2, n, dim, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)
    x1 = x1.round() if has_ties else x1
    x1[0] *= outlier_scale
    cost = (x0[:, None] - x1).square().sum(2).numpy()
    expected = cost[scipy.optimize.linear_sum_assignment(cost)].sum()
    assert cost[range(n), compute_optimal_assignment(x0, x1)].sum() == pytest.approx(expected, rel=1e-12)


@given(st.integers(1, 8), st.integers(8, 500), st.integers(0, 1000))
def test_grouped_selection_finds_the_smallest_values(count, length, seed):
    values = torch.randn(5, length, generator=torch.Generator().manual_seed(seed))
    smallest, indices = select_smallest(values, count)
    assert smallest.sort().values.equal(values.sort().values[:, :count])
    assert values.gather(1, indices).equal(smallest)


def test_one_dimensional_ot_sorts_each_block_and_keeps_every_point():
    x0, x1 = torch.randn(2, 50, 1)
    batch = OptimalTransport(Normal(1), Normal(1), block=32).pair_points(x0, x1)
    blocks = (x[:, 0].split(32) for x in (batch.x0, batch.x1, x1))
    for source_block, paired_block, original_block in zip(*blocks, strict=True):
        assert torch.equal(paired_block[source_block.argsort()], original_block.sort().values)


def test_flow_matching_loss_terms():
    flow = DistilledFlow(MLP(2), 1)  # a new MLP outputs 0
    batch = Batch(torch.zeros(5, 2), torch.full((5, 2), 3.0))
    squared_norm = sum(float(parameter.detach().square().sum()) for parameter in flow.parameters())
    losses = FlowMatchingLoss(Normal(), l2=0.01)(flow, batch, 0.0)
    losses |= FlowMatchingLoss(Normal(), huber=4.0)(flow, batch, 0.0)
    actual = {name: loss.item() for name, loss in losses.items()}
    assert actual == pytest.approx({"mse": 9, "l2": 0.01 * squared_norm, "huber": 1})


@pytest.mark.parametrize("name", list_choices("interpolant"))
def test_averaged_pairs_keep_xt_and_the_mean_velocity_and_lower_its_variance(name):
    interpolant = build_component("interpolant", name, "model=rf")
    x0, x1 = torch.randn(2, 400, 100, 1).double()
    t = torch.full((100,), 0.7).double()
    plain = [interpolant.interpolate(a, b, t) for a, b in zip(x0, x1, strict=True)]
    averaged = [
        interpolant.interpolate(*interpolant.average_pairs(a, b, t, torch.randn(3, 1).double()), t)
        for a, b in zip(x0, x1, strict=True)
    ]
    xt, velocity = map(torch.cat, zip(*plain, strict=True))
    averaged_xt, averaged_velocity = map(torch.cat, zip(*averaged, strict=True))
    torch.testing.assert_close(averaged_xt, xt)
    alpha, beta, alpha_rate, beta_rate = interpolant.schedule(t[0])
    slope = (alpha * alpha_rate + beta * beta_rate) / (alpha**2 + beta**2)  # of E[velocity | xt]
    noise = velocity - slope * xt
    averaged_noise = averaged_velocity - slope * xt
    assert abs((averaged_noise * xt).mean()) < 0.03 * noise.std() * xt.std()
    assert averaged_noise.var() < 0.8 * noise.var()
