"""Warm-up: the tuning of step sizes, and rounds that double until the traces are stationary."""

import numpy as np
from numpy.typing import NDArray

from distmcmc.sampling.state import TRACE_NAMES

FIRST_ROUND_SWEEPS = 300
MAX_WARMUP_SWEEPS = 4800

_MONITORED_COLUMNS = [TRACE_NAMES.index(name) for name in ("tau_l", "tau_g", "rho", "total", "lp")]
_MAX_DRIFT_SDS = 1.5  # A transient of this size decays within the first few draws.


def choose_tuning_round(traces: NDArray[np.float64], current_round: range) -> range:
    """Return `current_round`, which has just ended, if warm-up is complete, and otherwise the next.

    Warm-up is complete if the means of the round's last two fifths differ by at most 1.5 standard
    deviations. `traces` is (sweeps, chains, len(TRACE_NAMES)).
    """
    window_length = len(current_round) // 5
    previous_window = traces[-2 * window_length : -window_length, :, _MONITORED_COLUMNS]
    last_window = traces[-window_length:, :, _MONITORED_COLUMNS]
    drift = np.abs(last_window.mean((0, 1)) - previous_window.mean((0, 1)))
    tolerance = _MAX_DRIFT_SDS * last_window.std((0, 1)) + 1e-9 * np.abs(last_window).max((0, 1))
    if (drift <= tolerance).all() or current_round.stop >= MAX_WARMUP_SWEEPS:
        return current_round
    return range(current_round.stop, 2 * current_round.stop)


def tune_step_sizes(
    step_sizes: NDArray[np.floating],
    acceptance_probability: NDArray[np.float64],
    target_acceptance: float,
    progress: float,
) -> None:
    """Apply a Robbins-Monro update to `step_sizes` in place, keeping their signs.

    The gain decreases as `progress`, the completed fraction of the round, goes from 0 to 1.
    """
    decay = (1 - progress) * (1 - progress)
    step_sizes *= 1 + (0.02 + 0.5 * decay * decay) * (acceptance_probability - target_acceptance)
    step_sizes[...] = np.copysign(np.abs(step_sizes).clip(1e-6, 1.0), step_sizes)
