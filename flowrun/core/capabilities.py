"""Properties that flows, couplings and data sets provide, and that other components may require."""

from collections.abc import Iterable
from enum import Enum, auto

from flowrun.core.errors import ConfigError


class Capability(Enum):
    INTERPOLANT = auto()  # the flow is fitted by regression along an interpolant
    CONSISTENCY = auto()  # the flow predicts the ends of trajectories
    ONE_STEP = auto()  # the flow is a generator of one Euler step
    PAIRS = auto()  # a batch has both a source point and a data point
    FIXED_PAIRS = auto()  # each point keeps its partner, as in reflow
    RESAMPLED_PAIRS = auto()  # the pairs are drawn again at each step
    INDEPENDENT_PAIRS = auto()  # the two points of a pair are independent
    NORMAL_SOURCE = auto()
    SOURCE_DENSITY = auto()  # the source has a normalized density
    DATA_SAMPLES = auto()
    DATA_DENSITY = auto()  # the data has a density, which may be unnormalized
    TRANSLATION = auto()  # the task is translate
    LARGE_IMAGES = auto()  # the points are images of at least 16 pixels a side
    NO_CONDITIONS = auto()
    NO_NUMERIC_CONDITIONS = auto()


Requirements = Iterable[tuple[Capability, str]]  # each with the error message for its absence


def check_requirements(component: object, capabilities: set[Capability]) -> None:
    """Raise a `ConfigError` for the first of `component.requirements` that `capabilities` lacks."""
    for capability, message in getattr(component, "requirements", ()):
        if capability not in capabilities:
            raise ConfigError(message)
