"""`fit_kinetics`: a kinetic model, fitted in each calibrated draw of a result's regions."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from distmcmc.errors import InputError
from distmcmc.kinetics.decay import DecayState, create_decay_correction, get_injection_time_s
from distmcmc.kinetics.input_function import (
    create_input_function,
    get_input_samples,
    read_input_table,
)
from distmcmc.kinetics.maps import compute_parameter_maps
from distmcmc.kinetics.models import PARAMETER_UNITS, KineticModel, ModelName, select_frames
from distmcmc.kinetics.time_curves import FrameIntervals, TimeCurve
from distmcmc.regions import Measurement
from distmcmc.regions.formatting import format_report, format_table
from distmcmc.regions.query import RegionTotals
from distmcmc.regions.summaries import DRAW_DIMS, summarise_values
from distmcmc.storage.accessors import get_quality_flags, get_variable
from distmcmc.storage.location import PathLike

_MAX_FIRST_FRAME_DELAY_S = 30  # After the injection, for an input function from the image.
# The most active region's mean over the input's. Outside this range, a unit's prefix is wrong.
_PLAUSIBLE_RATIOS = (1 / 300, 150)
_MIN_VARIANCE_FRACTION = 0.1  # Of the median, so that a nearly empty frame does not decide the fit.


@dataclass(frozen=True)
class KineticFit:
    """The result of `fit_kinetics`. `str` formats its table with explanatory notes.

    Attributes
    ----------
    measurement
        The regions whose curves were fitted.
    parameters
        Calibrated draws of each parameter, with the dimensions (chain, draw, region).
    curves
        `tissue` and `fitted`, with the dimensions (chain, draw, region, time), corrected for decay;
        and `is_fitted`, a mask of the frames. `time` is each frame's mid-time from the injection.
    raw
        Each parameter of the same fit to the input's raw curves, with the dimension `region`.
    """

    measurement: Measurement = field(repr=False)
    parameters: xr.Dataset = field(repr=False)
    curves: xr.Dataset = field(repr=False)
    raw: xr.Dataset = field(repr=False)
    _model: KineticModel = field(repr=False)
    _frame_factors: np.ndarray = field(repr=False)

    @property
    def model(self) -> ModelName:
        """The name of the model."""
        return self._model.name

    @cached_property
    def table(self) -> pd.DataFrame:
        """The median `estimate`, the 95% interval and the `raw` value, by region and parameter."""
        summary = summarise_values(self.parameters.to_dataarray("parameter"))
        columns = summary[["median", "lower", "upper"]].rename(median="estimate")
        columns["raw"] = self.raw.to_dataarray("parameter")
        table = columns.to_dataframe(["region", "parameter"]).reset_index()
        return table.assign(
            units=table.parameter.map(PARAMETER_UNITS[self.model]),
            model=self.model,
            **get_quality_flags(self.measurement.metadata),
        )

    def describe_fit(self) -> str:
        """Return one sentence on the model and the frames that were fitted."""
        times_s = self.curves.time.values[self.curves.is_fitted.values]
        return (
            f"The {self.model} model is fitted to {len(times_s)} frames, with mid-times from "
            f"{times_s[0]:g} to {times_s[-1]:g} s. Estimates are medians, with 95% intervals."
        )

    def format_table(self) -> pd.DataFrame:
        """Return the main columns of `table` as text."""
        return format_table(self.table.loc[:, :"units"])

    def compute_maps(self) -> xr.DataTree:
        """Fit every voxel in each retained draw, on Dask: Ki for Patlak, or V_T for Logan.

        Returns
        -------
        xarray.DataTree
            A tree for `distmcmc.export`, with the maps `mean` (the median over the draws), `lower`
            and `upper`. Like any pixel's interval, these bounds are not calibrated near edges.
        """
        require_map_model(self.model)
        weights = self.curves.is_fitted.values * self._model.frames.durations_s
        result = self.measurement.result
        return compute_parameter_maps(result, self._model, self._frame_factors, weights)

    def __str__(self) -> str:
        return format_report(
            self.measurement.metadata, [self.format_table()], [self.describe_fit()]
        )


def require_map_model(model: ModelName) -> None:
    """Raise `InputError` unless `model` has voxelwise maps."""
    if model not in ("patlak", "logan"):
        raise InputError(f"--maps is not available for {model}: use patlak or logan, or omit it.")


def fit_kinetics(
    measurement: Measurement,
    model: ModelName,
    *,
    input_function: PathLike | pd.DataFrame | None = None,
    input_region: str | None = None,
    start: float | None = None,
    end: float | None = None,
    half_life: float | str | None = None,
    input_decay: DecayState | None = None,
    image_decay: DecayState | None = None,
) -> KineticFit:
    """Fit a kinetic model to each region's curve, in each calibrated draw.

    Times are in s from the injection, or from the result's time zero if it states no injection.

    Parameters
    ----------
    measurement
        The return value of `measure_regions` for a dynamic study. Its background is subtracted.
    model
        "patlak", "logan" or "one-tissue", which are fitted to regional means, or "rutland", which
        is fitted to sums.
    input_function
        A CSV file or a table with the columns `time_s` and `activity`, in the result's unit.
    input_region
        The region whose curve is the input function, instead of `input_function`.
    start, end
        The frames whose mid-time is in this window are fitted. The default is the last two thirds
        of the study for "patlak" and "logan", all of it for "one-tissue", and 60 to 150 s for
        "rutland".
    half_life
        A duration such as "20.4min", or a nuclide. The default is the result's.
    input_decay, image_decay
        "corrected" or "uncorrected". If there is a half-life, `input_function` requires the first,
        and a result that does not state its decay correction requires the second.

    Returns
    -------
    KineticFit
        Draws of the parameters, with their table and the fitted curves.

    Raises
    ------
    InputError
        If the frame timing is unknown, too few frames are in the window, or the input function is
        too short, unsorted, in another unit, or of unknown decay state.
    """
    if not isinstance(measurement, Measurement):
        raise InputError("fit_kinetics takes the return value of `measure_regions`: call it first.")
    if (input_function is None) == (input_region is None):
        raise InputError("Set exactly one of --input-function and --input-region.")
    frames = _get_frames(measurement)
    is_fitted = select_frames(model, frames, start, end)
    metadata = measurement.metadata
    decay = create_decay_correction(metadata, frames, half_life, image_decay, input_decay)
    tissue_names = list(measurement.questions.backgrounds or measurement.regions.names)
    tissue_names = [name for name in tissue_names if name != input_region]
    if not tissue_names:
        raise InputError(f"The only region is the input, {input_region!r}: add a tissue region.")

    def get_curves(totals: RegionTotals, is_input: bool = False) -> np.ndarray:
        gross, net = (
            (totals.sum, totals.net) if model == "rutland" else (totals.mean, totals.net_mean)
        )
        curves = gross.sel(region=input_region) if is_input else net.sel(region=tissue_names)
        return np.asarray(curves * decay.frame_factors)

    if input_function is not None:
        if not isinstance(input_function, pd.DataFrame):
            input_function = read_input_table(Path(input_function).expanduser())
        samples = get_input_samples(input_function, metadata.units)
        curve = decay.correct_input(create_input_function(*samples, frames, is_fitted), input_decay)
        kinetic_model = raw_model = KineticModel(model, frames, curve)
    else:
        _validate_input_region(measurement, str(input_region), frames)
        kinetic_model, raw_model = (
            KineticModel(model, frames, TimeCurve.from_frames(frames, get_curves(totals, True)))
            for totals in (measurement.calibrated_totals, measurement.raw_totals)
        )
    tissue = get_curves(measurement.calibrated_totals)  # (chain, draw, region, time)
    _validate_curves(tissue, kinetic_model, check_unit=input_region is None and model != "rutland")

    variances = tissue.var((0, 1))
    variances += _MIN_VARIANCE_FRACTION * np.median(variances, -1, keepdims=True) + 1e-100
    weights = is_fitted * variances.min(-1, keepdims=True) / variances
    fits = [kinetic_model.fit_tissue(tissue[:, :, i], weights[i]) for i in range(len(weights))]
    raw_parameters = raw_model.fit_tissue(get_curves(measurement.raw_totals), weights).parameters

    coordinates = {
        "region": tissue_names,
        **{dim: measurement.sums[dim].values for dim in DRAW_DIMS},
    }
    dims = (*DRAW_DIMS, "region")
    parameters = {
        name: (dims, np.stack([fit.parameters[name] for fit in fits], 2)) for name in raw_parameters
    }
    curves = {
        "tissue": ((*dims, "time"), tissue),
        "fitted": ((*dims, "time"), np.stack([fit.fitted for fit in fits], 2)),
        "is_fitted": ("time", is_fitted),
    }
    raw = {name: ("region", values) for name, values in raw_parameters.items()}
    return KineticFit(
        measurement,
        xr.Dataset(parameters, coordinates),
        xr.Dataset(curves, coordinates | {"time": frames.midpoints_s}),
        xr.Dataset(raw, {"region": tissue_names}),
        kinetic_model,
        decay.frame_factors,
    )


def _get_frames(measurement: Measurement) -> FrameIntervals:
    coordinates = get_variable(measurement.result, "maps/mean").coords
    if not all(
        name in coordinates and coordinates[name].ndim for name in ("time", "frame_duration")
    ):
        raise InputError(
            "Kinetic models require a dynamic study with known frame times: run it with "
            "--frame-duration."
        )
    starts_s = coordinates["time"].values - get_injection_time_s(measurement.metadata)
    return FrameIntervals.from_durations(starts_s, coordinates["frame_duration"].values)


def _validate_input_region(measurement: Measurement, name: str, frames: FrameIntervals) -> None:
    measurement.regions.get_index(name)  # Rejects an unknown name.
    if frames.starts_s[0] > _MAX_FIRST_FRAME_DELAY_S:
        raise InputError(
            f"The first frame starts {frames.starts_s[0]:g} s after the injection, so the integral "
            "of --input-region is unknown: use --input-function."
        )


def _validate_curves(tissue: np.ndarray, model: KineticModel, check_unit: bool) -> None:
    if np.isnan(tissue).any() or np.isnan(model.input_means).any():
        raise InputError("A region has no data in some frames: omit that region, or those frames.")
    durations_s = model.frames.durations_s
    ratio = (tissue.mean((0, 1)) @ durations_s).max() / (model.input_means @ durations_s).mean()
    if check_unit and not _PLAUSIBLE_RATIOS[0] < ratio < _PLAUSIBLE_RATIOS[1]:
        raise InputError(
            f"The most active region has {ratio:.3g} times the input function's activity, so their "
            "units seem to differ: give the input function in the result's unit."
        )
