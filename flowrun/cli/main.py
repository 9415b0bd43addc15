"""The entry point: it parses the arguments, runs a command or a sweep, and sets the exit status."""

import argparse
import os
import sys
from importlib.metadata import version

import yaml

from flowrun.cli import help, sweeps
from flowrun.cli.jobs import format_user_error, log_to_stderr, run_job
from flowrun.config.overrides import Overrides, quote_override
from flowrun.core import distributed
from flowrun.core.errors import ConfigError, suggest_choice
from flowrun.core.logging import logger
from flowrun.pipelines.composition import compose_command

EXIT_FAILURE = 1
EXIT_INTERRUPTED = 130
SWEEP_PREFIXES = ("hydra.mode=MULTIRUN", "hydra/launcher=", "hydra/sweeper=", "sweep=")
CHAIN_STAGE_PREFIXES = ("reflow.", "distill.", "evaluate.")


def create_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("flowrun", "flowrun COMMAND [key=value ...]; see --help", add_help=False)
    parser.add_argument("command", nargs="?")
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("-h", "--help", action="store_true")
    parser.add_argument("-m", "--multirun", action="store_true")
    parser.add_argument("-j", "--jobs", type=int)
    parser.add_argument("-c", "--cfg", choices=["job"])
    parser.add_argument("--resolve", action="store_true")  # Hydra's flag; configs are always resolved here
    parser.add_argument("-cd", "--config-dir")
    parser.add_argument("--version", action="version", version=f"flowrun {version('flowrun')}")
    return parser


def main(arguments: list[str] | None = None) -> int:
    """Run the command line with `arguments`, by default those of the process, and return the exit status."""
    with log_to_stderr():
        try:
            dispatch_command(create_parser().parse_intermixed_args(arguments))
            return 0
        except KeyboardInterrupt:
            logger.warning("Interrupted.")
            return EXIT_INTERRUPTED
        except BrokenPipeError:  # the reader, such as `head`, has exited
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        except Exception as error:
            message = format_user_error(error)
            if message is None:
                raise
            print(f"error: {message}", file=sys.stderr)
    return EXIT_FAILURE


def expand_arguments(flags: argparse.Namespace) -> list[str]:
    """Return the overrides of `flags`, after those that the flags and the command imply."""
    arguments = flags.overrides
    if flags.jobs is not None:
        if flags.jobs < 1:
            raise ConfigError(f"-j is the number of parallel jobs and must be at least 1, got {flags.jobs}.")
        joblib = [
            "hydra/launcher=joblib",
            f"hydra.launcher.n_jobs={flags.jobs}",
            "hydra.launcher.batch_size=1",
        ]
        arguments = [*joblib, *arguments]
    if "hydra/launcher=submitit_slurm" in arguments:  # by default, that plugin never requeues
        arguments = ["hydra.launcher.max_num_timeout=200", *arguments]
    if flags.command == "chain":  # Hydra accepts the options of later stages as additions
        arguments = [
            "model=rf",
            *(f"+{item}" if item.startswith(CHAIN_STAGE_PREFIXES) else item for item in arguments),
        ]
    return arguments


def dispatch_command(flags: argparse.Namespace) -> None:
    config_dir = flags.config_dir and os.path.abspath(flags.config_dir)
    command = flags.command
    if command is None:
        return print(help.format_overview(config_dir))
    if command not in help.COMMANDS:
        raise ConfigError(f"There is no command '{command}'. {suggest_choice(command, help.COMMANDS)}")
    arguments = expand_arguments(flags)
    is_sweep = flags.multirun or any(argument.startswith(SWEEP_PREFIXES) for argument in arguments)
    overrides = Overrides(
        [quote_override(argument, is_sweep) for argument in arguments], config_dir=config_dir
    )
    if flags.help:
        return print(help.format_command_help(command, overrides))
    if flags.cfg:
        config = compose_command(command, overrides, allow_missing=True).config
        return print(yaml.safe_dump(config, sort_keys=False), end="")
    distributed.init_process_group()
    composition = None if is_sweep else compose_command(command, overrides)
    if composition is None or composition.requests_sweep:  # the user's YAML file may select a launcher
        sweeps.run_sweep(command, overrides)
    else:
        run_job(command, overrides, composition)
