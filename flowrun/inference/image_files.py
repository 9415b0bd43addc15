"""The commands' operations on image files."""

import math
from collections.abc import Iterator
from itertools import islice, pairwise
from pathlib import Path

import numpy as np
import polars as pl
import torch
from torch import Tensor

from flowrun.core.errors import DataError, OutputError, UnsupportedOperationError, reject_options
from flowrun.core.logging import logger
from flowrun.data.images.decoding import ImageDecoder, describe_files, list_images
from flowrun.data.images.transform import ImageTransform, uint8_to_rows
from flowrun.data.images.writer import get_numbered_names, write_images
from flowrun.inference.files import (
    Destination,
    EditOptions,
    InputOptions,
    InterpolateOptions,
    SampleOptions,
    ScoreOptions,
    TransportOptions,
)
from flowrun.inference.images import TrainedImageFlow
from flowrun.inference.table_files import check_suffix, write_chunks
from flowrun.runs.directory import get_solver_suffix

DEFAULT_SAMPLE_COUNT = 64


class ImageInput:
    """An image file, a directory of them, or an array as `write_images` writes it. `names` has one each."""

    def __init__(self, path: Path, transform: ImageTransform, bit_depth: int | None) -> None:
        self.transform = transform
        self.array = None
        if not path.exists():
            raise DataError(f"{path} does not exist. Give an image, a directory of images or a .npy file.")
        if path.suffix.lower() == ".npy":
            self.array = open_image_array(path, transform)
            self.names = get_numbered_names(len(self.array))
            return
        if transform.is_latent:
            raise DataError(
                "A forward transport takes latents in a .npy file. To encode images, pass reverse=true."
            )
        paths, other_files = list_images(path) if path.is_dir() else ([path], [])
        for line in describe_files(other_files, "Skipped files that are not images"):
            logger.warning(line)
        channels, resolution, _ = transform.shape
        self.decoder = ImageDecoder(paths, resolution, bit_depth, channels)
        self.names = [str(file.relative_to(path if path.is_dir() else path.parent)) for file in paths]

    def iter_batches(self, batch_size: int) -> Iterator[Tensor]:
        """Yield the images as standardized rows."""
        images = iter(self.decoder if self.array is None else self.array)
        while batch := list(islice(images, batch_size)):
            x = torch.from_numpy(np.stack(batch))
            yield self.transform.encode(x) if self.transform.is_latent else uint8_to_rows(x)
        for line in self.decoder.warnings if self.array is None else []:
            logger.warning(line)


def open_image_array(path: Path, transform: ImageTransform) -> np.ndarray:
    try:
        array = np.lib.format.open_memmap(path, mode="r")
    except ValueError as error:
        raise DataError(f"Cannot read {path}: {error}") from error
    dtype, shape = transform.get_array_layout()
    if array.shape[1:] != shape or array.dtype != dtype or not len(array):
        raise DataError(
            f"{path} has {array.dtype} of shape {array.shape}. Expected {dtype} of shape (n, "
            f"{', '.join(map(str, shape))})."
        )
    return array


def require_path(destination: Destination) -> Path:
    if not isinstance(destination, Path):
        raise OutputError("Images require out=: a .png grid, a .npy array or a new directory.")
    return destination


