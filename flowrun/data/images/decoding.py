"""Listing and decoding of image files."""

import os
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
import torch
from msgspec import Meta
from PIL import ExifTags, Image, ImageOps

from flowrun.core.errors import DataError
from flowrun.core.files import hash_text
from flowrun.core.types import OptionGroup

# heic and heif are listed so that such a file is reported as unreadable instead of skipped.
DEFAULT_SUFFIXES = [
    "apng", "avif", "bmp", "dds", "gif", "heic", "heif", "j2k", "jfif", "jp2", "jpe", "jpeg", "jpg", "jpx",
    "pbm", "pcx", "pgm", "png", "pnm", "ppm", "qoi", "sgi", "tga", "tif", "tiff", "webp",
]  # fmt: skip
MAX_IMAGES = 20_000_000
IMAGES_PER_TASK = 16  # submitting a single small image to a thread costs a fifth of decoding it
TASKS_PER_THREAD = 4  # bounds the decoded images that are held in memory
MIN_16_BIT_PEAK = 2**14  # below this, 16-bit files probably hold 10, 12 or 14 bits
TRANSPOSES_BY_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


@dataclass(frozen=True)
class DecodingOptions(OptionGroup):
    """Which files are images, and how their values are scaled. conf/data/images.yaml describes each."""

    suffixes: list[str] | None = None
    bit_depth: Annotated[int, Meta(ge=1, le=32)] | None = None


class ImageListing(NamedTuple):
    images: list[Path]
    other_files: list[Path]


class DecodedImage(NamedTuple):
    pixels: np.ndarray  # uint8, of shape (resolution, resolution, channels)
    peak: int | None  # the largest stored value, if the file has more than 8 bits per channel
    frame_count: int


def list_images(root: Path, suffixes: Sequence[str] | None = None) -> ImageListing:
    """Return the files below `root` in a fixed order, without hidden files and directories."""
    if not root.is_dir():
        raise DataError(f"{root} is not a directory. Give the path of a directory of images.")
    accepted = {suffix.lower().lstrip(".") for suffix in suffixes or DEFAULT_SUFFIXES}
    listing = ImageListing([], [])
    visited = set()
    for directory, subdirectories, names in os.walk(root, followlinks=True):
        visited.add(os.path.realpath(directory))
        subdirectories[:] = sorted(
            name
            for name in subdirectories
            if not name.startswith(".") and os.path.realpath(Path(directory, name)) not in visited
        )
        for path in (Path(directory, name) for name in sorted(names) if not name.startswith(".")):
            (listing.images if path.suffix.lower()[1:] in accepted else listing.other_files).append(path)
        if len(listing.images) > MAX_IMAGES:
            raise DataError(f"{root} has more than {MAX_IMAGES:,} images, which is the limit.")
    if not listing.images:
        raise DataError(f"{root} has no images. The suffixes that are read: {', '.join(sorted(accepted))}.")
    return listing


def describe_files(paths: Sequence[Path | str], description: str) -> list[str]:
    """Return one line that counts `paths` and names the first, or no line if there are none."""
    return [f"{description}: {len(paths):,}, such as {paths[0]}"] if paths else []


def apply_exif_orientation(image: Image.Image) -> Image.Image:
    """Return `image` upright. Unlike `ImageOps.exif_transpose`, this tolerates malformed EXIF data."""
    image.load()  # a TIFF file applies its own orientation here
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        return image.transpose(TRANSPOSES_BY_ORIENTATION[image.getexif()[ExifTags.Base.Orientation]])
    return image


def reduce_bit_depth(values: np.ndarray, bit_depth: int) -> Image.Image:
    maximum = 2**bit_depth - 1
    if values.min() < 0 or values.max() > maximum:
        raise ValueError(
            f"its values span {values.min()} to {values.max()}, outside the range of {bit_depth} bits "
            "(see data.bit_depth)"
        )
    return Image.fromarray((values / (maximum / 255)).round().astype(np.uint8))


