"""Several chains on one tile: their arrays, and the jobs that update them."""

from collections.abc import Sequence
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import xlogy

from distmcmc.kernels import state
from distmcmc.kernels.simd import MAX_LANE_COUNT
from distmcmc.model.arrays import read_zero_padded
from distmcmc.model.posterior import Posterior
from distmcmc.sampling import tile_constants
from distmcmc.sampling.backend import Backend
from distmcmc.sampling.images import ChainImages
from distmcmc.sampling.memory import compute_strides, get_padded_box
from distmcmc.sampling.state import BoxReader
from distmcmc.sampling.warmup import tune_step_sizes
from distmcmc.tiling.blocks import Blocks, Grid
from distmcmc.tiling.boxes import Box, partition_box, split_into_slabs

_INITIAL_STEP_SIZE = 0.1
_TARGET_ACCEPTANCE = 0.9
# The ends of the windows over which the scaling centre is averaged, as fractions of the first round
# of warm-up. Later rounds have one window, which ends at the last fraction.
_WINDOW_END_FRACTIONS = (0.05, 0.2, 0.6)


class ColourJobs(NamedTuple):
    """The (chain, block) jobs of one colour, as arrays of shape (jobs, 2)."""

    boundary: NDArray[np.int64]  # Blocks that overlap another tile's halo.
    interior: NDArray[np.int64]


