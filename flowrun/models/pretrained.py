"""Pretrained networks that embed and compare images. They require the `images` extra."""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from flowrun.core.errors import CorruptRunError, MissingDependencyError, UserError, import_optional
from flowrun.core.files import get_cache_directory, load_tensors, save_tensors
from flowrun.core.logging import create_progress_bar
from flowrun.core.precision import mixed_precision, supports_bfloat16
from flowrun.data.images.decoding import ImageDecoder, compute_cache_key
from flowrun.data.images.transform import rows_to_images

EMBEDDING_BATCH_SIZE = 32


@contextmanager
def translate_download_errors(description: str, hint: str) -> Iterator[None]:
    """Report any failure inside the block as a failure to load `description`."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # each library has its own exceptions for a failed download
        reason = (str(error).strip().splitlines() or [type(error).__name__])[0][:120].rstrip(".")
        raise MissingDependencyError(f"Cannot load {description} ({reason}). {hint}") from error


def load_timm_model(name: str, **options: object) -> nn.Module:
    hint = f"On a machine with a network, run `hf download timm/{name}`, and share its cache through HF_HOME."
    with translate_download_errors(f"timm/{name}", hint):
        return import_optional("timm", "images").create_model(name, pretrained=True, **options).eval()


def convert_to_rgb(pixels_uint8: Tensor) -> Tensor:
    """Return images of shape (n, height, width, channels) with shape (n, 3, height, width)."""
    return pixels_uint8.permute(0, 3, 1, 2).expand(-1, 3, -1, -1)


class LPIPS:
    """The VGG variant of the perceptual distance (Zhang et al. 2018), between rows of images of `shape`."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        with warnings.catch_warnings(action="ignore"):  # about its deprecated use of torchvision
            self.network = import_optional("lpips", "images").LPIPS(net="vgg", pnet_rand=True, verbose=False)
        weights = load_timm_model("vgg16.tv_in1k").state_dict()  # torchvision's weights, from the same hub
        trunk = self.network.net
        trunk.load_state_dict(
            {key: weights[f"features.{key.split('.', 1)[1]}"] for key in trunk.state_dict()}
        )
        self.network.eval().requires_grad_(False).to(memory_format=torch.channels_last)
        self.shape = shape

    def __call__(self, a: Tensor, b: Tensor) -> Tensor:
        if next(self.network.parameters()).device != a.device:
            self.network.to(a.device)
        with mixed_precision(a.device):
            return (
                self.network(rows_to_images(a, self.shape), rows_to_images(b, self.shape)).float().flatten()
            )


class DINOv2:
    """Extracts the class token of the smallest DINOv2 (Oquab et al. 2023)."""

    metric_prefix = "dinov2_"
    distance_name = "dinov2_distance"

    def __init__(self, resolution: int, device: torch.device) -> None:
        self.input_size = 112 if resolution <= 64 else 224
        self.device = device
        self.network = load_timm_model("vit_small_patch14_dinov2.lvd142m", img_size=self.input_size).to(
            device
        )
        self.description = f"DINOv2 ViT-S/14 class token, bicubic to {self.input_size} pixels"

    def __call__(self, pixels_uint8: Tensor) -> tuple[Tensor, Tensor | None]:
        """Return the features of images of shape (n, height, width, channels), and no class logits."""
        x = convert_to_rgb(pixels_uint8.to(self.device)) / 255
        x = interpolate(x, self.input_size, mode="bicubic", antialias=True)
        mean, deviation = x.new_tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
        with mixed_precision(self.device):
            return self.network((x.clamp(0, 1) - mean) / deviation).float(), None


class Inception:
    """Extracts the features and logits of the standard FID and Inception Score, by torch-fidelity."""

    metric_prefix = "inception_"
    distance_name = "fid"

    def __init__(self, weights: str | None, device: torch.device) -> None:
        extractor_class = import_optional("torch_fidelity", "images").FeatureExtractorInceptionV3
        hint = "Pass a copy of torch-fidelity's weights-inception-2015-12-05 as inception_weights=FILE."
        with translate_download_errors("the Inception weights", hint):
            if weights is not None:
                torch.load(weights, weights_only=True)  # the library would run any code in the file
            self.network = extractor_class(
                "inception", ["2048", "logits_unbiased"], weights, verbose=True
            ).to(device)
        self.device = device
        origin = "2015-12-05" if weights is None else Path(weights).name
        self.description = f"Inception pool features ({origin}), TensorFlow bilinear to 299 pixels"

    def __call__(self, pixels_uint8: Tensor) -> tuple[Tensor, Tensor | None]:
        features, logits = self.network(convert_to_rgb(pixels_uint8.to(self.device)))
        return features, logits


FeatureExtractor = DINOv2 | Inception


class Backbone(nn.Module):
    """The last hidden layer of the timm model `name`, for images in [-1, 1] resized to `input_size`."""

    def __init__(self, name: str, input_size: int) -> None:
        super().__init__()
        self.input_size = input_size
        options = {"img_size": input_size} if name.startswith("vit") else {}
        self.network = load_timm_model(name, num_classes=0, **options)
        for key in ("mean", "std"):
            self.register_buffer(key, torch.tensor(self.network.pretrained_cfg[key]).view(3, 1, 1))  # type: ignore[index]
        self.to(memory_format=torch.channels_last)

    def forward(self, images: Tensor) -> Tensor:
        x = ((images + 1) / 2 - self.get_buffer("mean")) / self.get_buffer("std")
        x = x if x.shape[2] == self.input_size else interpolate(x, self.input_size, mode="bilinear")
        dtype = next(self.network.parameters()).dtype
        with mixed_precision(x.device, dtype == torch.float32):
            return self.network(x.to(dtype)).float()


@torch.no_grad()
def embed_images(decoder: ImageDecoder, backbone_name: str, device: torch.device) -> Tensor:
    """Return the features of the images of `decoder`, which are cached until a file changes."""
    key = compute_cache_key(decoder.paths, f"{backbone_name} {decoder.resolution} {decoder.bit_depth}")
    path = get_cache_directory() / "features" / f"{key}.pt"
    with suppress(CorruptRunError):
        return load_tensors(path)["features"]
    backbone = Backbone(backbone_name, decoder.resolution).to(device)
    images = iter(decoder)
    batches = []
    with create_progress_bar(len(decoder.paths), "image", delay=1) as bar:
        while batch := list(islice(images, EMBEDDING_BATCH_SIZE)):
            pixels_uint8 = torch.from_numpy(np.array(batch)).to(device)
            batches.append(backbone(convert_to_rgb(pixels_uint8) / 127.5 - 1).cpu())
            bar.update(len(batch))
    features = torch.cat(batches)
    save_tensors(path, {"features": features})
    return features


class DomainClassifier(nn.Module):
    """A `backbone` and a linear head, whose logit is positive for the data and negative for the source."""

    def __init__(self, backbone: str, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.shape = shape
        self.backbone = Backbone(backbone, max(64, shape[1]))
        with torch.no_grad():
            self.head = nn.Linear(self.extract_features(torch.zeros(1, math.prod(shape))).shape[1], 1)

    def train(self, mode: bool = True) -> Self:
        return super().train(False)  # keeps the pretrained batch statistics

    def freeze(self) -> Self:
        """Prepare for Jacobian-vector products, which do not work under autocast."""
        if supports_bfloat16(self.head.weight.device):
            self.backbone.network.bfloat16()
        return self.requires_grad_(False)

    def extract_features(self, x: Tensor) -> Tensor:
        return self.backbone(rows_to_images(x, self.shape))

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.extract_features(x))[:, 0]
