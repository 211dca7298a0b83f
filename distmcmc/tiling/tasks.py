"""Dask tasks over the chunks of an array: in threads, on a cluster, or on the user's client."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol

import dask
from dask.system import CPU_COUNT

from distmcmc.tiling.boxes import Box, Shape, grow_chunk_shape, partition_box


class ChunkedArray(Protocol):
    """An array with a regular chunk grid, such as Zarr's."""

    @property
    def shape(self) -> Shape:
        """The shape of the array."""

    @property
    def chunks(self) -> Shape:
        """The shape of one chunk."""


def list_chunk_boxes(array: ChunkedArray, max_pixel_count: int = 0) -> list[Box]:
    """List the chunks of `array`, merged into boxes of up to `max_pixel_count` pixels."""
    box_shape = grow_chunk_shape(array.chunks, array.shape, max_pixel_count)
    return list(partition_box(array.shape, box_shape))


def create_task_pool() -> ThreadPoolExecutor:
    """Create a `pool` for Dask's threaded scheduler. Leaving its context waits for running tasks.

    Dask raises at the first failure or interrupt, while its other tasks may still be writing.
    """
    return ThreadPoolExecutor(dask.config.get("num_workers", None) or CPU_COUNT)


def map_chunks[Chunk, Result](
    function: Callable[[Chunk], Result], chunks: Sequence[Chunk], **compute_options: object
) -> list[Result]:
    """Call `function` on each of `chunks` in a Dask task, and return the results in order.

    Each task should read and write its own boxes, and return only a small result.
    """
    create_task = dask.delayed(function, pure=False, traverse=False)
    tasks = (create_task(dask.delayed(chunk, traverse=False)) for chunk in chunks)
    return list(dask.compute(*tasks, **compute_options))
