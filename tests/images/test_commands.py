"""The commands, on images."""

import shutil
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch
from PIL import Image

import flowrun
from flowrun.config.overrides import Overrides
from flowrun.data.images.folder import ImageFolder
from flowrun.data.images.transform import rows_to_uint8
from flowrun.pipelines.composition import compose_command
from flowrun.training.trainer import Trainer
from tests.support import TINY_UNET, hash_files, read_json

PHOTOS = "train model=rf data=images data.path=photos"
TRAIN = f"{PHOTOS} data.resolution=8 {TINY_UNET} trainer.batch_size=4 device=cpu"


@pytest.mark.parametrize("name", "abc")
def test_labels_select_class_at_every_stage_of_chain(image_runs, name):
    trained = flowrun.load(image_runs / "outputs" / name)
    assert trained.sample(20, 0, label="dark").mean() < 0.3
    assert trained.sample(20, 0, label=0).mean() > 0.7
    assert 0.3 < (trained.sample(100, 0).mean((1, 2, 3)) > 0.5).float().mean() < 0.7


def test_run_has_snapshots_and_sample_grids(image_runs):
    names = sorted(path.name for path in image_runs.glob("outputs/a/s*/*0000*"))
    assert names == ["0000100.pt", "0000200.pt", "step-0000100.png", "step-0000200.png"]


def test_image_pairs_are_stored_in_float16_without_noise(image_runs):
    shard = torch.load(image_runs / "outputs/b/pairs/00000.pt")
    assert shard["x0"] is None
    assert shard["x1"].shape == (300, 192)
    assert shard["x1"].dtype == torch.float16


def test_reflow_straightens_image_flow(image_runs):
    before, after = (read_json(image_runs / "outputs" / name, "metrics.json") for name in "ab")
    assert after["straightness"] < 0.8 * before["straightness"]


def test_grid_directory_array_and_python_samples_agree(image_cli):
    expected = (255 * flowrun.load("c").sample(20, seed=3)).round().clamp(0, 255).permute(0, 2, 3, 1).numpy()
    array = np.load(image_cli("sample run=c n=20 seed=3 out=s.npy"))
    assert array.dtype == np.uint8
    assert np.abs(array - expected).max() <= 1
    paths = sorted(image_cli("sample run=c n=20 seed=3 out=new").iterdir())
    assert np.array_equal([Image.open(path) for path in paths], array)
    grid = np.asarray(Image.open(image_cli("sample run=c n=20 seed=3")))
    assert np.array_equal(grid[1:9, 11:19], array[1])


def test_transport_edit_and_interpolate(image_cli):
    original = np.asarray(Image.open("photos/dark/0.png")).astype(int)
    image_cli("transport run=a input=photos/dark reverse=true out=z.npy")
    round_trip = np.load(image_cli("transport run=a input=z.npy out=round_trip.npy"))
    assert np.abs(round_trip[0] - original).mean() < 2

    for strength in (0, 1):
        options = f"out=edited{strength} strength={strength} label=dark"
        edited = np.asarray(Image.open(image_cli(f"edit run=a input=photos/dark/0.png {options}") / "0.png"))
        assert (np.abs(edited - original).mean() > 2) == bool(strength)

    Path("endpoints").mkdir()
    for name in ("dark", "bright"):
        shutil.copy(f"photos/{name}/0.png", f"endpoints/{name}.png")
    frames = np.load(image_cli("interpolate run=a input=endpoints frames=5 out=frames.npy"))
    assert len(frames) == 5
    assert frames[0].mean() > 190
    assert np.abs(frames[-1] - original).mean() < 2
    assert Image.open(image_cli("interpolate run=c n=2 frames=3 out=grid.png label=dark")).size == (30, 20)


def test_likelihood_of_identity_flow_is_normal_density(image_cli):
    run = image_cli(f"{TRAIN} trainer.steps=1 trainer.lr=1e-20")
    x = torch.rand(2, 3, 8, 8)
    expected = torch.distributions.Normal(0.5, 0.5).log_prob(x).sum((1, 2, 3))
    torch.testing.assert_close(flowrun.load(run).log_prob(x), expected, rtol=1e-4, atol=0)

    scores = pl.read_csv(image_cli(f"score run={run} input=photos/dark/0.png out=s.csv"))
    pixels_uint8 = torch.tensor(np.array(Image.open("photos/dark/0.png")))
    log_prob = torch.distributions.Normal(127.5, 127.5).log_prob(pixels_uint8)
    assert scores["bits_per_dim"][0] == pytest.approx(-log_prob.mean().item() / np.log(2), abs=0.01)


