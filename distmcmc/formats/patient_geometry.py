"""The position and orientation of a scan in the patient coordinate system.

`attrs["patient_geometry"]` contains `directions`, a unit vector for each spatial axis, and
`origin`, in mm, or None if only the orientation is known. Both are in DICOM's LPS frame (left,
posterior, superior). A pixel's position is origin + sum(coordinate * direction), so the geometry
remains valid when the scan is sliced, flipped or transposed.
"""

from collections.abc import Mapping

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from distmcmc.model.scan import PatientGeometry, get_spacing_mm

_MIN_PARALLEL_COSINE = 0.9999


def make_geometry(
    origin: ArrayLike | None, directions: Mapping[str, ArrayLike]
) -> PatientGeometry | None:
    """Normalize `directions` into a geometry; None if they are non-finite or linearly dependent."""
    vectors = np.array(list(directions.values()), float)
    if not np.isfinite(vectors).all() or np.linalg.matrix_rank(vectors, 1e-9) < len(vectors):
        return None
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    vectors += 0.0  # Converts -0.0 to 0.0.
    return {
        "origin": None if origin is None else np.asarray(origin, float).tolist(),
        "directions": dict(zip(directions, vectors.tolist(), strict=True)),
    }


def compute_lps_steps(scan: xr.DataArray) -> dict[str, np.ndarray] | None:
    """Return the LPS displacement in mm between successive pixels of each spatial axis.

    Each has shape (3,). The result is None if a spacing or a direction is unknown.
    """
    directions = scan.attrs.get("patient_geometry", {}).get("directions", {})
    steps = {}
    for dim, spacing_mm in get_spacing_mm(scan).items():
        if spacing_mm is None or dim not in directions:
            return None
        sign = -1 if scan[dim].values[-1] < scan[dim].values[0] else 1
        steps[dim] = sign * spacing_mm * np.array(directions[dim])
    return steps


def compute_lps_affine(scan: xr.DataArray) -> np.ndarray | None:
    """Return the affine map from homogeneous indices (z, y, x, 1) to LPS mm, or None if unknown.

    Its shape is (3, spatial axis count + 1).
    """
    steps = compute_lps_steps(scan)
    geometry = scan.attrs.get("patient_geometry")
    if steps is None or geometry is None or geometry["origin"] is None:
        return None
    first_position = np.array(geometry["origin"])
    for dim, direction in geometry["directions"].items():
        if dim in scan.coords:  # Includes the scalar coordinate of a selected slice.
            first_position = first_position + scan[dim].values.flat[0] * np.array(direction)
    return np.column_stack([*steps.values(), first_position])


def reorient_like(image: xr.DataArray, scan: xr.DataArray) -> xr.DataArray | None:
    """Permute and flip the axes of `image` to match those of `scan`; None unless parallel."""
    image_steps = compute_lps_steps(image)
    scan_steps = compute_lps_steps(scan)
    if not image_steps or not scan_steps or image_steps.keys() != scan_steps.keys():
        return None
    cosines = _normalize_steps(image_steps) @ _normalize_steps(scan_steps).T
    if np.abs(cosines).max(axis=1).min() < _MIN_PARALLEL_COSINE:
        return None
    dims = list(image_steps)
    scan_axes = np.abs(cosines).argmax(axis=1)
    new_names = {dim: dims[axis] for dim, axis in zip(dims, scan_axes, strict=True)}
    signs = np.sign(cosines[range(len(dims)), scan_axes]).astype(int)
    flips = {dim: slice(None, None, sign) for dim, sign in zip(dims, signs, strict=True)}
    geometry = image.attrs["patient_geometry"]
    directions = {new_names.get(dim, dim): vector for dim, vector in geometry["directions"].items()}
    reoriented_image = image.isel(flips).rename(new_names).transpose(..., *dims)
    return reoriented_image.assign_attrs(patient_geometry=geometry | {"directions": directions})


def _normalize_steps(steps: dict[str, np.ndarray]) -> np.ndarray:
    return np.array([step / np.linalg.norm(step) for step in steps.values()])
