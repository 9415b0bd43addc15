"""The guard for every `out=`: by default, a command replaces only a file that flowrun wrote."""

import os
import re
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from flowrun.core import distributed, provenance
from flowrun.core.errors import OutputError
from flowrun.core.files import remove_partial_files
from flowrun.runs.directory import RunDirectory


def is_run_record(path: Path) -> bool:
    """Return whether `path` is a file that some run requires in order to load or to resume."""
    if path.parent.name in ("pairs", "snapshots"):
        return RunDirectory(path.parent.parent).exists
    is_record_name = re.fullmatch(r"run\.json|config\.yaml|(flow|state)\.pt|metrics\.jsonl?", path.name)
    return bool(is_record_name) and (path.name == "run.json" or RunDirectory(path.parent).exists)


def check_output_path(path: Path, overwrite: bool, inputs: Iterable[Path | str | None] = ()) -> None:
    """Raise an `OutputError` unless the file or directory `path` may be written.

    `inputs`, a run's own records and read-only files are protected even from `overwrite`.
    """
    real_path = Path(os.path.realpath(path))
    for input_path in (Path(item) for item in inputs if item is not None and os.path.exists(item)):
        if real_path.is_relative_to(input_path.resolve()) or (path.exists() and path.samefile(input_path)):
            raise OutputError(f"out={path} would overwrite the input or the run's data. Choose another path.")
    if is_run_record(real_path):
        raise OutputError(f"out={path} is reserved for the records of a run. Choose another path.")
    if path.is_dir():
        if any(path.iterdir()):
            raise OutputError(
                f"out={path} is a directory that has files. Choose a file, or a new or empty directory."
            )
        return
    if not path.exists():
        return
    status = path.stat()
    if not stat.S_ISREG(status.st_mode) or not status.st_mode & stat.S_IWUSR:
        raise OutputError(f"out={path} is read-only or is not a regular file. Choose another path.")
    if overwrite or not status.st_size:
        return
    roles = provenance.get_roles(path)
    if roles != {"output"}:
        reason = (
            "a run was trained on it" if "training_data" in roles else "flowrun did not write its content"
        )
        raise OutputError(
            f"out={path} exists, and {reason}. Choose another path, or pass overwrite=true to replace it."
        )


@contextmanager
def guard_output(path: Path, overwrite: bool, inputs: Iterable[Path | str | None] = ()) -> Iterator[Path]:
    """Check `path` before the block, and record it as flowrun's output afterwards."""
    check_output_path(path, overwrite, inputs)
    distributed.barrier()  # every rank has checked the path before rank 0 writes it
    if distributed.is_main_process():
        remove_partial_files(path)
    yield path
    provenance.record_file(path, "output")


@contextmanager
def open_destination(
    out: str | None, overwrite: bool, inputs: Iterable[Path | str | None] = ()
) -> Iterator[Path | TextIO]:
    """Yield the guarded path `out` and print it afterwards, or yield standard output if `out` is None."""
    if out is None:
        yield sys.stdout
        return
    with guard_output(Path(out), overwrite, inputs) as path:
        yield path
    print(out)