class ImageFiles:
    """Applies `trained` to image files."""

    def __init__(self, trained: TrainedImageFlow, input_options: InputOptions) -> None:
        self.trained = trained
        self.bit_depth = input_options.bit_depth or trained.traits.data_config.get("bit_depth")

    def open_input(self, path: str, transform: ImageTransform) -> ImageInput:
        return ImageInput(Path(path), transform, self.bit_depth)

    def get_default_sample_name(self, options: SampleOptions) -> str:
        return f"seed{options.seed}-steps{options.steps or 'default'}{get_solver_suffix(options.solver)}.png"

    def sample_to_file(self, options: SampleOptions, destination: Destination) -> None:
        reject_options(
            "applies only to tables",
            given=options.given,
            where=options.where,
            log_prob=options.log_prob or None,
        )
        n = options.n or DEFAULT_SAMPLE_COUNT
        solve_options = self.trained.create_solve_options(False, options.steps, options.solver)
        batches = self.trained.iter_samples(n, options.seed, solve_options, options.label, options.guidance)
        write_images(require_path(destination), batches, n, self.trained.transform)

    def score_file(self, options: ScoreOptions, destination: Destination) -> None:
        trained = self.trained
        trained.check_density()
        check_suffix(destination, (".csv", ".tsv", ".parquet"))
        images = self.open_input(options.input, trained.transform)
        logger.info("These are estimates: they use Hutchinson's trace and one dequantization.")
        batches = images.iter_batches(trained.density_batch_size)
        estimates = [
            trained.estimate_bits_per_dim(z, trained.encode_label(options.label, len(z))) for z in batches
        ]
        bits = torch.cat(estimates).double().numpy()
        log_prob = trained.transform.dim * (math.log(255) - bits * math.log(2))
        write_chunks(
            [pl.DataFrame({"image": images.names, "log_prob": log_prob, "bits_per_dim": bits})], destination
        )

    def transport_file(self, options: TransportOptions, destination: Destination) -> None:
        trained = self.trained
        solve_options = trained.create_solve_options(options.reverse, options.steps, options.solver)
        start, end = trained.get_endpoint_transforms(options.reverse)
        images = self.open_input(options.input, start)
        frame_count = options.frames

        def transport_batch(z: Tensor) -> Tensor:
            cond = trained.encode_label(options.label, len(z))
            if frame_count is None:
                return trained.transport_standardized(z, solve_options, cond)
            return trained.compute_trajectories(z, frame_count, solve_options, cond).flatten(0, 1)

        batches = map(transport_batch, images.iter_batches(max(1, trained.batch_size // (frame_count or 1))))
        if frame_count is None:
            write_images(require_path(destination), batches, len(images.names), end, images.names)
        else:
            count = frame_count * len(images.names)
            write_images(
                require_path(destination), batches, count, trained.transform, column_count=frame_count
            )

    def edit_file(self, options: EditOptions, destination: Destination) -> None:
        trained = self.trained
        solve_options = trained.create_solve_options(True, options.steps, options.solver)
        images = self.open_input(options.input, trained.transform)

        def iter_edited() -> Iterator[Tensor]:
            for index, z in enumerate(images.iter_batches(trained.batch_size)):
                cond = trained.encode_label(options.label, len(z))
                yield trained.edit_latent(
                    z, cond, options.strength, options.seed, solve_options, index * trained.batch_size
                )

        write_images(
            require_path(destination), iter_edited(), len(images.names), trained.transform, images.names
        )

    def interpolate_to_file(self, options: InterpolateOptions, destination: Destination) -> None:
        trained = self.trained
        if not trained.source.is_standard_normal:
            raise UnsupportedOperationError(
                "`interpolate` mixes noise, and a translation has none. Use `transport frames=6`."
            )
        if options.input is None:
            row_count = options.n
            latents = (
                trained.sample_source(1, options.seed, start=index)[0] for index in range(row_count + 1)
            )
        else:
            images = self.open_input(options.input, trained.transform)
            row_count = len(images.names) - 1
            if row_count < 1:
                raise DataError(f"{options.input} has one image. Give a directory of two or more.")
            reverse_options = trained.create_solve_options(True, options.steps, options.solver)
            cond = trained.encode_label(options.label, 1)
            latents = (
                trained.transport_standardized(z, reverse_options, cond) for z in images.iter_batches(1)
            )

        def interpolate_pair(pair: tuple[Tensor, Tensor]) -> Tensor:
            endpoints = trained.source_transform.decode(torch.cat(pair))
            return trained.transform.encode(
                trained.interpolate(endpoints, options.frames, options.steps, options.label, options.solver)
            )

        batches = map(interpolate_pair, pairwise(latents))
        write_images(
            require_path(destination),
            batches,
            row_count * options.frames,
            trained.transform,
            column_count=options.frames,
        )
