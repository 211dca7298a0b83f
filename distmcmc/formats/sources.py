"""Loading of a scan from a path or an array: format detection, and the steps of all readers."""

import os
import re
import struct
from pathlib import Path
from typing import NamedTuple

import xarray as xr

from distmcmc.errors import InputError
from distmcmc.formats.arrays import wrap_array
from distmcmc.formats.axes import Selection, Spacing, name_axes, select_frames, set_spacing
from distmcmc.formats.read_errors import wrap_read_errors
from distmcmc.storage.backends import download_if_remote


class FileFormat(NamedTuple):
    """The name of a readable format in messages, and its lower-case file name suffixes."""

    label: str
    suffixes: tuple[str, ...]


FORMATS = {
    "dicom": FileFormat("DICOM", (".dcm", ".ima", ".dicom")),
    "nifti": FileFormat("NIfTI", (".nii", ".nii.gz", ".img", ".img.gz", ".hdr.gz")),
    "interfile": FileFormat("Interfile", (".h33", ".hs", ".hv", ".hdr", ".h00")),
    "tiff": FileFormat("TIFF", (".tif", ".tiff", ".btf", ".tf2", ".tf8", ".companion.ome")),
    "fits": FileFormat("FITS", (".fits", ".fit", ".fts", ".fits.gz", ".fit.gz", ".fz")),
    "text": FileFormat("text", (".csv", ".tsv", ".txt", ".dat", ".asc")),
    "png": FileFormat("PNG", (".png",)),
    "npy": FileFormat("NumPy", (".npy",)),
    "ome_zarr": FileFormat("Zarr", ()),
}
#: A directory that contains one of these files is a Zarr store.
ZARR_MARKERS = ("zarr.json", ".zarray", ".zgroup")
# The first field of a NIfTI-1 or Analyze header and of a NIfTI-2 header, in both byte orders.
_NIFTI_HEADER_SIZES = [struct.pack(f"{order}i", size) for order in "<>" for size in (348, 540)]


def read(
    path: str | os.PathLike[str], *, axes: str | None = None, select: Selection = None
) -> xr.DataArray:
    """Read a scan from a file, a directory of DICOM files or a Zarr store.

    Parameters
    ----------
    path : str or os.PathLike
        The file or directory, or its s3:// URL. ``file.fits[NAME]`` selects a FITS extension.
    axes : str, optional
        The axes of a file that does not name them, slowest first, such as "tyx" or "zyx".
    select : str or mapping, optional
        One zero-based index for each axis to drop: ``{"detector": 0}`` or "detector=0,window=1".

    Returns
    -------
    xarray.DataArray
        The pixel values, with axes among detector, window, angle, gate, time, z, y and x, in that
        order. Coordinates are in s and mm, where the file states them. Images over 64 MiB and
        Zarr stores are read lazily, as Dask arrays.

    Raises
    ------
    InputError
        If the file is missing, corrupt or in an unknown format, or `axes` or `select` is invalid.
    """
    return load_scan(path, axes=axes, select=select)


def load_scan(
    source: object, *, axes: str | None = None, select: Selection = None, spacing: Spacing = None
) -> xr.DataArray:
    """Load a scan from a path or an array.

    Parameters
    ----------
    source : path, xarray.DataArray or array_like
        A path as in `read`, or an xarray, NumPy, Dask or Zarr array, which is not copied.
    axes, select
        As in `read`.
    spacing : float or sequence of float, optional
        The pixel size in mm: one number, or one for each spatial axis in the order z, y, x.

    Returns
    -------
    xarray.DataArray
        As in `read`.
    """
    scan = name_axes(open_source(source), axes)
    return set_spacing(select_frames(scan, select), spacing)


def open_source(source: object, role: str | None = None) -> xr.DataArray:
    """Open a path or an array with its own metadata only: axes may be unnamed or out of order.

    `role`, such as "background", marks an auxiliary image, and selects the FITS extension that is
    conventionally named for it.
    """
    if isinstance(source, str | os.PathLike):
        path, extension = split_extension(os.fspath(source))
        scan = _open_path(download_if_remote(path), extension, role)
    else:
        scan = wrap_array(source)
    if scan.dtype.kind not in "buif":
        raise InputError(f"The values have dtype {scan.dtype}: a scan must contain real numbers.")
    return scan


def split_extension(source: str) -> tuple[str, str | None]:
    """Split `file.fits[NAME]` into the path and the extension's name or number, if there is one."""
    match = re.fullmatch(r"(?P<path>.+)\[(?P<extension>[^\[\]/]+)\]", source)
    if match and match["path"].lower().endswith(FORMATS["fits"].suffixes):
        return match["path"], match["extension"].strip()
    return source, None


def _open_path(path: Path, extension: str | None, role: str | None) -> xr.DataArray:
    with wrap_read_errors(str(path)):
        format_name = choose_reader(path)
    with wrap_read_errors(f"{path} as {FORMATS[format_name].label}"):
        return _call_reader(format_name, path.absolute(), extension, role)


def _call_reader(
    format_name: str, path: Path, extension: str | None, role: str | None
) -> xr.DataArray:
    """Import and call one reader, so that no other format's library is loaded."""
    match format_name:
        case "dicom":
            from distmcmc.formats.dicom.reader import read_dicom

            return read_dicom(path)
        case "nifti":
            from distmcmc.formats.nifti.reader import read_nifti

            return read_nifti(path, role)
        case "interfile":
            from distmcmc.formats.interfile.reader import read_interfile

            return read_interfile(path)
        case "tiff":
            from distmcmc.formats.tiff.reader import read_tiff

            return read_tiff(path)
        case "fits":
            from distmcmc.formats.fits.reader import read_fits

            return read_fits(path, extension, role)
        case "text":
            from distmcmc.formats.text import read_text

            return read_text(path)
        case "png":
            from distmcmc.formats.png import read_png

            return read_png(path)
        case "npy":
            from distmcmc.formats.npy import read_npy

            return read_npy(path)
        case "ome_zarr":
            from distmcmc.formats.ome_zarr.reader import read_zarr

            return read_zarr(path, role)
    raise KeyError(format_name)


def choose_reader(path: Path) -> str:
    """Return the key in `FORMATS` of the format of `path`, from its signature or its suffix."""
    if not path.exists():
        raise InputError(f"{path} does not exist: check the path.")
    if path.is_dir():
        return "ome_zarr" if any((path / name).exists() for name in ZARR_MARKERS) else "dicom"
    if path.stat().st_size == 0:
        raise InputError(f"{path} is empty: copy or export it again.")
    with path.open("rb") as file:
        signature = file.read(132)
    # DICOM and Interfile files have no fixed suffix.
    if signature[128:] == b"DICM":
        return "dicom"
    if b"!INTERFILE" in signature[:32].upper():
        return "interfile"
    if path.suffix.lower() == ".hdr" and signature[:4] in _NIFTI_HEADER_SIZES:
        return "nifti"
    for format_name, file_format in FORMATS.items():
        if path.name.lower().endswith(file_format.suffixes):
            return format_name
    labels = ", ".join(file_format.label for file_format in FORMATS.values())
    raise InputError(
        f"{path} is in no known format: use one of {labels} (for Interfile, the header file)."
    )
