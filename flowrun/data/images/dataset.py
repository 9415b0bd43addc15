"""The base class of image data sets."""

import hashlib

import numpy as np
import torch
from torch import Tensor

from flowrun.core.devices import move_to_device
from flowrun.core.errors import ConfigError, DataError, suggest_choice
from flowrun.data.distributions import Distribution, Normal, Samples, Split
from flowrun.data.images.transform import ImageTransform, uint8_to_rows
from flowrun.data.transforms import TrainingData

MAX_DEVICE_CACHE_BYTES = 2**30


class ImageDataset(Distribution):
    """8-bit `pixels` of shape (n, height, width, channels), which may be memory-mapped.

    `indices` has the rows of each split. `labels` indexes `classes`, or is None for an unconditional flow.
    """

    kind = "image"
    limits_dimension = False

    def __init__(
        self,
        pixels: np.ndarray,
        content_hash: str,
        indices: dict[Split, Tensor],
        flip: bool,
        labels: Tensor | None,
        classes: list[str],
    ) -> None:
        self.pixels = pixels
        self.content_hash = content_hash
        self.indices = indices
        self.flip = flip
        self.labels = labels
        self.device_pixels: Tensor | None = None
        shape = (pixels.shape[3], *pixels.shape[1:3])
        if labels is None:
            self.transform = ImageTransform(shape, [], [])
        else:
            class_counts = labels[indices["train"]].bincount(minlength=len(classes)).tolist()
            self.transform = ImageTransform(shape, classes, class_counts)
        self.dim = self.transform.dim

    def cache_on_device(self, device: torch.device) -> None:
        if device.type != "cpu" and self.pixels.nbytes <= MAX_DEVICE_CACHE_BYTES:
            self.device_pixels = torch.from_numpy(np.array(self.pixels)).to(device)

    def count_rows(self, split: Split) -> int:
        return len(self.indices[split])

    def get_pixels(self, indices: Tensor) -> Tensor:
        if self.device_pixels is None:
            return torch.from_numpy(self.pixels[indices.numpy()])
        return self.device_pixels[move_to_device(indices, self.device_pixels.device)]

    def get_labels(self, indices: Tensor) -> Tensor | None:
        return None if self.labels is None else self.labels[indices]

    def sample_batch(self, n: int) -> Samples:
        indices = self.indices["train"][torch.randint(self.count_rows("train"), (n,))]
        pixels_uint8 = self.get_pixels(indices)
        if self.flip:
            is_unflipped = move_to_device(torch.rand(n, 1, 1, 1) < 0.5, pixels_uint8.device)
            pixels_uint8 = torch.where(is_unflipped, pixels_uint8, pixels_uint8.flip(2))
        return uint8_to_rows(pixels_uint8), self.get_labels(indices)

    def sample(self, n: int) -> Tensor:
        return self.sample_batch(n)[0].cpu()

    def get_batch(self, split: Split, n: int, start: int = 0) -> Samples:
        indices = self.indices[split][start : start + n]
        return uint8_to_rows(self.get_pixels(indices).cpu()), self.get_labels(indices)

    def compute_hash(self) -> str:
        labels = b"" if self.labels is None else self.labels.numpy().tobytes()
        content = f"{self.content_hash} {self.transform.classes}".encode() + labels
        return hashlib.sha256(content).hexdigest()[:16]

    def describe(self) -> list[str]:
        sizes = ", ".join(f"{self.count_rows(split):,} {split}" for split in ("train", "validation", "test"))
        lines = [f"Images: {sizes}, at {self.transform.shape[1]} pixels a side"]
        if self.transform.classes:
            lines.append(f"Classes: {', '.join(self.transform.classes)}")
        return lines


class PublicImageDataset(ImageDataset):
    """Trains on the first `train_count` images, and validates on the last tenth of the others.

    `class_indices` index `classes`. If any are `selected`, only the images of those classes are kept.
    """

    def __init__(
        self,
        pixels: np.ndarray,
        class_indices: np.ndarray,
        content_hash: str,
        train_count: int,
        classes: list[str],
        selected: list[str],
        uses_labels: bool,
        flip: bool,
    ) -> None:
        labels = torch.from_numpy(class_indices.astype(np.int64))
        validation_start = train_count + (len(pixels) - train_count) * 9 // 10
        train, test, validation = torch.arange(len(pixels)).tensor_split([train_count, validation_start])
        indices: dict[Split, Tensor] = {"train": train, "test": test, "validation": validation}
        if selected:
            selected_indices = [classes.index(name) for name in selected]
            is_selected = torch.isin(labels, torch.tensor(selected_indices))
            indices = {split: rows[is_selected[rows]] for split, rows in indices.items()}
            content_hash += str(selected_indices)
        super().__init__(pixels, content_hash, indices, flip, labels if uses_labels else None, classes)


def validate_classes(selected: list[str] | None, available: list[str]) -> list[str]:
    """Return the `selected` class names, sorted and unique. Each must be `available`."""
    for name in selected or []:
        if name not in available:
            raise ConfigError(f"There is no class '{name}'. {suggest_choice(name, available)}")
    return sorted(set(selected or []))


def create_unlabeled_image_data(shape: tuple[int, ...], images: Distribution | None) -> TrainingData:
    """Return the data of an imported model that generates images of `shape`, with any `images`."""
    transform = ImageTransform(shape, [], [])
    is_compatible = (
        isinstance(images, ImageDataset) and images.transform.state_dict() == transform.state_dict()
    )
    if images is not None and not is_compatible:
        raise DataError(f"The model generates unlabeled images of shape {shape}. Select data of that kind.")
    return TrainingData(transform, Normal(transform.dim), images or Distribution())


def get_image_transform(data: Distribution, source: Distribution, task_name: str) -> ImageTransform:
    """Return the transform of the images in `data`, after checking that `source` is compatible."""
    if not isinstance(data, ImageDataset) or not (source.is_standard_normal or task_name == "translate"):
        raise ConfigError(
            "Images are generated from the normal source. For other images, use task=translate."
        )
    if isinstance(source, ImageDataset):
        if source.transform.shape != data.transform.shape:
            raise ConfigError(
                f"The source images have shape {source.transform.shape}, and the data "
                f"{data.transform.shape}. Set only data.resolution, and for color data.channels=3."
            )
        if source.transform.classes or data.transform.classes:
            raise ConfigError(
                "task=translate takes no labels. Select with source.classes=[a] data.classes=[b]."
            )
        if source.compute_hash() == data.compute_hash():
            raise ConfigError(
                "The source is the same as the data. Pass source.path=, "
                "or source.classes=[a] data.classes=[b]."
            )
    return data.transform
