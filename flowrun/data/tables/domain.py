"""One domain of an adaptation task: rows of features, which may have class labels."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import polars as pl
import torch
from msgspec import Meta
from torch import Tensor

from flowrun.core.errors import DataError
from flowrun.core.files import hash_file, hash_text
from flowrun.core.types import Seed
from flowrun.data.distributions import EmpiricalDistribution, shuffle_indices, split_rows
from flowrun.data.images.decoding import DecodingOptions, ImageDecoder, describe_files, list_images
from flowrun.data.tables.cells import normalize_label
from flowrun.data.tables.dataset import MIN_ROWS, SplitOptions, TableDataset
from flowrun.data.tables.inference import ColumnOptions, Names
from flowrun.data.tables.matching import match_names
from flowrun.data.tables.reader import ReadOptions, TableReader

LABEL_COLUMN_NAMES = ("y", "label", "class", "target")
HELD_OUT_FRACTION = 0.05  # for validation, and again for test

EmbedImages = Callable[[ImageDecoder, str], Tensor]  # takes the images and the name of a backbone


@dataclass(frozen=True)
class LabeledFeatures:
    """Shuffled `rows` of features, with a name and an optional label for each."""

    rows: Tensor
    row_names: list[str]
    labels: list[str | None]
    columns: list[str] | None
    warnings: list[str]
    content_hash: str | None = None


class Domain(EmpiricalDistribution):
    """A table, or a directory of images that `embed_images` turns into features.

    conf/data/domain.yaml describes the options. `rows`, `row_names` and `labels` have the validation, test
    and training rows in turn. Only in the `role` of the data do the labels reach training.
    """

    def __init__(
        self,
        path: str,
        embed_images: EmbedImages,
        role: Literal["data", "source"],
        reading: ReadOptions,
        decoding: DecodingOptions,
        label: str | None = None,
        backbone: str = "",
        resolution: Annotated[int, Meta(ge=16, le=1024)] = 224,
        columns: Names = None,
        exclude: Names = None,
        split_seed: Seed = 0,
    ) -> None:
        if Path(path).is_dir():
            features = embed_directory(Path(path), embed_images, backbone, resolution, decoding, split_seed)
        else:
            features = read_features(path, reading, label, columns, exclude, split_seed)
        self.features = features
        held_out_count = max(1, round(HELD_OUT_FRACTION * len(features.rows)))
        super().__init__(split_rows(features.rows, held_out_count, held_out_count), features.columns)
        deviations = features.rows.std(0)
        self.has_shared_scale = self.dim >= 64 and bool(
            deviations.max() < 20 * deviations[deviations > 0].median()
        )
        spellings = {normalize_label(name): name for name in features.labels if name}
        self.labels = [name and spellings[normalize_label(name)] for name in features.labels]
        self.classes = sorted(spellings.values())
        if role == "data":
            self.class_indices = self.encode_training_labels()

    def encode_training_labels(self) -> Tensor:
        if not self.classes:
            raise DataError(
                "The data has no classes. Name their column with data.label=, "
                "or sort images into subdirectories."
            )
        if None in self.labels:
            row_name = self.features.row_names[self.labels.index(None)]
            raise DataError(f"The data has no class for row {row_name}. Label or remove it.")
        if len(self.classes) < 2:
            raise DataError(
                f"The data has only the class '{self.classes[0]}'. Adaptation requires two or more."
            )
        indices = {name: index for index, name in enumerate(self.classes)}
        return torch.tensor([indices[name or ""] for name in self.labels[-len(self.splits["train"]) :]])

    def compute_hash(self) -> str:
        labels = "" if self.class_indices is None else self.labels
        return hash_text(f"{self.features.content_hash or super().compute_hash()} {labels}")

    def describe(self) -> list[str]:
        return [f"{len(self.labels):,} rows of {self.dim:,} features, in {len(self.classes)} classes"]

    def list_warnings(self) -> list[str]:
        return self.features.warnings


def read_features(
    path: str, reading: ReadOptions, label: str | None, columns: Names, exclude: Names, split_seed: int
) -> LabeledFeatures:
    reader = TableReader.from_file(Path(path), reading)
    if label:
        label_columns = reader.find_columns([label])
    else:
        matches = match_names(LABEL_COLUMN_NAMES, reader.columns)
        label_columns = [matches[name] for name in LABEL_COLUMN_NAMES if name in matches][:1]
    selection = ColumnOptions(columns, [*(exclude or []), *label_columns])
    table = TableDataset(path, reading, selection, SplitOptions(split_seed=split_seed), is_paired=True)
    labels: list[str | None] = [None] * len(table.row_indices)
    for name in label_columns:
        parts = [reader.parse_labels(chunk.cells[name]) for chunk in reader.iter_filled_chunks()]
        labels = pl.concat(parts).gather(table.row_indices).to_list()
    row_names = [str(index + 1) for index in table.row_indices]
    return LabeledFeatures(
        torch.cat(list(table.splits.values())), row_names, labels, table.columns, table.list_warnings()
    )


def embed_directory(
    root: Path,
    embed_images: EmbedImages,
    backbone: str,
    resolution: int,
    decoding: DecodingOptions,
    split_seed: int,
) -> LabeledFeatures:
    """Embed the images below `root`, whose subdirectories are the classes."""
    files, other_files = list_images(root, decoding.suffixes)
    if len(files) < MIN_ROWS:
        raise DataError(f"{root} has {len(files)} images, and training requires {MIN_ROWS}.")
    relative_paths = [file.relative_to(root) for file in files]
    class_names = {path.parts[0] for path in relative_paths}
    for directory in root.glob("[!.]*/"):
        if directory.is_dir() and directory.name not in class_names:
            raise DataError(f"The class {directory} has no images. Add some, or remove it.")
    order = shuffle_indices(len(files), split_seed)
    decoder = ImageDecoder(files, resolution, decoding.bit_depth)
    rows = embed_images(decoder, backbone)[order]
    shuffled_paths = [relative_paths[index] for index in order]
    # Features differ in their last bits between machines, so the files identify the data.
    content_hash = hashlib.sha256(b"".join(bytes.fromhex(hash_file(file)) for file in files)).hexdigest()
    return LabeledFeatures(
        rows,
        [str(path) for path in shuffled_paths],
        [path.parts[0] if len(path.parts) > 1 else None for path in shuffled_paths],
        None,
        decoder.warnings + describe_files(other_files, "Skipped files that are not images"),
        content_hash,
    )
