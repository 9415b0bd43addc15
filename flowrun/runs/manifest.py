"""The typed content of run.json."""

from typing import Any, Literal

import msgspec

FORMAT_VERSION = 2
PARENT_WEIGHTS_HASH = "parent_weights_hash"
PARENT_SIGNATURE = "parent_signature"
IMPORTED_WEIGHTS_HASH = "imported_weights_hash"

Status = Literal["running", "finished", "interrupted", "failed"]


class Manifest(msgspec.Struct, kw_only=True, frozen=True):
    """What a run is, where it came from, and how far it has trained."""

    format: int = FORMAT_VERSION
    status: Status
    command: str = "train"
    model: str = ""  # the `model` choice, "distilled" or "classifier"
    rank: int = 1  # k of a k-rectified flow
    dataset_name: str = ""
    label: str = ""  # the prefix of the default run name
    recipe: str | None = None
    parent: str | None = None  # a path relative to the directory that contains the run
    step: int = 0
    best_step: int = 0  # the step of the weights in flow.pt
    weights: str | None = None  # the hash of the weights in flow.pt
    validation: float | None = None  # their validation loss
    seconds: float | None = None  # the training time
    request: dict[str, Any] | None = None  # None in a format 1 run, whose request is inferred on demand
    choices: dict[str, str] = {}
    inputs: dict[str, str] = {}  # hashes of the data and of the parent
    signature: str = ""  # a hash of the first request and its inputs
    continued: list[dict[str, int]] = []  # each increase of trainer.steps
    job: str | None = None  # the sweep job that last started the run
    frame_backend: str | None = None  # the library of the data frame that the run was trained from
    versions: dict[str, str] = {}
