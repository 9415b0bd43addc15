"""A run directory: its paths, records, lock and lineage."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import filelock
import msgspec
import yaml

from flowrun.core.errors import (
    ConfigError,
    CorruptRunError,
    RunConflictError,
    RunNotFoundError,
    UserError,
    suggest_choice,
)
from flowrun.core.files import PARTIAL_SUFFIX, write_json, write_text
from flowrun.core.types import Config, Metrics
from flowrun.runs import migrations
from flowrun.runs.identity import RunSpec
from flowrun.runs.manifest import FORMAT_VERSION, PARENT_WEIGHTS_HASH, Manifest, Status

MANIFEST_FILE = "run.json"
CONFIG_FILE = "config.yaml"
FLOW_FILE = "flow.pt"
STATE_FILE = "state.pt"
METRICS_FILE = "metrics.json"
HISTORY_FILE = "metrics.jsonl"
LOCK_FILE = ".lock"
PNG_PLOT_NAMES = "loss|samples|paths|density|transport|(pooled-)?steps|domains|data|strips"
PDF_PLOT_NAMES = "(pooled-)?(marginals|nearest|pairs)|calibration|posterior"  # these are also saved as PNG
ARTIFACT_NAME = rf"({PNG_PLOT_NAMES})\.png|({PDF_PLOT_NAMES})\.(png|pdf)|predictions\.csv"
SOLVER_SUFFIX = "(-midpoint|-multistep)?"
EVALUATION_NAME = (
    rf"(best|last|all|\d+)(-n\d+)?-(default|steps\d+){SOLVER_SUFFIX}"
    r"(-(dinov2|inception|both|none)-(round|truncate)(-(guidance|bits)[\d.e+-]+)*)?"
)
# The names of the files that flowrun writes in each subdirectory. Any other file is the user's.
GENERATED_FILES = {
    ".": r"state\.pt|flow\.pt|metrics\.jsonl?",
    "plots": rf"{ARTIFACT_NAME}|flow\.gif",
    "eval": rf"{EVALUATION_NAME}(\.json|\.png|-({ARTIFACT_NAME}))",
    "pairs": r"(\d{5,}|held-out)\.pt",
    "samples": rf"(step-\d{{7,}}|seed\d+-steps(\d+|default){SOLVER_SUFFIX})\.png",
    "snapshots": r"\d{7,}\.pt",
    "tensorboard": r"events\.out\.tfevents\..+",
}
EMPTY_METRICS: Metrics = {"n": 0}  # metrics.json under describe=false
RETRAIN_HINT = "Restore it from a copy, or repeat the run's command with overwrite=true to train again."
YAML_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def get_solver_suffix(solver: str) -> str:
    """Return the part of a generated file's name that identifies its fixed-step `solver`."""
    return "" if solver == "euler" else f"-{solver}"


