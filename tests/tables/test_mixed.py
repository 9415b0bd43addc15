"""A table with every column type, through each operation of a trained flow."""

import datetime
import itertools
import math

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch

import flowrun
from flowrun.data.distributions import Normal
from flowrun.data.tables.fitting import fit_table_transform
from tests.cli.test_export import run_exported_model
from tests.support import SHORT_TRAINING, CliRunner, perturb_parameters, read_json
from tests.tables.support import NO_TRAINING, load_table, train_on


def create_loans(row_count=800):
    random = np.random.default_rng(0)
    is_renter = random.random(row_count) < 0.35
    income = random.lognormal(10.5, 0.3, row_count).round()
    bonus = (random.exponential(2000, row_count) * (random.random(row_count) < 0.3)).round()
    return pd.DataFrame(
        {
            "tenure": np.where(is_renter, "renter", "owner"),
            "income": income,
            "bonus": bonus,
            "total": income + bonus,
            "mortgage": np.where(
                is_renter, np.nan, (3 * income * random.lognormal(0, 0.1, row_count)).round()
            ),
            "branch": np.where(is_renter, 871663, random.choice([102464, 973657], row_count)),
            "opened": pd.bdate_range("2020-01-01", periods=900)[random.integers(900, size=row_count)],
        }
    )


def assert_resembles_loans(samples):
    loans = create_loans()
    is_renter = samples["tenure"] == "renter"
    assert is_renter.mean() == pytest.approx((loans["tenure"] == "renter").mean(), abs=0.04)
    assert (is_renter == samples["mortgage"].isna()).mean() > 0.98
    assert (samples["bonus"] == 0).mean() == pytest.approx((loans["bonus"] == 0).mean(), abs=0.04)
    assert (samples["total"] == samples["income"] + samples["bonus"]).all()
    assert set(samples["branch"]) == set(loans["branch"])
    assert samples["income"].corr(samples["mortgage"]) > 0.85
    opened = pd.to_datetime(samples["opened"])
    assert (opened.dt.day_of_week < 5).mean() > 0.99
    assert opened.between(loans["opened"].min(), loans["opened"].max()).all()


@pytest.fixture(scope="module")
def loans_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("loans")
    create_loans().to_csv(directory / "t.csv", index=False, date_format="%d.%m.%Y")
    torch.set_num_threads(1)
    data = f"data=table data.path={directory}/t.csv"
    return CliRunner()(f"train model=rf {data} trainer.steps=30 describe=false output_dir={directory}")


def read_samples(path):
    return pd.read_csv(path, parse_dates=["opened"], date_format="%d.%m.%Y")


def test_samples_have_the_structure_of_the_data_also_after_distillation(cli, loans_run):
    assert_resembles_loans(read_samples(cli(f"sample run={loans_run} n=2000 out=s.csv")))
    cli(f"distill run={loans_run} name=d pairs.n=500 describe=false {SHORT_TRAINING}")
    assert_resembles_loans(read_samples(cli("sample run=d n=2000 out=d.csv")))


def test_transport_inverts_and_score_tells_impossible_from_unreadable_rows(loans_run):
    flow = flowrun.load(loans_run)
    x = flow.sample(200, seed=0)
    latents = flow.transport(x, reverse=True)
    assert latents.shape == x.shape
    torch.testing.assert_close(flow.transport(latents), x, rtol=1e-3, atol=5, equal_nan=True)
    assert flow.log_prob(x).isfinite().all()

    rows = x[:1].repeat(3, 1)
    rows[0, flow.columns.index("total")] += 100
    rows[1, flow.columns.index("branch")] += 1
    rows[2, flow.columns.index("income")] = math.nan
    assert list(map(str, flow.log_prob(rows).tolist())) == ["-inf", "-inf", "nan"]


@pytest.mark.slow
@pytest.mark.parametrize("suffix", [".pt2", ".onnx"])
def test_an_exported_sampler_equals_transport(cli, loans_run, suffix):
    flow = flowrun.load(loans_run)
    noise = torch.randn(300, len(flow.columns))
    z, template = flow.source_transform.split_rows(noise)
    z = flow.transport_standardized(
        z, flow.create_solve_options(steps=1), flow.transform.expand_template(template)
    )
    actual = run_exported_model(cli(f"export run={loans_run} steps=1 rounded=true out=s{suffix}"), noise)
    expected = flow.transform.join_rows(z, template, quantize=True)
    assert torch.isclose(actual, expected, rtol=0, atol=2, equal_nan=True).all(1).float().mean() > 0.99


def test_where_conditions_earlier_and_later_columns(cli, loans_run):
    samples = read_samples(cli(f"sample run={loans_run} n=500 where=[branch=871663,bonus=0] out=s.csv"))
    assert set(zip(samples["branch"], samples["bonus"], strict=True)) == {(871663, 0)}
    assert (samples["tenure"] == "renter").mean() > 0.97
    frame = flowrun.load(loans_run).sample_frame(
        200, seed=0, where={"Mortgage": None, "branch": [102464, 871663]}
    )
    assert frame["mortgage"].is_null().all()
    assert 973657 not in frame["branch"]
    for where, fragment in {
        "tenure=rentr": "Did you mean 'renter'",
        "tenur=renter": "Did you mean 'tenure'",
        "income=5": "data.condition=[income]",
        "branch=5": "102464",
        "total=5": "computed",
        "tenure": "column=value",
    }.items():
        cli.assert_fails(f"sample run={loans_run} where=[{where}]", fragment)


