"""Read the pixel data of an Interfile study: its data file, type, offsets and scale factors."""

import math
from functools import partial
from pathlib import Path, PureWindowsPath

import numpy as np
from numpy.typing import NDArray

from distmcmc.errors import InputError
from distmcmc.formats.interfile.header import InterfileHeader
from distmcmc.formats.interfile.layout import AxisSizes, read_group_lengths
from distmcmc.formats.lazy import (
    Region,
    check_file_size,
    check_shape,
    load_by_region,
    load_raw_array,
)
from distmcmc.model.scan import PixelArray

BLOCK_BYTES = 2048
OFFSET_KEY = "data offset in bytes"
FACTOR_KEY = "image scaling factor"
DTYPE_KIND_BY_NUMBER_FORMAT = {
    **dict.fromkeys(["", "unsignedinteger"], "u"),
    "signedinteger": "i",
    **dict.fromkeys(["float", "shortfloat", "longfloat", "double"], "f"),
}
DEFAULT_ITEM_BYTES = {"shortfloat": 4, "longfloat": 8}
# The keys of XMedCon, of PMOD and CASToR, and of Siemens.
SLOPE_KEYS = ("NUD/rescale slope", "data rescale slope", "image slope")
INTERCEPT_KEYS = ("NUD/rescale intercept", "data rescale offset", "image intercept")


def read_values(header_path: Path, header: InterfileHeader, sizes: AxisSizes) -> PixelArray:
    """Read the values and apply the header's scaling. `sizes` has every axis, with y and x."""
    path = _find_data_file(header_path, header)
    dtype = _read_dtype(header)
    shape = tuple(sizes.values())
    check_shape(shape)
    offsets = _read_offsets(header, sizes, dtype.itemsize)
    dataset_bytes = math.prod(shape) // len(offsets) * dtype.itemsize
    if (np.diff(offsets) == dataset_bytes).all():
        values = load_raw_array(path, shape, dtype, offsets[0])
    else:
        check_file_size(path, max(offsets) + dataset_bytes)
        read_region = partial(_read_separate_datasets, path, dtype, shape[1:], offsets)
        values = load_by_region(read_region, shape, dtype)
    slope = _read_slope(header, sizes)
    intercept = _read_image_values(header, header.select_key(*INTERCEPT_KEYS), sizes, default=0)
    if (slope != 1).any():
        values = values * slope
    return values + intercept if intercept.any() else values


def _find_data_file(header_path: Path, header: InterfileHeader) -> Path:
    """Resolve `name of data file`.

    Studies are copied between systems, so the fallback is a case-insensitive match of the base
    name in the header's directory.
    """
    path_text = header.get_text("name of data file")
    directory = header_path.parent
    if (directory / path_text).is_file():
        return directory / path_text
    file_name = PureWindowsPath(path_text).name
    for path in sorted(directory.iterdir()):
        if path.name.lower() == file_name.lower():
            return path
    raise InputError(
        f"The data file {file_name} is missing: copy it to the directory of {header_path.name}."
    )


def _read_dtype(header: InterfileHeader) -> np.dtype:
    number_format = header.get_normalized_text("number format")
    item_bytes = header.read_count("number of bytes per pixel")
    item_bytes = item_bytes or DEFAULT_ITEM_BYTES.get(number_format, 0)
    for key in ("data compression", "data encode"):
        if header.get_normalized_text(key) not in ("", "none"):
            raise InputError(
                f"'{key} := {header.get_text(key)[:20]}' is not supported: "
                "export uncompressed integers or floats."
            )
    dtype_kind = DTYPE_KIND_BY_NUMBER_FORMAT.get(number_format)
    if dtype_kind is None or item_bytes not in ((2, 4, 8) if dtype_kind == "f" else (1, 2, 4, 8)):
        raise InputError(
            f"'number format' {number_format[:20]!r} with {item_bytes} bytes per pixel is not "
            "supported: export plain integers or floats."
        )
    is_little_endian = header.get_normalized_text("imagedata byte order").startswith("little")
    return np.dtype(f"{'<' if is_little_endian else '>'}{dtype_kind}{item_bytes}")


def _count_datasets(header: InterfileHeader, key: str, sizes: AxisSizes) -> int:
    """Count the data sets that the index of `key` enumerates. An unindexed file has one."""
    if not header.get_text(f"{key} [2]") and header.read_count("number of time frames") <= 1:
        return 1
    dim = _find_dataset_dim(sizes)
    if dim in ("z", "y") or header.get_text(f"{key} [{sizes[dim] + 1}]"):
        raise InputError(
            f"The indices of '{key}' do not match the header's frames: "
            "add 'number of time frames', or export each data set separately."
        )
    return sizes[dim]