def read_image(path: Path, resolution: int, channels: int = 3, bit_depth: int | None = None) -> DecodedImage:
    """Decode the central square of the first frame at `path`, upright and on a white background."""
    size = (resolution, resolution)
    try:
        with Image.open(path) as file:
            frame_count = 1 if file.format == "MPO" else getattr(file, "n_frames", 1)  # MPO adds previews
            is_truncated = not file.mode.startswith("I") and any(";16" in str(tile[3]) for tile in file.tile)
            file.draft(None, (2 * resolution, 2 * resolution))  # JPEG can decode at a fraction of its size
            image = apply_exif_orientation(file)
            peak = None
            if image.mode == "F":
                raise ValueError("floating-point pixels have no fixed range")
            if image.mode.startswith("I"):  # Pillow would clip these to 8 bits
                values = np.asarray(image)
                peak = int(values.max())
                image = reduce_bit_depth(values, bit_depth or 16)
            elif is_truncated:  # Pillow keeps the high byte of 16-bit color
                if bit_depth not in (None, 16):
                    raise ValueError(f"16-bit color files cannot be read at a bit depth of {bit_depth}")
                peak = 256 * int(np.asarray(image.convert("RGB")).max()) + 255
            if image.has_transparency_data:
                image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
            mode = "RGB" if channels == 3 else "L"
            image = ImageOps.fit(image if image.mode == mode else image.convert(mode), size)
    except (OSError, ValueError, SyntaxError, TypeError, EOFError, Image.DecompressionBombError) as error:
        raise DataError(
            f"Cannot read the image {path}: {str(error).rstrip('.')}. Convert or remove it."
        ) from error
    return DecodedImage(np.asarray(image).reshape(resolution, resolution, channels), peak, frame_count)


class ImageDecoder:
    """Decodes `paths` in parallel, and records in `warnings` what it could not use."""

    def __init__(
        self,
        paths: list[Path],
        resolution: int,
        bit_depth: int | None,
        channels: int = 3,
        skip_unreadable: bool = False,
    ) -> None:
        self.paths = paths
        self.resolution = resolution
        self.bit_depth = bit_depth
        self.channels = channels
        self.skip_unreadable = skip_unreadable
        self.unreadable_paths: list[str] = []
        self.multi_frame_paths: list[str] = []

    def try_read_images(self, paths: list[Path]) -> list[DecodedImage | DataError]:
        results: list[DecodedImage | DataError] = []
        for path in paths:
            try:
                results.append(read_image(path, self.resolution, self.channels, self.bit_depth))
            except DataError as error:
                results.append(error)
        return results

    def __iter__(self) -> Iterator[np.ndarray]:
        """Yield the uint8 pixels of each readable image, in order."""
        peaks = {}
        thread_count = torch.get_num_threads()
        batch_size = thread_count * TASKS_PER_THREAD * IMAGES_PER_TASK
        with ThreadPoolExecutor(thread_count) as pool:
            for start in range(0, len(self.paths), batch_size):
                paths = self.paths[start : start + batch_size]
                tasks = [paths[i : i + IMAGES_PER_TASK] for i in range(0, len(paths), IMAGES_PER_TASK)]
                images = chain.from_iterable(pool.map(self.try_read_images, tasks))
                for path, image in zip(paths, images, strict=True):
                    if isinstance(image, DataError):
                        self.unreadable_paths.append(str(path))
                        if not self.skip_unreadable or len(self.unreadable_paths) == len(self.paths):
                            raise image
                        continue
                    if image.peak is not None:
                        peaks[image.peak] = path
                    if image.frame_count > 1:
                        self.multi_frame_paths.append(str(path))
                    yield image.pixels
        if self.bit_depth is None and peaks and max(peaks) < MIN_16_BIT_PEAK:
            peak = max(peaks)
            raise DataError(
                f"The 16-bit images, such as {peaks[peak]}, have no value above {peak:,}, so their bit depth "
                f"is ambiguous. Pass data.bit_depth={max(8, peak.bit_length())}, or 16 if they are dark."
            )

    @property
    def warnings(self) -> list[str]:
        return [
            *describe_files(self.unreadable_paths, "Skipped unreadable images"),
            *describe_files(self.multi_frame_paths, "Files of which only the first page or frame was read"),
        ]


def compute_cache_key(paths: list[Path], options: str) -> str:
    """Return a key that changes with `options`, and when any of `paths` is modified."""
    statuses = ((path, path.stat()) for path in paths)
    lines = [f"{path.absolute()} {status.st_size} {status.st_mtime_ns}" for path, status in statuses]
    return hash_text("\n".join([options, *lines]), length=24)
