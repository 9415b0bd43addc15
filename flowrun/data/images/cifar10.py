"""CIFAR-10 (Krizhevsky 2009), in either of its official layouts."""

import hashlib
import pickle
from pathlib import Path
from typing import Any

import numpy as np

from flowrun.core.errors import DataError
from flowrun.core.files import check_disk_space, get_cache_directory
from flowrun.data.images.dataset import PublicImageDataset, validate_classes
from flowrun.data.images.download import download_file

ARCHIVE_NAME = "cifar-10-binary.tar.gz"
MIRRORS = ("https://www.cs.toronto.edu/~kriz/", "https://cave.cs.toronto.edu/kriz/")
CHECKSUM = "md5:c32a1d4ab5d03f1284b67883e8d87530"
BATCH_NAMES = [*(f"data_batch_{number}" for number in range(1, 6)), "test_batch"]
BATCH_SIZE = 10_000
CLASSES = ["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"]


class CIFAR10(PublicImageDataset):
    """50,000 color training images of 32 pixels a side, and 10,000 test images."""

    def __init__(
        self,
        root: str | None = None,
        classes: list[str] | None = None,
        labels: bool = False,
        flip: bool = True,
    ) -> None:
        selected = validate_classes(classes, CLASSES)
        directory = get_cache_directory() if root is None else Path(root)
        paths = find_batches(directory) or download_batches(directory)
        records = np.concatenate([read_batch(path) for path in paths])
        pixels = np.ascontiguousarray(records[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1))
        content_hash = hashlib.sha256(records.data).hexdigest()
        super().__init__(pixels, records[:, 0], content_hash, 5 * BATCH_SIZE, CLASSES, selected, labels, flip)


def find_batches(root: Path) -> list[Path] | None:
    """Return the six batch files in `root`, or in the directory that either archive unpacks to."""
    for directory in (root / "cifar-10-batches-bin", root / "cifar-10-batches-py", root):
        for suffix in (".bin", ""):
            paths = [directory / f"{name}{suffix}" for name in BATCH_NAMES]
            if all(path.is_file() for path in paths):
                return paths
    return None


def download_batches(root: Path) -> list[Path]:
    check_disk_space(root, 360 * 10**6, "CIFAR-10's files", "Choose another data.root=.")
    download_file("CIFAR-10", MIRRORS, ARCHIVE_NAME, CHECKSUM, root)
    return [root / "cifar-10-batches-bin" / f"{name}.bin" for name in BATCH_NAMES]


class ArrayUnpickler(pickle.Unpickler):
    """Builds NumPy arrays and plain values, and rejects a pickle that names anything else."""

    def find_class(self, module: str, name: str) -> Any:
        allowed = {"ndarray": np.ndarray, "dtype": np.dtype, "_reconstruct": np.empty(0).__reduce__()[0]}
        if module.partition(".")[0] != "numpy" or name not in allowed:
            raise pickle.UnpicklingError(f"it names {module}.{name}")
        return allowed[name]


def read_batch(path: Path) -> np.ndarray:
    """Return uint8 records of shape (BATCH_SIZE, 3073): a label, then the red, green and blue planes."""
    try:
        if path.suffix == ".bin":
            records = np.fromfile(path, np.uint8)
        else:
            with path.open("rb") as file:
                batch = ArrayUnpickler(file, encoding="latin1").load()
            records = np.column_stack([np.array(batch["labels"], np.uint8), batch["data"]])
        records = records.reshape(BATCH_SIZE, 3073)
        if records.dtype != np.uint8 or records[:, 0].max() >= len(CLASSES):
            raise ValueError("its labels are not 0 to 9")
    except (pickle.UnpicklingError, EOFError, ValueError, LookupError, TypeError) as error:
        raise DataError(
            f"{path} is not a CIFAR-10 batch ({error}). Delete it to download it again."
        ) from error
    return records