def test_evaluate_records_protocol_and_plots_snapshots(image_cli, mean_color_features):
    image_cli("evaluate run=a n=40 steps=3 guidance=0.5 bits=2 features=dinov2")
    result = read_json("outputs/a", "eval/best-n40-steps3-dinov2-round-guidance0.5-bits2.json")
    assert result["network_calls"] == 6
    assert result["bits_per_dim"] < 8
    assert "fid" not in result
    assert {"reference": "40 training images", "solver": "Euler, 3 steps"}.items() <= result.items()

    image_cli("evaluate run=a n=40 steps=3 checkpoint=all features=dinov2")
    assert [line.split()[0] for line in image_cli.stdout.splitlines()] == ["step", "100", "200"]
    assert Path("outputs/a/eval/all-n40-steps3-dinov2-round.png").exists()


@pytest.mark.slow
def test_fid_and_inception_score_equal_torch_fidelity(image_cli, monkeypatch):
    torch_fidelity = pytest.importorskip("torch_fidelity")
    with monkeypatch.context() as patch:  # random weights, because the standard ones require a download
        patch.setattr(torch_fidelity.FeatureExtractorInceptionV3, "load_state_dict", lambda *_: None)
        torch.save({}, "empty.pth")
        network = torch_fidelity.FeatureExtractorInceptionV3("", ["2048"], "empty.pth")
    for layer in network.modules():
        if isinstance(layer, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(layer.weight)
    torch.save(network.state_dict(), "inception.pth")
    image_cli("evaluate run=c n=6 features=inception inception_weights=inception.pth device=cpu")
    actual = read_json("outputs/c", "eval/best-n6-default-inception-round.json")

    image_cli("sample run=c n=6 out=generated device=cpu")
    Path("reference").mkdir()
    rows = ImageFolder("photos", resolution=8).get_points("train", 6)
    for index, pixels_uint8 in enumerate(rows_to_uint8(rows, (3, 8, 8))):
        Image.fromarray(pixels_uint8.numpy()).save(f"reference/{index}.png")
    expected = torch_fidelity.calculate_metrics(
        input1="generated",
        input2="reference",
        fid=True,
        isc=True,
        isc_splits=1,
        feature_extractor_weights_path="inception.pth",
        cuda=False,
        cache=False,
        save_cpu_ram=True,
        verbose=False,
    )
    assert actual["fid"] == pytest.approx(expected["frechet_inception_distance"], rel=1e-3)
    assert actual["inception_score"] - 1 == pytest.approx(expected["inception_score_mean"] - 1, rel=1e-3)
    command = "evaluate run=c features=inception inception_weights=empty.pth"
    image_cli.assert_fails(command, "inception_weights=FILE")


def test_image_run_resumes_bit_for_bit(image_cli, monkeypatch):
    command = f"{TRAIN} trainer.steps=8 field.dropout=0.2 trainer.checkpoint_seconds=0"
    take_step = Trainer.take_step

    def interrupt_at_step_5(self):
        if self.state.step == 5:
            raise KeyboardInterrupt
        return take_step(self)

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "take_step", interrupt_at_step_5)
        assert image_cli.run(command) == 130
    resumed = image_cli(command)
    assert "from step 5" in image_cli.stderr
    assert read_json(resumed)["weights"] == read_json(image_cli(f"{command} name=uninterrupted"))["weights"]


@pytest.mark.parametrize("name_option", ["", "name=mine"])
def test_existing_run_keeps_its_recipe_on_another_device(image_cli, monkeypatch, name_option):
    command = f"{TRAIN} trainer.steps=1 {name_option}"
    run = image_cli(command)
    assert read_json(run)["recipe"] == "small"
    assert "Recipe: small" in image_cli.stderr

    # Only the recipe's selection sees the GPU. The workflows have imported the real function.
    monkeypatch.setattr("flowrun.core.devices.select_device", lambda name: torch.device("cuda"))
    assert image_cli(command) == run
    assert "Recipe: small" in image_cli.stderr
    assert "already finished" in image_cli.stderr
    overrides = Overrides([*command.split()[1:], "name=other"])
    assert compose_command("train", overrides).choices["recipe"] == "fast"


def test_reflow_trains_on_inverted_training_images(image_cli):
    run = image_cli("reflow run=a pairs.origin=data trainer.steps=2 trainer.snapshots=0 student.weights=raw")
    shard = torch.load(run / "pairs/00000.pt")
    assert len(shard["x0"]) == 54
    assert torch.equal(shard["x1"].mean(1) < 0, shard["cond"] == 1)


