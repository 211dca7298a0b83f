"""NIfTI, TIFF, Zarr, FITS, PNG and .npy, each written by its own library."""

import json

import nibabel
import numpy as np
import pytest
import tifffile
import xarray as xr
import zarr
from astropy.io import fits
from PIL import Image

from distmcmc.errors import InputError
from distmcmc.formats import read
from distmcmc.formats.counts import validate_counts
from distmcmc.formats.patient_geometry import compute_lps_affine
from distmcmc.model.scan import get_spacing_arcsec, get_spacing_mm
from tests.formats.dicom.builders import draw_counts

OBLIQUE_AFFINE = np.array([[0, -2, 0, 5], [1.8, 0, -3.2, 6], [2.4, 0, 2.4, 7], [0, 0, 0, 1]])


def write_nifti(
    directory, values, affine=OBLIQUE_AFFINE, name="scan.nii.gz", units=("mm",), **sidecar
):
    image = nibabel.Nifti1Image(values.T, affine)
    image.header.set_xyzt_units(*units)
    image.to_filename(directory / name)
    if sidecar:
        (directory / "scan.json").write_text(json.dumps(sidecar), encoding="utf-8-sig")
    return directory / name


@pytest.mark.parametrize("name", ["scan.nii", "scan.nii.gz"])
def test_nifti_with_bids_timing(tmp_path, name, loading_mode):
    values = draw_counts(3, 4, 5, 6)
    timing = {"FrameTimesStart": [0, 3, 6.3], "FrameDuration": [3.06, 3.3, 60]}
    scan = read(
        write_nifti(tmp_path, values, name=name, Units="Bq/mL", PatientName="DOE", **timing)
    )
    np.testing.assert_array_equal(scan, values)
    assert get_spacing_mm(scan) == {"z": 4, "y": 2, "x": 3}
    assert scan.frame_duration.values.tolist() == [3.06, 3.3, 60]
    ras = (OBLIQUE_AFFINE @ [3, 2, 1, 1])[:3]
    np.testing.assert_allclose(
        compute_lps_affine(scan) @ [1, 2, 3, 1], ras * [-1, -1, 1], atol=1e-5
    )
    assert scan.attrs["not_counts"] == "its unit is Bq/mL"
    assert "DOE" not in json.dumps(scan.attrs)


@pytest.mark.parametrize(
    ("starts", "durations", "cause"),
    [
        ([0, 1], [1, 1], "3 frames but its timing lists 2"),
        ([0, 10, 20], [10, 20, 30], "Frame 1 overlaps the next by 10 s"),
        ([0, 20, 10], [10, 10, 10], "do not increase"),
        ([0, 10, 20], [10, 0, 10], "not positive"),
    ],
)
def test_inconsistent_timing_is_rejected(tmp_path, starts, durations, cause):
    path = write_nifti(
        tmp_path, draw_counts(3, 2, 4, 4), FrameTimesStart=starts, FrameDuration=durations
    )
    with pytest.raises(InputError, match=cause):
        read(path)


def test_nifti_defaults_are_not_read_as_1_mm_and_1_s(tmp_path):
    scan = read(write_nifti(tmp_path, draw_counts(3, 2, 4, 4), np.eye(4), units=(None, "sec")))
    assert not scan.coords


def test_nifti_in_metres_of_one_slice(tmp_path):
    affine = np.diag([0.002, 0.003, 1, 1])
    scan = read(write_nifti(tmp_path, draw_counts(1, 4, 5), affine, units=("meter",)))
    assert get_spacing_mm(scan) == {"y": 3, "x": 2}


def test_nifti_third_axis_can_be_renamed_to_time(tmp_path):
    scan = read(write_nifti(tmp_path, draw_counts(3, 4, 5)), axes="tyx")
    assert dict(scan.sizes) == {"time": 3, "y": 4, "x": 5}
    assert "time" not in scan.coords


