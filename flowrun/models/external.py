"""Readers of models that were trained by other code. None of them runs code from the files."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from flowrun.core.errors import DataError, import_optional
from flowrun.core.types import Config
from flowrun.models.fields.diffusion import NoisePredictor
from flowrun.models.fields.unet import UNet
from flowrun.models.pretrained import translate_download_errors

OFFICIAL_LAYER_NAMES = {
    "norm_in": "GroupNorm_0",
    "conv_in": "Conv_0",
    "time": "Dense_0",
    "norm_out": "GroupNorm_1",
    "conv_out": "Conv_1",
    "shortcut": "Conv_2",
    "query": "NIN_0",
    "key": "NIN_1",
    "value": "NIN_2",
    "out": "NIN_3",
}


@dataclass(frozen=True)
class ExternalModel:
    """The config node and the `weights` of a field for images of `shape`, whose first time is `start`."""

    field: Config
    weights: dict[str, Tensor]
    shape: tuple[int, ...]
    start: float = 0.0
    is_distilled: bool = False  # whether it is a generator of one step


def get_target_name(component: type) -> str:
    return f"{component.__module__}.{component.__name__}"


def read_external_model(origin: str) -> ExternalModel:
    """Read a checkpoint file of the paper's code, or a diffusers model by its directory or its hub name."""
    path = Path(origin)
    if path.is_file():
        return read_official_checkpoint(path)
    if path.is_dir():
        return read_diffusers_model(path)
    if not re.fullmatch(r"\w[\w.-]*/[\w.-]+", origin) or path.suffix in (".pth", ".pt"):
        raise DataError(
            f"There is no file or directory {origin}. A hub name looks like google/ddpm-cifar10-32."
        )
    import_optional("diffusers", "teachers")
    hub = import_optional("huggingface_hub", "teachers")
    with translate_download_errors(origin, "Check the name and the network, or pass a downloaded directory."):
        for suffix in ("safetensors", "bin"):
            patterns = ["*.json", *(f"{prefix}diffusion_pytorch_model.{suffix}" for prefix in ("", "unet/"))]
            path = Path(hub.snapshot_download(origin, allow_patterns=patterns))
            if any(path.rglob(f"*.{suffix}")):
                break
    return read_diffusers_model(path)


def read_first_json(directory: Path, *names: str) -> tuple[Path, dict[str, Any]]:
    """Return the path and the content of the first of `names` that exists in `directory`."""
    path = next((directory / name for name in names if (directory / name).is_file()), directory / names[-1])
    try:
        return path, dict(json.loads(path.read_bytes()))
    except (FileNotFoundError, ValueError, TypeError) as error:
        raise DataError(
            f"{path} is missing or corrupt. Pass the directory of a diffusers pipeline."
        ) from error


def read_diffusers_model(directory: Path) -> ExternalModel:
    diffusers = import_optional("diffusers", "teachers")
    path, network = read_first_json(directory, "unet/config.json", "config.json")
    _, schedule = read_first_json(directory, "scheduler/scheduler_config.json", "scheduler_config.json")
    sizes = np.unique(network.get("sample_size") or 0)
    problems = {
        "is not a UNet2DModel": network.get("_class_name") != "UNet2DModel",
        "does not predict noise": schedule.get("prediction_type", "epsilon") != "epsilon",
        "has no beta schedule": "beta_schedule" not in schedule,
        "has no positional time embedding": network.get("time_embedding_type", "positional") != "positional",
        "works on latents": any((directory / name).exists() for name in ("vae", "vqvae")),
        "takes labels": network.get("num_class_embeds") or network.get("class_embed_type"),
        "is not for square images of 8 to 256 pixels": len(sizes) > 1 or not 8 <= sizes[0] <= 256,
        "has neither 1 nor 3 channels": network.get("in_channels", 3) not in (1, 3),
    }
    for problem, applies in problems.items():
        if applies:
            raise DataError(f"This model {problem}. flowrun imports unconditional, pixel-space DDPMs.")
    with translate_download_errors(f"the weights in {path.parent}", "Download them again."):
        model, report = diffusers.UNet2DModel.from_pretrained(
            path.parent, low_cpu_mem_usage=False, output_loading_info=True
        )
        signal_variances = (
            diffusers.DDPMScheduler.from_config(schedule).alphas_cumprod.double().clamp(min=1e-12)
        )
    invalid_keys = [*report["missing_keys"], *report["unexpected_keys"]]
    invalid_keys += [name for name, tensor in model.state_dict().items() if not tensor.isfinite().all()]
    if invalid_keys:
        raise DataError(
            f"The weights in {path.parent} do not fit its config.json: {invalid_keys[0]} is missing, "
            "unexpected or not finite. Download them again."
        )
    weights = {f"network.{name}": tensor for name, tensor in model.state_dict().items()}
    weights["log_ratios"] = (-0.5 * signal_variances.logit()).float()
    network_config = {key: value for key, value in model.config.items() if not key.startswith("_")}
    field = {
        "_target_": get_target_name(NoisePredictor),
        "network": json.loads(json.dumps(network_config)),  # turns tuples into lists, as in a stored config
        "steps": len(signal_variances),
        "lift": 0.0,
    }
    return ExternalModel(field, weights, (model.config.in_channels, int(sizes[0]), int(sizes[0])))


