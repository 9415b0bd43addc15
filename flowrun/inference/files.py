"""The interface through which the commands apply a trained flow of either kind to files."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Protocol, TextIO

from msgspec import Meta

from flowrun.core.types import Count, FixedStepSolver, NonNegative, OptionGroup, Seed, Size, UnitInterval
from flowrun.data.tables.reader import ReadOptions
from flowrun.inference.images import Label

Destination = Path | TextIO  # a file or a directory, or a stream that receives CSV


@dataclass(frozen=True)
class InputOptions(OptionGroup):
    """How to read an input file: the `data.` options of conf/options/input.yaml."""

    table: ReadOptions = ReadOptions()  # noqa: RUF009
    bit_depth: Annotated[int, Meta(ge=1, le=32)] | None = None


@dataclass(frozen=True)
class SampleOptions(OptionGroup):
    n: Count | None
    steps: Size | None
    solver: FixedStepSolver
    seed: Seed
    log_prob: bool
    given: str | None
    where: list[str] | None
    extrapolate: bool
    label: Label
    guidance: NonNegative


@dataclass(frozen=True)
class ScoreOptions(OptionGroup):
    input: str
    label: Label
    extrapolate: bool


@dataclass(frozen=True)
class TransportOptions(ScoreOptions):
    steps: Size | None
    solver: FixedStepSolver
    reverse: bool
    frames: Annotated[int, Meta(ge=2, le=100)] | None


@dataclass(frozen=True)
class EditOptions(OptionGroup):
    input: str
    label: Label
    steps: Size | None
    solver: FixedStepSolver
    strength: UnitInterval
    seed: Seed | None


@dataclass(frozen=True)
class InterpolateOptions(OptionGroup):
    input: str | None
    label: Label
    steps: Size | None
    solver: FixedStepSolver
    n: Size
    frames: Annotated[int, Meta(ge=2, le=1000)]
    seed: Seed


class FileInterface(Protocol):
    """Each method reads its input in batches, and writes to `destination` atomically."""

    def get_default_sample_name(self, options: SampleOptions) -> str | None:
        """Return the file name of samples inside the run, or None if they go to a stream by default."""

    def sample_to_file(self, options: SampleOptions, destination: Destination) -> None: ...

    def score_file(self, options: ScoreOptions, destination: Destination) -> None: ...

    def transport_file(self, options: TransportOptions, destination: Destination) -> None: ...

    def edit_file(self, options: EditOptions, destination: Destination) -> None: ...

    def interpolate_to_file(self, options: InterpolateOptions, destination: Destination) -> None: ...
