"""Composition of configs by Hydra, without Hydra's process-wide state."""

import re
import shlex
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, cast, get_args

import yaml
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.utils import create_config_search_path
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from flowrun.config.cached_loader import load_packaged_config
from flowrun.config.instantiate import get_packaged_config_directory
from flowrun.config.overrides import Overrides, escape_interpolations, quote_text
from flowrun.config.presets import ImpliedArguments
from flowrun.core.errors import ConfigError, suggest_choice
from flowrun.core.types import Config, FixedStepSolver, flatten_config

MISSING_VALUE = "???"
INTERNAL_GROUPS = ("hydra/", "kind", "preset")
TRAINING_COMMANDS = ("train", "chain")
NO_ARGUMENTS = ImpliedArguments()

composition_lock = threading.RLock()  # Hydra's parsers and caches are not thread-safe


@dataclass(frozen=True)
class Composition:
    """The resolved `config` of a command, and the `choices` of its groups.

    `explicit_keys` has the groups and options that the user set, in overrides or in their own YAML files.
    """

    config: Config
    choices: dict[str, str]
    explicit_keys: list[str]
    preset: str | None
    requests_sweep: bool  # whether the config selects multirun mode, a launcher or a sweeper


def get_package_name(group: str) -> str:
    """Return the config key that `group` fills, such as "source" for "data@source"."""
    return group.rpartition("@")[2]


