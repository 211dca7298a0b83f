"""Time each reader and writer against its underlying library, between a file and memory.

Usage: python -m benchmarks.formats [--frames 128] [--repeats 5]
"""

import argparse
import shutil
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
import pydicom
import tifffile
import zarr
from astropy.io import fits
from PIL import Image
from pydicom import uid

from benchmarks.timing import measure_wall_time
from distmcmc.formats import read
from distmcmc.formats.counts import compute_value_statistics
from distmcmc.formats.dicom.reader import open_layout
from distmcmc.formats.dicom.writer.export import write_dicom
from distmcmc.formats.dicom.writer.source import SourceSeries, select_source
from distmcmc.formats.export_image import ExportImage
from distmcmc.formats.fits.writer import write_fits
from distmcmc.formats.nifti.writer import write_nifti
from distmcmc.formats.ome_zarr.writer import VOLUME_CHUNK_LENGTH, write_ome_zarr
from distmcmc.formats.tiff.writer import write_tiff

AXIS_LENGTH = 256
MIN_DURATION_S = 1.0  # Fast calls are repeated until this time has elapsed.


def write_source_dicom(path: Path, values: np.ndarray, **elements: Any) -> None:
    dataset = pydicom.Dataset()
    dataset.file_meta = pydicom.FileMetaDataset()
    dataset.SOPClassUID = uid.NuclearMedicineImageStorage
    dataset.set_pixel_data(values, "MONOCHROME2", 16)
    dataset.update(
        {"Modality": "NM", "PixelSpacing": [2, 2], "StudyInstanceUID": "1.2.3"} | elements
    )
    dataset.save_as(path, enforce_file_format=True)


def write_nm(path: Path, values: np.ndarray) -> None:
    write_source_dicom(path, values, TimeSliceVector=list(range(1, len(values) + 1)))


def write_series(directory: Path, values: np.ndarray) -> None:
    directory.mkdir()
    elements = {
        "Modality": "PT",
        "ImageOrientationPatient": [1, 0, 0, 0, 1, 0],
        "RescaleSlope": 0.5,
    }
    for z, plane in enumerate(values):
        write_source_dicom(
            directory / f"{z}.dcm", plane, ImagePositionPatient=[0, 0, z], **elements
        )


def read_series(directory: Path) -> np.ndarray:
    slices = sorted(
        map(pydicom.dcmread, directory.iterdir()), key=lambda item: item.ImagePositionPatient[2]
    )
    return np.stack([item.pixel_array * float(item.RescaleSlope) for item in slices])


def write_with_nibabel(path: Path, values: np.ndarray) -> None:
    nibabel.Nifti1Image(values.T, np.diag([2, 2, 2, 1])).to_filename(path)


def read_nifti(path: Path) -> np.ndarray:
    return np.asarray(nibabel.load(path, mmap=False).dataobj).T


def write_interfile(path: Path, values: np.ndarray) -> None:
    values.astype("<u2").tofile(path.with_suffix(".i33"))
    path.write_text(
        f"!INTERFILE :=\nname of data file := {path.stem}.i33\nmatrix size [1] := {AXIS_LENGTH}\n"
        f"matrix size [2] := {AXIS_LENGTH}\nnumber of bytes per pixel := 2\n"
        f"imagedata byte order := LITTLEENDIAN\nnumber of slices := {len(values)}\n"
    )


def create_mosaic(values: np.ndarray) -> np.ndarray:
    """Join up to 16 frames into one 2D image."""
    return np.hstack(values[:16])


# By file name: a function that writes the file, and the underlying library's reader.
CASES: dict[str, tuple[Callable[..., Any], Callable[..., Any]]] = {
    "nm.dcm": (write_nm, lambda path: pydicom.dcmread(path).pixel_array),
    "pet_series": (write_series, read_series),
    "scan.nii": (write_with_nibabel, read_nifti),
    "scan.nii.gz": (write_with_nibabel, read_nifti),
    "scan.h33": (write_interfile, lambda path: np.fromfile(path.with_suffix(".i33"), "<u2")),
    "scan.tif": (tifffile.imwrite, tifffile.imread),
    "zlib.ome.tif": (partial(tifffile.imwrite, compression="zlib"), tifffile.imread),
    "scan.zarr": (
        lambda path, values: zarr.create_array(path, data=values),
        lambda path: zarr.open(path)[:],
    ),
    "scan.fits": (fits.writeto, partial(fits.getdata, memmap=False)),
    "scan.npy": (np.save, np.load),
    "scan.csv": (
        lambda path, values: np.savetxt(path, create_mosaic(values), "%d", ","),
        partial(np.loadtxt, delimiter=","),
    ),
    "scan.png": (
        lambda path, values: Image.fromarray(create_mosaic(values)).save(path),
        lambda path: np.asarray(Image.open(path)),
    ),
}


def read_values(path: Path) -> np.ndarray:
    return read(path, axes=None if path.suffix in (".csv", ".png") else "zyx").values


