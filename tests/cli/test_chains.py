"""Reflow and distillation as chained runs."""

import shutil
from pathlib import Path

import pytest
import torch

import flowrun
from flowrun.data.synthetic import Moons
from flowrun.evaluation.metrics import compute_sliced_w2
from tests.support import SHORT_TRAINING, hash_files, list_choices, read_json, save_csv

SHORT_CHILD = f"pairs.n=500 describe=false {SHORT_TRAINING}"


def test_runs_prints_lineage_tree(cli_with_runs):
    cli_with_runs(f"distill run=a name=d {SHORT_CHILD}")
    cli_with_runs("runs")
    names = [line.split("finished")[0].rstrip() for line in cli_with_runs.stdout.splitlines()[1:]]
    assert names == ["a", "├─ b", "│  └─ c", "└─ d", "cnf", "planar"]


def test_child_starts_from_parent_weights_and_does_not_modify_parent(cli_with_runs):
    hashes = hash_files("outputs/a")
    child = cli_with_runs(f"reflow run=a {SHORT_CHILD} trainer.lr=1e-9")
    assert hash_files("outputs/a") == hashes
    assert read_json(child)["parent"] == "a"
    expected = flowrun.load("a").sample(9, seed=0)
    shutil.rmtree("outputs/a")
    torch.testing.assert_close(flowrun.load(child).sample(9, seed=0), expected, rtol=0, atol=1e-3)


def test_reflow_k_creates_missing_stages_and_reuses_finished_ones(cli_with_runs):
    cli_with_runs(f"reflow run=a name=second {SHORT_CHILD}")
    hashes = hash_files("outputs/second")
    last_run = cli_with_runs(f"reflow run=a k=4 name=fourth {SHORT_CHILD}")
    third_name = read_json(last_run)["parent"]
    assert third_name.startswith("rf3-moons-")
    assert read_json(f"outputs/{third_name}")["parent"] == "second"
    assert hash_files("outputs/second") == hashes
    cli_with_runs(f"reflow run=a k=4 name=fourth {SHORT_CHILD}")
    assert cli_with_runs.stderr.count("already finished") == 3


def test_changed_parent_makes_descendants_stale(cli_with_runs):
    cli = cli_with_runs
    stale_run = cli(f"reflow run=a {SHORT_CHILD}")
    cli("train model=rf name=a trainer.steps=310")
    cli("runs")
    assert cli.stdout.count("stale") == 3
    cli.assert_fails(f"distill run=b {SHORT_CHILD}", "stale")
    cli.assert_fails(f"reflow run=a name={stale_run.name} {SHORT_CHILD}", "other parent weights")
    assert cli(f"reflow run=a {SHORT_CHILD}") != stale_run


@pytest.mark.slow
def test_kill_during_pair_generation_loses_no_shard(cli_with_runs):
    cli = cli_with_runs
    command = f"reflow run=a k=3 pairs.n=140000 pairs.steps=20 device=cpu {SHORT_TRAINING}"

    def list_shards():
        return sorted(Path("outputs").glob("rf3-*/pairs/0*.pt"))

    with cli.start_process(command, is_ready=lambda: len(list_shards()) >= 2):
        pass
    assert len(list_shards()) < 5
    intact_shard, corrupt_shard = list_shards()[:2]
    modification_time = intact_shard.stat().st_mtime_ns
    content = corrupt_shard.read_bytes()
    corrupt_shard.write_bytes(content[:5000] + b"x" + content[5001:])
    resumed = cli(command)
    assert intact_shard.stat().st_mtime_ns == modification_time
    assert cli.stderr.count("already finished") == 1
    assert sum(len(torch.load(shard)["x0"]) for shard in list_shards()) == 140_000
    assert read_json(cli(f"{command} name=uninterrupted"))["weights"] == read_json(resumed)["weights"]


def test_distilled_model_uses_its_own_step_count(cli_with_runs):
    run = cli_with_runs(f"distill run=b steps=3 {SHORT_CHILD} describe=true")
    assert read_json(run, "metrics.json")["network_calls"] == 3
    assert torch.equal(flowrun.load(run).sample(4, 0), flowrun.load(run).sample(4, 0, steps=3))


@pytest.mark.parametrize("interpolant", list_choices("interpolant"))
def test_kernel_flow_reaches_data_with_any_interpolant(cli, interpolant):
    run = cli(
        f"train model=kernel interpolant={interpolant} model.pairs=3000 model.neighbours=3 describe=false"
    )
    trained = flowrun.load(run)
    point_sets = (trained.sample(5000, seed=0), Moons().sample(5000))
    assert compute_sliced_w2(*map(trained.transform.encode, point_sets)) < 0.1


@pytest.mark.slow
def test_kernel_chain_between_two_tables(cli):
    save_csv("source.csv", torch.randn(400, 2) - 5, "uv")
    save_csv("data.csv", torch.randn(400, 2) + 5, "uv")
    tables = "data=table data.path=data.csv data@source=table source.path=source.csv"
    cli(f"train model=kernel {tables} model.pairs=500 model.neighbours=5 name=k")
    assert read_json("outputs/k", "metrics.json")["network_calls"] == 100
    reflowed = cli("reflow run=k allow_copies=true")
    distilled = cli(f"distill run={reflowed} field.width=16 trainer.steps=200")
    x0 = torch.randn(200, 2) - 5
    for run in ("k", reflowed, distilled):
        assert float(flowrun.load(run, allow_copies=True).transport(x0).median()) == pytest.approx(5, abs=0.7)
    assert float(flowrun.load("k").transport(x0 + 10, reverse=True).median()) == pytest.approx(-5, abs=3)
    cli.assert_fails("score run=k input=data.csv", "density")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("reflow run=cnf", "not a rectified flow"),
        ("reflow run=c", "distilled"),
        ("distill run=c", "distilled"),
        ("reflow run=b k=2", "already a 2-rectified flow"),
        ("reflow run=b name=a overwrite=true", "is an ancestor"),
        ("distill run=b name=b overwrite=true", "is an ancestor"),
        ("reflow run=a pairs.origin=real", "pairs.origin"),
        ("reflow run=a field.width=8", "no option"),
        ("reflow run=a trainer=null", "no trainer 'null'"),
        ("distill run=b ~objective", "'objective' is a group"),
        ("distill run=b steps=0", "steps=0"),
        ("sample run=c steps=2", "steps=1"),
        ("evaluate run=c steps=2", "steps=1"),
        ("sample run=c log_prob=true", "no density"),
        ("score run=c input=missing.csv", "no density"),
        ("transport run=c input=missing.csv reverse=true", "only runs forward"),
    ],
)
def test_invalid_chain_command_fails_without_writing(cli_with_runs, command, message):
    hashes = hash_files("outputs")
    cli_with_runs.assert_fails(command, message)
    assert hash_files("outputs") == hashes


def test_reflow_rejects_unfinished_parent(cli_with_runs):
    path = Path("outputs/a/run.json")
    path.write_text(path.read_text().replace("finished", "interrupted"))
    cli_with_runs.assert_fails("reflow run=a", "not finished")


def test_reflow_rejects_pairs_that_exceed_free_space(cli_with_runs, monkeypatch):
    usage = shutil.disk_usage(".")._replace(free=10**8)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    cli_with_runs.assert_fails("reflow run=a pairs.n=100000000", "1.6 GB", "100.0 MB free", "pairs.n")
