"""`solvers.rk4.integrate` for the gated planar field, with its backward pass."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from flowrun.models.kernels import ParameterLayout, tiles
from flowrun.models.kernels.planar_field import (
    backpropagate_field,
    backpropagate_parameters,
    count_operations,
    evaluate_field,
    expand_parameters,
    read_conditions,
)
from flowrun.models.kernels.primitives import ONE, TILE_SIZE, ZERO, add_scaled, create_tile, fill, kernel
from flowrun.models.kernels.tiles import clear_padding, read_tile, write_tile
from flowrun.models.solvers import rk4

NODES = np.array(rk4.NODES, np.float32)
COMBINATIONS = np.array(rk4.STAGE_COMBINATIONS, np.float32)
TIME_OFFSETS = (2 * NODES).astype(np.int64)  # the parameters are given at every half step


class PlanarRK4(torch.autograd.Function):
    """Maps x and cond to the end points, their logdet and the penalty.

    `outputs` are the hypernetwork's, at every half step. `weights` are those of the penalty.
    """

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        cond: Tensor,
        outputs: Tensor,
        layout: ParameterLayout,
        step_sizes: np.ndarray,
        weights: np.ndarray,
    ) -> tuple[Tensor, ...]:
        ctx.outputs = tiles.convert_to_array(outputs)
        ctx.layout = layout
        ctx.weights = weights.astype(np.float32)
        parameters = expand_parameters(ctx.outputs, *layout)
        row_count, dim = x.shape
        time_count, width, ctx.input_count = parameters[0].shape
        steps = (tiles.count_tiles(row_count), time_count // 2)
        saved = (
            tiles.allocate(*steps, len(NODES), ctx.input_count, TILE_SIZE),
            tiles.allocate(*steps, len(NODES), width, TILE_SIZE),
            tiles.allocate(*steps, len(COMBINATIONS), dim + 1, TILE_SIZE),
        )
        state = np.empty((row_count, dim + 1), np.float32)
        ctx.operation_count = 2 * time_count * count_operations(parameters[0])
        ctx.arguments = (parameters, step_sizes.astype(np.float32), saved)
        arrays = (tiles.convert_to_array(x), tiles.convert_to_array(cond), state)
        squares = sum(tiles.map_tiles(integrate, row_count, ctx.operation_count, *ctx.arguments, *arrays))
        return *tiles.split_state(state), torch.from_numpy(np.array(np.vdot(ctx.weights, squares)))

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(
        ctx: Any, grad_end: Tensor, grad_logdet: Tensor, grad_penalty: Tensor
    ) -> tuple[Tensor | None, ...]:
        row_count, dim = grad_end.shape
        needs_x, needs_cond = ctx.needs_input_grad[:2]
        grad_inputs = np.empty((row_count, ctx.input_count - 1 if needs_cond else dim), np.float32)
        arrays = (tiles.join_state(grad_end, grad_logdet), ctx.weights * grad_penalty.numpy(), grad_inputs)
        results = tiles.map_tiles(backpropagate, row_count, 2 * ctx.operation_count, *ctx.arguments, *arrays)
        grad_outputs = backpropagate_parameters(
            ctx.outputs, ctx.layout.scales, ctx.arguments[0], tiles.sum_gradients(results)
        )
        grad_x = torch.from_numpy(grad_inputs[:, :dim]) if needs_x else None
        grad_cond = torch.from_numpy(grad_inputs[:, dim:]) if needs_cond else None
        return grad_x, grad_cond, torch.from_numpy(grad_outputs), None, None, None


@kernel
def integrate(
    first_tile: int,
    end_tile: int,
    parameters: tuple[np.ndarray, ...],
    step_sizes: np.ndarray,
    saved: tuple[np.ndarray, ...],
    x: np.ndarray,
    cond: np.ndarray,
    result: np.ndarray,
) -> np.ndarray:
    """Write the final [x, logdet] into `result`, and return the sums of the squared stage combinations."""
    points, activations, combinations = saved
    dim = x.shape[1]
    state = create_tile(dim + 1)
    derivative = create_tile(dim + 1)
    squares = np.zeros((len(COMBINATIONS), dim + 1), np.float32)
    for tile in range(first_tile, end_tile):
        read_tile(x, tile, state)
        fill(state[dim:], ZERO)
        for step in range(len(step_sizes)):
            h = step_sizes[step]
            combined = combinations[tile, step]
            for k in range(len(COMBINATIONS)):
                fill(combined[k], ZERO)
            for stage in range(len(NODES)):
                time = 2 * step + TIME_OFFSETS[stage]
                point = points[tile, step, stage]
                read_conditions(cond, tile, point)
                add_scaled(state, h * NODES[stage], derivative, point[:dim])
                evaluate_field(parameters, time, point, activations[tile, step, stage], derivative)
                for k in range(len(COMBINATIONS)):
                    add_scaled(combined[k], h * COMBINATIONS[k, stage], derivative, combined[k])
            add_scaled(state, ONE, combined[0], state)
            for k in range(len(COMBINATIONS)):
                clear_padding(combined[k], len(x), tile)
                for i in range(dim + 1):
                    total = ZERO
                    for j in range(TILE_SIZE):
                        total += combined[k, i, j] * combined[k, i, j]
                    squares[k, i] += total
        write_tile(state, tile, result)
    return squares


@kernel
def backpropagate(
    first_tile: int,
    end_tile: int,
    parameters: tuple[np.ndarray, ...],
    step_sizes: np.ndarray,
    saved: tuple[np.ndarray, ...],
    grad_result: np.ndarray,
    grad_squares: np.ndarray,
    grad_inputs: np.ndarray,
) -> tuple[np.ndarray, ...]:
    """Write the gradient of [x, cond] into `grad_inputs`, and return those of the `parameters`."""
    inner, outer, trace, _ = parameters
    points, activations, combinations = saved
    dim = outer.shape[1]
    grad_inner = np.zeros(inner.shape, np.float32)
    grad_outer = np.zeros(outer.shape, np.float32)
    grad_trace = np.zeros(trace.shape, np.float32)
    grad_end = create_tile(dim + 1)
    grad_derivative = create_tile(dim + 1)
    grad_start = create_tile(grad_inputs.shape[1])
    grad_point = create_tile(grad_inputs.shape[1])
    grad_combined = np.zeros((len(COMBINATIONS), dim + 1, TILE_SIZE), np.float32)
    grad_a = create_tile(inner.shape[1])
    for tile in range(first_tile, end_tile):
        read_tile(grad_result, tile, grad_end)
        clear_padding(grad_end, len(grad_result), tile)
        fill(grad_start, ZERO)  # of [x, cond], through the stages after the current one
        for step in range(len(step_sizes) - 1, -1, -1):
            h = step_sizes[step]
            for k in range(len(COMBINATIONS)):
                for i in range(dim + 1):
                    factor = np.float32(2) * grad_squares[k, i]
                    for j in range(TILE_SIZE):
                        grad_combined[k, i, j] = factor * combinations[tile, step, k, i, j]
            add_scaled(grad_combined[0], ONE, grad_end, grad_combined[0])
            add_scaled(grad_combined[0], ONE, grad_start, grad_combined[0, :dim])
            for stage in range(len(NODES) - 1, -1, -1):
                fill(grad_derivative, ZERO)
                if stage + 1 < len(NODES):
                    add_scaled(grad_derivative, h * NODES[stage + 1], grad_point, grad_derivative[:dim])
                for k in range(len(COMBINATIONS)):
                    add_scaled(grad_derivative, h * COMBINATIONS[k, stage], grad_combined[k], grad_derivative)
                time = 2 * step + TIME_OFFSETS[stage]
                backpropagate_field(
                    parameters,
                    (grad_inner, grad_outer, grad_trace),
                    time,
                    points[tile, step, stage],
                    activations[tile, step, stage],
                    grad_derivative,
                    grad_a,
                    grad_point,
                )
                add_scaled(grad_start, ONE, grad_point, grad_start)
        add_scaled(grad_start, ONE, grad_end, grad_start[:dim])
        write_tile(grad_start, tile, grad_inputs)
    return grad_inner, grad_outer, grad_trace
