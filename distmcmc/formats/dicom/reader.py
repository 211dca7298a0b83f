"""Read a DICOM file, or a directory that contains one series, as a scan."""

from collections import Counter
from itertools import islice
from pathlib import Path

import xarray as xr
from pydicom import Dataset, uid
from pydicom.misc import is_dicom

from distmcmc.errors import InputError
from distmcmc.formats.dicom.elements import read_text, suppress_pydicom_warnings
from distmcmc.formats.dicom.layout import FrameLayout, assemble_scan
from distmcmc.formats.dicom.nm import build_nm_layout
from distmcmc.formats.dicom.pixels import has_pixel_data, open_file
from distmcmc.formats.dicom.series import (
    build_slice_series_layout,
    build_volume_series_layout,
    has_slice_positions,
)
from distmcmc.formats.lazy import MAX_EAGER_BYTES
from distmcmc.formats.read_errors import wrap_read_errors

MAX_FILE_COUNT = 200_000
# In a series that is read lazily, all pixel data must stay on disk.
LAZY_DEFER_SIZE_BYTES = 1024
# Segmentation Storage and Label Map Segmentation Storage.
_SEGMENTATION_CLASS_UIDS = ("1.2.840.10008.5.1.4.1.1.66.4", "1.2.840.10008.5.1.4.1.1.66.7")


def read_dicom(path: Path) -> xr.DataArray:
    """Read an NM image, a series of slices or volumes, an enhanced image, or a segmentation."""
    with suppress_pydicom_warnings():
        datasets = _open_datasets(path)
        if not any(dataset.get("SOPClassUID") in _SEGMENTATION_CLASS_UIDS for dataset in datasets):
            return assemble_scan(_build_layout(datasets))
    if len(datasets) > 1:
        raise InputError(
            f"{path} contains a segmentation among {len(datasets)} files: specify one file."
        )
    # highdicom is slow to import.
    from distmcmc.formats.dicom.segmentation import read_segmentation

    return read_segmentation(Path(datasets[0].filename))


def open_layout(path: Path) -> FrameLayout:
    """Read the headers of a file or directory, and order its frames, without decoding pixels."""
    return _build_layout(_open_datasets(path))


def _open_datasets(path: Path) -> list[Dataset]:
    return _open_directory(path) if path.is_dir() else [open_file(path)]


def _build_layout(datasets: list[Dataset]) -> FrameLayout:
    if all(map(has_slice_positions, datasets)):
        return build_slice_series_layout(datasets)
    if len(datasets) == 1:
        return build_nm_layout(datasets[0])
    return build_volume_series_layout(datasets)


def _open_directory(directory: Path) -> list[Dataset]:
    """Open the images in `directory` and its subdirectories, which must be of one series."""
    entries = list(islice(directory.rglob("*"), MAX_FILE_COUNT + 1))
    if len(entries) > MAX_FILE_COUNT:
        raise InputError(
            f"{directory} contains over {MAX_FILE_COUNT:,} files: "
            "specify the directory of one series."
        )
    paths = [path for path in sorted(entries) if _is_dicom_candidate(path)]
    is_eager = sum(path.stat().st_size for path in paths) <= MAX_EAGER_BYTES
    defer_size_bytes = MAX_EAGER_BYTES if is_eager else LAZY_DEFER_SIZE_BYTES
    datasets = []
    for path in paths:
        with wrap_read_errors(f"{path} as DICOM"):
            dataset = open_file(path, defer_size_bytes)
            if _is_image_candidate(dataset):
                datasets.append(dataset)
    if not datasets:
        raise InputError(
            f"{directory} contains no DICOM image and is not a Zarr store: check the path."
        )
    _validate_single_series(directory, list(filter(has_pixel_data, datasets)))
    return datasets


def _is_dicom_candidate(path: Path) -> bool:
    """Return whether `path` is a non-hidden file with a DICOM suffix or the DICM prefix."""
    if path.name.startswith(".") or not path.is_file():
        return False
    return path.suffix.lower() in (".dcm", ".ima") or is_dicom(path)


def _is_image_candidate(dataset: Dataset) -> bool:
    """Return False only for a valid non-image object, such as a DICOMDIR or a report.

    A corrupt file is a candidate, so that it causes an error instead of being skipped.
    """
    if has_pixel_data(dataset):
        return True
    sop_class = read_text(dataset.file_meta, "MediaStorageSOPClassUID")
    return not sop_class or "Image Storage" in uid.UID(sop_class).name


def _validate_single_series(directory: Path, datasets: list[Dataset]) -> None:
    series_uids = [read_text(dataset, "SeriesInstanceUID") for dataset in datasets]
    file_counts = Counter(series_uids)
    if len(file_counts) <= 1:
        return
    example_paths = {
        series_uid: Path(dataset.filename).relative_to(directory)
        for series_uid, dataset in zip(series_uids, datasets, strict=True)
    }
    series_summary = "; ".join(
        f"{file_count} like {example_paths[series_uid]}"
        for series_uid, file_count in file_counts.most_common(4)
    )
    raise InputError(
        f"{directory} contains files of {len(file_counts)} series ({series_summary}): "
        "specify one file, or a directory with one series."
    )
