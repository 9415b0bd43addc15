"""Saving and loading of a run's flow.pt and state.pt."""

from typing import Any

from torch import Tensor

from flowrun.config.instantiate import check_trust
from flowrun.core.devices import select_device
from flowrun.core.errors import (
    ConfigError,
    CorruptRunError,
    RunConflictError,
    UnsupportedOperationError,
    format_choices,
)
from flowrun.core.files import hash_tensors, load_tensors, save_tensors
from flowrun.core.logging import logger
from flowrun.core.types import Checkpoint
from flowrun.data.distributions import Distribution, EmpiricalDistribution
from flowrun.data.preparation import restore_transform
from flowrun.data.transforms import TrainingData, Transform
from flowrun.inference.base import RunTraits
from flowrun.inference.dispatch import AnyTrainedFlow, create_trained_flow
from flowrun.pipelines.builders import build_distribution, build_flow
from flowrun.runs import migrations
from flowrun.runs.directory import FLOW_FILE, RETRAIN_HINT, STATE_FILE, RunDirectory
from flowrun.runs.manifest import FORMAT_VERSION


def save_flow(
    run: RunDirectory, weights: dict[str, Tensor], data: TrainingData, **manifest_fields: Any
) -> None:
    """Write flow.pt, which has all that `load_flow` needs besides the config, and update the manifest."""
    record = {
        "format": FORMAT_VERSION,
        "weights": weights,
        "transform": data.transform.state_dict(),
        "source": data.transform.get_stored_source_rows(data.source),
    }
    save_tensors(run.path / FLOW_FILE, record)
    run.update_manifest(weights=hash_tensors(weights), **manifest_fields)


def save_trainer_state(run: RunDirectory, state: dict[str, Any]) -> None:
    save_tensors(run.path / STATE_FILE, {"format": FORMAT_VERSION, **state})


def load_trainer_state(run: RunDirectory, hint: str = RETRAIN_HINT) -> dict[str, Any]:
    with run.report_corruption(STATE_FILE) as path:
        return migrations.migrate_trainer_state(load_tensors(path, hint))


def load_flow_record(run: RunDirectory) -> dict[str, Any]:
    """Return the content of flow.pt, after checking that it belongs to `run`."""
    with run.report_corruption(FLOW_FILE) as path:
        record = migrations.migrate_flow_checkpoint(load_tensors(path, RETRAIN_HINT))
        weights_hash = hash_tensors(record["weights"])
    if weights_hash == run.manifest.weights:
        return record
    # state.pt, flow.pt and run.json are replaced in that order, so the last may be one checkpoint behind.
    if run.manifest.status != "finished" and weights_hash == hash_tensors(
        load_trainer_state(run)["state"]["best_weights"]
    ):
        return record
    raise CorruptRunError(
        f"{path} is not this run's checkpoint: its weights do not match run.json. {RETRAIN_HINT}"
    )


def restore_run_transform(run: RunDirectory, record: dict[str, Any]) -> Transform:
    with run.report_corruption(FLOW_FILE):
        return restore_transform(record["transform"])


def restore_source(run: RunDirectory, record: dict[str, Any], transform: Transform) -> Distribution:
    """Return the standardized source of `run`. If that is a data set, its rows are in `record`."""
    if record["source"]:
        return EmpiricalDistribution(record["source"])
    return transform.standardize_source(build_distribution(run.config, "source", dim=transform.dim))


def load_other_weights(run: RunDirectory, checkpoint: Checkpoint) -> dict[str, Tensor]:
    """Return the latest EMA weights for "last", or the weights of the snapshot at step `checkpoint`."""
    if checkpoint == "last":
        return load_trainer_state(run, "Remove checkpoint=.")["ema_weights"]
    steps = run.list_snapshot_steps()
    if checkpoint not in steps:
        raise ConfigError(
            f"'{run.name}' has no snapshot of step {checkpoint}. {format_choices(map(str, steps))}"
        )
    return load_tensors(run.get_snapshot_path(int(checkpoint)), "Choose another checkpoint=.")


def load_flow(
    run: RunDirectory, trust: bool, device: str, checkpoint: Checkpoint = "best", allow_copies: bool = False
) -> AnyTrainedFlow:
    """Return the trained flow of `run` on `device`. Only with `trust` may its config name external code."""
    manifest = run.manifest
    is_unfinished = manifest.status != "finished"
    is_untrained = (
        is_unfinished and checkpoint == "best" and manifest.best_step == 0 and "trainer" in run.config
    )
    if manifest.weights is None or is_untrained:
        raise RunConflictError(
            f"The run '{run.name}' has no trained weights yet. Repeat its command to resume it."
        )
    if is_unfinished and checkpoint == "best":
        logger.warning(
            f"{run.name} is not finished. Using its best weights so far, from step {manifest.best_step}."
        )
    return restore_flow(run, trust, device, checkpoint, allow_copies)


def restore_flow(
    run: RunDirectory, trust: bool, device: str, checkpoint: Checkpoint = "best", allow_copies: bool = False
) -> AnyTrainedFlow:
    """Return what `load_flow` does, whatever the status of `run`."""
    manifest = run.manifest
    if manifest.model == "classifier":
        raise UnsupportedOperationError(
            f"'{run.name}' is a domain classifier, not a flow. `flowrun runs` lists its flow below it."
        )
    config = run.config
    check_trust(config, trust)
    record = load_flow_record(run)
    selected_device = select_device(device)
    transform = restore_run_transform(run, record)
    weights = record["weights"] if checkpoint == "best" else load_other_weights(run, checkpoint)
    try:
        flow = build_flow(config, transform)
        flow.load_state_dict(weights)
        source = restore_source(run, record, transform)
    except (KeyError, TypeError, RuntimeError) as error:
        raise CorruptRunError(
            f"The checkpoint in {run.path} does not fit its config.yaml. {RETRAIN_HINT}"
        ) from error
    stores_training_rows = (
        flow.is_nonparametric and manifest.command == "train" and "data_hash" in manifest.inputs
    )
    traits = RunTraits(
        data_config=config.get("data") or {},
        supports_guidance=bool(transform.class_count and config["objective"].get("label_dropout")),
        filters_copies=stores_training_rows and transform.has_numbers and not allow_copies,
        frame_backend=manifest.frame_backend,
    )
    return create_trained_flow(flow, transform, source, selected_device, traits)
