"""The Patlak, Logan and one-tissue fits, vectorised over any leading axes. Rates are per minute."""

from typing import Literal, NamedTuple, get_args

import numpy as np
from numpy.typing import ArrayLike

from distmcmc.errors import InputError
from distmcmc.kinetics.input_function import create_input_function
from distmcmc.kinetics.time_curves import FrameIntervals, TimeCurve
from distmcmc.parsing.values import validate_number

type ModelName = Literal["patlak", "logan", "one-tissue", "rutland"]

#: The unit of each parameter, by model. The first parameter is the one that maps show.
PARAMETER_UNITS = {
    "patlak": {"ki": "1/min", "intercept": ""},
    "logan": {"vt": "", "intercept": "min"},
    "one-tissue": {"k1": "1/min", "k2": "1/min", "vt": ""},
    "rutland": {"ki": "1/min", "intercept": ""},
}
_MIN_FRAME_COUNT = 3
_DEFAULT_START_FRACTION = 1 / 3  # Of the study, for Patlak and Logan.
_RUTLAND_WINDOW_S = (60, 150)
_LOG_K2_GRID = np.linspace(np.log(1e-4), np.log(10), 160)


class CurveFit(NamedTuple):
    """The parameters of a fit as (...), and its curve in every frame as (..., frames)."""

    parameters: dict[str, np.ndarray]
    fitted: np.ndarray


def select_frames(
    model: ModelName, frames: FrameIntervals, start_s: float | None, end_s: float | None
) -> np.ndarray:
    """Return a mask of the frames whose mid-time is in the window of the fit."""
    if model not in get_args(ModelName.__value__):
        raise InputError(f"--model is {model!r}: choose one of {', '.join(PARAMETER_UNITS)}.")
    default_window = {"one-tissue": (-np.inf, np.inf), "rutland": _RUTLAND_WINDOW_S}.get(
        model, (_DEFAULT_START_FRACTION * frames.ends_s[-1], np.inf)
    )
    start_s = default_window[0] if start_s is None else validate_number(start_s, "--start")
    end_s = default_window[1] if end_s is None else validate_number(end_s, "--end")
    is_fitted = (frames.midpoints_s >= start_s) & (frames.midpoints_s <= end_s)
    if is_fitted.sum() < _MIN_FRAME_COUNT:
        raise InputError(
            f"{is_fitted.sum()} of the {len(is_fitted)} frames lie between --start {start_s:g} and "
            f"--end {end_s:g} s, and the fit needs {_MIN_FRAME_COUNT}: widen that window. The "
            f"study ends at {frames.ends_s[-1]:g} s."
        )
    return is_fitted


