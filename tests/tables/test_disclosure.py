"""Neither a run nor its outputs reproduce individual records."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest

import flowrun
from tests.tables.support import NO_TRAINING, create_normal_table, load_table, train_on

RANDOM = np.random.default_rng(0)
IDENTIFIERS = {
    "contact": [f"user{index % 60}@example.org" for index in range(600)],
    "account": RANDOM.integers(10**9, 10**10, 600),
    "reference": [f"+1 555 01{index % 30:02} {index % 30:04}" for index in range(600)],
    "token": [f"{index % 40 * 7919:032x}" for index in range(600)],
    "remark": [f"remark number {index}" for index in range(600)],
    "patient_id": np.arange(600) % 50 * 13,
    "Last Name": [f"name{index % 10}" for index in range(600)],
}


@pytest.mark.parametrize("name", IDENTIFIERS)
def test_identifiers_are_excluded(tmp_path, name):
    table = load_table(tmp_path / "t.csv", create_normal_table(600, **{name: IDENTIFIERS[name]}).write_csv())
    assert table.columns == ["a", "b"]
    assert "identifiers" in table.excluded[name]


def test_large_measurements_are_not_identifiers(tmp_path):
    revenues = np.random.default_rng(0).lognormal(20, 2, 600).round().astype(int)
    assert (
        "revenue"
        in load_table(tmp_path / "t.csv", create_normal_table(600, revenue=revenues).write_csv()).columns
    )


@pytest.mark.parametrize("options", ["", "data.categorical=[remark]"])
def test_a_rare_value_is_never_stored_logged_or_sampled(cli, options):
    remarks = [f"secret {index}" if index < 40 else ["fine", "late"][index % 2] for index in range(200)]
    run = train_on(cli, create_normal_table(200, remark=remarks), f"{options} {NO_TRAINING}")
    assert "secret" not in cli.stderr
    samples = pl.read_csv(cli("sample run=t n=500 out=s.csv"))
    assert set(samples["remark"]) == {"fine", "late", "(other)"}
    assert not any(b"secret" in path.read_bytes() for path in run.rglob("*") if path.is_file())


def test_samples_do_not_accumulate_on_an_extreme_record(cli):
    values = np.random.default_rng(0).uniform(3, 17, 300)
    train_on(cli, pl.DataFrame({"x": values}))
    assert f"{values.max():.6g}" not in cli.stderr
    flow = flowrun.load("t")
    outside = flow.transform.decode(flow.source.sample(20_000))
    samples = flow.transform.quantize(outside)
    assert (outside > values.max()).sum() > 10
    assert values.min() < samples.min() <= samples.max() < values.max()
    assert len(samples.unique()) == len(outside.unique())


def test_a_kernel_flow_does_not_write_its_training_rows(cli):
    table = create_normal_table(300, "abcd")
    train_on(cli, table, "model=kernel model.pairs=2000 model.neighbours=3 describe=false")
    for command in (
        "sample run=t n=50 out=s.csv",
        "distill run=t name=d pairs.n=50",
        "reflow run=t name=d pairs.n=50",
    ):
        cli.assert_fails(command, "copies of training rows", "allow_copies=true")
    assert not Path("s.csv").exists()
    assert not list(Path("outputs").glob("d/pairs/*"))
    samples = pl.read_csv(cli("sample run=t n=50 out=s.csv allow_copies=true")).to_numpy()
    assert np.median(np.abs(samples[:, None] - table.to_numpy()).max(2).min(1)) < 1e-3
