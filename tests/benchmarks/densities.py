"""Data whose density is known, as built-in distributions and as table files."""

import tempfile
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch.distributions import Normal

from flowrun.core.seeding import use_random_stream
from flowrun.data.transforms import TrainingData
from tests.benchmarks.datasets import SYNTHETIC_DATASETS
from tests.benchmarks.training import load_training_data

TABLE_ROW_COUNT = 100_000
TEST_ROW_COUNT = 10_000


class AutoregressiveGaussian(NamedTuple):
    """Each column is `compute_mean` of the previous one, plus normal noise. It is saved in its own unit."""

    compute_mean: object
    deviations: list[float]
    units: list[float]

    def sample_with_log_prob(self, row_count):
        noise = Normal(0.0, torch.tensor(self.deviations, dtype=torch.float64))
        x = noise.sample((row_count,))
        units = x.new_tensor(self.units)
        log_prob = noise.log_prob(x).sum(1) - units.log().sum()
        for index in range(1, x.shape[1]):
            x[:, index] += self.compute_mean(x[:, index - 1])
        return x * units, log_prob


TABLES = {
    "wave-table": AutoregressiveGaussian(lambda x: (2.5 * x).cos(), [1.0, 0.08], [0.01, 500.0]),
    "curved-6d-table": AutoregressiveGaussian(lambda x: (1.5 * x).sin(), [1.0] + [0.6] * 5, [1, 20, 0.1] * 2),
}
DENSITY_NAMES = [*SYNTHETIC_DATASETS, *TABLES]


class KnownDensity(NamedTuple):
    """The `overrides` that select the data, and standardized test `points` with their true `log_prob`."""

    overrides: dict
    training_data: TrainingData
    points: torch.Tensor
    log_prob: torch.Tensor

    @torch.no_grad()
    def estimate_kl(self, compute_log_prob):
        return float((self.log_prob - compute_log_prob(self.points)).mean())


@cache
def get_table_directory():
    return tempfile.TemporaryDirectory()


def load_density(name, overrides):
    """Return the `KnownDensity` called `name`. `overrides` are further options of flowrun's training."""
    if name not in TABLES:
        overrides = SYNTHETIC_DATASETS[name] | overrides
        training_data = load_training_data(overrides)
        with use_random_stream(1, "benchmark"):
            points = training_data.data.sample(TEST_ROW_COUNT)
        return KnownDensity(overrides, training_data, points, training_data.data.log_prob(points))
    path = Path(get_table_directory().name, f"{name}.npy")
    with use_random_stream(1, "benchmark"):
        np.save(path, TABLES[name].sample_with_log_prob(TABLE_ROW_COUNT)[0].numpy())
        rows, log_prob = TABLES[name].sample_with_log_prob(TEST_ROW_COUNT)
    overrides = {"data": "table", "data.path": str(path)} | overrides
    training_data = load_training_data(overrides)
    transform = training_data.transform
    log_prob = log_prob - transform.compute_log_weight(rows, None)
    return KnownDensity(overrides, training_data, transform.encode(rows).float(), log_prob)
