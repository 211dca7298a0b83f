"""Loading of pixel data within size limits: eagerly if it is small, and in chunks otherwise."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from uuid import uuid4

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from distmcmc.errors import InputError
from distmcmc.formats.read_errors import wrap_read_errors
from distmcmc.model.scan import PixelArray

#: One slice for each axis of an array, each with an explicit start and stop.
type Region = tuple[slice, ...]

MAX_PIXELS = 2**36
MAX_AXIS_LENGTH = 2**22
#: The limit for a frame, strip or chunk that cannot be decoded in parts.
MAX_DECODED_PIXELS = 2**28
#: The maximum compression ratio of the deflate algorithm.
MAX_GZIP_RATIO = 1032
#: Larger images are loaded as Dask arrays.
MAX_EAGER_BYTES = 2**26
CHUNK_BYTES = 2**25
#: The number of pixels that are computed from a lazy array at once.
LOAD_BATCH_PIXELS = 2**24
#: The number of pixels that are examined or converted at once, to stay within the CPU cache.
CACHE_BATCH_PIXELS = 2**17


def check_shape(shape: Sequence[int]) -> None:
    """Raise `InputError` if `shape` is empty, or exceeds `MAX_PIXELS` or `MAX_AXIS_LENGTH`."""
    if min(shape, default=1) < 1:
        raise InputError(f"The image is empty (shape {tuple(shape)}): check the input.")
    if math.prod(map(int, shape)) > MAX_PIXELS or max(shape, default=1) > MAX_AXIS_LENGTH:
        raise InputError(
            f"The image's shape {tuple(shape)} is beyond the limit of {MAX_PIXELS:,} pixels "
            f"and {MAX_AXIS_LENGTH:,} along an axis: check its header."
        )


def check_decode_size(shape: Sequence[int]) -> None:
    """Raise `InputError` if a block of `shape` is too large to be decoded at once."""
    if math.prod(map(int, shape)) > MAX_DECODED_PIXELS:
        raise InputError(
            f"A block of shape {tuple(shape)} is beyond the limit of {MAX_DECODED_PIXELS:,} "
            "pixels decoded at once: check the header, or save the image in smaller chunks."
        )


def check_file_size(path: Path, required_bytes: int, max_compression_ratio: int = 1) -> None:
    """Raise `InputError` if the file is too small to decompress to `required_bytes`."""
    file_bytes = path.stat().st_size
    if file_bytes * max_compression_ratio < required_bytes:
        raise InputError(
            f"{path.name} has {file_bytes:,} bytes but its header needs {required_bytes:,}: "
            "it is truncated or the header is invalid; copy or export it again."
        )


def load_by_region(
    read_region: Callable[[Region], ArrayLike],
    shape: Sequence[int],
    dtype: DTypeLike,
    *,
    unsplit_axis_count: int = 0,
    read_all: Callable[[], ArrayLike] | None = None,
) -> PixelArray:
    """Return a NumPy array of up to `MAX_EAGER_BYTES`, and otherwise a Dask array.

    Parameters
    ----------
    read_region
        Returns the values in a region of the array.
    shape, dtype
        Of the array. The result has native byte order.
    unsplit_axis_count
        Chunks are slabs in C order, and never split this many trailing axes.
    read_all
        An optional faster reader of a small array, such as one that uses an open file.
    """
    check_shape(shape)
    dtype = np.dtype(dtype).newbyteorder("=")
    if math.prod(shape) * dtype.itemsize <= MAX_EAGER_BYTES:
        full_region = tuple(slice(0, size) for size in shape)
        return np.asarray(read_all() if read_all else read_region(full_region), dtype)
    import dask.array as da

    chunk_shape = _choose_chunk_shape(shape, dtype.itemsize, unsplit_axis_count)
    lazy_array: da.Array = da.map_blocks(
        partial(_read_chunk, read_region, dtype),
        name=f"read-{uuid4().hex}",  # Otherwise Dask hashes every header that `read_region` holds.
        chunks=da.core.normalize_chunks(chunk_shape, tuple(shape)),
        meta=np.empty((0,) * len(shape), dtype),
    )
    return lazy_array


def _choose_chunk_shape(
    shape: Sequence[int], itemsize: int, unsplit_axis_count: int
) -> tuple[int, ...]:
    """Return the shape of a slab that is contiguous in C order and has about `CHUNK_BYTES`."""
    max_length = CHUNK_BYTES // itemsize
    lengths = []
    for axis, size in enumerate(reversed(shape)):
        lengths.append(size if axis < unsplit_axis_count else min(size, max(max_length, 1)))
        max_length //= size
    return tuple(reversed(lengths))


def _read_chunk(
    read_region: Callable[[Region], ArrayLike],
    dtype: np.dtype,
    block_info: Mapping[None, Mapping[str, Sequence[tuple[int, int]]]],
) -> np.ndarray:
    region = tuple(slice(start, stop) for start, stop in block_info[None]["array-location"])
    with wrap_read_errors("the scan's pixels"):
        return np.asarray(read_region(region), dtype)


def iterate_slabs[Array: (np.ndarray, PixelArray)](
    array: Array, max_pixels: int, row_multiple: int = 1
) -> Iterator[Array]:
    """Yield views of about `max_pixels` pixels that cover `array` in C order.

    A 2D plane is split only at multiples of `row_multiple` rows.
    """
    step = max_pixels // math.prod(array.shape[1:])
    if array.ndim == 2:
        step = max(step // row_multiple, 1) * row_multiple
    for start in range(0, array.shape[0], max(step, 1)):
        if step:
            yield array[start : start + step]
        else:
            yield from iterate_slabs(array[start], max_pixels, row_multiple)


def load_raw_array(path: Path, shape: Sequence[int], dtype: DTypeLike, offset: int) -> PixelArray:
    """Load uncompressed pixels in C order, starting `offset` bytes into the file."""
    dtype = np.dtype(dtype)
    check_shape(shape)
    check_file_size(path, offset + math.prod(shape) * dtype.itemsize)
    return load_by_region(
        partial(_read_raw_region, path, tuple(shape), dtype, offset),
        shape,
        dtype,
        read_all=lambda: np.fromfile(path, dtype, math.prod(shape), offset=offset).reshape(shape),
    )


def _read_raw_region(
    path: Path, shape: tuple[int, ...], dtype: np.dtype, offset: int, region: Region
) -> np.ndarray:
    # One memory map for each chunk avoids a copy, and releases its pages with the chunk.
    return np.memmap(path, dtype, "r", offset, shape)[region]
