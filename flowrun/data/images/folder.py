"""A directory of the user's images as a data set."""

import hashlib
import json
import math
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

import filelock
import numpy as np
import torch
from msgspec import Meta

from flowrun.core.errors import DataError
from flowrun.core.files import (
    check_disk_space,
    get_cache_directory,
    open_atomic,
    remove_partial_files,
    write_json,
)
from flowrun.core.logging import create_progress_bar
from flowrun.core.types import Fraction, Seed
from flowrun.data.distributions import shuffle_indices, split_rows
from flowrun.data.images.dataset import ImageDataset, validate_classes
from flowrun.data.images.decoding import (
    DecodingOptions,
    ImageDecoder,
    compute_cache_key,
    describe_files,
    list_images,
)

MIN_IMAGES = 8
MAX_HELD_OUT_IMAGES = 5000


class PixelCache(NamedTuple):
    pixels: np.ndarray
    content_hash: str
    unreadable_paths: list[str]
    warnings: list[str]
    is_grayscale: bool


class ImageFolder(ImageDataset):
    """Every image below `path`, decoded once into a cache. conf/data/images.yaml describes the options.

    Grayscale files get three channels if they must match the `dim` of color data or of an imported model.
    """

    def __init__(
        self,
        path: str,
        decoding: DecodingOptions = DecodingOptions(),  # noqa: B008
        resolution: Annotated[int, Meta(ge=8, le=256)] = 32,
        classes: list[str] | None = None,
        labels: bool = False,
        flip: bool = True,
        held_out: Fraction = 0.05,
        split_seed: Seed = 0,
        skip_unreadable: bool = False,
        channels: Literal[1, 3] | None = 3,
        dim: int | None = None,
    ) -> None:
        root = Path(path)
        selected = validate_classes(classes, [directory.name for directory in root.glob("*/")])
        listings = [list_images(root / name, decoding.suffixes) for name in selected or [""]]
        files = [file for listing in listings for file in listing.images]
        labeled_files = files if labels else []
        unlabeled = [file for file in labeled_files if file.parent == root]
        if unlabeled:
            raise DataError(
                f"{unlabeled[0]} is in no class's subdirectory. Move it, or pass data.labels=false."
            )
        decoder = ImageDecoder(files, resolution, decoding.bit_depth, channels or 3, skip_unreadable)
        cache = load_pixel_cache(decoder)
        is_grayscale = cache.is_grayscale and channels is None and dim != 3 * resolution**2
        image_count = len(cache.pixels)
        if image_count < MIN_IMAGES:
            raise DataError(f"{path} has {image_count} readable images, and training requires {MIN_IMAGES}.")
        other_files = [file for listing in listings for file in listing.other_files]
        self.warnings = cache.warnings + describe_files(other_files, "Skipped files that are not images")

        unreadable = set(cache.unreadable_paths)
        directories = [
            file.relative_to(root).parts[0] for file in labeled_files if str(file) not in unreadable
        ]
        class_names, class_indices = np.unique(directories, return_inverse=True)
        held_out_count = max(1, min(MAX_HELD_OUT_IMAGES, image_count // 3, round(held_out * image_count)))
        super().__init__(
            cache.pixels[..., :1] if is_grayscale else cache.pixels,
            f"{cache.content_hash} {held_out_count} {split_seed}" + " grayscale" * is_grayscale,
            split_rows(shuffle_indices(image_count, split_seed), held_out_count, held_out_count),
            flip,
            torch.from_numpy(class_indices) if labels else None,
            class_names.tolist(),
        )

    def list_warnings(self) -> list[str]:
        return self.warnings


def load_pixel_cache(decoder: ImageDecoder) -> PixelCache:
    """Return the memory-mapped output of `decoder`, which is computed again when any file changes."""
    image_shape = (decoder.resolution, decoder.resolution, decoder.channels)
    key = compute_cache_key(decoder.paths, f"{image_shape} {decoder.skip_unreadable} {decoder.bit_depth}")
    path = get_cache_directory() / "images" / f"{key}.pixels"
    record_path = path.with_suffix(".json")
    if not (path.exists() and record_path.exists()):
        hint = "Lower data.resolution, or set FLOWRUN_CACHE to a directory on a larger disk."
        check_disk_space(path.parent, len(decoder.paths) * math.prod(image_shape), "The decoded images", hint)
        path.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(path.with_suffix(".lock")):
            if not (path.exists() and record_path.exists()):  # another process may have held the lock
                write_pixel_cache(decoder, path, record_path)
    record = json.loads(record_path.read_bytes())
    shape = (len(decoder.paths) - len(record["unreadable_paths"]), *image_shape)
    if path.stat().st_size != np.prod(shape):
        raise DataError(f"The cache {path} is corrupt. Delete it, and repeat the command.")
    return PixelCache(np.memmap(path, mode="r", shape=shape), **record)


def write_pixel_cache(decoder: ImageDecoder, path: Path, record_path: Path) -> None:
    digest = hashlib.sha256()
    is_grayscale = True
    remove_partial_files(path)
    try:
        with open_atomic(path) as file, create_progress_bar(len(decoder.paths), "image", delay=1) as bar:
            for pixels in decoder:
                file.write(pixels.tobytes())
                digest.update(pixels.tobytes())
                is_grayscale = is_grayscale and bool((pixels == pixels[..., :1]).all())
                bar.update()
    except DataError as error:
        if not decoder.unreadable_paths or decoder.skip_unreadable:
            raise
        raise DataError(f"{error} data.skip_unreadable=true skips such files.") from error
    record = {"content_hash": digest.hexdigest(), "unreadable_paths": decoder.unreadable_paths}
    write_json(record_path, record | {"warnings": decoder.warnings, "is_grayscale": is_grayscale})
