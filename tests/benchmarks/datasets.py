"""The benchmarks' data. No default was tuned on the clusters. This module does not import torch."""

from pathlib import Path

import numpy as np
import polars as pl
from PIL import Image


def generate_curved_clusters(row_count, column_count, seed=0):
    """Return rows of three clusters, in which each column depends nonlinearly on the previous one."""
    is_shifted = np.arange(column_count) % 3 == 0
    centers = 2 * np.random.default_rng(column_count).normal(size=(3, column_count)) * is_shifted
    generator = np.random.default_rng(seed)
    x = generator.standard_normal((row_count, column_count), np.float32)
    x[:, 1:] += 0.8 * np.sin(2 * x[:, :-1])
    x += centers.astype(np.float32)[generator.integers(3, size=row_count)]
    return x


def write_clusters_csv(path, row_count, column_count):
    pl.DataFrame(generate_curved_clusters(row_count, column_count), orient="row").write_csv(path)


def write_mixed_csv(path, row_count):
    """Write two categories, a date, a rating, and numbers that are plain, rounded, often 0 or missing."""
    x = generate_curved_clusters(row_count, 8).astype(float).T
    columns = {
        "region": np.array(["north", "south", "east", "west"])[np.digitize(x[0], [-1, 0, 1])],
        "plan": np.where(x[1] > 0, "monthly", "annual"),
        "start": np.datetime64("2024-01-01") + (100 * x[2]).astype(int),
        "rating": x[3].round().clip(-2, 2).astype(int) + 3,
        "score": x[4],
        "price": np.exp(x[5] / 2 + 3).round(2),
        "refund": np.maximum(x[6], 0).round(3),
        "weight": np.where(x[1] > 1, np.nan, x[7]),
    }
    pl.DataFrame(columns, nan_to_null=True).write_csv(path)


def write_domain_csv(path, row_count, shift):
    """Write labeled rows of four classes in 16 columns, all moved by `shift`."""
    generator = np.random.default_rng(0)
    centers = generator.normal(size=(4, 16))
    labels = np.arange(row_count) % 4
    x = centers[labels] + shift + np.random.default_rng(int(shift)).normal(size=(row_count, 16))
    pl.DataFrame(x, orient="row").with_columns(label=labels).write_csv(path)


def write_noise_images(directory, image_count, resolution, suffix):
    """Write images of 32 x 32 random pixels, resized to `resolution`, into the new `directory`."""
    directory = Path(directory)
    directory.mkdir(parents=True)
    images = np.random.default_rng(0).integers(256, size=(image_count, 32, 32, 3), dtype=np.uint8)
    for index, pixels in enumerate(images):
        Image.fromarray(pixels).resize((resolution, resolution)).save(directory / f"{index}{suffix}")


def create_mixture_overrides(mode_count, dim, mean_scale):
    """Return the overrides that select a random mixture of Gaussians, whose density is known."""
    generator = np.random.default_rng(mode_count)
    means = mean_scale * generator.normal(size=(mode_count, dim))
    deviations = generator.uniform(0.2, 0.6, mode_count)
    return {
        "data": "gaussians",
        "data.means": means.round(2).tolist(),
        "data.deviations": deviations.round(2).tolist(),
    }


SYNTHETIC_DATASETS = {
    "moons": {"data": "moons"},
    "circles": {"data": "circles"},
    "9-clusters": create_mixture_overrides(9, 2, 2.5),
    "4-clusters-6d": create_mixture_overrides(4, 6, 1.0),
}
