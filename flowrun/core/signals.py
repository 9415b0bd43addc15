"""Deferral of termination signals to the end of a training step.

Signal handlers are process-wide, so they are installed only inside `enable_signal_handling`, which the
command line enters and the Python API does not.
"""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from enum import IntEnum

from flowrun.core import distributed

REQUEUE_SIGNAL = getattr(signal, "SIGUSR2", None)  # submitit's warning of a time limit or a preemption

is_enabled = ContextVar("is_signal_handling_enabled", default=False)


class SignalAction(IntEnum):
    """What the training loop does after the current step. The highest value among the ranks applies."""

    NONE = 0
    CHECKPOINT = 1
    STOP = 2
    REQUEUE = 3


class SignalMonitor:
    """Collects signals for the training loop. `can_requeue` is true in a job that submitit launched."""

    def __init__(self, can_requeue: bool) -> None:
        self.can_requeue = can_requeue
        self.action = SignalAction.NONE
        self.interrupt_count = 0

    def handle_signal(self, number: int, frame: object) -> None:
        if number == signal.SIGINT:
            self.interrupt_count += 1
            if self.interrupt_count > 1 and distributed.get_world_size() == 1:
                raise KeyboardInterrupt
        if number == REQUEUE_SIGNAL:
            action = SignalAction.REQUEUE
        elif number == signal.SIGTERM and self.can_requeue:
            # With a grace time, Slurm sends SIGTERM first. Exiting now would prevent the requeue.
            action = SignalAction.CHECKPOINT
        else:
            action = SignalAction.STOP
        self.action = max(self.action, action)

    def poll_action(self) -> SignalAction:
        """Return the pending action of all ranks."""
        action = max(distributed.all_gather(self.action))
        if self.action == action == SignalAction.CHECKPOINT:
            self.action = SignalAction.NONE
        return action


@contextmanager
def enable_signal_handling() -> Iterator[None]:
    """Let `defer_signals` install handlers inside the block, if this is the main thread."""
    token = is_enabled.set(threading.current_thread() is threading.main_thread())
    try:
        yield
    finally:
        is_enabled.reset(token)


@contextmanager
def defer_signals() -> Iterator[SignalMonitor]:
    """Record signals inside the block, and act on a stop or a requeue when it ends."""
    can_requeue = REQUEUE_SIGNAL is not None and callable(signal.getsignal(REQUEUE_SIGNAL))
    monitor = SignalMonitor(can_requeue)
    numbers = [signal.SIGINT, signal.SIGTERM] if is_enabled.get() else []
    if numbers and can_requeue and REQUEUE_SIGNAL is not None:
        numbers.append(REQUEUE_SIGNAL)
    previous_handlers = {number: signal.signal(number, monitor.handle_signal) for number in numbers}
    try:
        yield monitor
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
    action = monitor.poll_action()
    if action == SignalAction.REQUEUE and REQUEUE_SIGNAL is not None:
        signal.raise_signal(REQUEUE_SIGNAL)  # submitit's handler requeues the job and exits
        distributed.barrier()  # the other ranks must not end the job before that
    if action >= SignalAction.STOP:
        raise KeyboardInterrupt