@pytest.mark.parametrize("model", ["cnf field.width=8", "planar model.depth=4", "rf field.width=8"])
def test_state_probabilities_times_density_integrals_sum_to_one(cli, model):
    random = np.random.default_rng(0)
    a, b = random.multivariate_normal([0, 0], [[1, 0.5], [0.5, 1]], 300).T
    table = {
        "flag": a > random.normal(size=300),
        "a": np.where(random.random(300) < 0.3, np.nan, a),
        "b": np.where(random.random(300) < 0.4, 0, b),
    }
    train_on(cli, pd.DataFrame(table).to_csv(index=False), f"model={model} trainer.steps=1 describe=false")
    flow = flowrun.load("t")
    perturb_parameters(flow.flow, 0.05)
    step = 0.3
    line = torch.arange(-6 + step / 3, 6, step, dtype=torch.float64)
    a_states = [(line, step), (line.new_tensor([math.nan]), 1)]
    b_states = [(line, step), (line.new_zeros(1), 1)]
    total = 0
    for (a_values, a_weight), (b_values, b_weight) in itertools.product(a_states, b_states):
        rows = torch.cartesian_prod(line.new_tensor([0, 1]), a_values, b_values)
        total += float(flow.log_prob(rows).exp().sum()) * a_weight * b_weight
    assert total == pytest.approx(1, abs=0.002)


def test_a_table_of_only_discrete_columns_trains_scores_and_evaluates(cli):
    random = np.random.default_rng(0)
    answers = random.choice(["yes", "no"], 500)
    run = train_on(
        cli, pl.DataFrame({"answer": answers, "stars": (answers == "no") + random.integers(1, 3, 500)}), ""
    )
    flow = flowrun.load(run)
    probabilities = flow.log_prob(list(itertools.product([0, 1], [1, 2, 3]))).exp()
    assert probabilities.tolist() == pytest.approx([0, 0.25, 0.25, 0.25, 0.25, 0], abs=0.05)
    assert float(probabilities.sum()) == pytest.approx(1)
    assert read_json(run, "metrics.json")["nll"] == pytest.approx(math.log(4), abs=0.05)
    assert pl.read_csv(cli("sample run=t n=50 where=[stars=3] out=s.csv"))["answer"].mode().item() == "no"


def test_dates_and_missing_values_are_conditions(cli):
    days = pl.date_range(datetime.date(2024, 1, 1), datetime.date(2024, 10, 26), eager=True)
    kinds = pl.Series(["a", "b", None] * 100)
    x = np.arange(300) / 30 + 20 * kinds.is_null().to_numpy() + np.random.default_rng(0).normal(0, 0.3, 300)
    train_on(
        cli, pl.DataFrame({"day": days, "kind": kinds, "x": x}), f"data.condition=[day,kind] {NO_TRAINING}"
    )
    flow = flowrun.load("t")
    samples = flow.sample_frame(
        100, seed=0, given={"day": ["31 Jan 2024", "2024-06-29"], "kind": ["a", None]}
    )
    assert samples["day"][::100].to_list() == ["2024-01-31", "2024-06-29"]
    assert [samples["x"][:100].mean(), samples["x"][100:].mean()] == pytest.approx([1, 26], abs=0.5)
    with pytest.raises(flowrun.DataError, match="day=2030-01-01, far outside"):
        flow.sample(1, given={"day": "2030-01-01", "kind": "a"})


@pytest.mark.parametrize("backend", ["pandas", "polars"])
def test_sample_frame_has_the_types_of_the_input(cli, backend):
    loans = create_loans(100)[["tenure", "mortgage", "opened"]]
    hours = pd.to_timedelta(np.random.default_rng(0).integers(10**4, size=100), "h")
    frame = loans.assign(
        tenure=loans["tenure"].astype("category"), seen=pd.Timestamp("2020", tz="Asia/Tokyo") + hours
    )
    if backend == "polars":
        frame = pl.from_pandas(frame).with_columns(
            pl.col("opened").dt.date(), pl.col("mortgage").cast(pl.Int64)
        )
    samples = flowrun.train(frame, model="rf", describe=False, overrides={"trainer.steps": 1}).sample_frame(
        100
    )
    for name in ("mortgage", "opened", "seen"):
        assert samples[name].dtype == frame[name].dtype
    assert np.isfinite(samples["mortgage"].to_numpy()).mean() == pytest.approx(0.65, abs=0.25)


def test_a_large_table_encodes_each_batch_as_a_small_one_does_ahead(tmp_path, monkeypatch):
    table = load_table(tmp_path / "t.csv", create_loans().to_csv(index=False))
    transform = fit_table_transform(table, Normal(), dry_run=True)
    expected_z, expected_cond = transform.standardize_data(table).get_batch("test", 50)
    for limit in ("MAX_ENCODED_ROWS", "MAX_ENCODED_VALUES"):
        monkeypatch.setattr(f"flowrun.data.tables.transform.{limit}", 100)
    encoded = transform.standardize_data(table)
    z, cond = encoded.get_batch("test", 50)
    assert not encoded.contexts
    assert torch.equal(cond, expected_cond)
    # They differ only in their dequantization noise.
    numbers = [transform.decode_numbers(points, cond) for points in (z, expected_z)]
    torch.testing.assert_close(*numbers, rtol=0, atol=1.1, equal_nan=True)