class RunDirectory:
    """The directory of one run. `manifest` and `config` are read on first use and migrated in memory."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.name = os.path.basename(os.path.abspath(path))

    @classmethod
    def from_name(cls, name: str, output_dir: str) -> Self:
        """Return the run called `name` under `output_dir`, which need not exist."""
        if not re.fullmatch(r"[^./\\\x00-\x1f][^/\\\x00-\x1f]{0,119}", name):
            raise ConfigError(
                f"name={name} is not a valid run name. Use 1 to 120 characters, with no slash and no "
                "leading dot. output_dir= sets the directory."
            )
        return cls(Path(output_dir, name))

    @classmethod
    def find(cls, reference: str | os.PathLike[str], output_dir: str) -> Self:
        """Return the existing run whose name under `output_dir`, or whose path, is `reference`."""
        for run in (cls(Path(output_dir, reference)), cls(Path(reference).expanduser())):
            if run.exists:
                return run
        hint = suggest_choice(Path(reference).name, (run.name for run in cls.list_all(output_dir)))
        raise RunNotFoundError(f"There is no run '{reference}', as a path or under {output_dir}. {hint}")

    @classmethod
    def list_all(cls, output_dir: str | Path) -> list[Self]:
        return [cls(path.parent) for path in sorted(Path(output_dir).glob(f"*/{MANIFEST_FILE}"))]

    @property
    def exists(self) -> bool:
        return (self.path / MANIFEST_FILE).is_file()

    @contextmanager
    def report_corruption(self, file_name: str) -> Iterator[Path]:
        """Yield the path of `file_name`, and turn errors from parsing it into a `CorruptRunError`."""
        path = self.path / file_name
        try:
            yield path
        except UserError:
            raise
        except (
            FileNotFoundError,
            ValueError,
            LookupError,
            TypeError,
            AttributeError,
            RecursionError,
            yaml.YAMLError,
        ) as error:
            raise CorruptRunError(f"{path} is missing or corrupt. {RETRAIN_HINT}") from error

    @cached_property
    def manifest(self) -> Manifest:
        with self.report_corruption(MANIFEST_FILE) as path:
            record = json.loads(path.read_bytes())
            if record["format"] > FORMAT_VERSION:
                raise RunConflictError(
                    f"{self.path} has format {record['format']}, and this release reads formats 1 to "
                    f"{FORMAT_VERSION}. Upgrade flowrun."
                )
            return msgspec.convert(migrations.migrate_manifest(record), Manifest)

    @cached_property
    def config(self) -> Config:
        with self.report_corruption(CONFIG_FILE) as path:
            config = migrations.migrate_config(yaml.load(path.read_bytes(), YAML_LOADER))
            if not isinstance(config["model"], dict):
                raise TypeError
            return config

    @property
    def task_name(self) -> str:
        return get_task_name(self.config)

    def read_spec(self) -> RunSpec:
        if self.manifest.request is None:
            parent_model = next((run.manifest.model for run in self.list_ancestors()), None)
            with self.report_corruption(CONFIG_FILE):
                return migrations.infer_spec(self.manifest, self.config, parent_model)
        return RunSpec(self.config, self.manifest.choices, self.manifest.request)

    def read_metrics(self, file_name: str = METRICS_FILE) -> dict[str, Any]:
        """Return the metrics of the closing evaluation, or those in the run's file `file_name`."""
        with self.report_corruption(file_name) as path:
            return msgspec.convert(json.loads(path.read_bytes()), dict[str, Any])

    def read_history(self) -> list[Metrics]:
        """Return the rows of the loss curve, without any line that is not a JSON object of numbers."""
        rows = []
        with suppress(FileNotFoundError):
            for line in (self.path / HISTORY_FILE).read_bytes().splitlines():
                with suppress(msgspec.DecodeError):
                    rows.append(msgspec.json.decode(line, type=Metrics))
        return [row for row in rows if "step" in row]

    def write_history(self, history: list[Metrics]) -> None:
        write_text(self.path / HISTORY_FILE, "".join(json.dumps(row) + "\n" for row in history))

    def write_config(self, config: Config) -> None:
        record = {"format": FORMAT_VERSION, **config}
        write_text(self.path / CONFIG_FILE, yaml.safe_dump(record, sort_keys=False, allow_unicode=True))
        self.config = config

    def write_manifest(self, manifest: Manifest) -> None:
        write_json(self.path / MANIFEST_FILE, msgspec.structs.asdict(manifest))
        self.manifest = manifest

    def update_manifest(self, **fields: Any) -> None:
        self.write_manifest(msgspec.structs.replace(self.manifest, **fields))

    def has_changed_on_disk(self) -> bool:
        """Return whether run.json differs from the manifest that this object has read or written."""
        with suppress(CorruptRunError):
            return RunDirectory(self.path).manifest != vars(self).get("manifest")
        return False

    def get_status(self) -> Status:
        """Return the stored status, except that a running run whose lock is free was interrupted."""
        if self.manifest.status == "running":
            # OSError: the training process holds the lock, or the directory is read-only.
            with suppress(OSError), filelock.FileLock(self.path / LOCK_FILE, blocking=False):
                return "interrupted"
        return self.manifest.status

    def has_metrics(self) -> bool:
        try:
            metrics = self.read_metrics()
        except CorruptRunError:
            return False
        return "n" in metrics and metrics != EMPTY_METRICS

    def has_results(self) -> bool:
        """Return whether the run has weights or pairs that starting it again would discard."""
        if not self.exists:
            return False
        return self.manifest.weights is not None or any(self.list_generated_files("pairs"))

    def get_snapshot_path(self, step: int) -> Path:
        return self.path / "snapshots" / f"{step:07}.pt"

    def list_snapshot_steps(self) -> list[int]:
        return sorted(int(path.stem) for path in self.list_generated_files("snapshots"))

    def get_relative_path(self, output_dir: str) -> str:
        """Return the path by which a child under `output_dir` refers to this run."""
        return os.path.relpath(self.path.resolve(), Path(output_dir).resolve())

    def list_ancestors(self) -> list["RunDirectory"]:
        """Return the parent, its parent and so on, up to the first that is missing or corrupt."""
        lineage = [self]
        with suppress(ValueError, RuntimeError):  # a UserError, an invalid path or a symbolic link loop
            while lineage[-1].manifest.parent is not None:
                child = lineage[-1]
                parent = RunDirectory((child.path.resolve().parent / str(child.manifest.parent)).resolve())
                if not parent.manifest or any(parent.path.samefile(run.path) for run in lineage):
                    break
                lineage.append(parent)
        return lineage[1:]

    def is_stale(self) -> bool:
        """Return whether the weights of an ancestor have changed since its child was created."""
        return any(
            child.manifest.inputs.get(PARENT_WEIGHTS_HASH) != parent.manifest.weights
            for child, parent in pairwise([self, *self.list_ancestors()])
        )

    def is_flowrun_directory(self) -> bool:
        """Return whether flowrun wrote run.json. One intact record suffices if the other is corrupt."""
        with suppress(CorruptRunError):
            if "flowrun" in self.manifest.versions:
                return True
        with suppress(OSError):
            return self.exists and b"_target_: flowrun." in (self.path / CONFIG_FILE).read_bytes()
        return False

    def check_writable(self) -> None:
        """Raise a `RunConflictError` if the directory has files and is not a run."""
        has_files = any(not path.name.startswith(".") for path in self.path.glob("*"))
        if has_files and not self.is_flowrun_directory():
            raise RunConflictError(f"{self.path} has other files and is not a run. Choose another name=.")

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Be the only process that writes this run inside the block."""
        self.check_writable()
        self.path.mkdir(parents=True, exist_ok=True)
        lock_path = self.path / LOCK_FILE
        try:
            lock = filelock.FileLock(lock_path, timeout=0.5).acquire()
        except filelock.Timeout:
            raise RunConflictError(
                f"Another process is writing {self.path}. Wait for it, stop it, or choose another name=. "
                f"On a file system without flock, a killed process leaves {lock_path}: delete that file."
            ) from None
        with lock:
            for subdirectory in GENERATED_FILES:
                for partial_path in (self.path / subdirectory).glob(f".*{PARTIAL_SUFFIX}"):
                    partial_path.unlink()
            yield

    def list_generated_files(self, subdirectory: str) -> list[Path]:
        pattern = re.compile(GENERATED_FILES[subdirectory])
        paths = (self.path / subdirectory).glob("*")
        return [path for path in paths if pattern.fullmatch(path.name) and path.is_file()]

    def delete_results(self) -> None:
        """Delete the files that flowrun generated, and keep any others."""
        for subdirectory in GENERATED_FILES:
            for path in self.list_generated_files(subdirectory):
                path.unlink()
            if subdirectory != ".":
                with suppress(OSError):  # it is missing, or has the user's files
                    (self.path / subdirectory).rmdir()


def get_task_name(config: Config) -> str:
    return config.get("task", {}).get("name", "generate")