def _find_dataset_dim(sizes: AxisSizes) -> str | None:
    """Return the axis that the index of a key such as `image scaling factor [2]` refers to."""
    return "time" if "time" in sizes else next(iter(sizes))


def _read_offsets(header: InterfileHeader, sizes: AxisSizes, item_bytes: int) -> list[int]:
    """Return one offset for all values, or one for each index of the slowest axis."""
    first_key = header.find_indexed_key(OFFSET_KEY)
    dataset_count = _count_datasets(header, OFFSET_KEY, sizes)
    if not any(header.get_text(f"{OFFSET_KEY} [{index}]") for index in range(2, dataset_count + 1)):
        return [
            header.read_count(first_key) or BLOCK_BYTES * header.read_count("data starting block")
        ]
    if _find_dataset_dim(sizes) != next(iter(sizes)):
        raise InputError(
            f"'{OFFSET_KEY}' has an index for frames within several windows or heads: "
            "export each window or head separately."
        )
    dataset_bytes = math.prod(sizes.values()) // dataset_count * item_bytes
    offsets = [header.read_count(first_key)]
    for index in range(2, dataset_count + 1):
        key = header.find_indexed_key(OFFSET_KEY, index)
        offsets.append(
            header.read_count(key) if header.get_text(key) else offsets[-1] + dataset_bytes
        )
    return offsets


def _read_separate_datasets(
    path: Path, dtype: np.dtype, shape: tuple[int, ...], offsets: list[int], region: Region
) -> NDArray[np.generic]:
    """Read `region` of the stack of the arrays of `shape` that start at `offsets`."""
    return np.stack(
        [
            np.array(np.memmap(path, dtype, "r", offset, shape)[region[1:]])
            for offset in offsets[region[0]]
        ]
    )


def is_unit_name(text: str) -> bool:
    """Return whether a value of `quantification units` is a unit (Bq/ml, 1/cm), not a factor."""
    return text[:1].isalpha() or "/" in text


def _read_slope(header: InterfileHeader, sizes: AxisSizes) -> NDArray[np.float64]:
    """Return the scale factors, broadcastable to `sizes`.

    Writers repeat one factor under several keys, so only the first that is not 1 applies.
    """
    slope = _read_stir_factors(header, sizes)
    if (slope == 1).all():
        slope = _read_image_values(header, header.select_key(*SLOPE_KEYS), sizes, default=1)
    is_factor = not is_unit_name(header.get_text("quantification units"))
    if (slope == 1).all() and is_factor and not header.get_text("NUD/rescale slope"):
        slope = _read_image_values(header, "quantification units", sizes, default=1)
    return slope if slope.any() else np.ones(())  # 0 denotes an unset factor.


def _read_stir_factors(header: InterfileHeader, sizes: AxisSizes) -> NDArray[np.float64]:
    """Read `image scaling factor [frame]`: a number or one for each slice, and by default 1."""
    dataset_dim = _find_dataset_dim(sizes)
    dataset_count = _count_datasets(header, FACTOR_KEY, sizes)
    slice_count = sizes.get("z", 1)
    factors = np.ones((dataset_count, slice_count))
    for index in range(dataset_count):
        key = header.find_indexed_key(FACTOR_KEY, index + 1)
        numbers = header.read_numbers(key) or header.read_numbers(FACTOR_KEY) or [1.0]
        if len(set(numbers)) > 1 and len(numbers) != slice_count:
            raise InputError(
                f"'{key}' lists {len(numbers)} factors for {slice_count} slices: "
                "correct the header."
            )
        factors[index] = numbers if len(numbers) == slice_count else numbers[0]
    lengths = {dataset_dim: dataset_count} | {"z": slice_count}
    return factors.reshape([lengths.get(dim, 1) for dim in sizes])


def _read_image_values(
    header: InterfileHeader, key: str, sizes: AxisSizes, default: float
) -> NDArray[np.float64]:
    """Read one value, or one for each image or frame group, broadcastable to `sizes`."""
    numbers = header.read_numbers(key) or [default]
    if len(set(numbers)) == 1:
        return np.array(numbers[0], float)
    leading_shape = list(sizes.values())[:-2]
    if len(numbers) == math.prod(leading_shape):
        return np.reshape(numbers, (*leading_shape, 1, 1))
    if "time" in sizes and header.get_normalized_text("type of data") == "dynamic":
        group_lengths = read_group_lengths(header)
        if len(numbers) == len(group_lengths):
            shape = [-1 if dim == "time" else 1 for dim in sizes]
            return np.repeat(numbers, group_lengths).reshape(shape)
    raise InputError(
        f"'{key}' has {len(numbers)} values, which match neither the images nor the frame groups: "
        "export each image separately."
    )
