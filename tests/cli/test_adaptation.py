"""Domain adaptation between tables of features."""

import numpy as np
import polars as pl
import pytest
import torch

from flowrun.data.couplings.class_ot import compute_entropic_plan
from flowrun.evaluation.adaptation import apply_coral
from tests.support import SHORT_TRAINING, read_json

ADAPT = "train task=adapt data=table data.path=labeled.csv source.path=shifted.csv field.width=32"


def generate_domain(seed, is_shifted):
    """Return five labeled clusters. The shift translates, scales and partly rotates them."""
    centers = 3 * np.random.default_rng(0).normal(size=(5, 6))
    rng = np.random.default_rng(seed)
    labels = rng.integers(5, size=400)
    rows = centers[labels] + 0.6 * rng.normal(size=(400, 6))
    if is_shifted:
        rows = 0.5 * rows + 0.15 * np.roll(rows, 1, axis=1) + 6
    table = pl.DataFrame(rows, schema=list("abcdef"), orient="row")
    return table.with_columns(Label=np.array(list("vwxyz"))[labels])


@pytest.fixture
def cli_with_domains(cli):
    generate_domain(1, is_shifted=False).write_csv("labeled.csv")
    generate_domain(2, is_shifted=True).select("Label", *"fedcba").write_csv("shifted.csv")
    return cli


@pytest.mark.slow
def test_adaptation_restores_accuracy_and_outperforms_independent_pairs(cli_with_domains):
    cli = cli_with_domains
    run = cli(f"{ADAPT} trainer.steps=400 trainer.lr=0.01 name=a")
    metrics = read_json(run, "metrics.json")
    assert metrics["accuracy_none"] < 0.6
    assert metrics["accuracy_flow"] > 0.95
    predicted = pl.read_csv(run / "plots" / "predictions.csv")["predicted"]
    assert (predicted == generate_domain(2, is_shifted=True)["Label"]).mean() == metrics["accuracy_flow"]

    cli("reflow run=a name=b trainer.steps=200")
    cli("evaluate run=b steps=1")
    assert "accuracy_coral" in cli.stdout
    assert read_json("outputs/b", "eval/best-steps1.json")["accuracy_flow"] > 0.9

    baseline = cli(f"{ADAPT} trainer.steps=400 trainer.lr=0.01 coupling=independent")
    assert read_json(baseline, "metrics.json")["accuracy_flow"] < metrics["accuracy_flow"]


def test_source_labels_do_not_affect_training(cli_with_domains):
    expected = read_json(cli_with_domains(f"{ADAPT} {SHORT_TRAINING} name=a"))["weights"]
    shifted = pl.read_csv("shifted.csv")
    partly_labeled = shifted.with_columns(Label=pl.when(pl.col("a") > 6).then(pl.lit("v")))
    for table in (shifted.drop("Label"), partly_labeled):
        table.write_csv("shifted.csv")
        run = cli_with_domains(f"{ADAPT} {SHORT_TRAINING} name=b overwrite=true")
        assert read_json(run)["weights"] == expected


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (f"{ADAPT} source.path=narrow.csv", "5 columns and the data 6"),
        (f"{ADAPT} source.path=renamed.csv", "column 'g'"),
        (f"{ADAPT} data.path=unlabeled.csv", "data.label="),
        (f"{ADAPT} data.path=one_class.csv", "only the class 'v'"),
        (f"{ADAPT} data.label=lable", "Did you mean 'Label'"),
        (f"{ADAPT} model=cnf", "model=rf"),
        (f"{ADAPT} interpolant=vp", "interpolant=linear"),
        (f"{ADAPT} data@source=moons", "a source of that kind"),
        (f"{ADAPT} objective.features=1", "task=translate"),
        ("train model=rf coupling=by_class", "task=adapt"),
        ("train task=adapt data.path=labeled.csv", "source.path="),
    ],
)
def test_adaptation_rejects_invalid_options(cli_with_domains, command, message):
    table = generate_domain(1, is_shifted=False)
    table.drop("a").write_csv("narrow.csv")
    table.rename({"a": "g"}).write_csv("renamed.csv")
    table.drop("Label").write_csv("unlabeled.csv")
    table.with_columns(Label=pl.lit("v")).write_csv("one_class.csv")
    cli_with_domains.assert_fails(command, message)


def test_sinkhorn_plan_has_uniform_marginals_and_approaches_optimal_assignment():
    points = torch.linspace(0, 1, 20)
    permutation = torch.randperm(20)
    plan = compute_entropic_plan((points[:, None] - points[permutation]).square() / 5e-4)
    torch.testing.assert_close((plan.sum(0), plan.sum(1)), (torch.ones(20),) * 2, rtol=0, atol=0.02)
    assert torch.equal(permutation[plan.argmax(1)], torch.arange(20))


def test_coral_matches_mean_and_large_covariance():
    shifted, labeled = (
        100 * torch.randn(500, 3).double() @ torch.randn(3, 3).double() + mean for mean in (5, 10)
    )
    adapted = apply_coral(shifted, labeled)
    torch.testing.assert_close(adapted.mean(0), labeled.mean(0), rtol=0.02, atol=5)
    torch.testing.assert_close(adapted.T.cov(), labeled.T.cov(), rtol=0.02, atol=5)
