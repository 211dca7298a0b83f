"""NIfTI, TIFF, FITS and OME-Zarr, as read by libraries other than their writers."""

import json
import tracemalloc
from xml.etree import ElementTree

import dask.array as da
import fitsio
import ngff_zarr
import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
import xarray as xr
from astropy.io import fits
from astropy.wcs import WCS
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageSequence

import distmcmc
from distmcmc.formats import export_image
from distmcmc.formats.ome_zarr import writer as ome_zarr_writer
from distmcmc.model.scan import get_spacing_mm
from tests.exports.scans import FRAME_DURATIONS_S, FRAME_STARTS_S, SPACING, compute_voxel_position
from tests.formats.dicom.builders import draw_counts

POSITIONED_CASES = ["plane", "volume", "frames", "volumes"]


def read_tiff_pages(path):
    with Image.open(path) as tiff:
        return np.array([np.array(page) for page in ImageSequence.Iterator(tiff)])


def find_ome_element(path, name):
    with Image.open(path) as tiff:  # Pillow decodes the UTF-8 as Latin-1.
        return ElementTree.fromstring(tiff.tag_v2[270].encode("latin-1")).find(f".//{{*}}{name}")


VALUE_READERS = {
    "a.nii": lambda path: sitk.GetArrayFromImage(sitk.ReadImage(path)),
    "a.nii.gz": lambda path: sitk.GetArrayFromImage(sitk.ReadImage(path)),
    "a.ome.tif": read_tiff_pages,
    "a.fits": fitsio.read,
    "a.zarr": lambda path: np.asarray(ngff_zarr.from_ngff_zarr(str(path)).images[0].data),
}
DESCRIPTION_READERS = {
    "a.nii": lambda path: sitk.ReadImage(path).GetMetaData("descrip"),
    "a.ome.tif": lambda path: find_ome_element(path, "Description").text,
    "a.fits": lambda path: " ".join(fits.getheader(path)["COMMENT"]),
    "a.zarr": lambda path: ngff_zarr.from_ngff_zarr(str(path)).metadata.name,
}


@pytest.mark.parametrize("name", VALUE_READERS)
@pytest.mark.parametrize("case", POSITIONED_CASES)
def test_values_in_order_when_streamed(get_completed_run, case, name, tmp_path, monkeypatch):
    monkeypatch.setattr(export_image, "LOAD_BATCH_PIXELS", 400 if case != "plane" else 50)
    monkeypatch.setattr(ome_zarr_writer, "LOAD_BATCH_PIXELS", 400)
    result = get_completed_run(case).result
    distmcmc.export(result, tmp_path / name, variable="upper")
    values = VALUE_READERS[name](tmp_path / name).squeeze()
    expected = result["maps/upper"].values
    assert_array_equal(values.reshape(expected.shape) if "tif" in name else values, expected)


@pytest.mark.parametrize("name", VALUE_READERS)
def test_floats_exceed_the_input_type_and_keep_nan(get_completed_run, name, tmp_path):
    result, scan, _ = get_completed_run("masked array")
    distmcmc.export(result, tmp_path / name)
    # ITK turns NaN into 0.
    values = nibabel.load(tmp_path / name).dataobj[:].T if "nii" in name else None
    values = VALUE_READERS[name](tmp_path / name).squeeze() if values is None else values
    assert scan.dtype == np.uint8 and np.nanmax(values) > 255 and np.isnan(values).any()
    assert values.dtype.str[1:] == "f4"
    assert_array_equal(values, result["maps/mean"])


@pytest.mark.parametrize("name", DESCRIPTION_READERS)
@pytest.mark.parametrize("has_warnings", [True, False])
def test_quality_flags_are_in_the_description(get_completed_run, name, has_warnings, tmp_path):
    result = get_completed_run("plane").result
    result.attrs |= {"converged": not has_warnings, "approximate": has_warnings}
    result.attrs["fit"] = result.attrs["fit"] | {
        "passed": not has_warnings,
        "verdict": "The fit is poor.",
    }
    distmcmc.export(result, tmp_path / name)
    text = DESCRIPTION_READERS[name](tmp_path / name)
    assert {label in text for label in ("NOT CONVERGED", "APPROXIMATE", "POOR FIT")} == {
        has_warnings
    }


@pytest.mark.parametrize("name", DESCRIPTION_READERS)
def test_special_characters_are_escaped(get_completed_run, name, tmp_path):
    result = get_completed_run("plane").result
    result["maps/mean"].attrs["units"] = units = "µ<a b='\"/>&amp;\\\n\0END"
    distmcmc.export(result, tmp_path / name)
    assert_array_equal(VALUE_READERS[name](tmp_path / name).squeeze(), result["maps/mean"])
    if name != "a.zarr":
        assert units[1:-6] in DESCRIPTION_READERS[name](tmp_path / name)


