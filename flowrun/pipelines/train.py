"""Training of a first flow on data or on an energy."""

from pathlib import Path

from flowrun.config.compose import Composition
from flowrun.core.errors import ConfigError, RunConflictError
from flowrun.core.types import Config
from flowrun.pipelines import datasets
from flowrun.pipelines.builders import build_training_setup, create_slug, make_paths_absolute
from flowrun.pipelines.composition import ALWAYS_REQUESTED_KEYS, create_spec, has_conditions, split_config
from flowrun.pipelines.datasets import RunInputs
from flowrun.pipelines.domain_classifier import train_domain_classifier
from flowrun.pipelines.execution import RunPlan, RunWorkflow
from flowrun.pipelines.lookup import ResolvedRun
from flowrun.runs.directory import RunDirectory, get_task_name
from flowrun.runs.manifest import PARENT_WEIGHTS_HASH, Manifest

CONFIG_GROUPS = (
    "task",
    "data",
    "source",
    "model",
    "embedding",
    "field",
    "solver",
    "interpolant",
    "coupling",
    "objective",
    "trainer",
)


class TrainWorkflow(RunWorkflow):
    def load_inputs(self, config: Config, stored_run: RunDirectory | None) -> RunInputs:
        if stored_run is None:
            return datasets.load_new_inputs(config, self.device, self.options.dry_run)
        data = datasets.reload_data(
            stored_run, config, self.device, with_source=True, reject_new_columns=True
        )
        return RunInputs(data, {})

    def create_plan(self, resolved: ResolvedRun) -> RunPlan:
        config = resolved.spec.config
        data = resolved.inputs.data
        setup = build_training_setup(config, data, self.device)
        if self.options.dry_run or not config.get("objective", {}).get("features"):
            return RunPlan(setup)
        classifier_run, feature_metric = train_domain_classifier(
            resolved, self.template.dataset_name, self.options
        )
        weights_hash = str(classifier_run.manifest.weights)
        if not resolved.is_new and resolved.run.manifest.inputs.get(PARENT_WEIGHTS_HASH) != weights_hash:
            raise RunConflictError(
                f"The domain classifier of '{resolved.run.name}' has changed. Restore it, "
                "or pass overwrite=true."
            )
        return RunPlan(
            build_training_setup(config, data, self.device, feature_metric=feature_metric),
            parent=classifier_run.get_relative_path(self.options.output_dir),
            parent_hashes={PARENT_WEIGHTS_HASH: weights_hash},
        )


def train_run(
    composition: Composition, dry_run: bool = False, frame_backend: str | None = None
) -> RunDirectory:
    """Create or resume the run that the config of `train` describes, and return it.

    `frame_backend` names the library of the data frame that the data came from, if it came from one.
    """
    options, config = split_config(composition, CONFIG_GROUPS, dry_run)
    config |= {role: make_paths_absolute(config[role]) for role in ("data", "source")}
    config["seed"] = options.seed
    embedding = None if has_conditions(config) else config.pop("embedding", None)
    if embedding and any(key.startswith("embedding") for key in composition.explicit_keys):
        raise ConfigError(
            "An embedding applies only to conditions. Pass data.condition=[c], or remove the option."
        )
    choices = composition.choices
    path = config["data"].get("path")
    is_named_by_path = choices.get("data") in ("table", "images", "domain")
    dataset_name = create_slug(Path(path).stem if is_named_by_path else choices.get("data", ""))
    task_name = get_task_name(config)
    template = Manifest(
        status="running",
        command="train",
        model=choices["model"],
        dataset_name=dataset_name,
        label=f"{choices['model'] if task_name == 'generate' else task_name}-{dataset_name}",
        frame_backend=frame_backend,
    )
    return TrainWorkflow(create_spec(composition, config, ALWAYS_REQUESTED_KEYS), template, options).execute()
