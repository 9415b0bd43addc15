"""Fashion-MNIST (Xiao et al. 2017), from its official IDX files."""

import gzip
import hashlib
import struct
import zlib
from pathlib import Path

import numpy as np

from flowrun.core.errors import DataError
from flowrun.core.files import get_cache_directory
from flowrun.data.images.dataset import PublicImageDataset, validate_classes
from flowrun.data.images.download import download_file

MIRRORS = (
    "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/",
    "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
)
CHECKSUMS = {
    "train-images-idx3-ubyte": "md5:8d4fb7e6c68d591d4c3dfef9ec88bf0d",
    "train-labels-idx1-ubyte": "md5:25c81989df183df01b3e8a0aad5dffbe",
    "t10k-images-idx3-ubyte": "md5:bef4ecab320f06d8554ea6380940ec79",
    "t10k-labels-idx1-ubyte": "md5:bb300cfdad3c16e7a12a480ee83cd310",
}
SPLIT_SIZES = {"train": 60_000, "t10k": 10_000}
CLASSES = [
    "t_shirt",
    "trouser",
    "pullover",
    "dress",
    "coat",
    "sandal",
    "shirt",
    "sneaker",
    "bag",
    "ankle_boot",
]


class FashionMNIST(PublicImageDataset):
    """60,000 grayscale training images of 28 pixels a side, and 10,000 test images."""

    def __init__(
        self,
        root: str | None = None,
        classes: list[str] | None = None,
        labels: bool = False,
        flip: bool = False,
    ) -> None:
        selected = validate_classes(classes, CLASSES)
        directory = get_cache_directory() / "fashion-mnist" if root is None else Path(root)
        pixels = read_splits(directory, "images-idx3-ubyte", (28, 28))[..., None]
        class_indices = read_splits(directory, "labels-idx1-ubyte", ())
        content_hash = hashlib.sha256(pixels.tobytes() + class_indices.tobytes()).hexdigest()
        super().__init__(
            pixels, class_indices, content_hash, SPLIT_SIZES["train"], CLASSES, selected, labels, flip
        )


def read_splits(root: Path, suffix: str, item_shape: tuple[int, ...]) -> np.ndarray:
    """Return the training items and then the test items, from the files whose names end in `suffix`."""
    return np.concatenate(
        [
            read_idx(find_or_download(root, f"{split}-{suffix}"), (size, *item_shape))
            for split, size in SPLIT_SIZES.items()
        ]
    )


def find_or_download(root: Path, name: str) -> Path:
    """Return the file `name`, compressed or not, in `root` or where torchvision stores it below `root`."""
    for directory in (root, root / "FashionMNIST" / "raw"):
        for path in (directory / f"{name}.gz", directory / name):
            if path.is_file():
                return path
    download_file("Fashion-MNIST", MIRRORS, f"{name}.gz", CHECKSUMS[name], root)
    return root / f"{name}.gz"


def read_idx(path: Path, shape: tuple[int, ...]) -> np.ndarray:
    """Return the uint8 array of `shape` in an IDX file."""
    header = struct.pack(f">HBB{len(shape)}I", 0, 8, len(shape), *shape)  # 8 is the code of uint8
    try:
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        if not content.startswith(header):
            raise ValueError(f"its header does not declare uint8 of shape {shape}")
        return np.frombuffer(content, np.uint8, offset=len(header)).reshape(shape)
    except (gzip.BadGzipFile, zlib.error, EOFError, ValueError) as error:
        raise DataError(
            f"{path} is not a Fashion-MNIST file ({error}). Delete it to download it again."
        ) from error
