"""The reader of plain TIFF, ImageJ and OME-TIFF files, based on tifffile."""

import logging
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tifffile
import xarray as xr

from distmcmc.errors import InputError
from distmcmc.formats.annotation import apply_annotation
from distmcmc.formats.lazy import (
    Region,
    check_decode_size,
    check_file_size,
    check_shape,
    load_by_region,
    load_raw_array,
)
from distmcmc.formats.tiff import imagej, ome_xml
from distmcmc.model.scan import LOSSY_COMPRESSION_REASON, PixelArray, drop_singleton_dims, make_scan

_DIMS_BY_AXIS_CODE = {"T": "time", "Z": "z", "Y": "y", "X": "x", "C": "window"}
_LOSSY_COMPRESSIONS = (
    tifffile.COMPRESSION.JPEG,
    tifffile.COMPRESSION.OJPEG,
    tifffile.COMPRESSION.JPEG_LOSSY,
)
_CORRUPTION_LOG_PATTERN = re.compile(
    "missing|corrupt|truncated (strip|tile)|invalid page|failed to (read|reshape)|no pages",
    re.IGNORECASE,
)


class _TiffSource(NamedTuple):
    """The TIFF file to open, and its OME-XML if that is in another file."""

    path: Path
    companion_xml: str | None = None


class _Stack(NamedTuple):
    """Pixel values, and tifffile's one-letter code of each of their axes."""

    values: PixelArray
    axis_codes: str


def read_tiff(path: Path) -> xr.DataArray:
    """Read the first series of a TIFF file, or of the set that an OME companion file lists."""
    source = _resolve_companion(path)
    with (
        _raise_on_logged_corruption(source.path),
        tifffile.TiffFile(source.path, omexml=source.companion_xml) as tiff,
    ):
        series = tiff.series[0]
        stack = _Stack(_load_series(source, series), series.axes)
        notes = None
        if len(tiff.series) > 1 and not tiff.is_ome and _is_appended_stack(tiff.series):
            planes = [_load_series(_TiffSource(source.path), plane) for plane in tiff.series]
            stack = _Stack(np.stack(planes), "Q" + series.axes)
        elif len(tiff.series) > 1:
            notes = [f"The file contains {len(tiff.series)} images; the first is read."]
        if "S" in stack.axis_codes:
            stack = _convert_samples_to_channels(source.path, tiff, stack)
        values = stack.values
        frame_count = series.sizes.get("T", 0)
        xml = tiff.ome_metadata if tiff.is_ome else None
        if xml:
            labels = ome_xml.parse_calibration(xml, frame_count)
        else:
            labels = imagej.parse_calibration(tiff, frame_count)
            values = imagej.apply_value_calibration(values, tiff.imagej_metadata or {})
        if series.keyframe.compression in _LOSSY_COMPRESSIONS:
            labels |= {"lossy": True, "not_counts": LOSSY_COMPRESSION_REASON}
    dims = [_DIMS_BY_AXIS_CODE.get(code) for code in stack.axis_codes]
    labels = {"format": "tiff", "notes": notes, **labels}
    scan = make_scan(values, dims, **labels)
    scan = drop_singleton_dims(scan, scan.dims[:-2])
    return apply_annotation(scan, ome_xml.parse_annotation(xml)) if xml else scan


def _resolve_companion(path: Path) -> _TiffSource:
    if path.suffix.lower() == ".ome":
        return _TiffSource(ome_xml.find_first_tiff(path), path.read_text(encoding="utf-8-sig"))
    with _raise_on_logged_corruption(path), tifffile.TiffFile(path) as tiff:
        xml = tiff.ome_metadata
    companion_path = ome_xml.find_companion(path, xml) if xml else None
    if companion_path is None:
        return _TiffSource(path)
    if companion_path.suffix.lower() in (".ome", ".xml"):
        return _TiffSource(path, companion_path.read_text(encoding="utf-8-sig"))
    return _TiffSource(companion_path)  # Another TIFF file of the set contains the metadata.


def _convert_samples_to_channels(path: Path, tiff: tifffile.TiffFile, stack: _Stack) -> _Stack:
    """Merge the sample axis S into the channel axis C. An 8-bit RGB image must be grey."""
    values = stack.values
    codes = stack.axis_codes
    photometric = tiff.pages.first.photometric
    is_rgb = photometric != tifffile.PHOTOMETRIC.MINISBLACK and codes.endswith("S")
    if is_rgb and values.dtype.itemsize == 1 and not tiff.is_ome:
        if (values[..., :3] != values[..., :1]).any():
            raise InputError(f"{path.name} is a colour image: save the counts in greyscale.")
        return _Stack(values[..., 0], codes[:-1])
    if codes == "SYX" and photometric == tifffile.PHOTOMETRIC.RGB and tiff.is_shaped:
        return stack  # tifffile writes any array of 3 or 4 planes like this, so S stays unnamed.
    leading_codes = "".join(code for code in codes if code not in "CSYX")
    values = values.transpose(
        [codes.index(code) for code in leading_codes + "CSYX" if code in codes]
    )
    shape = (*values.shape[: len(leading_codes)], -1, *values.shape[-2:])
    return _Stack(values.reshape(shape), leading_codes + "CYX")


@contextmanager
def _raise_on_logged_corruption(path: Path) -> Iterator[None]:
    """Raise `InputError` where tifffile would log corruption, then drop or zero-fill frames."""
    errors: list[InputError] = []

    def filter_record(record: logging.LogRecord) -> bool:
        if _CORRUPTION_LOG_PATTERN.search(record.getMessage()):
            errors.append(
                InputError(f"{path.name} is truncated or lacks frames: copy or export it again.")
            )
            # Raise in the reading thread: several threads may read, and they share the logger.
            raise errors[0]
        return False

    tifffile.logger().addFilter(filter_record)
    try:
        yield
    finally:
        tifffile.logger().removeFilter(filter_record)
    if errors:  # tifffile caught the exception.
        raise errors[0]


def _is_appended_stack(all_series: tifffile.TiffSeries) -> bool:
    """Return whether the series are the planes of a stack that was saved one plane at a time."""
    first = all_series[0]
    return first.ndim == 2 and all(series.shape == first.shape for series in all_series)


def _load_series(source: _TiffSource, series: tifffile.TiffPageSeries) -> PixelArray:
    """Load contiguous pixels directly and others through tifffile, after checking their size."""
    check_shape(series.shape)
    tiff = series.parent
    assert tiff is not None  # The series was read from a file.
    if series.dataoffset is not None and not series.is_multifile:
        dtype = series.dtype.newbyteorder(tiff.byteorder)
        return load_raw_array(source.path, series.shape, dtype, series.dataoffset)
    page = series.keyframe
    check_decode_size(page.chunks)
    if len(page.dataoffsets) < math.prod(page.chunked):
        raise InputError(
            f"{source.path.name} lacks data for its shape {series.shape}: export it again."
        )
    # The conversion rejects a tag whose type was corrupted to a string.
    offsets = np.array(page.dataoffsets, np.int64)
    check_file_size(source.path, int((offsets + np.array(page.databytecounts, np.int64)).max()))
    read_region = partial(_read_region, source, tiff.series.index(series))
    return load_by_region(read_region, series.shape, series.dtype, read_all=series.asarray)


def _read_region(source: _TiffSource, series_index: int, region: Region) -> np.ndarray:
    with _raise_on_logged_corruption(source.path):
        return tifffile.imread(
            source.path, series=series_index, level=0, selection=region, omexml=source.companion_xml
        )
