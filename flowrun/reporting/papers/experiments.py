"""The runs and the slow results that figures require, each computed once and shared between processes."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar, cast

import filelock

from flowrun.config.compose import Composition
from flowrun.config.overrides import Overrides
from flowrun.core.files import hash_text, write_json
from flowrun.core.types import Checkpoint
from flowrun.inference.images import TrainedImageFlow
from flowrun.inference.tables import TrainedTableFlow
from flowrun.pipelines.checkpoints import load_flow
from flowrun.pipelines.composition import compose_command
from flowrun.pipelines.import_model import import_run
from flowrun.pipelines.reflow import distill_run, reflow_run
from flowrun.pipelines.train import train_run
from flowrun.reporting.papers.options import FigureInputs, Scale
from flowrun.runs.directory import RunDirectory

Result = TypeVar("Result")


@dataclass(frozen=True)
class ExperimentCache:
    """Trains, resumes or reuses runs in `<output_dir>/figures/runs`, and stores results beside them."""

    scale: Scale
    inputs: FigureInputs
    output_dir: str
    device: str
    trust: bool

    @property
    def directory(self) -> Path:
        return Path(self.output_dir, "figures").absolute()

    def train_flow(self, overrides: Overrides, describe: bool = False) -> RunDirectory:
        """Return the finished run of `train` with `overrides`. Only with `describe` does it have metrics."""
        return self.execute_command("train", overrides.with_values({"describe": describe}), train_run)

    def train_seeds(self, overrides: Overrides) -> list[RunDirectory]:
        """Return one finished run of `train` with `overrides` for each of the scale's seeds."""
        return [self.train_flow(overrides.with_values({"seed": seed})) for seed in range(self.scale.seeds)]

    def reflow_flow(self, parent: RunDirectory, overrides: Overrides) -> RunDirectory:
        """Return the finished run of `reflow` on `parent` with `overrides`."""
        return self.execute_command("reflow", self.add_parent(parent, overrides), reflow_run)[-1]

    def distill_flow(self, parent: RunDirectory, overrides: Overrides) -> RunDirectory:
        """Return the finished run of `distill` on `parent` with `overrides`."""
        return self.execute_command("distill", self.add_parent(parent, overrides), distill_run)

    def import_flow(self, overrides: Overrides) -> RunDirectory:
        """Return the run of `import` with `overrides`."""
        return self.execute_command("import", overrides, import_run)

    def add_parent(self, parent: RunDirectory, overrides: Overrides) -> Overrides:
        """Return `overrides` for a child of `parent`, which by default has the parent's seed."""
        values = {"run": str(parent.path.absolute()), "trust": self.trust, "describe": False}
        return overrides.with_defaults({"seed": parent.config["seed"]}).with_values(values)

    def execute_command(
        self, command: str, overrides: Overrides, pipeline: Callable[[Composition], Result]
    ) -> Result:
        """Call `pipeline` with the config of `command`, after any other process with the same request."""
        values = {"output_dir": str(self.directory / "runs"), "device": self.device}
        with self.acquire_lock(command, overrides):
            return pipeline(compose_command(command, overrides.with_values(values)))

    def get_entry_path(self, key: tuple[object, ...], suffix: str) -> Path:
        return self.directory / ".work" / f"{hash_text(repr(key))}{suffix}"

    @contextmanager
    def acquire_lock(self, *key: object) -> Iterator[None]:
        """Be the only process that works on `key` inside the block. The wait has no timeout."""
        path = self.get_entry_path(key, ".lock")
        path.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(path):
            yield

    def get_or_compute(self, compute: Callable[[], Result], *key: object) -> Result:
        """Return the result of `compute`, which is stored as JSON. The repr of `key` must determine it."""
        path = self.get_entry_path(key, ".json")
        with self.acquire_lock(*key):
            with suppress(FileNotFoundError, ValueError):
                return json.loads(path.read_bytes())
            result = compute()
            write_json(path, result)
            return result

    def load_vector_flow(self, run: RunDirectory) -> TrainedTableFlow:
        return cast(TrainedTableFlow, load_flow(run, self.trust, self.device))

    def load_image_flow(self, run: RunDirectory, checkpoint: Checkpoint = "best") -> TrainedImageFlow:
        return cast(TrainedImageFlow, load_flow(run, self.trust, self.device, checkpoint))


def get_run_key(run: RunDirectory) -> tuple[str, str | None]:
    """Return a cache key for the flow of `run`. Weights alone do not suffice: kernel flows share theirs."""
    return run.manifest.signature, run.manifest.weights
