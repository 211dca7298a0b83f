"""Estimation of the FWHM of a Gaussian PSF from an image of point or line sources."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import xarray as xr

from distmcmc.calibration.inputs import ensure_scan
from distmcmc.calibration.source_detection import detect_sources
from distmcmc.calibration.source_models import SourceFit
from distmcmc.config.data import ImageSource
from distmcmc.errors import InputError
from distmcmc.formats.read_errors import wrap_read_errors
from distmcmc.model.psf import FWHM_PER_SIGMA
from distmcmc.model.scan import LEADING_DIMS, describe_grid, get_spacing_mm, get_spatial_dims
from distmcmc.parsing.values import validate_number

MAX_PIXELS = 2**25
BASELINE_QUANTILE = 0.1  # Subtracted, so that a camera offset does not reduce a source's contrast.
MAX_RELATIVE_DEVIATION = 0.15  # From the median width, beyond 3 standard errors.
MIN_RELIABLE_FWHM_PX = 1.5
_FWHM_SD_RANGE = (0.01, 0.25)  # No real PSF is Gaussian to better than the lower bound.


@dataclass(frozen=True)
class PsfFit:
    """The result of `fit_psf`.

    Attributes
    ----------
    kind
        The type of the sources: "point" or "line".
    fwhm
        The FWHM in `unit`, without the width of the pixels, as `--fwhm` expects. The keys are the
        axis names for points, and "across" for lines.
    standard_error
        The standard error of each FWHM, in `unit`.
    unit
        "mm", or "px" if the scan has no pixel size.
    sources
        The number of points or line segments that were averaged.
    option
        The value for `--fwhm`, such as "7.500mm".
    fwhm_sd
        The value for `--fwhm-sd`, such as "3.2%": the largest relative standard error and the
        variation among the sources, in quadrature, and at least 1%.
    notes
        Warnings about the reliability of the fit.
    """

    kind: str
    fwhm: dict[str, float]
    standard_error: dict[str, float]
    unit: str
    sources: int
    option: str
    fwhm_sd: str
    notes: tuple[str, ...]


class _SigmaEstimate(NamedTuple):
    sigma: np.ndarray
    standard_error: np.ndarray
    excess_sd: np.ndarray  # Among the sources, beyond their standard errors.


def fit_psf(scan: ImageSource, *, source_width: float = 0.0) -> PsfFit:
    """Fit the FWHM of a Gaussian PSF to point sources (2D or 3D) or line sources (2D).

    Parameters
    ----------
    scan
        A path, an array, or a result of `distmcmc.read`. Frames in time are summed.
    source_width
        The diameter of the source, in mm, or in pixels if the scan has no pixel size. Its variance
        is subtracted from that of the fit.

    Returns
    -------
    PsfFit
        The FWHM, its standard error, and the value for `--fwhm`.

    Raises
    ------
    InputError
        If fewer than half of the peaks are point or line sources of the same width.
    """
    scan = ensure_scan(scan)
    source_width = validate_number(source_width, "--source-width")
    dims = [dim for dim in get_spatial_dims(scan) if scan.sizes[dim] > 1]
    image = _load_summed_image(scan, dims)
    image -= np.quantile(image, BASELINE_QUANTILE)
    spacing_mm = [get_spacing_mm(scan)[dim] for dim in dims]
    unit = "mm" if all(spacing_mm) else "px"
    spacing = np.array(spacing_mm, float) if unit == "mm" else np.ones(len(dims))

    sources = _select_consistent_sources(detect_sources(image, spacing / spacing.min()))
    estimate = _average_sigmas(sources)
    measured_sigma = estimate.sigma * spacing.min()
    measured_error = estimate.standard_error * spacing.min()
    psf_sigma = _subtract_source_variance(measured_sigma, source_width, len(dims))
    fwhm = FWHM_PER_SIGMA * psf_sigma
    fwhm_error = FWHM_PER_SIGMA * measured_error * measured_sigma / psf_sigma

    kind = sources[0].kind
    axis_names = dims if kind == "point" else ["across"]
    fwhm_by_axis = dict(zip(axis_names, fwhm.tolist(), strict=True))
    option_widths = fwhm.tolist()
    if kind == "point":
        option_widths = [fwhm_by_axis.get(dim, 0) for dim in get_spatial_dims(scan)]
    relative_sd = np.hypot(measured_error, estimate.excess_sd * spacing.min())
    relative_sd *= measured_sigma / psf_sigma**2
    notes = []
    if (fwhm / spacing).min() < MIN_RELIABLE_FWHM_PX:
        notes.append(
            f"The FWHM is under {MIN_RELIABLE_FWHM_PX} px, so it is uncertain: use finer pixels."
        )
    return PsfFit(
        kind=kind,
        fwhm=fwhm_by_axis,
        standard_error=dict(zip(axis_names, fwhm_error.tolist(), strict=True)),
        unit=unit,
        sources=len(sources),
        option=",".join(f"{width:#.4g}" for width in option_widths) + unit,
        fwhm_sd=f"{np.clip(relative_sd.max(), *_FWHM_SD_RANGE):.1%}",
        notes=tuple(notes),
    )


def _load_summed_image(scan: xr.DataArray, dims: list[str]) -> np.ndarray:
    """Validate `scan`, and sum it over all axes but `dims`."""
    for dim in LEADING_DIMS:
        if scan.sizes.get(dim, 1) > 1:
            raise InputError(
                f"The scan has {scan.sizes[dim]} indices along {dim}: choose one with "
                f"--select {dim}=0."
            )
    if len(dims) < 2 or np.prod([scan.sizes[dim] for dim in dims]) > MAX_PIXELS:
        raise InputError(
            f"The scan ({describe_grid(scan)}) cannot be searched for sources: "
            f"use a 2D or 3D image of up to {MAX_PIXELS:,} pixels."
        )
    summed_dims = [dim for dim in scan.dims if dim not in dims]
    with wrap_read_errors("the scan's pixels"):
        total = scan.sum(summed_dims, dtype=float, skipna=False)
        image = np.array(total.transpose(*dims).values, float)
    if invalid_count := np.count_nonzero(~np.isfinite(image)):
        raise InputError(
            f"The scan is NaN or infinite in {invalid_count:,} of its pixels: set them to 0."
        )
    return image


def _select_consistent_sources(candidates: list[SourceFit | None]) -> list[SourceFit]:
    """Select the fits of the more frequent kind whose width is near the median."""
    lines = [source for source in candidates if source and source.kind == "line"]
    points = [source for source in candidates if source and source.kind == "point"]
    sources = max(lines, points, key=len)
    if sources:
        median_sigma = np.median([source.sigma for source in sources], axis=0)
        tolerance = MAX_RELATIVE_DEVIATION * median_sigma
        sources = [
            source
            for source in sources
            if (abs(source.sigma - median_sigma) < tolerance + 3 * source.standard_error).all()
        ]
    if not sources or 2 * len(sources) < len(candidates):
        raise InputError(
            f"Only {len(sources)} of the scan's {len(candidates)} peaks are distinct point or line "
            "sources of one width: use an image of such sources alone (lines in 2D only), or crop "
            "it around one."
        )
    return sources


def _average_sigmas(sources: list[SourceFit]) -> _SigmaEstimate:
    """Average the sigmas. The error is the larger of the propagated and the empirical one."""
    estimates = np.array([(source.sigma, source.standard_error) for source in sources])
    sigmas = estimates[:, 0]
    errors = estimates[:, 1]
    # The weights are the fluxes: inverse variances would favour sigmas that were underestimated.
    weights = np.array([source.amplitude * source.sigma.prod() for source in sources])
    weights /= weights.sum()
    mean_sigma = weights @ sigmas
    sum_of_squares = weights**2 @ (sigmas - mean_sigma) ** 2
    empirical_variance = sum_of_squares * len(sources) / max(len(sources) - 1, 1)
    propagated_variance = weights**2 @ errors**2
    excess_variance = weights @ ((sigmas - mean_sigma) ** 2 - errors**2)
    return _SigmaEstimate(
        sigma=mean_sigma,
        standard_error=np.sqrt(np.maximum(propagated_variance, empirical_variance)),
        excess_sd=np.sqrt(excess_variance.clip(0)),
    )


def _subtract_source_variance(sigma: np.ndarray, diameter: float, axis_count: int) -> np.ndarray:
    """Subtract the variance of a uniform cylinder or disc in 2D, or of a ball in 3D."""
    if not 0 <= diameter < FWHM_PER_SIGMA * sigma.min():
        raise InputError(
            f"The source width {diameter:g} is not between 0 and the measured FWHM of "
            f"{FWHM_PER_SIGMA * sigma.min():.3g}: check its unit, or use a thinner source."
        )
    return np.asarray(np.sqrt(sigma**2 - diameter**2 / (4 * (axis_count + 2))))
