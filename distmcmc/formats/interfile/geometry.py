"""The voxel spacing and the patient geometry of an Interfile study."""

import math

import numpy as np

from distmcmc.formats.interfile.header import InterfileHeader
from distmcmc.formats.patient_geometry import make_geometry
from distmcmc.model.scan import ScanLabels

# STIR's x, y and z are fixed to the scanner. These signs convert them to LPS.
STIR_AXIS_SIGNS = {
    ("headin", "supine"): (1, 1, -1),
    ("headin", "prone"): (-1, -1, -1),
    ("feetin", "supine"): (-1, 1, 1),
    ("feetin", "prone"): (1, -1, 1),
}


def read_geometry(header: InterfileHeader) -> ScanLabels:
    """Return the `patient_geometry` from STIR's `first pixel offset (mm)`, and `notes`.

    Interfile 3.3 defines no position, and CASToR uses the key for the centre of the field of view.
    """
    offsets_mm = [header.read_number(f"first pixel offset (mm) [{axis}]") for axis in (1, 2, 3)]
    if (
        None in offsets_mm
        or "castor" in header.get_normalized_text("version of keys")
        or header.get_text("CASToR version")
    ):
        return {}
    orientation = header.get_normalized_text("patient orientation").removeprefix("unknown")
    rotation = header.get_normalized_text("patient rotation").removeprefix("unknown")
    signs = STIR_AXIS_SIGNS.get((orientation or "headin", rotation or "supine"))
    if signs is None:
        return {"notes": ["The patient is neither supine nor prone, so the position is unknown."]}
    directions = dict(zip("xyz", np.diag(signs), strict=True))
    geometry = make_geometry(np.array(offsets_mm) * signs + 0.0, directions)
    notes = []
    if not (orientation and rotation):
        notes.append(
            "The header lacks 'patient orientation' or 'patient rotation': as in STIR, the "
            "defaults are head first and supine."
        )
    return {"patient_geometry": geometry, "notes": notes}


def read_spacing(header: InterfileHeader) -> ScanLabels:
    """Return `spacing` in mm, and `notes` if the unit of the slice separation is ambiguous."""
    spacing = {
        dim: header.read_number(f"scaling factor (mm/pixel) [{axis}]")
        for axis, dim in enumerate("xyz", 1)
    }
    pixel_size_mm = spacing["x"]
    separation_px = header.read_number("centre-centre slice separation (pixels)")
    if separation_px is None and header.read_number("slice thickness (pixels)") == 1:
        separation_px = 1.0  # The standard's default, which the slice thickness confirms.
    if spacing["z"] or not pixel_size_mm or not separation_px:
        return {"spacing": spacing}
    if separation_px != 1 and math.isclose(separation_px, pixel_size_mm, rel_tol=1e-3):
        note = (
            f"The slice separation of {separation_px:g} pixels equals the pixel size, so it may "
            f"mean {separation_px:g} mm or {separation_px * pixel_size_mm:g} mm; "
            "the z spacing is left unknown."
        )
        return {"spacing": spacing, "notes": [note]}
    return {"spacing": spacing | {"z": abs(separation_px) * pixel_size_mm}}
