"""Import of a model that other code trained, as a run."""

import math
from pathlib import Path

from flowrun.config.compose import Composition
from flowrun.core.files import hash_tensors
from flowrun.core.types import Config, Size
from flowrun.core.validation import convert_option
from flowrun.data.images.dataset import create_unlabeled_image_data
from flowrun.models.external import ExternalModel, get_target_name, read_external_model
from flowrun.models.flows.rectified import DistilledFlow
from flowrun.pipelines.builders import (
    build_distribution,
    build_training_setup,
    create_slug,
    make_paths_absolute,
)
from flowrun.pipelines.composition import RunOptions, create_spec, split_config
from flowrun.pipelines.datasets import RunInputs, hash_inputs
from flowrun.pipelines.execution import RunPlan, RunWorkflow
from flowrun.pipelines.lookup import ResolvedRun
from flowrun.runs.directory import RunDirectory
from flowrun.runs.identity import RunSpec
from flowrun.runs.manifest import IMPORTED_WEIGHTS_HASH, Manifest

COMMAND_KEYS = ("from", "rank", "steps", "data", "source", "model", "interpolant")


class ImportWorkflow(RunWorkflow):
    def __init__(
        self, spec: RunSpec, template: Manifest, options: RunOptions, external: ExternalModel
    ) -> None:
        super().__init__(spec, template, options)
        self.external = external

    def load_inputs(self, config: Config, stored_run: RunDirectory | None) -> RunInputs:
        images = (
            build_distribution(config, "data", dim=math.prod(self.external.shape)) if config["data"] else None
        )
        data = create_unlabeled_image_data(self.external.shape, images)
        return RunInputs(
            data,
            {IMPORTED_WEIGHTS_HASH: hash_tensors(self.external.weights), **hash_inputs(data=data.data)},
        )

    def create_plan(self, resolved: ResolvedRun) -> RunPlan:
        setup = build_training_setup(resolved.spec.config, resolved.inputs.data, self.device)
        setup.model.load_state_dict({f"field.{key}": tensor for key, tensor in self.external.weights.items()})
        return RunPlan(setup)


def import_run(composition: Composition, dry_run: bool = False) -> RunDirectory:
    """Create the run that the config of `import` describes."""
    options, nodes = split_config(composition, COMMAND_KEYS, dry_run)
    origin = convert_option(nodes.get("from"), str, "from")
    rank = convert_option(nodes.get("rank"), Size, "rank")
    steps = convert_option(nodes.get("steps"), Size | None, "steps")
    external = read_external_model(origin)
    steps = steps or (1 if external.is_distilled else None)
    config = {
        "data": make_paths_absolute(nodes.get("data", {})),
        "source": nodes["source"],
        "field": external.field,
        "seed": 0,
    }
    if steps:
        config["model"] = {
            "_target_": get_target_name(DistilledFlow),
            "steps": steps,
            "start": external.start,
        }
    else:
        config["model"] = nodes["model"] | {"start": external.start}
        config["interpolant"] = nodes["interpolant"]
    name = create_slug(Path(origin).name)
    model = "distilled" if steps else "rf"
    template = Manifest(
        status="running", command="import", model=model, rank=rank, dataset_name=name, label=name
    )
    spec = create_spec(composition, config, ("data._target_", "model._target_", "model.steps"))
    return ImportWorkflow(spec, template, options, external).execute()
