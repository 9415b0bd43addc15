"""Whether an existing run is the result of a request.

A run is identified by what the user asked for, not by the defaults that completed the request, and not by
the modules that define its components. Both may change between releases.
"""

import copy
import json
from dataclasses import dataclass
from typing import Any

from flowrun.core.files import hash_text
from flowrun.core.types import AUTO, Config, flatten_config

# These do not affect a run's result. Data is identified by its content, not by its path.
INCIDENTAL_KEYS = (
    "data.path",
    "data.root",
    "source.path",
    "source.root",
    "trainer.compile_above",
    "trainer.tensorboard",
    "trainer.checkpoint_seconds",
)
STEPS_KEY = "trainer.steps"
GROUPS_WITHOUT_VALUES = ("recipe", "task")  # their choices select presets, so the names are compared


@dataclass(frozen=True)
class RunSpec:
    """A request, with the config and the group choices that it resolves to.

    `request` maps each group that the user chose to its choice, and each option that the user set to its
    value. `choices` also has the groups that were left at their defaults.
    """

    config: Config
    choices: dict[str, str]
    request: dict[str, Any]


@dataclass(frozen=True)
class Difference:
    key: str
    stored: Any
    requested: Any

    def __str__(self) -> str:
        return f"{self.key} is {self.stored}, not {self.requested}"


def normalize_value(key: str, value: Any) -> Any:
    """Return `value` in a form that is equal for equivalent spellings, such as 1 and 1.0."""
    if key.endswith("_target_") and str(value).startswith("flowrun."):
        return value.rpartition(".")[2]
    if isinstance(value, list | tuple):
        return [normalize_value("", item) for item in value]
    return float(value) if type(value) is int else value


def compare_configs(stored: Config, requested: Config) -> list[Difference]:
    """Return every difference between two configs that affects the result."""
    old = flatten_config(stored)
    new = flatten_config(requested)
    return [
        Difference(key, old.get(key), new.get(key))
        for key in new | old
        if key not in INCIDENTAL_KEYS
        and normalize_value(key, old.get(key)) != normalize_value(key, new.get(key))
    ]


def adopt_automatic_values(stored: RunSpec, requested: RunSpec) -> RunSpec:
    """Return `requested` with each AUTO option set as in `stored`, unless the user chose that value."""
    config = copy.deepcopy(requested.config)
    stored_values = flatten_config(stored.config)
    for key, value in flatten_config(config).items():
        group, _, name = key.partition(".")
        has_same_choice = group not in stored.request or stored.request[group] == requested.choices.get(group)
        if (
            value == AUTO
            and key in stored_values
            and has_same_choice
            and stored.request.get(key, AUTO) == AUTO
        ):
            config[group][name] = stored_values[key]
    return RunSpec(config, requested.choices, requested.request)


def compare_requests(stored: RunSpec, requested: RunSpec) -> list[Difference]:
    """Return the differences between two specs in the keys that either request names."""
    requested = adopt_automatic_values(stored, requested)
    differences = []
    compared_keys = []
    for key in stored.request | requested.request:
        if key not in stored.choices and key not in requested.choices:
            compared_keys.append(key)
        elif stored.choices.get(key) != requested.choices.get(key):
            compared_keys.append(key)  # two choices may still resolve to the same values
            if key in GROUPS_WITHOUT_VALUES:
                differences.append(Difference(key, stored.choices.get(key), requested.choices.get(key)))
    for difference in compare_configs(stored.config, requested.config):
        if any(f"{difference.key}.".startswith(f"{key}.") for key in compared_keys):
            differences.append(difference)
    return differences


def compare_defaults(stored: RunSpec, requested: RunSpec) -> list[Difference]:
    """Return every difference between two specs whose requests agree, which are the changed defaults."""
    return compare_configs(stored.config, adopt_automatic_values(stored, requested).config)


def is_continuation(differences: list[Difference]) -> bool:
    """Return whether the only difference is a larger `trainer.steps`."""
    if [difference.key for difference in differences] != [STEPS_KEY]:
        return False
    return differences[0].requested != AUTO and int(differences[0].requested) > int(differences[0].stored)


def merge_for_resume(stored: RunSpec, requested: RunSpec) -> RunSpec:
    """Return the stored spec, updated with the data paths and the requested incidental options and steps."""
    config = copy.deepcopy(stored.config)
    values = flatten_config(adopt_automatic_values(stored, requested).config)
    for key in (*INCIDENTAL_KEYS, STEPS_KEY):
        group, name = key.split(".")
        is_requested = group != "trainer" or key in stored.request | requested.request
        if is_requested and key in values and name in config.get(group, {}):
            config[group][name] = values[key]
    return RunSpec(config, stored.choices, requested.request)


def compute_signature(request: dict[str, Any], input_hashes: dict[str, str]) -> str:
    """Return a hash of `request` and `input_hashes`, from which the default run name is made."""
    values = {
        key: normalize_value(key, value)
        for key, value in flatten_config(request).items()
        if key not in INCIDENTAL_KEYS
    }
    return hash_text(json.dumps([values, input_hashes], sort_keys=True))
