"""Pixel spacing and orientation from the attributes of the DICOM Image Plane Module."""

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset

from distmcmc.formats.dicom.elements import read_vector

type Directions = dict[str, NDArray[np.float64]]


def read_pixel_spacing(header: Dataset) -> dict[str, float | None]:
    """Return the spacing in mm along y and x, or an empty dict if PixelSpacing is absent."""
    spacing_mm = read_vector(header, "PixelSpacing", 2)  # Row spacing, then column spacing.
    return {} if spacing_mm is None else {"y": spacing_mm[0], "x": spacing_mm[1]}


def read_plane_directions(header: Dataset) -> Directions | None:
    """Return the LPS directions of increasing y and x, and the plane's unit normal as z.

    Return None if ImageOrientationPatient is absent or degenerate.
    """
    direction_cosines = read_vector(header, "ImageOrientationPatient", 6)
    if direction_cosines is None:
        return None
    x_direction = direction_cosines[:3]
    y_direction = direction_cosines[3:]
    normal = np.cross(x_direction, y_direction)
    normal_length = np.linalg.norm(normal)
    if normal_length < 0.5:
        return None
    return {"z": normal / normal_length, "y": y_direction, "x": x_direction}
