"""The gated planar field on one tile, and its derivative.

With a = inner @ point and s = tanh(a), the velocity is outer @ s and the divergence is trace @ (1 - s^2).
A point has the rows [z, cond, 1], and a derivative has the rows [velocity, divergence].

The conditions may end in masks. A coordinate whose mask is 0 neither moves nor affects the others, so
`trace` has one row for the coordinate of each mask, and a last row for all the other coordinates.
"""

import numpy as np

from flowrun.models.kernels.primitives import (
    ONE,
    TILE_SIZE,
    ZERO,
    add_products,
    fill,
    kernel,
    multiply,
    sigmoid,
    subroutine,
    tanh,
)
from flowrun.models.kernels.tiles import read_tile

# The two operations of each multiplication by `inner` and `outer`, and the equivalent of one tanh.
OPERATIONS_PER_DIMENSION = 4
OPERATIONS_PER_TANH = 40


def count_operations(inner: np.ndarray) -> int:
    """Return the approximate cost of evaluating the field at one point."""
    _, width, input_count = inner.shape
    return width * (OPERATIONS_PER_DIMENSION * input_count + OPERATIONS_PER_TANH)


@kernel
def expand_parameters(
    outputs: np.ndarray, dim: int, width: int, scales: np.ndarray, mask_indices: np.ndarray, mask_count: int
) -> tuple[np.ndarray, ...]:
    """Return `GatedPlanar.compute_parameters` for the hypernetwork's `outputs` [w, u, gate, b] at each time.

    The other arguments are a `ParameterLayout`.
    """
    size = width * dim
    bias_count = outputs.shape[1] // width - 3 * dim
    inner = np.zeros((len(outputs), width, dim + bias_count), np.float32)
    outer = np.zeros((len(outputs), dim, width), np.float32)
    trace = np.zeros((len(outputs), mask_count + 1, width), np.float32)
    for time in range(len(outputs)):
        row = outputs[time]
        for i in range(dim):
            u = row[size + i * width :]
            gate = row[2 * size + i * width :]
            for unit in range(width):
                outer[time, i, unit] = scales[2] * u[unit] * sigmoid(gate[unit])
        for unit in range(width):
            for i in range(dim):
                inner[time, unit, i] = scales[0] * row[unit * dim + i]
                trace[time, mask_indices[i], unit] += inner[time, unit, i] * outer[time, i, unit]
            for i in range(bias_count):
                inner[time, unit, dim + i] = scales[1] * row[3 * size + unit * bias_count + i]
    return inner, outer, trace, mask_indices


@kernel
def backpropagate_parameters(
    outputs: np.ndarray,
    scales: np.ndarray,
    parameters: tuple[np.ndarray, ...],
    gradients: tuple[np.ndarray, ...],
) -> np.ndarray:
    """Return the gradient of the `outputs` that `expand_parameters` mapped to `parameters`."""
    inner, outer, _, mask_indices = parameters
    grad_inner, grad_outer, grad_trace = gradients
    _, dim, width = outer.shape
    size = width * dim
    bias_count = inner.shape[2] - dim
    grad_outputs = np.zeros(outputs.shape, np.float32)
    for time in range(len(outputs)):
        grad_row = grad_outputs[time]
        for unit in range(width):
            for i in range(dim):
                grad_gain = grad_trace[time, mask_indices[i], unit]
                grad_w = grad_inner[time, unit, i] + grad_gain * outer[time, i, unit]
                grad_row[unit * dim + i] = scales[0] * grad_w
                grad_outer[time, i, unit] += grad_gain * inner[time, unit, i]
            for i in range(bias_count):
                grad_row[3 * size + unit * bias_count + i] = scales[1] * grad_inner[time, unit, dim + i]
        for i in range(dim):
            gate = outputs[time, 2 * size + i * width :]
            grad_u = grad_row[size + i * width :]
            grad_gate = grad_row[2 * size + i * width :]
            for unit in range(width):
                opening = sigmoid(gate[unit])
                grad_u[unit] = grad_outer[time, i, unit] * scales[2] * opening
                grad_gate[unit] = grad_outer[time, i, unit] * outer[time, i, unit] * (ONE - opening)
    return grad_outputs


