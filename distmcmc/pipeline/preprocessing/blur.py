"""Construction of the forward operator: a Gaussian PSF, a measured PSF or a system matrix."""

import math
import os
from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy import sparse

from distmcmc.config.data import DataConfig, ImageSource, MatrixSource
from distmcmc.errors import InputError
from distmcmc.formats.axes import set_spacing
from distmcmc.formats.read_errors import wrap_read_errors
from distmcmc.model.operators import ConvolutionOperator, ForwardOperator, MatrixOperator
from distmcmc.model.psf import Psf
from distmcmc.model.scan import SPATIAL_DIMS, get_spacing_mm, make_scan
from distmcmc.model.width import convert_fwhm_to_sigma_px
from distmcmc.parsing.values import parse_positive_integers
from distmcmc.storage.backends import download_if_remote

_OPERATOR_OPTIONS = ("fwhm", "psf", "matrix")
_REQUIRED_OPERATOR_OPTIONS = {"psf_origin": "--psf", "psf_spacing": "--psf", "shape": "--matrix"}


class BlurModel(NamedTuple):
    """A forward operator, with its image grid and a description for the result."""

    operator: ForwardOperator
    image_template: xr.DataArray  # Has the dimensions, coordinates and attributes of the activity.
    description: str
    psf_sigma_px: dict[str, float] | None = None  # By dimension, for a Gaussian PSF.


def create_blur_model(scan: xr.DataArray, config: DataConfig) -> BlurModel:
    """Create the operator that `config` specifies with one of `fwhm`, `psf` and `matrix`."""
    _validate_operator_options(config)
    if config.fwhm is not None:
        return _create_gaussian_model(scan, config.fwhm)
    if config.psf is not None:
        return _create_measured_model(scan, config.psf, config)
    if config.matrix is not None:
        return _create_matrix_model(scan, config.matrix, config)
    raise InputError("No PSF is specified: set --fwhm, such as 7.5mm, or --psf.")


def _validate_operator_options(config: DataConfig) -> None:
    """Reject more than one operator, and options that belong to another operator."""
    flags = [f"--{name}" for name in _OPERATOR_OPTIONS if getattr(config, name) is not None]
    if len(flags) > 1:
        raise InputError(f"{' and '.join(flags)} each define the forward operator: set only one.")
    for name, required_flag in _REQUIRED_OPERATOR_OPTIONS.items():
        if flags and getattr(config, name) is not None and required_flag not in flags:
            raise InputError(f"--{name.replace('_', '-')} requires {required_flag}: omit it.")


def _create_gaussian_model(scan: xr.DataArray, fwhm: str) -> BlurModel:
    sigma_px = convert_fwhm_to_sigma_px(fwhm, get_spacing_mm(scan))
    psf = Psf.create_gaussian([sigma_px.get(str(dim), 0.0) for dim in scan.dims], scan.shape)
    sigma_text = ", ".join(f"{dim} {value:.3f}" for dim, value in sigma_px.items())
    description = f"Gaussian, sigma {sigma_text} pixels"
    return BlurModel(ConvolutionOperator(psf, scan.shape), scan, description, sigma_px)


def _create_measured_model(
    scan: xr.DataArray, source: ImageSource, config: DataConfig
) -> BlurModel:
    from distmcmc.calibration.kernel import read_kernel

    kernel = read_kernel(source, scan, origin=config.psf_origin, spacing=config.psf_spacing)
    leading_shape = (1,) * (scan.ndim - kernel.values.ndim)
    psf = Psf.from_kernel(kernel.values.reshape(leading_shape + kernel.values.shape))
    return BlurModel(ConvolutionOperator(psf, scan.shape), scan, kernel.description)


def _create_matrix_model(scan: xr.DataArray, source: MatrixSource, config: DataConfig) -> BlurModel:
    matrix = _read_matrix(source)
    row_count, column_count = matrix.shape
    if row_count != scan.size:
        raise InputError(
            f"--matrix has {row_count:,} rows, but the scan has {scan.size:,} values: expected "
            "one row per value, in C order."
        )
    shape = parse_positive_integers(config.shape)
    if len(shape) not in (2, 3) or math.prod(shape) != column_count:
        raise InputError(
            f"--matrix has {column_count:,} columns, but --shape is {config.shape!r}: expected the "
            "shape of a 2D or 3D image with one pixel per column, such as 64,64."
        )
    template = make_scan(np.broadcast_to(np.float32(0), shape), SPATIAL_DIMS[-len(shape) :])
    return BlurModel(
        MatrixOperator(matrix, shape, scan.shape),
        set_spacing(template, config.spacing),
        f"system matrix of {row_count:,} x {column_count:,}, with {matrix.nnz:,} entries",
    )


def _read_matrix(source: MatrixSource) -> sparse.csc_array:
    """Read a non-negative system matrix, without duplicate or explicit zero entries."""
    subject = "the system matrix (a SciPy sparse matrix, or a file from scipy.sparse.save_npz)"
    with wrap_read_errors(subject):
        entries = _load_sparse_file(source) if isinstance(source, str | os.PathLike) else source
        matrix = sparse.csc_array(entries, dtype=float, copy=True)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    if invalid_count := np.count_nonzero(~np.isfinite(matrix.data) | (matrix.data < 0)):
        raise InputError(
            f"--matrix has {invalid_count:,} negative or non-finite entries: set them to 0."
        )
    if not matrix.nnz:
        raise InputError("--matrix has no entries above 0: expected at least one.")
    return matrix


def _load_sparse_file(path: str | os.PathLike[str]) -> sparse.sparray:
    matrix = sparse.load_npz(download_if_remote(path))
    if matrix.format in ("csr", "csc"):  # SciPy does not check their indices when loading.
        matrix.check_format()
    return matrix
