"""Draw samples."""

from dataclasses import replace

from flowrun.cli.commands.shared import FileCommand
from flowrun.inference.files import SampleOptions


def main(command: FileCommand, options: SampleOptions) -> None:
    with command.open_flow() as files:
        default_name = files.get_default_sample_name(options)
        if command.out is None and default_name is not None:  # that name is reserved in the run
            command = replace(
                command, out=str(command.run_directory.path / "samples" / default_name), overwrite=True
            )
        with command.open_output(options.given) as destination:
            files.sample_to_file(options, destination)
