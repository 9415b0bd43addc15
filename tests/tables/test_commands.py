"""A mixed table, from the file to samples, scores and posteriors."""

import math
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch

import flowrun
from tests.simulators import LinearGaussian
from tests.support import SHORT_TRAINING, hash_files, read_json, save_csv
from tests.tables.support import train_on

MODELED_COLUMNS = ["kind", "size", "count", "fraction", "fixed"]
SIZES = {"=big": 100.0, "mid": 30.0, "small": 10.0}


def create_survey(row_count=600):
    random = np.random.default_rng(0)
    kinds = random.choice(list(SIZES), row_count, p=[0.2, 0.3, 0.5])
    sizes = np.array([SIZES[kind] for kind in kinds]) * random.lognormal(0, 0.1, row_count)
    columns = {
        "kind": kinds,
        "size": sizes.round(1),
        "count": random.poisson(1.5, row_count),
        "fraction": random.random(row_count),
        "fixed": 7,
    }
    table = pl.DataFrame(columns).with_row_index("row")
    return table.with_columns(size=pl.when(pl.col("row") != 3).then("size"))


def assert_resembles_survey(samples):
    assert samples.columns == MODELED_COLUMNS
    assert samples.dtypes == [pl.String, pl.Float64, pl.Int64, pl.Float64, pl.Int64]
    assert samples["fixed"].unique().to_list() == [7]
    assert samples["count"].min() == 0
    assert samples["fraction"].is_between(0, 1).all()
    assert (samples["size"] == samples["size"].round(1)).all()
    for kind in SIZES:
        sizes = samples.filter(pl.col("kind").str.strip_chars("'") == kind)["size"]
        assert len(sizes) / len(samples) == pytest.approx((create_survey()["kind"] == kind).mean(), abs=0.04)
        assert sizes.median() == pytest.approx(SIZES[kind], rel=0.1)


@pytest.mark.parametrize(
    "model",
    [
        f"cnf {SHORT_TRAINING}",
        f"planar {SHORT_TRAINING}",
        "rf trainer.steps=200",
        "kernel model.pairs=1000 model.neighbours=3 model.steps=10",
    ],
)
def test_every_model_samples_a_table_like_its_data(cli, model):
    train_on(cli, create_survey(), f"model={model}")
    for fragment in (
        "categories =big, mid, small",
        "steps of 0.1",
        "constant 7",
        "row counter",
        "or missing",
    ):
        assert fragment in cli.stderr
    samples = pl.read_csv(cli("sample run=t n=2000 out=s.csv allow_copies=true"))
    assert_resembles_survey(samples)
    assert "'=big" in samples["kind"]


@pytest.mark.plots
def test_categories_pass_through_a_chain_and_every_format(cli):
    run = train_on(cli, create_survey(), "model=rf coupling=ot trainer.steps=200")
    assert {"marginals.png", "nearest.png", "pairs.png"} <= {path.name for path in (run / "plots").iterdir()}
    cli("distill run=t name=d pairs.n=3000 trainer.steps=200 describe=false")
    assert_resembles_survey(pl.read_parquet(cli("sample run=d n=5000 out=s.parquet")))
    flow = flowrun.load("d")
    np.testing.assert_array_equal(np.load(cli("sample run=d n=5000 out=s.npy")), flow.sample(5000, seed=0))
    assert flow.categories == {"kind": list(SIZES)}
    assert pl.read_csv(cli("sample run=d n=3 out=s.tsv"), separator="\t").columns == MODELED_COLUMNS


@pytest.mark.parametrize("model", ["cnf", "planar", "rf"])
def test_the_probability_of_all_rows_is_one(cli, model):
    train_on(cli, create_survey(), f"model={model} data.columns=[kind,size] trainer.steps=100")
    sizes = torch.linspace(-30, 200, 4601, dtype=torch.float64)
    rows = torch.cartesian_prod(torch.arange(3.0).double(), sizes)
    masses = flowrun.load("t").log_prob(rows).exp().view(3, -1).sum(1) * 0.05
    assert float(masses.sum()) == pytest.approx(1, abs=0.005)
    assert masses.tolist() == pytest.approx([0.2, 0.3, 0.5], abs=0.05)


def test_score_keeps_every_row_and_transport_is_invertible(cli, monkeypatch):
    train_on(cli, create_survey(), f"model=cnf model.tolerance=1e-6 describe=false {SHORT_TRAINING}")
    flow = flowrun.load("t")
    table = create_survey().with_columns(pl.col("kind").replace("mid", "MID"))
    table[5, "kind"] = "new"
    table.write_csv("in.csv")
    monkeypatch.setattr("flowrun.data.tables.source.CHUNK_SIZE", 5000)
    scored = pl.read_csv(cli("score run=t input=in.csv out=o.csv"))
    assert scored["row"].to_list() == list(range(600))
    assert scored["log_prob"].is_null().arg_true().to_list() == [5]
    np.testing.assert_allclose(scored["log_prob"], flow.log_prob(table), atol=5e-3)
    assert flow.log_prob([[3, 10, 1, 0.5, 7], [0.5, 10, 1, 0.5, 7]]).isnan().all()
    assert flow.log_prob([2, 1e4, 1, 2, 7]).isfinite().all()

    x = flow.sample(100, seed=0)
    torch.testing.assert_close(flow.transport(flow.transport(x, reverse=True)), x, rtol=0, atol=0.02)
    cli("transport run=t input=t.csv reverse=true out=z.csv")
    restored = pl.read_csv(cli("transport run=t input=z.csv out=restored.csv"))
    assert (restored["kind"].str.strip_chars("'") == create_survey()["kind"]).all()
    assert restored["size"][3] is None


