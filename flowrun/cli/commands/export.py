"""Write a sampler that runs without flowrun."""

from pathlib import Path

from flowrun.cli.commands.shared import FileCommand
from flowrun.core.errors import ConfigError
from flowrun.inference.export import ExportOptions, export_sampler
from flowrun.pipelines.checkpoints import load_flow


def main(command: FileCommand, options: ExportOptions) -> None:
    trained = load_flow(command.run_directory, command.trust, "cpu")  # a trace on a GPU would require one
    with command.open_output() as destination:
        if not isinstance(destination, Path):
            raise ConfigError("`export` requires out=, a file that ends in .pt2 or .onnx.")
        export_sampler(trained, options, destination)