@pytest.mark.parametrize("name", VALUE_READERS)
def test_unknown_spacing_stays_unknown(get_completed_run, name, tmp_path):
    output = distmcmc.export(get_completed_run("masked array").result, tmp_path / name)
    assert "The spacing along y, x is unknown." in output.notes
    assert get_spacing_mm(distmcmc.read(tmp_path / name)) == {"y": None, "x": None}


@pytest.mark.parametrize("name", VALUE_READERS)
def test_unknown_slice_spacing_stays_unknown(get_completed_run, name, tmp_path):
    result = get_completed_run("volume").result
    result["maps"] = result["maps"].to_dataset().drop_vars("z")
    distmcmc.export(result, tmp_path / name)
    assert get_spacing_mm(distmcmc.read(tmp_path / name))["z"] is None


@pytest.mark.parametrize("name", VALUE_READERS)
def test_memory_is_bounded(get_completed_run, name, tmp_path, monkeypatch):
    for module in export_image, ome_zarr_writer:
        monkeypatch.setattr(module, "LOAD_BATCH_PIXELS", 2**18)
    result = get_completed_run("plane").result
    distmcmc.export(result, tmp_path / "imports" / name)
    values = da.ones((24, 512, 512), dtype="f4", chunks=(1, 512, 512)) * 2
    result["maps"] = xr.Dataset({"mean": (("time", "y", "x"), values, {"long_name": "mean"})})
    tracemalloc.start()
    try:
        distmcmc.export(result, tmp_path / name)
        assert tracemalloc.get_traced_memory()[1] < values.nbytes / 3
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("case", ["volume", "frames", "volumes"])
def test_nifti_positions(get_completed_run, case, tmp_path):
    distmcmc.export(get_completed_run(case).result, tmp_path / "a.nii")
    exported_image = sitk.ReadImage(tmp_path / "a.nii")
    index = (13, 5, 0 if case == "frames" else 3, 0)[: exported_image.GetDimension()]
    assert_allclose(
        exported_image.TransformIndexToPhysicalPoint(index)[:3],
        compute_voxel_position(*index[:3]),
        atol=1e-3,
    )


def test_nifti_positions_of_a_flipped_crop_of_a_slice(
    get_completed_run, run_short_sample, tmp_path
):
    distmcmc.export(
        run_short_sample(get_completed_run("volume").source[2, ::-1, 3:]), tmp_path / "a.nii"
    )
    header = nibabel.load(tmp_path / "a.nii").header
    for affine in header.get_sform(), header.get_qform():
        assert_allclose(
            (affine @ [4, 1, 0, 1])[:3] * [-1, -1, 1], compute_voxel_position(7, 10, 2), atol=1e-3
        )


def test_nifti_preserves_a_gantry_tilt(get_completed_run, tmp_path):
    distmcmc.export(get_completed_run("pet tilted").result, tmp_path / "a.nii")
    exported_image = nibabel.load(tmp_path / "a.nii")
    assert exported_image.header["qform_code"] == 0
    # Slices are ordered along their normal, so the last is the first file.
    assert_allclose(
        (exported_image.affine @ [1, 2, 3, 1])[:3] * [-1, -1, 1],
        compute_voxel_position(1, 2),
        atol=1e-3,
    )
    assert_allclose(
        exported_image.affine[:3, 3] * [-1, -1, 1], compute_voxel_position(0, 1.5, 3), atol=1e-3
    )


def test_nifti_timing(get_completed_run, tmp_path):
    distmcmc.export(get_completed_run("frames").result, tmp_path / "a.nii.gz")
    sidecar = json.loads((tmp_path / "a.json").read_text())
    assert (sidecar["FrameTimesStart"], sidecar["FrameDuration"]) == (
        FRAME_STARTS_S,
        FRAME_DURATIONS_S,
    )
    assert sidecar["Units"] == "counts/s" and "NOT CONVERGED" in sidecar["Description"]
    assert nibabel.load(tmp_path / "a.nii.gz").header.get_xyzt_units() == ("mm", "unknown")
    distmcmc.export(get_completed_run("volumes").result, tmp_path / "b.nii")
    regular_series = sitk.ReadImage(tmp_path / "b.nii")
    assert (regular_series.GetOrigin()[3], regular_series.GetSpacing()[3]) == (5, 3)


def test_integer_nifti_input_is_exported_as_floats(run_short_sample, tmp_path):
    nibabel.Nifti1Image(draw_counts(14, 12).astype(np.int16), np.eye(4)).to_filename(
        tmp_path / "i.nii"
    )
    result = run_short_sample(tmp_path / "i.nii")
    distmcmc.export(result, tmp_path / "a.nii")
    exported_image = sitk.ReadImage(tmp_path / "a.nii")
    assert exported_image.GetPixelID() == sitk.sitkFloat32
    assert_array_equal(sitk.GetArrayFromImage(exported_image), result["maps/mean"])


