"""Sweeps through Hydra's launchers: sequential, parallel on this machine, or on Slurm."""

import atexit
import json
import math
import os
import re
import shutil
import sys
import traceback
from contextlib import ExitStack, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any

import filelock

from flowrun.cli.jobs import JobResult, format_user_error, log_to_stderr, run_job
from flowrun.config.compose import get_composer
from flowrun.config.overrides import Overrides, has_interpolation, quote_text
from flowrun.config.presets import ImpliedArguments
from flowrun.config.sweep import SweepPlan, launch_sweep, plan_sweep
from flowrun.core import distributed
from flowrun.core.errors import ConfigError, UserError
from flowrun.core.files import hash_text, write_json
from flowrun.core.logging import logger
from flowrun.pipelines.composition import JOB_VARIABLE, find_parent, get_implied_arguments
from flowrun.runs.formatting import format_table
from flowrun.runs.metric_specs import MAXIMIZED_METRICS, select_headline_metrics

SUBMITIT_LAUNCHERS = ("SlurmLauncher", "LocalLauncher")
PARALLEL_LAUNCHER = "JoblibLauncher"
MAX_NAME_SUFFIX_LENGTH = 80
INVALID_NAME_CHARACTERS = re.compile(r"[^\w.+-]+")


def run_sweep(command: str, overrides: Overrides) -> None:
    """Run every job of the sweep, then print a table of their results."""

    def get_implied(job_overrides: Overrides) -> ImpliedArguments:
        job_overrides = Overrides(job_overrides.arguments, config_dir=overrides.config_dir)
        return get_implied_arguments(command, job_overrides, find_parent(command, job_overrides))

    composer = get_composer(command, overrides.config_dir)
    plan = plan_sweep(composer, list(overrides.arguments), get_implied)
    check_distinct_outputs(plan)
    worker = SweepWorker(command, overrides.config_dir, plan)
    if plan.launcher in SUBMITIT_LAUNCHERS:
        validate_before_submitting(plan, worker)
    elif distributed.get_world_size() > 1:
        raise ConfigError(
            "torchrun runs one job. For a sweep on several GPUs, use hydra/launcher=slurm_nodes."
        )
    try:
        launch_sweep(composer, plan, worker)
    except Exception as error:  # a job was killed, or could not be submitted
        if not isinstance(error, RuntimeError) and "submitit" not in type(error).__module__:
            raise
        logger.warning(f"The launcher reports: {' '.join(str(error).split())[:300]}")
        wait_for_submitted_jobs(plan)
    print_results(plan)


def check_distinct_outputs(plan: SweepPlan) -> None:
    outputs = [Overrides(arguments).get_choice("out") or "null" for arguments in plan.jobs]
    for out in outputs:
        if out != "null" and not has_interpolation(out) and outputs.count(out) > 1:
            raise ConfigError(
                f"Several jobs would write out={out}. Put a swept option in it, as in 'out=s-${{seed}}.csv'."
            )


def validate_before_submitting(plan: SweepPlan, worker: "SweepWorker") -> None:
    if plan.launcher == "SlurmLauncher" and not shutil.which("sbatch"):
        raise ConfigError("There is no sbatch here. Submit from a login node, or remove hydra/launcher=.")
    with open(os.devnull, "w") as null_file, redirect_stderr(null_file):
        for arguments in plan.jobs:
            run_job(worker.command, worker.create_overrides(arguments), dry_run=True)
    logger.info(f"Submitting. The logs are under {plan.directory / '.submitit'}.")
    logger.info("Ctrl-C stops the waiting, not the jobs.")


def wait_for_submitted_jobs(plan: SweepPlan) -> None:
    """Wait for the remaining jobs, because Hydra's plugin returns when the first one dies."""
    if plan.launcher == "SlurmLauncher":
        import submitit

        for path in plan.directory.glob(".submitit/*/*_submitted.pkl"):
            submitit.SlurmJob(path.parents[1] / "%j", path.parent.name).wait()


