"""The options whose default, `auto`, follows the dimension of the data and its number of rows.

A new run stores the resolved values, so changing a rule does not affect existing runs.
"""

import copy
import math
from collections.abc import Callable
from typing import NamedTuple

from flowrun.config.instantiate import resolve_target
from flowrun.core.types import AUTO, Config, Count, Positive, Size
from flowrun.core.validation import convert_option
from flowrun.data.couplings.base import Independent
from flowrun.data.transforms import TrainingData
from flowrun.models.fields.planar import GatedPlanar
from flowrun.models.fields.unet import UNet
from flowrun.pipelines.builders import has_normal_source

MIN_ROWS_FOR_WIDE_NETWORKS = 2000
MAX_DIM_FOR_NARROW_UNET = 1024
MAX_EFFECTIVE_CONDITIONS = 32
MIN_STEPS = 500
STATE_WORK_FACTOR = 2  # lowers the step budget, since a regression explains most of the effect of states


class DataSize(NamedTuple):
    dim: int
    condition_dim: int
    row_count: float  # of the training split; infinite for a distribution that can be sampled
    state_dim: int = 0  # how many of the conditions stand for discrete states

    @classmethod
    def from_data(cls, data: TrainingData) -> "DataSize":
        transform = data.transform
        row_count = data.data.count_rows("train") or math.inf
        return cls(transform.dim, transform.condition_dim, row_count, transform.state_dim)

    @property
    def effective_dim(self) -> float:
        """The dimension that sets the capacity. An embedding, not the field, handles numeric conditions."""
        return self.dim + min(self.state_dim, MAX_EFFECTIVE_CONDITIONS) / 2


class StepBudget(NamedTuple):
    """The steps of a model in up to two and in more dimensions, and two limits on them."""

    low_dim_steps: int
    high_dim_steps: int
    max_epochs: int
    max_work: float  # steps x width x (dim + condition_dim), which bounds the training time


LIKELIHOOD_BUDGET = StepBudget(2500, 5000, max_epochs=200, max_work=5.5e7)
MATCHING_BUDGET = StepBudget(5000, 8000, max_epochs=600, max_work=2e8)


def choose_width(size: DataSize, config: Config) -> int:
    field_type = resolve_target(config["field"], "field")
    if field_type is UNet:
        return 32 if size.dim <= MAX_DIM_FOR_NARROW_UNET else 64
    if size.row_count < MIN_ROWS_FOR_WIDE_NETWORKS:
        return 64
    units = 40 * math.sqrt(size.effective_dim) if field_type is GatedPlanar else 12 * size.effective_dim
    return min(256, max(64, 32 * round(units / 32)))


def choose_input_scale(size: DataSize, config: Config) -> float:
    """Sharp units fit fine structure in few dimensions, and overfit in many."""
    return round(max(1.0, 2 * (2 / max(2, size.dim)) ** 0.4), 2)


def choose_output_scale(size: DataSize, config: Config) -> float:
    """The scale applies to the mean of the units, so it grows with their number."""
    return max(24.0, convert_option(config["field"]["width"], Size, "field.width") / 4)


def choose_steps(size: DataSize, config: Config) -> int:
    budget = LIKELIHOOD_BUDGET if "solver" in config else MATCHING_BUDGET
    batch_size = convert_option(config["trainer"]["batch_size"], Count, "trainer.batch_size")
    step_work = choose_width(size, config) * (
        size.dim + size.condition_dim + STATE_WORK_FACTOR * size.state_dim
    )
    steps = min(
        budget.low_dim_steps if size.effective_dim <= 2 else budget.high_dim_steps,
        budget.max_epochs * size.row_count / batch_size,
        budget.max_work / step_work,
    )
    return max(MIN_STEPS, 100 * round(steps / 100))


def choose_learning_rate(size: DataSize, config: Config) -> float | None:
    """Muon's normalized updates tolerate more than the trainer's default, which None selects."""
    if config["trainer"]["optimizer"] != "muon":
        return None
    steps = convert_option(config["trainer"]["steps"], Count, "trainer.steps")
    input_scale = convert_option(config["field"].get("input_scale", 1.0), Positive, "field.input_scale")
    return round(min(0.025, 1.5 / math.sqrt(steps * input_scale**3)), 5)


def choose_weight_decay(size: DataSize, config: Config) -> float:
    return round(min(0.1, 1000 / size.row_count), 4)


def choose_reference_count(size: DataSize, config: Config) -> int:
    """In many dimensions no reference is near enough to a point to have any weight."""
    is_independent = "coupling" in config and resolve_target(config["coupling"], "coupling") is Independent
    is_applicable = is_independent and has_normal_source(config) and not size.condition_dim
    return 128 if is_applicable and size.dim <= 16 else 0


# In the order of resolution: a rule may read the options before it.
RULES: dict[tuple[str, str], Callable[[DataSize, Config], float | None]] = {
    ("field", "width"): choose_width,
    ("field", "input_scale"): choose_input_scale,
    ("field", "output_scale"): choose_output_scale,
    ("trainer", "steps"): choose_steps,
    ("trainer", "lr"): choose_learning_rate,
    ("trainer", "weight_decay"): choose_weight_decay,
    ("objective", "references"): choose_reference_count,
}


def resolve_automatic_options(config: Config, size: DataSize) -> Config:
    """Return `config` with a value for data of `size` in place of each `auto`."""
    resolved = copy.deepcopy(config)
    for (group, name), choose_value in RULES.items():
        node = resolved.get(group)
        if isinstance(node, dict) and node.get(name) == AUTO:
            node[name] = choose_value(size, resolved)
    return resolved
