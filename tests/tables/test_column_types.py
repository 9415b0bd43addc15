"""Inference of each column type, and the round trip of its values through states and numbers."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from flowrun import DataError
from flowrun.data.tables.calendar import compute_month, compute_month_start
from flowrun.data.tables.columns import CategoricalColumn, ContinuousColumn, CyclicColumn, DiscreteColumn
from flowrun.data.tables.grids import has_sharp_edge
from flowrun.data.tables.layout import RowCodec
from flowrun.data.tables.rows import convert_rows_to_table
from tests.tables.support import create_normal_table, load_table

ROW_COUNT = 600
RANDOM = np.random.default_rng(0)
TIMES = pd.Timestamp("2021-01-01") + pd.to_timedelta(RANDOM.integers(0, 10**8, ROW_COUNT), "s")


@pytest.fixture(autouse=True)
def temporary_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def load_columns(options=None, **columns):
    return load_table("t.csv", create_normal_table(ROW_COUNT, "z", **columns).write_csv(), **(options or {}))


def assert_round_trip(table):
    """Assert that splitting, joining and writing the rows of `table` reproduces the cells of its file."""
    codec = RowCodec(table.schema.columns, is_float64=True)
    rows = torch.cat(list(table.splits.values()))[np.argsort(table.row_indices)]
    parts = codec.split_parts(rows)
    assert parts.is_possible.all()
    restored = codec.join_parts(parts.template, parts.numbers, quantize=True)
    actual = pl.read_csv(
        convert_rows_to_table(restored, codec.columns, ".csv").write_csv().encode(), infer_schema=False
    )
    assert actual.drop("z").equals(pl.read_csv("t.csv", infer_schema=False).drop("z"))
    assert load_table("t.csv", stored_schema=table.schema).compute_hash() == table.compute_hash()


@pytest.mark.parametrize(
    ("values", "expected_type", "expected_masses"),
    [
        (RANDOM.integers(2, size=ROW_COUNT), DiscreteColumn, [0, 1]),
        (np.arange(ROW_COUNT) // 598, DiscreteColumn, [0, 1]),
        (RANDOM.choice([102464, 871663, 973657], ROW_COUNT), DiscreteColumn, [102464, 871663, 973657]),
        (RANDOM.choice([0.5, 1.5, 4.25], ROW_COUNT), DiscreteColumn, [0.5, 1.5, 4.25]),
        (
            RANDOM.exponential(size=ROW_COUNT).round(3) * (RANDOM.random(ROW_COUNT) < 0.2),
            ContinuousColumn,
            [0],
        ),
        (RANDOM.normal(size=ROW_COUNT).clip(-1, 1.5), ContinuousColumn, [-1, 1.5]),
        (RANDOM.normal(50, 12, ROW_COUNT).astype(int), ContinuousColumn, []),
        (
            np.where(np.arange(ROW_COUNT) % 9, RANDOM.normal(50, 12, ROW_COUNT).astype(int), 999),
            ContinuousColumn,
            [999],
        ),
    ],
)
def test_point_masses_are_detected(values, expected_type, expected_masses):
    table = load_columns(x=values)
    column = table.schema.columns[0]
    assert (type(column), column.point_masses) == (expected_type, expected_masses)
    assert_round_trip(table)


@pytest.mark.parametrize("spelling", [None, "NA", "?"])
def test_every_row_is_kept_with_its_missing_values(spelling):
    numbers = [str(index % 97 * 3) if index % 4 == 0 else spelling for index in range(ROW_COUNT)]
    table = load_columns(x=numbers, kind=["None", "b", spelling] * 200)
    assert table.missing_counts == {"x": 450, "kind": 200}
    assert table.schema.columns[1].categories == ["None", "b"]
    assert_round_trip(table)


def test_codes_keep_their_spelling_and_rare_ones_are_pooled():
    table = load_columns(
        zip=["01234", "90210", "00501"] * 200, district=[f"D{i % 120}" for i in range(ROW_COUNT)]
    )
    assert [len(column.categories) for column in table.schema.columns[:2]] == [3, 120]
    assert_round_trip(table)
    vendor = load_columns(vendor=[718_293, *[102_464, 871_663] * 299, 533_871]).schema.columns[0]
    assert isinstance(vendor, CategoricalColumn)
    assert vendor.categories == ["102464", "871663", "(other)"]


def test_a_rare_or_personal_number_is_no_point_mass():
    table = load_columns(fee=[123_456.78, *[10.5] * 599], customer=np.arange(ROW_COUNT) % 60 * 1013)
    assert [column.point_masses for column in table.schema.columns[:2]] == [[10.5], []]


def test_options_select_columns_by_glob_patterns():
    flags = RANDOM.integers(2, size=ROW_COUNT)
    options = {"condition": ["X?"], "exclude": ["*_old"], "discrete": [], "grid": ["fl*:1"]}
    table = load_columns(options, x1=flags, x2=flags, a_old=flags, flag=flags, **{"x*": flags + 0.5})
    assert [(c.name, c.is_condition, c.point_masses) for c in table.schema.columns[:4]] == [
        ("x1", True, []),
        ("x2", True, []),
        ("flag", False, []),
        ("x*", True, []),
    ]
    assert load_table("t.csv", columns=["x*", "z"]).columns == ["x*", "z"]
    with pytest.raises(DataError, match=r"no column that matches 'y\*'"):
        load_table("t.csv", condition=["y*"])


@pytest.mark.parametrize(
    "pattern",
    [
        "%Y-%m-%d",
        "%Y%m%d",
        "%Y%m",
        "%d.%m.%Y",
        "%-m/%-d/%Y",
        "%d/%m/%y",
        "%d %b %Y",
        "%B %-d, %Y",
        "%b %Y",
        "%Y-%m-01",
        "%Y-%m-%d %H:%M",
        "%Y-%m-%dT%H:%M:%SZ",
        "%Y-%m-%dT%H:%M:%S.250+05:30",
        "%m/%d/%Y %-I:%M:%S %p",
        "%H:%M",
    ],
)
def test_dates_are_written_back_in_their_own_format(pattern):
    cells = pl.Series(TIMES.to_numpy()).dt.strftime(pattern).scatter(7, None)
    table = load_columns(day=cells)
    assert table.schema.columns[0].date_format is not None
    assert_round_trip(table)


def test_ambiguous_or_invalid_dates_are_named():
    cells = [f"{1 + index % 12:02}/{1 + index // 50:02}/{1990 + index % 31}" for index in range(ROW_COUNT)]
    assert "data.day_first" in load_columns(day=cells).excluded["day"]
    assert load_table("t.csv", day_first=True).schema.columns[0].date_format.pattern == "%d/%m/%Y"
    assert "'31/02/2020'" in load_columns(day=[*cells[1:], "31/02/2020"]).excluded["day"]


@given(st.dates(datetime.date(1600, 1, 1)))
def test_the_calendar_agrees_with_python(date):
    days = torch.tensor(float((date - datetime.date(1970, 1, 1)).days), dtype=torch.float64)
    assert compute_month(days) == 12 * date.year + date.month - 1
    assert compute_month_start(compute_month(days)) == days - date.day + 1


def test_weekdays_are_states_and_a_later_date_is_a_delay():
    orders = pd.bdate_range("2020-01-01", periods=500)[RANDOM.integers(500, size=ROW_COUNT)]
    deliveries = orders + pd.to_timedelta(RANDOM.integers(1, 6, ROW_COUNT), "D")
    table = load_columns(delivery=list(deliveries.strftime("%F")), order=list(orders.strftime("%F")))
    delivery, order, _ = table.schema.columns
    assert isinstance(order, CyclicColumn)
    assert (delivery.formula.sources, delivery.point_masses) == (["order"], [1, 2, 3, 4, 5])
    assert_round_trip(table)


@given(
    st.lists(st.sampled_from([1, 60, 0.19, 2.5, 1 / 3]), min_size=1, max_size=3),
    st.sampled_from([0, 32, -7.5]),
    st.sampled_from([2, 12]),
)
def test_a_linear_function_of_other_columns_is_computed(tmp_path_factory, coefficients, offset, digit_count):
    sources = np.random.default_rng(0).gamma(3, 20, (200, 4)).round(2)
    total = (sources[:, : len(coefficients)] @ coefficients + offset).round(digit_count)
    frame = pl.DataFrame(sources, schema=list("abcd")).with_columns(total=total)
    table = load_table(tmp_path_factory.mktemp("formula") / "t.csv", frame.write_csv())
    codec = RowCodec(table.schema.columns, is_float64=True)
    assert len(codec.numeric_indices) == 4
    parts = codec.split_parts(table.splits["train"])
    rows = codec.join_parts(parts.template, parts.numbers.flip(0) * 0.9, quantize=True).numpy()
    expected = rows[:, : len(coefficients)] @ coefficients + offset
    np.testing.assert_allclose(rows[:, 4], expected, rtol=0, atol=0.0051 * max(1, *coefficients))


def test_neither_a_close_correlation_nor_a_flag_is_computed():
    a = RANDOM.normal(size=ROW_COUNT)
    flags = np.eye(3, dtype=int)[RANDOM.integers(3, size=ROW_COUNT)]
    table = load_columns(
        a=a, b=a + 0.001 * RANDOM.normal(size=ROW_COUNT), **dict(zip("uvw", flags.T, strict=True))
    )
    assert not any(column.formula for column in table.schema.columns)


def test_bounds_require_evidence():
    random = np.random.default_rng(0)
    assert np.mean([has_sharp_edge(np.sort(random.normal(size=100))) for _ in range(500)]) < 0.01
    assert np.mean([has_sharp_edge(np.sort(random.random(1000))) for _ in range(100)]) > 0.9
