"""The NIfTI writer, based on nibabel: float32, with a BIDS sidecar."""

import json
from pathlib import Path

import nibabel
import numpy as np
from nibabel.openers import ImageOpener

from distmcmc.errors import InputError
from distmcmc.formats.export_image import (
    ExportImage,
    compute_xyz_to_lps,
    convert_to_ascii,
    is_sheared,
    load_slabs,
)
from distmcmc.formats.nifti.bids import get_sidecar_path, read_sidecar
from distmcmc.formats.nifti.reader import RAS_TO_LPS
from distmcmc.formats.patient_geometry import compute_lps_affine
from distmcmc.formats.row_order import TOP_DOWN, get_row_direction
from distmcmc.model.scan import get_spacing_mm

_MAX_NIFTI1_AXIS_LENGTH = 2**15 - 1
_MAX_DESCRIPTION_LENGTH = 79
_SIDECAR_OWNER_SUFFIXES = (".nii", ".nii.gz", ".hdr")


def list_sibling_images(path: Path) -> list[Path]:
    """Return the other NIfTI images that share the sidecar of `path`."""
    stem = get_sidecar_path(path).stem
    candidates = (path.with_name(stem + suffix) for suffix in _SIDECAR_OWNER_SUFFIXES)
    return [candidate for candidate in candidates if candidate != path and candidate.is_file()]


def reject_foreign_sidecar(path: Path) -> None:
    """Reject a path whose sidecar belongs to, or would be read with, another program's image."""
    sidecar_path = get_sidecar_path(path)
    if sidecar_path.is_file():
        try:
            is_export = "distmcmc" in read_sidecar(path)
        except InputError:
            is_export = False
        if not is_export:
            raise InputError(
                f"{sidecar_path} exists and is not the sidecar of an export, so it is never "
                "replaced: choose another path."
            )
    elif sibling_paths := list_sibling_images(path):
        raise InputError(
            f"The sidecar {sidecar_path.name} would also describe {sibling_paths[0]}: "
            "choose another path."
        )


def write_nifti(image: ExportImage, path: Path) -> list[str]:
    """Write `image` and its sidecar in bounded memory, and return notes for the user."""
    scan = image.scan
    file_dims = ["x", "y", "z", image.frame_dim]
    axis_count = max(file_dims.index(str(dim)) for dim in scan.dims) + 1
    is_nifti1 = max(scan.shape) <= _MAX_NIFTI1_AXIS_LENGTH
    header = nibabel.Nifti1Header() if is_nifti1 else nibabel.Nifti2Header()
    header.set_data_shape([scan.sizes.get(dim, 1) for dim in file_dims[:axis_count]])
    header.set_data_dtype(np.float32)
    header.set_slope_inter(1, 0)
    notes = _set_geometry(header, image)
    _set_timing(header, image)
    description = f"{image.title}, {image.units}" if image.units else image.title
    header["descrip"] = convert_to_ascii(description)[:_MAX_DESCRIPTION_LENGTH]
    with ImageOpener(str(path), "wb") as file:
        header.write_to(file)
        for slab in load_slabs(scan.data):
            file.fobj.write(slab.astype(np.float32, copy=False).data.cast("B"))
    get_sidecar_path(path).write_text(json.dumps(_create_sidecar(image, notes), indent=2) + "\n")
    return notes


def _set_geometry(header: nibabel.Nifti1Header, image: ExportImage) -> list[str]:
    """Set the spacing, the sform and the qform, and return notes on what is unknown."""
    spacing_mm = get_spacing_mm(image.scan)
    matrix = compute_xyz_to_lps(image.scan)
    # One unit applies to all axes, so it would turn an unknown spacing into 1 mm.
    if not all(spacing_mm.values()):
        return ["The header states no spacing: a viewer's mm are pixels."]
    header.set_xyzt_units("mm")
    header["pixdim"][1:4] = [spacing_mm.get(dim, 1.0) for dim in "xyz"]
    is_positioned = compute_lps_affine(image.scan) is not None
    notes = []
    if matrix is None:
        notes.append("The orientation is unknown: a viewer's left and right are arbitrary.")
        if get_row_direction(image.scan) != TOP_DOWN:
            return notes
        # Without an affine the rows would be bottom-up, and so would a mask drawn on the export.
        matrix = np.column_stack([np.diag(header["pixdim"][1:4]), np.zeros(3)])
    elif not is_positioned:
        notes.append("The position in the patient is unknown: the image is centred on 0.")
    if image.scan.attrs.get("stage_origin") and not is_positioned:
        linear_axes = (image.get_linear_axis(dim) for dim in "xyz")
        matrix[:, 3] = [axis.first if axis else 0.0 for axis in linear_axes]
    elif not is_positioned:  # An origin of 0 would be read as ITK's placeholder geometry.
        centre = [(image.scan.sizes.get(dim, 1) - 1) / 2 for dim in "xyz"]
        matrix[:, 3] = -matrix[:, :3] @ centre
    affine = np.vstack([RAS_TO_LPS[:, None] * matrix, [0, 0, 0, 1]])
    code = "scanner" if is_positioned else "aligned"
    header.set_sform(affine, code)
    if not is_sheared(matrix):  # A quaternion cannot represent a shear.
        header.set_qform(affine, code)
    return notes


def _set_timing(header: nibabel.Nifti1Header, image: ExportImage) -> None:
    """Set the header's one frame interval. Irregular timing is only in the sidecar."""
    if time_axis := image.get_linear_axis("time"):
        length_unit, _ = header.get_xyzt_units()
        header.set_xyzt_units(length_unit, "sec")
        header["toffset"] = time_axis.first
        header["pixdim"][4] = time_axis.step
    elif image.frame_dim:
        header["pixdim"][4] = 0


def _create_sidecar(image: ExportImage, notes: list[str]) -> dict[str, object]:
    metadata = image.create_metadata()
    fields = {
        "Description": image.format_description(notes),
        "Modality": metadata.get("modality"),
        "Units": image.units or "n/a",
        "FrameTimesStart": metadata.get("frame_start_s"),
        "FrameDuration": metadata.get("frame_duration_s"),
        "InjectionStart": metadata.get("injection_start_s"),
        "ImageDecayCorrected": metadata.get("decay_corrected"),
        "ImageDecayCorrectionTime": metadata.get("decay_reference_s"),
        "RadionuclideHalfLife": metadata.get("half_life_s"),
        "distmcmc": metadata,
    }
    if image.frame_dim is None:
        for field, name in {"FrameTimesStart": "start_s", "FrameDuration": "duration_s"}.items():
            fields[field] = [metadata[name]] if name in metadata else None
    return {name: value for name, value in fields.items() if value is not None}
