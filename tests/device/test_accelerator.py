"""The accelerator path, on a simulated device. This says nothing of speed, autocast, compilation or NCCL."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from PIL import Image
from torch.utils import backend_registration

import flowrun
from tests.support import TINY_UNET

REPOSITORY_ROOT = Path(__file__).parents[2]
TRAINER = "trainer.steps=2 trainer.batch_size=8"
VECTORS = f"{TRAINER} describe=false"
TABLE = f"data=table data.path=rows.csv model.tolerance=0.01 field.width=8 {VECTORS}"
IMAGES = f"{TRAINER} recipe=small trainer.snapshots=1"
PHOTOS = f"data=images data.path=photos data.resolution=8 model.tolerance=0.1 {TINY_UNET} {IMAGES}"
KERNEL_COMMAND = (
    "train model=kernel name=kernel model.pairs=100 model.steps=2 describe=false"  # only stores pairs
)
COMMANDS = [
    f"train model=cnf name=cnf solver.steps=2 {TABLE}",
    f"train model=cnf solver=adjoint solver.tolerance=0.1 field=mlp model.trace=hutchinson {VECTORS}",
    f"train model=planar data=u1 model.depth=2 {VECTORS}",
    f"train model=rf name=conditional data.condition=[b] {TABLE}",
    f"train model=rf name=a field.width=8 model.tolerance=0.01 coupling=ot {VECTORS}",
    f"reflow run=a name=b pairs.n=16 {VECTORS}",
    f"distill run=b name=c pairs.n=16 {VECTORS}",
    f"distill run=a name=d method=consistency {VECTORS}",
    KERNEL_COMMAND,
    "sample run=kernel n=5",
    "sample run=d n=5 steps=2",
    "sample run=conditional n=2 given=rows.csv steps=3 solver=multistep",
    "score run=cnf input=rows.csv out=scores.csv",
    "edit run=cnf input=rows.csv steps=2 solver=midpoint",
    "evaluate run=a n=20",
    f"train model=rf name=images data.labels=true {PHOTOS}",
    f"train task=translate source.classes=[a] data.classes=[b] objective.features=0 {PHOTOS}",
    f"reflow run=images name=straight pairs.n=8 pairs.steps=2 describe=false {IMAGES}",
    f"distill run=images method=consistency describe=false {IMAGES}",
    "sample run=images n=2 label=a guidance=1 out=grid.png",
    "transport run=images input=photos reverse=true steps=2 out=latents.npy",
    "interpolate run=images n=1 frames=2 steps=2 out=row.png",
    "evaluate run=images n=4 steps=1 features=dinov2 bits=1",
]


@pytest.mark.skipif(
    not hasattr(backend_registration, "_setup_privateuseone_for_python_backend"),
    reason="this version of torch cannot register a device in Python",
)
def test_commands_run_on_the_device_and_agree_with_the_cpu(cli):
    random = np.random.default_rng(0)
    numbers = random.normal(size=(2, 60))
    pl.DataFrame({"a": numbers[0], "b": numbers[1], "kind": ["x", "y"] * 30}).write_csv("rows.csv")
    for index in range(20):
        path = Path("photos", "ab"[index % 2], f"{index}.png")
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(256, size=(8, 8, 3), dtype=np.uint8)).save(path)
    process = subprocess.run(
        [sys.executable, "-m", "tests.device.commands", *COMMANDS],
        env=os.environ | {"PYTHONPATH": str(REPOSITORY_ROOT)},
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    reports = json.loads(process.stdout)
    errors = [f"{command}\n{report['error']}" for command, report in reports.items() if report["error"]]
    assert not errors, "\n".join(errors)
    host_commands = [command for command in COMMANDS if not reports[command]["operation_count"]]
    assert host_commands == [KERNEL_COMMAND]
    scores = pl.read_csv("scores.csv")
    expected = flowrun.load("cnf", device="cpu").log_prob(scores.drop("log_prob"))
    assert scores["log_prob"].to_list() == pytest.approx(expected.tolist(), abs=0.01)
