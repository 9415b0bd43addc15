"""Generation of the pairs on which reflow and distillation train."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor

from flowrun.core import distributed
from flowrun.core.errors import ConfigError, CorruptRunError
from flowrun.core.files import check_disk_space, hash_tensors, hash_text, load_tensors, save_tensors
from flowrun.core.logging import create_progress_bar
from flowrun.core.seeding import use_random_stream
from flowrun.core.types import Count, FixedStepSolver, Fraction, NonNegative, Size, Tolerance
from flowrun.data.couplings.stored_pairs import PairDataset, ShardId, generate_keyed_noise
from flowrun.data.distributions import Distribution
from flowrun.data.transforms import TrainingData
from flowrun.inference.base import TrainedFlow
from flowrun.models.flows.base import SolveOptions

MAX_TAIL_SHIFT = 4.0  # in any dimension, the radius of normal noise has a standard deviation below 0.71
MAX_TAIL_GROWTH = 2.0  # a standardized end this many times farther out than its start has diverged


@dataclass(frozen=True)
class PairOptions:
    """The `pairs.` options. conf/pairs/default.yaml describes each one."""

    n: Count
    origin: Literal["source", "data"]
    steps: Size | None
    tolerance: Tolerance
    guidance: NonNegative
    solver: FixedStepSolver | None = "euler"
    tail_fraction: Fraction = 0.0

    def get_start_distribution(self, data: TrainingData) -> Distribution:
        return data.data if self.origin == "data" else data.source

    def count_pairs(self, data: TrainingData) -> int:
        """Return `n`, or the number of training rows if that is smaller: each row gives one pair."""
        return min(self.n, self.get_start_distribution(data).count_rows("train") or self.n)


class PairGenerator:
    """Solves `teacher` to write the shards of `dataset` under `directory`. A shard depends only on `seed`."""

    def __init__(
        self, teacher: TrainedFlow, data: TrainingData, options: PairOptions, seed: int, directory: Path
    ) -> None:
        if options.origin == "data" and not data.data.has_samples:
            raise ConfigError("This run was imported without data. Use pairs.origin=source.")
        if options.solver not in (None, "euler") and not (options.steps or teacher.flow.fixed_step_count):
            raise ConfigError(f"pairs.solver={options.solver} requires pairs.steps=, such as pairs.steps=10.")
        teacher.check_guidance(options.guidance)
        self.teacher = teacher
        self.data = data
        self.options = options
        self.seed = seed
        self.start = options.get_start_distribution(data)
        solver = options.solver or ("multistep" if options.steps else "euler")
        self.solve_options = SolveOptions(
            options.origin == "data", options.steps, options.tolerance, solver=solver
        )
        self.teacher_hash = hash_tensors(teacher.flow.state_dict())
        starts_from_noise = options.origin == "source" and self.start.is_standard_normal
        self.tail_fraction = options.tail_fraction if starts_from_noise else 0.0
        self.uses_noise_keys = (
            data.transform.stores_noise_as_key and self.start.is_standard_normal and not self.tail_fraction
        )
        self.dataset = PairDataset(
            directory, options.count_pairs(data), data.transform.dim, data.transform.condition_dim
        )

    def check_disk_space(self) -> None:
        transform = self.data.transform
        endpoint_bytes = transform.dim * transform.pair_dtype.itemsize * (1 if self.uses_noise_keys else 2)
        required_bytes = self.dataset.pair_count * (endpoint_bytes + 4 * transform.condition_dim)
        required_bytes -= sum(path.stat().st_size for path in self.dataset.directory.glob("*.pt"))
        check_disk_space(
            self.dataset.directory,
            required_bytes,
            "The pairs",
            "Lower pairs.n, or choose another output_dir=.",
        )

    def generate_missing_shards(self) -> None:
        """Write each shard that is missing or corrupt. The ranks divide the shards among themselves."""
        sizes = self.dataset.get_shard_sizes()
        missing = distributed.run_on_main_and_broadcast(
            lambda: [shard for shard in sizes if not self.is_intact(shard)]
        )
        context = distributed.get_context()
        local_shards = missing[context.rank :: context.world_size]
        total = sum(sizes[shard] for shard in local_shards)
        with create_progress_bar(total, "pair") as bar, distributed.single_process_mode():
            for shard in local_shards:
                save_tensors(self.dataset.get_shard_path(shard), self.generate_shard(shard, sizes[shard]))
                bar.update(sizes[shard])
        distributed.barrier()

    def is_intact(self, shard: ShardId) -> bool:
        try:
            return (
                load_tensors(self.dataset.get_shard_path(shard), mmap=True).get("teacher")
                == self.teacher_hash
            )
        except CorruptRunError:
            return False

    def solve_teacher(self, start: Tensor, cond: Tensor | None) -> Tensor:
        return self.teacher.transport_standardized(start, self.solve_options, cond, self.options.guidance)

    def move_pairs_to_tails(self, start: Tensor, end: Tensor, cond: Tensor | None) -> None:
        """Replace `tail_fraction` of the pairs, in place, by pairs that start farther from the origin.

        A reflowed field is steep and is fitted only along its pairs, so it can diverge from a rare start.
        """
        indices = (torch.rand(len(start)) < self.tail_fraction).nonzero()[:, 0]
        shifts = MAX_TAIL_SHIFT * torch.rand(len(indices), 1)
        tail_start = start[indices] + shifts * torch.nn.functional.normalize(start[indices])
        tail_end = self.solve_teacher(tail_start, None if cond is None else cond[indices])
        is_stable = tail_end.norm(dim=1) < MAX_TAIL_GROWTH * tail_start.norm(dim=1)
        start[indices[is_stable]] = tail_start[is_stable]
        end[indices[is_stable]] = tail_end[is_stable]

    def generate_shard(self, shard: ShardId, size: int) -> dict[str, Any]:
        transform = self.data.transform
        stream = f"pairs {self.teacher_hash} {shard}"
        key = None
        with use_random_stream(self.seed, stream):
            if self.uses_noise_keys:
                key = int(hash_text(f"{stream} {self.seed}", 15), 16)
                start = generate_keyed_noise(key, 0, size, transform.dim)
                cond = transform.sample_classes(torch.rand(size))
            elif isinstance(shard, int):
                start, cond = self.start.get_batch("train", size, shard * self.dataset.shard_size)
            else:
                start, cond = self.start.get_batch("validation", size)
            if cond is None and transform.condition_dim:
                cond = self.data.data.sample_batch(size)[1]
        end = self.solve_teacher(start, cond)
        if self.tail_fraction and isinstance(shard, int):
            with use_random_stream(self.seed, f"{stream} tails"):
                self.move_pairs_to_tails(start, end, cond)
        is_rejected = end.isnan().any(1)
        if self.teacher.traits.filters_copies and is_rejected.any():  # other pairs replace the copies
            accepted = (~is_rejected).nonzero()[:, 0]
            if not len(accepted):
                raise ConfigError(
                    "Every pair of a shard copies a training row. Raise pairs.n, or pass allow_copies=true."
                )
            indices = accepted[torch.arange(len(end)) % len(accepted)]
            start = start[indices]
            end = end[indices]
            cond = None if cond is None else cond[indices]
        x0, x1 = (end, start) if self.solve_options.reverse else (start, end)
        return {
            "teacher": self.teacher_hash,
            "key": key,
            "x0": x0.to(transform.pair_dtype, copy=True) if key is None else None,
            "x1": x1.to(transform.pair_dtype, copy=True),
            "cond": cond,
        }