def test_floats_under_an_integer_header_are_scaled(tmp_path, loading_mode):
    values = np.linspace(0, 3, 24).reshape(2, 3, 4)
    nibabel.Nifti1Image(values.T, OBLIQUE_AFFINE, dtype=np.int16).to_filename(tmp_path / "scan.nii")
    np.testing.assert_allclose(read(tmp_path / "scan.nii"), values, atol=1e-4)


@pytest.mark.parametrize(
    "options",
    [{}, {"byteorder": ">"}, {"compression": "lzw"}, {"compression": "zlib", "tile": (16, 16)}],
)
def test_plain_tiff_stack_requires_axes(tmp_path, options, loading_mode):
    path = tmp_path / "scan.tif"
    values = draw_counts(2, 20, 18)
    tifffile.imwrite(path, values, metadata=None, resolution=(72, 72), **options)
    with pytest.raises(InputError, match="--axes"):
        read(path)
    scan = read(path, axes="zyx")
    np.testing.assert_array_equal(scan, values)
    assert (scan.chunks is not None) == (loading_mode == "lazy")
    assert not scan.coords


def test_tiff_saved_frame_by_frame(tmp_path):
    for frame in draw_counts(5, 6, 7):
        tifffile.imwrite(tmp_path / "scan.tif", frame, append=True)
    np.testing.assert_array_equal(read(tmp_path / "scan.tif", axes="tyx"), draw_counts(5, 6, 7))


IMAGEJ_METADATA = {"spacing": 2.0, "unit": "um", "finterval": 0.5}
OME_METADATA = {
    "PhysicalSizeX": 0.25,
    "PhysicalSizeY": 0.5,
    "PhysicalSizeZ": 2000,
    "TimeIncrement": 500,
}
OME_UNITS = {"PhysicalSizeZUnit": "nm", "TimeIncrementUnit": "ms"}


@pytest.mark.parametrize(
    ("kind", "metadata"), [("imagej", IMAGEJ_METADATA), ("ome", OME_METADATA | OME_UNITS)]
)
def test_calibrated_tiff(tmp_path, kind, metadata):
    path = tmp_path / "scan.tif"
    values = draw_counts(3, 5, 2, 6, 7)
    metadata = metadata | {"axes": "TZCYX"}
    tifffile.imwrite(path, values, resolution=(4, 2), metadata=metadata, **{kind: True})
    scan = read(path, select="channel=1")
    np.testing.assert_array_equal(scan, values[:, :, 1])
    assert get_spacing_mm(scan) == pytest.approx({"z": 2e-3, "y": 5e-4, "x": 2.5e-4})
    assert scan.time.values.tolist() == [0, 0.5, 1]


def test_tiff_truncated_in_its_last_frame_is_not_padded(tmp_path, loading_mode):
    path = tmp_path / "scan.tif"
    values = draw_counts(3, 32, 32)
    tifffile.imwrite(path, values, imagej=True, metadata={"axes": "TYX"}, compression="lzw")
    np.testing.assert_array_equal(read(path), values)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(InputError, match="truncated"):
        read(path).load()


def test_jpeg_in_tiff_is_not_counts(tmp_path):
    tifffile.imwrite(
        tmp_path / "scan.tif", draw_counts(32, 32).astype(np.uint8), compression="jpeg"
    )
    with pytest.raises(InputError, match="lossy"):
        validate_counts(read(tmp_path / "scan.tif"))


@pytest.mark.parametrize("name", ["scan.tif", "scan.png"])
def test_colour_image_is_rejected(tmp_path, name):
    Image.fromarray(draw_counts(8, 8, 3).astype(np.uint8)).save(tmp_path / name)
    with pytest.raises(InputError, match="colour"):
        read(tmp_path / name)


