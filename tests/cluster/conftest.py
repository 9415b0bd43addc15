from pathlib import Path

import pytest

SPY_MODULE = '''
import os, pathlib, time, torch
from flowrun.data import Distribution

class Spy(Distribution):
    """Records each process that draws a training batch, and is slow while a file named throttle exists."""

    def __init__(self, failing_rank: int | None):
        self.failing_rank = failing_rank

    def sample(self, n):
        rank = int(os.environ.get("RANK", 0))
        if n == 32:
            pathlib.Path(f"pid-{rank}-{os.getpid()}").touch()
            if rank == self.failing_rank:
                raise OSError("injected failure")
            if os.path.exists("throttle"):
                time.sleep(0.1)
        return torch.randn(n, 2) ** 3
'''


@pytest.fixture
def spy_options(cli):
    """The options that train on the distribution in `SPY_MODULE`."""
    Path("spy.py").write_text(SPY_MODULE)
    Path("mine/data").mkdir(parents=True)
    Path("mine/data/spy.yaml").write_text("_target_: spy.Spy\nfailing_rank: null\n")
    return "--config-dir mine data=spy model=rf trainer.batch_size=32"
