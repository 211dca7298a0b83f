"""Truncated, mislabelled and oversized files are rejected in one line, with bounded resources."""

import gzip
import json
import re
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import nibabel
import numpy as np
import pytest
import tifffile
import zarr
from astropy.io import fits
from PIL import Image
from pydicom import uid

from tests.formats.dicom.builders import build_nm_dataset, draw_counts, save_dataset

VALUES = draw_counts(6, 40, 40)

# Patterns of the causes that several cases share.
TOO_SHORT = r"has [\d,]+ bytes but its header needs [\d,]+"
NO_DICOM_PIXELS = r"contains no DICOM image \(PixelData is missing\)"
NOT_NIFTI = r"as NIfTI \(Cannot work out file type"
TRUNCATED_TIFF = "is truncated or lacks frames"
NOT_TIFF = r"as TIFF \(not a TIFF file"
CORRUPT_FITS = r"as FITS \(Empty or corrupt FITS file"
NOT_FITS = r"as FITS \(No SIMPLE card"
TRUNCATED_NPY = r"as NumPy \(mmap length is greater than file size"
NOT_PNG = r"as PNG \(cannot identify image file"


class ValidFile(NamedTuple):
    """The writer of a valid file, and the pattern of the error after each kind of corruption."""

    write: Callable[[Path], object]
    truncated_header_cause: str
    truncated_pixels_cause: str
    foreign_content_cause: str


class CorruptFile(NamedTuple):
    write: Callable[[Path], object]
    cause: str


def write_dicom(path, transfer_syntax=None, **elements):
    dataset = build_nm_dataset(VALUES, "DYNAMIC")
    if transfer_syntax:
        dataset.compress(transfer_syntax)
    dataset.update(elements)
    save_dataset(dataset, path)


def write_nifti(path):
    nibabel.Nifti1Image(VALUES, np.eye(4)).to_filename(path)


def write_png(path):
    Image.fromarray(VALUES[0]).save(path)


def write_oversized_nifti(path):
    header = nibabel.Nifti1Header()
    header.set_data_shape((3000, 3000, 3000))
    path.write_bytes(gzip.compress(header.binaryblock + bytes(1000)))


def write_oversized_tiff(path):
    tifffile.imwrite(path, VALUES[0], compression="zlib", metadata=None)
    with tifffile.TiffFile(path, mode="r+") as tiff:
        for tag in ("ImageWidth", "ImageLength", "RowsPerStrip"):
            tiff.pages[0].tags[tag].overwrite(60_000)


def write_oversized_fits(path):
    header = fits.PrimaryHDU(VALUES).header
    header.update(NAXIS1=90_000, NAXIS2=90_000)
    path.write_bytes(header.tostring().encode() + bytes(2880))


def write_oversized_npy(path):
    with path.open("wb") as file:
        header = {"descr": "<u2", "fortran_order": False, "shape": (9, 90_000, 90_000)}
        np.lib.format.write_array_header_1_0(file, header)


write_rle_dicom = partial(write_dicom, transfer_syntax=uid.RLELossless)
write_tiff = partial(tifffile.imwrite, data=VALUES, metadata=None)
write_fits = partial(fits.writeto, data=VALUES)

