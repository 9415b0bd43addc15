"""Data parallelism. In a single process, every function here reduces to the local computation.

Every rank runs the whole command. The ranks split each batch and each solve, and only rank 0 writes files.
torch is imported inside the functions, so that the command line starts without it.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from torch import Tensor

Result = TypeVar("Result")
COLLECTIVE_TIMEOUT = timedelta(hours=12)  # applies to a busy rank; a dead rank is detected immediately


@dataclass(frozen=True)
class DistributedContext:
    """The position of this process in its job."""

    rank: int = 0
    world_size: int = 1
    local_rank: int = 0  # the index among this machine's processes, which selects the GPU
    global_batch_size: int = 0  # nonzero while the rank processes its shard of a training batch


SINGLE_PROCESS = DistributedContext()
current_context = ContextVar("distributed_context", default=SINGLE_PROCESS)


def get_context() -> DistributedContext:
    return current_context.get()


def get_world_size() -> int:
    return get_context().world_size


def is_main_process() -> bool:
    return get_context().rank == 0


@contextmanager
def override_context(**fields: int) -> Iterator[None]:
    """Replace `fields` of the `DistributedContext` inside the block, for the current thread only."""
    token = current_context.set(replace(get_context(), **fields))
    try:
        yield
    finally:
        current_context.reset(token)


def single_process_mode() -> AbstractContextManager[None]:
    """Compute and write files inside the block as if there were no other ranks."""
    return override_context(rank=0, world_size=1)


def init_process_group() -> None:
    """Join the process group that the environment describes, as under torchrun."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or "RANK" not in os.environ or get_world_size() > 1:
        return
    import torch

    backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo"
    torch.distributed.init_process_group(backend, timeout=COLLECTIVE_TIMEOUT)
    local_rank = int(os.environ.get("LOCAL_RANK", 0))
    current_context.set(
        DistributedContext(torch.distributed.get_rank(), torch.distributed.get_world_size(), local_rank)
    )


def all_gather(value: Result) -> list[Result]:
    """Return the `value` of every rank, in rank order."""
    values = [value] * get_world_size()
    if len(values) > 1:
        from torch import distributed

        distributed.all_gather_object(values, value)
    return values


def barrier() -> None:
    """Wait until every rank has reached this call."""
    all_gather(None)


def run_on_main_and_broadcast(function: Callable[[], Result]) -> Result:
    """Call `function` on rank 0 only, and return its result on every rank."""
    result: Any = function() if is_main_process() else None
    return all_gather(result)[0]


@contextmanager
def main_process_first() -> Iterator[None]:
    """Run the block on rank 0 before the other ranks, so that they find any cache that it fills."""
    if not is_main_process():
        barrier()
    try:
        with single_process_mode():
            yield
    finally:
        if is_main_process():
            barrier()


def get_local_shard(x: "Tensor") -> "Tensor":
    """Return this rank's rows of `x`."""
    context = get_context()
    return x.tensor_split(context.world_size)[context.rank] if context.world_size > 1 else x


def map_sharded(function: Callable[["Tensor"], "Tensor"], x: "Tensor") -> "Tensor":
    """Return `function(x)` for a row-wise `function`, with each rank computing its shard of `x`."""
    if get_world_size() == 1:
        return function(x)
    import torch

    shard = get_local_shard(x)
    results = all_gather(function(shard).cpu() if len(shard) else None)
    return torch.cat([result for result in results if result is not None])


def sample_local_shard(sample: Callable[[int], "Tensor"], row_count: int) -> "Tensor":
    """Return `sample(row_count)`; in a sharded step, this rank's rows of a draw for the global batch."""
    global_batch_size = get_context().global_batch_size
    return get_local_shard(sample(global_batch_size)) if global_batch_size else sample(row_count)


def seed_per_rank() -> None:
    """Reseed the global generator with a per-rank offset, so that dropout masks differ between ranks.

    Does nothing outside a sharded training step.
    """
    context = get_context()
    if context.global_batch_size:
        import torch

        torch.manual_seed(int(torch.randint(2**31, ())) + context.rank)
