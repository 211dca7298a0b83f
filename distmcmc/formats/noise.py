"""A local test of the index of dispersion: pixel-to-pixel variance relative to Poisson variance.

In a 2 x 2 block of independent Poisson pixels, (a - b - c + d)^2 has the mean a + b + c + d.
Gradients and edges along the axes cancel. The ratio of the two, each summed over a patch of 8 x 8
pixels, is that patch's dispersion. Image structure can only raise it, and only locally, so the
test uses quantiles over the patches and not their mean.
"""

from typing import NamedTuple

import numpy as np

PATCH_SIZE = 8
#: Splitting an image at multiples of this row count splits no patch, before or after binning.
ROW_MULTIPLE = 2 * PATCH_SIZE
MIN_PATCH_COUNT = 16
# Histograms have logarithmic bins, for dispersions from 2^-30 to 2^30.
BINS_PER_OCTAVE = 32
MAX_LOG2_DISPERSION = 30
BIN_COUNT = 2 * MAX_LOG2_DISPERSION * BINS_PER_OCTAVE


class Dispersion(NamedTuple):
    """Quantiles of the patches' dispersions. Poisson counts have about 0.6, 1, 1.5 and 0.6."""

    low: float  # 10%
    median: float
    high: float  # 90%
    binned_low: float  # 10%, after 2 x 2 binning.


def compute_dispersion_histograms(frames: np.ndarray) -> np.ndarray:
    """Count the patches of `frames`, of shape (..., y, x), by dispersion.

    The result has shape (2, BIN_COUNT): the histograms before and after 2 x 2 binning.
    """
    histograms = []
    with np.errstate(all="ignore"):
        for _ in range(2):
            row_count = frames.shape[-2] // PATCH_SIZE * PATCH_SIZE
            column_count = frames.shape[-1] // PATCH_SIZE * PATCH_SIZE
            patches = frames[..., :row_count, :column_count]
            diagonal = patches[..., 0::2, 0::2] + patches[..., 1::2, 1::2]
            antidiagonal = patches[..., 0::2, 1::2] + patches[..., 1::2, 0::2]
            frames = diagonal + antidiagonal
            variances = _sum_patches((diagonal - antidiagonal) ** 2)
            histograms.append(_compute_histogram(variances, _sum_patches(frames)))
    return np.array(histograms)


def _sum_patches(blocks: np.ndarray) -> np.ndarray:
    """Sum an array that has one value for each 2 x 2 block over each patch."""
    stride = PATCH_SIZE // 2
    row_sums = sum(blocks[..., i::stride, :] for i in range(1, stride)) + blocks[..., ::stride, :]
    sums = sum(row_sums[..., j::stride] for j in range(1, stride)) + row_sums[..., ::stride]
    return np.asarray(sums)


def _compute_histogram(variances: np.ndarray, totals: np.ndarray) -> np.ndarray:
    dispersions = variances / totals
    log_dispersions = np.log2(dispersions[(totals > 0) & np.isfinite(dispersions)])
    bins = np.rint((log_dispersions + MAX_LOG2_DISPERSION) * BINS_PER_OCTAVE)
    return np.bincount(np.clip(bins, 0, BIN_COUNT - 1).astype(np.intp), minlength=BIN_COUNT)


def compute_dispersion_quantiles(histograms: np.ndarray) -> Dispersion | None:
    """Return the quantiles of `histograms`; None if under `MIN_PATCH_COUNT` patches have counts."""
    histogram, binned_histogram = histograms
    if histogram.sum() < MIN_PATCH_COUNT:
        return None
    return Dispersion(
        low=_compute_quantile(histogram, 0.1),
        median=_compute_quantile(histogram, 0.5),
        high=_compute_quantile(histogram, 0.9),
        binned_low=_compute_quantile(binned_histogram, 0.1),
    )


def _compute_quantile(histogram: np.ndarray, probability: float) -> float:
    index = int(np.searchsorted(histogram.cumsum(), histogram.sum() * probability))
    return 2 ** (index / BINS_PER_OCTAVE - MAX_LOG2_DISPERSION) if index else 0.0


def get_noise_error(dispersion: Dispersion | None, max_value: float) -> str | None:
    """Return the reason why the noise is not Poisson noise, if no scene could explain it."""
    if dispersion is None:
        return None
    median = dispersion.median
    if 0 < median < 0.4:  # A noise-free test pattern has exactly 0.
        return f"its noise has {median:.2g} times the Poisson variance, as after smoothing"
    # Scaled noise has the same dispersion in all patches and at both scales, unlike the detail of
    # a bright scene. So do isolated bright points, but their dispersion is as high as `max_value`.
    is_uniformly_high = dispersion.low > 2.5 and dispersion.high < 5 * dispersion.low
    if (
        is_uniformly_high
        and 0.5 < dispersion.binned_low / dispersion.low < 2
        and max_value > 3 * median
    ):
        return f"its noise has {median:.3g} times the Poisson variance, as after scaling"
    return None


def get_noise_warning(dispersion: Dispersion | None, max_value: float) -> str | None:
    """Like `get_noise_error`, but also if a bright, detailed scene could explain the dispersion."""
    noise_error = get_noise_error(dispersion, max_value)
    if noise_error is None and dispersion is not None and dispersion.median > 2:
        return (
            f"neighbours differ by {dispersion.median:.3g} times the Poisson variance, "
            "as in a reconstruction or a very bright, detailed scene"
        )
    return noise_error
