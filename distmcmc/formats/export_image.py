"""The input of every writer: one map of a result, with its geometry, timing and quality flags."""

import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import xarray as xr

from distmcmc.errors import InputError
from distmcmc.formats.annotation import create_annotation
from distmcmc.formats.grid_geometry import get_stage_position
from distmcmc.formats.lazy import CACHE_BATCH_PIXELS, LOAD_BATCH_PIXELS, iterate_slabs
from distmcmc.formats.patient_geometry import compute_lps_affine, compute_lps_steps
from distmcmc.formats.read_errors import wrap_read_errors
from distmcmc.model.scan import IMAGE_DIMS, PixelArray, get_spacing_arcsec, get_spacing_mm
from distmcmc.storage.accessors import (
    APPROXIMATE,
    NOT_CONVERGED,
    POOR_FIT,
    get_frame_dims,
    get_map,
    get_metadata,
    get_quality_flags,
    list_warning_labels,
)
from distmcmc.storage.metadata import RunMetadata

_APPROXIMATE_MESSAGE = (
    "APPROXIMATE: the input was not Poisson counts, so the noise model and the intervals are "
    "approximations."
)
# These maps are on the scale of the measured counts, so the run's decay model does not apply.
_DATA_SPACE_MAPS = ("expected_counts", "residual")


class LinearAxis(NamedTuple):
    """The position of a regular axis's first sample, and the signed step to the next."""

    first: float
    step: float


@dataclass(frozen=True)
class ExportImage:
    """A map of a result, prepared for export.

    Attributes
    ----------
    scan
        The map's values, with the coordinates and attributes of a scan.
    name
        The name of the variable, such as "mean".
    long_name
        Its description, such as "posterior mean".
    units
        The unit of the values, or None if they have none.
    quality_flags
        The label of each warning that applies, such as `NOT_CONVERGED`, and its message.
    """

    scan: xr.DataArray
    name: str
    long_name: str
    units: str | None
    quality_flags: dict[str, str]

    @classmethod
    def from_result(cls, result: xr.DataTree, name: str) -> Self:
        """Select the map `name` of `result`, without loading it."""
        maps = result["maps"].dataset
        if name not in maps.data_vars:
            names = ", ".join(sorted(map(str, maps.data_vars)))
            raise InputError(f"The result has no map {name!r}: choose one of {names}.")
        metadata = get_metadata(result)
        messages = {
            NOT_CONVERGED: metadata.diagnostic_message,
            POOR_FIT: metadata.get_fit().diagnostic_message,
            APPROXIMATE: _APPROXIMATE_MESSAGE,
        }
        labels = list_warning_labels(get_quality_flags(metadata))
        units = maps[name].attrs.get("units")
        scan = get_map(result, name)
        scan.attrs = _create_map_attributes(metadata, name, units)
        if "x" not in scan.dims:
            scan = _name_data_axes(scan)
        return cls(
            scan=scan,
            name=name,
            long_name=maps[name].attrs["long_name"],
            units=units,
            quality_flags={label: messages[label] for label in labels},
        )

    @property
    def is_converged(self) -> bool:
        """Whether the run passed its convergence diagnostics."""
        return NOT_CONVERGED not in self.quality_flags

    @property
    def is_approximate(self) -> bool:
        """Whether the run used the approximate noise model."""
        return APPROXIMATE in self.quality_flags

    @property
    def title(self) -> str:
        """The text for short fields. The quality flags come first, so truncation keeps them."""
        return ", ".join([*self.quality_flags, f"distmcmc {self.name}"])

    @property
    def notes(self) -> list[str]:
        """The messages of the quality flags, and notes on unknown spacing and timing."""
        notes = list(self.quality_flags.values())
        spacing_arcsec = get_spacing_arcsec(self.scan)
        uncalibrated_dims = [
            dim
            for dim, step_mm in get_spacing_mm(self.scan).items()
            if not (step_mm or spacing_arcsec[dim])
        ]
        if uncalibrated_dims:
            notes.append(f"The spacing along {', '.join(uncalibrated_dims)} is unknown.")
        if "time" in self.scan.dims and self.frame_starts_s is None:
            notes.append("The frames' start times are unknown.")
        return notes

    @property
    def frame_starts_s(self) -> np.ndarray | None:
        """The start of each frame along `time`, or None if unknown."""
        return self._get_time_coordinate("time")

    @property
    def frame_durations_s(self) -> np.ndarray | None:
        """The duration of each frame along `time`, or None if unknown."""
        return self._get_time_coordinate("frame_duration")

    @property
    def frame_dim(self) -> str | None:
        """The frame axis, "time" or "gate", which formats store as their time axis."""
        return next(iter(get_frame_dims(self.scan)), None)

    def format_description(self, format_notes: Sequence[str] = ()) -> str:
        """Return one line of printable characters: the title, unit, notes and `format_notes`."""
        unit = f", in {self.units}" if self.units else ""
        summary = f"{self.title}: {self.long_name}{unit}. For research, not diagnosis."
        text = " ".join([summary, *self.notes, *format_notes])
        return "".join(character if character.isprintable() else " " for character in text)

    def get_linear_axis(self, dim: str) -> LinearAxis | None:
        """Return the positions along `dim` in mm or s, or None if unknown or irregular."""
        if dim == "time":
            steps = np.diff([] if self.frame_starts_s is None else self.frame_starts_s)
            if not (steps.size and np.allclose(steps, steps[0], rtol=1e-6, atol=0)):
                return None
            return LinearAxis(float(self.scan[dim][0]), float(steps.mean()))
        spacing_mm = get_spacing_mm(self.scan).get(dim)
        position = get_stage_position(self.scan, dim)
        if spacing_mm is None or position is None:
            return None
        mm_per_unit = 1.0 if position.units == "mm" else spacing_mm / abs(position.step)
        return LinearAxis(position.first * mm_per_unit, math.copysign(spacing_mm, position.step))

    def create_metadata(self) -> dict[str, object]:
        """Return the JSON annotation of the scan, preceded by the variable's name and flags."""
        return {
            "variable": self.name,
            "converged": self.is_converged,
            "approximate": self.is_approximate,
            **create_annotation(self.scan),
        }

    def _get_time_coordinate(self, name: str) -> np.ndarray | None:
        is_known = "time" in self.scan.dims and name in self.scan.coords
        return self.scan[name].values if is_known else None


