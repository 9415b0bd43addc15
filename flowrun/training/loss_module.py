"""A model, a coupling and an objective, as the one module that the trainer and DDP wrap."""

from torch import nn

from flowrun.core import distributed
from flowrun.core.errors import ConfigError
from flowrun.data.couplings.base import Batch, Coupling
from flowrun.training.objectives import Losses, Objective

MAX_VALIDATION_VALUES = 2**18  # evaluated at a time


class LossModule(nn.Module):
    """Draws batches from `coupling`, and evaluates `objective` on them for `model`."""

    def __init__(self, model: nn.Module, coupling: Coupling, objective: Objective) -> None:
        super().__init__()
        self.model = model
        self.coupling = coupling
        self.objective = objective
        self.row_count = coupling.row_count
        self.device = next(model.parameters()).device

    def compile_training(self) -> None:
        """Compile the model's networks."""
        for network in self.model.children():
            network.compile(dynamic=False)

    def forward(self, batch_size: int, progress: float) -> Losses:
        """Return the loss terms of a new batch.

        Every rank draws and pairs the whole batch and keeps its shard. The mean over ranks is the full loss.
        """
        batch = self.coupling.sample_batch(batch_size)
        world_size = distributed.get_world_size()
        if world_size == 1:
            return self.objective(self.model, batch.to(self.device), progress)
        if batch.size < world_size:
            raise ConfigError(
                f"A batch of {batch.size} cannot be split among {world_size} ranks. Use fewer ranks."
            )
        shard = Batch(*(None if x is None else distributed.get_local_shard(x) for x in batch))
        with distributed.override_context(global_batch_size=batch.size):
            losses = self.objective(self.model, shard.to(self.device), progress)
        return {name: loss * shard.size * world_size / batch.size for name, loss in losses.items()}

    def compute_validation_loss(self, model: nn.Module) -> float:
        """Return the first loss term of `model`, a copy of the trained model, on held-out data."""
        batch = self.coupling.get_validation_batch()
        dim = next(x.shape[1] for x in batch if x is not None)
        total = 0.0
        for part in batch.split(max(1, MAX_VALIDATION_VALUES // dim)):
            losses = self.objective(model, part.to(self.device), 1.0)
            total += part.size * float(next(iter(losses.values())))
        return total / batch.size
