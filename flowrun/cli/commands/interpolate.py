"""Decode the points between latents."""

from flowrun.cli.commands.shared import FileCommand
from flowrun.inference.files import InterpolateOptions


def main(command: FileCommand, options: InterpolateOptions) -> None:
    with command.open_flow() as files, command.open_output(options.input) as destination:
        files.interpolate_to_file(options, destination)
