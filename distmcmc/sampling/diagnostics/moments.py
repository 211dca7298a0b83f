"""The mean, variance, R-hat and ESS of every pixel, from the running moments of the chains."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np


class Moments(NamedTuple):
    """The moments of each chain over consecutive segments of its draws.

    Attributes
    ----------
    segment_boundaries
        The increasing draw counts that delimit the segments, from 0.
    mean, variance
        (chain, segment, *image). The variance is about the segment's own mean, with `ddof` 0.
    """

    segment_boundaries: Sequence[int]
    mean: np.ndarray
    variance: np.ndarray

    def pool_segments(self, boundaries: Sequence[int]) -> Moments:
        """Pool the segments between `boundaries`, which are a subset of `segment_boundaries`."""
        pooled_means = []
        pooled_variances = []
        for start, stop in pairwise(map(self.segment_boundaries.index, boundaries)):
            draw_counts = np.diff(self.segment_boundaries[start : stop + 1])
            means = self.mean[:, start:stop]
            pooled_mean = np.average(means, axis=1, weights=draw_counts)
            second_moments = self.variance[:, start:stop] + (means - pooled_mean[:, None]) ** 2
            pooled_means.append(pooled_mean)
            pooled_variances.append(np.average(second_moments, axis=1, weights=draw_counts))
        return Moments(boundaries, np.stack(pooled_means, 1), np.stack(pooled_variances, 1))

    def compute_mean_and_variance(self) -> tuple[np.ndarray, np.ndarray]:
        """Compute the mean and the variance of each pixel over all chains and draws."""
        chains = self.pool_segments([self.segment_boundaries[0], self.segment_boundaries[-1]])
        return chains.mean.mean((0, 1)), chains.variance.mean((0, 1)) + chains.mean.var((0, 1))


def compute_split_r_hat(batches: Moments) -> np.ndarray:
    """Compute the split R-hat of each pixel, with the chains split at the middle boundary."""
    boundaries = batches.segment_boundaries
    halves = batches.pool_segments(
        [boundaries[0], boundaries[len(boundaries) // 2], boundaries[-1]]
    )
    half_length = boundaries[-1] / 2
    within_variance = halves.variance.mean((0, 1)) * half_length / (half_length - 1)
    between_variance = halves.mean.var((0, 1), ddof=1)
    return np.asarray(np.sqrt((half_length - 1) / half_length + between_variance / within_variance))


def compute_batch_means_ess(batches: Moments) -> np.ndarray:
    """Compute the ESS of each pixel's mean by the method of batch means, over all chains."""
    chain_count, batch_count = batches.mean.shape[:2]
    mean, variance = batches.compute_mean_and_variance()
    squared_deviations = ((batches.mean - mean) ** 2).sum(axis=0)
    sum_of_squares = np.tensordot(np.diff(batches.segment_boundaries), squared_deviations, 1)
    # The reciprocal of a chi-squared variable with d degrees of freedom has the mean 1 / (d - 2).
    unbiased_degrees = max(chain_count * batch_count - 3, 1)
    sample_size = chain_count * batches.segment_boundaries[-1]
    return np.asarray(sample_size * variance * unbiased_degrees / sum_of_squares)
