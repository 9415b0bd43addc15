"""Constrained types for options. Each configured value is validated against its parameter's annotation."""

from typing import Annotated, Any, Literal

from msgspec import Meta

MAX_ROWS = 100_000_000
MAX_COLUMNS = 4096
AUTO = "auto"  # the value of an option that follows the size of the data

Count = Annotated[int, Meta(ge=1, le=MAX_ROWS)]
Size = Annotated[int, Meta(ge=1, le=65_536)]  # a layer width, a layer count or a step count
BlockSize = Annotated[int, Meta(ge=1, le=4096)]  # the rows of one exact assignment
Seed = Annotated[int, Meta(ge=0, lt=2**32)]
Positive = Annotated[float, Meta(gt=0, le=1e30)]
NonNegative = Annotated[float, Meta(ge=0, le=1e30)]
Fraction = Annotated[float, Meta(ge=0, lt=1)]
UnitInterval = Annotated[float, Meta(ge=0, le=1)]
Tolerance = Annotated[float, Meta(ge=1e-12, le=1e30)]  # float64 rounding dominates below the minimum
FixedStepSolver = Literal["euler", "midpoint", "multistep"]
Checkpoint = Literal["best", "last"] | int  # an integer is the step of a snapshot
Config = dict[str, Any]
Metrics = dict[str, float]


class OptionGroup:
    """The base class of dataclasses that bundle options.

    A parameter annotated with a subclass receives one instance, built from the options that match its
    fields. The options stay flat in YAML and on the command line.
    """


def flatten_config(config: Config, prefix: str = "") -> dict[str, Any]:
    """Return the leaf values of the nested `config` under dotted keys that start with `prefix`."""
    flat = {}
    for key, value in config.items():
        if isinstance(value, dict):
            flat.update(flatten_config(value, f"{prefix}{key}."))
        else:
            flat[f"{prefix}{key}"] = value
    return flat
