"""Atomic writes, checksummed tensor files, content hashes and disk space checks."""

import glob
import hashlib
import json
import os
import shutil
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import platformdirs

from flowrun.core import distributed
from flowrun.core.errors import CorruptRunError, OutputError

if TYPE_CHECKING:
    from torch import Tensor

PARTIAL_SUFFIX = ".partial"


@contextmanager
def open_atomic(path: Path, durable: bool = True) -> Iterator[IO[bytes]]:
    """Open a temporary file that replaces `path` when the block ends without an error.

    A `durable` file is flushed to disk first. A replaced file keeps its permissions, and a symbolic link
    keeps its target. Ranks other than 0 write to the null device.
    """
    if not distributed.is_main_process():
        with open(os.devnull, "wb") as null_file:
            yield null_file
        return
    path = Path(os.path.realpath(path))
    path.parent.mkdir(parents=True, exist_ok=True)
    partial_path = path.with_name(f".{path.name}.{os.getpid()}{PARTIAL_SUFFIX}")
    try:
        with partial_path.open("wb") as file:
            if path.exists():
                shutil.copymode(path, partial_path)
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial_path.replace(path)
    finally:
        partial_path.unlink(missing_ok=True)


def remove_partial_files(path: Path) -> None:
    """Delete the temporary files that killed processes left while they were writing `path`."""
    path = Path(os.path.realpath(path))
    for partial_path in path.parent.glob(f".{glob.escape(path.name)}.*{PARTIAL_SUFFIX}"):
        partial_path.unlink(missing_ok=True)


def get_cache_directory() -> Path:
    """Return the directory for files that can be downloaded or computed again."""
    return Path(os.environ.get("FLOWRUN_CACHE") or platformdirs.user_cache_dir("flowrun"))


def format_bytes(byte_count: float) -> str:
    for unit, size in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if byte_count >= size:
            return f"{byte_count / size:,.1f} {unit}"
    return f"{byte_count:.0f} bytes"


def check_disk_space(directory: Path, required_bytes: int, contents: str, hint: str) -> None:
    """Raise an `OutputError` that names `contents` unless `directory` has `required_bytes` free."""
    existing = next(path for path in (directory, *directory.absolute().parents) if path.exists())
    free_bytes = shutil.disk_usage(existing).free
    if required_bytes > free_bytes:
        raise OutputError(
            f"{contents} need {format_bytes(required_bytes)}, and {directory} has "
            f"{format_bytes(free_bytes)} free. {hint}"
        )


def write_text(path: Path, text: str) -> None:
    with open_atomic(path) as file:
        file.write(text.encode())


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n")


def save_tensors(path: Path, value: Mapping[str, Any]) -> None:
    import torch  # imported late, so that listing runs does not load it

    with open_atomic(path) as file:
        try:
            torch.save(value, file)
        except RuntimeError as error:  # torch wraps the OSError of a full disk
            raise error.__context__ or error from None


def load_tensors(path: Path, hint: str = "", mmap: bool = False) -> dict[str, Any]:
    """Load tensors and plain values onto the CPU without running code. `hint` ends any error message."""
    import torch

    try:
        with zipfile.ZipFile(path) as archive:  # torch.load ignores the checksums
            if archive.testzip():
                raise zipfile.BadZipFile
        return dict(torch.load(path, map_location="cpu", weights_only=True, mmap=mmap))
    except FileNotFoundError:
        raise CorruptRunError(f"The checkpoint {path} is missing. {hint}") from None
    except (PermissionError, MemoryError):
        raise
    except Exception as error:  # a corrupt file can raise nearly any exception
        raise CorruptRunError(f"The checkpoint {path} is corrupt, or is not flowrun's. {hint}") from error


def hash_tensors(tensors: Mapping[str, "Tensor"]) -> str:
    """Return a 16-digit hash of the names, shapes and values of `tensors`."""
    digest = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tuple(tensor.shape)}".encode())
        digest.update(tensor.detach().cpu().contiguous().numpy().data)
    return digest.hexdigest()[:16]


def hash_text(text: str, length: int = 16) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()[:length]


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
