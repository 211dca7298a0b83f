"""Pilot chains: short runs on a crop of the scan, from which the prior's structure is estimated."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np

from distmcmc.model.posterior import Posterior
from distmcmc.sampling.adaptation.graph_statistics import compute_graph_statistics
from distmcmc.sampling.in_memory import run_chains
from distmcmc.sampling.sampler import DeviceName
from distmcmc.sampling.state import TileState
from distmcmc.tiling.boxes import Box, Shape
from distmcmc.tiling.tasks import map_chunks

_WARMUP_SWEEPS = 100
_DRAW_COUNT = 80
_MIN_SPATIAL_LENGTH = 16


class GpuCaller(Protocol):
    """Access to a GPU, which the calling process need not have."""

    def __call__[Result](self, function: Callable[[], Result]) -> Result:
        """Call a picklable `function` in a process that has a GPU."""


class PilotRunner(NamedTuple):
    """Where pilot chains run. Without `call_on_gpu`, this process must have the `device`."""

    device: DeviceName = "cpu"
    call_on_gpu: GpuCaller | None = None

    def call_on_device[Result](self, function: Callable[[], Result]) -> Result:
        """Call `function` in a process that has the device."""
        if self.device == "cuda" and self.call_on_gpu:
            return self.call_on_gpu(function)
        return function()

    def map_crops[Result](
        self, function: Callable[[Posterior], Result], crops: Sequence[Posterior]
    ) -> list[Result]:
        """Call `function` on each of `crops`: in Dask tasks on the CPU, or in turn on one GPU."""
        if self.device == "cpu":
            return map_chunks(function, crops)
        return self.call_on_device(partial(_map_sequentially, function, crops))


def _map_sequentially[Result](
    function: Callable[[Posterior], Result], crops: Sequence[Posterior]
) -> list[Result]:
    return [function(crop) for crop in crops]


class Peak(NamedTuple):
    """The maximum of an image. Peaks compare by value first, so `max` merges those of chunks."""

    value: float
    pixel_index: Shape


def find_peak(values: np.ndarray, box: Box) -> Peak:
    """Find the maximum of `values`, which cover `box`, and its index in the whole image."""
    local_index = np.unravel_index(values.argmax(), values.shape)
    return Peak(float(values.max()), tuple(np.add(local_index, box.start).tolist()))


def choose_pilot_box(image_shape: Shape, centre: Shape, max_pixels: int, has_frames: bool) -> Box:
    """Choose a box of up to about `max_pixels` inside the image, around the index `centre`.

    The box spans as many frames as leave `_MIN_SPATIAL_LENGTH` pixels along each spatial axis.
    """
    lengths = np.array(image_shape)
    first_spatial_axis = int(has_frames)
    remaining_pixels: float = max_pixels
    if has_frames:
        min_frame_pixels = _MIN_SPATIAL_LENGTH ** (len(image_shape) - 1)
        lengths[0] = min(image_shape[0], max_pixels // min_frame_pixels)
        remaining_pixels /= lengths[0]
    # Shortest axis first, so that the longer axes get the pixels that it cannot use.
    spatial_axes = first_spatial_axis + np.argsort(image_shape[first_spatial_axis:], kind="stable")
    for rank, axis in enumerate(spatial_axes):
        cube_length = round(remaining_pixels ** (1 / (len(spatial_axes) - rank)))
        lengths[axis] = min(image_shape[axis], cube_length)
        remaining_pixels /= lengths[axis]
    start = np.clip(centre - lengths // 2, 0, image_shape - lengths)
    return Box(tuple(start.tolist()), tuple((start + lengths).tolist()))


def run_pilot_chain[Record](
    crop: Posterior,
    seed: int,
    device: DeviceName,
    record: Callable[[TileState], Record],
    thinning: int = 1,
    thread_count: int = 1,
) -> list[Record]:
    """Run one chain on `crop`, and call `record` on its only tile at every `thinning`-th draw."""
    image_box = Box.from_shape(crop.forward.image_shape)
    run = run_chains(
        compute_graph_statistics(crop, [image_box]),
        warmup_sweep_count=_WARMUP_SWEEPS,
        draw_count=_DRAW_COUNT,
        seed=seed,
        record=lambda sampler: record(sampler.tiles[0]),
        record_interval=thinning,
        thread_count=thread_count,
        device=device,
    )
    return run.records
