"""`solvers.dopri5.solve_dopri5` for the gated planar field, without gradients."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from flowrun.models.kernels import ParameterLayout, tiles
from flowrun.models.kernels.planar_field import (
    count_operations,
    evaluate_field,
    expand_parameters,
    read_conditions,
)
from flowrun.models.kernels.primitives import (
    ONE,
    TILE_SIZE,
    ZERO,
    add_scaled,
    copy,
    create_tile,
    fill,
    kernel,
)
from flowrun.models.kernels.tiles import read_tile, write_tile
from flowrun.models.solvers import dopri5

STAGE_COUNT = len(dopri5.ERROR_WEIGHTS)
STAGE_WEIGHTS = np.array(
    [np.pad(row, (0, STAGE_COUNT - len(row))) for row in ((), *dopri5.STAGE_WEIGHTS)], np.float32
)
ERROR_WEIGHTS = np.array(dopri5.ERROR_WEIGHTS, np.float32)
TIMES = np.array([0, *dopri5.NODES[:-1]], np.float32)[:, None]  # the last two stages share their time


def solve_planar_dopri5(
    hypernetwork: Callable[[Tensor], Tensor],
    layout: ParameterLayout,
    x: Tensor,
    cond: Tensor,
    start: float,
    end: float,
    tolerance: float,
) -> Tensor:
    """Return the state at `end`. If `x` has a column for the logdet, that is integrated too."""
    row_count, state_size = x.shape
    current, proposed = tiles.allocate(2, tiles.count_tiles(row_count), 2, state_size, TILE_SIZE)
    result = torch.empty_like(x, memory_format=torch.contiguous_format)
    arrays = (tiles.convert_to_array(x), tiles.convert_to_array(cond), result.numpy())

    def try_step(progress: float, step_size: float) -> float:
        h = step_size * (end - start)
        times = start + progress * (end - start) + h * TIMES
        parameters = expand_parameters(hypernetwork(torch.from_numpy(times)).numpy(), *layout)
        flags = (progress == 0, step_size == 1 - progress)
        operation_count = STAGE_COUNT * count_operations(parameters[0])
        errors = tiles.map_tiles(
            take_step,
            row_count,
            operation_count,
            parameters,
            np.float32(h),
            *flags,
            current,
            proposed,
            *arrays,
        )
        return float(np.max(errors)) / tolerance

    for _ in dopri5.iter_accepted_steps(try_step, tolerance):
        current, proposed = proposed, current
    return result


@kernel
def take_step(
    first_tile: int,
    end_tile: int,
    parameters: tuple[np.ndarray, ...],
    h: float,
    is_first: bool,
    is_last: bool,
    current: np.ndarray,
    proposed: np.ndarray,
    x: np.ndarray,
    cond: np.ndarray,
    result: np.ndarray,
) -> float:
    """Step from `current` to `proposed`, and return the largest scaled RMS error of any point.

    Each tile of those has a state and its derivative. The first step reads `x`, and the last writes `result`.
    """
    inner, outer, _, _ = parameters
    dim = outer.shape[1]
    size = x.shape[1]
    stages = np.zeros((STAGE_COUNT, dim + 1, TILE_SIZE), np.float32)
    point = create_tile(inner.shape[2])
    s = create_tile(inner.shape[1])
    error = create_tile(size)
    squared_errors = create_tile(1)
    max_error = ZERO
    for tile in range(first_tile, end_tile):
        state = current[tile, 0]
        next_state = proposed[tile, 0]
        read_conditions(cond, tile, point)
        if is_first:
            read_tile(x, tile, state)
        else:
            copy(current[tile, 1], stages[0, :size])
        for stage in range(0 if is_first else 1, STAGE_COUNT):
            copy(state, next_state)
            for earlier in range(stage):
                add_scaled(next_state, h * STAGE_WEIGHTS[stage, earlier], stages[earlier], next_state)
            copy(next_state, point[:dim])
            time = min(stage, len(inner) - 1)
            evaluate_field(parameters, time, point, s, stages[stage])
        copy(stages[-1], proposed[tile, 1])

        fill(error, ZERO)
        for stage in range(STAGE_COUNT):
            add_scaled(error, h * ERROR_WEIGHTS[stage], stages[stage], error)
        fill(squared_errors, ZERO)
        for i in range(size):
            for j in range(TILE_SIZE):
                scaled = error[i, j] / (ONE + max(abs(state[i, j]), abs(next_state[i, j])))
                squared_errors[0, j] += scaled * scaled
        for j in range(TILE_SIZE):
            max_error = np.maximum(max_error, squared_errors[0, j])  # unlike `max`, this keeps NaN
        if is_last:
            write_tile(next_state, tile, result)
    return np.sqrt(max_error / size)