def map_official_names(network: UNet) -> dict[str, str]:
    """Return the name of each parameter of `network` in the authors' code, which has one list of blocks."""
    names = {}
    block_indices: dict[str, int] = {}
    for name, _ in network.named_parameters():
        block, _, tensor_name = name.rpartition(".")
        layer = OFFICIAL_LAYER_NAMES.get(block.rpartition(".")[2])
        if layer:
            block = block.rpartition(".")[0]
            if layer.startswith("NIN"):
                tensor_name = {"weight": "W", "bias": "b"}[tensor_name]
            tensor_name = f"{layer}.{tensor_name}"
        names[name] = f"all_modules.{block_indices.setdefault(block, len(block_indices))}.{tensor_name}"
    return names


def was_trained_at_one_time(optimizer_state: dict[str, Any], weight_shape: torch.Size) -> bool:
    """Return whether Adam's first moment of the first time layer, of `weight_shape`, has rank one.

    That layer's input depends only on t, so its gradient has rank one exactly when all batches share one t.
    """
    for state in optimizer_state.get("state", {}).values():
        if state["exp_avg"].shape == weight_shape:
            singular_values = torch.linalg.svdvals(state["exp_avg"].double())
            return bool(singular_values[1] < 1e-2 * singular_values[0])
    return False


def read_official_checkpoint(path: Path) -> ExternalModel:
    """Read the EMA weights of a CIFAR-10 checkpoint of the paper's code, which stores them without names."""
    scalar = np.float64(0).__reduce__()[0]  # the optimizer's learning rate is a NumPy scalar
    safe_globals: list[Any] = [
        np.dtype,
        np.dtypes.Float64DType,
        scalar,
        (scalar, "numpy.core.multiarray.scalar"),
    ]
    with torch.device("meta"):
        network = UNet((3, 32, 32))
    try:
        with torch.serialization.safe_globals(safe_globals):
            checkpoint = torch.load(path, map_location="cpu", weights_only=True)
        names = [name.removeprefix("module.") for name in checkpoint["model"] if not name.endswith("sigmas")]
        ema_weights = dict(zip(names, checkpoint["ema"]["shadow_params"], strict=True))
        weights = {
            name: (ema_weights[official].T if official.endswith(".W") else ema_weights[official]).detach()
            for name, official in map_official_names(network).items()
        }
        network.load_state_dict(weights, assign=True)
        if len(weights) != len(ema_weights):
            raise ValueError("it has further layers")
        is_distilled = was_trained_at_one_time(
            checkpoint.get("optimizer", {}), weights["time.0.weight"].shape
        )
    except Exception as error:  # a foreign file can raise nearly any exception
        raise DataError(
            f"{path} is not a CIFAR-10 checkpoint of the paper's code. For diffusers, pass the directory."
        ) from error
    field = {"_target_": get_target_name(UNet), "dropout": 0.15}
    is_distilled = is_distilled or "distil" in path.name.lower()
    return ExternalModel(field, weights, (3, 32, 32), start=1e-3, is_distilled=is_distilled)
