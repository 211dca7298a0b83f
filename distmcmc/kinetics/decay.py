"""The correction of a result and of its input function for decay, to the time of the injection."""

from typing import Literal, NamedTuple

import numpy as np

from distmcmc.errors import InputError
from distmcmc.kinetics.time_curves import FrameIntervals, TimeCurve
from distmcmc.model.decay import compute_decay_factor, parse_half_life
from distmcmc.storage.metadata import RunMetadata

type DecayState = Literal["corrected", "uncorrected"]

_NEGLIGIBLE_HALF_LIVES = 0.01  # A study that is shorter loses under 1% of its activity.


class DecayCorrection(NamedTuple):
    """The half-life, or None if decay is unknown or negligible, and the factor for each frame."""

    half_life_s: float | None
    frame_factors: np.ndarray

    def correct_input(self, curve: TimeCurve, state: DecayState | None) -> TimeCurve:
        """Return the input function `curve`, corrected for decay."""
        if self.half_life_s is None or _is_corrected(state, "input"):
            return curve
        return curve._replace(values=curve.values * 2 ** (curve.times_s / self.half_life_s))


def _is_corrected(state: DecayState | None, subject: str) -> bool:
    if state not in ("corrected", "uncorrected"):
        raise InputError(
            f"Whether the {subject} is corrected for decay is unknown: set --{subject}-decay to "
            "corrected or uncorrected."
        )
    return state == "corrected"


def get_injection_time_s(metadata: RunMetadata) -> float:
    """Return the time of the injection on the result's time axis, or 0 if it is not stated."""
    return float(metadata.scan.get("injection_start_s") or 0)


def create_decay_correction(
    metadata: RunMetadata,
    frames: FrameIntervals,
    half_life: float | str | None,
    image_state: DecayState | None,
    input_state: DecayState | None,
) -> DecayCorrection:
    """Combine what the result states about its decay with the arguments of `fit_kinetics`."""
    scan = metadata.scan
    half_life_s = metadata.half_life_s or scan.get("half_life_s")
    if half_life is not None:
        half_life_s = parse_half_life(half_life)
    if not half_life_s and "uncorrected" in (image_state, input_state):
        raise InputError("The result states no half-life: set --half-life, such as C-11.")
    if not half_life_s or frames.ends_s[-1] < _NEGLIGIBLE_HALF_LIVES * half_life_s:
        return DecayCorrection(None, np.ones(len(frames.starts_s)))
    is_corrected = True if metadata.half_life_s else scan.get("decay_corrected")
    if is_corrected is None:
        is_corrected = _is_corrected(image_state, "image")
    elif image_state is not None and _is_corrected(image_state, "image") != is_corrected:
        raise InputError(f"--image-decay is {image_state}, but the result is not: omit it.")
    if not is_corrected:
        factors = 1 / compute_decay_factor(frames.starts_s, frames.durations_s, half_life_s)
        return DecayCorrection(half_life_s, factors)
    reference_s = 0 if metadata.half_life_s else scan.get("decay_reference_s") or 0
    factor = 2 ** ((reference_s - get_injection_time_s(metadata)) / half_life_s)
    return DecayCorrection(half_life_s, np.full(len(frames.starts_s), factor))
