import shutil

import numpy as np
import pytest
import torch
from PIL import Image

from tests.support import TINY_UNET, CliRunner


@pytest.fixture(scope="session")
def image_runs(tmp_path_factory):
    """A directory with `photos` of the classes dark and bright, and the labeled chain `a`, `b`, `c`."""
    directory = tmp_path_factory.mktemp("image_runs")
    rng = np.random.default_rng(0)
    for name, brightness in (("dark", 40), ("bright", 215)):
        (directory / "photos" / name).mkdir(parents=True)
        for index in range(30):
            pixels = brightness + rng.integers(-20, 20, (1, 1, 3)) + rng.integers(-8, 8, (8, 8, 3))
            Image.fromarray(pixels.astype(np.uint8)).save(directory / "photos" / name / f"{index}.png")
    cli = CliRunner()
    torch.set_num_threads(1)
    options = f"output_dir={directory / 'outputs'} trainer.batch_size=16 trainer.snapshots=2 recipe=small"
    data = f"data=images data.path={directory / 'photos'} data.resolution=8 data.labels=true"
    trainer = "trainer.steps=200 trainer.lr=0.01 trainer.keep=last"
    cli(f"train model=rf {data} {TINY_UNET} name=a {trainer} {options}")
    cli(f"reflow run=a name=b pairs.n=300 pairs.steps=8 trainer.steps=60 {options}")
    cli(f"distill run=b name=c pairs.n=100 trainer.steps=10 {options}")
    return directory


@pytest.fixture
def image_cli(cli, image_runs, tmp_path):
    """A `CliRunner` whose working directory is a copy of `image_runs`."""
    shutil.copytree(image_runs, tmp_path, dirs_exist_ok=True)
    return cli


@pytest.fixture
def mean_color_features(monkeypatch):
    """Replace every download from timm by a network whose features are the mean color."""

    class MeanColor(torch.nn.Module):
        def forward(self, x):
            return x.mean((2, 3))

    monkeypatch.setattr("flowrun.models.pretrained.load_timm_model", lambda name, **options: MeanColor())
