"""Linear estimates of a region's sum from the counts, from smooth and precise to sharp and noisy.

For a region with the indicator a, each filter w is an iterate of conjugate gradients on
min ‖a - Aᵀw‖². The filtered counts are an unbiased estimate of (Aᵀw)ᵀx, whatever the activity x.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.sparse.linalg import LinearOperator, cg

from distmcmc.model.arrays import divide_or_zero
from distmcmc.outlines.window import Window

FILTER_ITERATIONS = (1, 2, 4, 8, 16)
_SHELLS_PER_PIXEL = 4
_MAX_DISTANCE_PX = 7
#: The signed distance of each shell from the outline, in pixels. The first also has the interior.
SHELL_DISTANCES_PX = np.linspace(
    -_MAX_DISTANCE_PX, _MAX_DISTANCE_PX, 2 * _MAX_DISTANCE_PX * _SHELLS_PER_PIXEL + 1
)
_LEVEL_DISTANCE_PX = 2  # The level is the mean activity up to this distance from the region.
# No profile describes a point source. So well inside a region, the activity above this multiple of
# the level is taken from the map.
_SPIKE_LEVEL_FACTOR = 4
_MIN_SPIKE_DEPTH_PX = 2
_SPIKE_ITERATION_COUNT = 3
_FULL_WEIGHT_EXPOSURE = 0.5  # Of the median. Counts with less exposure get less weight.


class FrameData(NamedTuple):
    """One frame in a `Window`. The last two fields may be rough estimates."""

    counts: np.ndarray
    exposure: np.ndarray
    background: np.ndarray
    expected_counts: np.ndarray
    activity: np.ndarray  # Without NaN.


class Observation(NamedTuple):
    """The filtered counts of one frame, or of several with a leading axis on every field."""

    values: np.ndarray  # (filters,), without spikes, and with `level` beyond the last shell.
    spike_sum: np.ndarray  # ()
    covariance: np.ndarray  # (filters, filters)
    width_derivatives: np.ndarray  # (filters,), with respect to the log of the PSF's width.
    level: np.ndarray  # ()
    shell_sums: np.ndarray  # (filters + 1, shells), of each Aᵀw and then of a.


def compute_reliability(window: Window, exposure: np.ndarray) -> np.ndarray:
    """Return a weight from 0 to 1 for each count, so that a low exposure does not add noise."""
    exposure = exposure * window.is_used
    if not exposure.any():
        return np.zeros(exposure.shape)
    typical_exposure = np.median(exposure[exposure > 0])
    return np.asarray((exposure / (_FULL_WEIGHT_EXPOSURE * typical_exposure)).clip(max=1), float)


def _compute_shell_indices(mask: np.ndarray) -> np.ndarray:
    if mask.all() or not mask.any():
        return np.zeros(mask.size, np.uint8)
    distance = ndimage.distance_transform_edt(~mask) - ndimage.distance_transform_edt(mask)
    distance = (distance - np.sign(distance) / 2).clip(-_MAX_DISTANCE_PX, _MAX_DISTANCE_PX)
    return np.asarray(np.rint((distance.ravel() + _MAX_DISTANCE_PX) * _SHELLS_PER_PIXEL), np.uint8)


class RegionFilters:
    """The filters of the region `mask`, for the frames whose counts have one `reliability`.

    Attributes
    ----------
    weights
        (filters, data): the filters, for net counts divided by their exposure.
    responses
        (filters, pixels): Aᵀw.
    """

    def __init__(self, window: Window, mask: np.ndarray, reliability: np.ndarray) -> None:
        self.window = window
        self.mask = mask
        self.reliability = reliability
        row_weights = reliability * window.row_weights
        self._region_projection = window.project(mask).clip(0) * window.is_used
        self.weights = self._solve_filters(row_weights) * row_weights.ravel()
        self.responses = np.array(
            [window.backproject(row.reshape(reliability.shape)).ravel() for row in self.weights],
            np.float32,
        )
        shells = _compute_shell_indices(mask)
        shell_count = len(SHELL_DISTANCES_PX)
        self._shell_sums = np.array(
            [np.bincount(shells, row, shell_count) for row in (*self.responses, mask.ravel())]
        )
        self._is_near = SHELL_DISTANCES_PX[shells] < _LEVEL_DISTANCE_PX
        self._is_deep = SHELL_DISTANCES_PX[shells] < -_MIN_SPIKE_DEPTH_PX
        self._is_far = shells == shell_count - 1

    def _solve_filters(self, row_weights: np.ndarray) -> np.ndarray:
        filters = np.zeros((len(FILTER_ITERATIONS), row_weights.size))
        iteration = 0

        def apply_normal_operator(vector: np.ndarray) -> np.ndarray:
            response = self.window.backproject(row_weights * vector.reshape(row_weights.shape))
            return np.asarray(row_weights * self.window.project(response)).ravel()

        def record_iterate(vector: np.ndarray) -> None:
            nonlocal iteration
            iteration += 1
            filters[np.searchsorted(FILTER_ITERATIONS, iteration) :] = vector

        cg(
            LinearOperator((row_weights.size,) * 2, apply_normal_operator, dtype=float),
            (row_weights * self._region_projection).ravel(),
            maxiter=FILTER_ITERATIONS[-1],
            callback=record_iterate,
        )
        return filters

    def _find_spikes(self, activity: np.ndarray) -> np.ndarray:
        """Return the excess over a multiple of the level, estimated without that excess."""
        spikes = np.zeros(activity.shape)
        for _ in range(_SPIKE_ITERATION_COUNT):
            level = (activity - spikes)[self._is_near].mean()
            spikes = (activity - _SPIKE_LEVEL_FACTOR * level).clip(0) * self._is_deep
            if not spikes.any():
                break
        return spikes

    def compute_net_rates(self, frame: FrameData) -> np.ndarray:
        """Return the net counts over their exposure, or 0 where that is 0."""
        return divide_or_zero(frame.counts - frame.background, frame.exposure)

    def observe_frame(
        self, frame: FrameData, correlate_noise: Callable[[np.ndarray], np.ndarray] | None = None
    ) -> tuple[Observation, np.ndarray]:
        """Filter one frame. Also return (filters, data): their weights of unit white noise.

        `correlate_noise` is a symmetric filter of (filters, *data), from white to the scan's noise.
        """
        # The variance includes one more count from the region: none at all does not prove a 0.
        region_counts = frame.exposure * self._region_projection
        variance = frame.expected_counts + region_counts / (region_counts.sum() + 1e-300)
        noise_weights = self.weights * divide_or_zero(np.sqrt(variance), frame.exposure).ravel()
        if correlate_noise:
            noise_weights = correlate_noise(noise_weights.reshape(-1, *variance.shape))
            noise_weights = noise_weights.reshape(self.weights.shape)

        rates = self.compute_net_rates(frame)
        activity = frame.activity.ravel()
        level = activity[self._is_near].mean(dtype=float)
        spikes = self._find_spikes(activity)
        known_excess = (spikes + (activity - level) * self._is_far).astype(np.float32)
        filled_rates = rates
        if (self.reliability < 1).any():  # The derivative needs the neighbours of each used count.
            filled_rates = self.window.project(frame.activity)
            filled_rates += self.reliability * (rates - filled_rates)
        derivative = self.window.differentiate_by_log_width(filled_rates)
        observation = Observation(
            values=self.weights @ rates.ravel() - self.responses @ known_excess,
            spike_sum=np.asarray(spikes.sum()),
            covariance=noise_weights @ noise_weights.T,
            width_derivatives=self.weights @ derivative.ravel(),
            level=np.asarray(level),
            shell_sums=self._shell_sums,
        )
        return observation, noise_weights
