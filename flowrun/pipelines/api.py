"""The implementation of the functions that the `flowrun` package exports."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from flowrun.config.compose import Composition, get_composer
from flowrun.config.overrides import Overrides
from flowrun.core.types import Metrics
from flowrun.data.tables.frames import get_frame_backend
from flowrun.inference.dispatch import AnyTrainedFlow
from flowrun.pipelines.checkpoints import load_flow
from flowrun.pipelines.composition import compose_command
from flowrun.pipelines.evaluate import evaluate_run
from flowrun.pipelines.in_memory import get_data_overrides
from flowrun.pipelines.reflow import distill_run, reflow_run
from flowrun.pipelines.train import train_run
from flowrun.runs.directory import RunDirectory


def create_overrides(
    overrides: Mapping[str, Any] | None, options: Mapping[str, Any], config_dir: str | os.PathLike[str] | None
) -> Overrides:
    return Overrides(
        values={**(overrides or {}), **options},
        config_dir=None if config_dir is None else os.path.abspath(config_dir),
    )


def load_run(
    reference: str | os.PathLike[str], output_dir: str, trust: bool, device: str, allow_copies: bool
) -> AnyTrainedFlow:
    return load_flow(RunDirectory.find(reference, output_dir), trust, device, allow_copies=allow_copies)


def load_result(run: RunDirectory, composition: Composition) -> AnyTrainedFlow:
    """Load a run that this process has just built, so its code is already trusted."""
    return load_flow(run, trust=True, device=composition.config["device"])


def train_flow(
    data: Any, model: str | None, condition: Sequence[str] | str | None, overrides: Overrides
) -> AnyTrainedFlow:
    composer = get_composer("train", overrides.config_dir)
    output_dir = os.fspath(overrides.values.get("output_dir", "outputs"))
    values = get_data_overrides(data, composer, output_dir)
    if condition is not None:
        values["data.condition"] = (
            [condition] if isinstance(condition, str) else [str(name) for name in condition]
        )
    if model is not None:
        values["model"] = model
    elif "task" not in overrides.values:
        values["model"] = "rf" if composer.get_data_kind(values["data"]) == "image" else "cnf"
    composition = compose_command("train", overrides.with_defaults(values))
    frame_backend = None if isinstance(data, str | os.PathLike) else get_frame_backend(data)
    return load_result(train_run(composition, frame_backend=frame_backend), composition)


def reflow_flow(overrides: Overrides) -> AnyTrainedFlow:
    composition = compose_command("reflow", overrides)
    return load_result(reflow_run(composition)[-1], composition)


def distill_flow(overrides: Overrides) -> AnyTrainedFlow:
    composition = compose_command("distill", overrides)
    return load_result(distill_run(composition), composition)


def evaluate_flow(overrides: Overrides) -> Metrics:
    evaluation = evaluate_run(compose_command("evaluate", overrides))
    assert evaluation is not None
    return evaluation.metrics
