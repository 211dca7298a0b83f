"""Export of a result's maps: selection of the writer, and protection of existing files."""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import dask
import xarray as xr

from distmcmc.errors import InputError
from distmcmc.formats.export_image import ExportImage
from distmcmc.formats.input_protection import reject_run_input
from distmcmc.formats.nifti.bids import get_sidecar_path
from distmcmc.pipeline.result import resolve_result
from distmcmc.storage.location import (
    PathLike,
    read_root_attributes,
    reject_existing_path,
    require_local_path,
    write_atomically,
)
from distmcmc.tiling.tasks import create_task_pool

__all__ = ["ExportOutput", "export"]

#: Writes the export to a path, and returns notes for the user.
type _WriteFunction = Callable[[Path], list[str]]

_SUFFIXES_BY_FORMAT = {
    "nifti": (".nii", ".nii.gz"),
    "dicom": (".dcm",),
    "tiff": (".tif", ".tiff"),
    "fits": (".fits", ".fit", ".fts"),
    "ome_zarr": (".zarr",),
    "netcdf": (".nc",),
}


class ExportOutput(NamedTuple):
    """The outcome of `export`.

    Attributes
    ----------
    paths : list of pathlib.Path
        The files or directories that were written: the image, followed by any sidecar.
    notes : list of str
        Warnings about the result, such as that it did not converge, and about what the format
        cannot represent.
    """

    paths: list[Path]
    notes: list[str]


def export(
    result_or_store: xr.DataTree | PathLike,
    path: PathLike,
    *,
    variable: str | None = None,
    source: PathLike | None = None,
    overwrite: bool = False,
) -> ExportOutput:
    """Write one map of a result, with its geometry, timing and quality flags, to an image file.

    Parameters
    ----------
    result_or_store : xarray.DataTree or path
        The return value of `sample` or `open_result`, or the path of the store.
    path : str or os.PathLike
        The local output path. Its suffix selects the format: .nii, .nii.gz, .dcm, .tif, .fits,
        .zarr (OME-Zarr) or .nc. A DICOM series becomes a directory of this name.
    variable : str, optional
        The map: "mean", "sd", "lower", "upper", "theta", or another variable of the group `maps`.
        The default is "mean", and for netCDF the entire result.
    source : str or os.PathLike, optional
        The DICOM file or directory that the run read. Required for DICOM output.
    overwrite : bool
        Whether to replace a file, or the directory of an earlier export. The run's inputs and the
        sidecars of other programs are never replaced.

    Returns
    -------
    ExportOutput
        The written `paths`, and `notes` such as that the run did not converge.

    Raises
    ------
    InputError
        If the suffix or `variable` is unknown, `source` is not the run's input, or `path` may not
        be replaced. Existing files are then unchanged.
    """
    format_name = choose_format(path)
    image_path = Path(path).expanduser().absolute()
    output_paths = [image_path]
    if format_name == "nifti":
        output_paths.append(get_sidecar_path(image_path))
    result = resolve_result(result_or_store)
    image = ExportImage.from_result(result, "mean" if variable is None else variable)
    for output_path in output_paths:
        _reject_overlap(output_path, source)
        _reject_foreign_directory(output_path, format_name)
        reject_existing_path(output_path, overwrite)
    reject_run_input(image_path, result)
    write = _prepare_writer(format_name, image_path, result, image, variable, source)
    image_path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".distmcmc-", dir=image_path.parent) as directory:
        # After an error, no task may still write into the directory that is being removed.
        with create_task_pool() as pool, dask.config.set(pool=pool):
            format_notes = write(Path(directory, image_path.name))
        # The image is moved last, so that it never exists without its sidecar.
        for output_path in reversed(output_paths):
            with write_atomically(output_path) as staging_path:
                Path(directory, output_path.name).rename(staging_path)
    return ExportOutput(output_paths, image.notes + format_notes)


def choose_format(path: PathLike) -> str:
    """Return the name of the format that the suffix of `path` selects."""
    file_name = require_local_path(path).name.lower()
    for format_name, suffixes in _SUFFIXES_BY_FORMAT.items():
        if file_name.endswith(suffixes):
            return format_name
    listing = ", ".join(suffix for suffixes in _SUFFIXES_BY_FORMAT.values() for suffix in suffixes)
    raise InputError(f"{path} has no suffix of an export format: use one of {listing}.")


def _prepare_writer(
    format_name: str,
    path: Path,
    result: xr.DataTree,
    image: ExportImage,
    variable: str | None,
    source: PathLike | None,
) -> _WriteFunction:
    """Import one writer, run its checks and bind its arguments, without writing anything."""
    match format_name:
        case "nifti":
            from distmcmc.formats.nifti import writer as nifti_writer

            for sibling_path in nifti_writer.list_sibling_images(path):
                reject_run_input(sibling_path, result)
            nifti_writer.reject_foreign_sidecar(path)
            return partial(nifti_writer.write_nifti, image)
        case "dicom":
            from distmcmc.formats.dicom.writer.export import write_dicom
            from distmcmc.formats.dicom.writer.source import open_source

            return partial(write_dicom, image, source=open_source(source, result, image))
        case "tiff":
            from distmcmc.formats.tiff.writer import write_tiff

            return partial(write_tiff, image)
        case "fits":
            from distmcmc.formats.fits.writer import write_fits

            return partial(write_fits, image)
        case "ome_zarr":
            from distmcmc.formats.ome_zarr.writer import write_ome_zarr

            return partial(write_ome_zarr, image)
        case "netcdf":
            from distmcmc.formats.netcdf import select_groups, write_netcdf

            return partial(write_netcdf, select_groups(result, variable))
    raise KeyError(format_name)


def _reject_overlap(path: Path, source: PathLike | None) -> None:
    """Raise `InputError` if `path` is in a result store, or is in or contains `source`."""
    real_path = path.resolve()
    for store_path in real_path, *real_path.parents:
        if read_root_attributes(store_path):
            raise InputError(
                f"Exporting to {path} would change the result {store_path}: choose another path."
            )
    if source is not None:
        source_path = Path(source).expanduser().resolve()
        if real_path.is_relative_to(source_path) or source_path.is_relative_to(real_path):
            raise InputError(f"Exporting to {path} would change the source: choose another path.")


def _reject_foreign_directory(path: Path, format_name: str) -> None:
    if path.is_dir() and not _is_export_directory(path, format_name):
        raise InputError(
            f"{path} is a directory that is not an export in this format: choose another path."
        )


def _is_export_directory(directory: Path, format_name: str) -> bool:
    if format_name == "dicom":
        from distmcmc.formats.dicom.writer.export import is_export_directory as is_dicom_export

        return is_dicom_export(directory)
    if format_name == "ome_zarr":
        from distmcmc.formats.ome_zarr.writer import is_export_directory as is_zarr_export

        return is_zarr_export(directory)
    return False
