"""Translation and domain adaptation between two sets of images."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import flowrun
from flowrun.data.couplings.base import Batch
from flowrun.data.distributions import Normal
from flowrun.interpolants import Linear
from flowrun.models.flows.rectified import RectifiedFlow
from flowrun.training.objectives import FeatureMetric, FlowMatchingLoss
from tests.support import TINY_UNET, build_component, compute_jacobians, perturb_parameters, read_json

TRANSLATE = (
    f"train task=translate data=images data.path=photos/bright source.path=photos/dark {TINY_UNET} "
    "data.resolution=8 recipe=small trainer.batch_size=16 trainer.snapshots=0 "
    "trainer.keep=last trainer.lr=0.01"
)
TRANSLATE_CLASSES = "train task=translate data=images data.path=photos data.resolution=8"


def compute_mean_brightness(directory):
    return np.mean([np.asarray(Image.open(path)) for path in Path(directory).iterdir()])


def test_translation_runs_in_both_directions_and_distills_to_one_step(image_cli, small_backbone):
    cli = image_cli
    run = cli(f"{TRANSLATE} name=t trainer.steps=100 objective.features=0")
    assert (run / "plots" / "strips.png").exists()
    assert compute_mean_brightness(cli("transport run=t input=photos/dark out=forward steps=5")) > 190
    reversed_directory = cli("transport run=t input=photos/bright out=reversed steps=5 reverse=true")
    assert compute_mean_brightness(reversed_directory) < 65
    trajectory = Image.open(cli("transport run=t input=photos/dark/0.png frames=4 steps=6 out=frames.png"))
    assert (np.diff(np.asarray(trajectory).reshape(10, 4, -1).mean((0, 2))) > 20).all()

    shutil.move("photos/dark", "moved")
    cli.assert_fails("reflow run=t", "source.path=")
    assert flowrun.load("t").sample(3, steps=5).mean() > 0.7
    options = "trainer.steps=20 trainer.batch_size=16 trainer.snapshots=0 pairs.steps=4"
    cli(f"reflow run=t name=u source.path=moved {options}")
    cli(f"distill run=u name=v {options}")
    cli("evaluate run=v")
    metrics = read_json("outputs/v", "eval/best-n1000-default.json")
    assert {
        "taken_for_target": 1,
        "inputs_taken_for_target": 0,
        "network_calls": 1,
    }.items() <= metrics.items()
    assert 0.7 < metrics["distance_ratio"] < 1.3
    cli.assert_fails("score run=t input=moved", "no known density")
    cli.assert_fails("interpolate run=t out=i.png", "frames=")


def test_translations_share_domain_classifier(image_cli, small_backbone):
    for name in "tu":
        image_cli(f"{TRANSLATE} name={name} trainer.steps=3 objective.features=1 task.classifier_steps=100")
    assert "already finished" in image_cli.stderr
    classifier_name = read_json("outputs/t")["parent"]
    assert read_json("outputs/u")["parent"] == classifier_name
    assert read_json(f"outputs/{classifier_name}", "metrics.json")["accuracy"] == 1
    image_cli("runs")
    assert "├─ t" in image_cli.stdout
    assert "stale" not in image_cli.stdout
    image_cli.assert_fails(f"sample run={classifier_name}", "not a flow")


def test_sweep_job_and_single_command_share_run(image_cli):
    """A translation implies overrides of the source, which are not part of the user's request."""
    command = f"{TRANSLATE} trainer.steps=1 objective.features=0 describe=false"
    image_cli(f"{command} -m")
    run = image_cli(command)
    assert "already finished" in image_cli.stderr
    assert "source.resolution" not in read_json(run)["request"]


def test_feature_loss_equals_formula_of_paper():
    extract_features = nn.Sequential(nn.Linear(3, 5), nn.Tanh()).requires_grad_(False)
    flow = RectifiedFlow(perturb_parameters(build_component("field", "mlp", dim=3)), Linear())
    x0, x1 = torch.randn(2, 9, 3)
    feature_metric = FeatureMetric(extract_features, x0, x1)
    objective = FlowMatchingLoss(Normal(3), feature_metric=feature_metric, times="uniform", features=1.0)
    torch.manual_seed(1)
    actual = objective(flow, Batch(x0, x1), 0)["mixed"]

    def compute_feature_norm(x, direction):
        return (compute_jacobians(extract_features, x) @ direction[..., None]).square().mean()

    torch.manual_seed(1)
    t = torch.rand(9)
    xt = torch.lerp(x0, x1, t[:, None])
    scale = (x1 - x0).square().mean() / compute_feature_norm((x0 + x1) / 2, x1 - x0)
    expected = scale * compute_feature_norm(xt, x1 - x0 - flow.field(xt, t))
    gradients = (torch.autograd.grad(loss, list(flow.parameters())) for loss in (actual, expected))
    torch.testing.assert_close(*gradients)


def test_adaptation_embeds_image_directories_once(image_cli, small_backbone, monkeypatch):
    shutil.copytree("photos", "shifted")
    command = "train task=adapt data=images data.path=photos source.path=shifted"
    run = image_cli(f"{command} name=d field.width=16 data.resolution=16 trainer.steps=200")
    assert read_json(run, "metrics.json")["accuracy_flow"] == 1
    monkeypatch.setattr("flowrun.models.pretrained.load_timm_model", None)
    image_cli("evaluate run=d")
    Path("photos/empty").mkdir()
    image_cli.assert_fails(command, "empty has no images")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (TRANSLATE_CLASSES, "source is the same as the data"),
        (f"{TRANSLATE_CLASSES} data.classes=[brigt] source.classes=[dark]", "Did you mean 'bright'"),
        (f"{TRANSLATE_CLASSES} data.classes=[empty] source.classes=[dark]", "has no images"),
        (f"{TRANSLATE} source.resolution=16", "only data.resolution"),
        (f"{TRANSLATE} interpolant=ve", "interpolant=linear"),
        (f"{TRANSLATE} model=cnf", "model=rf"),
        ("train model=rf data=images data.path=photos data@source=moons", "task=translate"),
    ],
)
def test_translation_rejects_invalid_options(image_cli, command, message):
    Path("photos/empty").mkdir()
    image_cli.assert_fails(command, message)
