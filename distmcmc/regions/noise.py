"""Draws of a scan's noise, filtered for any region, so that regions that share counts share it."""

import numpy as np

from distmcmc.tiling.boxes import Box, Shape

_BUCKET_COUNT = 4096  # A variance has a relative error of sqrt(2 / _BUCKET_COUNT).


def _hash_indices(indices: np.ndarray) -> np.ndarray:
    """Apply the finalizer of SplitMix64."""
    words = indices.astype(np.uint64)
    words = (words ^ (words >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ (words >> 27)) * np.uint64(0x94D049BB133111EB)
    return np.asarray(words ^ (words >> 31))


class NoiseSketch:
    """White noise on the data grid in every draw, as a count sketch.

    Each datum is hashed to a sign and to one of a fixed number of normal variates. So the cost of
    filtering the noise is the sum, and not the product, of those for the data and for the draws.
    """

    def __init__(self, data_shape: Shape, draw_count: int, rng: np.random.Generator) -> None:
        self._data_shape = data_shape
        self._normals = rng.standard_normal((_BUCKET_COUNT, draw_count), np.float32)

    def compress_weights(self, weights: np.ndarray, frame: int, box: Box) -> np.ndarray:
        """Reduce `weights`, (filters, data in `box`), to (filters, buckets)."""
        indices = np.ravel_multi_index(np.ogrid[box.slices], self._data_shape).ravel()
        hashes = _hash_indices(indices + frame * np.prod(self._data_shape) + 1)
        buckets = (hashes % (2 * _BUCKET_COUNT)).astype(np.intp)
        sums = np.array([np.bincount(buckets, row, 2 * _BUCKET_COUNT) for row in weights])
        return np.asarray(sums[:, :_BUCKET_COUNT] - sums[:, _BUCKET_COUNT:], np.float32)

    def filter_noise(self, compressed_weights: np.ndarray) -> np.ndarray:
        """Return (..., draws): the noise under the result of `compress_weights`."""
        rows = compressed_weights.reshape(-1, _BUCKET_COUNT) @ self._normals
        return np.asarray(rows.reshape(*compressed_weights.shape[:-1], -1))