@dataclass(frozen=True)
class SweepWorker:
    """What a launcher calls, possibly on another machine. It saves each job's outcome in a file."""

    command: str
    config_dir: str | None
    plan: SweepPlan

    def get_swept_values(self, arguments: list[str]) -> dict[str, str]:
        values = dict(argument.split("=", 1) for argument in arguments if "=" in argument)
        return {key.lstrip("+"): values[key].strip("'") for key in self.plan.swept_keys if key in values}

    def abbreviate_values(self, arguments: list[str]) -> str:
        values = self.get_swept_values(arguments)
        parts = [f"{key.rpartition('.')[2]}_{Path(value).name}" for key, value in values.items()]
        return INVALID_NAME_CHARACTERS.sub("_", "-".join(parts))

    def create_name_suffix(self, arguments: list[str]) -> str:
        """Return the job's swept values as part of a name, with a hash if another job could get the same."""
        suffix = self.abbreviate_values(arguments)
        values = self.get_swept_values(arguments)
        if self.plan.is_grid:
            is_ambiguous = any(
                self.abbreviate_values(other) == suffix and self.get_swept_values(other) != values
                for other in self.plan.jobs
            )
        else:
            is_ambiguous = any(INVALID_NAME_CHARACTERS.search(value) for value in values.values())
        if is_ambiguous or len(suffix) > MAX_NAME_SUFFIX_LENGTH:
            return f"{suffix[:MAX_NAME_SUFFIX_LENGTH]}-{hash_text(json.dumps(values), 6)}"
        return suffix

    def create_overrides(self, arguments: list[str]) -> Overrides:
        """Return the job's overrides. A `name` that all jobs share gets the swept values as a suffix."""
        name = (Overrides(arguments).get_choice("name") or "null").strip("'")
        swept_keys = self.plan.swept_keys
        if swept_keys and name != "null" and "name" not in swept_keys and not has_interpolation(name):
            arguments = [*arguments, f"name={quote_text(f'{name}-{self.create_name_suffix(arguments)}')}"]
        return Overrides(arguments, config_dir=self.config_dir)

    def __call__(self, arguments: list[str], directory: Path) -> float:
        """Run one job, and return its objective value for a sweeper plugin."""
        launcher = self.plan.launcher
        outcome: dict[str, Any] = {
            "values": self.get_swept_values(arguments),
            "status": "unfinished",
            "metrics": {},
        }
        with log_to_stderr():
            with ExitStack() as stack:
                stack.callback(os.environ.pop, JOB_VARIABLE)
                os.environ[JOB_VARIABLE] = f"{directory.parent.name}/{directory.name}"
                if launcher == PARALLEL_LAUNCHER:
                    stack.enter_context(
                        distributed.override_context(local_rank=acquire_worker_index(directory.parent)[0])
                    )
                    log = stack.enter_context(
                        (directory / "log.txt").open("a", buffering=1, encoding="utf-8")
                    )
                    stack.enter_context(redirect_stderr(log))
                    stack.enter_context(redirect_stdout(log))
                outcome |= self.try_job(arguments, directory, outcome)
            rank = distributed.get_context().rank
            if rank == 0 or "error" in outcome:
                with distributed.single_process_mode():
                    write_json(directory / (f"failure-{rank}.json" if rank else "outcome.json"), outcome)
            if launcher == PARALLEL_LAUNCHER:
                logger.info(f"Job {directory.name} has {outcome['status']}.")
        return get_objective_value(outcome["metrics"], self.plan.maximizes)

    def try_job(self, arguments: list[str], directory: Path, outcome: dict[str, Any]) -> dict[str, Any]:
        """Run the job, and return the fields of its final outcome."""
        is_submitted = self.plan.launcher in SUBMITIT_LAUNCHERS
        try:
            if is_submitted:
                init_submitit_process_group()
            write_json(directory / "outcome.json", outcome)
            return {
                "status": "finished",
                **summarize_result(run_job(self.command, self.create_overrides(arguments))),
            }
        except Exception as error:
            message = format_user_error(error)
            if message is None:
                traceback.print_exc()
            print(f"error: {message or repr(error)}", file=sys.stderr, flush=True)
            if is_submitted:  # once submitit has saved its result, the exit status informs Slurm
                atexit.register(os._exit, 1)
            return {"status": "failed", "error": message or repr(error)}


def summarize_result(result: JobResult | None) -> dict[str, Any]:
    if result is None:
        return {}
    run = result.run
    metrics = select_headline_metrics(result.metrics or run.read_metrics())
    if not result.metrics and run.manifest.validation is not None:
        metrics = {"validation": run.manifest.validation, **metrics}
    return {"run": run.name, "metrics": metrics}


def get_objective_value(metrics: dict[str, float], maximizes: bool) -> float:
    """Return the first of `metrics`, signed so that the best job wins. A failed job gets the worst value."""
    for name, value in metrics.items():
        if math.isfinite(value):
            return float(value if (name in MAXIMIZED_METRICS) == maximizes else -value)
        break
    return -math.inf if maximizes else math.inf


@cache
def acquire_worker_index(directory: Path) -> tuple[int, filelock.BaseFileLock]:
    """Return the lowest index that no other worker of the sweep holds, and the lock that reserves it."""
    for index in count():
        lock = filelock.FileLock(directory / f".worker-{index}")
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            continue
        return index, lock
    raise AssertionError


def init_submitit_process_group() -> None:
    import submitit

    if submitit.JobEnvironment().num_tasks > 1:
        submitit.helpers.TorchDistributedEnvironment().export(set_cuda_visible_devices=False, overwrite=True)
        distributed.init_process_group()


def print_results(plan: SweepPlan) -> None:
    paths = sorted(plan.directory.glob("*/outcome.json"), key=lambda path: (len(path.parent.name), path))
    outcomes = [json.loads(path.read_bytes()) for path in paths]
    keys = [key.lstrip("+") for key in plan.swept_keys]
    metric_names = list(dict.fromkeys(name for outcome in outcomes for name in outcome["metrics"]))
    rows = [["JOB", *keys, "STATUS", "RUN", *metric_names]]
    for path, outcome in zip(paths, outcomes, strict=True):
        values = [outcome["values"].get(key, "") for key in keys]
        metrics = [
            f"{outcome['metrics'][name]:.4g}" if name in outcome["metrics"] else "" for name in metric_names
        ]
        rows.append([path.parent.name, *values, outcome["status"], outcome.get("run", ""), *metrics])
        errors = [
            json.loads(file.read_bytes()).get("error") for file in [path, *path.parent.glob("failure-*.json")]
        ]
        for error in filter(None, dict.fromkeys(errors)):
            logger.warning(f"Job {path.parent.name}: {error}")
    print(format_table(rows))
    job_count = max(len(outcomes), len(plan.jobs))
    failure_count = job_count - sum(outcome["status"] == "finished" for outcome in outcomes)
    if failure_count:
        raise UserError(f"{failure_count} of {job_count} jobs failed. Repeating the command runs only those.")
