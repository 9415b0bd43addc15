"""Mixed precision: bfloat16 on hardware that supports it natively."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal

import torch

Precision = Literal["auto", "float32"]
CPU_SUPPORTS_BFLOAT16 = torch.cpu._is_avx512_bf16_supported()

is_float32_forced = ContextVar("is_float32_forced", default=False)


def supports_bfloat16(device: torch.device) -> bool:
    """Return whether `device` has bfloat16 instructions. Emulated bfloat16 is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return CPU_SUPPORTS_BFLOAT16


def mixed_precision(device: torch.device, enabled: bool = True) -> torch.autocast:
    """Return an autocast context for bfloat16, which is inactive where that is unsupported or suspended."""
    is_suspended = not torch.compiler.is_dynamo_compiling() and is_float32_forced.get()
    enabled = enabled and not is_suspended and supports_bfloat16(device)
    return torch.autocast(device.type, torch.bfloat16, enabled=enabled)


@contextmanager
def full_precision() -> Iterator[None]:
    """Suspend `mixed_precision` and TF32 convolutions inside the block, for networks run eagerly."""
    token = is_float32_forced.set(True)
    allow_tf32 = torch.backends.cudnn.allow_tf32
    try:
        torch.backends.cudnn.allow_tf32 = False
        yield
    finally:
        torch.backends.cudnn.allow_tf32 = allow_tf32
        is_float32_forced.reset(token)
