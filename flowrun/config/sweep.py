"""Hydra's multirun: expanding a sweep into jobs, and handing them to a launcher."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import cast

import hydra.version
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra._internal.hydra import Hydra
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.utils import setup_globals
from hydra.types import RunMode
from omegaconf import DictConfig

from flowrun.config.compose import Composer, get_launcher_name, get_unresolved, has_basic_sweeper
from flowrun.config.overrides import Overrides, escape_interpolations, quote_text
from flowrun.config.presets import ImpliedArguments
from flowrun.core.errors import ConfigError

JobFunction = Callable[[list[str], Path], float]  # takes a job's arguments and its directory


@dataclass(frozen=True)
class SweepPlan:
    """The jobs of a sweep, and how Hydra will launch them."""

    arguments: list[str]  # for Hydra, which composes each job before it launches it
    implied_arguments: list[str]  # those of `arguments` that the user did not give
    jobs: list[list[str]]  # under an adaptive sweeper, one entry with the arguments that all jobs share
    is_grid: bool  # false under an adaptive sweeper, whose jobs are not known in advance
    swept_keys: list[str]
    launcher: str
    maximizes: bool  # whether the sweeper maximizes the value that a job returns
    directory: Path


def plan_sweep(
    composer: Composer, arguments: list[str], get_implied: Callable[[Overrides], ImpliedArguments]
) -> SweepPlan:
    """Expand `arguments` into jobs. `get_implied` returns the arguments that one job's overrides imply."""
    setup_globals()  # registers the ${now:} resolver
    with composer.translate_errors(arguments):
        parser = OverridesParser.create(composer.loader)
        # These may select a file that configures the sweeper.
        selecting = [
            argument
            for argument in arguments
            if re.match(r"(hydra|sweep)[./=]", argument)
            or (argument.startswith("+") and composer.is_group(argument.partition("=")[0]))
        ]
        sweeper_config = composer.load_config(selecting, RunMode.MULTIRUN)
        params = sweeper_config.hydra.sweeper.get("params") or {}
        param_arguments = [f"{key}={value}" for key, value in params.items()]
        is_grid = has_basic_sweeper(sweeper_config)
        parsed = [
            override
            for override in parser.parse_overrides([*param_arguments, *arguments])
            if not override.key_or_group.startswith(("hydra", "sweep"))
        ]
        expanded = [override for override in parsed if is_grid or not override.is_sweep_override()]
        jobs = BasicSweeper.split_arguments(expanded, None)[0]
        is_swept = {override.get_key_element(): override.is_sweep_override() for override in parsed}

    implied = get_implied(Overrides(jobs[0]))
    user_arguments = [*param_arguments, *arguments] if is_grid else arguments
    user_keys = {argument.partition("=")[0] for argument in [*param_arguments, *arguments]}
    defaults = [argument for argument in implied.defaults if argument.partition("=")[0] not in user_keys]
    forced = [argument for argument in implied.forced if not is_swept.get(argument.partition("=")[0])]
    all_arguments = [*defaults, *user_arguments, *forced]
    composed = composer.load_config(all_arguments, RunMode.MULTIRUN)
    launcher = get_launcher_name(composed)
    if any(composer.is_group(key) and key.startswith("+") for key in is_swept if is_swept[key]):
        check_job_launchers(composer, jobs, [*defaults, *forced], launcher)
    with composer.translate_errors(all_arguments):
        directory = Path(composed.hydra.sweep.dir).absolute()
    return SweepPlan(
        arguments=[*all_arguments, f"hydra.sweep.dir={quote_text(escape_interpolations(directory))}"],
        implied_arguments=[argument for argument in [*defaults, *forced] if argument not in user_arguments],
        jobs=jobs,
        is_grid=is_grid,
        swept_keys=[key for key in is_swept if is_swept[key]],
        launcher=launcher,
        maximizes=str(composed.hydra.sweeper.get("direction")).endswith("maximize"),
        directory=directory,
    )


def check_job_launchers(composer: Composer, jobs: list[list[str]], implied: list[str], launcher: str) -> None:
    """Reject a launcher that a swept file selects, because Hydra would ignore it and run the job here."""
    for arguments in jobs:
        job_config = composer.load_config([*implied, *arguments])
        if get_launcher_name(job_config) not in ("BasicLauncher", launcher):
            choice = job_config.hydra.runtime.choices["hydra/launcher"]
            raise ConfigError(
                f"The job '{' '.join(arguments)}' selects hydra/launcher={choice}, but one launcher serves "
                f"the whole sweep. Pass hydra/launcher={choice} and its options on the command line."
            )


def run_launched_job(function: JobFunction, implied_arguments: list[str], _: DictConfig) -> float:
    hydra_config = get_unresolved(cast(DictConfig, HydraConfig.get()))
    parser = OverridesParser.create()
    implied = parser.parse_overrides(implied_arguments)
    implied_values = [(override.get_key_element(), override.value()) for override in implied]
    arguments = [
        str(override.input_line)
        for override in parser.parse_overrides(hydra_config["overrides"]["task"])
        if override.key_or_group != "sweep"
        and (override.get_key_element(), override.value()) not in implied_values
    ]
    return function(arguments, Path(hydra_config["runtime"]["output_dir"]))


def launch_sweep(composer: Composer, plan: SweepPlan, function: JobFunction) -> None:
    """Have the launcher call `function` for each job. This replaces Hydra's process-wide state."""
    GlobalHydra.instance().clear()
    hydra.version.setbase("1.3")
    instance = Hydra.create_main_hydra2("flowrun", composer.search_path)
    task = partial(run_launched_job, function, plan.implied_arguments)
    with composer.translate_errors(plan.arguments):
        instance.multirun(composer.command, task, plan.arguments, with_log_configuration=False)
