"""`flows.planar.apply_layers` as a kernel, with the gradients of the parameters.

A layer is y = z + u s, with s = tanh(inner @ [z, cond, 1]) and logdet = log(1 + gain (1 - s^2)).
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from flowrun.models.kernels import tiles
from flowrun.models.kernels.planar_field import OPERATIONS_PER_DIMENSION, OPERATIONS_PER_TANH, read_conditions
from flowrun.models.kernels.primitives import (
    ONE,
    TILE_SIZE,
    ZERO,
    add_products,
    create_tile,
    fill,
    kernel,
    multiply,
    subroutine,
    tanh,
)
from flowrun.models.kernels.tiles import clear_padding, read_tile

MAX_NEWTON_STEPS = 50
NEWTON_TOLERANCE = np.float32(1e-5)
LAYERS_PER_LOGARITHM = 8  # each determinant is at least 1e-3, so their product cannot underflow


class PlanarLayers(torch.autograd.Function):
    """Takes x, cond, whether to invert, and the layers' inner, u and gain. Returns y and logdet."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, cond: Tensor, inverse: bool, *tensors: Tensor) -> tuple[Tensor, Tensor]:
        parameters = tuple(map(tiles.convert_to_array, tensors))
        row_count, dim = x.shape
        depth, input_count = parameters[0].shape
        result = np.empty((row_count, dim + 1), np.float32)
        activations = tiles.allocate(tiles.count_tiles(row_count), depth, TILE_SIZE)
        ctx.operation_count = depth * (OPERATIONS_PER_DIMENSION * input_count + OPERATIONS_PER_TANH)
        ctx.arguments = (parameters, activations, tiles.convert_to_array(cond), result)
        tiles.map_tiles(
            apply_layers, row_count, ctx.operation_count, *ctx.arguments, tiles.convert_to_array(x), inverse
        )
        return tiles.split_state(result)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad_y: Tensor, grad_logdet: Tensor) -> tuple[Tensor | None, ...]:
        arguments = (*ctx.arguments, tiles.join_state(grad_y, grad_logdet))
        gradients = tiles.map_tiles(backpropagate, len(grad_y), 2 * ctx.operation_count, *arguments)
        return None, None, None, *map(torch.from_numpy, tiles.sum_gradients(gradients))


@subroutine
def add_outer_product(u: np.ndarray, scale: float, s: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(u)):
        factor = scale * u[i]
        for j in range(TILE_SIZE):
            out[i, j] += factor * s[j]


@subroutine
def solve_preactivation(r: np.ndarray, gain: float, c: np.ndarray) -> None:
    """Solve c + gain tanh(c) = r for c, by Newton's method from the start that `invert_layer` explains."""
    for j in range(TILE_SIZE):
        c[j] = np.sign(r[j]) * max(abs(r[j]) - gain, ZERO)
    for _ in range(MAX_NEWTON_STEPS):
        unconverged_count = 0
        for j in range(TILE_SIZE):
            s = tanh(c[j])
            step = (c[j] + gain * s - r[j]) / (ONE + gain * (ONE - s * s))
            c[j] -= step
            unconverged_count += abs(step) > NEWTON_TOLERANCE * (ONE + abs(c[j]))
        if not unconverged_count:
            break


@kernel
def apply_layers(
    first_tile: int,
    end_tile: int,
    parameters: tuple[np.ndarray, ...],
    activations: np.ndarray,
    cond: np.ndarray,
    result: np.ndarray,
    x: np.ndarray,
    inverse: bool,
) -> None:
    inner, u, gains = parameters
    depth, dim = u.shape
    sign = -ONE if inverse else ONE
    point = create_tile(inner.shape[1])
    a = create_tile(1)
    determinant = create_tile(1)
    logdet = create_tile(1)
    for tile in range(first_tile, end_tile):
        read_tile(x, tile, point)
        read_conditions(cond, tile, point)
        fill(determinant, ONE)
        fill(logdet, ZERO)
        for count in range(1, depth + 1):
            layer = depth - count if inverse else count - 1
            gain = gains[layer]
            s = activations[tile, layer]
            multiply(inner[layer : layer + 1], point, a)
            if inverse:
                solve_preactivation(a[0], gain, s)
            preactivation = s if inverse else a[0]
            for j in range(TILE_SIZE):
                s[j] = tanh(preactivation[j])
                determinant[0, j] *= ONE + gain * (ONE - s[j] * s[j])
            add_outer_product(u[layer], sign, s, point)
            if count % LAYERS_PER_LOGARITHM == 0 or count == depth:
                for j in range(TILE_SIZE):
                    logdet[0, j] += sign * np.log(determinant[0, j])
                fill(determinant, ONE)
        tiles.write_tile(point, tile, result[:, :dim])
        tiles.write_tile(logdet, tile, result[:, dim:])


@kernel
def backpropagate(
    first_tile: int,
    end_tile: int,
    parameters: tuple[np.ndarray, ...],
    activations: np.ndarray,
    cond: np.ndarray,
    result: np.ndarray,
    grad_result: np.ndarray,
) -> tuple[np.ndarray, ...]:
    """Return the gradients of the `parameters`. Each layer's input is recovered as z = y - u s."""
    inner, u, gains = parameters
    depth, dim = u.shape
    grad_inner = np.zeros(inner.shape, np.float32)
    grad_u = np.zeros(u.shape, np.float32)
    grad_gains = np.zeros(depth, np.float32)
    point = create_tile(max(inner.shape[1], dim + 1))
    grad_state = create_tile(dim + 1)
    grad_a = create_tile(1)
    for tile in range(first_tile, end_tile):
        read_tile(result, tile, point)
        read_conditions(cond, tile, point)
        read_tile(grad_result, tile, grad_state)
        clear_padding(grad_state, len(result), tile)
        for layer in range(depth - 1, -1, -1):
            rows = slice(layer, layer + 1)
            gain = gains[layer]
            s = activations[tile, layer]
            add_outer_product(u[layer], -ONE, s, point)
            multiply(u[rows], grad_state, grad_a)
            grad_gain = ZERO
            for j in range(TILE_SIZE):
                slope = ONE - s[j] * s[j]
                grad_determinant = grad_state[dim, j] / (ONE + gain * slope)
                grad_gain += grad_determinant * slope
                grad_a[0, j] = slope * (grad_a[0, j] - np.float32(2) * gain * s[j] * grad_determinant)
            grad_gains[layer] += grad_gain
            add_products(activations[tile, rows], grad_state, grad_u[rows])
            add_products(grad_a, point, grad_inner[rows])
            add_outer_product(inner[layer, :dim], ONE, grad_a[0], grad_state)
    return grad_inner, grad_u, grad_gains
