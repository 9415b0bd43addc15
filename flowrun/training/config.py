"""The trainer's options, and the schedules and optimizers that they define."""

import math
from dataclasses import dataclass
from typing import Annotated, Literal

from msgspec import Meta
from torch import nn

from flowrun.core.errors import ConfigError
from flowrun.core.types import Count, Fraction, NonNegative, Positive
from flowrun.training.optimizers import AdamW, Muon, Optimizer, RMSprop, is_hidden_matrix


@dataclass(frozen=True)
class TrainerConfig:
    """The options of training. conf/trainer/default.yaml describes each one."""

    steps: Count
    batch_size: Count
    accumulate: Count
    optimizer: Literal["adam", "muon", "rmsprop"]
    betas: tuple[Fraction, Fraction]
    lr: Positive | None
    warmup: NonNegative
    decay: Fraction
    weight_decay: NonNegative
    clip: Positive | None
    ema: Fraction
    ema_lag: Positive
    keep: Literal["best", "last"]
    validate_every: Count
    patience: Count | None
    checkpoint_seconds: NonNegative
    snapshots: Annotated[int, Meta(ge=0, le=1000)]
    compile_above: NonNegative | None
    tensorboard: bool

    def __post_init__(self) -> None:
        if self.batch_size % self.accumulate:
            raise ConfigError(
                f"trainer.accumulate must divide trainer.batch_size={self.batch_size}, got {self.accumulate}."
            )

    @property
    def peak_learning_rate(self) -> float:
        """By default, lr * sqrt(steps) is constant. Larger drift destabilizes the field far from the data."""
        return self.lr or min(0.02, 0.6 / math.sqrt(self.steps))

    @property
    def uses_compilation(self) -> bool:
        return self.compile_above is not None and self.steps * self.batch_size > self.compile_above

    def get_learning_rate(self, step: int) -> float:
        """Return the rate at `step`. It rises linearly, stays constant, then falls linearly to zero."""
        warmup_steps = self.warmup * self.steps if self.warmup < 1 else self.warmup
        warmup_factor = (step + 1) / max(1.0, warmup_steps)
        decay_factor = (self.steps - step) / max(1.0, self.decay * self.steps)
        return self.peak_learning_rate * min(warmup_factor, 1.0, decay_factor)

    def get_ema_decay(self, step: int) -> float:
        """Return the EMA decay at `step`. It starts low, so that the initial weights are soon forgotten."""
        return min(self.ema, (step + 2) / (step + 2 + self.ema_lag))

    def create_optimizers(self, parameters: list[nn.Parameter]) -> list[Optimizer]:
        if self.optimizer == "rmsprop":
            return [RMSprop(parameters, self.weight_decay)]
        uses_muon = self.optimizer == "muon"
        matrices = [p for p in parameters if uses_muon and is_hidden_matrix(p)]
        others = [p for p in parameters if not (uses_muon and is_hidden_matrix(p))]
        adam = AdamW(others, self.weight_decay, self.betas)
        return [adam, Muon(matrices, self.weight_decay)] if matrices else [adam]
