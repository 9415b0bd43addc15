"""The DDPM++ U-Net (Song et al. 2021), the image network of Liu et al. (2022)."""

import math
from collections.abc import Callable
from functools import partial
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from flowrun.core.errors import ConfigError
from flowrun.core.precision import Precision, mixed_precision
from flowrun.core.types import Fraction, Positive, Size
from flowrun.data.images.transform import images_to_rows, rows_to_images
from flowrun.models.fields.convolution import accelerate_convolutions
from flowrun.models.limits import check_parameter_count

Layer = TypeVar("Layer", nn.Linear, nn.Conv2d)
Norm = Callable[[int], nn.GroupNorm]


def initialize_layer(layer: Layer, variance: float = 1.0) -> Layer:
    nn.init.xavier_uniform_(layer.weight, math.sqrt(variance))
    assert layer.bias is not None
    nn.init.zeros_(layer.bias)
    return layer


def create_conv(inputs: int, outputs: int, size: int = 3, variance: float = 1.0) -> nn.Conv2d:
    return initialize_layer(nn.Conv2d(inputs, outputs, size, padding=size // 2), variance)


def create_group_norm(channels: int, group: int) -> nn.GroupNorm:
    """Use up to 32 groups of at least `group` channels. On a CPU, 16 is ten times faster than 4."""
    return nn.GroupNorm(math.gcd(max(1, channels // group), channels, 32), channels, eps=1e-6)


class Residual(nn.Module):
    """The residual block of BigGAN, which multiplies the resolution by `scale`: 0.5, 1 or 2."""

    def __init__(
        self, inputs: int, outputs: int, embedding: int, norm: Norm, dropout: float, scale: float
    ) -> None:
        super().__init__()
        self.dropout = dropout
        self.scale = scale
        self.norm_in = norm(inputs)
        self.conv_in = create_conv(inputs, outputs)
        self.time = initialize_layer(nn.Linear(embedding, outputs))
        self.norm_out = norm(outputs)
        self.conv_out = create_conv(outputs, outputs, variance=1e-10)
        self.shortcut = create_conv(inputs, outputs, 1) if inputs != outputs or scale != 1 else nn.Identity()

    def resample(self, x: Tensor) -> Tensor:
        if self.scale == 1:
            return x
        if self.scale < 1:
            return F.avg_pool2d(x, 2, ceil_mode=True)
        return F.interpolate(x, scale_factor=2.0).to(x.dtype)

    def forward(self, x: Tensor, embedding: Tensor) -> Tensor:
        h = self.conv_in(self.resample(F.silu(self.norm_in(x)))) + self.time(embedding)[..., None, None]
        h = self.conv_out(F.dropout(F.silu(self.norm_out(h)), self.dropout, self.training))
        return (self.shortcut(self.resample(x)) + h) * math.sqrt(0.5)


class Attention(nn.Module):
    """Single-head self-attention over all positions."""

    def __init__(self, channels: int, norm: Norm) -> None:
        super().__init__()
        self.norm_in = norm(channels)
        self.query, self.key, self.value = (
            initialize_layer(nn.Linear(channels, channels), 0.1) for _ in range(3)
        )
        self.out = initialize_layer(nn.Linear(channels, channels), 1e-10)

    def forward(self, x: Tensor, embedding: Tensor) -> Tensor:
        h = self.norm_in(x).flatten(2).mT[:, None]
        h = self.out(F.scaled_dot_product_attention(self.query(h), self.key(h), self.value(h)))
        return (x + rows_to_images(h, x.shape[1:])) * math.sqrt(0.5)


class UNet(nn.Module):
    """The defaults are the paper's. Each square of `patch` pixels a side is one input position."""

    def __init__(
        self,
        shape: tuple[int, ...],
        classes: int = 0,
        width: Size = 128,
        multipliers: tuple[Size, ...] = (1, 2, 2, 2),
        blocks: Size = 4,
        attention: tuple[Size, ...] = (16,),
        patch: Size = 1,
        group: Size = 4,
        dropout: Fraction = 0.15,
        precision: Precision = "auto",
        max_frequency: Positive = 999.0,
    ) -> None:
        super().__init__()
        if len(shape) != 3:
            raise ConfigError("The U-Net takes images. For a table, use field=mlp.")
        if width % 8 or not multipliers:
            raise ConfigError(
                "field.width must be a multiple of 8 and field.multipliers non-empty, "
                f"got {width} and {list(multipliers)}."
            )
        if shape[1] % patch:
            raise ConfigError(f"data.resolution must be a multiple of field.patch={patch}, got {shape[1]}.")
        parameter_estimate = 60 * (blocks + 1) * sum((width * multiplier) ** 2 for multiplier in multipliers)
        check_parameter_count(parameter_estimate, f"field.width={width} and field.blocks={blocks}")
        self.shape = shape
        self.width = width
        self.patch = patch
        self.max_frequency = max_frequency
        self.precision = precision
        patch_channels = shape[0] * patch**2
        size = shape[1] // patch
        embedding = 4 * width
        self.time = nn.Sequential(
            initialize_layer(nn.Linear(width, embedding)),
            nn.SiLU(),
            initialize_layer(nn.Linear(embedding, embedding)),
        )
        self.stem = create_conv(patch_channels, width)
        norm = partial(create_group_norm, group=group)

        def create_block(inputs: int, outputs: int, scale: float = 1) -> Residual:
            return Residual(inputs, outputs, embedding, norm, dropout, scale)

        # Each stage of the encoder outputs a skip connection, and each stage of the decoder consumes one.
        encoder: list[list[nn.Module]] = []
        skips = [width]
        for level, multiplier in enumerate(multipliers):
            if level:
                encoder.append([create_block(skips[-1], skips[-1], 0.5)])
                skips.append(skips[-1])
            for _ in range(blocks):
                encoder.append([create_block(skips[-1], width * multiplier)])
                encoder[-1] += [Attention(width * multiplier, norm)] if size >> level in attention else []
                skips.append(width * multiplier)
        channels = skips[-1]
        middle = [
            create_block(channels, channels),
            Attention(channels, norm),
            create_block(channels, channels),
        ]
        decoder: list[list[nn.Module]] = []
        for level, multiplier in reversed(list(enumerate(multipliers))):
            for _ in range(blocks + 1):
                decoder.append([create_block(channels + skips.pop(), width * multiplier)])
                channels = width * multiplier
            decoder[-1] += [Attention(channels, norm)] if size >> level in attention else []
            decoder[-1] += [create_block(channels, channels, 2)] if level else []
        self.encoder = nn.ModuleList(map(Stage, encoder))
        self.middle = Stage(middle)
        self.decoder = nn.ModuleList(map(Stage, decoder))
        self.head = nn.Sequential(
            norm(channels), nn.SiLU(), create_conv(channels, patch_channels, variance=1e-10)
        )
        self.labels = nn.Embedding(classes + 1, embedding) if classes else None
        accelerate_convolutions(self)

    def forward(self, x: Tensor, t: Tensor, cond: Tensor | None = None) -> Tensor:
        """Return the velocity of flat images `x`. `cond` has class indices, with -1 for no class."""
        angles = self.max_frequency * t[:, None] * torch.logspace(0, -4, self.width // 2, device=t.device)
        embedding = self.time(torch.cat([angles.sin(), angles.cos()], dim=1))
        if self.labels is not None:
            embedding = embedding + (self.labels.weight[0] if cond is None else self.labels(cond + 1))
        embedding = F.silu(embedding)
        with mixed_precision(x.device, self.precision == "auto"):
            h = self.stem(F.pixel_unshuffle(rows_to_images(x, self.shape), self.patch))
            skips = [h]
            for stage in self.encoder:
                h = stage(h, embedding)
                skips.append(h)
            h = self.middle(h, embedding)
            for stage in self.decoder:
                skip = skips.pop()
                if h.shape[2] != skip.shape[2]:  # halving an odd size has rounded it up
                    h = h[:, :, :-1, :-1]
                h = stage(torch.cat([h, skip], dim=1), embedding)
            return images_to_rows(F.pixel_shuffle(self.head(h), self.patch)).to(x.dtype)


class Stage(nn.ModuleList):
    """A sequence of blocks that all take the time embedding."""

    def forward(self, x: Tensor, embedding: Tensor) -> Tensor:
        for block in self:
            x = block(x, embedding)
        return x
