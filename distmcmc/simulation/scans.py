"""`simulate`: blurred Poisson counts of a phantom."""

import math
from collections.abc import Sequence

import numpy as np
import xarray as xr

from distmcmc.config import SamplerConfig
from distmcmc.errors import InputError
from distmcmc.model.width import MAX_SIGMA_PX
from distmcmc.parsing.values import convert_to_builtin, parse_positive_integers
from distmcmc.simulation.phantoms import PHANTOMS, ScanDefaults
from distmcmc.simulation.raster import blur_activity, create_coordinates, format_fwhm
from distmcmc.simulation.renogram import RENOGRAM_DEFAULTS, renogram

MIN_PEAK = 1e-6

#: With Poisson noise, a higher peak could exceed the maximum count that `sample` accepts.
MAX_PEAK = 1e7

#: A scan is simulated in memory, at about 50 bytes per pixel.
MAX_PIXEL_COUNT = 2**30


def simulate(
    name: str,
    *,
    shape: str | Sequence[int] | None = None,
    peak: float | None = None,
    sigma: float | None = None,
    seed: int = 0,
) -> xr.Dataset:
    """Simulate a scan: blur a phantom with a Gaussian PSF, and draw Poisson counts.

    The counts are ``Poisson(K truth / K 1)``, where K is the convolution with the PSF. This is the
    forward model of `sample`. The renogram's rates are also multiplied by the frame durations.

    Parameters
    ----------
    name
        A key of `PHANTOMS` ("sharp", "smooth", "mouse", "spheres" or "organs"), or "renogram".
        Each has its own defaults for `shape`, `peak` and `sigma`.
    shape
        The axis lengths (y, x) or (z, y, x), or (time, y, x) for the renogram, with at most 2**30
        pixels in total. The phantom is scaled to fill them.
    peak
        The phantom's peak activity in counts per pixel, at most 1e7.
    sigma
        The standard deviation of the PSF in pixels, from 0 (no blur) to 50.
    seed
        The seed of the Poisson noise.

    Returns
    -------
    xarray.Dataset
        `counts`, the activity `truth` before blur and noise, and the label image `regions`, whose
        attribute `names` lists the names of labels 1, 2, ... The dataset's attribute `fwhm` is the
        PSF width as an argument for `sample`.

    Raises
    ------
    InputError
        If `name` is unknown, or an argument is out of range.
    """
    defaults_by_name = {**PHANTOMS, "renogram": RENOGRAM_DEFAULTS}
    if name not in defaults_by_name:
        raise InputError(
            f"There is no phantom {name!r}: choose one of {', '.join(defaults_by_name)}."
        )
    defaults = defaults_by_name[name]
    shape = _validate_shape(defaults.shape if shape is None else shape, name, defaults)
    peak = _validate_range(defaults.peak if peak is None else peak, "--peak", MIN_PEAK, MAX_PEAK)
    sigma = _validate_range(defaults.sigma if sigma is None else sigma, "--sigma", 0, MAX_SIGMA_PX)
    seed = SamplerConfig(seed=seed).seed
    if name == "renogram":
        return renogram(shape, peak, sigma, seed)
    phantom = PHANTOMS[name]
    raster = phantom.rasterise(create_coordinates(shape))
    truth = peak * raster.activity
    counts = np.random.default_rng(seed).poisson(blur_activity(truth, [sigma] * len(shape)))
    dims = ("z", "y", "x")[-len(shape) :]
    return xr.Dataset(
        {
            "counts": (dims, counts),
            "truth": (dims, truth),
            "regions": (dims, raster.labels, {"names": list(phantom.region_names)}),
        },
        attrs={"fwhm": format_fwhm(sigma)},
    )


def _validate_range(value: object, option: str, minimum: float, maximum: float) -> float:
    number = convert_to_builtin(value)
    if not isinstance(number, int | float) or not minimum <= number <= maximum:
        raise InputError(
            f"{option} is {number!r}: specify a number from {minimum:g} to {maximum:,.0f}."
        )
    return number


def _validate_shape(
    shape: str | Sequence[int], phantom_name: str, defaults: ScanDefaults
) -> tuple[int, ...]:
    axis_lengths = parse_positive_integers(shape)
    if len(axis_lengths) not in defaults.axis_counts:
        raise InputError(
            f"--shape is {shape!r}: specify {' or '.join(map(str, defaults.axis_counts))} positive "
            f"integers for {phantom_name}, such as {','.join(map(str, defaults.shape))}."
        )
    pixel_count = math.prod(axis_lengths)
    if pixel_count > MAX_PIXEL_COUNT:
        raise InputError(
            f"--shape has {pixel_count:,} pixels, which exceeds the limit of {MAX_PIXEL_COUNT:,}: "
            "specify a smaller shape."
        )
    return axis_lengths