@pytest.mark.parametrize("mode", ["L", "P", "RGB", "RGBA", "I;16"])
def test_grey_png_in_any_mode(tmp_path, mode):
    labels = np.arange(12, dtype=np.uint8).reshape(3, 4)
    Image.fromarray(labels).convert(mode).save(tmp_path / "labels.png")
    np.testing.assert_array_equal(read(tmp_path / "labels.png"), labels)


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_finest_ome_zarr_level_is_read(tmp_path, zarr_format):
    values = draw_counts(2, 1, 3, 4, 6)
    units = ["second", None] + ["micrometer"] * 3
    multiscale = {
        "axes": [{"name": name, "unit": unit} for name, unit in zip("tczyx", units, strict=True)],
        "datasets": [
            {"path": "s0", "coordinateTransformations": [{"scale": [1, 1, 3, 2, 1]}]},
            {"path": "s1", "coordinateTransformations": [{"scale": [1, 1, 3, 4, 2]}]},
        ],
        "coordinateTransformations": [{"type": "scale", "scale": [5, 1, 1, 1, 1]}],
    }
    attrs = {"multiscales": [multiscale]}
    group = zarr.create_group(tmp_path / "scan.zarr", zarr_format=zarr_format)
    group.attrs.update({"ome": attrs} if zarr_format == 3 else attrs)
    group.create_array("s0", data=values, chunks=(1, 1, 2, 2, 2))
    scan = read(tmp_path / "scan.zarr")
    assert scan.chunks is not None
    np.testing.assert_array_equal(scan, values[:, 0])
    assert get_spacing_mm(scan) == pytest.approx({"z": 3e-3, "y": 2e-3, "x": 1e-3})
    assert scan.time.values.tolist() == [0, 5]


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_scan_saved_by_xarray_round_trips(tmp_path, zarr_format):
    timing = {"FrameTimesStart": [0, 3], "FrameDuration": [3, 9]}
    scan = read(write_nifti(tmp_path, draw_counts(2, 3, 4, 5, mean=1), **timing))
    scan.to_zarr(tmp_path / "scan.zarr", zarr_format=zarr_format, consolidated=False)
    xr.testing.assert_identical(read(tmp_path / "scan.zarr"), scan)


@pytest.mark.parametrize("name", ["sky.fits", "sky.fits.gz"])
@pytest.mark.parametrize("hdu_type", [fits.ImageHDU, fits.CompImageHDU])
def test_fits_image_in_an_extension(tmp_path, name, hdu_type, loading_mode):
    values = draw_counts(20, 30)  # Unsigned, so stored with BZERO.
    wcs = {"CTYPE1": "RA---TAN", "CTYPE2": "DEC--TAN", "CD1_1": -3e-4, "CD2_1": 4e-4, "CD2_2": 1e-3}
    header = fits.Header(wcs | {"EXPTIME": 30.0, "BUNIT": "count", "OBSERVER": "DOE"})
    fits.HDUList([fits.PrimaryHDU(), hdu_type(values, header)]).writeto(tmp_path / name)
    scan = read(tmp_path / name)
    np.testing.assert_array_equal(scan, values)
    assert get_spacing_mm(scan) == {"y": None, "x": None}
    assert get_spacing_arcsec(scan[::2]) == pytest.approx({"y": 7.2, "x": 1.8})
    assert scan.attrs == {"format": "fits", "units": "counts", "wcs": wcs, "duration_s": 30}


def test_fits_event_list_is_rejected(tmp_path):
    fits.BinTableHDU(np.zeros(3, [("x", "f4"), ("y", "f4")])).writeto(tmp_path / "events.fits")
    with pytest.raises(InputError, match="event list"):
        read(tmp_path / "events.fits")


@pytest.mark.parametrize(("order", "dtype"), [("C", "<u2"), ("F", ">f4")])
def test_npy_in_either_memory_order(tmp_path, order, dtype, loading_mode):
    np.save(tmp_path / "scan.npy", draw_counts(3, 20, 14).astype(dtype, order=order))
    scan = read(tmp_path / "scan.npy", axes="tyx")
    np.testing.assert_array_equal(scan, draw_counts(3, 20, 14))
    assert (scan.chunks is not None) == (loading_mode == "lazy")


def test_pickles_are_not_loaded(tmp_path):
    np.save(tmp_path / "scan.npy", np.array([[1, {}]], object))
    with pytest.raises(InputError, match="objects"):
        read(tmp_path / "scan.npy")
