"""A chain as one job: train, reflow, distill and evaluate."""

from collections.abc import Callable
from dataclasses import replace

from flowrun.config import presets
from flowrun.config.compose import Composition, get_composer
from flowrun.config.instantiate import resolve_target
from flowrun.config.overrides import Overrides
from flowrun.core.errors import ConfigError, import_optional
from flowrun.core.types import AUTO
from flowrun.core.validation import validate_options
from flowrun.pipelines import reflow
from flowrun.pipelines.composition import compose_command, split_config
from flowrun.pipelines.evaluate import EvaluateRequest, RunEvaluation, evaluate_run
from flowrun.pipelines.pairs import PairOptions
from flowrun.pipelines.train import train_run
from flowrun.runs.directory import RunDirectory
from flowrun.training.config import TrainerConfig

LATER_STAGES = ("reflow", "distill", "evaluate")
OPTION_SCHEMAS = {"trainer": TrainerConfig, "pairs": PairOptions, "student": reflow.StudentOptions}


def split_stage_overrides(overrides: Overrides) -> dict[str, Overrides]:
    """Return the overrides of each stage. Those of a later stage have a prefix, as in +reflow.pairs.n=500."""
    arguments: dict[str, list[str]] = {stage: [] for stage in ("train", *LATER_STAGES)}
    for argument in overrides.arguments:
        prefix, _, remainder = argument.lstrip("+").partition(".")
        if prefix in LATER_STAGES:
            arguments[prefix].append(remainder)
        else:
            arguments["train"].append(argument)
    stages = {stage: Overrides(arguments[stage], config_dir=overrides.config_dir) for stage in LATER_STAGES}
    return {"train": replace(overrides, arguments=arguments["train"])} | stages


def validate_later_stage(stage: str, overrides: Overrides, first: Composition) -> None:
    """Validate the options of a `stage` whose parent does not exist yet. `first` is the config of `train`."""
    composer = get_composer(stage, overrides.config_dir)
    overrides = overrides.with_defaults({"run": ""})
    recipe = first.choices.get("recipe")
    if stage == "evaluate":
        if recipe:
            import_optional("timm", "images")
        validate_options(EvaluateRequest, composer.compose(overrides).config, "evaluate.")
        return
    implied = presets.get_child_arguments(stage, overrides, first.choices["model"], recipe)
    composition = composer.compose(overrides, implied)
    _, nodes = split_config(composition, reflow.REFLOW_KEYS if stage == "reflow" else reflow.DISTILL_KEYS)
    for key, node in nodes.items():
        if key in OPTION_SCHEMAS or (isinstance(node, dict) and "_target_" in node):
            options = {name: value for name, value in node.items() if name != "_target_" and value != AUTO}
            validate_options(OPTION_SCHEMAS.get(key) or resolve_target(node, key), options, f"{stage}.{key}.")


def run_chain(
    overrides: Overrides, dry_run: bool = False, report_run: Callable[[RunDirectory], None] = lambda run: None
) -> RunEvaluation | None:
    """Run the stages, and call `report_run` with each finished run. A `dry_run` returns None."""
    stage_overrides = split_stage_overrides(overrides)
    first = compose_command("train", stage_overrides["train"])
    if first.choices["model"] not in ("rf", "kernel"):
        raise ConfigError(f"A chain requires model=rf or model=kernel, got model={first.choices['model']}.")
    skips_reflow = presets.is_consistency_tuning(stage_overrides["distill"])
    if skips_reflow and stage_overrides["reflow"].arguments:
        raise ConfigError(
            "With distill.method=consistency a chain has no reflow. Remove the reflow. options."
        )
    for stage in LATER_STAGES:
        validate_later_stage(stage, stage_overrides[stage], first)
    run = train_run(first, dry_run)
    if dry_run:
        return None
    report_run(run)

    def compose_stage(stage: str, parent: RunDirectory) -> Composition:
        values = {key: first.config[key] for key in ("output_dir", "device")}
        values |= {"run": str(parent.path.absolute()), "trust": True}
        if stage != "evaluate":
            values |= {key: first.config[key] for key in ("seed", "overwrite", "describe")}
            values["name"] = first.config["name"] and f"{first.config['name']}-{stage}"
        return compose_command(stage, stage_overrides[stage].with_defaults(values))

    runs = [run] if skips_reflow else [run, *reflow.reflow_run(compose_stage("reflow", run))]
    for reflowed_run in runs[1:]:
        report_run(reflowed_run)
    run = reflow.distill_run(compose_stage("distill", runs[-1]))
    report_run(run)
    return evaluate_run(compose_stage("evaluate", run))
