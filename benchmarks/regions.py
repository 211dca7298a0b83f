"""Time and peak memory of the statistics of 100 regions, compared with only reading the draws.

    python -m benchmarks.regions --shape 1024,1024

The store is a real result of two sweeps, whose images are replaced by as many random images as a
full run retains. The regions cover every pixel, so no chunk is skipped.
"""

import argparse
import tempfile
import tracemalloc
import warnings
from collections.abc import Callable
from pathlib import Path

import dask.array as da
import numpy as np
import xarray as xr
import zarr

import distmcmc
from benchmarks.timing import measure_wall_time
from distmcmc.storage import schema
from distmcmc.storage.backends import open_storage
from distmcmc.storage.manifest import commit_sections
from distmcmc.storage.schema import choose_draw_chunk_shape


def create_result(
    path: Path, shape: tuple[int, ...], axes: str, retained_draw_count: int
) -> xr.DataTree:
    counts = np.random.default_rng(0).poisson(20, shape)
    options = {"chains": 1, "warmup": 0, "draws": 2, "progress": False}
    sizes = distmcmc.sample(counts, path, axes=axes, fwhm="2px", **options)["maps/mean"].sizes
    root = zarr.open_group(path, use_consolidated=False)
    del root["images"]
    map_chunk_shape = root["maps/mean"].chunks
    draw_chunk_shape = choose_draw_chunk_shape(map_chunk_shape, retained_draw_count)
    schema.add_group(root, "images", {"chain": range(4), "draw": range(retained_draw_count)})
    images = schema.create_variable(
        root,
        "images/activity",
        {"chain": 4, "draw": retained_draw_count, **sizes},
        draw_chunk_shape,
    )
    noise = da.random.default_rng(0).random(images.shape, np.float32, chunks=draw_chunk_shape)
    da.store(15 + 10 * noise, images, lock=False)
    commit_sections(open_storage(path), ["result"])
    return distmcmc.open_result(path)


def measure_peak_megabytes(function: Callable[[], object]) -> float:
    tracemalloc.start()
    function()
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak_bytes / 1e6


def compare_with_reading(result: xr.DataTree, repeat_count: int) -> None:
    images = result["images/activity"].data
    y, x = np.indices(images.shape[-2:])
    label_plane = 1 + 10 * (10 * y // len(y)) + 10 * x // x.shape[1]
    spatial_shape = [size for dim, size in result["maps/mean"].sizes.items() if dim != "time"]
    labels = np.broadcast_to(label_plane.astype(np.uint8), spatial_shape)
    first_elements = images.map_blocks(
        lambda block: block[(slice(1),) * block.ndim].copy(), chunks=(1,) * images.ndim
    )
    operations = {
        "reading": first_elements.compute,
        "sums": lambda: distmcmc.measure_regions(result, labels, progress=False).sums,
        "table": lambda: distmcmc.measure_regions(result, labels, progress=False).table,
    }
    times = np.median(
        [
            [measure_wall_time(function) for function in operations.values()]
            for _ in range(repeat_count)
        ],
        0,
    )
    print(f"{images.nbytes / 1e9:.2f} GB of draws, of shape {images.shape}")
    for name, elapsed_s in zip(operations, times, strict=True):
        print(f"{name:<8}{elapsed_s:7.2f} s, at {times[0] / elapsed_s:.2f} of the speed of reading")
    print(f"Peak allocation for the sums: {measure_peak_megabytes(operations['sums']):.0f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--shape", default="1024,1024")
    parser.add_argument("--axes", default="yx")
    parser.add_argument("--keep", type=int, default=100, help="retained draws in each of 4 chains")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    shape = tuple(map(int, arguments.shape.split(",")))
    with tempfile.TemporaryDirectory() as directory, warnings.catch_warnings(action="ignore"):
        compare_with_reading(
            create_result(Path(directory, "result.zarr"), shape, arguments.axes, arguments.keep),
            arguments.repeats,
        )


if __name__ == "__main__":
    main()
