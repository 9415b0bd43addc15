"""The model of a row's discrete part, against enumeration and known entropies."""

import itertools
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from flowrun.data.tables.autoregressive_fitting import fit_autoregressive_model
from flowrun.data.tables.autoregressive_loss import AutoregressiveLoss, Variable
from flowrun.data.tables.constrained import sample_constrained_states
from tests.support import perturb_parameters


def create_random_loss(sizes):
    """Return a perturbed loss with one number and one given variable, and a context for each state."""
    torch.manual_seed(0)
    states = torch.tensor(list(itertools.product(*map(range, sizes))))
    contexts = torch.cat([torch.tensor([0.3, 1]).expand(len(states), 2), states], dim=1)
    variables = [Variable(size, ordered_count=size // 2) for size in sizes]
    return perturb_parameters(AutoregressiveLoss(1, [Variable(2)], variables, contexts), 0.4), contexts


def count_frequencies(states, sizes):
    strides = torch.tensor([math.prod(sizes[index + 1 :]) for index in range(len(sizes))])
    return (states * strides).sum(1).bincount(minlength=math.prod(sizes)) / len(states)


@given(st.lists(st.sampled_from([1, 2, 3, 20]), min_size=1, max_size=3))
def test_the_model_is_normalized_invertible_and_equal_to_its_loss(sizes):
    loss, contexts = create_random_loss(sizes)
    model = loss.create_model()
    conditions = contexts[:, :2]
    states = contexts[:, 2:].long()
    log_prob = model.log_prob(conditions, states)
    assert float(log_prob.exp().sum()) == pytest.approx(1)
    assert float(loss(contexts).detach().sum()) == pytest.approx(-float(log_prob.mean()), abs=1e-4)

    positions = 0.1 + 0.8 * torch.rand(states.shape)
    decoded = model.decode_noise(conditions, model.encode_noise(conditions, states, positions))
    torch.testing.assert_close(decoded, (states, positions.double()), rtol=0, atol=1e-3)


def test_samples_follow_the_probabilities_with_and_without_constraints():
    sizes = [3, 4, 2]
    loss, contexts = create_random_loss(sizes)
    model = loss.create_model()
    probabilities = model.log_prob(contexts[:, :2], contexts[:, 2:].long()).exp()
    conditions = contexts[:1, :2].expand(20_000, 2)
    states, _ = model.decode_noise(conditions, torch.randn(20_000, 3))
    assert (count_frequencies(states, sizes) - probabilities).abs().max() < 0.01

    is_allowed = torch.tensor([False, True, True, False])
    expected = probabilities * is_allowed[contexts[:, 3].long()]
    constrained = sample_constrained_states(model, conditions, {1: is_allowed})
    assert (count_frequencies(constrained, sizes) - expected / expected.sum()).abs().max() < 0.01


def test_training_reaches_the_entropy_of_a_parity():
    numbers = torch.randn(3000)
    a = torch.randint(2, (3000,)) | (numbers.abs() > 1)
    b = torch.randint(2, (3000,))
    train, validation = torch.stack([numbers, a, b, a ^ b], dim=1).split(2500)
    model = fit_autoregressive_model(1, [], [Variable(2)] * 3, train, validation)
    entropy = math.log(2) * (1 + float((validation[:, 0].abs() <= 1).float().mean()))
    nll = -float(model.log_prob(validation[:, :1], validation[:, 1:].long()).mean())
    assert nll == pytest.approx(entropy, abs=0.05)


def test_a_small_table_keeps_its_rules_and_is_not_memorized():
    states = torch.randint(8, (1270, 10)).float()
    states[:, 1] = states[:, 0] % 3
    train, validation, test = states.split([240, 30, 1000])
    model = fit_autoregressive_model(0, [], [Variable(8)] * 10, train, validation)
    samples, _ = model.decode_noise(test[:, :0], torch.randn(1000, 10))
    assert (samples[:, 1] == samples[:, 0] % 3).float().mean() > 0.95
    training_nll, test_nll = (-float(model.log_prob(x[:, :0], x.long()).mean()) for x in (train, test))
    assert test_nll - training_nll < 0.5  # the 63 free frequencies alone give about 0.25
