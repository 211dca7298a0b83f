"""The reader of NIfTI-1, NIfTI-2 and Analyze 7.5, as one file or a pair, based on nibabel."""

import math
from pathlib import Path

import nibabel
import numpy as np
import xarray as xr
from nibabel.arrayproxy import ArrayProxy

from distmcmc.errors import InputError
from distmcmc.formats.annotation import (
    Annotation,
    apply_annotation,
    create_annotation,
    validate_annotation,
)
from distmcmc.formats.lazy import (
    MAX_GZIP_RATIO,
    check_file_size,
    check_shape,
    load_by_region,
    load_raw_array,
)
from distmcmc.formats.nifti.bids import parse_sidecar, read_sidecar
from distmcmc.formats.patient_geometry import make_geometry
from distmcmc.formats.row_order import UNSPECIFIED
from distmcmc.model.scan import MM_PER_UNIT, PixelArray, ScanLabels, drop_singleton_dims, make_scan

RAS_TO_LPS = np.array([-1.0, -1.0, 1.0])

_FILE_DIMS = ("x", "y", "z", "time", "window")
_MAX_FORM_DISTANCE_PX = 0.1


def read_nifti(path: Path, role: str | None = None) -> xr.DataArray:
    """Read an image and its BIDS sidecar.

    An image with a `role`, such as "mask", keeps a z axis of length 1, and has no timing notes.
    """
    # With the file kept open, chunks that are read in order share one decompression pass.
    image = nibabel.load(path, mmap=False, keep_file_open=True)
    if not isinstance(image, nibabel.AnalyzeImage):  # The base class of the NIfTI classes.
        raise InputError(f"{path.name} is a {type(image).__name__}: save it as a NIfTI volume.")
    if math.prod(image.shape[5:]) != 1:
        raise InputError(f"{path.name} has shape {image.shape}: save one image of 2 to 5 axes.")
    values = _read_values(image)
    # An Analyze header is a NIfTI header without orientation.
    header = image.header
    if not isinstance(header, nibabel.Nifti1Header):
        header = nibabel.Nifti1Header.from_header(header)
    sidecar = read_sidecar(path)
    labels = parse_sidecar(sidecar)
    dims: list[str | None] = list(_FILE_DIMS[: values.ndim][::-1])
    geometry = _parse_geometry(header)
    timing = _parse_timing(header, labels.pop("starts"), labels.pop("durations"), dims)
    timing_notes = (labels.pop("notes") or []) + (timing.pop("notes", None) or [])
    notes = (geometry.pop("notes", None) or []) + ([] if role else timing_notes)
    # Planar images are stored as one slice, and some writers give every image a fourth axis.
    padding_dims = ["window"]
    if "FrameTimesStart" not in sidecar:
        padding_dims.append("time")
    if not (role and geometry.get("patient_geometry")):  # A mask can be one slice of a volume.
        padding_dims.append("z")
    if "axis_calibration" in timing:
        dims[0] = None
        timing["axis_calibration"]["z_step_mm"] = geometry.get("spacing", {}).get("z")
    labels = {"format": "nifti", "notes": notes or None, **labels, **geometry, **timing}
    scan = make_scan(values, dims, **labels)
    if "distmcmc" in sidecar and _is_export(header):
        annotation = validate_annotation(sidecar["distmcmc"])
        scan = _apply_export_annotation(scan, annotation)
        annotated_sizes = dict(annotation.get("sizes") or [])
        padding_dims = [dim for dim in padding_dims if dim not in annotated_sizes]
    return drop_singleton_dims(scan, padding_dims)


def _is_export(header: nibabel.Nifti1Header) -> bool:
    return "distmcmc" in str(header["descrip"])


def _apply_export_annotation(scan: xr.DataArray, annotation: Annotation) -> xr.DataArray:
    """Apply the fields of `annotation` that neither the header nor the BIDS fields represent.

    Those two take precedence, since other programs update only them.
    """
    names = ["sizes", "row_direction", "wcs", "stage", "spacing_arcsec"]
    if "affine_lps_mm" not in annotation:  # Then the header's geometry is a placeholder.
        names += ["spacing_mm", "directions_lps", "affine_lps_mm"]
    if "gate" in dict(annotation.get("sizes") or []):
        names += ["start_s", "duration_s"]
    merged_annotation = create_annotation(scan) | {name: annotation.get(name) for name in names}
    return apply_annotation(scan, validate_annotation(merged_annotation))


