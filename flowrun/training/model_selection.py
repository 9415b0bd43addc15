"""Model selection by validation loss: which weights to keep, when to roll back, and when to stop."""

import math

from torch import nn

from flowrun.core.errors import DivergenceError
from flowrun.training.config import TrainerConfig
from flowrun.training.state import TrainerState

MAX_EPOCHS_BETWEEN_VALIDATIONS = 10  # a small table overfits within a few hundred steps
MIN_VALIDATION_INTERVAL = 10


class ModelSelection:
    """The policy for a coupling of `row_count` training rows, which is None if they are unlimited."""

    def __init__(self, config: TrainerConfig, row_count: int | None) -> None:
        self.config = config
        self.can_overfit = bool(row_count)
        # Unlimited data cannot be overfitted, so later weights win unless they are clearly worse.
        self.keep_margin = 0.0 if self.can_overfit else 0.01
        self.rollback_margin = 0.5 if self.can_overfit else 0.05
        self.validation_interval = config.validate_every
        if row_count:
            epoch_limit = MAX_EPOCHS_BETWEEN_VALIDATIONS * row_count // config.batch_size
            self.validation_interval = min(config.validate_every, max(MIN_VALIDATION_INTERVAL, epoch_limit))

    def is_validation_due(self, step: int) -> bool:
        return step % self.validation_interval == 0 or step == self.config.steps

    def should_stop_early(self, state: TrainerState) -> bool:
        return self.can_overfit and state.validations_since_best >= (self.config.patience or math.inf)

    def record_validation(self, state: TrainerState, loss: float, model: nn.Module) -> bool:
        """Update `state` with the validation `loss` of `model`, and return whether to roll back.

        A loss far above the best means that the optimizer has overfitted or exploited the training solver.
        """
        if not math.isfinite(loss):
            raise DivergenceError("The validation loss is not finite.")
        is_kept = self.config.keep == "last" or loss <= state.best_loss + self.keep_margin
        if is_kept:
            state.best_weights = {
                name: value.to("cpu", copy=True) for name, value in model.state_dict().items()
            }
            state.best_step = state.step
        should_roll_back = not is_kept and loss > state.best_loss + self.rollback_margin
        state.validations_since_best = 0 if loss < state.best_loss else state.validations_since_best + 1
        state.best_loss = min(loss, state.best_loss)
        return should_roll_back
