"""Import of pretrained models, from generated files in their formats."""

import json
import math
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.nn import functional as F

import flowrun
from flowrun.data.images.transform import images_to_rows, rows_to_images
from flowrun.models.external import map_official_names, read_official_checkpoint
from flowrun.models.fields.unet import UNet
from tests.support import read_json


def test_exact_noise_predictor_gives_exact_velocity(cli, ddpm_directory):
    """For data N(0, s^2), at a step where the signal's variance is a, E[noise | y] is linear in y."""
    field = flowrun.load(cli("import from=ddpm"), device="cpu").flow.field
    s = 0.5
    signal_variances = np.cumprod(1 - np.linspace(1e-4, 0.02, 1000))

    def predict_noise(y, step):
        a = torch.tensor(np.interp(step, np.arange(1000), signal_variances)).float().view(-1, 1, 1, 1)
        return SimpleNamespace(sample=(1 - a).sqrt() * y / (a * s**2 + 1 - a))

    field.network.forward = predict_noise
    t = torch.tensor([0.0, 0.05, 0.3, 0.6, 0.9, 0.98])
    x = torch.randn(6, 192)
    expected = ((t * s**2 - (1 - t)) / ((1 - t) ** 2 + (t * s) ** 2))[:, None] * x
    torch.testing.assert_close(field(x, t), expected, rtol=0.01, atol=0.005)


def test_imported_model_can_be_reflowed_and_distilled(cli, ddpm_directory):
    cli("import from=ddpm name=teacher")
    options = "pairs.n=20 pairs.steps=2 trainer.steps=4 trainer.batch_size=4 device=cpu"
    reflowed = cli(f"reflow run=teacher {options}")
    assert read_json(reflowed)["recipe"] == "brief"
    distilled = cli(f"distill run={reflowed} {options}")
    assert read_json(distilled)["weights"] != read_json(reflowed)["weights"], "no gradient at t = 0"
    assert flowrun.load(distilled).sample(2).isfinite().all()
    cli.assert_fails("evaluate run=teacher", "data=cifar10")


def test_import_rejects_other_prediction_type(cli, ddpm_directory):
    path = ddpm_directory / "scheduler" / "scheduler_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"prediction_type": "v_prediction"}))
    cli.assert_fails("import from=ddpm", "does not predict noise")


@pytest.mark.parametrize("is_missing", [True, False])
def test_import_rejects_missing_or_non_finite_diffusers_weights(cli, ddpm_directory, is_missing):
    safetensors = pytest.importorskip("safetensors.torch")
    path = ddpm_directory / "unet" / "diffusion_pytorch_model.safetensors"
    weights = safetensors.load(path.read_bytes())
    bias = weights.pop("conv_out.bias")
    safetensors.save_file(weights if is_missing else weights | {"conv_out.bias": bias * math.nan}, path)
    cli.assert_fails("import from=ddpm", "conv_out.bias")
    assert not Path("outputs").exists()