def write_derived_dicom(source_dataset: pydicom.Dataset, path: Path, values: np.ndarray) -> None:
    """Save a copy of the source's header with rescaled pixels and a new UID, as a script would."""
    dataset = source_dataset.copy()
    slope = f"{np.nanmax(values) / 65534:.8g}"
    dataset.RescaleSlope = slope
    stored_values = np.rint(np.nan_to_num(values) / float(slope)).astype(np.uint16)
    dataset.set_pixel_data(stored_values, "MONOCHROME2", 16)
    dataset.save_as(path, enforce_file_format=True)


def write_derived_series(source: SourceSeries, directory: Path, values: np.ndarray) -> None:
    directory.mkdir()
    for z, (frame, plane) in enumerate(zip(source.frames, values, strict=True)):
        write_derived_dicom(frame.dataset, directory / f"{z}.dcm", plane)


def create_writer_pairs(
    directory: Path, values: np.ndarray
) -> dict[str, tuple[Callable[[Path], Any], ...]]:
    """Return the library's writer and distmcmc's, by file name. `directory` has the sources."""

    def open_dicom_source(name: str) -> tuple[ExportImage, SourceSeries]:
        scan = read(directory / name).copy(data=values)
        image = ExportImage(scan, "mean", "posterior mean", "counts", {})
        return image, select_source(open_layout(directory / name), image)

    nm_image, nm_source = open_dicom_source("nm.dcm")
    image, pet_source = open_dicom_source("pet_series")
    # The library's writers modify the datasets, so they receive separate copies.
    nm_dataset = open_dicom_source("nm.dcm")[1].frames[0].dataset
    library_pet_source = open_dicom_source("pet_series")[1]
    nifti_pair = (partial(write_with_nibabel, values=values), partial(write_nifti, image))
    return {
        "nm.dcm": (
            partial(write_derived_dicom, nm_dataset, values=values),
            partial(write_dicom, nm_image, source=nm_source),
        ),
        "pet_series": (
            partial(write_derived_series, library_pet_source, values=values),
            partial(write_dicom, image, source=pet_source),
        ),
        "map.nii": nifti_pair,
        "map.nii.gz": nifti_pair,
        "map.ome.tif": (partial(tifffile.imwrite, data=values), partial(write_tiff, image)),
        "map.fits": (partial(fits.writeto, data=values), partial(write_fits, image)),
        "map.zarr": (
            partial(zarr.create_array, data=values, chunks=(VOLUME_CHUNK_LENGTH,) * 3),
            partial(write_ome_zarr, image),
        ),
    }


def recreate_directory(directory: Path) -> None:
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir()


def measure_min_times_ms(
    calls: list[Callable[[], Any]], repeat_count: int, prepare: Callable[[], Any] = lambda: None
) -> np.ndarray:
    """Return each call's minimum time in ms. Calls are interleaved, so load affects all equally."""
    min_times_s = np.full(len(calls), np.inf)
    round_count = 0
    deadline = time.perf_counter() + MIN_DURATION_S
    while round_count < repeat_count or time.perf_counter() < deadline:
        for index, call in enumerate(calls):
            prepare()
            min_times_s[index] = min(min_times_s[index], measure_wall_time(call))
        round_count += 1
    return 1000 * min_times_s


def print_row(name: str, library_ms: float, distmcmc_ms: float) -> None:
    print(
        f"| {name} | {library_ms:.1f} | {distmcmc_ms:.1f} | {distmcmc_ms / library_ms:.2f} |",
        flush=True,
    )


def time_readers(directory: Path, values: np.ndarray, repeat_count: int) -> None:
    print("| Read | Library, ms | distmcmc, ms | Ratio |\n|---|---|---|---|")
    for name, (write, read_with_library) in CASES.items():
        path = directory / name
        write(path, values)
        np.testing.assert_array_equal(read_values(path).ravel(), read_with_library(path).ravel())
        print_row(
            name,
            *measure_min_times_ms(
                [partial(read_with_library, path), partial(read_values, path)], repeat_count
            ),
        )
    [validation_ms] = measure_min_times_ms(
        [partial(compute_value_statistics, read(directory / "nm.dcm"))], repeat_count
    )
    print(f"\nValidation: {1e6 * validation_ms / values.size:.0f} ns per pixel\n")


def time_writers(directory: Path, values: np.ndarray, repeat_count: int) -> None:
    print("| Write | Library, ms | distmcmc, ms | Ratio |\n|---|---|---|---|")
    for name, pair in create_writer_pairs(directory, values).items():
        path = directory / "written" / name
        calls = [partial(write, path) for write in pair]
        print_row(
            name,
            *measure_min_times_ms(calls, repeat_count, partial(recreate_directory, path.parent)),
        )
        np.testing.assert_allclose(read(path), values, atol=1e-5 * values.max())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--frames",
        type=int,
        default=128,
        help=f"number of frames of {AXIS_LENGTH} x {AXIS_LENGTH} pixels",
    )
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    rng = np.random.default_rng(0)
    shape = (arguments.frames, AXIS_LENGTH, AXIS_LENGTH)
    with tempfile.TemporaryDirectory() as directory:
        time_readers(Path(directory), rng.poisson(20, shape).astype(np.uint16), arguments.repeats)
        time_writers(Path(directory), rng.standard_gamma(20, shape, np.float32), arguments.repeats)


if __name__ == "__main__":
    main()
