"""Numba kernels that run the planar models on a CPU, where dispatching torch operators would dominate.

Each kernel has a plain torch counterpart, which defines it, serves other devices and precisions, and is what
the tests compare it with. Kernels work on tiles: float32 arrays with one point in each column.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor


class ParameterLayout(NamedTuple):
    """How the outputs of the gated planar field's hypernetwork become its parameters."""

    dim: int
    width: int
    scales: np.ndarray  # the factors of w, of b and of u
    mask_indices: np.ndarray  # for each coordinate, the index of its mask in [masks, 1]
    mask_count: int = 0

    def with_masks(self, masked_dims: Sequence[int]) -> "ParameterLayout":
        """Return the layout for conditions that end in a mask, 1 or 0, for each of `masked_dims`."""
        mask_indices = np.full(self.dim, len(masked_dims))
        mask_indices[list(masked_dims)] = range(len(masked_dims))
        return self._replace(mask_indices=mask_indices, mask_count=len(masked_dims))


def can_use_kernels(x: Tensor) -> bool:
    return x.is_cpu and x.dtype == torch.float32 and not torch.compiler.is_compiling()


def convert_conditions(cond: Tensor | None, x: Tensor) -> Tensor:
    """Return `cond` as a matrix like `x`, which has no columns if there are no conditions."""
    return x.new_empty(len(x), 0) if cond is None else cond.to(x)
