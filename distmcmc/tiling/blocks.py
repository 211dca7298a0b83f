"""The global grid of blocks and chunks. It depends only on the image's shape and the PSF."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from distmcmc.tiling.boxes import Box, Shape, grow_chunk_shape, partition_box, round_up

_MAX_LANE_COUNT = 16  # Pixels along the last axis in the widest vector of any processor.

# By the number of axes, and whether the PSF extends along the first. If it does not, a block that
# is thin along that axis needs no additional margin.
_MIN_BLOCK_SHAPES = {
    (2, True): (16, 32),
    (2, False): (16, 32),
    (3, True): (8, 8, 32),
    (3, False): (8, 16, 32),
    (4, False): (4, 8, 8, 16),
}
_MAX_CHUNK_PIXELS = 2**16
_MAX_CHUNK_LENGTH = 256
_STORAGE_CHUNK_PIXELS = 2**14
_TASK_PIXELS = 2**20


class Blocks(NamedTuple):
    """The blocks that one tile updates on even or on odd sweeps, clipped to the image."""

    start: NDArray[np.int64]  # (blocks, axes)
    stop: NDArray[np.int64]  # (blocks, axes)
    block_id: NDArray[np.int64]  # (blocks,): the index on the global grid, for random numbers
    colour: NDArray[np.int64]  # (blocks,)


@dataclass(frozen=True)
class Grid:
    """A checkerboard of blocks, which shifts by half a block on odd sweeps.

    Blocks of one colour are a full block apart, which is at least `read_radius`, so they are
    conditionally independent. The fields are stored under these names.

    Attributes
    ----------
    shape
        The shape of the image.
    radius
        The PSF's radius along each axis, in pixels.
    block
        The shape of a block.
    chunk
        The shape of the chunks that workers write. A tile consists of entire chunks.
    cyclic
        Whether the first axis is periodic. It then has one chunk, and two blocks that never shift.
    """

    shape: Shape
    radius: Shape
    block: Shape
    chunk: Shape
    cyclic: bool = False

    @classmethod
    def from_radius(
        cls, shape: Shape, radius: Shape, min_block_shape: Shape | None = None, cyclic: bool = False
    ) -> Grid:
        """Choose the block and chunk shapes for an image of `shape` and a PSF of `radius`."""
        min_block_shape = min_block_shape or _MIN_BLOCK_SHAPES[len(shape), radius[0] > 0]
        block_shape = [
            max(min_length, 2 * axis_radius, 2)
            for min_length, axis_radius in zip(min_block_shape, radius, strict=True)
        ]
        block_shape[-1] = round_up(block_shape[-1], _MAX_LANE_COUNT)
        if not cyclic:
            return cls(shape, radius, tuple(block_shape), _choose_chunk_shape(shape, block_shape))
        chunk_shape = _choose_chunk_shape(shape, [shape[0], *block_shape[1:]])
        return cls(shape, radius, (math.ceil(shape[0] / 2), *block_shape[1:]), chunk_shape, cyclic)

    @classmethod
    def from_single_chunk(cls, shape: Shape) -> Grid:
        """Create a grid of one chunk, and so of one tile, for a sampler that has no blocks."""
        return cls(shape, (0,) * len(shape), shape, shape)

    @property
    def image_box(self) -> Box:
        """The box of the entire image."""
        return Box.from_shape(self.shape)

    @property
    def read_radius(self) -> Shape:
        """How far beyond a block its update reads, for its counts and its neighbours' labels."""
        return tuple(max(2 * axis_radius, 2) for axis_radius in self.radius)

    @property
    def colour_count(self) -> int:
        """The number of colours of the checkerboard."""
        return 1 << len(self.shape)

    @property
    def cell_shape(self) -> Shape:
        """The shape of which blocks of both parities are multiples, except at the upper borders."""
        return tuple(np.maximum(self.get_block_shift(1), 1).tolist())

    @property
    def storage_chunk_shape(self) -> Shape:
        """The chunk shape of inputs and results. No tile writes them, so it may exceed `chunk`."""
        chunk_shape = grow_chunk_shape(self.chunk, self.shape, _STORAGE_CHUNK_PIXELS)
        return tuple(map(min, chunk_shape, self.shape, strict=True))

    @property
    def storage_chunk_boxes(self) -> list[Box]:
        """The partition of the image by `storage_chunk_shape`."""
        return list(partition_box(self.shape, self.storage_chunk_shape))

    @property
    def task_shape(self) -> Shape:
        """A multiple of `chunk` that is large enough for the margins of filters to cost little."""
        return grow_chunk_shape(self.chunk, self.shape, _TASK_PIXELS)

    @property
    def task_boxes(self) -> list[Box]:
        """The partition of the image by `task_shape`."""
        return list(partition_box(self.shape, self.task_shape))

    def get_block_shift(self, parity: int) -> NDArray[np.int64]:
        """Return how far the blocks are shifted towards lower indices in sweeps of `parity`.

        An axis that is cyclic, or has one block, is not shifted.
        """
        block_shape = np.array(self.block)
        is_shifted = (block_shape < self.shape) & (np.arange(len(block_shape)) >= self.cyclic)
        return np.asarray(is_shifted * parity * (block_shape // 2))

    def get_owned_box(self, tile: Box, parity: int) -> Box:
        """Return the pixels that `tile` updates in sweeps of `parity`."""
        shift = self.get_block_shift(parity)
        upper_margin = np.where(np.less(tile.stop, self.shape), -shift, 0)
        return tile.add_margin(shift, upper_margin) & self.image_box

    def get_halo_box(self, tile: Box) -> Box:
        """Return `tile` with its halo: every pixel that its blocks read."""
        lower_margin = self.get_block_shift(1) + self.read_radius
        return tile.add_margin(lower_margin, self.read_radius) & self.image_box

    def list_blocks(self, tile: Box, parity: int) -> Blocks:
        """List the blocks that `tile` updates in sweeps of `parity`."""
        owned_box = self.get_owned_box(tile, parity)
        shift = self.get_block_shift(parity)
        block_shape = np.array(self.block)
        first_index = (owned_box.start + shift) // block_shape
        last_index = (owned_box.stop + shift - 1) // block_shape
        local_indices = np.indices(last_index - first_index + 1).reshape(len(block_shape), -1)
        indices = local_indices.T + first_index
        return Blocks(
            start=np.maximum(indices * block_shape - shift, 0),
            stop=np.minimum((indices + 1) * block_shape - shift, self.shape),
            block_id=np.ravel_multi_index(tuple(indices.T), tuple(self.shape // block_shape + 2)),
            colour=(indices % 2) @ (2 ** np.arange(len(block_shape))),
        )

    def get_colour_coordinates(self, box: Box, parity: int, colour: int) -> list[NDArray[np.int64]]:
        """Return the coordinates along each axis whose product is the `colour` pixels of `box`."""
        colour_coordinates = []
        for axis, shift in enumerate(self.get_block_shift(parity)):
            coordinates = np.arange(box.start[axis], box.stop[axis])
            block_parity = (coordinates + shift) // self.block[axis] % 2
            colour_coordinates.append(coordinates[block_parity == (colour >> axis) & 1])
        return colour_coordinates


def _choose_chunk_shape(shape: Shape, block_shape: list[int]) -> Shape:
    """Repeatedly double the shortest axis that would still have two chunks, up to the limits."""
    chunk_shape = list(block_shape)
    while 2 * math.prod(chunk_shape) <= _MAX_CHUNK_PIXELS:
        growable_axes = [
            axis
            for axis, length in enumerate(shape)
            if 4 * chunk_shape[axis] <= min(length, 2 * _MAX_CHUNK_LENGTH)
        ]
        if not growable_axes:
            break
        chunk_shape[min(reversed(growable_axes), key=chunk_shape.__getitem__)] *= 2
    return tuple(chunk_shape)
