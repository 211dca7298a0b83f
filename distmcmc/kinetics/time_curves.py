"""Piecewise linear curves, and their means, integrals and convolutions over frames."""

from typing import NamedTuple

import numpy as np

_GRID_POINT_COUNT = 1024  # Added to the knots, so that a curve is nearly constant on each segment.
_MIN_DURATION_S = 1e-3  # An instantaneous sample is a frame of this duration.


class FrameIntervals(NamedTuple):
    """The start and the end of each frame, in s from the injection."""

    starts_s: np.ndarray
    ends_s: np.ndarray

    @classmethod
    def from_durations(cls, starts_s: np.ndarray, durations_s: np.ndarray) -> FrameIntervals:
        """Create frames of positive duration."""
        return cls(starts_s, starts_s + np.maximum(durations_s, _MIN_DURATION_S))

    @property
    def durations_s(self) -> np.ndarray:
        """The duration of each frame."""
        return np.asarray(self.ends_s - self.starts_s)

    @property
    def midpoints_s(self) -> np.ndarray:
        """The mid-time of each frame."""
        return np.asarray((self.starts_s + self.ends_s) / 2)


class _Segments(NamedTuple):
    durations_s: np.ndarray  # (segments,)
    values: np.ndarray  # (..., segments): the curve's mean on each.
    start_indices: np.ndarray  # (frames,): the first segment of each frame.
    stop_indices: np.ndarray

    def average_frames(self, values: np.ndarray) -> np.ndarray:
        def sum_frames(terms: np.ndarray) -> np.ndarray:
            sums = np.cumulative_sum(terms, axis=-1, include_initial=True)
            return np.asarray(sums[..., self.stop_indices] - sums[..., self.start_indices])

        return np.asarray(sum_frames(values * self.durations_s) / sum_frames(self.durations_s))


class TimeCurve(NamedTuple):
    """Curves that are linear between their knots, 0 before the first, and constant after the last.

    `values` has the shape (..., knots). Two knots at one time make a step.
    """

    times_s: np.ndarray
    values: np.ndarray

    @classmethod
    def from_frames(cls, frames: FrameIntervals, values: np.ndarray) -> TimeCurve:
        """Create curves that have `values` within each frame, and rise from 0 at time 0."""
        times_s = np.r_[min(frames.starts_s[0], 0), np.transpose(frames).ravel()]
        steps = np.insert(np.repeat(values, 2, axis=-1), 0, 0, axis=-1)
        return cls(np.maximum.accumulate(times_s), steps)

    def _split_into_segments(self, frames: FrameIntervals) -> _Segments:
        end_s = frames.ends_s.max()
        grid_s = np.linspace(self.times_s[0], end_s, _GRID_POINT_COUNT)
        edges_s = np.unique(np.r_[grid_s, self.times_s[self.times_s < end_s], *frames])
        midpoints_s = (edges_s[:-1] + edges_s[1:]) / 2
        positions = np.interp(midpoints_s, self.times_s, np.arange(len(self.times_s)))
        lower = self.values[..., np.floor(positions).astype(int)]
        upper = self.values[..., np.ceil(positions).astype(int)]
        values = (lower + positions % 1 * (upper - lower)) * (midpoints_s > self.times_s[0])
        return _Segments(np.diff(edges_s), values, *np.searchsorted(edges_s, frames))

    def compute_means_and_integrals(self, frames: FrameIntervals) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean over each frame of the curves, and of their integrals in minutes."""
        segments = self._split_into_segments(frames)
        areas = segments.values * segments.durations_s / 60
        integrals = areas.cumsum(-1) - areas / 2
        return segments.average_frames(segments.values), segments.average_frames(integrals)

    def convolve_exponentials(self, frames: FrameIntervals, rates: np.ndarray) -> np.ndarray:
        """Return (..., rates, frames): the means of the convolutions with exp(-rate · minutes)."""
        segments = self._split_into_segments(frames)
        decays = np.exp(-np.outer(segments.durations_s / 60, rates))
        gains = (1 - decays) / rates
        state = np.zeros((*segments.values.shape[:-1], len(rates)))
        frame_edges = {*segments.start_indices.tolist(), *segments.stop_indices.tolist()}
        state_by_edge = {0: state}
        for index, values in enumerate(np.moveaxis(segments.values, -1, 0)):
            state = state * decays[index] + values[..., None] * gains[index]
            if index + 1 in frame_edges:
                state_by_edge[index + 1] = state
        edge_pairs = zip(segments.start_indices, segments.stop_indices, strict=True)
        changes = np.stack([state_by_edge[b] - state_by_edge[a] for a, b in edge_pairs], -1)
        # The convolution C solves dC/dt = curve - rate C, which gives its mean.
        means = segments.average_frames(segments.values)[..., None, :]
        return np.asarray((means - changes / (frames.durations_s / 60)) / rates[:, None])
