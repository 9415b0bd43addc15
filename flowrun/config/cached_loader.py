"""Reuse of Hydra's composition of groups, which takes far longer than applying the options to its result."""

import copy
from functools import lru_cache

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.types import RunMode
from omegaconf import DictConfig

from flowrun.config.instantiate import get_packaged_config_directory

CACHE_SIZE = 256


@lru_cache(CACHE_SIZE)
def compose_choices(
    loader: ConfigLoaderImpl, command: str, choices: tuple[str, ...], modification_times: tuple[int, ...]
) -> DictConfig:
    """`modification_times` is only a part of the cache key, so that an edited file is read again."""
    return loader.load_configuration(command, list(choices), RunMode.RUN)


def load_packaged_config(loader: ConfigLoaderImpl, command: str, arguments: list[str]) -> DictConfig:
    """Return what a `loader` of the packaged files composes, without Hydra's record of the `arguments`."""

    def is_choice(override: Override) -> bool:
        return loader.repository.group_exists(override.key_or_group) and not isinstance(
            override.value(), dict
        )

    overrides = OverridesParser.create().parse_overrides(arguments)
    loader.validate_sweep_overrides_legal(overrides, RunMode.RUN, from_shell=True)
    choices = tuple(str(override.input_line) for override in overrides if is_choice(override))
    paths = get_packaged_config_directory().rglob("*.yaml")
    modification_times = tuple(path.stat().st_mtime_ns for path in paths)
    composed = copy.deepcopy(compose_choices(loader, command, choices, modification_times))
    loader._apply_overrides_to_config(
        [override for override in overrides if not is_choice(override)], composed
    )
    return composed
