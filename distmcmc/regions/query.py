"""The quantities requested from `measure_regions`, validated before any draw is read."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import xarray as xr

from distmcmc.errors import InputError
from distmcmc.model.scan import get_spatial_dims
from distmcmc.parsing.values import validate_number
from distmcmc.regions.curves import (
    get_frame_times,
    half_time,
    split_function,
    time_to_peak,
    validate_window,
    window_integral,
)
from distmcmc.regions.partition import Regions
from distmcmc.storage.accessors import get_variable

type _TimingFunction = Callable[[xr.DataArray, float | None], xr.DataArray]

_TIMING_FUNCTIONS: dict[str, _TimingFunction] = {
    "time_to_peak": time_to_peak,
    "half_time": half_time,
}


class RegionTotals(NamedTuple):
    """Regional sums and means, of the draws or of the input.

    `net` and `net_mean` are background-subtracted. Without a background region they equal `sum`
    and `mean`.
    """

    sum: xr.DataArray
    mean: xr.DataArray
    net: xr.DataArray
    net_mean: xr.DataArray


class Quantity(NamedTuple):
    """A quantity derived from regional totals, such as a ratio or a half-time."""

    name: str
    region: str  # The value of the table's column `region`, such as "left / right".
    units: str
    compute: Callable[[RegionTotals], xr.DataArray]


@dataclass(frozen=True)
class RegionQuery:
    """The validated arguments of `measure_regions`."""

    backgrounds: Mapping[str, str]  # The background region of each region; empty if there is none.
    quantities: tuple[Quantity, ...]
    above: Mapping[str, float]
    window: Sequence[float] | None
    peak_after: float | None


def build_query(
    result: xr.DataTree,
    regions: Regions,
    *,
    background: str | Mapping[str, str] | None,
    ratios: Sequence[Sequence[str]],
    split: Sequence[str] | None,
    window: Sequence[float] | None,
    peak_after: float | None,
    above: Mapping[str, float],
) -> RegionQuery:
    """Validate the arguments of `measure_regions` against the regions and the frame timing."""
    window = None if window is None else validate_window(window)
    peak_after = None if peak_after is None else validate_number(peak_after, "--peak-after")
    above = {name: validate_number(value, f"--above {name}") for name, value in above.items()}
    backgrounds = _resolve_backgrounds(regions, background)
    region_names = list(backgrounds or regions.names)
    # Evaluating the curve functions on a constant curve validates `window` and `peak_after`.
    constant_curve = _create_constant_curve(result)
    quantities = [_create_ratio(*_validate_pair("--ratio", pair, region_names)) for pair in ratios]
    if (split is None) != (window is None):
        raise InputError("--split and --window require each other: specify both, or neither.")
    if split is not None and window is not None:
        window_integral(constant_curve, window)
        left, right = _validate_pair("--split", split, region_names)
        quantities.append(_create_split(left, right, window))
    if constant_curve.sizes.get("time", 0) > 1 or peak_after is not None:
        time_to_peak(constant_curve, peak_after)
        time_unit = get_frame_times(constant_curve).unit
        quantities += _create_timings(region_names, time_unit, peak_after)
    total_names = ["sum", "mean", "net"] if backgrounds else ["sum", "mean"]
    _validate_thresholds(above, total_names + [quantity.name for quantity in quantities])
    return RegionQuery(backgrounds, tuple(quantities), above, window, peak_after)


def _create_constant_curve(result: xr.DataTree) -> xr.DataArray:
    """Create a curve of ones with the result's frame coordinates."""
    mean = get_variable(result, "maps/mean")
    first_pixel = mean.isel(dict.fromkeys(get_spatial_dims(mean), 0), drop=True)
    return xr.ones_like(first_pixel).compute()


def _resolve_backgrounds(
    regions: Regions, background: str | Mapping[str, str] | None
) -> dict[str, str]:
    """Return the name of the background region for each region that has one."""
    if background is None:
        return {}
    if isinstance(background, str):
        regions.get_index(background)  # Rejects an unknown name.
        backgrounds = {name: background for name in regions.names if name != background}
    else:
        backgrounds = dict(background)
    has_self_reference = any(
        regions.get_index(name) == regions.get_index(background_name)
        for name, background_name in backgrounds.items()
    )
    if has_self_reference or not backgrounds:
        raise InputError(
            f"--background is {background!r}, but a region cannot be its own background: specify "
            "another region."
        )
    return backgrounds


def _validate_pair(option: str, pair: Sequence[str], region_names: list[str]) -> Sequence[str]:
    if isinstance(pair, str) or len(pair) != 2 or len(set(pair) & set(region_names)) != 2:
        raise InputError(f"{option} is {pair!r}: specify two of {', '.join(region_names)}.")
    return pair


def _validate_thresholds(thresholds: Mapping[str, float], quantity_names: list[str]) -> None:
    for name, threshold in thresholds.items():
        if name not in quantity_names or not math.isfinite(threshold):
            raise InputError(
                f"--above {name}={threshold} is invalid: specify a finite number for one of "
                f"{', '.join(dict.fromkeys(quantity_names))}."
            )


def _create_ratio(numerator: str, denominator: str) -> Quantity:
    def compute_ratio(totals: RegionTotals) -> xr.DataArray:
        means = totals.net_mean
        return means.sel(region=numerator, drop=True) / means.sel(region=denominator, drop=True)

    return Quantity("ratio", f"{numerator} / {denominator}", "", compute_ratio)


def _create_split(left: str, right: str, window: Sequence[float]) -> Quantity:
    def compute_split(totals: RegionTotals) -> xr.DataArray:
        return split_function(totals.net, left, right, window)

    return Quantity("split", f"{left} / ({left} + {right})", "", compute_split)


def _create_timings(
    region_names: list[str], units: str, peak_after: float | None
) -> Iterator[Quantity]:
    """Yield the time to peak of every region, then the half-time of every region."""

    def compute_timing(
        function: _TimingFunction, region: str, totals: RegionTotals
    ) -> xr.DataArray:
        return function(totals.net.sel(region=region, drop=True), peak_after)

    for name, function in _TIMING_FUNCTIONS.items():
        for region in region_names:
            yield Quantity(name, region, units, partial(compute_timing, function, region))
