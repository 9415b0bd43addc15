"""The life cycle that every run shares: resolve it, lock it, train or resume it, and evaluate it."""

import os
from abc import ABC, abstractmethod
from contextlib import nullcontext
from dataclasses import dataclass, field
from importlib.metadata import version

import msgspec

from flowrun.core import distributed
from flowrun.core.devices import limit_threads, select_device
from flowrun.core.errors import RunConflictError
from flowrun.core.files import check_disk_space, write_json
from flowrun.core.logging import logger
from flowrun.core.seeding import use_random_stream
from flowrun.core.types import Config, Metrics
from flowrun.data.transforms import TrainingData
from flowrun.evaluation import plots
from flowrun.evaluation.registry import EVALUATORS
from flowrun.models.flows.base import Flow
from flowrun.pipelines import checkpoints, lookup
from flowrun.pipelines.builders import TrainingSetup
from flowrun.pipelines.composition import JOB_VARIABLE, RunOptions
from flowrun.pipelines.datasets import RunInputs, record_training_files
from flowrun.pipelines.fitting import fit_run
from flowrun.pipelines.lookup import ResolvedRun
from flowrun.pipelines.pairs import PairGenerator
from flowrun.runs import identity
from flowrun.runs.directory import EMPTY_METRICS, METRICS_FILE, RunDirectory
from flowrun.runs.formatting import format_metrics
from flowrun.runs.identity import RunSpec
from flowrun.runs.manifest import Manifest

WEIGHT_COPIES_ON_DISK = 11  # flow.pt, and state.pt twice while it is being replaced


@dataclass(frozen=True)
class RunPlan:
    """What an unfinished run needs: its `setup`, any `pair_generator`, and any parent made for it."""

    setup: TrainingSetup
    pair_generator: PairGenerator | None = None
    parent: str | None = None
    parent_hashes: dict[str, str] = field(default_factory=dict)


