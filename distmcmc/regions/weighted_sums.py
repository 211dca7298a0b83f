"""Weighted sums of the retained draws over windows, in one pass over their chunks."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import dask
import dask.array as da
import numpy as np

from distmcmc.tiling.boxes import Box


class WindowWeights(NamedTuple):
    """Weight images that apply to consecutive frames."""

    region_index: int
    box: Box  # (frames, *spatial axes)
    weights: np.ndarray  # (*spatial axes, sums), as float32


def _sum_chunk(chunk: np.ndarray, box: Box, windows: Sequence[WindowWeights]) -> list[np.ndarray]:
    """Return (chains, draws, frames, sums) for the part of each window in `box`."""
    is_dropped = np.isnan(chunk[0, 0])
    if is_dropped.any():
        chunk = np.where(is_dropped, 0, chunk)
    sums = []
    for window in windows:
        overlap = window.box & box
        weights = window.weights[overlap.get_slices_within(window.box)[1:]]
        values = chunk[:, :, *overlap.get_slices_within(box)]
        sums.append(np.tensordot(values, weights, weights.ndim - 1))
    return sums


def sum_weighted_draws(
    draws: da.Array, windows: Sequence[WindowWeights], region_count: int
) -> np.ndarray:
    """Reduce `draws`, (chains, draws, frames, *spatial axes), to (regions, *those three, sums).

    Each chunk that intersects a window is read once, and no other chunk is read. NaN is read as 0.
    """
    chunks = draws.to_delayed()
    edges = [np.cumsum((0, *lengths)).tolist() for lengths in draws.chunks]
    windows_by_chunk: dict[tuple[int, ...], list[WindowWeights]] = {}
    for window in windows:
        index_ranges = (
            range(
                np.searchsorted(axis_edges, start, "right") - 1, np.searchsorted(axis_edges, stop)
            )
            for axis_edges, start, stop in zip(edges[2:], *window.box, strict=True)
        )
        for index in product(*index_ranges):
            windows_by_chunk.setdefault(index, []).append(window)

    tasks = []
    targets: list[list[tuple[int | slice, ...]]] = []
    for image_index, chunk_windows in windows_by_chunk.items():
        argument = dask.delayed(chunk_windows, traverse=False)
        for draw_index in np.ndindex(chunks.shape[:2]):
            index = (*draw_index, *image_index)
            start = tuple(axis_edges[i] for axis_edges, i in zip(edges, index, strict=True))
            stop = tuple(axis_edges[i + 1] for axis_edges, i in zip(edges, index, strict=True))
            box = Box(start[2:], stop[2:])
            box_argument = dask.delayed(box, traverse=False)
            tasks.append(dask.delayed(_sum_chunk)(chunks[index], box_argument, argument))
            draw_slices = Box(start[:2], stop[:2]).slices
            targets.append(
                [
                    (window.region_index, *draw_slices, (window.box & box).slices[0])
                    for window in chunk_windows
                ]
            )
    totals = np.zeros((region_count, *draws.shape[:3], windows[0].weights.shape[-1]))
    for chunk_targets, chunk_sums in zip(targets, dask.compute(*tasks), strict=True):
        for target, sums in zip(chunk_targets, chunk_sums, strict=True):
            totals[target] += sums
    return totals
