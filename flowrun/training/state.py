"""The progress of training, as it is stored in state.pt."""

import math
from dataclasses import dataclass, field

from torch import Tensor

from flowrun.core.types import Metrics


@dataclass
class TrainerState:
    """All that resuming needs besides the weights and the optimizers, in tensors and plain values."""

    step: int = 0
    total_steps: int = 0
    seconds: float = 0.0
    best_weights: dict[str, Tensor] = field(default_factory=dict)  # the EMA weights that the run keeps
    best_step: int = 0
    first_loss: float = math.inf
    best_loss: float = math.inf  # in validation
    validations_since_best: int = 0
    rollback_count: int = 0  # each rollback halves the learning rate
    pending_losses: list[Tensor] = field(default_factory=list)  # the terms of each step since the last row
    history: list[Metrics] = field(default_factory=list)  # the rows of the loss curve
