"""What the commands that apply a trained flow to files have in common."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TextIO

import numpy as np

from flowrun.cli.output_paths import open_destination
from flowrun.core.devices import limit_threads
from flowrun.core.types import Config, OptionGroup
from flowrun.core.validation import call_with_options
from flowrun.data.tables.columns import AnyColumn
from flowrun.evaluation import posterior_plots, table_plots
from flowrun.inference.dispatch import create_file_interface
from flowrun.inference.files import FileInterface, InputOptions
from flowrun.pipelines.checkpoints import load_flow
from flowrun.pipelines.datasets import list_data_paths
from flowrun.runs.directory import RunDirectory


def plot_samples(
    path: Path, points: np.ndarray, columns: Sequence[AnyColumn], observation_count: int
) -> None:
    if not observation_count:
        table_plots.plot_sampled_rows(path, points, columns)
    elif observation_count == 1:
        posterior_plots.plot_corner([path], points, columns, "Posterior, with its 68% and 95% regions")
    else:
        posterior_plots.plot_corner(
            [path], points, columns, f"Pooled over {observation_count:,} observations: not a posterior"
        )


@dataclass(frozen=True)
class FileCommand(OptionGroup):
    """The options that select a run and an output. `data` has the options for reading the input."""

    run: str
    out: str | None
    overwrite: bool
    trust: bool
    output_dir: str
    device: str
    data: Config | None = None
    allow_copies: bool = False

    @cached_property
    def run_directory(self) -> RunDirectory:
        return RunDirectory.find(self.run, self.output_dir)

    @contextmanager
    def open_flow(self) -> Iterator[FileInterface]:
        trained = load_flow(self.run_directory, self.trust, self.device, allow_copies=self.allow_copies)
        input_options = call_with_options(InputOptions, self.data or {}, "data.")
        with limit_threads(trained.flow):
            yield create_file_interface(trained, input_options, plot_samples)

    @contextmanager
    def open_output(self, input_path: str | None = None) -> Iterator[Path | TextIO]:
        inputs = [input_path, *list_data_paths(self.run_directory.config)]
        with open_destination(self.out, self.overwrite, inputs) as destination:
            yield destination
