"""A run's loss history, as TensorBoard events."""

from pathlib import Path

from flowrun.core.types import Metrics


class TensorBoardLogger:
    """Rewrites the events in `directory` once in each process, so that a resumed run repeats no step."""

    def __init__(self, directory: Path) -> None:
        from torch.utils.tensorboard import SummaryWriter  # slow to import

        for path in directory.glob("events.out.tfevents.*"):
            path.unlink()
        self.writer = SummaryWriter(directory)
        self.written_row_count = 0

    def write_history(self, history: list[Metrics]) -> None:
        for row in history[self.written_row_count :]:
            for name in row.keys() - {"step"}:
                self.writer.add_scalar(name, row[name], row["step"])
        self.writer.flush()
        self.written_row_count = len(history)
