"""Writing of images, one batch at a time: as a grid, an array or a directory of PNG files."""

import math
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from flowrun.core import distributed
from flowrun.core.errors import OutputError
from flowrun.core.files import check_disk_space, open_atomic
from flowrun.core.logging import create_progress_bar
from flowrun.data.images.transform import ImageTransform, rows_to_uint8

MAX_GRID_PIXELS = 2**26
FILE_OVERHEAD_BYTES = 4096


def get_numbered_names(count: int) -> list[str]:
    return [f"{index:0{len(str(count - 1))}}" for index in range(count)]


def save_png(path: Path, pixels_uint8: np.ndarray) -> None:
    with open_atomic(path, durable=False) as file:
        Image.fromarray(pixels_uint8[..., 0] if pixels_uint8.shape[2] == 1 else pixels_uint8).save(
            file, "png"
        )


def tile_images(pixels_uint8: Tensor, column_count: int | None = None) -> np.ndarray:
    """Arrange images of shape (n, height, width, channels) in one image, with white borders."""
    column_count = column_count or math.ceil(math.sqrt(len(pixels_uint8)))
    padding = ((0, -len(pixels_uint8) % column_count), (1, 1), (1, 1), (0, 0))
    tiles = np.pad(pixels_uint8.cpu().numpy(), padding, constant_values=255)
    _, height, width, channels = tiles.shape
    rows = tiles.reshape(-1, column_count, height, width, channels).swapaxes(1, 2)
    return rows.reshape(-1, column_count * width, channels)


def save_grid(path: Path, pixels_uint8: Tensor, column_count: int | None = None) -> None:
    save_png(path, tile_images(pixels_uint8, column_count))


def check_image_output(path: Path, suffix: str, count: int, transform: ImageTransform) -> None:
    _, height, width = transform.shape
    if transform.is_latent and suffix != ".npy":
        raise OutputError(f"Latents are not images, so out={path} must end in .npy.")
    if suffix not in (".png", ".npy", "") or (not suffix and path.is_file()):
        raise OutputError(f"out={path} must end in .png (a grid) or .npy, or be a new directory.")
    if suffix == ".png" and count * height * width > MAX_GRID_PIXELS:
        raise OutputError(
            f"A grid holds at most {MAX_GRID_PIXELS // (height * width):,} such images, got {count:,}. "
            "Write a directory or a .npy file."
        )
    image_bytes = transform.dim * (4 if transform.is_latent else 1) + (0 if suffix else FILE_OVERHEAD_BYTES)
    check_disk_space(path.parent, count * image_bytes, "The images", "Request fewer, or choose another out=.")


def write_images(
    path: Path,
    batches: Iterable[Tensor],
    count: int,
    transform: ImageTransform,
    names: list[str] | None = None,
    column_count: int | None = None,
) -> None:
    """Write `count` standardized images from `batches`, in the format that the suffix of `path` names.

    In a directory, the files take their `names`. `path` is checked before the first batch is computed.
    """
    suffix = "" if path.is_dir() else path.suffix.lower()
    check_image_output(path, suffix, count, transform)

    def iter_decoded() -> Iterator[Tensor]:
        with create_progress_bar(count, "image") as bar:
            for z in batches:
                yield transform.decode(z) if transform.is_latent else rows_to_uint8(z, transform.shape)
                bar.update(len(z))

    if suffix == ".png":
        save_grid(path, torch.cat(list(iter_decoded())), column_count)
    elif suffix == ".npy":
        dtype, shape = transform.get_array_layout()
        with open_atomic(path) as file:
            header = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": (count, *shape)}
            np.lib.format.write_array_header_1_0(file, header)
            for batch in iter_decoded():
                file.write(batch.numpy().tobytes())
    else:
        images = (pixels for batch in iter_decoded() for pixels in batch.numpy())
        for pixels, name in zip(images, names or get_numbered_names(count), strict=True):
            image_path = (path / name).with_suffix(".png")
            while image_path.exists() and distributed.is_main_process():  # a.jpg and a.png are two inputs
                image_path = image_path.with_stem(f"{image_path.stem}_")
            save_png(image_path, pixels)
