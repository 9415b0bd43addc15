"""Named random streams. Stream names are hashed into seeds, so renaming one changes results."""

import threading
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from flowrun.core.devices import CPU

generator_lock = threading.RLock()  # torch's global generator is shared by all threads


@contextmanager
def use_random_stream(
    seed: int | None, stream: str, index: int = 0, device: torch.device = CPU
) -> Iterator[None]:
    """Seed torch's global generators from `seed`, `stream` and `index` inside the block, then restore them.

    With `seed=None` the block draws from the caller's random state. Only training draws on a GPU `device`.
    All other draws use the CPU, so that a seed gives the same result on every device.
    """
    if seed is None:
        yield
        return
    generators = [torch.default_generator]
    if device.type == "cuda":
        generators.append(torch.cuda.default_generators[device.index or 0])
    stream_seed = (zlib.crc32(f"{stream} {seed}".encode()) + index) % 2**32
    with generator_lock:
        states = [generator.get_state() for generator in generators]
        try:
            for generator in generators:
                generator.manual_seed(stream_seed)
            yield
        finally:
            for generator, state in zip(generators, states, strict=True):
                generator.set_state(state)