class Tile(ChainImages):
    """The block sampler's `TileState`: a box of the image with its halo and its blocks.

    Attributes
    ----------
    arrays, psf_layout, smoothing_layout
        The arguments of the kernels.
    block_jobs
        (chain, block) jobs that cover each pixel of the tile once.
    range_jobs
        (chain, start, stop) jobs that cover the flat indices of the tile and its halo.
    """

    def __init__(
        self, posterior: Posterior, grid: Grid, box: Box, chain_count: int, backend: Backend
    ) -> None:
        super().__init__(box, get_padded_box(grid, box), chain_count, backend)
        self._posterior = posterior
        self._grid = grid
        self._strides = compute_strides(self.padded_box.shape)
        constants = self._create_constants()

        is_active = backend.copy_to_host(constants[state.LIKELIHOOD_CURVATURE] > 0)
        even_blocks = self._list_active_blocks(0, is_active)
        odd_blocks = self._list_active_blocks(1, is_active)
        self._blocks = Blocks(*map(np.concatenate, zip(even_blocks, odd_blocks, strict=True)))
        even_count = len(even_blocks.block_id)
        block_count = len(self._blocks.block_id)
        self._blocks_by_parity = (slice(0, even_count), slice(even_count, block_count))

        # Blocks are updated in full vectors. So that they do not overlap, a truncated block at the
        # start of a row is extended backwards into the padding, and one at its end forwards.
        start = self._blocks.start.copy()
        stop = self._blocks.stop
        start[:, -1] -= (stop[:, -1] < grid.shape[-1]) * ((start - stop)[:, -1] % MAX_LANE_COUNT)
        shapes, shape_indices = np.unique(stop - start, axis=0, return_inverse=True)
        psf = posterior.latent_forward.require_convolution().psf
        self.psf_layout = backend.create_layout(grid, psf, shapes, self._strides)
        self.smoothing_layout = backend.create_layout(
            grid, posterior.smoothing_kernel, shapes, self._strides
        )
        block_offsets = (start - self.padded_box.start) @ self._strides
        blocks = np.stack([block_offsets, shape_indices, self._blocks.block_id], axis=1)
        self._shape_indices = shape_indices
        step_sizes = np.full((chain_count, block_count), _INITIAL_STEP_SIZE, np.float32)
        block_statistics = np.zeros((chain_count, block_count, state.STATISTIC_COUNT))
        self.arrays = state.TileArrays(
            strides=self._strides,
            is_squared=posterior.prior.squared,
            constants=constants.reshape(len(constants), -1),
            chain_rows=self.get_flat_rows(),
            blocks=backend.copy_to_device(blocks),
            step_sizes=backend.copy_to_device(step_sizes),
            block_statistics=backend.copy_to_device(block_statistics),
        )
        self._flat_u = self.arrays.chain_rows[:, state.U]
        self.block_jobs = self._create_jobs(np.arange(even_count))
        self.range_jobs = self._create_range_jobs(backend.range_job_size)

    @property
    def step_size_box(self) -> Box:
        """The tile's cells of the grid."""
        return self.box.coarsen_to_cells(self._grid.cell_shape)

    def export_step_sizes(self) -> NDArray[np.float32]:
        """Return (chains, 2, *step_size_box), for even and odd sweeps. Unused cells are 0."""
        step_sizes = np.zeros((self.chain_count, 2, *self.step_size_box.shape), np.float32)
        step_sizes.reshape(self.chain_count, -1)[:, self._get_block_cells()] = (
            self._memory.copy_to_host(self.arrays.step_sizes)
        )
        return step_sizes

    def import_step_sizes(self, step_sizes: NDArray[np.float32]) -> None:
        """Restore the step sizes from an array in the layout of `export_step_sizes`."""
        flat_step_sizes = step_sizes.reshape(self.chain_count, -1)
        block_step_sizes = flat_step_sizes[:, self._get_block_cells()]
        self.arrays.step_sizes[...] = self._memory.copy_to_device(block_step_sizes)

    def get_halo_indices(self, coordinates: Sequence[NDArray[np.int64]]) -> NDArray[np.int64]:
        """Return the flat indices of the Cartesian product of `coordinates`, on the device."""
        local_coordinates = (
            values - start for values, start in zip(coordinates, self.padded_box.start, strict=True)
        )
        indices = np.ravel_multi_index(np.ix_(*local_coordinates), self.padded_box.shape)
        return self._memory.copy_to_device(indices.ravel())

    def pack_halo(self, indices: NDArray[np.int64]) -> NDArray[np.float32]:
        """Return u at `indices` from `get_halo_indices`, as (chains, indices)."""
        return self._memory.copy_to_host(self._flat_u[:, indices])

    def unpack_halo(self, indices: NDArray[np.int64], values: NDArray[np.float32]) -> None:
        """Write the `values` of another tile's `pack_halo` to u at `indices`."""
        self._flat_u[:, indices] = self._memory.copy_to_device(values)

    def update_cyclic_halo(self) -> None:
        """If the first axis is cyclic, copy u at each end into the halo at the other end."""
        if self._grid.cyclic:
            self._wrap_first_axis(self._chain_rows[:, state.U])

    def reset_scaling_centre(self) -> None:
        """Set the centre of the scaling move to the current u."""
        for rows in self._chain_rows:
            rows[state.SCALING_CENTRE] = rows[state.U]

    def create_colour_jobs(self, parity: int, colour: int, halos: Sequence[Box]) -> ColourJobs:
        """List the jobs of one colour, split by whether their block overlaps one of `halos`."""
        blocks = np.arange(len(self._blocks.block_id))[self._blocks_by_parity[parity]]
        blocks = blocks[self._blocks.colour[blocks] == colour]
        # The kernel clears its buffers whenever the shape changes.
        blocks = blocks[np.argsort(self._shape_indices[blocks], kind="stable")]
        start = self._blocks.start[blocks]
        stop = self._blocks.stop[blocks]
        is_boundary = np.zeros(len(blocks), bool)
        for halo in halos:
            is_boundary |= ((start < halo.stop) & (stop > halo.start)).all(axis=1)
        return ColourJobs(
            boundary=self._create_jobs(blocks[is_boundary]),
            interior=self._create_jobs(blocks[~is_boundary]),
        )

    def tune_proposals(self, sweep_index: int, tuning_sweeps: range) -> None:
        """Tune the step sizes of this sweep's blocks, and estimate the scaling centre."""
        blocks = self._blocks_by_parity[sweep_index % 2]
        completed_count = sweep_index - tuning_sweeps.start
        tune_step_sizes(
            self.arrays.step_sizes[:, blocks],
            self.arrays.block_statistics[:, blocks, state.ACCEPTANCE_PROBABILITY],
            _TARGET_ACCEPTANCE,
            completed_count / len(tuning_sweeps),
        )
        fractions = _WINDOW_END_FRACTIONS[-1:] if tuning_sweeps.start else _WINDOW_END_FRACTIONS
        window_ends = [int(fraction * len(tuning_sweeps)) for fraction in fractions]
        if completed_count <= window_ends[-1]:
            window_start = max(end for end in (0, *window_ends) if end < completed_count)
            self._update_window_mean(completed_count - window_start, completed_count in window_ends)

    def compute_log_likelihood(self) -> NDArray[np.float64]:
        """Compute (chains, chunks): each chunk's log likelihood, less the terms without u."""
        forward = self._posterior.latent_forward.require_convolution()
        chunk_sums = []
        for chunk in partition_box(self._grid.shape, self._grid.chunk, self.box):
            counts = read_zero_padded(forward.counts, chunk)
            u = self.get_latent_image(chunk.add_margin(self._grid.radius))
            activity = u * u if self._posterior.prior.squared else u
            rates = forward.compute_expected_counts(activity, chunk)
            chunk_sums.append(
                [(xlogy(counts, rate + tile_constants.MIN_RATE) - rate).sum() for rate in rates]
            )
        return np.array(chunk_sums).T

    def _list_load_boxes(self) -> list[Box]:
        """Partition the tile and its halo into boxes whose temporaries are small."""
        halo_box = self._grid.get_halo_box(self.box)
        return list(partition_box(self._grid.shape, self._grid.task_shape, halo_box))

    def _create_constants(self) -> NDArray[np.float32]:
        row_count = tile_constants.count_constant_rows(self._posterior)
        constants = self._memory.allocate_array((row_count, *self.padded_box.shape))
        tile_constants.mark_all_dropped(constants)
        for box in self._list_load_boxes():
            values = np.empty((row_count, *box.shape), np.float32)
            tile_constants.fill_constants(values, self._posterior, box)
            target = constants[:, *box.get_slices_within(self.padded_box)]
            target[...] = self._memory.copy_to_device(values)
        if self._grid.cyclic:
            self._wrap_first_axis(constants)
        return constants

    def _load_rows(self, rows: int | slice, read_values: BoxReader) -> None:
        for box in self._list_load_boxes():
            self._get_rows(box)[:, rows] = self._memory.copy_to_device(read_values(box))
        if self._grid.cyclic:
            for row in state.U, state.SCALING_CENTRE, state.NEXT_SCALING_CENTRE:
                self._wrap_first_axis(self._chain_rows[:, row])

    def _wrap_first_axis(self, images: NDArray[np.float32]) -> None:
        """Apply the periodic boundary condition to the halos of `images`, (images, *padded_box)."""
        depth = self._grid.read_radius[0]
        images[:, :depth] = images[:, -2 * depth : -depth]
        images[:, -depth:] = images[:, depth : 2 * depth]

    def _list_active_blocks(self, parity: int, is_active: NDArray[np.bool]) -> Blocks:
        """List the blocks that contain a pixel that is not dropped."""
        blocks = self._grid.list_blocks(self.box, parity)
        starts = (blocks.start - self.padded_box.start).tolist()
        stops = (blocks.stop - self.padded_box.start).tolist()
        has_active_pixel = [
            is_active[Box(start, stop).slices].any()
            for start, stop in zip(starts, stops, strict=True)
        ]
        return Blocks(*(column[has_active_pixel] for column in blocks))

    def _get_block_cells(self) -> NDArray[np.int64]:
        """Return each block's flat index into an array of shape (2, *step_size_box).

        A block uses the cell of its last pixel, which always lies in the block's own tile.
        """
        is_odd = np.arange(len(self._blocks.block_id)) >= self._blocks_by_parity[1].start
        cells = (self._blocks.stop - 1) // self._grid.cell_shape - self.step_size_box.start
        shape = (2, *self.step_size_box.shape)
        return np.asarray(np.ravel_multi_index((is_odd.astype(int), *cells.T), shape))

    def _create_jobs(self, blocks: NDArray[np.int64]) -> NDArray[np.int64]:
        chain, block = np.meshgrid(np.arange(self.chain_count), blocks)
        return np.stack([chain.ravel(), block.ravel()], axis=1)

    def _create_range_jobs(self, job_size: int) -> NDArray[np.int64]:
        """Cover the rows of the tile and its halo with flat ranges, and skip rows of padding."""
        halo_slices = self._grid.get_halo_box(self.box).get_slices_within(self.padded_box)
        plane_coordinates = [np.arange(axis.start, axis.stop) for axis in halo_slices[:-2]]
        if self._grid.cyclic:
            plane_coordinates[0] = np.arange(self.padded_box.shape[0])
        plane_offsets = [
            int(np.dot(plane, self._strides[:-2])) for plane in product(*plane_coordinates)
        ]
        first_offset = halo_slices[-2].start * self._strides[-2]
        end_offset = halo_slices[-2].stop * self._strides[-2]
        boundaries = [*range(first_offset, end_offset, job_size), end_offset]
        return np.array(
            [
                (chain, plane_offset + start, plane_offset + stop)
                for chain in range(self.chain_count)
                for plane_offset in plane_offsets
                for start, stop in pairwise(boundaries)
            ]
        )

    def _update_window_mean(self, sample_count: int, is_window_end: bool) -> None:
        """Add u to the running mean of a window, which becomes the scaling centre at its end.

        A centre that tracked u would bias τ. Halos compute the same values as their owners.
        """
        for slab in split_into_slabs(self.padded_box, 1):
            rows = self._get_rows(slab)
            u = rows[:, state.U]
            mean = rows[:, state.NEXT_SCALING_CENTRE]
            mean[...] = u if sample_count == 1 else mean + (u - mean) / np.float32(sample_count)
            if is_window_end:
                rows[:, state.SCALING_CENTRE] = mean
