"""No command replaces or deletes a file that flowrun did not write."""

import os
import shutil
from pathlib import Path

import pytest

from tests.support import SHORT_TRAINING, hash_files
from tests.tables.support import NO_TRAINING, create_normal_table, train_on

COMMANDS = {
    "sample run=cnf n=2": "csv",
    "score run=cnf input=in.csv": "csv",
    "transport run=cnf input=in.csv": "csv",
    "edit run=cnf input=in.csv": "csv",
    "runs": "json",
    "export run=c": "pt2",
}


@pytest.mark.parametrize("command", COMMANDS)
def test_out_does_not_replace_a_users_file(cli_with_runs, command):
    Path("in.csv").write_text("x0,x1\n0.5,0.5\n")
    path = Path(f"mine.{COMMANDS[command]}")
    path.write_text("mine")
    cli_with_runs.assert_fails(f"{command} out={path}", "flowrun did not write", "overwrite=true")
    assert path.read_text() == "mine"


def test_out_replaces_only_an_unchanged_earlier_output(cli_with_runs):
    cli = cli_with_runs
    cli("sample run=cnf n=2 out=s.csv")
    path = cli("sample run=cnf n=3 out=s.csv")
    assert len(path.read_text().splitlines()) == 4
    path.write_text(path.read_text() + "1,2\n")
    cli.assert_fails("sample run=cnf out=s.csv", "flowrun did not write")
    path.chmod(0o600)
    cli("sample run=cnf n=1 out=s.csv overwrite=true")
    assert path.stat().st_mode & 0o777 == 0o600
    path.chmod(0o400)
    cli.assert_fails("sample run=cnf out=s.csv overwrite=true", "read-only")


def test_out_does_not_replace_training_data_after_the_project_has_moved(cli_with_runs, monkeypatch):
    cli = cli_with_runs
    cli("sample run=cnf n=60 out=generated.csv")
    cli(f"train data=table data.path=generated.csv name=second {NO_TRAINING}")
    train_on(cli, create_normal_table())
    Path("moved").mkdir()
    for name in ("outputs", "t.csv", "generated.csv"):
        shutil.move(name, "moved")
    monkeypatch.chdir("moved")
    expected = hash_files(".")
    for command in ("sample run=t out=t.csv", "runs out=t.csv", "sample run=cnf out=generated.csv"):
        cli.assert_fails(command, "a run was trained on it")
    cli.assert_fails("runs out=outputs/t/run.json overwrite=true", "records of a run")
    assert hash_files(".") == expected


@pytest.mark.parametrize("options", ["", "overwrite=true"])
def test_train_does_not_take_over_another_tools_directory(cli, options):
    Path("outputs/x").mkdir(parents=True)
    Path("outputs/x/run.json").write_text('{"status": "finished", "format": 1}')
    Path("outputs/x/config.yaml").write_text("model: {}\n")
    expected = hash_files(".")
    cli.assert_fails(f"train name=x {SHORT_TRAINING} {options}", "is not a run")
    assert hash_files(".") == expected


def test_overwrite_deletes_only_generated_files(cli_with_runs):
    own_files = [Path("outputs/cnf", name) for name in ("notes.txt", "plots/mine.png", "samples/mine.png")]
    generated = Path("outputs/cnf/samples/step-0000010.png")
    for path in (*own_files, generated):
        path.parent.mkdir(exist_ok=True)
        path.write_text("content")
    cli_with_runs(f"train name=cnf overwrite=true describe=false {SHORT_TRAINING}")
    assert all(path.exists() for path in own_files)
    assert not generated.exists()


def test_the_next_write_removes_the_partial_file_of_a_killed_process(cli_with_runs):
    def list_partial_files():
        return list(Path().glob(".big.csv.*"))

    with cli_with_runs.start_process("sample run=c n=90000000 out=big.csv", list_partial_files):
        pass
    assert list_partial_files()
    cli_with_runs("sample run=c n=1 out=big.csv")
    assert not list_partial_files()


@pytest.mark.parametrize("suffix", ["csv", "parquet", "npy"])
def test_a_full_disk_gives_an_error_without_a_traceback(cli_with_runs, monkeypatch, suffix):
    open_path = Path.open

    def open_on_full_disk(path, *arguments, **options):
        return open_path(Path("/dev/full") if path.suffix == ".partial" else path, *arguments, **options)

    if not os.path.exists("/dev/full"):
        pytest.skip("requires /dev/full")
    monkeypatch.setattr(Path, "open", open_on_full_disk)
    cli_with_runs.assert_fails(f"sample run=c n=5000 out=s.{suffix}", "free space")
    assert not Path(f"s.{suffix}").exists()
