"""The options that determine what a figure is computed from."""

from dataclasses import dataclass
from typing import Annotated, Literal

from msgspec import Meta

from flowrun.config.overrides import Overrides, quote_override
from flowrun.core.types import Config, OptionGroup, Positive, Size


@dataclass(frozen=True)
class Scale:
    """The `scale.` options. conf/scale/default.yaml describes each one."""

    name: str
    seeds: Annotated[int, Meta(ge=1, le=100)]
    points: Annotated[int, Meta(ge=100, le=10_000)]
    images: Annotated[int, Meta(ge=8, le=1_000_000)]
    features: Literal["dinov2", "inception"]
    dataset: Literal["cifar10", "fashion_mnist"]
    translation_classes: tuple[str, str]
    teacher: str
    euler_steps: Annotated[list[Size], Meta(min_length=2)]
    equal_time: bool
    rates: dict[str, Annotated[list[Positive], Meta(min_length=1)]]
    options: dict[str, str]

    def create_overrides(self, run_kind: str, defaults: Config) -> Overrides:
        """Return the overrides in `scale.options.<run_kind>`, with the `defaults` that they do not set."""
        arguments = [quote_override(argument, is_sweep=False) for argument in self.options[run_kind].split()]
        return Overrides(arguments).with_defaults(defaults)


@dataclass(frozen=True)
class FigureInputs(OptionGroup):
    """The user's own runs and data. conf/figure.yaml describes each option."""

    run: str | None
    translation: str | None
    labelled: list[str]
    shifted: list[str]
    data: dict[Literal["root"], str | None]