class RunWorkflow(ABC):
    """Produces the run for `spec`. Subclasses say what it is computed from and how it is built.

    `template` has the manifest fields that describe a new run.
    """

    def __init__(self, spec: RunSpec, template: Manifest, options: RunOptions) -> None:
        self.spec = spec
        self.template = template
        self.options = options
        self.device = select_device("cpu" if options.dry_run else options.device)

    @abstractmethod
    def load_inputs(self, config: Config, stored_run: RunDirectory | None) -> RunInputs:
        """Read the inputs for `config`: anew, or as the existing `stored_run` read them."""

    @abstractmethod
    def create_plan(self, resolved: ResolvedRun) -> RunPlan:
        """Build the objects that train the run, which validates its config."""

    def check_integrity(self, run: RunDirectory) -> None:
        """Raise a `CorruptRunError` unless the finished `run` can be loaded."""
        checkpoints.restore_flow(run, trust=True, device="cpu")

    def summarize(self, run: RunDirectory, data: TrainingData) -> Metrics:
        """Evaluate and plot `run`, loaded as a user would load it."""
        trained = checkpoints.restore_flow(run, trust=True, device=str(self.device), allow_copies=True)
        directory = run.path / "plots"
        plots.plot_loss_history(directory / "loss.png", run.read_history(), run.manifest.best_step)
        evaluator = EVALUATORS[run.task_name, trained.transform.kind]
        with limit_threads(trained.flow):
            return evaluator.summarize(trained, data, directory, run.manifest.validation)

    def execute(self) -> RunDirectory:
        """Create, resume or continue the run, unless it is finished, and return it."""
        resolved = lookup.resolve_run(self.spec, self.template, self.options, self.load_inputs)
        run = resolved.run
        if resolved.spec.choices.get("recipe"):
            logger.info(f"Recipe: {resolved.spec.choices['recipe']}")
        plan = None if resolved.is_finished else self.create_plan(resolved)
        if plan is not None:
            check_run_disk_space(run, plan)
        if self.options.dry_run:
            return run
        record_training_files(resolved.spec.config)
        distributed.barrier()  # every rank has read the run before rank 0 changes it
        with run.acquire_lock() if distributed.is_main_process() else nullcontext():
            if plan is None:
                self.check_integrity(run)
                logger.info(f"{run.name} is already finished.")
                if self.options.describe and not distributed.run_on_main_and_broadcast(run.has_metrics):
                    self.write_summary(run, resolved.inputs.data)
            else:
                if distributed.is_main_process() and run.has_changed_on_disk():
                    raise RunConflictError(
                        f"Another process has just changed {run.path}. Repeat the command."
                    )
                self.begin_run(resolved, plan)
                self.complete_run(resolved, plan)
        distributed.barrier()
        return run

    def begin_run(self, resolved: ResolvedRun, plan: RunPlan) -> None:
        """Write the manifest and the config in the current format. A new run first loses any old results."""
        run = resolved.run
        spec = resolved.spec
        if resolved.is_new:
            manifest = msgspec.structs.replace(
                self.template,
                recipe=spec.choices.get("recipe"),
                parent=plan.parent or self.template.parent,
                inputs=resolved.inputs.hashes | plan.parent_hashes,
                signature=identity.compute_signature(spec.request, resolved.inputs.hashes),
            )
        else:
            manifest = run.manifest
            steps = lookup.get_steps(spec)
            if resolved.stored_steps is not None and steps != resolved.stored_steps:
                continued = [*manifest.continued, {"from": resolved.stored_steps, "to": steps}]
                manifest = msgspec.structs.replace(manifest, continued=continued)
        manifest = msgspec.structs.replace(
            manifest,
            status="running",
            request=spec.request,
            choices=spec.choices,
            job=os.environ.get(JOB_VARIABLE),
            versions={package: version(package) for package in ("flowrun", "torch")},
        )
        if resolved.is_new and distributed.is_main_process():
            if run.exists:  # so that a kill cannot leave old results under the new manifest
                run.write_manifest(Manifest(status="interrupted", versions=manifest.versions))
            run.delete_results()
        run.write_manifest(manifest)
        run.write_config(spec.config)
        distributed.barrier()

    def complete_run(self, resolved: ResolvedRun, plan: RunPlan) -> None:
        run = resolved.run
        data = resolved.inputs.data
        try:
            with limit_threads(plan.setup.model):
                if plan.pair_generator is not None:
                    plan.pair_generator.generate_missing_shards()
                if plan.setup.loss_module is None:
                    save_untrained_flow(run, plan.setup, data)
                else:
                    fit_run(run, plan.setup, data, self.device)
            run.manifest = distributed.all_gather(run.manifest)[0]
            if self.options.describe:
                self.write_summary(run, data)
            else:
                write_json(run.path / METRICS_FILE, EMPTY_METRICS)
        except BaseException as error:
            run.update_manifest(status="failed" if isinstance(error, Exception) else "interrupted")
            if isinstance(error, KeyboardInterrupt):
                logger.warning(
                    f"{run.name} is saved at step {run.manifest.step}. Repeat the command to resume."
                )
            raise
        run.update_manifest(status="finished")

    def write_summary(self, run: RunDirectory, data: TrainingData) -> None:
        metrics = self.summarize(run, data)
        write_json(run.path / METRICS_FILE, metrics)
        logger.info(format_metrics(metrics))


def save_untrained_flow(run: RunDirectory, setup: TrainingSetup, data: TrainingData) -> None:
    """Save a flow that takes no training steps: an imported one, or a kernel flow with its pairs."""
    assert isinstance(setup.model, Flow)
    if setup.coupling is not None:
        with use_random_stream(run.config["seed"], "kernel"):
            setup.model.store_pairs(setup.coupling)
    run.write_history([])
    checkpoints.save_flow(run, setup.model.state_dict(), data)


def check_run_disk_space(run: RunDirectory, plan: RunPlan) -> None:
    """Reject a run now if it would fill the disk later."""
    if plan.pair_generator is not None:
        plan.pair_generator.check_disk_space()
    trainer_config = plan.setup.trainer_config
    copy_count = 1 if trainer_config is None else WEIGHT_COPIES_ON_DISK + trainer_config.snapshots
    required_bytes = copy_count * sum(tensor.nbytes for tensor in plan.setup.model.state_dict().values())
    existing_files = [*run.path.glob("*.pt"), *run.list_generated_files("snapshots")]
    required_bytes -= sum(path.stat().st_size for path in existing_files)
    check_disk_space(
        run.path, required_bytes, "The checkpoints", "Lower trainer.snapshots, or choose another output_dir=."
    )
