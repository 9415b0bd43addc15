"""Overrides that follow from a command's task, its parent run and its recipe."""

from dataclasses import dataclass, field

from flowrun.config.overrides import Overrides
from flowrun.core.errors import ConfigError

DEFAULT_RECIPE = "small"
DATA_CHOICES_BY_TASK = {
    "translate": ("images", "cifar10", "fashion_mnist"),
    "adapt": ("table", "images", "domain"),
}
# The source of a transfer task takes these options from the data, unless the user sets them.
SHARED_DATA_OPTIONS = {
    "images": ("path", "resolution", "channels", "bit_depth"),
    "cifar10": ("root",),
    "fashion_mnist": ("root",),
    "domain": ("backbone", "resolution", "columns"),
}


@dataclass(frozen=True)
class ImpliedArguments:
    """Arguments that go before the user's (`defaults`) and after them (`forced`)."""

    defaults: list[str] = field(default_factory=list)
    forced: list[str] = field(default_factory=list)


def get_training_arguments(overrides: Overrides, recipe: str = DEFAULT_RECIPE) -> ImpliedArguments:
    """Return what `overrides` imply for a first flow. A transfer task implies a source like the data."""
    task = overrides.get_choice("task")
    defaults = [f"recipe={recipe}"]
    if task not in DATA_CHOICES_BY_TASK:
        return ImpliedArguments(defaults)
    model = overrides.get_choice("model")
    if model not in (None, "rf"):
        raise ConfigError(f"task={task} requires model=rf, got model={model}.")
    valid_choices = DATA_CHOICES_BY_TASK[task]
    data = overrides.get_choice("data") or valid_choices[0]
    source = overrides.get_choice("data@source") or data
    if data not in valid_choices or source not in valid_choices:
        raise ConfigError(
            f"task={task} requires data={valid_choices[0]} or data={valid_choices[1]}, and a source of that "
            f"kind. Got data={data} and data@source={source}."
        )
    defaults.append("model=rf")
    if task == "adapt":
        data = source = "domain"
        defaults.append("preset=adapt_vector")
    else:
        defaults.append("objective=translate")
        if recipe == "small":
            defaults.append("preset=translate_small_image")
    if source == data:
        defaults += [f"source.{key}=${{data.{key}}}" for key in SHARED_DATA_OPTIONS[data]]
    return ImpliedArguments(defaults, forced=[f"data={data}", f"data@source={source}"])


def is_consistency_tuning(overrides: Overrides) -> bool:
    return overrides.get_choice("method") == "consistency"


def get_child_arguments(
    command: str, overrides: Overrides, parent_model: str, recipe: str | None
) -> ImpliedArguments:
    """Return the preset of `command`, reflow or distill. `recipe` is None unless the parent models images."""
    prefix, preset_recipe = command, recipe
    if command == "distill" and is_consistency_tuning(overrides):
        if parent_model == "kernel":
            raise ConfigError("A kernel flow has no network to tune. Use method=pairs.")
        prefix = "consistency"
        preset_recipe = "fast" if recipe == "paper" else recipe  # the paper has no such stage
    if recipe is None:
        return ImpliedArguments(forced=[f"preset={prefix}_{parent_model}"])
    return ImpliedArguments(forced=[f"recipe={recipe}", f"preset={prefix}_{preset_recipe}_image"])
