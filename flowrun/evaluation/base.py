"""The interface of evaluators."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, Protocol

from msgspec import Meta

from flowrun.core.errors import reject_options
from flowrun.core.types import FixedStepSolver, Metrics, NonNegative, OptionGroup, Size
from flowrun.data.images.transform import Rounding
from flowrun.data.transforms import TrainingData
from flowrun.models.flows.base import SolveOptions
from flowrun.runs.directory import get_solver_suffix


@dataclass(frozen=True)
class EvaluationOptions(OptionGroup):
    """The options of `evaluate`. conf/evaluate.yaml describes each one."""

    n: Annotated[int, Meta(ge=2, le=1_000_000)] | None = None
    steps: Size | None = None
    solver: FixedStepSolver = "euler"
    features: Literal["dinov2", "inception", "both", "none"] | None = None
    inception_weights: str | None = None
    bits: Annotated[int, Meta(ge=0)] = 0
    guidance: NonNegative = 0.0
    pixels: Rounding | None = None

    @property
    def solver_name(self) -> str:
        return (f"steps{self.steps}" if self.steps else "default") + get_solver_suffix(self.solver)

    @property
    def solve_options(self) -> SolveOptions:
        return SolveOptions(steps=self.steps, solver=self.solver)

    def reject_image_options(self) -> None:
        reject_options(
            "applies only to the generation of images",
            features=self.features,
            inception_weights=self.inception_weights,
            bits=self.bits or None,
            guidance=self.guidance or None,
            pixels=self.pixels,
        )


@dataclass(frozen=True)
class EvaluationResult:
    """The `metrics`, a `name` that is unique to the options, and the `protocol` of the measurement."""

    name: str
    metrics: Metrics
    protocol: dict[str, Any] = field(default_factory=dict)


class Evaluator(Protocol):
    requires_source: bool  # whether `data.raw_source` must be read again

    def evaluate(
        self, trained: Any, data: TrainingData, options: EvaluationOptions, directory: Path, prefix: str
    ) -> EvaluationResult:
        """Measure `trained`, and write any plots to `directory` as `<prefix><result name>...`."""

    def summarize(
        self, trained: Any, data: TrainingData, directory: Path, validation_loss: float | None
    ) -> Metrics:
        """Return the metrics that close a run, and write its plots to `directory`."""
