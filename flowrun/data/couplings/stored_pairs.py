"""The coupling of reflow and distillation: a parent flow's (source, data) pairs, read from shards on disk.

A shard has `x0`, `x1`, `cond` and `teacher`, the hash of the parent's weights. Where `x0` is None, the
noise is regenerated from `key`.
"""

import math
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from flowrun.core.capabilities import Capability
from flowrun.data.couplings.base import Batch, count_validation_pairs

MAX_SHARD_ROWS = 2**15  # small shards limit the work that a kill loses
MAX_SHARD_VALUES = 2**21
MAX_OPEN_SHARDS = 16
VALIDATION_SHARD = "held-out"

ShardId = int | str


@cache
def get_normal_quantiles() -> np.ndarray:
    return torch.special.ndtri((torch.arange(2**16, dtype=torch.float64) + 0.5) / 2**16).float().numpy()


def generate_keyed_noise(key: int, start: int, n: int, dim: int) -> Tensor:
    """Return rows `start` to `start + n` of the normal noise for `key`, the same in every version.

    Philox's raw output is a fixed function of the key and the counter. 16 bits select one normal quantile.
    """
    blocks_per_row = math.ceil(dim / 16)
    bits = np.random.Philox(key=key, counter=start * blocks_per_row).random_raw(4 * n * blocks_per_row)
    indices = np.asarray(bits, "<u8").view("<u2").reshape(n, -1)[:, :dim]
    return torch.from_numpy(get_normal_quantiles()[indices])


class PairDataset:
    """`pair_count` pairs of `dim` values and `condition_dim` conditions, in shards under `directory`."""

    capabilities = frozenset({Capability.PAIRS, Capability.FIXED_PAIRS})

    def __init__(self, directory: Path, pair_count: int, dim: int, condition_dim: int) -> None:
        self.directory = directory
        self.pair_count = pair_count
        self.row_count: int | None = pair_count
        self.dim = dim
        self.shard_size = max(1, min(MAX_SHARD_ROWS, MAX_SHARD_VALUES // (dim + condition_dim)))
        self.get_shard = lru_cache(MAX_OPEN_SHARDS)(self.load_shard)

    def get_shard_path(self, shard: ShardId) -> Path:
        return self.directory / f"{shard:0>5}.pt"

    def get_shard_sizes(self) -> dict[ShardId, int]:
        starts = range(0, self.pair_count, self.shard_size)
        sizes: dict[ShardId, int] = {
            index: min(self.shard_size, self.pair_count - start) for index, start in enumerate(starts)
        }
        sizes[VALIDATION_SHARD] = min(count_validation_pairs(self.dim), 1 + self.pair_count // 10)
        return sizes

    def load_shard(self, shard: ShardId) -> dict[str, Any]:
        return torch.load(self.get_shard_path(shard), weights_only=True, mmap=True)

    def read_pairs(self, shard: ShardId, start: int, n: int) -> Batch:
        """Return up to `n` pairs of `shard`, from index `start`."""
        stored = self.get_shard(shard)
        rows = slice(start, start + n)
        x1 = stored["x1"][rows].float()
        if stored["x0"] is None:
            x0 = generate_keyed_noise(stored["key"], start, len(x1), self.dim)
        else:
            x0 = stored["x0"][rows].float()
        return Batch(x0, x1, None if stored["cond"] is None else stored["cond"][rows])

    def sample_batch(self, n: int) -> Batch:
        """Return up to `n` consecutive pairs from a random index. They are stored in random order."""
        index = int(torch.randint(self.pair_count, ()))
        remaining = min(n, self.pair_count)
        parts = []
        while remaining:
            part = self.read_pairs(*divmod(index, self.shard_size), remaining)
            parts.append(part)
            index = (index + part.size) % self.pair_count
            remaining -= part.size
        return Batch(
            *(None if tensors[0] is None else torch.cat(tensors) for tensors in zip(*parts, strict=True))
        )

    def get_validation_batch(self) -> Batch:
        return self.read_pairs(VALIDATION_SHARD, 0, count_validation_pairs(self.dim))
