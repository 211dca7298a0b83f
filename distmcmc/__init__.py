"""Bayesian deblurring and denoising of photon-count scans.

The public names are listed in `__init__.pyi`. Each is imported on first use, so that
`import distmcmc` and `distmcmc --help` are fast.
"""

import logging
import sys

import lazy_loader

from distmcmc import errors  # noqa: F401  # `distmcmc.errors` needs no import of its own.

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


class _StderrHandler(logging.Handler):
    """Print each record to the current `sys.stderr`, which notebooks and callers may replace."""

    def emit(self, record: logging.LogRecord) -> None:
        """Print the bare message."""
        print(self.format(record), file=sys.stderr)


# Status messages appear without any logging configuration. To silence or redirect them, change this
# logger's level or handlers.
_logger = logging.getLogger(__name__)
_logger.addHandler(_StderrHandler())
_logger.propagate = False  # A root handler would print each message a second time.
if _logger.level == logging.NOTSET:
    _logger.setLevel(logging.INFO)