class Composer:
    """Composes the config of one `command`. Files in `config_dir` take precedence over packaged ones."""

    def __init__(self, command: str, config_dir: str | None) -> None:
        self.command = command
        self.config_dir = config_dir
        self.search_path = create_config_search_path(f"file://{get_packaged_config_directory()}")
        if config_dir is not None:
            if not Path(config_dir).is_dir():
                raise ConfigError(f"--config-dir {config_dir} is not a directory.")
            self.search_path.prepend("user", f"file://{Path(config_dir).resolve()}")
        self.loader = ConfigLoaderImpl(self.search_path)

    def list_choices(self, group: str) -> list[str]:
        choices = self.loader.get_group_options(group.partition("@")[0])
        if group != "solver":
            return choices
        is_training = self.command in TRAINING_COMMANDS  # the others choose among the fixed-step solvers
        return [choice for choice in choices if (choice in get_args(FixedStepSolver)) != is_training]

    def is_group(self, key: str) -> bool:
        return "." not in key and self.loader.repository.group_exists(key.lstrip("+~").partition("@")[0])

    def check_choice(self, group: str, choice: str) -> None:
        if choice not in self.list_choices(group):
            raise ConfigError(
                f"There is no {group} '{choice}'. {suggest_choice(choice, self.list_choices(group))}"
            )

    def get_arguments(self, overrides: Overrides, implied: ImpliedArguments) -> list[str]:
        """Return all that Hydra must parse: the arguments, and the group choices among the values."""
        choices = [
            f"{key}={'null' if value is None else quote_text(str(value))}"
            for key, value in overrides.values.items()
            if self.is_group(key)
        ]
        return [*implied.defaults, *overrides.arguments, *choices, *implied.forced]

    def load_config(self, arguments: list[str], mode: RunMode = RunMode.RUN) -> DictConfig:
        """Return Hydra's unresolved config for `arguments`, with its `hydra` node."""
        with composition_lock, self.translate_errors(arguments):
            return self.loader.load_configuration(self.command, arguments, mode)

    def load_cached_config(self, arguments: list[str]) -> DictConfig:
        """Return `load_config(arguments)`, from a cache unless the user's files or Hydra's options apply."""
        if self.config_dir is not None or any("hydra" in argument for argument in arguments):
            return self.load_config(arguments)
        with composition_lock, self.translate_errors(arguments):
            return load_packaged_config(self.loader, self.command, arguments)

    def compose(
        self, overrides: Overrides, implied: ImpliedArguments = NO_ARGUMENTS, allow_missing: bool = False
    ) -> Composition:
        """Compose and resolve the config. Unless `allow_missing`, every required option must be set."""
        arguments = self.get_arguments(overrides, implied)
        composed = self.load_cached_config(arguments)
        if solver := get_choices(composed).get("solver"):
            self.check_choice("solver", solver)
        with self.translate_errors(arguments):
            for key, value in overrides.values.items():
                if not self.is_group(key):
                    self.set_value(composed, key, value)
            own_keys = [str(key) for key in composed if key != "hydra"]
            config = cast(
                Config, OmegaConf.to_container(OmegaConf.masked_copy(composed, own_keys), resolve=True)
            )
        missing_keys = [key for key, value in flatten_config(config).items() if value == MISSING_VALUE]
        if missing_keys and not allow_missing:
            required = " ".join(f"{key}=..." for key in missing_keys)
            raise ConfigError(f"This command requires {required} (see `flowrun {self.command} --help`).")
        keys = [argument.partition("=")[0] for argument in overrides.arguments] + list(overrides.values)
        keys += self.list_user_file_keys(composed, arguments)
        return Composition(
            config,
            {get_package_name(group): choice for group, choice in get_choices(composed).items() if choice},
            list(dict.fromkeys(get_package_name(key.lstrip("+~")) for key in keys)),
            composed.hydra.runtime.choices.get("preset"),
            requests_sweep(composed),
        )

    def set_value(self, composed: DictConfig, key: str, value: Any) -> None:
        """Set an existing option, or add one if `key` starts with a plus sign."""
        is_addition = key.startswith("+")
        parent_key, _, name = key.rpartition(".")
        parent = OmegaConf.select(composed, parent_key) if parent_key else composed
        names = list(parent) if isinstance(parent, DictConfig) else []  # `in` would skip required options
        if not is_addition and name not in names:
            raise ConfigError(self.describe_unknown_option(key, composed))
        OmegaConf.update(composed, key.lstrip("+"), escape_interpolations(value), force_add=is_addition)

    def list_values(self, composed: DictConfig) -> dict[str, Any]:
        """Return the unresolved value of every option in `composed`, by dotted key."""
        config = get_unresolved(composed)
        return flatten_config({key: value for key, value in config.items() if key != "hydra"})

    def load_data_config(self, choice: str) -> DictConfig:
        """Return a config with the `data` file `choice`. Its preset is fixed, so any kind composes."""
        return self.load_cached_config([f"data={choice}", "preset=rf_vector"])

    def get_data_kind(self, choice: str) -> str:
        """Return the kind, such as "image", that the `data` file `choice` declares."""
        return self.load_data_config(choice).hydra.runtime.choices["kind@data"]

    def requires_data_path(self, choice: str) -> bool:
        """Return whether the `data` file `choice` reads the user's files, which `data.path` must name."""
        return OmegaConf.is_missing(self.load_data_config(choice).data, "path")

    def list_config_files(self, composed: DictConfig, arguments: list[str]) -> list[tuple[Path, str]]:
        """Return the YAML files of a config in the order of composition, each with the key that it fills."""
        directories = list_config_directories(composed)
        with composition_lock:
            defaults = self.loader.compute_defaults_list(self.command, arguments, RunMode.RUN).defaults
        config_files = []
        for default in defaults:
            paths = [directory / f"{default.config_path}.yaml" for directory in directories]
            config_files += [(path, default.package or "") for path in paths if path.is_file()][:1]
        return config_files

    def list_user_file_keys(self, composed: DictConfig, arguments: list[str]) -> list[str]:
        """Return the options and groups that the user's own YAML files set."""
        if list_config_directories(composed) == [get_packaged_config_directory()]:
            return []
        keys: list[str] = []
        for path, package in self.list_config_files(composed, arguments):
            if path.is_relative_to(get_packaged_config_directory()):
                continue
            content = yaml.safe_load(path.read_bytes()) or {}
            for default in content.pop("defaults", []):
                if isinstance(default, dict):
                    keys += [re.sub(r"^(override |optional |/)+", "", group) for group in default]
                elif default != "_self_" and package:  # it extends another file of its group
                    keys.append(package)
            keys += flatten_config(content, f"{package}." if package else "")
        return keys

    @contextmanager
    def translate_errors(self, arguments: list[str]) -> Iterator[None]:
        """Turn Hydra's errors into a `ConfigError` that says what to type."""
        try:
            yield
        except OverrideParseException as error:
            key, _, value = error.override.partition("=")
            raise ConfigError(
                f"Cannot parse {error.override}. If the value is text, quote it: "
                + shlex.quote(f'{key}="{value}"' if '"' not in value else f"{key}={quote_text(value)}")
            ) from None
        except MissingConfigException as error:
            raise ConfigError(self.describe_missing_config(str(error.missing_cfg_file))) from None
        except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
            raise ConfigError(self.describe_error(str(error) or str(error.__cause__), arguments)) from error
        except ValueError as error:
            if str(error).startswith("Config group override must be"):  # it was parsed as null or a number
                self.check_group_arguments(arguments)
            raise

    def check_group_arguments(self, arguments: list[str]) -> None:
        """Raise a `ConfigError` for the first choice in `arguments` that its group does not have."""
        for key, _, value in (argument.lstrip("+").partition("=") for argument in arguments):
            if value and self.is_group(key):
                for choice in value.split(","):
                    self.check_choice(key, choice.strip("'\""))

    def describe_missing_config(self, config_path: str) -> str:
        group, _, name = config_path.rpartition("/")
        if group != "preset":
            return f"There is no {group} '{name}'. {suggest_choice(name, self.list_choices(group))}"
        if "brief" in name:
            return "recipe=brief applies only to the children of imported models. Use recipe=small."
        model, _, kind = name.rpartition("_")
        return f"model={model} does not support {kind} data. Use model={'rf' if kind == 'image' else 'cnf'}."

    def describe_error(self, message: str, arguments: list[str]) -> str:
        unknown = re.match(r"Could not override '(.+?)'", message)
        if unknown:
            return self.describe_unknown_option(unknown[1].split("@_")[0], self.load_valid_subset(arguments))
        ambiguous = re.match(r"Ambiguous value for argument '(.+)'", message)
        if ambiguous:
            return f"{ambiguous[1]} has several values. Add -m to sweep them, or write a list as [a,b]."
        return " ".join(message.split("\n\n")[0].split())

    def load_valid_subset(self, arguments: list[str]) -> DictConfig:
        """Return the config of those `arguments` that compose, whose choices determine the valid options."""
        valid_arguments: list[str] = []
        composed = self.loader.load_configuration(self.command, [], RunMode.RUN)
        for argument in sorted(arguments, key=lambda item: not self.is_group(item.partition("=")[0])):
            try:
                composed = self.loader.load_configuration(
                    self.command, [*valid_arguments, argument], RunMode.RUN
                )
                valid_arguments.append(argument)
            except (HydraException, OmegaConfBaseException):
                continue
        return composed

    def describe_unknown_option(self, key: str, composed: DictConfig) -> str:
        choices = {group: choice for group, choice in get_choices(composed).items() if choice}
        options = [
            option for option in [*self.list_values(composed), *choices] if not option.endswith("_target_")
        ]
        group = key.partition(".")[0]
        siblings = [option.partition(".")[2] for option in options if option.startswith(f"{group}.")]
        if group in choices:
            owner = f"{group}={choices[group]}"
        elif not siblings and self.is_group(group) and "model" in choices:
            owner = f"model={choices['model']}"
        else:
            owner = f"`flowrun {self.command}`"
        if siblings:  # with their common prefix, all of them would look similar to `key`
            hint = suggest_choice(key.removeprefix(f"{group}."), siblings).replace(
                "mean '", f"mean '{group}."
            )
        else:
            hint = suggest_choice(key, options)
        return f"{owner} has no option '{key}'. {hint}"