VALID_FILES = {
    "a.dcm": ValidFile(write_dicom, NO_DICOM_PIXELS, TOO_SHORT, NO_DICOM_PIXELS),
    "rle.dcm": ValidFile(write_rle_dicom, NO_DICOM_PIXELS, NO_DICOM_PIXELS, NO_DICOM_PIXELS),
    "a.nii": ValidFile(write_nifti, NOT_NIFTI, TOO_SHORT, NOT_NIFTI),
    "a.nii.gz": ValidFile(write_nifti, NOT_NIFTI, "Compressed file ended", "is not a gzip file"),
    "a.tif": ValidFile(write_tiff, TRUNCATED_TIFF, TRUNCATED_TIFF, NOT_TIFF),
    "zip.tif": ValidFile(
        partial(write_tiff, compression="zlib"), "corrupted IFD", TRUNCATED_TIFF, NOT_TIFF
    ),
    "imagej.tif": ValidFile(
        partial(write_tiff, imagej=True, metadata={"axes": "TYX"}),
        TRUNCATED_TIFF,
        TRUNCATED_TIFF,
        NOT_TIFF,
    ),
    # The size check excludes the header, so astropy is the first to notice a small loss.
    "a.fits": ValidFile(write_fits, CORRUPT_FITS, f"{TOO_SHORT}|cannot reshape array", NOT_FITS),
    "a.fits.gz": ValidFile(write_fits, CORRUPT_FITS, CORRUPT_FITS, NOT_FITS),
    "a.npy": ValidFile(
        partial(np.save, arr=VALUES), TRUNCATED_NPY, TRUNCATED_NPY, "magic string is not correct"
    ),
    "a.png": ValidFile(write_png, NOT_PNG, "image file is truncated", NOT_PNG),
}
OVERSIZED_FILES = {
    "wide.dcm": CorruptFile(partial(write_dicom, Rows=16_000, Columns=16_000), TOO_SHORT),
    "long.dcm": CorruptFile(
        partial(write_dicom, NumberOfFrames=2_000_000_000), r"\(2000000000, 40, 40\) is beyond"
    ),
    "rle.dcm": CorruptFile(partial(write_rle_dicom, Rows=16_000, Columns=16_000), TOO_SHORT),
    "a.nii.gz": CorruptFile(write_oversized_nifti, TOO_SHORT),
    "a.tif": CorruptFile(write_oversized_tiff, r"block of shape \(60000, 60000\) is beyond"),
    "a.fits": CorruptFile(write_oversized_fits, TOO_SHORT),
    "a.npy": CorruptFile(write_oversized_npy, TRUNCATED_NPY),
    "a.zarr": CorruptFile(
        partial(zarr.create_array, shape=(10**5,) * 3, dtype="u1"),
        r"\(100000, 100000, 100000\) is beyond",
    ),
}
FOREIGN_CONTENTS = {"html": b"<html>Not found</html>\n" * 40, "binary": bytes(range(256)) * 9}


def write_truncated(path, fraction):
    VALID_FILES[path.name].write(path)
    path.write_bytes(path.read_bytes()[: int(fraction * path.stat().st_size)])


def list_corrupt_files():
    """Return each case by its relative path."""
    cases = {f"oversized/{name}": case for name, case in OVERSIZED_FILES.items()}
    cases["missing/a.dcm"] = CorruptFile(lambda path: None, "does not exist")
    cases["empty/directory"] = CorruptFile(Path.mkdir, "no DICOM image.*Zarr store")
    for name, file in VALID_FILES.items():
        causes_by_fraction = {
            0: "is empty",
            0.01: file.truncated_header_cause,
            0.5: file.truncated_pixels_cause,
            0.85: file.truncated_pixels_cause,
        }
        for fraction, cause in causes_by_fraction.items():
            write = partial(write_truncated, fraction=fraction)
            cases[f"first {fraction}/{name}"] = CorruptFile(write, cause)
    for content_type, content in FOREIGN_CONTENTS.items():
        causes_by_name = {name: file.foreign_content_cause for name, file in VALID_FILES.items()}
        causes_by_name["a.h33"] = "'matrix size' or 'name of data file'"
        causes_by_name["a.csv"] = "no rows of numbers" if content_type == "html" else "is binary,"
        causes_by_name["a.unknown"] = "in no known format"
        for name, cause in causes_by_name.items():
            write = partial(Path.write_bytes, data=content)
            cases[f"{content_type}/{name}"] = CorruptFile(write, cause)
    return cases


CORRUPT_FILES = list_corrupt_files()


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    """Run `distmcmc inspect` on each file, in one process with a memory limit."""
    if sys.platform != "linux":
        pytest.skip("only Linux enforces the memory limit")
    directory = tmp_path_factory.mktemp("files")
    for name, file in CORRUPT_FILES.items():
        (directory / name).parent.mkdir(exist_ok=True)
        file.write(directory / name)
    script = Path(__file__).with_name("inspect_with_memory_limit.py")
    subprocess.run([sys.executable, script, *CORRUPT_FILES], cwd=directory, check=True, timeout=120)
    return json.loads((directory / "outcomes.json").read_text())


@pytest.mark.parametrize("name", CORRUPT_FILES)
def test_error_names_the_cause_in_one_line(outcomes, name):
    outcome = outcomes[name]
    message = outcome["stderr"]
    assert outcome["status"] == 2, message
    assert len(message.splitlines()) == 1, message
    assert re.search(CORRUPT_FILES[name].cause, message), message
    assert outcome["cpu_s"] < 5
