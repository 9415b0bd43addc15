"""The content of the comparison page, and the requests that `report` rejects."""

import html
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.report.conftest import MARKUP_NAME, MARKUP_TEXT, write_run
from tests.support import read_json


def read_section(page_path, section_id):
    page = page_path.read_text(encoding="utf-8")
    return re.search(rf'<section id="{section_id}">(.*?)</section>', page, re.DOTALL)[1]


def find_labels(markup):
    return [html.unescape(label) for label in re.findall(r'class="name">(.*?)<', markup)]


@pytest.fixture
def run_tree(cli):
    """The chain a, b, c; d, another child of a; and the unrelated e."""
    for name, parent, kl in zip("abcde", (None, "a", "b", "a", None), (5, 4, 3, 2, 1), strict=True):
        write_run(name, parent, loss_name=None, kl=kl)


@pytest.mark.parametrize(
    ("options", "expected"),
    [("runs=b", "abc"), ("runs=[e,c,outputs/c] chains=false", "ec"), ("where=kl<3", "ade")],
)
def test_report_includes_ancestors_and_descendants_of_selected_runs(cli, run_tree, options, expected):
    assert sorted(find_labels(read_section(cli(f"report {options}"), "runs"))) == sorted(expected)


def test_runs_with_same_name_keep_separate_chains(cli, run_tree):
    write_run("a", loss_name=None, output_dir="other")
    write_run("f", "a", loss_name=None, output_dir="other")
    labels = find_labels(read_section(cli("report runs=[d,other/a]"), "runs"))
    assert [label[-7:] for label in labels] == ["other/a", "f", "tputs/a", "d"]