def test_repeated_values_score_no_more_than_their_probability(cli):
    table = pl.DataFrame({"die": np.random.default_rng(0).integers(1, 7, 3000)})
    run = train_on(cli, table, "model=cnf trainer.steps=400")
    assert read_json(run, "metrics.json")["nll"] == pytest.approx(math.log(6), abs=0.06)
    assert flowrun.load(run).sample(3000).unique().tolist() == [1, 2, 3, 4, 5, 6]


@pytest.mark.slow
def test_the_metrics_show_memorization_and_a_poor_fit(cli):
    def measure(table, options):
        return read_json(train_on(cli, table, f"{options} overwrite=true"), "metrics.json")

    normal = pl.DataFrame(np.random.default_rng(0).normal(size=(300, 6)))
    angles = np.random.default_rng(0).uniform(0, 2 * np.pi, 10_000)
    memorized = measure(normal, "model=kernel model.neighbours=1 model.pairs=1000")
    good = measure(normal, SHORT_TRAINING)
    poor = measure(pl.DataFrame({"u": np.cos(angles), "v": np.sin(angles)}), "trainer.steps=1")
    assert memorized["nearest_sample"] < 0.01
    assert good["nearest_sample"] > 0.8 * good["nearest_held_out"]
    assert good["classifier_accuracy"] < 0.7
    assert poor["classifier_accuracy"] > 0.8


@pytest.mark.parametrize("model", ["cnf", "rf"])
@pytest.mark.slow
def test_a_linear_gaussian_posterior(cli, model):
    simulator = LinearGaussian()
    save_csv("t.csv", simulator.simulate(10_000), simulator.names)
    cli(
        f"train model={model} data=table data.path=t.csv name=t data.condition=[x1,x2,x3,x4] "
        "trainer.steps=400 describe=false"
    )
    flow = flowrun.load("t")
    rows = simulator.simulate(2000)
    assert abs(float((simulator.log_posterior(rows) - flow.log_prob(rows)).mean())) < 0.02
    assert torch.equal(flow.log_prob(rows[:9, :3], given=rows[:9, 3:]), flow.log_prob(rows[:9]))

    save_csv("observed.csv", rows[:2, 3:].flip(1), simulator.names[:2:-1])
    draws = torch.from_numpy(pl.read_csv(cli("sample run=t given=observed.csv n=3000 out=s.csv")).to_numpy())
    assert torch.equal(draws[:, 3:], rows[:2, 3:].repeat_interleave(3000, 0))
    expected = float(simulator.log_posterior(rows).mean())
    assert float(simulator.log_posterior(draws).mean()) == pytest.approx(expected, abs=0.15)


@pytest.mark.slow
def test_conditions_pass_through_reflow_and_distill(cli):
    random = np.random.default_rng(0)
    c = random.normal(size=4000)
    sides = random.choice(["narrow", "wide"], 4000)
    x = c**2 + np.where(sides == "wide", 1, 0.3) * random.normal(size=4000)
    train_on(
        cli,
        pl.DataFrame({"c": c, "side": sides, "x": x}),
        "model=rf data.condition=[c,side] trainer.steps=1000 describe=false",
    )
    cli("reflow run=t name=u pairs.n=4000 trainer.steps=500 describe=false")
    cli("distill run=u name=v pairs.n=4000 trainer.steps=500 describe=false")
    x = flowrun.load("v").sample(2000, 0, given={"c": [0, 1.5], "side": ["narrow", "wide"]})[:, 2].view(2, -1)
    assert [*x.mean(1), *x.std(1)] == pytest.approx([0, 2.25, 0.3, 1], abs=0.17)
    assert flowrun.load("u").log_prob([[0, 0, 0], [0, 0, 2]]).diff() < -3


def test_rejected_commands_change_no_file(cli, trained_runs):
    train_on(cli, create_survey(), f"data.condition=[kind] {SHORT_TRAINING}")
    shutil.copytree(trained_runs / "cnf", "outputs/cnf")
    Path("kinds.csv").write_text("kind\nsmall\nmid\n")
    Path("typo.csv").write_text("kind\nsmall\nmidd\n")
    Path("late.csv").write_text(create_survey(40_000).write_csv() + "1,mid,oops,1,0.5,7,\n")
    cli("sample run=t given=kinds.csv n=2")
    assert [line.split(",")[0] for line in cli.stdout.split()] == ["kind", "small", "small", "mid", "mid"]
    expected = hash_files(".")
    train = "train data=table data.path=t.csv"
    cli.assert_fails("sample run=t", "conditioned on kind", "given=")
    cli.assert_fails("sample run=t given=typo.csv out=s.csv", "line 3", "Did you mean 'mid'")
    cli.assert_fails("sample run=t given=kinds.csv out=kinds.csv", "overwrite the input")
    cli.assert_fails("sample run=t given=kinds.csv out=t.csv", "overwrite the input")
    cli.assert_fails("sample run=cnf given=kinds.csv", "no conditions")
    cli.assert_fails("sample run=cnf label=0", "only to images")
    cli.assert_fails("transport run=t input=late.csv reverse=true steps=1 out=o.csv", "line 40002", "oops")
    cli.assert_fails(f"{train} model=kernel data.condition=[size]", "model=rf")
    cli.assert_fails(f"{train} model=rf data.condition=[kind] data@source=moons", "normal")
    cli.assert_fails(f"{train} data.condition=[knid]", "Did you mean 'kind'")
    assert hash_files(".") == expected
    with pytest.raises(flowrun.DataError, match="one for each"):
        flowrun.load("t").log_prob(torch.ones(3, 4), given=[0, 1])