def _read_values(image: nibabel.AnalyzeImage) -> PixelArray:
    """Load the first five axes in C order, with the header's slope and intercept applied."""
    path = Path(str(image.file_map["image"].filename))
    proxy = image.dataobj
    assert isinstance(proxy, ArrayProxy)  # The image was loaded from a file.
    if proxy.ndim > 5:
        proxy = proxy.reshape(proxy.shape[:5])
    check_shape(proxy.shape)
    is_compressed = path.suffix.lower() == ".gz"
    is_scaled = proxy.slope != 1 or proxy.inter != 0
    if not (is_compressed or is_scaled):
        return load_raw_array(path, proxy.shape[::-1], proxy.dtype, proxy.offset)
    byte_count = proxy.offset + math.prod(proxy.shape) * proxy.dtype.itemsize
    check_file_size(path, byte_count, MAX_GZIP_RATIO if is_compressed else 1)
    dtype = float if is_scaled else proxy.dtype
    return load_by_region(lambda region: proxy[region[::-1]].T, proxy.shape[::-1], dtype)


def _parse_geometry(header: nibabel.Nifti1Header) -> ScanLabels:
    """Return the spacing, the patient geometry or row direction, and notes on them."""
    is_oriented = bool(header["sform_code"] or header["qform_code"])
    length_unit, _ = header.get_xyzt_units()
    mm_per_unit = MM_PER_UNIT.get(length_unit)
    if is_oriented:
        affine = header.get_best_affine()[:3]
    else:
        affine = np.column_stack([np.diag(header["pixdim"][1:4]), np.zeros(3)])
    if mm_per_unit is None and np.array_equal(np.abs(affine), np.eye(3, 4)):
        return {"row_direction": UNSPECIFIED}  # Writers default to the identity without a unit.
    *steps, origin = (RAS_TO_LPS[:, None] * affine * (mm_per_unit or 1.0)).T
    directions = dict(zip(_FILE_DIMS, steps, strict=False))
    notes = [] if mm_per_unit else ["The header names no unit of length; mm is assumed."]
    labels: ScanLabels = {
        # The header is in float32, which has 7 significant digits.
        "spacing": {dim: float(f"{math.hypot(*step):.7g}") for dim, step in directions.items()},
        "patient_geometry": make_geometry(origin, directions) if is_oriented else None,
        "notes": notes + _compare_forms(header, mm_per_unit or 1.0),
    }
    if not is_oriented and _is_export(header):
        labels["row_direction"] = UNSPECIFIED  # An export has the row order of its input.
    return labels


def _compare_forms(header: nibabel.Nifti1Header, mm_per_unit: float) -> list[str]:
    """Return a note if the sform and the qform disagree at a corner of the image."""
    if not (header["sform_code"] and header["qform_code"]):
        return []
    last_indices = np.append(header["dim"][1:4] - 1, 1)
    corners = np.array([(*corner, 1) for corner in np.ndindex(2, 2, 2)]) * last_indices
    distance = np.linalg.norm((header.get_sform() - header.get_qform()) @ corners.T, axis=0).max()
    if distance <= _MAX_FORM_DISTANCE_PX * header["pixdim"][1:3].min():
        return []
    return [
        f"The NIfTI sform and qform are up to {distance * mm_per_unit:.3g} mm apart: the sform is "
        "used. Programs that use the qform show the image at another position."
    ]


def _parse_timing(
    header: nibabel.Nifti1Header,
    starts: np.ndarray | None,
    durations: np.ndarray | None,
    dims: list[str | None],
) -> ScanLabels:
    """Return the timing in s from the sidecar's `starts` and `durations`, or else the header's."""
    listed_count = max(0 if values is None else values.size for values in (starts, durations))
    if "time" not in dims and listed_count > 1:
        if "z" not in dims or listed_count != header["dim"][3]:
            raise InputError(
                f"The image has 1 frame but its timing lists {listed_count}: correct the sidecar."
            )
        # Converters save a planar dynamic study as slices, so `--axes` must name that axis.
        return {"axis_calibration": {"starts": starts, "durations": durations}}
    if "time" not in dims:
        return {
            "start_s": None if starts is None else starts.item(),
            "duration_s": None if durations is None else durations.item(),
        }
    frame_count = int(header["dim"][4])
    interval_s = float(header["pixdim"][4])
    _, time_unit = header.get_xyzt_units()
    if frame_count == 1 and starts is None:
        return {"duration_s": None if durations is None else durations.item()}
    if listed_count:
        return {"starts": starts, "durations": durations}
    # Converters leave the interval at 1, or write one frame's duration in ms if frames differ.
    if time_unit == "sec" and interval_s > 0 and interval_s != 1:
        return {
            "starts": float(header["toffset"]) + np.arange(frame_count) * interval_s,
            "durations": np.full(frame_count, interval_s),
            "notes": [
                f"No BIDS sidecar: each frame is assumed to last the header's {interval_s:g} s."
            ],
        }
    return {
        "notes": ["No frame timing: add a BIDS sidecar with FrameTimesStart and FrameDuration."]
    }
