"""The input function: its CSV file, and the checks of its sampling times."""

import io
import re
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from distmcmc.errors import InputError
from distmcmc.formats.read_errors import wrap_read_errors
from distmcmc.kinetics.time_curves import FrameIntervals, TimeCurve
from distmcmc.parsing.decoding import decode_text

_MAX_FILE_BYTES = 2**22
_MAX_FIRST_FRACTION = 0.1  # Of the peak, for a first sample after the injection.
_MAX_EXTRAPOLATED_FRACTION = 0.05  # Of the time to the last fitted frame's midpoint.
_ACTIVITY_HEADER = re.compile(r"activity(?:[\s_(\[]+(?P<unit>.+?)[)\]]?)?")


def read_input_table(path: Path) -> pd.DataFrame:
    """Read a CSV file, with any usual delimiter, and with a decimal comma if that is no comma."""
    with wrap_read_errors(f"{path} as an input function"):
        if path.stat().st_size > _MAX_FILE_BYTES:
            raise InputError(f"{path.name} is over {_MAX_FILE_BYTES >> 20} MiB: subsample it.")
        lines = decode_text(path.read_bytes()).splitlines()
        lines = [line for line in lines if line.strip(' \t,;"') and not line.startswith("#")]
        if len(lines) < 2:
            raise InputError(f"{path.name} has no samples: give the columns time_s and activity.")
        lines = lines[1:] if lines[0].startswith("sep=") else lines
        delimiter = max(",;\t", key=lines[0].count)
        text = "\n".join(lines) if delimiter == "," else "\n".join(lines).replace(",", ".")
        return pd.read_csv(io.StringIO(text), sep=delimiter, header=None, dtype=str).pipe(
            lambda rows: rows[1:].set_axis(rows.iloc[0], axis=1)
        )


def _normalize_unit(unit: object) -> str:
    return re.sub(r"[\s_]*(/|per|_)[\s_]*", "/", str(unit).strip().lower()).replace("cc", "ml")


def get_input_samples(table: pd.DataFrame, units: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the columns `time_s` and `activity`. A unit that `table` states must be `units`."""
    table = table.rename(columns=lambda name: str(name).strip().lower())
    matches = [match for name in table if (match := _ACTIVITY_HEADER.fullmatch(name))]
    if list(table).count("time_s") != 1 or len(matches) != 1:
        raise InputError(
            f"The input function has the columns {list(table)}: expected time_s, in seconds, and "
            f"activity, in {units}."
        )
    stated_units = [matches[0]["unit"], *table.filter(["unit", "units"]).stack().dropna().unique()]
    for unit in filter(None, stated_units):
        if _normalize_unit(unit) != _normalize_unit(units):
            raise InputError(
                f"The input function is in {unit}, and the result in {units}: convert it."
            )
    samples = table[["time_s", matches[0][0]]].apply(pd.to_numeric, errors="coerce")
    times_s, activity = samples.to_numpy(float).T
    return times_s, activity


def create_input_function(
    times_s: ArrayLike, activity: ArrayLike, frames: FrameIntervals, is_fitted: np.ndarray
) -> TimeCurve:
    """Check that the samples span the time from the injection to the last fitted frame."""
    times_s = np.asarray(times_s, float)
    activity = np.asarray(activity, float)
    if times_s.ndim != 1 or times_s.shape != activity.shape or len(times_s) < 2:
        raise InputError("The input function is too short: give at least two times and activities.")
    if (is_invalid := ~np.isfinite(times_s + activity)).any():
        raise InputError(
            f"Sample {is_invalid.argmax() + 1} of the input function is empty or not a number: "
            "correct or remove it."
        )
    if (is_unsorted := np.diff(times_s) <= 0).any():
        index = is_unsorted.argmax()
        raise InputError(
            f"The input function is not sorted: {times_s[index + 1]:g} s follows "
            f"{times_s[index]:g} s. Sort its samples by time, and remove repeated times."
        )
    if activity.max() <= 0:
        raise InputError("The input function has no activity above 0: check its columns.")
    if times_s[0] > 0 and activity[0] > _MAX_FIRST_FRACTION * activity.max():
        raise InputError(
            f"The input function starts at {times_s[0]:g} s at over a tenth of its peak, so its "
            "integral is unknown: add the samples from the injection on."
        )
    required_end_s = frames.midpoints_s[is_fitted][-1]
    if times_s[-1] < (1 - _MAX_EXTRAPOLATED_FRACTION) * required_end_s:
        raise InputError(
            f"The input function is too short: it ends at {times_s[-1]:g} s, and the fit at "
            f"{required_end_s:g} s. Give its times in seconds, extend it, or set --end."
        )
    if times_s[0] > 0:
        return TimeCurve(np.r_[0, times_s], np.r_[0, activity])
    return TimeCurve(times_s, activity)
