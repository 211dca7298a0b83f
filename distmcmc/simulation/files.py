"""Write a simulated scan as three files: the counts, the ground truth and the region labels."""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import tifffile
import xarray as xr
from zarr.storage import LocalStore

from distmcmc.errors import InputError
from distmcmc.storage.location import (
    PathLike,
    reject_existing_path,
    require_local_path,
    write_atomically,
)

# Identifies the directories that `save` may replace.
_MARKER_ATTRIBUTE = "distmcmc_simulation"


def _write_tiff(image: xr.DataArray, path: Path) -> None:
    axes = "".join(str(dim)[0] for dim in image.dims).upper()
    tifffile.imwrite(
        path, image.values, ome=True, photometric="minisblack", metadata={"axes": axes}
    )


def _write_zarr(image: xr.DataArray, path: Path) -> None:
    dataset = image.to_dataset().assign_attrs({_MARKER_ATTRIBUTE: True})
    dataset.to_zarr(LocalStore(path), consolidated=False)


def _write_npy(image: xr.DataArray, path: Path) -> None:
    with path.open("wb") as file:
        np.save(file, image.values)


_WRITERS: dict[str, Callable[[xr.DataArray, Path], None]] = {
    ".tif": _write_tiff,
    ".tiff": _write_tiff,
    ".zarr": _write_zarr,
    ".npy": _write_npy,
}


def save(scene: xr.Dataset, output: PathLike, *, overwrite: bool = False) -> dict[str, Path]:
    """Write the counts, the ground truth and the region labels of a simulated scan.

    For the `output` NAME.SUFFIX, the truth is written to NAME.truth.SUFFIX and the labels to
    NAME.regions.SUFFIX. If any of the three paths is rejected, nothing is written.

    Parameters
    ----------
    scene
        The return value of `simulate`.
    output
        The local path of the counts. Its suffix selects the format: .tif or .tiff (OME-TIFF),
        .zarr or .npy. Only .zarr stores the frame timing, and .npy stores no axis names.
    overwrite
        Whether to replace existing files. A directory is replaced only if `save` wrote it.

    Returns
    -------
    dict of str to pathlib.Path
        The paths, under the keys "counts", "truth" and "regions".

    Raises
    ------
    InputError
        If the suffix is unsupported, or a path exists and may not be replaced.
    """
    counts_path = require_local_path(output)
    write_image = _WRITERS.get(counts_path.suffix.lower())
    if write_image is None:
        raise InputError(f"{output} has an unsupported suffix: use one of {', '.join(_WRITERS)}.")
    paths = {"counts": counts_path}
    for name in "truth", "regions":
        paths[name] = counts_path.with_suffix(f".{name}{counts_path.suffix}")
    for path in paths.values():
        _validate_output_path(path, overwrite)
    scene = scene.assign(counts=scene.counts.astype(np.int32))  # OME-TIFF has no int64.
    with ExitStack() as stack:
        for name, path in paths.items():
            write_image(scene[name], stack.enter_context(write_atomically(path)))
    return paths


def _validate_output_path(path: Path, overwrite: bool) -> None:
    if path.is_dir() and not _is_simulated_scan(path):
        raise InputError(f"{path} is a directory and not a simulated scan: choose another output.")
    reject_existing_path(path, overwrite)


def _is_simulated_scan(directory: Path) -> bool:
    metadata_path = directory / "zarr.json"
    marker = f'"{_MARKER_ATTRIBUTE}"'.encode()
    return metadata_path.is_file() and marker in metadata_path.read_bytes()
