"""A run as its store defines it, and write access to the store's root group."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

import xarray as xr
import zarr

from distmcmc.model.posterior import Posterior
from distmcmc.sampling.schedule import Schedule
from distmcmc.storage.backends import Storage
from distmcmc.storage.intermediate import (
    DRAW_IMAGES_KEY,
    IntermediateArrays,
    open_intermediate_array,
)
from distmcmc.storage.layout import AXES_KEY, MOMENTS_KEY
from distmcmc.storage.metadata import RunMetadata
from distmcmc.storage.posterior import load_posterior
from distmcmc.storage.reader import open_reader
from distmcmc.storage.writeback import open_writeback_store
from distmcmc.tiling.blocks import Grid


@dataclass(frozen=True)
class Run:
    """Everything that determines the draws of a run, and the store that receives them.

    `sampler` is "block" or "metropolis". If `warmup_sweeps` is None, warm-up continues in rounds
    until the traces are stationary.
    """

    storage: Storage
    posterior: Posterior
    grid: Grid
    schedule: Schedule
    sampler: str
    chain_count: int
    warmup_sweeps: int | None
    seed: int

    @classmethod
    def from_metadata(
        cls, storage: Storage, metadata: RunMetadata, posterior: Posterior, grid: Grid
    ) -> Run:
        """Combine a posterior with the settings and the schedule in `metadata`."""
        settings = metadata.settings
        return cls(
            storage=storage,
            posterior=posterior,
            grid=grid,
            schedule=metadata.get_schedule(),
            sampler=settings.sampler,
            chain_count=settings.chains,
            warmup_sweeps=settings.warmup,
            seed=metadata.get_stream_seed(),
        )

    @cached_property
    def intermediate_arrays(self) -> IntermediateArrays:
        """The arrays of draws and moments, opened for writing."""
        return IntermediateArrays(
            images=open_intermediate_array(self.storage, DRAW_IMAGES_KEY),
            moments=open_intermediate_array(self.storage, MOMENTS_KEY),
        )


def load_run(storage: Storage) -> Run:
    """Load a run whose posterior has been fitted."""
    posterior, grid = load_posterior(storage)
    return Run.from_metadata(storage, open_reader(storage).get_metadata(), posterior, grid)


def save_image_axes(storage: Storage, image: xr.DataArray) -> None:
    """Write the coordinates and sizes of `image`, which is on the activity's grid."""
    axes = xr.Dataset(coords=image.coords, attrs={"sizes": list(image.sizes.items())})
    axes.to_zarr(storage.get_zarr_store(AXES_KEY), consolidated=False, zarr_format=3)


def load_image_sizes(storage: Storage) -> dict[str, int]:
    """Return the length of each dimension of the activity, in order."""
    return dict(load_image_axes(storage).attrs["sizes"])


def load_image_axes(storage: Storage) -> xr.Dataset:
    """Load the coordinates of the activity, as a dataset without variables."""
    axes = open_reader(storage).open_dataset(AXES_KEY, chunks=None, decode_timedelta=False)
    return axes.load().drop_encoding()


def open_root(storage: Storage) -> zarr.Group:
    """Open an incomplete run for writing. Reads are not verified: use `open_reader` for those."""
    store = open_writeback_store(storage)
    return zarr.open_group(store, mode="r+", zarr_format=3, use_consolidated=False)


def create_root(storage: Storage, metadata: RunMetadata) -> zarr.Group:
    """Create the root group of a new store, and open it for writing.

    The attribute `created_by` is omitted, so that readers ignore the store until
    `commit_sections` writes the metadata.
    """
    attributes = metadata.to_attributes()
    del attributes["created_by"]
    return zarr.create_group(storage.get_zarr_store(), attributes=attributes)


@contextmanager
def edit_metadata(storage: Storage) -> Iterator[RunMetadata]:
    """Yield the metadata of an incomplete run, and write any changes atomically on exit."""
    stored_metadata = RunMetadata.from_attributes(open_root(storage).attrs.asdict())
    metadata = stored_metadata.model_copy(deep=True)
    yield metadata
    if metadata != stored_metadata:
        open_root(storage).update_attributes(metadata.to_attributes())
