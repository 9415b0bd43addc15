"""A record of the files that flowrun has written and the files that it has trained on.

Entries are empty files in the cache, named by content hash, so they stay valid when a file is moved.
"""

from contextlib import suppress
from pathlib import Path
from typing import Literal

from flowrun.core import distributed
from flowrun.core.files import get_cache_directory, hash_file

Role = Literal["output", "training_data"]


def get_entry_path(content_hash: str, role: Role) -> Path:
    return get_cache_directory() / "provenance" / f"{content_hash[:32]}.{role}"


def record_file(path: Path, role: Role) -> None:
    """Record that the file at `path` has `role`. Does nothing for a directory."""
    if not path.is_file() or not distributed.is_main_process():
        return
    with suppress(OSError):  # with a read-only cache, outputs are not replaced without overwrite=true
        entry_path = get_entry_path(hash_file(path), role)
        entry_path.parent.mkdir(parents=True, exist_ok=True)
        entry_path.touch()


def get_roles(path: Path) -> set[Role]:
    """Return the recorded roles of the current content of the file at `path`."""
    content_hash = hash_file(path)
    roles: tuple[Role, ...] = ("output", "training_data")
    return {role for role in roles if get_entry_path(content_hash, role).exists()}
