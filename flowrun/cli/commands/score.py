"""Add the log-density of each row to a table."""

from flowrun.cli.commands.shared import FileCommand
from flowrun.inference.files import ScoreOptions


def main(command: FileCommand, options: ScoreOptions) -> None:
    with command.open_flow() as files, command.open_output(options.input) as destination:
        files.score_file(options, destination)
