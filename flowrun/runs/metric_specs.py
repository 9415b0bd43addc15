"""The unit and the direction of each metric, and which metric is a run's headline."""

import re
from typing import Any

from flowrun.core.types import Metrics

# A run's headline is the first of these that it has.
HEADLINE_METRICS = (
    "kl",
    "nll",
    "calibration_gap",
    "free_energy",
    "sliced_w2",
    "fid",
    "dinov2_distance",
    "taken_for_target",
    "validation_loss",
    "accuracy_flow",
    "accuracy",
    "bits_per_dim",
)
MAXIMIZED_METRICS = ("taken_for_target", "accuracy_flow", "accuracy")
UNITS = {
    r"(gaussian_)?nll|free_energy|log_z_estimate|kl": "nats",
    r"bits_per_dim": "bits per dimension",
    r"sliced_w2.*|nearest_.*": "standardized units",
    r"(relative_)?transport_cost|straightness": "squared standardized units",
    r"fid|dinov2_distance": "squared feature units",
    r"(marginal|pair)_distance.*|(calibration|rank)_gap.*|contraction": "fraction",
    r"network_calls": "function evaluations",
    r".*(accuracy|precision|recall|taken_for_target).*|strays.*|effective_share|changed_by_flow": "fraction",
    r"n": "samples",
}


def get_unit(name: str) -> str:
    """Return the unit of the metric `name`, or an empty string if it is dimensionless."""
    return next(
        (unit for pattern, unit in UNITS.items() if re.fullmatch(pattern, name.removeprefix("pooled_"))), ""
    )


def select_headline_metrics(metrics: dict[str, Any]) -> Metrics:
    """Return the main entry of `metrics`, and the straightness of a rectified flow."""
    numeric = {name: value for name, value in metrics.items() if isinstance(value, int | float)}
    names = [name for name in HEADLINE_METRICS if name in numeric][:1]
    if numeric.keys() & {"sliced_w2_at_1", "pooled_sliced_w2_at_1"} and "straightness" in numeric:
        names.append("straightness")
    return {name: numeric[name] for name in names}


def find_loss_name(history: list[Metrics]) -> str | None:
    """Return the name of the first loss term in a run's `history`, or None if it has none."""
    return next((name for row in history for name in row if name not in ("step", "validation")), None)
