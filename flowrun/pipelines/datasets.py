"""Reading of a run's data and source: for a new run, or again for an existing one."""

from dataclasses import dataclass
from pathlib import Path

import torch

from flowrun.core import provenance
from flowrun.core.devices import CPU
from flowrun.core.errors import ConfigError, DataChangedError, DataError
from flowrun.core.logging import logger
from flowrun.core.types import Config
from flowrun.core.validation import call_with_options
from flowrun.data.distributions import Distribution
from flowrun.data.preparation import prepare_training_data
from flowrun.data.transforms import TrainingData
from flowrun.pipelines import checkpoints
from flowrun.pipelines.builders import build_distribution, make_paths_absolute
from flowrun.runs.directory import RunDirectory, get_task_name

IN_MEMORY_DIRECTORY = ".data"  # under output_dir; it holds the tables that were passed from Python


@dataclass(frozen=True)
class RunInputs:
    """The `data` of a run, and the `hashes` of everything that the run is computed from."""

    data: TrainingData
    hashes: dict[str, str]


def hash_inputs(**distributions: Distribution) -> dict[str, str]:
    hashes = {f"{role}_hash": distribution.compute_hash() for role, distribution in distributions.items()}
    return {key: value for key, value in hashes.items() if value}


def log_description(data: Distribution, source: Distribution) -> None:
    for distribution in (data, source):
        lines = distribution.describe()
        if lines:
            logger.info("\n".join(["The source:", *lines] if distribution is source else lines))
        for line in distribution.list_warnings():
            logger.warning(line)


def list_data_paths(config: Config) -> list[Path]:
    """Return the paths of the files and directories that a run with `config` reads."""
    nodes = (config.get(role) or {} for role in ("data", "source"))
    return [Path(node["path"]) for node in nodes if isinstance(node.get("path"), str)]


def record_training_files(config: Config) -> None:
    for path in list_data_paths(config):
        provenance.record_file(path, "training_data")


def load_new_inputs(config: Config, device: torch.device = CPU, dry_run: bool = False) -> RunInputs:
    """Read the data and the source of `config`, and fit a transform to them."""
    data = build_distribution(config, "data", device)
    source = build_distribution(config, "source", device, dim=data.dim)
    log_description(data, source)
    return RunInputs(
        prepare_training_data(data, source, get_task_name(config), dry_run=dry_run),
        hash_inputs(data=data, source=source),
    )


def reload_data(
    run: RunDirectory,
    config: Config,
    device: torch.device = CPU,
    with_source: bool = False,
    reject_new_columns: bool = False,
) -> TrainingData:
    """Read the data of `run` again under its stored transform, from the paths in `config`.

    Raises `DataChangedError` if it differs. Unless `with_source`, the source comes from the checkpoint.
    """
    record = checkpoints.load_flow_record(run)
    transform = checkpoints.restore_run_transform(run, record)
    if not config["data"]:  # an imported run may have none
        return TrainingData(transform, checkpoints.restore_source(run, record, transform), Distribution())
    context = transform.get_reading_context() | {"reject_new_columns": reject_new_columns}
    data = reload_distribution(config, "data", device, **context)
    check_unchanged(run, config, "data", data.compute_hash() == run.manifest.inputs.get("data_hash"))
    if not with_source:
        return TrainingData(
            transform, checkpoints.restore_source(run, record, transform), transform.standardize_data(data)
        )

    source = reload_distribution(config, "source", device, dim=data.dim)
    training_data = prepare_training_data(data, source, get_task_name(config), transform)
    is_unchanged = source.compute_hash() == run.manifest.inputs.get("source_hash")
    source_rows = training_data.source.splits
    if not is_unchanged and source_rows and record["source"]:  # format 1 also hashed a table's inferred types
        is_unchanged = all(
            rows.shape == source_rows[split].shape and torch.allclose(rows, source_rows[split], atol=1e-6)
            for split, rows in record["source"].items()
        )
    check_unchanged(run, config, "source", is_unchanged)
    return training_data


def reload_distribution(config: Config, role: str, device: torch.device, **context: object) -> Distribution:
    path = config[role].get("path")
    if isinstance(path, str) and not Path(path).exists():
        raise DataError(f"The run's {role} does not exist at {path}. Pass its location as {role}.path=.")
    return build_distribution(config, role, device, **context)


def check_unchanged(run: RunDirectory, config: Config, role: str, is_unchanged: bool) -> None:
    if not is_unchanged:
        option = "data.root" if "root" in config[role] else f"{role}.path"
        raise DataChangedError(
            f"The {role} differs from what '{run.name}' was trained on. Pass the original as {option}=."
        )


def relocate_data(run: RunDirectory, data: Config, source: Config) -> Config:
    """Return the config of `run`, with the `path` or `root` in `data` and `source` where those are set."""
    config = run.config

    def relocate(role: str, path: str | None = None, root: str | None = None) -> Config:
        node = config[role]
        locations = {key: value for key, value in {"path": path, "root": root}.items() if value is not None}
        for key in locations.keys() - node.keys():
            raise ConfigError(f"This run's {role} has no option {role}.{key}. Remove it.")
        stored_path = Path(str(node.get("path")))
        if (
            path is None
            and stored_path.parent.parent.name == IN_MEMORY_DIRECTORY
            and not stored_path.exists()
        ):
            # output_dir has moved, and with it the tables that were passed from Python.
            locations["path"] = str(run.path.absolute().parent.joinpath(*stored_path.parts[-3:]))
        return node | make_paths_absolute(locations)

    if "root" in config["source"]:  # the source and the data are the same download
        source = source | {"root": data.get("root")}
    return config | {
        role: call_with_options(relocate, locations, f"{role}.", role=role)
        for role, locations in {"data": data, "source": source}.items()
    }
