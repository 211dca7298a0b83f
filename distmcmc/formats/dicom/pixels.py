"""Open DICOM files with deferred pixel data, and decode their frames into one array."""

from collections.abc import Sequence
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pydicom
from numpy.typing import NDArray
from pydicom import Dataset, uid
from pydicom.pixels import iter_pixels, pixel_array
from pydicom.pixels.utils import pixel_dtype

from distmcmc.errors import InputError
from distmcmc.formats.dicom.elements import read_integer
from distmcmc.formats.dicom.functional_groups import list_frame_headers
from distmcmc.formats.dicom.image_properties import compute_total_correction_factor
from distmcmc.formats.dicom.value_mapping import PixelValues, ValueMapping, read_value_mapping
from distmcmc.formats.lazy import (
    Region,
    check_decode_size,
    check_file_size,
    check_shape,
    load_by_region,
)
from distmcmc.model.scan import PixelArray

PIXEL_DATA_KEYWORDS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")
DEFER_SIZE_BYTES = 2**22  # Larger elements are read from disk on first access.
MAX_COMPRESSION_RATIO = 10_000


class Frame(NamedTuple):
    """One 2D frame of a DICOM file.

    Attributes
    ----------
    dataset
        The file that contains the frame.
    stored_index
        The 0-based index of the frame in the file's pixel data.
    header
        The elements that apply to the frame, with functional groups flattened.
    mapping
        The mapping from stored values to real-world values.
    start_s, duration_s
        The start relative to time zero, and the duration. None if unknown.
    """

    dataset: Dataset
    stored_index: int
    header: Dataset
    mapping: ValueMapping
    start_s: float | None = None
    duration_s: float | None = None


def open_file(path: Path, defer_size_bytes: int | None = None) -> Dataset:
    """Read a file, deferring the elements that are larger than `defer_size_bytes`.

    Files without a preamble and File Meta Information, as old systems write them, are accepted.
    """
    dataset = pydicom.dcmread(path, defer_size=defer_size_bytes or DEFER_SIZE_BYTES, force=True)
    if "TransferSyntaxUID" not in dataset.file_meta:
        is_implicit_vr, is_little_endian = dataset.original_encoding
        if is_implicit_vr:
            dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
        elif is_little_endian:
            dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
        else:
            dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRBigEndian
    return dataset


def has_pixel_data(dataset: Dataset) -> bool:
    """Return whether `dataset` has an integer or floating-point pixel data element."""
    return any(keyword in dataset for keyword in PIXEL_DATA_KEYWORDS)


