"""Scatter estimation by the triple-energy-window (TEW) method."""

from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy.ndimage import gaussian_filter

from distmcmc.errors import InputError
from distmcmc.formats.axes import Selection, parse_selection, select_frames
from distmcmc.formats.sources import load_scan
from distmcmc.model.psf import FWHM_PER_SIGMA
from distmcmc.model.scan import get_spacing_mm
from distmcmc.parsing.values import validate_number


class _EnergyRange(NamedTuple):
    lower_kev: float
    upper_kev: float

    @property
    def width_kev(self) -> float:
        return self.upper_kev - self.lower_kev


def scatter_background(
    source: object, *, select: Selection, axes: str | None = None, smoothing_mm: float = 20.0
) -> xr.DataArray:
    """Estimate the scatter counts in the photopeak window from the adjacent energy windows.

    This is the triple-energy-window estimate
    ``(lower / lower_width + upper / upper_width) * photopeak_width / 2``, where `lower` and `upper`
    are the counts in the windows just below and above the photopeak. If only one of them exists,
    the other contributes 0.

    Parameters
    ----------
    source : path or xarray.DataArray
        A scan with a window axis and energy limits, such as a DICOM NM file.
    select : str or mapping
        The index of the photopeak window and of any other axis to drop, as in
        "window=0,detector=1".
    axes : str, optional
        The axes of a file that does not name them, as in `distmcmc.read`.
    smoothing_mm : float
        The FWHM in mm of the Gaussian that smooths each frame. The model treats the background
        as known, so its noise must be small.

    Returns
    -------
    xarray.DataArray
        The expected scatter counts in each pixel, as float32, with the axes and coordinates of
        ``distmcmc.read(source, select=select)``.

    Raises
    ------
    InputError
        If no window is adjacent to the photopeak, or the energy limits or pixel size are unknown.
    """
    smoothing_mm = validate_number(smoothing_mm, "smoothing_mm")
    indices = parse_selection(select)
    peak_index = indices.pop("window", None)
    scan = load_scan(source, axes=axes, select=indices)
    windows_kev = scan.attrs.get("energy_windows_kev", [])
    if "window" not in scan.dims or len(windows_kev) != scan.sizes["window"]:
        raise InputError(
            "The file has no scatter windows with energy limits: "
            "specify the background as a number or an image."
        )
    if peak_index is None:
        raise InputError(
            f"The windows are {windows_kev} keV: select the photopeak with --select window=N."
        )
    photopeak = select_frames(scan, {"window": peak_index})
    weights = _compute_window_weights(windows_kev, peak_index)
    scatter = sum(weight * scan.isel(window=index).values for index, weight in weights.items())
    values = _smooth_scatter(np.asarray(scatter), photopeak, smoothing_mm)
    return xr.DataArray(values, dims=photopeak.dims, coords=photopeak.coords, name="background")


def _compute_window_weights(
    windows_kev: list[list[list[float]]], peak_index: int
) -> dict[int, float]:
    """Return the weights of the nearest windows below and above the photopeak, by index.

    A window qualifies if it has one range, whose gap to the photopeak is under half its width.
    """
    ranges = {
        index: _EnergyRange(*window[0])
        for index, window in enumerate(windows_kev)
        if len(window) == 1 and _EnergyRange(*window[0]).width_kev > 0
    }
    weights = {}
    if peak := ranges.get(peak_index):
        gaps_below = {
            index: abs(window.upper_kev - peak.lower_kev)
            for index, window in ranges.items()
            if window.lower_kev < peak.lower_kev
        }
        gaps_above = {
            index: abs(window.lower_kev - peak.upper_kev)
            for index, window in ranges.items()
            if window.upper_kev > peak.upper_kev
        }
        for gaps in gaps_below, gaps_above:
            if gaps and min(gaps.values()) < peak.width_kev / 2:
                nearest_index = min(gaps, key=gaps.__getitem__)
                weights[nearest_index] = peak.width_kev / 2 / ranges[nearest_index].width_kev
    if not weights:
        raise InputError(
            f"Of the windows {windows_kev} keV, none adjoins a single range in window "
            f"{peak_index}: select the photopeak, or specify the background as an image."
        )
    return weights


def _smooth_scatter(scatter: np.ndarray, photopeak: xr.DataArray, fwhm_mm: float) -> np.ndarray:
    """Smooth within the bounding box of the counts, so that none leave the field of view."""
    steps_mm = [get_spacing_mm(photopeak)[dim] for dim in ("y", "x")]
    sigmas_px = [fwhm_mm / FWHM_PER_SIGMA / step for step in steps_mm if step]
    if len(sigmas_px) < 2:
        raise InputError("Scatter is smoothed in mm, but the file states no pixel size: set one.")
    has_counts = (scatter + photopeak.values).reshape(-1, *scatter.shape[-2:]).any(axis=0)
    smoothed_scatter = np.zeros(scatter.shape, np.float32)
    if has_counts.any():
        rows, columns = (slice(index.min(), index.max() + 1) for index in np.nonzero(has_counts))
        smoothed_scatter[..., rows, columns] = gaussian_filter(
            scatter[..., rows, columns], sigmas_px, mode="reflect", axes=(-2, -1)
        )
    return smoothed_scatter
