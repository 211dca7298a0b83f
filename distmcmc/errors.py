"""The exceptions and warnings of the public API."""


class DistmcmcError(Exception):
    """Base class of the errors of distmcmc. The message states the cause and the remedy."""


class InputError(DistmcmcError, ValueError):
    """An input file, an array or the value of an option is invalid."""


class DamagedStoreError(DistmcmcError):
    """A file of a store is missing or fails its integrity check."""


class StoreChangedError(DistmcmcError):
    """The store of an open result was extended, overwritten or deleted."""


class RunInterrupt(KeyboardInterrupt):
    """A signal stopped a run that can be resumed.

    Parameters
    ----------
    signal_number
        The number of the signal.
    """

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal_number)
        self.signal_number = signal_number

    def __str__(self) -> str:
        return "Interrupted: continue the run with `distmcmc resume`."


class ResultWarning(UserWarning):
    """Base class of the warnings that a result failed a diagnostic."""


class ConvergenceWarning(ResultWarning):
    """The chains of a result have not converged, so its estimates may be wrong."""


class FitWarning(ResultWarning):
    """The residuals of a result are inconsistent with Poisson noise."""
