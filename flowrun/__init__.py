"""Continuous normalizing flows and rectified flow: train, load and evaluate runs from Python.

Each function imports the package when it is called, so that the command line starts without torch.
"""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from flowrun.core.errors import (
    ConfigError,
    CorruptRunError,
    DataChangedError,
    DataError,
    DivergenceError,
    MissingDependencyError,
    OutputError,
    RunConflictError,
    RunNotFoundError,
    UnsupportedOperationError,
    UntrustedRunError,
    UserError,
)

if TYPE_CHECKING:
    from flowrun.inference.dispatch import AnyTrainedFlow

__all__ = [
    "ConfigError",
    "CorruptRunError",
    "DataChangedError",
    "DataError",
    "DivergenceError",
    "MissingDependencyError",
    "OutputError",
    "RunConflictError",
    "RunNotFoundError",
    "UnsupportedOperationError",
    "UntrustedRunError",
    "UserError",
    "distill",
    "evaluate",
    "load",
    "reflow",
    "train",
]

PathLike = str | os.PathLike[str]


def load(
    run: PathLike,
    *,
    trust: bool = False,
    device: str = "auto",
    output_dir: PathLike = "outputs",
    allow_copies: bool = False,
) -> "AnyTrainedFlow":
    """Return the trained flow of `run`, which is a run's directory or its name under `output_dir`.

    A run whose config names code outside flowrun requires `trust`. A kernel flow returns copies of its
    training rows only with `allow_copies`.
    """
    from flowrun.pipelines import api

    return api.load_run(run, os.fspath(output_dir), trust, device, allow_copies)


def train(
    data: Any,
    *,
    model: str | None = None,
    condition: Sequence[str] | str | None = None,
    overrides: Mapping[str, Any] | None = None,
    config_dir: PathLike | None = None,
    **options: Any,
) -> "AnyTrainedFlow":
    """Train a flow as `flowrun train` does, or resume its run, and return it as `load` would.

    `data` is a pandas or polars data frame, an array, a path, or the name of a built-in data set. `model` is
    cnf, planar, rf or kernel; the default is cnf, or rf for images. `condition` lists the given columns.
    `overrides` maps any option or group of the command to its value, and `options` sets those without a
    dot: `name`, `output_dir`, `device`, `seed`, `overwrite` and `describe`.
    """
    from flowrun.pipelines import api

    return api.train_flow(data, model, condition, api.create_overrides(overrides, options, config_dir))


def reflow(
    run: PathLike,
    *,
    overrides: Mapping[str, Any] | None = None,
    config_dir: PathLike | None = None,
    **options: Any,
) -> "AnyTrainedFlow":
    """Train the next rectified flow on the pairs of `run`, as `flowrun reflow` does, and return it.

    `overrides` and `options` are as in `train`. `options` may also have `k` and `trust`.
    """
    from flowrun.pipelines import api

    return api.reflow_flow(api.create_overrides(overrides, options | {"run": run}, config_dir))


def distill(
    run: PathLike,
    *,
    overrides: Mapping[str, Any] | None = None,
    config_dir: PathLike | None = None,
    **options: Any,
) -> "AnyTrainedFlow":
    """Distill `run` into a generator of a few steps, as `flowrun distill` does, and return it.

    `overrides` and `options` are as in `train`. `options` may also have `steps` and `trust`.
    """
    from flowrun.pipelines import api

    return api.distill_flow(api.create_overrides(overrides, options | {"run": run}, config_dir))


def evaluate(
    run: PathLike, *, overrides: Mapping[str, Any] | None = None, **options: Any
) -> dict[str, float]:
    """Evaluate `run` as `flowrun evaluate` does, and return its metrics by name.

    `options` are those of the command, such as `n`, `steps`, `checkpoint`, `output_dir` and `device`.
    """
    from flowrun.pipelines import api

    return api.evaluate_flow(api.create_overrides(overrides, options | {"run": run}, None))
