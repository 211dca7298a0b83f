"""Progress reporting: a text progress bar for terminals, notebooks and logs, or a callback."""

import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager

from tqdm import tqdm

from distmcmc.config import Progress, ProgressCallback

_INTERACTIVE_REFRESH_INTERVAL_S = 0.2
_LOG_REFRESH_INTERVAL_S = 60
_BAR_FORMAT = "{desc:<8} {bar:24} {n}/{total_fmt} sweeps, {elapsed} elapsed, {remaining} left"


class _ProgressBar:
    """A placeholder bar while the workers start, and a bar of sweeps from the first event on.

    The second bar starts at that event's sweep count, so that neither the start-up time nor the
    sweeps of a restored checkpoint enter the estimated rate.
    """

    def __init__(self) -> None:
        self._bar = _create_bar("starting")

    def show_progress(self, event: Progress) -> None:
        """Update the bar to `event`."""
        if self._bar.total is None:
            self._bar.leave = False
            self._bar.close()
            self._bar = _create_bar(event.stage, event.sweeps, event.expected_sweeps)
        self._bar.total = event.expected_sweeps
        self._bar.set_description_str(event.stage, refresh=False)
        self._bar.update(event.sweeps - self._bar.n)

    def close(self) -> None:
        """Print the final state of the bar."""
        self._bar.close()


def get_refresh_interval_s() -> float:
    """Return the time between two updates of a bar, which is long if it is written to a log."""
    is_interactive = sys.stderr.isatty() or "ipykernel" in sys.modules
    return _INTERACTIVE_REFRESH_INTERVAL_S if is_interactive else _LOG_REFRESH_INTERVAL_S


def _create_bar(stage: str, sweep_count: int = 0, expected_sweep_count: int | None = None) -> tqdm:
    return tqdm(
        desc=stage,
        initial=sweep_count,
        total=expected_sweep_count,
        mininterval=get_refresh_interval_s(),
        maxinterval=2 * _LOG_REFRESH_INTERVAL_S,
        miniters=1,
        bar_format=_BAR_FORMAT,
    )


@contextmanager
def open_progress_callback(progress: bool | ProgressCallback) -> Iterator[ProgressCallback]:
    """Yield `progress` if it is callable, else a callback that shows a bar if it is True."""
    if callable(progress):
        yield progress
    elif progress:
        with closing(_ProgressBar()) as bar:
            yield bar.show_progress
    else:
        yield lambda event: None