def get_unresolved(node: DictConfig) -> Config:
    """Return the values of `node` as they are stored. Hydra stores real paths without escaping `${`."""
    return cast(Config, OmegaConf.to_container(node))


def list_config_directories(composed: DictConfig) -> list[Path]:
    sources = get_unresolved(composed.hydra.runtime)["config_sources"]
    return [Path(source["path"]) for source in sources if source["schema"] == "file"]


def get_choices(composed: DictConfig) -> dict[str, str | None]:
    """Return the groups that the user may set, each with its current choice."""
    choices = composed.hydra.runtime.choices
    return {group: choice for group, choice in choices.items() if not group.startswith(INTERNAL_GROUPS)}


def get_launcher_name(composed: DictConfig) -> str:
    return composed.hydra.launcher._target_.rpartition(".")[2]


def has_basic_sweeper(composed: DictConfig) -> bool:
    return composed.hydra.sweeper._target_.endswith(".BasicSweeper")


def requests_sweep(composed: DictConfig) -> bool:
    return (
        composed.hydra.mode == RunMode.MULTIRUN
        or get_launcher_name(composed) != "BasicLauncher"
        or not has_basic_sweeper(composed)
    )


@lru_cache(16)
def get_composer(command: str, config_dir: str | None = None) -> Composer:
    """Return a cached `Composer`. `config_dir` must be absolute."""
    return Composer(command, config_dir)
