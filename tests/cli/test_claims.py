"""Sampling errors, and the verdicts on the claims of the image figures."""

import pytest
import torch

from flowrun.reporting.papers.estimates import GROUP_COUNT, Estimate
from flowrun.reporting.papers.figure import PaperFigure


def test_jackknife_error_of_a_mean_has_its_closed_form():
    samples = torch.randn(GROUP_COUNT, dtype=torch.float64)
    assert Estimate.from_mean(samples).standard_error == pytest.approx(samples.std() / GROUP_COUNT**0.5)


@pytest.mark.parametrize(
    ("shift", "noise", "verdict"),
    [(0.1, 0.01, "Held in 1"), (-0.1, 0.01, "Held in 0"), (0.1, 5, "Undecided")],
)
def test_ranking_is_decided_by_the_error_of_the_paired_difference(shift, noise, verdict):
    samples, perturbation = torch.randn(2, 64)
    other = samples + shift + noise * (perturbation - perturbation.mean())
    figure = PaperFigure("draft")
    figure.record_ranking("a < b", {"a": Estimate.from_mean(samples), "b": Estimate.from_mean(other)})
    assert verdict in str(figure.claims[0])