def test_tiff_spacing_and_timing(get_completed_run, tmp_path):
    distmcmc.export(get_completed_run("volumes").result, tmp_path / "a.tif")
    pixels = find_ome_element(tmp_path / "a.tif", "Pixels")
    assert {dim: float(pixels.get(f"PhysicalSize{dim.upper()}")) / 1000 for dim in "zyx"} == SPACING
    planes = {
        (plane.get("TheT"), float(plane.get("DeltaT"))) for plane in pixels.iterfind("{*}Plane")
    }
    assert planes == {("0", 5), ("1", 8)}
    assert_allclose(sitk.ReadImage(tmp_path / "a.tif").GetSpacing()[:2], [3, 2])
    distmcmc.export(get_completed_run("frames").result, tmp_path / "b.tif")
    exported_image = distmcmc.read(tmp_path / "b.tif")
    assert (exported_image.time.values.tolist(), exported_image.frame_duration.values.tolist()) == (
        FRAME_STARTS_S,
        FRAME_DURATIONS_S,
    )


@pytest.mark.filterwarnings("ignore::astropy.wcs.FITSFixedWarning")
@pytest.mark.parametrize("case", POSITIONED_CASES)
def test_fits_positions(get_completed_run, case, tmp_path):
    result, scan, _ = get_completed_run(case)
    distmcmc.export(result, tmp_path / "a.fits")
    with fits.open(tmp_path / "a.fits") as hdus:
        hdus.verify("exception")
        primary_wcs = WCS(hdus[0].header)
        patient_wcs = WCS(hdus[0].header, key="P")
    index = [13, 5, 1, 1][: scan.ndim]
    world = dict(zip(primary_wcs.wcs.ctype, primary_wcs.wcs_pix2world([index], 0)[0], strict=True))
    assert (world["X"], world["Y"]) == (39, 10)
    assert case != "volumes" or (world["Z"], world["TIME"]) == (4, 8)
    index += [0] * (patient_wcs.naxis - scan.ndim)
    world = dict(zip(patient_wcs.wcs.ctype, patient_wcs.wcs_pix2world([index], 0)[0], strict=True))
    lps = [world[name] for name in ("LEFT", "BACK", "HEAD")]
    assert_allclose(lps, compute_voxel_position(13, 5, "z" in scan.dims), atol=1e-5)


def test_fits_lists_irregular_frames(get_completed_run, tmp_path):
    distmcmc.export(get_completed_run("frames").result, tmp_path / "a.fits")
    frames = fitsio.read(tmp_path / "a.fits", "FRAMES")
    assert (frames["START"].tolist(), frames["DURATION"].tolist()) == (
        FRAME_STARTS_S,
        FRAME_DURATIONS_S,
    )
    assert fitsio.read_header(tmp_path / "a.fits")["CTYPE3"] == "FRAME"


def test_fits_preserves_the_wcs_of_a_crop(run_short_sample, tmp_path):
    wcs_cards = {"CTYPE1": "RA---TAN", "CTYPE2": "DEC--TAN", "CRVAL1": 266.4, "CRVAL2": -29.0}
    wcs_cards |= {"CRPIX1": 7.5, "CRPIX2": 3.0, "CD1_1": -1e-4, "CD1_2": 2e-5, "CD2_2": 1e-4}
    fits.writeto(tmp_path / "sky.fits", draw_counts(16, 18), fits.Header(wcs_cards))
    scan = distmcmc.read(tmp_path / "sky.fits")
    distmcmc.export(run_short_sample(scan[2:, 5:]), tmp_path / "a.fits")
    header = fitsio.read_header(tmp_path / "a.fits")
    exported_wcs = WCS({key: header[key] for key in wcs_cards})
    assert_allclose(
        exported_wcs.wcs_pix2world(1, 1, 0), WCS(wcs_cards).wcs_pix2world(6, 3, 0), rtol=1e-12
    )
    flipped_output = distmcmc.export(run_short_sample(scan[::-1]), tmp_path / "b.fits")
    assert (
        "omitted" in flipped_output.notes[-1] and fits.getval(tmp_path / "b.fits", "CTYPE1") == "X"
    )


def test_ome_zarr_spacing_and_timing(get_completed_run, tmp_path):
    distmcmc.export(get_completed_run("volumes").result, tmp_path / "a.zarr")
    exported_image = ngff_zarr.from_ngff_zarr(str(tmp_path / "a.zarr")).images[0]
    assert (exported_image.scale, exported_image.translation["t"]) == ({"t": 3} | SPACING, 5)
    assert exported_image.axes_units == {"t": "second"} | dict.fromkeys("zyx", "millimeter")
    distmcmc.export(get_completed_run("frames").result, tmp_path / "b.zarr")
    attrs = json.loads((tmp_path / "b.zarr/zarr.json").read_text())["attributes"]
    assert "unit" not in attrs["ome"]["multiscales"][0]["axes"][0]
    assert attrs["distmcmc"]["frame_start_s"] == FRAME_STARTS_S
    assert_allclose(
        np.array(attrs["distmcmc"]["affine_lps_mm"]) @ [5, 13, 1], compute_voxel_position(13, 5)
    )
