"""Composition of a command's config, including the parts that depend on existing runs and on the device."""

from contextlib import suppress
from dataclasses import dataclass, replace

from flowrun.config import presets
from flowrun.config.compose import MISSING_VALUE, TRAINING_COMMANDS, Composition, get_composer
from flowrun.config.overrides import Overrides
from flowrun.config.presets import ImpliedArguments
from flowrun.core.errors import ConfigError, UnsupportedOperationError, UserError
from flowrun.core.types import Config, OptionGroup, Seed, flatten_config
from flowrun.core.validation import call_with_options
from flowrun.runs.directory import RunDirectory
from flowrun.runs.identity import RunSpec

CHILD_COMMANDS = ("reflow", "distill")
# The keys that determine what a run is. Their defaults are compared too, because those never change.
ALWAYS_REQUESTED_KEYS = ("task", "data", "source", "model", "seed")
REQUIRED_GROUPS = ("data", "source", "model", "field", "coupling", "objective", "trainer", "pairs")
CONDITIONAL_PRESETS = {"cnf_vector": "cnf_conditional", "rf_vector": "rf_conditional"}
JOB_VARIABLE = "FLOWRUN_JOB"  # identifies a sweep's job in its environment, through every requeue


@dataclass(frozen=True)
class RunOptions(OptionGroup):
    """Where and how a run is created. None of these is part of the run's stored config, except `seed`."""

    output_dir: str
    device: str
    name: str | None = None
    seed: Seed = 0
    overwrite: bool = False
    describe: bool = True
    trust: bool = False
    allow_copies: bool = False
    dry_run: bool = False  # validate everything, and stop before anything is written


def split_config(
    composition: Composition, keys: tuple[str, ...], dry_run: bool = False
) -> tuple[RunOptions, Config]:
    """Return the `RunOptions` in a command's config, and those of its other `keys` that have a value."""
    config = composition.config
    for key in composition.explicit_keys:
        if key in REQUIRED_GROUPS and not (config.get(key) and isinstance(config[key], dict)):
            raise ConfigError(
                f"'{key}' is a group, and cannot be removed or replaced by a value. "
                f"Select a choice, or set {key}.<option>=."
            )
    options = call_with_options(
        RunOptions, {key: value for key, value in config.items() if key not in keys}, dry_run=dry_run
    )
    return options, {key: config[key] for key in keys if config.get(key) not in (None, {})}


def has_conditions(config: Config) -> bool:
    return isinstance(config.get("data"), dict) and bool(config["data"].get("condition"))


def compose_command(command: str, overrides: Overrides, allow_missing: bool = False) -> Composition:
    """Compose the config of any `command`. Call this where the job runs: its recipe depends on the device."""
    if command in TRAINING_COMMANDS:
        return compose_with_recipe(command, overrides, None, allow_missing)
    parent = find_parent(command, overrides)
    if parent is None:
        return get_composer(command, overrides.config_dir).compose(overrides, allow_missing=allow_missing)
    return compose_with_recipe(command, overrides, parent, allow_missing)


def find_parent(command: str, overrides: Overrides) -> RunDirectory | None:
    """Return the run that a child `command` starts from, or None if there is none."""
    if command not in CHILD_COMMANDS:
        return None
    keys = ("run", "output_dir")
    location_overrides = Overrides(
        [
            argument
            for argument in overrides.arguments
            if argument.partition("=")[0] in (*keys, "seed", "name")
        ],
        {key: overrides.values[key] for key in keys if key in overrides.values},
        overrides.config_dir,
    )
    config = (
        get_composer(command, overrides.config_dir).compose(location_overrides, allow_missing=True).config
    )
    return (
        None
        if config["run"] in (MISSING_VALUE, None)
        else RunDirectory.find(config["run"], config["output_dir"])
    )


def get_implied_arguments(
    command: str, overrides: Overrides, parent: RunDirectory | None, recipe: str | None = None
) -> ImpliedArguments:
    """Return the arguments that follow from the task or from the `parent`, under `recipe` or its default."""
    recipe = (
        recipe
        or overrides.get_choice("recipe")
        or (parent and parent.manifest.recipe)
        or presets.DEFAULT_RECIPE
    )
    if command in TRAINING_COMMANDS:
        return presets.get_training_arguments(overrides, recipe)
    if parent is None:
        return ImpliedArguments()
    manifest = parent.manifest
    if manifest.model == "distilled":
        raise UnsupportedOperationError(
            f"'{parent.name}' is distilled, which ends a chain. Start from its parent."
        )
    if manifest.model not in ("rf", "kernel"):
        raise UnsupportedOperationError(
            f"'{parent.name}' is not a rectified flow. Train one with model=rf or model=kernel."
        )
    has_recipe = manifest.recipe is not None or manifest.command == "import"
    return presets.get_child_arguments(command, overrides, manifest.model, recipe if has_recipe else None)


def compose_with_recipe(
    command: str, overrides: Overrides, parent: RunDirectory | None, allow_missing: bool = False
) -> Composition:
    """Compose a training command. Where recipes apply and the user chose none, select one."""
    composer = get_composer(command, overrides.config_dir)
    explicit_recipe = overrides.get_choice("recipe")
    if explicit_recipe:
        composer.check_choice("recipe", explicit_recipe)
    implied = get_implied_arguments(command, overrides, parent)
    composition = composer.compose(overrides, implied, allow_missing)
    conditional_preset = CONDITIONAL_PRESETS.get(str(composition.preset))
    if conditional_preset and has_conditions(composition.config):
        implied = replace(implied, forced=[*implied.forced, f"preset={conditional_preset}"])
        composition = composer.compose(overrides, implied, allow_missing)
    if not str(composition.preset).endswith("_image"):
        if explicit_recipe:
            raise ConfigError(f"recipe={explicit_recipe} applies only to images. Remove the option.")
        return replace(composition, choices={k: v for k, v in composition.choices.items() if k != "recipe"})
    if "recipe" in composition.explicit_keys:
        return composition
    recipe = select_recipe(composition.config, parent)
    if recipe == composition.choices["recipe"]:
        return composition
    return composer.compose(
        overrides, get_implied_arguments(command, overrides, parent, recipe), allow_missing
    )


def select_recipe(config: Config, parent: RunDirectory | None) -> str:
    """Return the recipe of the named run if it exists, else that of `parent`, else the one for the device."""
    if config["name"] is not None and not config["overwrite"]:
        with suppress(UserError):
            recipe = RunDirectory.from_name(str(config["name"]), config["output_dir"]).manifest.recipe
            if recipe:
                return recipe
    if parent is not None and parent.manifest.recipe:
        return parent.manifest.recipe
    from flowrun.core.devices import select_device  # it imports torch, which `--help` must not

    if select_device(config["device"]).type != "cpu":
        return "fast"
    return "small" if parent is None else "brief"


def create_spec(composition: Composition, config: Config, always_requested: tuple[str, ...]) -> RunSpec:
    """Return the spec of a run with `config`, whose request has the explicit keys and `always_requested`."""
    values = flatten_config(config)
    request = {}
    for key in [*always_requested, *composition.explicit_keys]:
        if key in composition.choices:
            request[key] = composition.choices[key]
        elif key.partition(".")[0] in config:
            nested = {name: value for name, value in values.items() if name.startswith(f"{key}.")}
            request |= nested or {key: values.get(key)}
    return RunSpec(config, composition.choices, request)
