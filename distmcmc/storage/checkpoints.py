"""Checkpoints: the complete state of every chain, in a layout that is independent of the tiles.

Each checkpoint has a new directory, named by its sweep count. Workers write their chunks, and the
driver then commits the checkpoint by writing one file.
"""

import io
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from zarr.types import ArrayV3

from distmcmc.errors import DamagedStoreError, DistmcmcError
from distmcmc.sampling.state import STATE_ROW_COUNT, TileState
from distmcmc.storage.backends import Storage
from distmcmc.storage.intermediate import (
    create_intermediate_array,
    open_intermediate_array,
    reject_missing_chunks,
)
from distmcmc.storage.layout import CHECKPOINTS_KEY
from distmcmc.tiling.blocks import Grid
from distmcmc.tiling.boxes import Box, Shape, split_into_slabs

#: The part of a sampler's state that is not an image, by name. Each array is (chains, ...).
type SamplerScalars = dict[str, NDArray[np.float64]]

_COMMIT_FILE = "commit.npz"
_STATE_ARRAY = "rows"  # (chains, state rows, *image)
_STEP_SIZE_ARRAY = "steps"  # (chains, sweep parity, *cells)
_PARITY_COUNT = 2
_READ_ERRORS = (
    ValueError,
    KeyError,
    EOFError,
    FileNotFoundError,
    NotImplementedError,  # From zipfile, for a corrupt header.
    zipfile.BadZipFile,
    DamagedStoreError,
)


class CorruptCheckpointError(DistmcmcError):
    """A file of a checkpoint is missing or unreadable. An earlier checkpoint may be intact."""


class Checkpoint(NamedTuple):
    """The content of a checkpoint's commit file.

    Attributes
    ----------
    traces
        Shape (sweeps, chains, traces), including warm-up.
    tuning_window
        The sweeps of the latest round of warm-up. Another round may still follow.
    scalars
        The sampler's state apart from the images and step sizes.
    """

    traces: NDArray[np.float64]
    tuning_window: range
    scalars: SamplerScalars

    @property
    def sweep_count(self) -> int:
        """The completed sweeps, including warm-up."""
        return len(self.traces)

    @property
    def draw_count(self) -> int:
        """The sweeps since the end of warm-up; negative during warm-up."""
        return self.sweep_count - self.tuning_window.stop


def _get_key(sweep_count: int, name: str) -> str:
    return f"{CHECKPOINTS_KEY}/{sweep_count}/{name}"


def open_state_rows(storage: Storage, sweep_count: int) -> ArrayV3:
    """Open a checkpoint's array of shape (chains, `STATE_ROW_COUNT`, *image)."""
    return open_intermediate_array(storage, _get_key(sweep_count, _STATE_ARRAY))


def _open_step_sizes(storage: Storage, sweep_count: int) -> ArrayV3:
    return open_intermediate_array(storage, _get_key(sweep_count, _STEP_SIZE_ARRAY))


def create_checkpoint_arrays(
    storage: Storage, grid: Grid, chain_count: int, sweep_count: int
) -> None:
    """Create the empty arrays that `save_tile` writes, replacing any earlier attempt."""

    def count_cells(shape: Shape) -> Shape:
        return Box.from_shape(shape).coarsen_to_cells(grid.cell_shape).shape

    delete_checkpoint(storage, sweep_count)
    create_intermediate_array(
        storage,
        _get_key(sweep_count, _STATE_ARRAY),
        (chain_count, STATE_ROW_COUNT, *grid.shape),
        (1, STATE_ROW_COUNT, *grid.chunk),
    )
    create_intermediate_array(
        storage,
        _get_key(sweep_count, _STEP_SIZE_ARRAY),
        (chain_count, _PARITY_COUNT, *count_cells(grid.shape)),
        (1, _PARITY_COUNT, *count_cells(grid.chunk)),
    )


def save_tile(storage: Storage, sweep_count: int, tile: TileState, chain_slice: slice) -> None:
    """Write the state of `tile` for the chains in `chain_slice`, one slab of chunks at a time."""
    state_rows = open_state_rows(storage, sweep_count)
    for slab in split_into_slabs(tile.box, state_rows.chunks[2]):
        state_rows[chain_slice, :, *slab.slices] = tile.export_state(slab)
    if (cell_box := tile.step_size_box) is not None:
        step_sizes = _open_step_sizes(storage, sweep_count)
        step_sizes[chain_slice, :, *cell_box.slices] = tile.export_step_sizes()


def restore_tile(storage: Storage, sweep_count: int, tile: TileState, chain_slice: slice) -> None:
    """Load the state of `tile` with its halo, or raise `CorruptCheckpointError`."""

    def read_box(array: ArrayV3, box: Box) -> NDArray[np.float32]:
        values = np.asarray(array[chain_slice, :, *box.slices])
        reject_missing_chunks(values)
        return values

    with _wrap_read_errors():
        state_rows = open_state_rows(storage, sweep_count)
        tile.import_state(lambda box: read_box(state_rows, box))
        if (cell_box := tile.step_size_box) is not None:
            tile.import_step_sizes(read_box(_open_step_sizes(storage, sweep_count), cell_box))


@contextmanager
def _wrap_read_errors() -> Iterator[None]:
    try:
        yield
    except _READ_ERRORS as error:
        raise CorruptCheckpointError(f"A checkpoint in {CHECKPOINTS_KEY} is damaged.") from error


def commit_checkpoint(storage: Storage, checkpoint: Checkpoint) -> None:
    """Write the commit file, and delete all other checkpoints except the previous one."""
    tuning_bounds = np.array([checkpoint.tuning_window.start, checkpoint.tuning_window.stop])
    arrays = {**checkpoint.scalars, "traces": checkpoint.traces, "tuning": tuning_bounds}
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **arrays)
    storage.write(_get_key(checkpoint.sweep_count, _COMMIT_FILE), buffer.getvalue())
    prune_checkpoints(storage, 2)


def _list_sweep_counts(storage: Storage) -> list[int]:
    """List all checkpoints, committed or not, from the latest to the earliest."""
    names = storage.list_names(CHECKPOINTS_KEY)
    return sorted((int(name) for name in names if name.isdecimal()), reverse=True)


def prune_checkpoints(storage: Storage, retained_count: int) -> None:
    """Delete all checkpoints except the latest `retained_count` committed ones."""
    sweep_counts = _list_sweep_counts(storage)
    committed_sweep_counts = [
        sweep_count
        for sweep_count in sweep_counts
        if _COMMIT_FILE in storage.list_names(f"{CHECKPOINTS_KEY}/{sweep_count}")
    ]
    for sweep_count in set(sweep_counts) - set(committed_sweep_counts[:retained_count]):
        delete_checkpoint(storage, sweep_count)


def delete_checkpoint(storage: Storage, sweep_count: int) -> None:
    """Delete the commit file first, so that a partly deleted checkpoint is never loaded."""
    storage.remove(_get_key(sweep_count, _COMMIT_FILE))
    storage.remove(f"{CHECKPOINTS_KEY}/{sweep_count}")


def load_latest_checkpoint(storage: Storage) -> Checkpoint | None:
    """Return the latest checkpoint with a readable commit file. Chunks are verified when read."""
    for sweep_count in _list_sweep_counts(storage):
        with suppress(CorruptCheckpointError), _wrap_read_errors():
            content = storage.read(_get_key(sweep_count, _COMMIT_FILE))
            arrays = dict(np.load(io.BytesIO(content)))
            traces = arrays.pop("traces")
            tuning_window = range(*arrays.pop("tuning"))
            return Checkpoint(traces, tuning_window, scalars=arrays)
    return None
