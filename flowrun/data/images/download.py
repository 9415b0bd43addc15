"""Download of a data set's files from its mirrors."""

from collections.abc import Sequence
from pathlib import Path

from flowrun.core.errors import DataError


def download_file(dataset_name: str, mirrors: Sequence[str], name: str, checksum: str, root: Path) -> None:
    """Save the file `name` in `root` from the first of `mirrors` that has it. A tar archive is unpacked."""
    import pooch  # slow to import

    processor = pooch.Untar(extract_dir=".") if name.endswith(".tar.gz") else None
    failures = []
    for url in (mirror + name for mirror in mirrors):
        try:
            pooch.retrieve(url, checksum, name, root, processor, progressbar=True)
            return
        except ValueError:
            failures.append(f"{url} has the wrong checksum")
        except OSError as error:
            if error.errno:  # an error of the disk, not of the network
                raise
            failures.append(f"{url} cannot be reached")
    raise DataError(
        f"{dataset_name} is not in {root}, and {' and '.join(failures)}. "
        "Put its files elsewhere, unpack any tar archive, and pass their directory as data.root=."
    )