def test_report_compares_runs_without_importing_torch(cli):
    write_run("a", kl=0.25, kl_error=0.01)
    write_run("b", width=32)
    evaluation_directory = write_run("c", loss_name="nll") / "eval"
    evaluation_directory.mkdir()
    evaluation = {"fid": 12.5, "checkpoint": "best", "weights": "old"}
    (evaluation_directory / "best-n9.json").write_text(json.dumps(evaluation))
    code = (
        "import sys; from flowrun.cli.main import main; sys.exit(main(['report']) or 'torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)

    page_path = Path("outputs/report.html")
    charts = read_section(page_path, "curves").split("</figure>")[:-1]
    assert [find_labels(chart) for chart in charts] == [["mse", "a", "b"], ["nll", "c"]]
    option_cells = re.findall(r'(?:row|value|differs)">(.*?)<', read_section(page_path, "options"))
    assert option_cells == ["field.width", "64", "32", "64"]
    assert "0.25 <small>± 0.01" in read_section(page_path, "metrics")
    assert "kl</button><br><small>nats" in read_section(page_path, "metrics")
    assert "best-n9, of earlier weights" in read_section(page_path, "evaluations")
    assert "12.5" in read_section(page_path, "evaluations")
    assert read_section(page_path, "plots").count("data:image/png;base64,") == 3
    links = re.findall(r'(?:src|href)="(?!data:)(.+?)"', page_path.read_text("utf-8"))
    assert {link[0] for link in links} == {"#"}


def test_report_escapes_markup(cli, markup_run):
    write_run("plain", loss_name=None)
    page_path = cli("report")
    assert find_labels(read_section(page_path, "curves")) == [MARKUP_TEXT, MARKUP_NAME]
    assert not re.search(r"<img src=x|<script>alert|<!--", page_path.read_text(encoding="utf-8"))


def test_report_marks_corrupt_and_interrupted_runs(cli):
    corrupt_contents = {
        "run.json": "{",
        "config.yaml": "model: [}",
        "metrics.json": "[1]",
        "metrics.jsonl": '{"step": 1, "mse": 2}\n{"step": 2, "mse": NaN}\n[]\n{"step": 3, "ms',
        "plots/samples.png": "not an image",
    }
    for index, (file_name, content) in enumerate(corrupt_contents.items()):
        (write_run(f"r{index}", loss_name=None) / file_name).write_text(content)
    write_run("orphan", "deleted", loss_name=None, kl="text", nll=float("nan"))
    write_run("cycle", "cycle", loss_name=None)
    format_1_manifest = {"format": 1, "status": "running", "parent": None}
    (write_run("killed", loss_name=None) / "run.json").write_text(json.dumps(format_1_manifest))
    page_path = cli("report")
    run_table = read_section(page_path, "runs")
    assert len(find_labels(run_table)) == 8
    assert ">interrupted<" in run_table
    assert re.findall(r"Cannot read (?:part of )?(.*?)<", run_table) == list(corrupt_contents)
    assert find_labels(read_section(page_path, "curves")) == ["mse", "r3"]  # its intact row is plotted


def test_report_lists_runs_with_any_corrupt_file(cli):
    file_names = ("run.json", "config.yaml", "metrics.json", "metrics.jsonl", "eval/a.json", "plots/a.png")
    contents = (b"null", b'{"\xff": 1}', b"[" * 2000, None)  # None replaces the file by a directory
    run_count = 0
    for file_name in file_names:
        for content in contents:
            path = write_run(f"r{run_count}", loss_name=None) / file_name
            path.parent.mkdir(exist_ok=True)
            path.unlink(missing_ok=True)
            if content is None:
                path.mkdir()
            else:
                path.write_bytes(content)
            run_count += 1
    write_run("child", "r0", loss_name=None)
    assert len(find_labels(read_section(cli("report"), "runs"))) == run_count + 1


def test_report_lists_runs_with_invalid_field_values(cli):
    for index, parent in enumerate(("a\0b", "a" * 5000, "\ud800", "link_loop")):
        path = write_run(f"r{index}", loss_name=None)
        (path / "run.json").write_text(json.dumps(read_json(path) | {"parent": parent}))
    Path("outputs/link_loop").symlink_to("link_loop")
    (write_run("large_option", loss_name=None) / "config.yaml").write_text(f"model: {{a: 0x{'f' * 5000}}}")
    path = write_run("shadowed", loss_name=None)
    (path / "metrics.json").write_text(json.dumps({"parent": 1, "step": [], "kl": 10**400}))
    path = write_run("newer", loss_name=None)
    (path / "run.json").write_text(json.dumps(read_json(path) | {"format": 99}))
    assert len(find_labels(read_section(cli("report"), "runs"))) == 7


@pytest.mark.parametrize("out", ["notes.html", "outputs/report.html"])
def test_report_replaces_user_file_only_with_overwrite(cli, out):
    write_run("a", loss_name=None)
    command = "report" if out == "outputs/report.html" else f"report out={out}"
    Path(out).write_text("<p>Notes</p>")
    cli.assert_fails(command, f"out={out}", "flowrun did not write", "overwrite=true")
    assert Path(out).read_text() == "<p>Notes</p>"
    assert find_labels(read_section(cli(f"{command} overwrite=true"), "runs")) == ["a"]


def test_report_replaces_earlier_report_without_provenance_record(cli, monkeypatch, tmp_path):
    write_run("a", loss_name=None)
    assert "<img" in cli("report out=page.html").read_text(encoding="utf-8")
    monkeypatch.setenv("FLOWRUN_CACHE", str(tmp_path / "empty_cache"))
    assert "<img" not in cli("report out=page.html pictures=false").read_text(encoding="utf-8")


def test_report_rejects_invalid_options_and_oversized_pages(cli, run_tree, monkeypatch):
    cli.assert_fails("report out=outputs/a/run.json overwrite=true", ".html")
    cli.assert_fails("report output_dir=empty", "no runs under empty")
    cli.assert_fails("report runs=[a,ee]", "'ee'", "Did you mean 'e'")
    cli.assert_fails("report where=kl>9", "No run matches kl>9")
    with open("outputs/e/plots/large.png", "wb") as file:
        file.truncate(101 * 10**6)
    cli.assert_fails("report", "100 MB", "pictures=false")
    monkeypatch.setattr("flowrun.cli.commands.report.MAX_RUNS", 3)
    cli.assert_fails("report runs=a", "up to 3 runs", "chains=false")
    assert not Path("outputs/report.html").exists()
