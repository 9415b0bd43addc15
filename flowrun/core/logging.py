"""The package's logger and progress bars. The command line sends both to standard error."""

import logging
import sys
from typing import TYPE_CHECKING, Any

from flowrun.core import distributed

if TYPE_CHECKING:
    from tqdm import tqdm

logger = logging.getLogger("flowrun")
logger.addFilter(lambda record: distributed.is_main_process())


def create_progress_bar(total: int, unit: str, initial: int = 0, delay: float = 0) -> "tqdm[Any]":
    """Return a bar that counts `total` items of `unit`, and appears after `delay` seconds."""
    from tqdm import tqdm  # imported late, so that help and listings start without it

    is_interactive = sys.stderr.isatty() or "ipykernel" in sys.modules
    return tqdm(
        total=total,
        initial=initial,
        unit=unit,
        delay=delay,
        mininterval=0.2 if is_interactive else 10,
        smoothing=0.02,
        disable=not distributed.is_main_process(),
    )
