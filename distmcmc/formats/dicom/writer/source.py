"""Open the run's DICOM input, and verify that it matches the result."""

import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from pydicom import Dataset

from distmcmc.errors import InputError
from distmcmc.formats.dicom.elements import suppress_pydicom_warnings
from distmcmc.formats.dicom.layout import FrameLayout, assemble_scan
from distmcmc.formats.dicom.pixels import Frame
from distmcmc.formats.dicom.reader import open_layout
from distmcmc.formats.dicom.timestamps import Timestamp
from distmcmc.formats.dicom.writer.cropping import SOURCE_MISMATCH_REMEDY, crop_to_map
from distmcmc.formats.export_image import ExportImage, load_slabs
from distmcmc.formats.read_errors import wrap_read_errors
from distmcmc.storage.accessors import get_metadata


class SourceSeries(NamedTuple):
    """The part of the input that a map covers, and its frames in C order."""

    scan: xr.DataArray
    frames: list[Frame]
    time_zero: Timestamp | None
    uncropped_scan: xr.DataArray

    @property
    def first_header(self) -> Dataset:
        """The header of the first frame."""
        return self.frames[0].header

    @property
    def modality(self) -> str:
        """The value of Modality, which defaults to NM."""
        return self.first_header.get("Modality") or "NM"


def open_source(
    path: str | os.PathLike[str] | None, result: xr.DataTree, image: ExportImage
) -> SourceSeries:
    """Open the DICOM input at `path`, and check that its grid and pixels match `result`."""
    if path is None:
        raise InputError(
            "DICOM requires patient and study data, which a result does not contain: pass the "
            "run's DICOM file or directory as --source, or export to another format."
        )
    with wrap_read_errors(f"{path} as DICOM"), suppress_pydicom_warnings():
        source = select_source(open_layout(Path(path).expanduser().absolute()), image)
        _validate_derivable(source)
        _validate_same_values(source, result)
    return source


def select_source(layout: FrameLayout, image: ExportImage) -> SourceSeries:
    """Apply the run's `axes`, `select`, `spacing` and `frame_duration`, and any crop."""
    uncropped_scan = assemble_scan(layout)
    scan, frame_indices = crop_to_map(uncropped_scan, image.scan)
    frames = [layout.frames[index] for index in frame_indices]
    frames = _apply_run_timing(frames, scan, image.scan)
    return SourceSeries(scan, frames, layout.time_zero, uncropped_scan)


def _apply_run_timing(
    frames: list[Frame], scan: xr.DataArray, map_scan: xr.DataArray
) -> list[Frame]:
    """Return `frames` with the starts and durations that the run's options added or replaced."""

    def get_durations(array: xr.DataArray) -> NDArray[np.float64]:
        return np.array(array.coords.get("frame_duration", array.attrs.get("duration_s")), float)

    def repeat_values(values: NDArray[np.float64]) -> list[float]:
        return np.repeat(values, len(frames) // values.size).tolist()

    durations_s = get_durations(map_scan)
    if not np.isnan(durations_s).any() and not np.allclose(durations_s, get_durations(scan)):
        pairs = zip(frames, repeat_values(durations_s), strict=True)
        frames = [frame._replace(duration_s=duration_s) for frame, duration_s in pairs]
    starts_s = np.array(map_scan.coords.get("time", map_scan.attrs.get("start_s")), float)
    has_no_starts = frames[0].start_s is None or ("time" in scan.dims and "time" not in scan.coords)
    if has_no_starts and not np.isnan(starts_s).any():
        pairs = zip(frames, repeat_values(starts_s), strict=True)
        frames = [frame._replace(start_s=start_s) for frame, start_s in pairs]
    return frames


def _validate_derivable(source: SourceSeries) -> None:
    if source.modality not in ("NM", "PT", "OT"):
        raise InputError(
            f"The source is neither NM nor PET (Modality={str(source.modality)[:16]}): "
            "export to another format."
        )
    if not source.first_header.get("StudyInstanceUID"):
        raise InputError("The source has no StudyInstanceUID: export to another format.")


def _validate_same_values(source: SourceSeries, result: xr.DataTree) -> None:
    """Check that the source's pixels equal the run's counts wherever the exposure is positive."""
    scan = source.scan
    run_counts = result["observed_data/counts"]
    run_exposure = result["constant_data/exposure"]
    if run_counts.dims != scan.dims:
        raise InputError(
            "The run used a system matrix, so its image grid is not the source's: "
            "export to another format."
        )
    metadata = get_metadata(result)
    if metadata.is_approximate:  # The store contains equivalent counts.
        scan = scan / _select_noise_scales(np.array(metadata.noise_scale, float), scan, result)
    differing_count = 0
    exceeds_source = False
    slab_iterators = (load_slabs(array.data) for array in (scan, run_counts, run_exposure))
    for expected, counts, exposure in zip(*slab_iterators, strict=True):
        # The tolerance allows for the store's float32.
        is_different = ~np.isclose(counts, expected, rtol=1e-5, atol=1e-30) & (exposure > 0)
        differing_count += int(np.count_nonzero(is_different))
        exceeds_source |= bool((counts[is_different] > expected[is_different].clip(0)).any())
    # A run subtracts negative voxels from their neighbours, which may lie outside a crop.
    if differing_count and (exceeds_source or source.uncropped_scan.min() >= 0):
        raise InputError(
            f"{differing_count:,} of the source's pixels differ from the run's: "
            f"{SOURCE_MISMATCH_REMEDY}."
        )


def _select_noise_scales(
    scales: NDArray[np.float64], scan: xr.DataArray, result: xr.DataTree
) -> xr.DataArray:
    """Return those of the run's noise `scales` that apply to `scan`: one, or one for each frame."""
    if scales.ndim == 0 or scales.size == scan.sizes.get("time"):
        return xr.DataArray(scales, dims=["time"] * scales.ndim)
    # `scales` still lists the frames that were cropped away, so match by each frame's total.
    other_axes = tuple(axis for axis, dim in enumerate(scan.dims) if dim != "time")
    is_measured = result["constant_data/exposure"].data > 0
    totals = np.asarray((scan.data * is_measured).sum(other_axes, dtype=float))
    counts = np.asarray(result["observed_data/counts"].data.sum(other_axes, dtype=float))
    indices = np.abs(counts[..., None] * scales - totals[..., None]).argmin(-1)
    return xr.DataArray(scales[indices], dims=["time"] * totals.ndim)
