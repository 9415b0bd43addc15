import gzip
import shutil
import struct
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import settings

from flowrun.data.images import cifar10, fashion_mnist
from tests.stored_runs.generate import create_backbone
from tests.support import SHORT_TRAINING, CliRunner

PLOT_FUNCTIONS = ("run_plots.save_sample_plots", "run_plots.save_diagnostic_plots", "plots.plot_loss_history")

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def seeded_and_single_threaded():
    torch.manual_seed(0)
    torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def plots_disabled(request, monkeypatch):
    """Plotting takes most of a short run's time, so only tests that are marked `plots` or `slow` do it."""
    if not (request.node.get_closest_marker("plots") or request.node.get_closest_marker("slow")):
        for name in PLOT_FUNCTIONS:
            monkeypatch.setattr(f"flowrun.evaluation.{name}", lambda *arguments: None)


@pytest.fixture(autouse=True, scope="session")
def temporary_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FLOWRUN_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """A `CliRunner` in an empty working directory."""
    monkeypatch.chdir(tmp_path)
    return CliRunner()


@pytest.fixture(scope="session")
def trained_runs(tmp_path_factory):
    """An output directory with the short runs `cnf` and `planar`, and the chain `a`, `b`, `c`."""
    directory = tmp_path_factory.mktemp("trained_runs")
    cli = CliRunner()
    torch.set_num_threads(1)
    cli(f"train model=cnf name=cnf {SHORT_TRAINING} output_dir={directory}")
    cli(f"train model=planar name=planar {SHORT_TRAINING} output_dir={directory}")
    cli(f"train model=rf name=a trainer.steps=300 output_dir={directory}")
    cli(f"reflow run=a name=b pairs.n=2000 trainer.steps=300 output_dir={directory}")
    cli(f"distill run=b name=c pairs.n=2000 {SHORT_TRAINING} output_dir={directory}")
    return directory


@pytest.fixture
def cli_with_runs(cli, trained_runs, tmp_path):
    """A `CliRunner` whose output directory has copies of `trained_runs`."""
    shutil.copytree(trained_runs, tmp_path / "outputs")
    return cli


@pytest.fixture
def small_backbone(monkeypatch):
    """Replace every download from timm by a small, fixed network."""
    monkeypatch.setattr("flowrun.models.pretrained.load_timm_model", create_backbone)


@pytest.fixture
def ddpm_directory(cli, request):
    """A small, untrained diffusers pipeline. A test may parametrize its resolution."""
    diffusers = pytest.importorskip("diffusers")
    blocks = {"down_block_types": ["DownBlock2D"], "up_block_types": ["UpBlock2D"], "layers_per_block": 1}
    diffusers.UNet2DModel(
        getattr(request, "param", 8), block_out_channels=[8], norm_num_groups=4, **blocks
    ).save_pretrained("ddpm/unet")
    diffusers.DDPMScheduler().save_pretrained("ddpm/scheduler")
    return Path("ddpm")


@pytest.fixture
def small_cifar10(cli, monkeypatch, tmp_path):
    """Put noise in CIFAR-10's binary layout, with 100 images in each batch, into the cache."""
    monkeypatch.setattr(cifar10, "BATCH_SIZE", 100)
    monkeypatch.setenv("FLOWRUN_CACHE", str(tmp_path))
    for seed, name in enumerate(cifar10.BATCH_NAMES):
        records = np.random.default_rng(seed).integers(256, size=(100, 3073), dtype=np.uint8)
        records[:, 0] = np.arange(100) % 10
        records.tofile(f"{name}.bin")


@pytest.fixture
def small_fashion_mnist(monkeypatch, tmp_path):
    """Put 100 patterned images for each split into the cache as IDX files, and return their directory."""
    monkeypatch.setattr(fashion_mnist, "SPLIT_SIZES", {"train": 100, "t10k": 100})
    monkeypatch.setenv("FLOWRUN_CACHE", str(tmp_path))
    directory = tmp_path / "fashion-mnist"
    directory.mkdir()
    contents = {
        "images-idx3": struct.pack(">4I", 2051, 100, 28, 28) + bytes(index % 251 for index in range(78_400)),
        "labels-idx1": struct.pack(">2I", 2049, 100) + bytes(range(10)) * 10,
    }
    for split in fashion_mnist.SPLIT_SIZES:
        for name, content in contents.items():
            (directory / f"{split}-{name}-ubyte.gz").write_bytes(gzip.compress(content))
    return directory