def _create_map_attributes(
    metadata: RunMetadata, name: str, units: str | None
) -> dict[str, object]:
    """Return the input's scan attributes, with the unit and the decay state of the map `name`."""
    attributes = metadata.scan | {"units": units, "undone_factor": None}
    if metadata.half_life_s and name not in _DATA_SPACE_MAPS:
        attributes["decay_corrected"] = True
        attributes["decay_reference_s"] = 0.0
        attributes["half_life_s"] = metadata.half_life_s
    corrections = [code for code in metadata.scan.get("corrections", []) if code != "DECY"]
    if attributes.get("decay_corrected"):
        corrections.append("DECY")
    attributes["corrections"] = corrections
    return {key: value for key, value in attributes.items() if value is not None}


def _name_data_axes(scan: xr.DataArray) -> xr.DataArray:
    """Name the axes of a map on a system matrix's data as image axes, without coordinates."""
    values = scan.data
    if scan.ndim > len(IMAGE_DIMS):  # The slowest axes are merged into one.
        values = values.reshape(-1, *scan.shape[1 - len(IMAGE_DIMS) :])
    return xr.DataArray(values, dims=IMAGE_DIMS[-values.ndim :], attrs=scan.attrs)


def load_contiguous(values: PixelArray) -> np.ndarray:
    """Compute `values` into a C-contiguous array."""
    with wrap_read_errors("the pixels"):
        return np.ascontiguousarray(values)


def load_slabs(values: PixelArray, row_multiple: int = 1) -> Iterator[np.ndarray]:
    """Yield `values` in C order, in slabs of about `LOAD_BATCH_PIXELS`.

    A 2D plane is split only at multiples of `row_multiple` rows.
    """
    return map(load_contiguous, iterate_slabs(values, LOAD_BATCH_PIXELS, row_multiple))


def load_small_slabs(values: PixelArray) -> Iterator[np.ndarray]:
    """Like `load_slabs`, but in slabs that can be converted within the CPU cache."""
    for slab in load_slabs(values):
        yield from iterate_slabs(slab, CACHE_BATCH_PIXELS)


def load_planes(values: PixelArray) -> Iterator[np.ndarray]:
    """Yield each complete 2D plane of `values`, in C order."""
    for slab in load_slabs(values, row_multiple=values.shape[-2]):
        yield from slab.reshape(-1, *values.shape[-2:])


def compute_xyz_to_lps(scan: xr.DataArray) -> np.ndarray | None:
    """Return the 3 x 4 affine map from indices (x, y, z, 1) to LPS mm, or None if unoriented.

    The origin is 0 if only the orientation is known. The z column of a 2D scan is its unit normal,
    which affects no pixel's position.
    """
    steps = compute_lps_steps(scan)
    if not steps:
        return None
    affine = compute_lps_affine(scan)
    normal = np.cross(steps["x"], steps["y"])
    z_step = steps.get("z", normal / np.linalg.norm(normal))
    origin = np.zeros(3) if affine is None else affine[:, -1]
    return np.column_stack([steps["x"], steps["y"], z_step, origin])


def is_sheared(matrix: np.ndarray) -> bool:
    """Return whether the axes of a 3 x 4 affine `matrix` are not orthogonal, as by gantry tilt."""
    directions = matrix[:, :3] / np.linalg.norm(matrix[:, :3], axis=0)
    return not np.allclose(directions.T @ directions, np.eye(3), atol=1e-4)


def convert_to_ascii(text: str) -> str:
    """Replace all but printable ASCII by "?", as well as the backslash, DICOM's value delimiter."""
    normalized_text = unicodedata.normalize("NFKC", text).replace("μ", "u")
    return re.sub(r"[^ -~]|\\", "?", normalized_text)
