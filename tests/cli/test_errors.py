"""Invalid input gives one line that names the cause, and changes no file."""

import os
import re
import shutil
import zipfile
from pathlib import Path

import filelock
import pytest
import torch

import flowrun
from flowrun.runs.directory import RunDirectory
from flowrun.training.objectives import Likelihood
from flowrun.training.trainer import Trainer
from tests.support import SHORT_TRAINING, hash_files, read_json


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("trian", "Did you mean 'train'"),
        ("train data=mons", "Did you mean 'moons'"),
        ("train modle=cnf", "Did you mean 'model'"),
        ("train trainer.stpes=5", "Did you mean 'trainer.steps'"),
        ("train +trainer.stpes=5", "Did you mean 'trainer.steps'"),
        ("train +typo=1", "no option 'typo'"),
        ("train model.trace=hutchinsen", "Did you mean 'hutchinson'"),
        ("train trainer.steps=-1", "trainer.steps=-1"),
        ("train trainer.lr=fast", "trainer.lr=fast"),
        ("train seed=1,2", "-m"),
        ("train model.tolerance=1e-30", "model.tolerance=1e-30"),
        ("train solver=adaptive solver.tolerance=1e-30", "solver.tolerance=1e-30"),
        ("train model=rf field.width=4096 field.depth=65536", "field.width=4096 and field.depth=65536"),
        ("train field.width=65536 field.hidden=65536", "field.width=65536 and field.hidden=65536"),
        ("train model=planar field=mlp", "no option 'field'"),
        ("train model=rf data=u1", "model=cnf"),
        ("train model=cnf objective=matching", "model=rf"),
        ("train model=rf coupling=one_sided", "pairs"),
        ("train model=rf objective.huber=0.1", "bias"),
        ("train model=cnf data@source=spirals", "known density"),
        ("train model=rf data.means=[[1]] data=gaussians data@source=moons", "must be equal"),
        ("train data=table", "data.path"),
        ("train data=table data.path=missing.csv", "does not exist"),
        ("train data=table data.path=empty.csv", "is empty"),
        ("train data=table data.path=other.csv data.columns=[hieght]", "Did you mean 'height'"),
        ("train name=../up", "not a valid run name"),
        ("train device=tpu", "device=tpu is not available"),
        ("sample", "run="),
        ("sample run=cnff", "Did you mean 'cnf'"),
        ("sample run=cnf out=s.xlsx", ".csv"),
        ("sample run=cnf n=0", "n=0"),
        ("sample run=cnf n=100000000 out=o.png", "the limit for .png is 1,000,000"),
        ("sample run=planar steps=3", "Remove steps="),
        ("score run=cnf input=other.csv", "3 numeric columns"),
        ("score run=cnf input=other.csv out=./other.csv", "overwrite the input"),
    ],
)
def test_invalid_command_fails_without_writing(cli_with_runs, command, message):
    Path("empty.csv").touch()
    Path("other.csv").write_text("height,b,c\n" + "1.5,2,3\n" * 30)
    hashes = hash_files(".")
    cli_with_runs.assert_fails(command, message)
    assert hash_files(".") == hashes


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("trainer=null", "no trainer 'null'"),
        ("data=2024", "no data '2024'"),
        ("data@source=null", "no data@source 'null'"),
        ("hydra/launcher=null", "no hydra/launcher 'null'"),
        ("-m data=null,moons", "no data 'null'"),
        ("source=null", "'source' is a group"),
        ("~source", "'source' is a group"),
        ("~data", "'data' is a group"),
        ("~coupling", "'coupling' is a group"),
        ("~objective", "'objective' is a group"),
        ("~solver", "solver"),
    ],
)
def test_train_rejects_null_or_deleted_group(cli, overrides, message):
    cli.assert_fails(f"train {SHORT_TRAINING} {overrides}", message)
    assert RunDirectory.list_all("outputs") == []


