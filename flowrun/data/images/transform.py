"""Conversions between images and the points that flows work on: flat rows with values in [-1, 1]."""

import math
from dataclasses import asdict, dataclass
from typing import Any, Literal

import torch
from torch import Tensor

from flowrun.core.capabilities import Capability
from flowrun.core.errors import DataError
from flowrun.data.distributions import DataKind, Distribution, Normal, Split

Rounding = Literal["round", "truncate"]
STORED_SOURCE_VALUES = 2**18  # of held-out source images, with which a translation samples


def rows_to_images(x: Tensor, shape: tuple[int, ...]) -> Tensor:
    """View rows of pixels as images of `shape` (channels, height, width), in channels-last layout."""
    channels, height, width = shape
    return x.reshape(-1, height, width, channels).permute(0, 3, 1, 2)


def images_to_rows(images: Tensor) -> Tensor:
    return images.permute(0, 2, 3, 1).flatten(1)


def uint8_to_rows(pixels_uint8: Tensor) -> Tensor:
    """Return rows in [-1, 1] for 8-bit images of shape (n, height, width, channels)."""
    return pixels_uint8.flatten(1) / 127.5 - 1


def rows_to_uint8(z: Tensor, shape: tuple[int, ...], rounding: Rounding = "round") -> Tensor:
    """Invert `uint8_to_rows`. The paper's FID protocol truncates instead of rounding."""
    pixels = (rows_to_images(z, shape).permute(0, 2, 3, 1) + 1) * 127.5
    return (pixels.round() if rounding == "round" else pixels).clamp(0, 255).to(torch.uint8)


def compute_bits_per_dim(log_prob: Tensor, dim: int) -> Tensor:
    """Convert the log-density of rows that were dequantized over bins of width 1 / 127.5."""
    return -log_prob / (dim * math.log(2)) + math.log2(127.5)


@dataclass(eq=False)
class ImageTransform:
    """Maps images of shape (n, channels, height, width), with values in [0, 1], to rows and back.

    `classes` is empty unless the flow is conditioned on them. Latents (`is_latent`) are not rescaled.
    """

    shape: tuple[int, ...]
    classes: list[str]
    class_counts: list[int]
    is_latent: bool = False

    def __post_init__(self) -> None:
        self.masked_dims: list[int] = []
        self.state_dim = 0
        self.requires_condition = False
        self.has_numbers = True
        self.kind: DataKind = "image"
        self.pair_dtype = torch.float16
        self.stores_noise_as_key = True
        self.dim = math.prod(self.shape)
        self.condition_dim = 0
        self.numeric_condition_dim = 0
        self.class_count = len(self.classes)
        self.capabilities = frozenset({Capability.LARGE_IMAGES} if self.shape[1] >= 16 else ())
        self.log_scale = -self.dim * math.log(2)

    def convert_input(self, x: object) -> Tensor:
        """Return the user's float or uint8 images `x` as a float tensor."""
        images = torch.as_tensor(x)
        if images.shape[1:] != self.shape:
            raise DataError(f"Expected images of shape {('n', *self.shape)}, got {tuple(images.shape)}.")
        return images / 255 if images.dtype == torch.uint8 else images.float()

    def encode(self, x: Tensor) -> Tensor:
        return images_to_rows(x if self.is_latent else 2 * x - 1)

    def decode(self, z: Tensor) -> Tensor:
        return rows_to_images(z if self.is_latent else (z + 1) / 2, self.shape)

    def get_latent_transform(self) -> "ImageTransform":
        return ImageTransform(self.shape, [], [], is_latent=True)

    def get_array_layout(self) -> tuple[str, tuple[int, ...]]:
        """Return the dtype and the shape of one image in a .npy file."""
        channels, height, width = self.shape
        return ("float32", self.shape) if self.is_latent else ("uint8", (height, width, channels))

    def get_reading_context(self) -> dict[str, Any]:
        return {}

    def standardize_data(self, data: Distribution) -> Distribution:
        return data

    def standardize_source(self, source: Distribution) -> Distribution:
        return Normal(self.dim) if source.is_standard_normal else source

    def get_stored_source_rows(self, source: Distribution) -> dict[Split, Tensor] | None:
        if source.is_standard_normal or source.splits:
            return source.splits
        return {"train": source.get_points("test", max(8, STORED_SOURCE_VALUES // self.dim))}

    def sample_classes(self, uniform: Tensor) -> Tensor | None:
        if not self.classes:
            return None
        counts = torch.tensor(self.class_counts)
        return torch.searchsorted(counts.cumsum(0) / counts.sum(), uniform, right=True)

    def state_dict(self) -> dict[str, Any]:
        return {"kind": self.kind, **asdict(self)}
