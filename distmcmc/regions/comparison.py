"""`compare_regions`: the change of each region between two results."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd
import xarray as xr

from distmcmc.errors import InputError
from distmcmc.model.scan import get_spacing_mm
from distmcmc.parsing.values import validate_number
from distmcmc.regions.formatting import format_table
from distmcmc.regions.measurement import Measurement
from distmcmc.regions.summaries import DRAW_DIMS, probability_above, summarise_values
from distmcmc.regions.tables import build_data_frame
from distmcmc.storage.accessors import (
    format_warnings,
    get_frame_dims,
    get_map,
    get_quality_flags,
)

_TIMING_TOLERANCE_S = 0.5


@dataclass(frozen=True)
class Comparison:
    """The result of `compare_regions`. `str` formats its table with explanatory notes.

    Attributes
    ----------
    first, second
        Paired draws of the compared quantity, with the dimensions (chain, draw, region[, frame]).
    quantity
        "mean", or "net mean" if a background is subtracted.
    units
        The unit of both results.
    threshold
        The relative change whose probability is computed.
    flags
        The quality flags of the two results combined.
    """

    first: xr.DataArray = field(repr=False)
    second: xr.DataArray = field(repr=False)
    quantity: str
    units: str
    threshold: float
    flags: dict[str, bool]

    @property
    def difference(self) -> xr.DataArray:
        """Draws of `second` - `first`."""
        return self.second - self.first

    @property
    def ratio(self) -> xr.DataArray:
        """Draws of `second` / `first`."""
        return self.second / self.first

    @cached_property
    def table(self) -> pd.DataFrame:
        """Medians, 95% intervals and probabilities of a change: one row per region and frame."""
        columns: dict[str, xr.DataArray | float | str] = {
            "first": self.first.median(DRAW_DIMS),
            "second": self.second.median(DRAW_DIMS),
        }
        for name, draws in ("difference", self.difference), ("ratio", self.ratio):
            summary = summarise_values(draws)
            columns[name] = summary["median"]
            columns |= {f"{name}_{bound}": summary[bound] for bound in ("lower", "upper")}
        margin = self.threshold * abs(self.first)
        columns["p_increase"] = probability_above(self.difference - margin, 0)
        columns["p_decrease"] = probability_above(-self.difference - margin, 0)
        table = build_data_frame(columns, summary["median"])
        return table.assign(threshold=self.threshold, units=self.units, **self.flags)

    def __str__(self) -> str:
        note = (
            f"Values are each region's {self.quantity} in {self.units}, with 95% intervals of "
            "second - first and second / first. p is the probability of a change by more than "
            f"{100 * self.threshold:g}%."
        )
        table_text = format_table(self.table.loc[:, :"p_decrease"]).to_string(index=False)
        return "\n\n".join(filter(None, [format_warnings(self.flags), table_text, note]))


def compare_regions(first: Measurement, second: Measurement, *, threshold: float = 0) -> Comparison:
    """Compare the means of the same regions in two independent scans.

    Scans with equal PSFs share the error of its width in each draw. If a region's pixels are also
    the same, they share the model of its outline. Those errors then largely cancel.

    Parameters
    ----------
    first, second
        Return values of `measure_regions`, with the same region names, backgrounds and frames.
    threshold
        The relative change, such as 0.2, for the columns `p_increase` and `p_decrease`.

    Returns
    -------
    Comparison
        Draws of the difference and the ratio, with their table.

    Raises
    ------
    InputError
        If the units, the regions or the frames differ, or both results are of one scan.
    """
    threshold = validate_number(threshold, "--threshold")
    if not 0 <= threshold < np.inf:
        raise InputError(f"--threshold is {threshold:g}: expected a change from 0%, such as 20%.")
    if not (isinstance(first, Measurement) and isinstance(second, Measurement)):
        raise InputError("compare_regions takes two return values of `measure_regions`.")
    _validate_pair(first, second)
    first_draws, second_draws = (
        measurement.calibrated_totals.net_mean.drop_vars(
            list(get_quality_flags(measurement.metadata))
        )
        for measurement in (first, second)
    )
    second_draws = second_draws.sel(region=first_draws.region)
    # Shared errors are keyed by a draw's index over all chains, so those indices are paired.
    first_values, second_values = (
        draws.values.reshape(1, -1, *draws.shape[2:]) for draws in (first_draws, second_draws)
    )
    draw_count = min(first_values.shape[1], second_values.shape[1])
    coordinates = first_draws.isel(dict.fromkeys(DRAW_DIMS, 0), drop=True).coords
    first_flags = get_quality_flags(first.metadata)
    second_flags = get_quality_flags(second.metadata)
    return Comparison(
        first=xr.DataArray(first_values[:, :draw_count], coordinates, first_draws.dims),
        second=xr.DataArray(second_values[:, :draw_count], coordinates, first_draws.dims),
        quantity="net mean" if first.questions.backgrounds else "mean",
        units=first.metadata.units,
        threshold=threshold,
        flags={
            name: (any if name == "approximate" else all)([flag, second_flags[name]])
            for name, flag in first_flags.items()
        },
    )


def _validate_pair(first: Measurement, second: Measurement) -> None:
    units = first.metadata.units
    if units != second.metadata.units:
        raise InputError(
            f"The results are in {units} and in {second.metadata.units}: compare results in one "
            "unit, such as by giving both runs --frame-duration."
        )
    if first.metadata.input_checksum == second.metadata.input_checksum:
        raise InputError("Both results are of the same counts: compare two independent scans.")
    if set(first.regions.names) != set(second.regions.names):
        name = min(set(first.regions.names) ^ set(second.regions.names))
        raise InputError(f"Region {name!r} is in only one result: select regions with --names.")
    if first.questions.backgrounds != second.questions.backgrounds:
        raise InputError("The measurements have different backgrounds: use the same for both.")
    maps = [get_map(first.result), get_map(second.result)]
    spacings = [[step or 0 for step in get_spacing_mm(image).values()] for image in maps]
    is_same_spacing = len(spacings[0]) == len(spacings[1]) and np.allclose(
        spacings[0], spacings[1], 0.01
    )
    if units.startswith("counts") and not is_same_spacing:
        raise InputError(
            f"The results are in {units} per pixel, and their pixel sizes differ: subtract the "
            "measurements' `sums` in Python."
        )
    first_times, second_times = map(_get_frame_timing, maps)
    is_same_shape = first_times.shape == second_times.shape
    if not (is_same_shape and np.allclose(first_times, second_times, 0, _TIMING_TOLERANCE_S)):
        raise InputError("The results have different frames: compare studies with one protocol.")


def _get_frame_timing(image: xr.DataArray) -> np.ndarray:
    """Return each frame's start, or its index if that is unknown."""
    return np.array([image[dim].values for dim in get_frame_dims(image)], float)