def read_frame_count(dataset: Dataset) -> int:
    """Return NumberOfFrames, after checking that the file is large enough for that many frames."""
    path = Path(dataset.filename)
    if not has_pixel_data(dataset):
        raise InputError(
            f"{path.name} contains no DICOM image (PixelData is missing): it is truncated or of "
            "another type; export it again."
        )
    if (sample_count := read_integer(dataset, "SamplesPerPixel", default=1)) != 1:
        raise InputError(
            f"{path.name} is a colour screenshot (SamplesPerPixel={sample_count}): "
            "export the acquired image instead."
        )
    frame_count = read_integer(dataset, "NumberOfFrames", default=1) or 1
    row_count, column_count = _read_frame_shape(dataset)
    check_shape((frame_count, row_count, column_count))
    check_decode_size((row_count, column_count))
    bit_count = frame_count * row_count * column_count * read_integer(dataset, "BitsAllocated")
    syntax = dataset.file_meta.TransferSyntaxUID
    if not isinstance(syntax, uid.UID) or not syntax.is_transfer_syntax:
        raise InputError(
            f"{path.name} has the unknown TransferSyntaxUID {str(syntax)[:64]!r}: export it again."
        )
    is_compressed = syntax.is_compressed or syntax.is_deflated
    check_file_size(path, bit_count // 8, MAX_COMPRESSION_RATIO if is_compressed else 1)
    return frame_count


def list_frames(dataset: Dataset, frame_count: int) -> list[Frame]:
    """Return the frames of a file in stored order, without their timing."""
    frames: list[Frame] = []
    for stored_index, header in enumerate(list_frame_headers(dataset, frame_count)):
        has_same_header = bool(frames) and header is frames[-1].header
        mapping = frames[-1].mapping if has_same_header else read_value_mapping(header)
        frames.append(Frame(dataset, stored_index, header, mapping))
    return frames


def load_frames(frames: Sequence[Frame], leading_shape: Sequence[int]) -> PixelArray:
    """Return the real-world values of `frames`, with shape (*leading_shape, rows, columns).

    `frames` is in C order. A large array is lazy. Values that need no mapping keep their type.
    """
    datasets = list({id(frame.dataset): frame.dataset for frame in frames}.values())
    frame_shapes = set(map(_read_frame_shape, datasets))
    if len(frame_shapes) > 1:
        raise InputError(
            f"The images differ in Rows and Columns ({sorted(frame_shapes)}): "
            "keep one series in each directory."
        )
    is_identity = all(frame.mapping.is_identity for frame in frames)
    if is_identity and compute_total_correction_factor(datasets[0]) == 1:
        dtype = np.result_type(*set(map(_get_stored_dtype, datasets)))
    else:
        dtype = np.dtype(float)
    frame_indices = np.arange(len(frames)).reshape(leading_shape)
    read_region = partial(_read_region, frames, frame_indices, dtype)
    return load_by_region(
        read_region, (*leading_shape, *frame_shapes.pop()), dtype, unsplit_axis_count=2
    )


def _read_frame_shape(dataset: Dataset) -> tuple[int, int]:
    return read_integer(dataset, "Rows"), read_integer(dataset, "Columns")


def _get_stored_dtype(dataset: Dataset) -> np.dtype:
    return pixel_dtype(dataset, as_float="PixelData" not in dataset)


def _read_region(
    frames: Sequence[Frame], frame_indices: NDArray[np.intp], dtype: np.dtype, region: Region
) -> PixelValues:
    """Read the frames in `region`, with one decoder call for consecutive frames of a file."""
    requested_indices = np.asarray(frame_indices[region[:-2]])
    requested_frames = (frames[index] for index in requested_indices.ravel().tolist())
    blocks = [
        _read_file_frames(list(file_frames), dtype)
        for _, file_frames in groupby(requested_frames, lambda frame: id(frame.dataset))
    ]
    values = blocks[0] if len(blocks) == 1 else np.concatenate(blocks)
    return values.reshape(requested_indices.shape + values.shape[1:])


def _read_file_frames(frames: list[Frame], dtype: np.dtype) -> PixelValues:
    """Read `frames`, which are of one file, into an array of shape (frames, rows, columns)."""
    dataset = frames[0].dataset
    stored_values = _decode_frames(dataset, [frame.stored_index for frame in frames])
    stored_values = stored_values.reshape(len(frames), *_read_frame_shape(dataset))
    return _apply_mappings(frames, stored_values) if dtype.kind == "f" else stored_values


def _decode_frames(dataset: Dataset, stored_indices: list[int]) -> PixelValues:
    """Decode stored values. Deferred pixel data are streamed from disk where pydicom can do so."""
    keyword = next(keyword for keyword in PIXEL_DATA_KEYWORDS if keyword in dataset)
    is_deferred = dataset.get_item(keyword, keep_deferred=True).value is None
    is_streamable = dataset.preamble and not dataset.file_meta.TransferSyntaxUID.is_deflated
    source = dataset.filename if is_deferred and is_streamable else dataset
    if stored_indices == list(range(int(dataset.get("NumberOfFrames") or 1))):
        return pixel_array(source)
    return np.stack(list(iter_pixels(source, indices=stored_indices)))


def _apply_mappings(frames: list[Frame], stored_values: PixelValues) -> PixelValues:
    """Map stored values to real-world values, and revert the corrections of raw counts."""
    mappings = [frame.mapping for frame in frames]
    if any(mapping.lookup for mapping in mappings):
        stored_values = np.stack(
            [
                mapping.lookup(frame_values) if mapping.lookup else frame_values
                for mapping, frame_values in zip(mappings, stored_values, strict=True)
            ]
        )
    slopes = np.array([mapping.slope for mapping in mappings])
    values: NDArray[np.float64] = stored_values * slopes[:, None, None]
    if any(mapping.intercept for mapping in mappings):
        values += np.array([mapping.intercept for mapping in mappings])[:, None, None]
    correction_factor = compute_total_correction_factor(frames[0].dataset)
    return values if correction_factor == 1 else np.rint(values / correction_factor)