def _regress_on_two(
    target: np.ndarray, first: np.ndarray, second: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return both coefficients of a weighted least-squares fit, and the fitted curve."""

    def project(values: np.ndarray, basis: np.ndarray) -> np.ndarray:
        return np.asarray(np.vecdot(values, weights * basis) / np.vecdot(basis, weights * basis))

    first_coefficient = project(target, first - project(first, second)[..., None] * second)
    first_term = first_coefficient[..., None] * first
    second_coefficient = project(target - first_term, second)
    return (
        first_coefficient,
        second_coefficient,
        first_term + second_coefficient[..., None] * second,
    )


def fit_graphical_model(
    model: ModelName,
    tissue: np.ndarray,
    input_means: np.ndarray,
    input_integrals: np.ndarray,
    weights: np.ndarray,
    frames: FrameIntervals,
) -> CurveFit:
    """Fit Patlak's or Logan's equation, solved for the tissue curve.

    For Logan's that is Ichise's multilinear form MA1, which noise biases far less than the plot.
    """
    with np.errstate(divide="ignore", invalid="ignore"):  # A curve of zeros has no parameters.
        if model != "logan":
            ki, intercept, fitted = _regress_on_two(tissue, input_integrals, input_means, weights)
            return CurveFit({"ki": ki, "intercept": intercept}, fitted)
        unit_curves = TimeCurve.from_frames(frames, np.eye(tissue.shape[-1]))
        tissue_integrals = tissue @ unit_curves.compute_means_and_integrals(frames)[1]
        uptake, slope, fitted = _regress_on_two(tissue, input_integrals, tissue_integrals, weights)
        return CurveFit({"vt": -uptake / slope, "intercept": 1 / slope}, fitted)


def _fit_one_tissue(tissue: np.ndarray, bases: np.ndarray, weights: np.ndarray) -> CurveFit:
    """Search the grid of k2 for the best of `bases`, and refine it by a parabola."""
    weighted_bases = bases * weights[..., None, :]
    scores = np.matvec(weighted_bases, tissue) ** 2 / np.vecdot(weighted_bases, bases)
    stencil = scores.argmax(-1).clip(1, len(_LOG_K2_GRID) - 2)[..., None] + [-1, 0, 1]
    before, centre, after = np.moveaxis(np.take_along_axis(scores, stencil, -1), -1, 0)
    shift = ((after - before) / (2 * (2 * centre - before - after)).clip(1e-300)).clip(-1, 1)
    lagrange = np.stack([shift * (shift - 1) / 2, 1 - shift**2, shift * (shift + 1) / 2], -1)
    bases = np.broadcast_to(bases, (*scores.shape, bases.shape[-1]))
    basis = np.vecmat(lagrange, np.take_along_axis(bases, stencil[..., None], -2))
    k1 = np.vecdot(weights * basis, tissue) / np.vecdot(weights * basis, basis)
    k2 = np.exp(np.vecdot(lagrange, _LOG_K2_GRID[stencil]))
    return CurveFit({"k1": k1, "k2": k2, "vt": k1 / k2}, k1[..., None] * basis)


class KineticModel:
    """A model with its input function, ready to be fitted to many tissue curves."""

    def __init__(self, name: ModelName, frames: FrameIntervals, input_function: TimeCurve) -> None:
        self.name = name
        self.frames = frames
        self.input_means, self.input_integrals = input_function.compute_means_and_integrals(frames)
        if name == "one-tissue":
            self._bases = input_function.convolve_exponentials(frames, np.exp(_LOG_K2_GRID))

    def fit_tissue(self, tissue: np.ndarray, weights: np.ndarray) -> CurveFit:
        """Fit `tissue`, (..., frames). A frame with a weight of 0 is only integrated."""
        if self.name == "one-tissue":
            return _fit_one_tissue(tissue, self._bases, weights)
        return fit_graphical_model(
            self.name, tissue, self.input_means, self.input_integrals, weights, self.frames
        )


def fit_curves(
    model: ModelName,
    tissue: ArrayLike,
    *,
    frame_start_s: ArrayLike,
    frame_duration_s: ArrayLike,
    input_time_s: ArrayLike,
    input_activity: ArrayLike,
    start: float | None = None,
    end: float | None = None,
    weights: ArrayLike = 1,
) -> dict[str, np.ndarray]:
    """Fit a kinetic model to plain curves, by weighted least squares.

    Parameters
    ----------
    model
        "patlak", "logan", "one-tissue" or "rutland".
    tissue
        The mean activity in each frame, with the shape (..., frames), corrected for decay.
    frame_start_s, frame_duration_s
        The frames, in s from the injection. A duration of 0 is an instantaneous sample.
    input_time_s, input_activity
        The samples of the input function, in the unit and the decay state of `tissue`.
    start, end
        The window of the fit in s, as for `fit_kinetics`.
    weights
        The weight of each frame's squared residual.

    Returns
    -------
    dict of str to numpy.ndarray
        Each parameter, with the leading shape of `tissue`. Rates are per minute.

    Raises
    ------
    InputError
        If the input function is unsorted or does not span the frames, or too few are in the window.
    """
    tissue = np.asarray(tissue, float)
    starts_s = np.asarray(frame_start_s, float)
    if starts_s.shape != tissue.shape[-1:] or not (np.diff(starts_s) > 0).all():
        raise InputError("frame_start_s must increase, and have one value per frame of tissue.")
    frames = FrameIntervals.from_durations(starts_s, np.asarray(frame_duration_s, float))
    is_fitted = select_frames(model, frames, start, end)
    input_function = create_input_function(input_time_s, input_activity, frames, is_fitted)
    kinetic_model = KineticModel(model, frames, input_function)
    return kinetic_model.fit_tissue(tissue, is_fitted * np.asarray(weights, float)).parameters
