"""Calibrated draws of regional sums. docs/intervals.md gives the method and its coverage.

A third of the draws are the chains' draws, corrected by their filtered residuals. The others come
from `outlines.profiles`, whose prior expects an edge near the outline.
"""

import zlib
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np
import xarray as xr
from tqdm import tqdm
from tqdm.dask import TqdmCallback

from distmcmc.errors import InputError
from distmcmc.executors.resources import detect_local_node
from distmcmc.model.scan import get_spatial_dims
from distmcmc.outlines.filters import Observation, RegionFilters, compute_reliability
from distmcmc.outlines.profiles import ProfilePosterior
from distmcmc.outlines.window import Window
from distmcmc.pipeline.progress import get_refresh_interval_s
from distmcmc.regions.likelihood import FrameReader, ResultLikelihood
from distmcmc.regions.noise import NoiseSketch
from distmcmc.regions.partition import Regions
from distmcmc.regions.summaries import DRAW_DIMS
from distmcmc.regions.weighted_sums import WindowWeights, sum_weighted_draws
from distmcmc.storage.accessors import get_frame_dims, get_metadata, get_variable
from distmcmc.tiling.boxes import Box

_CORRECTION_FILTER = 1  # An index into `FILTER_ITERATIONS`.
_MAX_RELIABILITY_CHANGE = 0.05  # A frame that differs less reuses the previous frame's filters.
# An iterative reconstruction has not converged, so it is blurred beyond its PSF, and most where the
# activity is low. The excess width is half-normal, and its sd is scaled by (level / mean) ** 4.
_EXCESS_WIDTH_SD = 0.06
_MAX_EXCESS_WIDTH_FACTOR = 7
_BYTES_PER_WINDOW_PIXEL = 220
_MAX_MEMORY_FRACTION = 0.8
_BAR_FORMAT = "{desc:<8} {bar:24} {n}/{total}"


class CalibratedSums(NamedTuple):
    """Draws of each region's sum, as (chain, draw, region[, frame])."""

    calibrated: xr.DataArray
    posterior: xr.DataArray  # The plain sums of the chains' draws.
    measurement_variance: xr.DataArray  # (region[, frame]): the part due to noise and the PSF.


class _SharedDraws(NamedTuple):
    """What all regions have in common. Draws are flattened over the chains."""

    likelihood: ResultLikelihood
    reader: FrameReader
    regions: Regions
    seed: int
    noise: NoiseSketch
    width_errors: np.ndarray  # (draws,), in the log of the PSF's width.
    excess_widths: np.ndarray  # (draws,), likewise. They are 0 for Poisson counts.
    uses_profile: np.ndarray  # (draws,)


class _RegionTerms(NamedTuple):
    """The part of a region's draws that needs no draw of the chains."""

    sums: np.ndarray  # (frames, draws)
    needs_chain: np.ndarray  # (frames, draws): where the draw's unresolved sum is to be added.
    measurement_variance: np.ndarray  # (frames,)
    windows: list[WindowWeights]  # With the weights of the plain and of the unresolved sum.


def draw_calibrated_sums(
    result: xr.DataTree, regions: Regions, fwhm_sd: float, progress: bool
) -> CalibratedSums:
    """Draw one calibrated sum for each retained draw. `fwhm_sd` is relative to the FWHM."""
    images = get_variable(result, "images/activity").chunk()
    likelihood = ResultLikelihood(result)
    draw_shape = images.shape[:2]
    metadata = get_metadata(result)
    rng = np.random.default_rng(metadata.get_stream_seed())
    draw_count = int(np.prod(draw_shape))
    spatial_dims = get_spatial_dims(images)
    windows = [Window(likelihood.operator, box) for box in regions.list_boxes(len(spatial_dims))]
    # Systematic errors are keyed by the PSF and not by the scan, so that they cancel in a change.
    psf = windows[0].psf
    seed = zlib.crc32(psf.kernel.round(6).tobytes()) if psf else 0
    width_normals = np.random.default_rng(seed).standard_normal((draw_count, 2))
    shared = _SharedDraws(
        likelihood=likelihood,
        reader=likelihood.create_reader(windows),
        regions=regions,
        seed=seed,
        width_errors=fwhm_sd * width_normals[:, 0],
        excess_widths=metadata.is_approximate * _EXCESS_WIDTH_SD * abs(width_normals[:, 1]),
        noise=NoiseSketch(likelihood.operator.data_shape, draw_count, rng),
        uses_profile=np.arange(draw_count) % 3 > 0,
    )
    create_bar = partial(
        tqdm,
        disable=not progress,
        delay=0.5,
        leave=False,
        mininterval=get_refresh_interval_s(),
        bar_format=_BAR_FORMAT,
    )
    with ThreadPoolExecutor(_choose_thread_count(regions, windows)) as pool:
        pending_terms = pool.map(partial(_compute_terms, shared), range(len(windows)), windows)
        terms = list(create_bar(pending_terms, "regions", len(windows)))

    frames = images.data if get_frame_dims(images) else images.data[:, :, None]
    weights = [window for region_terms in terms for window in region_terms.windows]
    with TqdmCallback(desc="draws", tqdm_class=create_bar):
        weighted_sums = sum_weighted_draws(frames, weights, len(terms))
    weighted_sums = weighted_sums.reshape(len(terms), draw_count, likelihood.frame_count, -1)
    posterior_sums, unresolved_sums = weighted_sums.transpose(3, 1, 0, 2)
    sums = np.stack([term.sums.T for term in terms], 1)
    sums += unresolved_sums * np.stack([term.needs_chain.T for term in terms], 1)

    template = images.isel(dict.fromkeys(spatial_dims, 0), drop=True)
    template = template.expand_dims(region=list(regions.names), axis=2)

    def label_draws(values: np.ndarray) -> xr.DataArray:
        return xr.DataArray(values.reshape(template.shape), template.coords, template.dims)

    variances = np.array([term.measurement_variance for term in terms])
    return CalibratedSums(
        calibrated=label_draws(sums.clip(0)),
        posterior=label_draws(posterior_sums),
        measurement_variance=label_draws(np.broadcast_to(variances, sums.shape)).isel(
            dict.fromkeys(DRAW_DIMS, 0), drop=True
        ),
    )


