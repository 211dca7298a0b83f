"""Axis-aligned boxes of pixels, and their partitions."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

Shape = tuple[int, ...]

_SLAB_PIXELS = 2**21


class Box(NamedTuple):
    """The half-open range of pixels [`start`, `stop`). It may extend outside the image."""

    start: Shape
    stop: Shape

    @classmethod
    def from_shape(cls, shape: Sequence[int]) -> Box:
        """Create the box of an entire array of `shape`."""
        return cls((0,) * len(shape), tuple(shape))

    @classmethod
    def from_slices(cls, slices: Sequence[slice]) -> Box:
        """Create the box of `slices`, which have explicit bounds."""
        return cls(tuple(axis.start for axis in slices), tuple(axis.stop for axis in slices))

    @property
    def shape(self) -> Shape:
        """The length of each axis, which is 0 where `stop` is not above `start`."""
        bounds = zip(self.start, self.stop, strict=True)
        return tuple(max(stop - start, 0) for start, stop in bounds)

    @property
    def size(self) -> int:
        """The number of pixels."""
        return math.prod(self.shape)

    @property
    def slices(self) -> tuple[slice, ...]:
        """The box as an index into the entire image."""
        return tuple(map(slice, self.start, self.stop, strict=True))

    def get_slices_within(self, outer: Box) -> tuple[slice, ...]:
        """Return the box as an index into an array that covers the box `outer`."""
        return self.add_margin(outer.start, np.negative(outer.start)).slices

    def add_margin(self, before: ArrayLike, after: ArrayLike | None = None) -> Box:
        """Return the box extended by `before` at its start and `after` (or `before`) at its end.

        Each margin is one integer, or one for each axis.
        """
        start = np.array(self.start) - np.asarray(before)
        stop = np.array(self.stop) + np.asarray(before if after is None else after)
        return Box(tuple(start.tolist()), tuple(stop.tolist()))

    def coarsen_to_cells(self, cell_shape: Shape) -> Box:
        """Return the indices of the cells of `cell_shape` that this box overlaps, as a box."""
        start = np.floor_divide(self.start, cell_shape)
        stop = -np.floor_divide(np.negative(self.stop), cell_shape)
        return Box(tuple(start.tolist()), tuple(stop.tolist()))

    def __and__(self, other: Box) -> Box:
        """Return the intersection."""
        return Box(
            tuple(map(max, self.start, other.start, strict=True)),
            tuple(map(min, self.stop, other.stop, strict=True)),
        )


def join_boxes(boxes: Sequence[Box]) -> Box:
    """Return the smallest box that contains all of `boxes`."""
    corners = np.array(boxes)
    return Box(tuple(corners[:, 0].min(0).tolist()), tuple(corners[:, 1].max(0).tolist()))


def partition_box(shape: Shape, chunk_shape: Shape, box: Box | None = None) -> Iterator[Box]:
    """Split an array of `shape`, or a `box` of it, at multiples of `chunk_shape`, in C order."""
    box = box or Box.from_shape(shape)
    axis_starts = (
        range(start - start % length, stop, length)
        for start, stop, length in zip(box.start, box.stop, chunk_shape, strict=True)
    )
    for chunk_start in itertools.product(*axis_starts):
        yield Box(chunk_start, chunk_start).add_margin(0, chunk_shape) & box


def grow_chunk_shape(chunk_shape: Shape, shape: Shape, max_pixel_count: int) -> Shape:
    """Repeatedly double the shortest axis that does not span `shape`, up to `max_pixel_count`."""
    lengths = list(chunk_shape)
    while 2 * math.prod(lengths) <= max_pixel_count and np.less(lengths, shape).any():
        lengths[np.argmin(np.where(np.less(lengths, shape), lengths, np.inf))] *= 2
    return tuple(lengths)


def split_into_slabs(box: Box, alignment: int) -> Iterator[Box]:
    """Split `box` at multiples of `alignment` along its first axis, to keep temporaries small."""
    thickness = alignment * max(_SLAB_PIXELS // (alignment * math.prod(box.shape[1:])), 1)
    for start in range(box.start[0] - box.start[0] % thickness, box.stop[0], thickness):
        yield Box((start, *box.start[1:]), (start + thickness, *box.stop[1:])) & box


def round_up(length: int, multiple: int) -> int:
    """Return the smallest multiple of `multiple` that is at least `length`."""
    return -(-length // multiple) * multiple