@subroutine
def read_conditions(cond: np.ndarray, index: int, point: np.ndarray) -> None:
    """Fill the rows of `point` that stay constant during a solve."""
    read_tile(cond, index, point[len(point) - 1 - cond.shape[1] :])
    fill(point[-1:], ONE)


@subroutine
def apply_masks(masks: np.ndarray, mask_indices: np.ndarray, tile: np.ndarray) -> None:
    for i, mask_index in enumerate(mask_indices):
        if mask_index < len(masks):
            for j in range(TILE_SIZE):
                tile[i, j] *= masks[mask_index, j]


@subroutine
def evaluate_field(
    parameters: tuple[np.ndarray, ...],
    time: int,
    point: np.ndarray,
    s: np.ndarray,
    derivative: np.ndarray,
) -> None:
    """Write the activations into `s`, and the velocity and the divergence into `derivative`."""
    inner = parameters[0][time]
    outer = parameters[1][time]
    trace = parameters[2][time]
    mask_indices = parameters[3]
    dim = len(outer)
    masks = point[-len(trace) : -1]
    apply_masks(masks, mask_indices, point)
    multiply(inner, point, s)
    fill(derivative[dim:], ZERO)
    for unit in range(len(s)):
        unit_trace = trace[-1, unit]
        for j in range(TILE_SIZE):
            activation = tanh(s[unit, j])
            s[unit, j] = activation
            derivative[dim, j] += unit_trace * (ONE - activation * activation)
        for k in range(len(masks)):
            unit_trace = trace[k, unit]
            for j in range(TILE_SIZE):
                derivative[dim, j] += unit_trace * masks[k, j] * (ONE - s[unit, j] * s[unit, j])
    multiply(outer, s, derivative[:dim])
    apply_masks(masks, mask_indices, derivative)


@subroutine
def backpropagate_field(
    parameters: tuple[np.ndarray, ...],
    gradients: tuple[np.ndarray, ...],
    time: int,
    point: np.ndarray,
    s: np.ndarray,
    grad_derivative: np.ndarray,
    grad_a: np.ndarray,
    grad_point: np.ndarray,
) -> None:
    """Add to the `gradients` of the `parameters`, and write the gradient of the rows of `grad_point`.

    dL/da = (1 - s^2) (outer^T dL/dv - 2 s trace dL/ddivergence).
    """
    inner = parameters[0][time]
    outer = parameters[1][time]
    trace = parameters[2][time]
    mask_indices = parameters[3]
    grad_inner, grad_outer, grad_trace = gradients
    dim = len(outer)
    masks = point[-len(trace) : -1]
    apply_masks(masks, mask_indices, grad_derivative)
    multiply(outer.T, grad_derivative, grad_a)
    for unit in range(len(s)):
        factor = np.float32(-2) * trace[-1, unit]
        total = ZERO
        for j in range(TILE_SIZE):
            slope = ONE - s[unit, j] * s[unit, j]
            total += slope * grad_derivative[dim, j]
            grad_a[unit, j] = slope * (grad_a[unit, j] + factor * s[unit, j] * grad_derivative[dim, j])
        grad_trace[time, -1, unit] += total
        for k in range(len(masks)):
            factor = np.float32(-2) * trace[k, unit]
            total = ZERO
            for j in range(TILE_SIZE):
                grad_gain = masks[k, j] * (ONE - s[unit, j] * s[unit, j]) * grad_derivative[dim, j]
                total += grad_gain
                grad_a[unit, j] += factor * s[unit, j] * grad_gain
            grad_trace[time, k, unit] += total
    multiply(inner.T, grad_a, grad_point)
    apply_masks(masks, mask_indices, grad_point)
    add_products(grad_a, point, grad_inner[time])
    add_products(grad_derivative, s, grad_outer[time])
