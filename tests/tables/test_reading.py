"""A table reads the same however it was saved, or is rejected with the reason."""

import csv
import gzip
import io
import os
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st

from flowrun import DataError, UserError
from flowrun.data.tables.reader import TableReader
from tests.tables.support import create_normal_table, load_table

VALUES = np.round(np.random.default_rng(0).normal(size=(40, 3)) * [1, 50, 0.1], 4)
CLEAN = "größe,mass,c\n" + "".join(",".join(map(str, row)) + "\n" for row in VALUES)
HEADER, *ROWS = CLEAN.splitlines()


def add_column(name, create_cell):
    return "\n".join([f"{HEADER},{name}", *(f"{row},{create_cell(i)}" for i, row in enumerate(ROWS))])


VARIANTS = {
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "aligned with spaces": CLEAN.replace(",", "   "),
    "space after each comma": CLEAN.replace(",", ", "),
    "quoted": "\n".join('"' + line.replace(",", '","') + '"' for line in CLEAN.splitlines()),
    "windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "byte order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "unicode minus": CLEAN.replace("-", "\u2212"),
    "title": f"Survey, 2026\n\n{CLEAN}",
    "units row": "\n".join([HEADER, "m,kg,-", *ROWS]),
    "comments": f"# exported\n{CLEAN}# end\n",
    "empty rows": CLEAN.replace("\n", "\n,,\n\n"),
    "row numbers": "\n".join([f",{HEADER}", *(f"{i},{row}" for i, row in enumerate(ROWS))]),
    "identifiers": add_column("who", lambda i: f"p{i}"),
    "multi-line cells": add_column("n", lambda i: f'"a,\nb{i}"'),
    "carriage returns": CLEAN.replace("\n", "\r"),
    "total row": CLEAN + ",".join(map(str, VALUES.sum(0))),
    "mean row": CLEAN + ",".join(map(str, VALUES.mean(0).round(4))),
}


@pytest.fixture(autouse=True)
def temporary_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("variant", VARIANTS)
def test_every_variant_gives_the_same_rows(variant):
    table = load_table("t.csv", VARIANTS[variant])
    assert table.columns == ["größe", "mass", "c"]
    torch.testing.assert_close(table.splits, load_table("t.csv", CLEAN).splits, rtol=0, atol=0)


labels = st.text("abcXYZ äé€,;|\"'\t\n", max_size=8).map(lambda text: f"k{text}k")
numbers = st.integers(-(10**7), 10**7).map(lambda count: (count + 0.5) / 10)


