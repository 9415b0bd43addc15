"""Evaluation of a run: selecting its evaluator, and saving the results."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from flowrun.config.compose import Composition
from flowrun.core.devices import limit_threads
from flowrun.core.errors import ConfigError
from flowrun.core.files import hash_tensors, write_json
from flowrun.core.types import Checkpoint, Config, Metrics
from flowrun.core.validation import call_with_options
from flowrun.evaluation import plots
from flowrun.evaluation.base import EvaluationOptions
from flowrun.evaluation.registry import EVALUATORS
from flowrun.pipelines import checkpoints, datasets
from flowrun.runs.directory import RunDirectory

MAX_PLOTTED_METRICS = 4


@dataclass(frozen=True)
class EvaluateRequest:
    """The config of `evaluate`. conf/evaluate.yaml describes each option."""

    run: str
    checkpoint: Literal["best", "last", "all"] | int
    options: EvaluationOptions
    data: Config
    source: Config
    trust: bool
    output_dir: str
    device: str


@dataclass(frozen=True)
class RunEvaluation:
    """The metrics of each evaluated checkpoint of `run`, their `protocol`, and the result's `path`."""

    run: RunDirectory
    metrics_by_checkpoint: dict[Checkpoint, Metrics]
    protocol: dict[str, Any]
    path: Path

    @property
    def metrics(self) -> Metrics:
        """The metrics of the last evaluated checkpoint."""
        return list(self.metrics_by_checkpoint.values())[-1]

    @property
    def main_metric_names(self) -> list[str]:
        names = [name for name in self.metrics if name not in ("n", "network_calls") and "_error" not in name]
        return names[:MAX_PLOTTED_METRICS]


def evaluate_run(composition: Composition, dry_run: bool = False) -> RunEvaluation | None:
    """Evaluate the run that the config of `evaluate` names. Returns None for a `dry_run`."""
    request: EvaluateRequest = call_with_options(EvaluateRequest, composition.config)
    run = RunDirectory.find(request.run, request.output_dir)
    options = request.options
    if run.manifest.recipe == "paper" and run.task_name == "generate":
        options = replace(options, pixels=options.pixels or "truncate")
    selected: list[Checkpoint] = (
        [*run.list_snapshot_steps()] if request.checkpoint == "all" else [request.checkpoint]
    )
    if not selected:
        raise ConfigError(f"'{run.name}' has no snapshots. Train with trainer.snapshots=10 to keep some.")
    config = datasets.relocate_data(run, request.data, request.source)
    directory = run.path / "eval"
    data = None
    metrics_by_checkpoint = {}
    for checkpoint in selected:
        trained = checkpoints.load_flow(
            run, request.trust, "cpu" if dry_run else request.device, checkpoint, allow_copies=True
        )
        trained.create_solve_options(False, options.steps, options.solver)
        if dry_run:
            return None
        evaluator = EVALUATORS[run.task_name, trained.transform.kind]
        data = data or datasets.reload_data(run, config, trained.device, evaluator.requires_source)
        with limit_threads(trained.flow):
            result = evaluator.evaluate(trained, data, options, directory, f"{checkpoint}-")
        context = {
            "steps": options.steps,
            "checkpoint": checkpoint,
            "weights": hash_tensors(trained.flow.state_dict()),
        }
        path = directory / f"{checkpoint}-{result.name}.json"
        write_json(path, result.metrics | result.protocol | context)
        metrics_by_checkpoint[checkpoint] = result.metrics
    evaluation = RunEvaluation(run, metrics_by_checkpoint, result.protocol, path)
    if request.checkpoint != "all":
        return evaluation
    path = directory / f"all-{result.name}.png"
    metrics_by_step = {int(step): metrics for step, metrics in metrics_by_checkpoint.items()}
    plots.plot_metrics_by_step(path, metrics_by_step, evaluation.main_metric_names)
    return replace(evaluation, path=path)
