"""One job of the command line: its process settings, its log output and its error message."""

import gc
import importlib
import logging
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from flowrun.config.compose import Composition
from flowrun.config.overrides import Overrides
from flowrun.core import distributed
from flowrun.core.errors import UserError
from flowrun.core.logging import logger
from flowrun.core.signals import enable_signal_handling
from flowrun.core.types import Metrics
from flowrun.core.validation import call_with_options, validate_options
from flowrun.pipelines.composition import compose_command
from flowrun.runs.directory import RunDirectory

ALLOCATION_FAILURE = re.compile(
    r"DefaultCPUAllocator: (can't allocate|not enough) memory|CUDA (error: )?out of memory"
)


@dataclass(frozen=True)
class Job:
    """What a command that creates or evaluates runs receives in place of its options."""

    overrides: Overrides
    composition: Composition
    dry_run: bool


@dataclass(frozen=True)
class JobResult:
    """The run that a job created or evaluated. `metrics` is empty unless the job was an evaluation."""

    run: RunDirectory
    metrics: Metrics = field(default_factory=dict)


class StderrHandler(logging.Handler):
    """Writes to the current `sys.stderr`, which a sweep redirects for each job."""

    def emit(self, record: logging.LogRecord) -> None:
        print(record.getMessage(), file=sys.stderr)


STDERR_HANDLER = StderrHandler()


@contextmanager
def log_to_stderr() -> Iterator[None]:
    """Print the package's log messages inside the block."""
    if STDERR_HANDLER in logger.handlers:
        yield
        return
    level = logger.level
    logger.addHandler(STDERR_HANDLER)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    try:
        yield
    finally:
        logger.removeHandler(STDERR_HANDLER)
        logger.setLevel(level)
        logger.propagate = True


@cache
def import_command(command: str) -> Callable[..., Any]:
    """Import the `main` of `command` without garbage collection, which would take a third of the start-up."""
    gc.disable()
    try:
        module = importlib.import_module(
            f"flowrun.cli.commands.{'import_model' if command == 'import' else command}"
        )
    finally:
        gc.freeze()
        gc.enable()
    if "torch" in sys.modules:
        importlib.import_module("flowrun.core.devices").tune_process()
    return module.main


def run_job(
    command: str, overrides: Overrides, composition: Composition | None = None, dry_run: bool = False
) -> JobResult | None:
    """Run `command`. A `dry_run` validates it on the CPU, and stops before any work."""
    if composition is None:
        composition = compose_command(
            command, overrides.with_values({"device": "cpu"}) if dry_run else overrides
        )
    main = import_command(command)
    with ExitStack() as stack:
        stack.enter_context(enable_signal_handling())
        if not distributed.is_main_process():
            stack.enter_context(redirect_stdout(stack.enter_context(open(os.devnull, "w"))))
        if "job" in main.__annotations__:
            result = main(Job(overrides, composition, dry_run))
        elif dry_run:
            validate_options(main, composition.config)
            result = None
        else:
            result = call_with_options(main, composition.config)
    sys.stdout.flush()
    return result


def format_user_error(error: BaseException) -> str | None:
    """Return the message for an `error` that the user can correct, or None for a bug."""
    if isinstance(error, UserError):
        return str(error)
    if isinstance(error, OSError):
        return f"{error}. Check the path, its permissions and the free space, then repeat the command."
    if isinstance(error, MemoryError) or (
        isinstance(error, RuntimeError) and ALLOCATION_FAILURE.search(str(error))
    ):
        return "Out of memory. Raise trainer.accumulate, or lower n, data.resolution or the model's size."
    if isinstance(error, RuntimeError) and distributed.get_world_size() > 1 and "gloo" in str(error).lower():
        return "Another rank has stopped; see its error. Repeat the command to resume."
    return None
