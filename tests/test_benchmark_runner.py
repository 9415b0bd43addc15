"""The runner of `make bench`, on parts that measure nothing."""

import os

import pytest

from tests.benchmarks.page import MISSING_TEXT, fill_page, merge_tables
from tests.benchmarks.runner import Part, ResultStore, run_parts

PRINT_ROW = "from tests.benchmarks.output import print_table; print_table('Title', ['a', 'b'], [['{}', 'x']])"


def test_second_run_repeats_only_the_failed_part(tmp_path, monkeypatch, request):
    monkeypatch.chdir(request.config.rootpath)
    store = ResultStore(tmp_path)
    cores = sorted(os.sched_getaffinity(0))[:2]
    parts = [Part("first", ["-c", "raise SystemExit(1)"]), Part("second", ["-c", PRINT_ROW.format("kept")])]
    assert run_parts(parts, store, cores) == ["first"]

    parts = [part._replace(arguments=["-c", PRINT_ROW.format("new")]) for part in parts]
    assert run_parts(parts, store, cores) == []
    tables = merge_tables([store.read_result(part.name).output for part in parts])
    assert tables == {"Title": "| a | b |\n| --- | --- |\n| new | x |\n| kept | x |\n"}


def test_store_with_results_belongs_to_one_machine(tmp_path):
    store = ResultStore(tmp_path)
    assert store.claim_for_machine("first")
    run_parts([Part("part", ["-c", ""], uses_all_cores=True)], store, [0])
    assert store.claim_for_machine("first")
    assert not store.claim_for_machine("second")


def test_page_keeps_its_prose_and_no_earlier_figures():
    page = "Prose\n<!-- A -->\nold\n<!-- end -->\nMore\n<!-- B -->\nold\n<!-- end -->\n"
    expected = (
        f"Prose\n<!-- A -->\n\nnew\n\n<!-- end -->\nMore\n<!-- B -->\n\n{MISSING_TEXT}\n\n<!-- end -->\n"
    )
    assert fill_page(page, {"A": "new"}) == expected
    with pytest.raises(ValueError, match="no block for"):
        fill_page(page, {"C": "new"})
