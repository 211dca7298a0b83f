"""Handling of SIGINT, SIGTERM and SIGUSR1 (Slurm's warning before the time limit).

Each raises `RunInterrupt`. During sampling that is deferred until a checkpoint is written.
"""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from distmcmc.errors import RunInterrupt

_SIGNAL_NAMES = ("SIGINT", "SIGTERM", "SIGUSR1")  # Windows has no SIGUSR1.


class SignalHandler:
    """Records the first termination signal, and raises `RunInterrupt` unless that is deferred.

    Attributes
    ----------
    signal_number
        The first signal that was received, or None.
    """

    def __init__(self) -> None:
        self.signal_number: int | None = None
        self._is_deferring = False

    def handle_signal(self, signal_number: int, frame: FrameType | None) -> None:
        """Record a signal. Schedulers may send several, so only a second SIGINT forces a stop."""
        if self.signal_number is None:
            self.signal_number = signal_number
            if not self._is_deferring:
                self.raise_if_interrupted()
        elif signal_number == self.signal_number == signal.SIGINT:
            self.raise_if_interrupted()

    def raise_if_interrupted(self) -> None:
        """Raise `RunInterrupt` if a signal was received."""
        if self.signal_number is not None:
            raise RunInterrupt(self.signal_number)

    @contextmanager
    def defer_interrupt(self) -> Iterator[None]:
        """Postpone `RunInterrupt` until the end of the block."""
        self._is_deferring = True
        try:
            yield
        finally:
            self._is_deferring = False
        self.raise_if_interrupted()


@contextmanager
def install_signal_handler() -> Iterator[SignalHandler]:
    """Handle the termination signals within the block. Only the main thread receives signals."""
    handler = SignalHandler()
    previous_handlers = {}
    if threading.current_thread() is threading.main_thread():
        for name in _SIGNAL_NAMES:
            if number := getattr(signal, name, None):
                previous_handlers[number] = signal.signal(number, handler.handle_signal)
    try:
        yield handler
    finally:
        for number, previous_handler in previous_handlers.items():
            signal.signal(number, previous_handler or signal.SIG_DFL)
