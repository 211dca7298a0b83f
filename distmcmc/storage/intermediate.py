"""The arrays that workers write during a run. They are in `work`, outside the result's groups."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import zarr
from zarr.codecs import Crc32cCodec
from zarr.types import AnyArray, ArrayV3

from distmcmc.errors import DamagedStoreError
from distmcmc.sampling.schedule import Schedule
from distmcmc.sampling.state import MOMENT_COUNT, STATE_ROW_COUNT
from distmcmc.storage.backends import Storage
from distmcmc.storage.layout import CHECKPOINTS_KEY, MOMENTS_KEY
from distmcmc.storage.reader import create_damage_error
from distmcmc.storage.schema import VARIABLES
from distmcmc.storage.writeback import open_writeback_store
from distmcmc.tiling.blocks import Grid

# Temporary: a complete store has none of these.
INITIAL_IMAGES_KEY = "work/start"
DRAW_IMAGES_KEY = "work/images"
LAST_DRAW_KEY = "work/last"
EDGE_LEVELS_KEY = "work/edge-levels"
EDGE_FACTORS_KEY = "work/edge-factors"

# Small scans buffer several draws for one chunk, as each chunk costs a millisecond or two. Larger
# ones have a chunk for each draw, which is deleted once no later check would retain it.
_SMALL_SCAN_PIXELS = 2**17
_BUFFERED_DRAW_COUNT = 32
_MAX_SEGMENT_COUNT = 2**24  # Enough for any extension. Unused segments take no space.
_MAX_STORED_CHECKPOINTS = 3  # Two are committed while the next is written.


class IntermediateArrays(NamedTuple):
    """The draws and moments of an unmerged run. No chunk spans two chains or two tiles.

    Attributes
    ----------
    images
        Shape (chains, slots, *image): the activity, in the result's unit.
    moments
        Shape (chains, segments, 3, *image): the mean and variance of the activity in the sampler's
        unit, and the mean of the labels θ.
    """

    images: ArrayV3
    moments: ArrayV3


def create_intermediate_array(
    storage: Storage, key: str, shape: Sequence[int], chunk_shape: Sequence[int]
) -> ArrayV3:
    """Create or replace a float32 array. A corrupt chunk fails its CRC; a missing one is NaN."""
    storage.remove(key)
    return zarr.create_array(
        storage.get_zarr_store(key),
        shape=tuple(shape),
        chunks=tuple(chunk_shape),
        dtype="float32",
        fill_value=np.nan,
        compressors=Crc32cCodec(),
    )


def open_intermediate_array(storage: Storage, key: str) -> AnyArray:
    """Open the array `key` for reading and writing, or raise `DamagedStoreError`."""
    is_persistent = key == MOMENTS_KEY
    store = open_writeback_store(storage, key) if is_persistent else storage.get_zarr_store(key)
    try:
        array = zarr.open_array(store, mode="r+", zarr_format=3)
    except (ValueError, KeyError, TypeError, FileNotFoundError) as error:
        raise create_damage_error(storage, key, f"{key}/zarr.json is missing or invalid") from error
    return array.with_config({"write_empty_chunks": True})  # Avoids comparing each chunk with NaN.


def reject_missing_chunks(values: np.ndarray) -> None:
    """Raise `ValueError` if `values` contain NaN, the fill value of the intermediate arrays."""
    if np.isnan(values.sum()):
        raise ValueError("The values contain NaN, so a chunk is missing.")


@contextmanager
def wrap_chunk_errors(storage: Storage, key: str) -> Iterator[None]:
    """Report a missing or corrupt chunk of the intermediate array `key`, with the remedy."""
    try:
        yield
    except (ValueError, FileNotFoundError, DamagedStoreError) as error:
        raise DamagedStoreError(
            f"Stored draws in {key} are missing or damaged. If the run is live, try again. "
            f"Otherwise delete {storage.address}/{CHECKPOINTS_KEY}, and `distmcmc resume` will "
            "sample them again."
        ) from error


def get_draws_per_chunk(grid: Grid) -> int:
    """Return the number of slots in each chunk of `IntermediateArrays.images`."""
    return _BUFFERED_DRAW_COUNT if math.prod(grid.shape) <= _SMALL_SCAN_PIXELS else 1


def create_draw_array(
    storage: Storage, grid: Grid, chain_count: int, schedule: Schedule
) -> ArrayV3:
    """Create `IntermediateArrays.images`, with a slot for each draw that may be retained."""
    slot_count = len(schedule.slot_by_draw)
    shape = (chain_count, slot_count, *grid.shape)
    chunk_shape = (1, min(get_draws_per_chunk(grid), slot_count), *grid.chunk)
    return create_intermediate_array(storage, DRAW_IMAGES_KEY, shape, chunk_shape)


def resize_draw_array(storage: Storage, schedule: Schedule) -> None:
    """Add the slots that `schedule` needs. None is removed, in case it is never committed."""
    images = open_intermediate_array(storage, DRAW_IMAGES_KEY)
    chain_count, slot_count, *image_shape = images.shape
    images.resize((chain_count, max(slot_count, len(schedule.slot_by_draw)), *image_shape))


def create_moment_array(storage: Storage, grid: Grid, chain_count: int) -> ArrayV3:
    """Create `IntermediateArrays.moments`."""
    shape = (chain_count, _MAX_SEGMENT_COUNT, MOMENT_COUNT, *grid.shape)
    return create_intermediate_array(storage, MOMENTS_KEY, shape, (1, 1, MOMENT_COUNT, *grid.chunk))


def delete_unretained_draws(
    storage: Storage, arrays: IntermediateArrays, schedule: Schedule, draw_count: int
) -> None:
    """Delete the images that no run of at least `draw_count` draws retains."""
    if arrays.images.chunks[1] > 1:  # Each chunk also holds other draws.
        return
    retained_draws = schedule.get_retained_draws(draw_count)
    unretained_slots = {
        str(slot)
        for draw, slot in schedule.slot_by_draw.items()
        if draw <= draw_count and draw not in retained_draws
    }
    for chain_index in range(arrays.images.shape[0]):
        chain_key = f"{DRAW_IMAGES_KEY}/c/{chain_index}"
        for slot_name in unretained_slots.intersection(storage.list_names(chain_key)):
            storage.remove(f"{chain_key}/{slot_name}")


def estimate_disk_bytes(grid: Grid, chain_count: int, schedule: Schedule) -> int:
    """Return the approximate peak size of the store, without compression."""
    retained_count = max(len(schedule.get_retained_draws(draw)) for draw in schedule.check_draws)
    slot_count = retained_count if get_draws_per_chunk(grid) == 1 else len(schedule.slot_by_draw)
    images_per_chain = (
        slot_count
        + retained_count
        + MOMENT_COUNT * len(schedule.segment_boundaries)
        + _MAX_STORED_CHECKPOINTS * STATE_ROW_COUNT
    )
    image_bytes = np.dtype(np.float32).itemsize * math.prod(grid.shape)
    return image_bytes * (chain_count * images_per_chain + len(VARIABLES))
