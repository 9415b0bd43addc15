"""Map points from the source to the data, or back."""

from flowrun.cli.commands.shared import FileCommand
from flowrun.inference.files import TransportOptions


def main(command: FileCommand, options: TransportOptions) -> None:
    with command.open_flow() as files, command.open_output(options.input) as destination:
        files.transport_file(options, destination)