@pytest.mark.parametrize("file_name", ["flow.pt", "config.yaml", "run.json"])
@pytest.mark.parametrize("corrupt", [lambda data: data[: len(data) // 2 + 3] + b"\0", lambda data: b""])
def test_corrupt_run_file_is_named_and_not_modified(cli_with_runs, file_name, corrupt):
    path = Path("outputs/cnf", file_name)
    path.write_bytes(corrupt(path.read_bytes()))
    hashes = hash_files("outputs")
    cli_with_runs.assert_fails("sample run=cnf", file_name, "corrupt")
    cli_with_runs.assert_fails(f"train name=cnf {SHORT_TRAINING}", file_name, "corrupt")
    cli_with_runs("runs")
    assert hash_files("outputs") == hashes


def test_flipped_bit_in_checkpoint_is_detected(cli_with_runs):
    path = Path("outputs/cnf/state.pt")
    content = bytearray(path.read_bytes())
    with zipfile.ZipFile(path) as archive:  # padding between the members has no checksum
        content[content.index(max(map(archive.read, archive.namelist()), key=len))] ^= 1
    path.write_bytes(content)
    cli_with_runs.assert_fails(f"train name=cnf {SHORT_TRAINING} trainer.steps=30", "state.pt", "corrupt")
    assert flowrun.load("cnf").sample(2).isfinite().all()


@pytest.mark.parametrize("status", ["finished", "interrupted"])
def test_checkpoint_of_another_run_is_rejected(cli_with_runs, status):
    RunDirectory(Path("outputs/a")).update_manifest(status=status)
    shutil.copy("outputs/b/flow.pt", "outputs/a/flow.pt")
    for command in ("sample", "evaluate"):
        cli_with_runs.assert_fails(f"{command} run=a", "flow.pt is not this run's checkpoint")
    with pytest.raises(flowrun.CorruptRunError, match=r"run\.json"):
        flowrun.load("a")


def test_train_reports_divergence_for_large_learning_rate(cli):
    cli.assert_fails("train trainer.lr=1e6 trainer.steps=100", "diverged", "trainer.lr")


def test_divergence_keeps_last_finite_checkpoint(cli, monkeypatch):
    compute_losses = Likelihood.__call__

    def inject_nan(self, flow, batch, progress):
        nll = compute_losses(self, flow, batch, progress)["nll"]
        return {"nll": nll * (torch.nan if 0.5 < progress < 1 else 1)}

    monkeypatch.setattr(Likelihood, "__call__", inject_nan)
    options = "trainer.checkpoint_seconds=0 trainer.validate_every=10"
    cli.assert_fails(f"train name=x {SHORT_TRAINING} {options}", "diverged", "step 11 is kept")
    assert read_json("outputs/x")["status"] == "failed"
    assert flowrun.load("x").sample(2).isfinite().all()


@pytest.mark.parametrize("solver", ["adaptive", "adjoint"])
def test_exceeded_step_limit_names_solver_max_steps(cli, solver):
    cli.assert_fails(f"train solver={solver} solver.max_steps=1 {SHORT_TRAINING}", "solver.max_steps")
    assert "trainer.lr" not in cli.stderr


@pytest.mark.parametrize(
    "allocate",
    [lambda: torch.empty(2**60, dtype=torch.uint8), lambda: bytearray(2**60)],
    ids=["torch", "python"],
)
def test_allocation_failure_is_reported_as_out_of_memory(cli, monkeypatch, allocate):
    monkeypatch.setattr(Trainer, "take_step", lambda self: allocate())
    cli.assert_fails("train model=planar", "Out of memory", "trainer.accumulate")


def test_other_runtime_error_about_memory_keeps_its_traceback(cli, monkeypatch):
    monkeypatch.setattr(Trainer, "take_step", lambda self: torch.zeros(1).expand(2).add_(1))
    with pytest.raises(RuntimeError, match="single memory location"):
        cli.run("train model=planar")


def test_low_disk_space_error_has_nonzero_sizes(cli, monkeypatch):
    usage = shutil.disk_usage(".")._replace(free=900)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    cli.assert_fails("train model=rf", "900 bytes free", "output_dir=")
    assert re.search(r"need [1-9][\d.]* kB", cli.stderr)


def test_second_process_on_same_run_is_rejected(cli_with_runs):
    hashes = hash_files("outputs")
    with (
        RunDirectory(Path("outputs/cnf")).acquire_lock(),
        cli_with_runs.start_process("train name=cnf overwrite=true", lambda: True) as process,
    ):
        assert "Another process" in process.stderr.read()
        assert process.wait() == 1
    assert hash_files("outputs") == hashes


def test_stale_lock_without_flock_is_named(cli, monkeypatch):
    monkeypatch.setattr(filelock, "FileLock", filelock.SoftFileLock)
    lock_path = Path("outputs/x/.lock")
    lock_path.parent.mkdir(parents=True)
    lock_path.touch()
    command = f"train model=planar name=x describe=false {SHORT_TRAINING}"
    cli.assert_fails(command, f"{lock_path}: delete that file")
    lock_path.unlink()
    cli(command)


def test_train_rejects_directory_that_is_not_a_run(cli):
    Path("outputs/mine/plots").mkdir(parents=True)
    cli.assert_fails("train name=mine overwrite=true", "not a run")


@pytest.mark.parametrize(
    "node", ["{_target_: os.mkdir, path: ran}", "[{x: {_target_: flowrun.core.files.os.mkdir, path: ran}}]"]
)
def test_opening_run_does_not_execute_external_target(cli_with_runs, node):
    path = Path("outputs/a/config.yaml")
    path.write_text(path.read_text().replace("width: 64", f"width: {node}"))
    for command in ("sample", "evaluate", "reflow", "distill"):
        cli_with_runs.assert_fails(f"{command} run=a", "os.mkdir", "trust=true")
    with pytest.raises(flowrun.UntrustedRunError, match="trust=True"):
        flowrun.load("a")
    assert not Path("ran").exists()


def test_loading_checkpoint_does_not_execute_pickled_call(cli_with_runs):
    class PickledCall:
        def __reduce__(self):
            return os.mkdir, ("ran",)

    torch.save({"weights": PickledCall()}, "outputs/a/flow.pt")
    cli_with_runs.assert_fails("sample run=a trust=true", "not flowrun's")
    assert not Path("ran").exists()
