"""Animate a two-dimensional flow."""

from pathlib import Path
from typing import Annotated

from msgspec import Meta

from flowrun.cli.output_paths import guard_output
from flowrun.core.errors import OutputError
from flowrun.core.types import Config, Seed
from flowrun.pipelines.checkpoints import load_flow
from flowrun.pipelines.datasets import list_data_paths
from flowrun.reporting.animation import ANIMATION_SUFFIXES, compute_panel, save_animation
from flowrun.runs.directory import RunDirectory


def main(
    run: str,
    out: str | None,
    overwrite: bool,
    chain: bool,
    n: Annotated[int, Meta(ge=10, le=20_000)],
    frames: Annotated[int, Meta(ge=2, le=300)],
    seed: Seed,
    trust: bool,
    data: Config,
    output_dir: str,
    device: str,
) -> None:
    last_run = RunDirectory.find(run, output_dir)
    path = last_run.path / "plots" / "flow.gif" if out is None else Path(out)
    if path.suffix.lower() not in ANIMATION_SUFFIXES or path.is_dir():
        raise OutputError(f"out={path} must be a file whose name ends in {' or '.join(ANIMATION_SUFFIXES)}.")
    stages = [last_run, *last_run.list_ancestors()] if chain else [last_run]
    inputs = [*list_data_paths(last_run.config), *list_data_paths({"data": data})]
    with guard_output(path, overwrite or out is None, inputs):  # the default name is reserved in the run
        panels = [
            compute_panel(stage, load_flow(stage, trust, device), data, n, frames, seed) for stage in stages
        ]
        save_animation(path, panels[::-1])
    print(path)