@settings(max_examples=150)
@given(
    data=st.data(),
    is_label=st.lists(st.booleans(), min_size=1, max_size=4)
    .map(lambda flags: [*flags, False])
    .flatmap(st.permutations),
    separator=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    line_end=st.sampled_from(["\n", "\r\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    decimal_mark=st.sampled_from(".,"),
    title=st.sampled_from(["", "Exported data\n", "# comment\n\n"]),
    suffix=st.sampled_from([".csv", ".txt", ".csv.gz"]),
)
def test_random_tables_in_random_dialects_read_back_the_same_cells(
    data, is_label, separator, quoting, line_end, encoding, decimal_mark, title, suffix
):
    cells = st.tuples(*(labels if flag else numbers for flag in is_label))
    rows = data.draw(st.lists(cells, min_size=3, max_size=12))
    names = [f"név {index}" for index in range(len(is_label))]
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, quoting=quoting, lineterminator=line_end)
    writer.writerow(names)
    for row in rows:
        writer.writerow(
            cell if isinstance(cell, str) else f"{cell:.2f}".replace(".", decimal_mark) for cell in row
        )
    content = (title + text.getvalue()).encode(encoding)
    path = Path(f"t{suffix}")
    path.write_bytes(gzip.compress(content) if suffix.endswith(".gz") else content)

    reader = TableReader.from_file(path)
    (chunk,) = reader.iter_chunks()
    assert reader.columns == names
    columns = [
        chunk.cells[name] if flag else reader.parse_numbers(chunk, name)
        for name, flag in zip(names, is_label, strict=True)
    ]
    assert list(zip(*columns, strict=True)) == rows


def test_the_splits_partition_the_rows():
    np.save("t.npy", VALUES)
    for table in (load_table("t.csv", CLEAN), load_table("t.npy")):
        sizes = {split: len(rows) for split, rows in table.splits.items()}
        assert sizes == {"train": 32, "validation": 4, "test": 4}
        assert sorted(torch.cat(list(table.splits.values())).tolist()) == sorted(VALUES.tolist())


@pytest.mark.parametrize(
    ("content", "options", "reason"),
    [
        ("", {}, "empty"),
        ("a,b\n", {}, "no data rows"),
        ("a,b\n1.5,2\n3,4\n", {}, "has 2 .*rows"),
        (f"{CLEAN}1,2x,3\n", {}, "line 42: '2x' in column 'mass'"),
        (f"{CLEAN}1,inf,3\n", {}, "not a finite number"),
        (f"{CLEAN}1,2,3,4\n", {}, "line 42 has more than 3 cells"),
        (f'{CLEAN}1,2,"3\n4,5,6\n', {}, "quote that opens on line 42"),
        (CLEAN.replace("mass", "c"), {}, "2 columns are named 'c'"),
        ("a;b\n" + "1,234;5\n" * 30, {}, "data.decimal"),
        ("who,2019,2020,2021\n" + "x,1,5,2\n" * 30, {}, "data.header"),
        ("country,2019,2020\n" + "x,1.5,5.2\n" * 30, {}, "data.header"),
        ("a,b\n" + "".join(f"x{i},y{i}\n" for i in range(30)), {}, "no column to model"),
        (b"PK\x03\x04\x00\x00\x00" * 20, {}, "Cannot read"),
        (b"a,b\n1,2\n\x81,3\n", {"encoding": "cp1252"}, "line 3 has the byte 0x81"),
        (CLEAN, {"encoding": "klingon"}, "klingon"),
        (CLEAN, {"grid": ["mass:1e-320"]}, "data.grid"),
        (CLEAN, {"grid": ["mass"]}, r"data.grid=\[column:step\]"),
        (add_column("n", lambda i: "x" * 200_000 * (i == 39)), {}, "limit"),
    ],
    ids=lambda value: str(value)[-25:],
)
def test_an_invalid_or_ambiguous_file_is_rejected(content, options, reason):
    with pytest.raises(UserError, match=reason):
        load_table("t.csv", content, **options)


@pytest.mark.parametrize("variant", ["windows", "utf-16", "multi-line cells", "empty rows"])
def test_the_chunk_size_changes_nothing(monkeypatch, variant):
    expected = load_table("t.csv", VARIANTS[variant]).compute_hash()
    monkeypatch.setattr("flowrun.data.tables.source.CHUNK_SIZE", 301)
    assert load_table("t.csv").compute_hash() == expected
    with pytest.raises(DataError, match="line 42: 'x'"):
        load_table("t.csv", f"{CLEAN}1,x,3\n")


def test_every_format_gives_the_same_rows():
    table = pl.DataFrame(VALUES, schema=["x0", "x1", "x2"], orient="row").with_columns(y=np.arange(40) % 3)
    expected = load_table("t.csv", table.write_csv(), categorical=["y"]).compute_hash()
    Path("t.csv.gz").write_bytes(gzip.compress(table.write_csv().encode()))
    table.with_columns(pl.col("y").cast(pl.String)).write_parquet("t.parquet")
    table.write_ndjson("t.jsonl")
    table.write_excel("t.xlsx", position="B3")
    table.to_pandas().set_axis(pd.Index(np.arange(40) ** 2)).to_parquet("pandas.parquet")
    np.savez("t.npz", x=VALUES, y=table["y"])
    for path in ("t.csv.gz", "t.parquet", "t.jsonl", "t.xlsx", "pandas.parquet"):
        assert load_table(path, categorical=["y"]).compute_hash() == expected, path
    assert load_table("t.npz").compute_hash() == expected


def test_a_workbook_with_several_sheets_requires_a_choice():
    with xlsxwriter.Workbook("t.xlsx") as workbook:
        create_normal_table(names="ab").write_excel(workbook, "first")
        create_normal_table(names="cd").write_excel(workbook, "second")
    with pytest.raises(DataError, match=r"first, second.*data.sheet="):
        load_table("t.xlsx")
    assert load_table("t.xlsx", sheet="second").columns == ["c", "d"]


def test_every_array_of_an_archive_is_used_or_named():
    np.savez("t.npz", theta=VALUES[:, :2], x=VALUES[:, 2:], settings=np.ones(3))
    table = load_table("t.npz")
    assert table.columns == ["theta0", "theta1", "x0"]
    assert "settings of shape (3,)" in table.list_warnings()[0]


class DirectoryCreator:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


@pytest.mark.parametrize(("path", "save"), [("t.npy", np.save), ("t.npz", np.savez)])
def test_an_array_of_objects_is_not_unpickled(path, save):
    save(path, np.array([DirectoryCreator()]))
    with pytest.raises(DataError, match="Cannot read"):
        load_table(path)
    assert not Path("unpickled").exists()


@pytest.mark.parametrize(
    ("cells", "options", "categories"),
    [
        (["b", " a ", "NA", ""], {}, ["a", "b"]),
        (["+", "-", "None"], {}, ["+", "-", "None"]),
        (["Café", "CAFE\u0301.", "Café", "tea"], {}, ["Café", "tea"]),
        (["Tea", "tea"], {"categorical": ["kind"]}, ["Tea", "tea"]),
        (["AA", "Aa", "aa"], {}, ["AA", "Aa", "aa"]),
        (["NA", "EU", "?"], {"missing": ["?"]}, ["EU", "NA"]),
        (["10", "9", "9.0"], {"categorical": ["kind"]}, ["9", "10"]),
        (["in €", "in £"], {}, ["in £", "in €"]),
        (['12" pipe', "valve"], {}, ['12" pipe', "valve"]),
    ],
)
def test_categories(cells, options, categories):
    table = load_table("t.csv", add_column("kind", lambda i: cells[i % len(cells)]), **options)
    assert table.schema.columns[-1].categories == categories


def test_a_first_cell_that_starts_with_a_hash_is_data():
    table = load_table("t.csv", create_normal_table(tag=["#red", "#blue", "green"] * 20).write_csv())
    assert len(table.row_indices) == 60


@pytest.mark.parametrize("label", ["Total", "Average", "Grand total", "Summe"])
def test_a_labeled_summary_row_is_excluded_and_named(label):
    content = create_normal_table(region=["north", "south"] * 30).write_csv() + f"{label},123.4,0.02\n"
    table = load_table("t.csv", content, min_category_count=1)
    assert table.schema.columns[0].categories == ["north", "south"]
    assert table.list_warnings() == ["Excluded rows of totals or averages: 1 (line 62)"]


def test_every_skipped_line_is_counted():
    content = f"Title\n{HEADER}\n# first part\n" + "\n".join(
        [*ROWS[:20], "", HEADER, *ROWS[20:], "Source: survey"]
    )
    assert load_table("t.csv", content).list_warnings() == [
        "Skipped lines: 1 above the table, 1 with a comment, 1 empty, 1 repeating the header, 1 with a note"
    ]


def test_each_inference_can_be_overridden():
    table = load_table(
        "t.csv",
        VARIANTS["row numbers"] + "\n40,-999,1,2",
        columns=["column 1", "größe", "mass", "c"],
        exclude=["C"],
        missing=["-999"],
        grid=["größe:0", "mass:5"],
        bounds=["mass:-500:inf"],
        warp=["mass"],
    )
    columns = table.schema.columns
    assert table.columns == ["column 1", "größe", "mass"]
    assert table.missing_counts == {"größe": 1}
    assert [(column.step, bool(column.warp)) for column in columns] == [(1, False), (0, False), (5, True)]
    assert columns[2].low == -500


def test_many_rows_bound_the_samples_unless_there_are_conditions():
    rows = np.random.default_rng(0).normal(size=(5000, 2))
    np.save("t.npy", rows)
    column = load_table("t.npy").schema.columns[0]
    assert (column.low, column.high) == (rows[:, 0].min(), rows[:, 0].max())
    assert load_table("t.npy", condition=["x1"]).schema.columns[0].high == np.inf
