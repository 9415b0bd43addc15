"""Move unusual inputs towards the data."""

from flowrun.cli.commands.shared import FileCommand
from flowrun.inference.files import EditOptions


def main(command: FileCommand, options: EditOptions) -> None:
    with command.open_flow() as files, command.open_output(options.input) as destination:
        files.edit_file(options, destination)
