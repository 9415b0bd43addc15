"""Resolution of a request to a run: an existing one that it resumes, or a new one."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

from flowrun.core.errors import CorruptRunError, DataChangedError, RunConflictError, UserError
from flowrun.core.logging import logger
from flowrun.core.types import Config
from flowrun.pipelines.composition import JOB_VARIABLE, RunOptions
from flowrun.pipelines.datasets import RunInputs
from flowrun.pipelines.sizing import DataSize, resolve_automatic_options
from flowrun.runs import identity
from flowrun.runs.directory import RunDirectory
from flowrun.runs.identity import RunSpec
from flowrun.runs.manifest import IMPORTED_WEIGHTS_HASH, PARENT_SIGNATURE, PARENT_WEIGHTS_HASH, Manifest

MAX_LISTED_DIFFERENCES = 6
NAME_HASH_LENGTH = 6
CHANGED_INPUT_DESCRIPTIONS = {
    PARENT_WEIGHTS_HASH: "other parent weights",
    PARENT_SIGNATURE: "another parent",
    IMPORTED_WEIGHTS_HASH: "other imported weights",
}

# Takes a config, and the existing run whose stored transform applies or None.
LoadInputs = Callable[[Config, RunDirectory | None], RunInputs]


@dataclass(frozen=True)
class ResolvedRun:
    """The `run` that a request refers to, with the `spec` and the `inputs` that it will be trained from."""

    run: RunDirectory
    spec: RunSpec
    inputs: RunInputs
    stored_steps: int | None = None  # of an existing run, with 0 if it has no trainer; None for a new run

    @property
    def is_new(self) -> bool:
        return self.stored_steps is None

    @property
    def is_finished(self) -> bool:
        return (
            not self.is_new
            and self.run.manifest.status == "finished"
            and self.stored_steps == get_steps(self.spec)
        )


def get_steps(spec: RunSpec) -> int:
    return int(spec.config.get("trainer", {}).get("steps", 0))


def resolve_run(
    spec: RunSpec, template: Manifest, options: RunOptions, load_inputs: LoadInputs
) -> ResolvedRun:
    """Return the run for `spec`. `template` has the command, the label and the parent of a new run."""
    if options.name is not None:
        return resolve_named_run(
            RunDirectory.from_name(options.name, options.output_dir), spec, options, load_inputs
        )
    for run in iter_candidates(spec, template, options):
        with suppress(RunConflictError):
            resolved = resolve_existing_run(run, spec, load_inputs)
            if should_overwrite(run, options):
                return resolve_new_run(run, spec, load_inputs)
            log_changed_defaults(resolved.spec, spec)
            return resolved
    inputs = load_inputs(spec.config, None)
    signature = identity.compute_signature(spec.request, inputs.hashes)
    run = RunDirectory.from_name(f"{template.label}-{signature[:NAME_HASH_LENGTH]}", options.output_dir)
    return resolve_named_run(
        run, spec, options, lambda config, stored: load_inputs(config, stored) if stored else inputs
    )


def resolve_named_run(
    run: RunDirectory, spec: RunSpec, options: RunOptions, load_inputs: LoadInputs
) -> ResolvedRun:
    run.check_writable()
    if should_overwrite(run, options) or not run.has_results():
        return resolve_new_run(run, spec, load_inputs)
    resolved = resolve_existing_run(run, spec, load_inputs)
    log_changed_defaults(resolved.spec, spec)
    return resolved


def resolve_new_run(run: RunDirectory, spec: RunSpec, load_inputs: LoadInputs) -> ResolvedRun:
    inputs = load_inputs(spec.config, None)
    config = resolve_automatic_options(spec.config, DataSize.from_data(inputs.data))
    return ResolvedRun(run, replace(spec, config=config), inputs)


def should_overwrite(run: RunDirectory, options: RunOptions) -> bool:
    """Return whether `overwrite` applies. It does not when a requeued job finds the run that it started."""
    job = os.environ.get(JOB_VARIABLE)
    with suppress(CorruptRunError):
        return options.overwrite and not (job and job == run.manifest.job)
    return options.overwrite


def iter_candidates(spec: RunSpec, template: Manifest, options: RunOptions) -> Iterator[RunDirectory]:
    """Yield the runs whose requests agree with `spec`, those with an identical request first.

    They have a default name. A child may also be any finished run, unless it is to be overwritten.
    """
    default_name = re.compile(rf"{re.escape(template.label)}-[0-9a-f]{{{NAME_HASH_LENGTH}}}")
    accepts_any_name = template.parent is not None and not options.overwrite
    candidates = []
    for run in RunDirectory.list_all(options.output_dir):
        has_default_name = default_name.fullmatch(run.name)
        if not has_default_name and not accepts_any_name:
            continue
        with suppress(UserError):
            manifest = run.manifest
            is_same_kind = manifest.label == template.label and manifest.command == template.command
            if not is_same_kind or not run.has_results():
                continue
            # Format 1 did not record the parent's signature, so only the path identifies the parent.
            if (
                template.parent
                and PARENT_SIGNATURE not in manifest.inputs
                and manifest.parent != template.parent
            ):
                continue
            stored = run.read_spec()
            is_reusable = has_default_name or (manifest.status == "finished" and not run.is_stale())
            if is_reusable and not identity.compare_requests(stored, spec):
                has_other_keys = stored.request.keys() != spec.request.keys()
                candidates.append((has_other_keys, manifest.status != "finished", run.name, run))
    yield from (candidate[-1] for candidate in sorted(candidates))


def resolve_existing_run(run: RunDirectory, spec: RunSpec, load_inputs: LoadInputs) -> ResolvedRun:
    """Return `run` with its stored config, or raise a `RunConflictError` that says how `spec` differs."""
    stored = run.read_spec()
    differences = identity.compare_requests(stored, spec)
    if differences and not identity.is_continuation(differences):
        raise create_conflict(
            run, "other options: " + "; ".join(map(str, differences[:MAX_LISTED_DIFFERENCES]))
        )
    merged = identity.merge_for_resume(stored, spec)
    try:
        inputs = load_inputs(merged.config, run)
    except DataChangedError as error:
        raise create_conflict(run, f"other data. {str(error).partition('. Pass ')[0].rstrip('.')}") from error
    for key, value in inputs.hashes.items():
        if run.manifest.inputs.get(key, value) != value:
            raise create_conflict(run, CHANGED_INPUT_DESCRIPTIONS.get(key, "other data"))
    return ResolvedRun(run, merged, inputs, get_steps(stored))


def create_conflict(run: RunDirectory, description: str) -> RunConflictError:
    return RunConflictError(
        f"The run '{run.name}' exists with {description}. Choose another name=, "
        "or pass overwrite=true to replace it."
    )


def log_changed_defaults(stored: RunSpec, requested: RunSpec) -> None:
    differences = identity.compare_defaults(stored, requested)
    if differences:
        listed = "; ".join(str(difference)[:60] for difference in differences[:MAX_LISTED_DIFFERENCES])
        logger.info(
            f"The run keeps the defaults that it started with ({listed}). "
            "overwrite=true adopts the current ones."
        )
