"""The layout of points in tiles, and the distribution of tiles over threads."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from flowrun.core.devices import get_available_threads
from flowrun.models.kernels.primitives import TILE_SIZE, subroutine

MIN_OPERATIONS_PER_THREAD = 2 * 10**7  # less work takes about as long as waking a thread


def count_tiles(row_count: int) -> int:
    return -(-row_count // TILE_SIZE)


def convert_to_array(x: Tensor) -> np.ndarray:
    return x.detach().contiguous().numpy()


def split_state(state: np.ndarray) -> tuple[Tensor, Tensor]:
    """Return the points and the logdet in rows of [x, logdet]."""
    return torch.from_numpy(state[:, :-1].copy()), torch.from_numpy(state[:, -1].copy())


def join_state(x: Tensor, logdet: Tensor) -> np.ndarray:
    return np.ascontiguousarray(np.concatenate([x.numpy(), logdet.numpy()[:, None]], axis=1))


def allocate(*shape: int) -> np.ndarray:
    """Return an uninitialized float32 array. Unlike NumPy, torch aligns it to a cache line."""
    return torch.empty(shape, dtype=torch.float32).numpy()


@subroutine
def read_tile(rows: np.ndarray, index: int, tile: np.ndarray) -> None:
    """Transpose block number `index` of `rows` into `tile`. The last row fills any remaining columns."""
    for j in range(TILE_SIZE):
        row = min(index * TILE_SIZE + j, len(rows) - 1)
        for i in range(rows.shape[1]):
            tile[i, j] = rows[row, i]


@subroutine
def count_valid_columns(row_count: int, index: int) -> int:
    return min(TILE_SIZE, row_count - index * TILE_SIZE)


@subroutine
def write_tile(tile: np.ndarray, index: int, rows: np.ndarray) -> None:
    """Transpose `tile` into block number `index` of `rows`."""
    for j in range(count_valid_columns(len(rows), index)):
        for i in range(rows.shape[1]):
            rows[index * TILE_SIZE + j, i] = tile[i, j]


@subroutine
def clear_padding(tile: np.ndarray, row_count: int, index: int) -> None:
    for i in range(len(tile)):
        for j in range(count_valid_columns(row_count, index), TILE_SIZE):
            tile[i, j] = 0


@cache
def get_executor(process_id: int) -> ThreadPoolExecutor:
    """Return the thread pool of a process. A forked child cannot use its parent's."""
    return ThreadPoolExecutor(os.cpu_count(), "flowrun-kernel")


def map_tiles(
    function: Callable[..., Any], row_count: int, operations_per_row: int, *arguments: Any
) -> list[Any]:
    """Call `function(first_tile, end_tile, *arguments)` on as many threads as pay, and list the results."""
    tile_count = count_tiles(row_count)
    thread_count = min(
        row_count * operations_per_row // MIN_OPERATIONS_PER_THREAD, tile_count, get_available_threads()
    )
    if thread_count <= 1:
        return [function(0, tile_count, *arguments)]
    first_range, *ranges = pairwise(tile_count * index // thread_count for index in range(thread_count + 1))
    futures = [get_executor(os.getpid()).submit(function, *bounds, *arguments) for bounds in ranges]
    return [function(*first_range, *arguments), *(future.result() for future in futures)]


def sum_gradients(results: list[tuple[np.ndarray, ...]]) -> tuple[np.ndarray, ...]:
    """Add up the gradients that each thread of `map_tiles` returned."""
    return tuple(sum(parts[1:], parts[0]) for parts in zip(*results, strict=True))
