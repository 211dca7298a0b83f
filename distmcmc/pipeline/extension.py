"""Changing the draw count of an incomplete or a complete run."""

from distmcmc.errors import InputError
from distmcmc.sampling.schedule import Schedule
from distmcmc.storage.backends import Storage
from distmcmc.storage.checkpoints import load_latest_checkpoint
from distmcmc.storage.files import map_keys
from distmcmc.storage.intermediate import create_draw_array, resize_draw_array
from distmcmc.storage.layout import CHECKPOINTS_KEY
from distmcmc.storage.lease import Lease
from distmcmc.storage.manifest import commit_sections
from distmcmc.storage.metadata import RunMetadata
from distmcmc.storage.posterior import is_adapted, load_current_grid
from distmcmc.storage.reader import StoreReader
from distmcmc.storage.replacement import create_run_directory
from distmcmc.storage.run import create_root, edit_metadata
from distmcmc.tiling.boxes import Box
from distmcmc.tiling.tasks import map_chunks


def choose_schedule(storage: Storage, metadata: RunMetadata, draw_count: int | None) -> Schedule:
    """Return the run's schedule for a total of `draw_count` draws. None keeps the stored one."""
    schedule = metadata.get_schedule()
    if draw_count is None or draw_count == schedule.draw_count:
        return schedule
    checkpoint = load_latest_checkpoint(storage)
    is_complete = metadata.status == "complete"
    if is_complete and checkpoint is None:
        raise InputError(
            f"The final checkpoint in {CHECKPOINTS_KEY} is missing: run again with --overwrite."
        )
    completed_count = checkpoint.draw_count if checkpoint else 0
    if draw_count <= completed_count:
        raise InputError(
            f"--draws is {draw_count:,}, but the run already has {completed_count:,} draws per "
            "chain: --draws is the new total, so set a larger value."
        )
    # A complete run keeps only its retained draws, which `create_extension` copies to new slots.
    return schedule.change_draw_count(draw_count, completed_count, is_complete)


def update_schedule(storage: Storage, schedule: Schedule) -> None:
    """Change the length of an incomplete run. The final write of the metadata commits it."""
    if is_adapted(storage):
        resize_draw_array(storage, schedule)
    with edit_metadata(storage) as metadata:
        metadata.set_schedule(schedule)


def create_extension(lease: Lease, reader: StoreReader, schedule: Schedule) -> Storage:
    """Copy a complete run to a pending run with the new `schedule`, and return its storage."""
    metadata = reader.get_metadata()
    metadata.set_schedule(schedule)
    grid = load_current_grid(reader.storage)
    retained_images = reader.open_array("images/activity")
    keys = [key for section in ("inputs", "prior", "state") for key in reader.list_keys(section)]
    with create_run_directory(lease) as pending:
        map_keys(lambda key: pending.write(key, reader.read(key) or b""), keys)
        images = create_draw_array(pending, grid, metadata.settings.chains, schedule)
        slots = slice(len(schedule.history.recorded_draws))

        def copy_retained_draws(chunk: Box) -> None:
            images[:, slots, *chunk.slices] = retained_images[:, :, *chunk.slices]

        map_chunks(copy_retained_draws, grid.storage_chunk_boxes)
        create_root(pending, metadata)
        commit_sections(pending, ["inputs", "prior"], metadata)
    return pending