def test_label_of_unselected_class_is_rejected(cli, small_cifar10):
    data = "data=cifar10 data.classes=[cat,dog] data.labels=true"
    trainer = "trainer.steps=1 trainer.batch_size=2 trainer.snapshots=0"
    cli(f"train model=rf {data} {TINY_UNET} field.patch=8 {trainer} recipe=small describe=false name=x")
    cli("sample run=x n=1 steps=1 label=dog")
    for label in ("ship", "8"):
        cli.assert_fails(f"sample run=x label={label}", f"not trained on a class '{label}'", "cat, dog")
    with pytest.raises(flowrun.ConfigError, match="ship"):
        flowrun.load("x").log_prob(torch.rand(1, 3, 32, 32), label="ship")
    _, class_indices = flowrun.load("x").sample_source(200, seed=0)
    assert class_indices.unique().tolist() == [3, 5]


def test_input_images_inherit_bit_depth_of_run(cli):
    Path("photos").mkdir()
    for index in range(8):
        Image.fromarray(np.full((8, 8), 4095 - index, np.uint16)).save(f"photos/{index}.png")
    command = f"{TRAIN} trainer.steps=1 trainer.lr=1e-20 trainer.snapshots=0 describe=false name=x"
    cli.assert_fails(command, "data.bit_depth=12")
    cli(f"{command} data.bit_depth=12")
    edit = "edit run=x input=photos strength=0 steps=1 out=edited.npy"
    assert (np.load(cli(edit)) == 255).all()
    assert (np.load(cli(f"{edit} data.bit_depth=14")) == 64).all()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train model=cnf data=images data.path=photos", "model=rf"),
        ("train model=rf data=images data.path=missing", "not a directory"),
        (f"{PHOTOS} data.resolution=13", "multiple of field.patch=2"),
        (f"{PHOTOS} data.resolution=512", "256"),
        (f"{PHOTOS}/dark data.labels=true", "subdirectory"),
        (f"{PHOTOS} field=mlp data.labels=true", "no labels"),
        (f"{PHOTOS} field=mlp field.patch=2", "no option"),
        (f"{PHOTOS} recipe=papre", "Did you mean 'paper'"),
        ("train model=rf data=moons recipe=paper", "only to images"),
        ("train model=rf data=moons field=unet", "takes images"),
        (f"{TRAIN} trainer.accumulate=3", "divide"),
        (f"{TRAIN} field.width=4096 field.blocks=65536", "field.width=4096 and field.blocks=65536"),
        ("reflow run=a recipe=papre", "Did you mean 'paper'"),
        ("reflow run=b pairs.guidance=1", "first flow"),
        ("sample run=a label=drak", "Did you mean 'dark'"),
        ("sample run=c guidance=1", "first flow"),
        ("sample run=c out=photos", "photos"),
        ("sample run=c out=s.csv", ".png"),
        ("sample run=c n=100000000 out=o.png", "A grid holds at most"),
        ("transport run=a input=photos out=x.png", "reverse=true"),
        ("transport run=a input=photos reverse=true out=x.png", ".npy"),
        ("transport run=b input=photos reverse=true out=x.npy", "label="),
        ("edit run=a input=photos/dark/0.png out=photos/dark/0.png", "overwrite"),
        ("evaluate run=c bits=2", "no density"),
        ("evaluate run=a checkpoint=7", "100, 200"),
        ("import from=missing.pth", "no file"),
        ("import from=photos/dark/0.png", "not a CIFAR-10 checkpoint"),
    ],
)
def test_invalid_image_command_fails_without_writing(image_cli, command, message):
    hashes = hash_files(".")
    image_cli.assert_fails(command, message)
    assert hash_files(".") == hashes


def test_missing_extra_is_named(image_cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "timm", None)
    image_cli.assert_fails("evaluate run=a features=dinov2", "timm", "'.[images]'")


@pytest.mark.parametrize(
    "command",
    [f"{TRAIN} name=x", "reflow run=a", "sample run=c n=9999 out=s.npy", f"{TRAIN} data.resolution=64"],
)
def test_low_disk_space_is_detected_before_writing(image_cli, monkeypatch, command):
    usage = shutil.disk_usage(".")._replace(free=10**5)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    hashes = hash_files(".")
    image_cli.assert_fails(command, "100.0 kB free")
    assert hash_files(".") == hashes


def test_grayscale_files_give_grayscale_samples_at_a_size_that_halves_unevenly(cli):
    Path("photos").mkdir()
    for index in range(10):
        Image.new("L", (14, 14), 20 * index).save(f"photos/{index}.png")
    cli(
        f"{PHOTOS} data.resolution=14 field.width=8 trainer.steps=2 trainer.snapshots=0 describe=false "
        "name=gray"
    )
    cli("distill run=gray method=consistency trainer.steps=2 trainer.snapshots=0 describe=false name=tuned")
    assert Image.open(cli("sample run=gray n=4 steps=2 solver=multistep")).mode == "L"
    assert np.load(cli("sample run=tuned n=4 steps=2 out=samples.npy")).shape == (4, 14, 14, 1)