class OfficialNetwork:
    """DDPM++ as functions of the authors' list of modules. A layer draws its weights when it is applied."""

    def __init__(self):
        self.tensors = {}
        self.module_index = -1

    def create_parameters(self, name, shape, outputs, suffixes=("weight", "bias"), mean=0.0):
        prefix = f"module.all_modules.{self.module_index}.{name}".rstrip(".")
        weight = mean + torch.randn(shape) / math.sqrt(math.prod(shape) / outputs + 9)
        bias = 0.1 * torch.randn(outputs)
        self.tensors |= {f"{prefix}.{suffixes[0]}": weight, f"{prefix}.{suffixes[1]}": bias}
        return weight, bias

    def apply_linear(self, name, x, outputs):
        return F.linear(x, *self.create_parameters(name, (outputs, x.shape[1]), outputs))

    def apply_conv(self, name, x, outputs, size=3):
        weight, bias = self.create_parameters(name, (outputs, x.shape[1], size, size), outputs)
        return F.conv2d(x, weight, bias, padding=size // 2)

    def apply_norm(self, name, x):
        return F.group_norm(x, 32, *self.create_parameters(name, x.shape[1:2], x.shape[1], mean=1), eps=1e-6)

    def apply_nin(self, name, x):
        weight, bias = self.create_parameters(name, (256, 256), 256, ("W", "b"))
        return torch.einsum("bihw,io->bohw", x, weight) + bias[:, None, None]

    def start_module(self):
        self.module_index += 1
        return self

    def apply_residual(self, x, outputs, resample=None):
        h = F.silu(self.start_module().apply_norm("GroupNorm_0", x))
        if resample:
            h = resample(h)
            x = resample(x)
        h = self.apply_conv("Conv_0", h, outputs)
        h = h + self.apply_linear("Dense_0", F.silu(self.time_embedding), outputs)[..., None, None]
        h = self.apply_conv("Conv_1", F.silu(self.apply_norm("GroupNorm_1", h)), outputs)
        if resample or x.shape[1] != outputs:
            x = self.apply_conv("Conv_2", x, outputs, 1)
        return (h + x) / 2**0.5

    def apply_attention(self, x):
        h = self.start_module().apply_norm("GroupNorm_0", x)
        q, k, v = (self.apply_nin(f"NIN_{index}", h).flatten(2) for index in range(3))
        return (x + self.apply_nin("NIN_3", (v @ (q.mT @ k / 16).softmax(2).mT).view_as(x))) / 2**0.5

    def __call__(self, x, t):
        angles = 999 * t[:, None] * 10000 ** (-torch.arange(64) / 63)
        embedding = self.start_module().apply_linear("", torch.cat([angles.sin(), angles.cos()], 1), 512)
        self.time_embedding = self.start_module().apply_linear("", F.silu(embedding), 512)
        skips = [self.start_module().apply_conv("", x, 128)]
        for level, width in enumerate([128, 256, 256, 256]):
            for _ in range(4):
                h = self.apply_residual(skips[-1], width)
                skips.append(self.apply_attention(h) if level == 1 else h)
            if level < 3:
                skips.append(self.apply_residual(skips[-1], width, lambda x: F.avg_pool2d(x, 2)))
        h = self.apply_residual(self.apply_attention(self.apply_residual(skips[-1], 256)), 256)
        for level, width in enumerate([256, 256, 256, 128]):
            for _ in range(5):
                h = self.apply_residual(torch.cat([h, skips.pop()], 1), width)
            if level == 2:
                h = self.apply_attention(h)
            if level < 3:
                h = self.apply_residual(h, width, lambda x: F.interpolate(x, scale_factor=2))
        h = F.silu(self.start_module().apply_norm("", h))
        return self.start_module().apply_conv("", h, 3)


def save_official_checkpoint(path, ema_weights, optimizer_state):
    checkpoint = {
        "model": {"module.sigmas": torch.zeros(1000)} | dict.fromkeys(ema_weights, torch.zeros(1)),
        "ema": {"decay": 0.999999, "num_updates": 9, "shadow_params": list(ema_weights.values())},
        "optimizer": {"state": optimizer_state, "param_groups": [{"lr": np.float64(2e-4)}]},
        "step": 9,
    }
    torch.save(checkpoint, path)


def test_official_checkpoint_gives_its_ema_network(tmp_path):
    official = OfficialNetwork()
    x = torch.randn(1, 3, 32, 32)
    t = torch.tensor([0.37])
    expected = official(x, t)
    assert official.module_index == 54
    save_official_checkpoint(tmp_path / "checkpoint_8.pth", official.tensors, {})
    with torch.device("meta"):
        network = UNet((3, 32, 32), precision="float32").eval()
    network.load_state_dict(read_official_checkpoint(tmp_path / "checkpoint_8.pth").weights, assign=True)
    with torch.no_grad():
        actual = rows_to_images(network(images_to_rows(x), t), (3, 32, 32))
    torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-3)


def save_zero_checkpoint(path, training_times):
    """Save an official checkpoint of zero weights, with Adam's state after training at `training_times`."""
    with torch.device("meta"):
        network = UNet((3, 32, 32))
    weights = {
        f"module.{official_name}": torch.zeros(()).expand(network.get_parameter(name).shape)
        for name, official_name in map_official_names(network).items()
    }
    time_layer = torch.nn.Linear(128, 512)
    optimizer = torch.optim.Adam(time_layer.parameters())
    for t in training_times.split(16):
        angles = 999 * t[:, None] * torch.logspace(0, -4, 64)
        optimizer.zero_grad()
        time_layer(torch.cat([angles.sin(), angles.cos()], dim=1)).backward(torch.randn(len(t), 512))
        optimizer.step()
    save_official_checkpoint(path, weights, optimizer.state_dict()["state"])


@pytest.mark.parametrize(
    ("training_times", "is_distilled"), [(torch.linspace(0, 1, 64), False), (torch.full((64,), 1e-3), True)]
)
def test_distilled_official_checkpoint_is_detected(tmp_path, training_times, is_distilled):
    save_zero_checkpoint(tmp_path / "checkpoint_8.pth", training_times)
    assert read_official_checkpoint(tmp_path / "checkpoint_8.pth").is_distilled == is_distilled


@pytest.mark.slow
def test_distilled_official_checkpoint_is_imported_as_one_step_generator(cli):
    save_zero_checkpoint("checkpoint_8.pth", torch.full((64,), 1e-3))
    run = cli("import from=checkpoint_8.pth device=cpu")
    assert read_json(run)["model"] == "distilled"
    assert read_json(run, "metrics.json")["network_calls"] == 1
    cli.assert_fails(f"sample run={run} steps=2", "distilled for steps=1")
