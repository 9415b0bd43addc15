"""Entropic optimal transport with uniform marginals (Cuturi 2013)."""

import numpy as np

MAX_COST = 40  # above a row's minimum; bounds the ratio of the scales, which prevents underflow in float32


def solve_sinkhorn(cost: np.ndarray, iteration_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the kernel exp(-cost) and its column scales. Normalizing the rows then gives the plan."""
    kernel = np.exp(np.maximum(cost.min(1, keepdims=True) - cost, -MAX_COST), dtype=np.float32)
    column_scales = np.ones(cost.shape[1], np.float32)
    for _ in range(iteration_count):
        column_scales = 1 / (1 / (kernel @ column_scales) @ kernel)
        column_scales /= column_scales.max()  # they would drift unless `cost` is square
    return kernel, column_scales
