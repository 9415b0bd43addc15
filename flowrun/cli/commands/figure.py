"""Draw the papers' figures."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from flowrun.cli.output_paths import check_output_path, guard_output
from flowrun.core.errors import ConfigError, OutputError
from flowrun.core.types import Config
from flowrun.core.validation import call_with_options
from flowrun.pipelines.datasets import list_data_paths
from flowrun.reporting.papers import registry
from flowrun.reporting.papers.experiments import ExperimentCache
from flowrun.reporting.papers.figure import list_output_paths
from flowrun.reporting.papers.options import FigureInputs, Scale
from flowrun.runs.directory import RunDirectory


def main(
    name: str,
    out: str | None,
    overwrite: bool,
    scale: Config,
    inputs: FigureInputs,
    trust: bool,
    output_dir: str,
    device: str,
) -> None:
    figure_names = registry.list_figure_names(name)
    inputs = resolve_run_option(name, inputs)
    cache = ExperimentCache(call_with_options(Scale, scale, "scale."), inputs, output_dir, device, trust)
    directory = Path(out) if out else cache.directory
    if directory.exists() and not directory.is_dir():
        raise OutputError(f"out={directory} is a file. Choose a directory.")
    overwrite = overwrite or not out  # the default directory is reserved for flowrun
    input_paths = list_input_paths(inputs, output_dir)

    # Under this lock, a parallel job never sees a file that is partial, or written but not yet recorded.
    lock_key = ("output", directory.resolve())
    with cache.acquire_lock(*lock_key):
        for figure_name in figure_names:  # a refusal comes before any training
            for path in list_output_paths(directory / figure_name):
                check_output_path(path, overwrite, input_paths)
    for figure_name in figure_names:
        figure = registry.draw_figure(figure_name, cache)
        base_path = directory / figure_name
        with cache.acquire_lock(*lock_key), ExitStack() as guards:
            for path in list_output_paths(base_path, has_claims=bool(figure.claims)):
                guards.enter_context(guard_output(path, overwrite, input_paths))
            figure.save_files(base_path)
        print(*figure.claims, base_path.with_suffix(".png"), sep="\n", flush=True)


def resolve_run_option(name: str, inputs: FigureInputs) -> FigureInputs:
    """Return `inputs` for the figure or group `name`. For a translation figure, run= means translation=."""
    if not inputs.run:
        return inputs
    if name in registry.TRANSLATION_FIGURES:
        return replace(inputs, run=None, translation=inputs.translation or inputs.run)
    if name != "images" and name not in registry.IMAGE_FIGURES:
        raise ConfigError(
            f"run={inputs.run} applies only to figures of images, and name={name} has its own runs. "
            "Remove the option."
        )
    return inputs


def list_input_paths(inputs: FigureInputs, output_dir: str) -> list[Path]:
    """Return the user's tables and image directories, and those that the named runs were trained on."""
    paths = [Path(path) for path in inputs.labelled + inputs.shifted]
    for reference in filter(None, (inputs.run, inputs.translation)):
        paths += list_data_paths(RunDirectory.find(reference, output_dir).config)
    return paths