def _choose_thread_count(regions: Regions, windows: list[Window]) -> int:
    """Return the number of windows that fit the cores and the memory at once."""
    node = detect_local_node()
    sizes = [max(window.image_box.size, window.data_box.size) for window in windows]
    required_bytes = _BYTES_PER_WINDOW_PIXEL * max(sizes)
    max_window_count = int(_MAX_MEMORY_FRACTION * node.memory_bytes / required_bytes)
    if not max_window_count:
        raise InputError(
            f"Region {regions.names[np.argmax(sizes)]!r} spans {max(sizes):,} pixels, which need "
            f"{required_bytes / 1e9:.1f} GB: split it, or use a machine with more memory."
        )
    return min(max_window_count, node.core_count)


def _compute_terms(shared: _SharedDraws, region_index: int, window: Window) -> _RegionTerms:
    window = Window(window.operator, window.bounds)  # Its cached arrays must not outlive the task.
    region_masks = shared.regions.get_masks(region_index, window.image_box)
    region_masks = np.broadcast_to(
        region_masks, (shared.likelihood.frame_count, *window.image_box.shape)
    )
    filters = None
    windows: list[WindowWeights] = []
    observations = []
    compressed_weights = []
    filtered_counts = []
    for index, frame in enumerate(shared.reader.read_frames(window)):
        mask = region_masks[index] & ~np.isnan(frame.activity)
        reliability = compute_reliability(window, frame.exposure)
        if filters is None or not _can_reuse(filters, mask, reliability):
            filters = RegionFilters(window, mask, reliability)
            windows.append(_create_window_weights(region_index, index, filters))
        windows[-1] = windows[-1]._replace(
            box=Box(windows[-1].box.start, (index + 1, *window.image_box.stop))
        )
        frame = frame._replace(activity=np.nan_to_num(frame.activity))
        observation, noise_weights = filters.observe_frame(frame, shared.likelihood.correlate_noise)
        observations.append(observation)
        compressed_weights.append(
            shared.noise.compress_weights(noise_weights, index, window.data_box)
        )
        filtered_counts.append(
            filters.weights[_CORRECTION_FILTER] @ filters.compute_net_rates(frame).ravel()
        )

    stacked = Observation._make(map(np.stack, zip(*observations, strict=True)))
    noise = shared.noise.filter_noise(np.stack(compressed_weights)).swapaxes(1, 2)
    width_errors = shared.width_errors + _compute_excess_factor(stacked) * shared.excess_widths
    width_terms = np.outer(stacked.width_derivatives[:, _CORRECTION_FILTER], width_errors)
    sums = np.array(filtered_counts)[:, None] - width_terms + noise[..., _CORRECTION_FILTER]
    noise_variance = stacked.covariance[:, _CORRECTION_FILTER, _CORRECTION_FILTER]

    # The stream depends only on the region itself, so other regions do not change its draws.
    rng = np.random.default_rng(
        [shared.seed, *window.bounds.start, zlib.crc32(np.packbits(region_masks[0]))]
    )
    profile_sums = ProfilePosterior(stacked).draw_sums(
        noise[:, shared.uses_profile], width_errors[shared.uses_profile], rng
    )
    has_data = noise_variance > 0
    sums[np.ix_(has_data, shared.uses_profile)] = profile_sums[has_data]
    needs_chain = ~np.outer(has_data, shared.uses_profile)
    return _RegionTerms(sums, needs_chain, noise_variance + (width_terms**2).mean(1), windows)


def _compute_excess_factor(observations: Observation) -> float:
    level_sum = observations.level @ observations.shell_sums[:, _CORRECTION_FILTER].sum(1)
    region_sum = (observations.values[:, _CORRECTION_FILTER] + observations.spike_sum).sum()
    level_ratio = level_sum / max(region_sum, 1e-30)
    return float(np.clip(level_ratio**4, 1, _MAX_EXCESS_WIDTH_FACTOR))


def _can_reuse(filters: RegionFilters, mask: np.ndarray, reliability: np.ndarray) -> bool:
    return (
        np.array_equal(filters.mask, mask)
        and np.array_equal(filters.reliability > 0, reliability > 0)
        and abs(filters.reliability - reliability).max() < _MAX_RELIABILITY_CHANGE
    )


def _create_window_weights(region_index: int, frame: int, filters: RegionFilters) -> WindowWeights:
    mask = filters.mask
    unresolved = mask - filters.responses[_CORRECTION_FILTER].reshape(mask.shape)
    start, stop = filters.window.image_box
    box = Box((frame, *start), (frame + 1, *stop))
    return WindowWeights(region_index, box, np.stack([mask, unresolved], -1, dtype=np.float32))
