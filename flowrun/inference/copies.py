"""Detection of outputs that reproduce the training rows which a kernel flow stores."""

import numpy as np
import torch
from torch import Tensor

from flowrun.data.tables.transform import TableTransform

RESOLUTION = 1e-3  # in standardized units; nearer points are the same row, decoded with rounding errors
CHANCE_RATE = 0.01  # the fraction of independent samples that the test may flag
MAX_RELATIVE_RADIUS = 1 / 3
INACTIVE_POSITION = -100.0  # of a number that is missing or at a point mass, far from all others


class CopyDetector:
    """Flags points that are much nearer to a training row than any other training row is.

    `z` and `cond` are the stored, standardized points. A row whose neighbors are adjacent on the grid, as
    with dice or ratings, is not identifying, so it is never flagged.
    """

    def __init__(self, transform: TableTransform, z: Tensor, cond: Tensor | None) -> None:
        from sklearn.neighbors import NearestNeighbors  # slow to import

        self.transform = transform
        self.steps = torch.tensor([column.step for column in transform.continuous_columns.values()]).double()
        numbers, points = self.decode_points(z, cond)
        _, unique_indices = np.unique((points * 10 / RESOLUTION).round(), axis=0, return_index=True)
        numbers = numbers[unique_indices]
        self.index = NearestNeighbors(n_neighbors=1).fit(points[unique_indices])
        distances, neighbors = self.index.kneighbors(points[unique_indices], min(4, len(unique_indices)))
        rows = np.arange(len(distances))
        first_distinct = (distances > RESOLUTION).argmax(1)
        is_isolated = ((numbers - numbers[neighbors[rows, first_distinct]]).abs() > 2.5 * self.steps).any(1)
        relative_radius = min(MAX_RELATIVE_RADIUS, CHANCE_RATE ** (1 / transform.dim))
        self.radii = relative_radius * distances[rows, first_distinct] * is_isolated.numpy()

    def decode_points(self, z: Tensor, cond: Tensor | None) -> tuple[Tensor, np.ndarray]:
        """Return the quantized numbers for `z`, and the same with each column scaled."""
        decoded = self.transform.decode_numbers(
            z.detach().cpu(), None if cond is None else cond.cpu()
        ).double()
        columns = zip(self.transform.continuous_columns.values(), decoded.T, strict=True)
        numbers = torch.stack([column.quantize_numbers(values) for column, values in columns], dim=1)
        return numbers, self.transform.scaling.forward(numbers).nan_to_num(INACTIVE_POSITION).numpy()

    def find_copies(self, z: Tensor, cond: Tensor | None) -> Tensor:
        """Return, for each row of `z`, whether it reproduces a training row."""
        points = self.decode_points(z, cond)[1]
        distances, neighbors = self.index.kneighbors(points)
        return torch.from_numpy(distances[:, 0] < self.radii[neighbors[:, 0]]).to(z.device)
