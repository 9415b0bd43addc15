"""Two ranks under torchrun give the results of one process."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from tests.conftest import PLOT_FUNCTIONS
from tests.simulators import generate_mixed_table
from tests.support import TINY_UNET, CliRunner, read_json

pytestmark = pytest.mark.slow

TRAINER = "trainer.steps=3 trainer.batch_size=66 trainer.clip=null trainer.optimizer=adam trainer.lr=1e-4"
TRAINING_COMMANDS = {
    "likelihood": "train data=table data.path=../t.csv",
    "hutchinson": "train field=mlp model.trace=hutchinson trainer.accumulate=2",
    "energy": "train model=planar data=u1",
    "matching": "train model=rf coupling=ot objective.l2=0.01 trainer.accumulate=2",
    "images": "train model=rf data=images data.path=../photos data.resolution=8 data.labels=true "
    f"{TINY_UNET} field.precision=float32 trainer.snapshots=1",
    "reflow": "reflow run=../one/outputs/a pairs.n=40000",
    "distill": "distill run=../one/outputs/a steps=2 objective.huber=0.1 pairs.n=500",
}
COMMANDS = [
    *(f"{command} name={name} {TRAINER}" for name, command in TRAINING_COMMANDS.items()),
    "sample run=../one/outputs/a n=9001 steps=3 out=s.npy",
    "sample run=../one/outputs/images n=5 steps=1 out=generated",
    "evaluate run=matching steps=2 n=501",
    "train model=rf name=a trainer.steps=60",
]
DRIVER = f"""
import json, shlex, sys
from unittest import mock
from flowrun.cli.main import main
for name in {PLOT_FUNCTIONS}:
    mock.patch("flowrun.evaluation." + name).start()
sys.exit(any(main(shlex.split(command)) for command in json.loads(sys.argv[1])))
"""


@pytest.fixture(autouse=True)
def gpus_hidden(monkeypatch):
    """Two ranks cannot share one GPU."""
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr("torch.cuda.device_count", lambda: 0)


def run_two_ranks(directory, *arguments):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    command = [*torchrun, "--nproc-per-node=2", *arguments]
    return subprocess.run(command, cwd=directory, capture_output=True, text=True, timeout=300)


def load_first_moments(run):
    """Return Adam's first moments, which are averages of the gradients."""
    states = torch.load(run / "state.pt")["optimizers"][0]["state"].values()
    return torch.cat([state["exp_avg"].flatten() for state in states])


def test_two_ranks_equal_one_process(tmp_path, monkeypatch):
    generate_mixed_table().write_csv(tmp_path / "t.csv")
    images = np.random.default_rng(0).integers(256, size=(20, 8, 8, 3), dtype=np.uint8)
    for index, pixels_uint8 in enumerate(images):
        class_directory = tmp_path / "photos" / "ab"[index % 2]
        class_directory.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels_uint8).save(class_directory / f"{index}.png")
    (tmp_path / "driver.py").write_text(DRIVER)
    cli = CliRunner()
    directories = [tmp_path / "one", tmp_path / "two"]
    for directory in reversed(directories):  # the last command continues this run on another number of ranks
        directory.mkdir()
        monkeypatch.chdir(directory)
        cli("train model=rf name=a trainer.steps=50")
    for command in COMMANDS[:-1]:
        cli(command)
    process = run_two_ranks(tmp_path / "two", "../driver.py", json.dumps(COMMANDS))
    assert process.returncode == 0, process.stderr
    assert process.stdout.count("outputs/likelihood") == 1
    cli(COMMANDS[-1])

    def read_both(read, path):
        return [read(directory / path) for directory in directories]

    for name in [*TRAINING_COMMANDS, "a"]:
        expected, actual = read_both(load_first_moments, f"outputs/{name}")
        assert (actual - expected).norm() < 1e-3 * expected.norm(), name
    for shard in ("00000", "00001"):
        expected, actual = read_both(torch.load, f"outputs/reflow/pairs/{shard}.pt")
        torch.testing.assert_close(actual["x1"], expected["x1"])
    expected, actual = read_both(np.load, "s.npy")
    np.testing.assert_allclose(actual, expected, atol=1e-5)
    assert len(np.unique(actual, axis=0)) == 9001
    assert len(list((tmp_path / "two" / "generated").iterdir())) == 5
    expected, actual = read_both(lambda run: read_json(run, "eval/best-n501-steps2.json"), "outputs/matching")
    assert actual["n"] == 501
    assert actual["kl"] == pytest.approx(expected["kl"], abs=1e-3)


def test_failure_of_one_rank_fails_job(spy_options):
    process = run_two_ranks(
        ".", "-m", "flowrun", "train", *spy_options.split(), "data.failing_rank=1", "name=x"
    )
    assert process.returncode != 0
    assert "error: injected failure" in process.stderr
    assert not Path("outputs/x/metrics.json").exists()
