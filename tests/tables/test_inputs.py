"""A trained run reads later inputs as it read its training file, and loses none of their rows or cells."""

import math
import shlex
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch

import flowrun
from tests.tables.support import NO_TRAINING, create_normal_table, read_text_table, train_on


def score_text(cli, text, out="o.csv"):
    Path("in.csv").write_text(text, "utf-8")
    return cli(f"score run=t input=in.csv out={out}")


def test_score_writes_one_row_for_each_input_row(cli):
    train_on(cli, create_normal_table(names="a"))
    assert read_text_table(score_text(cli, "a\n1\n\n2\n"))["a"].to_list() == ["1", None, "2"]
    assert "1 of 3 rows" in cli.stderr
    assert read_text_table(score_text(cli, "tag,a\n#1,1\n#2,2\nx,3\n"))["tag"].to_list() == ["#1", "#2", "x"]
    assert len(read_text_table(score_text(cli, "a,b\n1,1\n# note\n2,2\n"))) == 2
    assert "Skipped lines: 1 with a comment" in cli.stderr


def test_a_row_of_totals_is_neither_scored_nor_a_condition(cli):
    train_on(cli, create_normal_table(), f"data.condition=[a] {NO_TRAINING}")
    scores = pl.read_csv(score_text(cli, "item,a,b\nx,1,1\ny,-1,1\nTotal,0,2\n"))["log_prob"]
    assert scores.is_null().to_list() == [False, False, True]
    assert pl.read_csv(cli("sample run=t given=in.csv n=1 out=s.csv"))["a"].to_list() == [1, -1]
    assert "1 with totals" in cli.stderr


def test_score_passes_cells_through_unchanged(cli):
    train_on(cli, create_normal_table())
    text = "id, count, a, b\n123456789012345678, 226802, 1, 0.50\n007, 3, 2, 1e-1\n"
    expected = [("123456789012345678", "226802", "1", "0.50"), ("007", "3", "2", "1e-1")]
    assert read_text_table(score_text(cli, text)).drop("log_prob").rows() == expected
    assert pl.read_parquet(score_text(cli, text, "o.parquet"))["id"].to_list() == [
        "123456789012345678",
        "007",
    ]


def test_inputs_inherit_the_number_format(cli):
    random = np.random.default_rng(0)
    rows = [f"{random.integers(20, 90)}.{random.integers(100, 999)};{random.normal():.4f}" for _ in range(60)]
    text = "\n".join(["umsatz;rate", *(row[:7] + row[7:].replace(".", ",") for row in rows)])
    train_on(cli, text, f"data.condition=[umsatz] {NO_TRAINING}")
    Path("given.csv").write_text("umsatz\n45.000\n")
    assert pl.read_csv(cli("sample run=t given=given.csv n=1 out=s.csv"))["umsatz"].to_list() == [45_000]


def test_an_impossible_value_does_not_score_as_a_possible_one(cli):
    train_on(cli, create_normal_table(names="a", voltage=[230] * 60))
    scores = pl.read_csv(score_text(cli, "voltage,a\n230,1\n99999,1\n,1\n230,1e39\n"))["log_prob"].to_list()
    assert math.isfinite(scores[0])
    assert scores[1:] == [-math.inf, None, -math.inf]


def test_one_column_cannot_supply_two(cli):
    train_on(cli, create_normal_table(names="tT"))
    Path("in.csv").write_text("t,u\n1,2\n")
    cli.assert_fails("score run=t input=in.csv", "no column 'T'")


@pytest.mark.parametrize("backend", ["pandas", "polars"])
def test_files_and_data_frames_match_columns_alike(cli, backend):
    train_on(cli, create_normal_table().with_columns(b=pl.col("b") + 100))
    table = pl.DataFrame({"B": [100.0], " A ": [0.5]})
    expected = flowrun.load("t").log_prob([[0.5, 100]]).item()
    frame = table.to_pandas() if backend == "pandas" else table
    assert flowrun.load("t").log_prob(frame).item() == pytest.approx(expected)
    assert pl.read_csv(score_text(cli, table.write_csv()))["log_prob"].item() == pytest.approx(expected)
    with pytest.raises(flowrun.DataError, match="no column 'a'"):
        flowrun.load("t").log_prob(table.rename({" A ": "c"}))


def test_edit_leaves_an_unsolvable_row_unchanged_and_counts_it(cli):
    train_on(cli, create_normal_table())
    Path("in.csv").write_text("a,b\n0.25,\n3,3\n")
    edited = pl.read_csv(cli("edit run=t input=in.csv strength=0.5 out=o.csv"))
    assert edited.row(0) == (0.25, None)
    assert edited.row(1) != (3, 3)
    assert "1 of 2 rows" in cli.stderr


def test_a_condition_far_outside_its_training_range_requires_extrapolate(cli):
    train_on(cli, create_normal_table(c=np.linspace(0.1, 0.9, 60)), f"data.condition=[c] {NO_TRAINING}")
    Path("given.csv").write_text("c\n0.5\n1.3\n")
    cli.assert_fails("sample run=t given=given.csv", "c=1.3", "0.1 to 0.9", "extrapolate=true")
    assert len(pl.read_csv(cli("sample run=t given=given.csv n=2 extrapolate=true out=s.csv"))) == 4
    assert flowrun.load("t").log_prob([[0.5, 0, 0], [1.3, 0, 0]]).isnan().tolist() == [False, True]


def test_seeded_samples_do_not_depend_on_the_batch_size(cli):
    train_on(cli, pl.DataFrame(np.random.default_rng(0).normal(size=(200, 70))))
    flow = flowrun.load("t")
    expected = flow.sample(300, seed=1, steps=2)
    flow.batch_size = 64
    torch.testing.assert_close(flow.sample(300, seed=1, steps=2), expected, rtol=0, atol=1e-5)


def test_names_that_need_quoting_or_escaping(cli):
    train_on(
        cli,
        create_normal_table(names=["=note", "'=note", "men's"]),
        shlex.quote("data.exclude=[men's]") + f" {NO_TRAINING}",
    )
    assert pl.read_csv(cli("sample run=t n=1 out=s.csv")).columns == ["''=note", "'=note"]
