"""In each format, each kind of result preserves its values, geometry, timing and decay state."""

import json
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import fitsio
import ngff_zarr
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageSequence
from scipy import sparse

import distmcmc
from distmcmc.formats.annotation import apply_annotation, validate_annotation
from distmcmc.formats.patient_geometry import compute_lps_affine
from distmcmc.formats.summary import summarise_scan
from tests.exports import dicom_sources
from tests.formats.dicom.builders import draw_counts

SUFFIXES = [".nii.gz", ".ome.tif", ".fits", ".zarr", ".nc", ".dcm"]
CROP = {"z": slice(1, 5), "y": slice(2, 11), "x": slice(3, None)}
TIMING_FIELDS = ("frame_start_s", "frame_duration_s")
DECAY_FIELDS = ("decay_corrected", "decay_reference_s", "injection_start_s", "half_life_s")


class ScanKind(NamedTuple):
    frames: str
    is_volume: bool
    is_cropped: bool

    def __str__(self):
        return f"{self.frames}-{2 + self.is_volume}d{'-cropped' * self.is_cropped}"


class DicomRun(NamedTuple):
    result: xr.DataTree
    scan: xr.DataArray
    source: Path


SCAN_KINDS = [
    ScanKind(frames, is_volume, is_cropped)
    for frames in ("static", "dynamic", "gated")
    for is_volume in (False, True)
    for is_cropped in (False, True)
]


@pytest.fixture
def get_run(run_short_sample, run_cache, tmp_path_factory):
    """Return a function from a `ScanKind` to its `DicomRun`, which is sampled once."""

    def get_cached_run(kind):
        if kind not in run_cache:
            directory = tmp_path_factory.mktemp("source")
            source = dicom_sources.build_dicom_source(
                directory, frames=kind.frames, volume=kind.is_volume
            )
            scan = distmcmc.read(source)
            if kind.is_cropped:
                scan = scan.isel(CROP, missing_dims="ignore")
            noise = {"noise": "approximate", "noise_scale": 1} if kind.is_volume else {}
            result = run_short_sample(scan, chains=1, draws=4, time_link="off", **noise)
            run_cache[kind] = DicomRun(result, scan, source)
        return run_cache[kind]

    return get_cached_run


def get_expected_decay_state(kind):
    """Return the decay fields. A dynamic run models decay, so its maps refer to time zero."""
    reference_s = None
    if kind.frames == "dynamic" or (kind.frames == "gated" and kind.is_volume):
        reference_s = 0
    elif kind.is_volume:
        reference_s = dicom_sources.INJECTION_START_S
    return {
        "decay_corrected": reference_s is not None,
        "decay_reference_s": reference_s,
        "injection_start_s": dicom_sources.INJECTION_START_S,
        "half_life_s": dicom_sources.HALF_LIFE_S,
    }


def read_export(path):
    if path.suffix != ".nc":
        return distmcmc.read(path)
    with xr.open_dataset(path, group="maps", engine="h5netcdf") as maps:
        mean = maps["mean"].load()
    return apply_annotation(mean, validate_annotation(json.loads(mean.attrs["distmcmc"])))


def check_nifti(path, expected, decay_state):
    image = sitk.ReadImage(path)
    assert_array_equal(sitk.GetArrayFromImage(image).squeeze(), expected)
    spatial_shape = expected.shape[-compute_lps_affine(expected).shape[1] + 1 :]
    last_index = np.array(spatial_shape) - 1
    itk_index = [*last_index[::-1].tolist(), 0, 0][: image.GetDimension()]
    if image.GetDimension() > 2:  # ITK keeps only two coordinates of a 2D image.
        position = image.TransformIndexToPhysicalPoint(itk_index)[:3]
        assert_allclose(position, compute_lps_affine(expected) @ [*last_index, 1], atol=1e-3)
    sidecar = json.loads(path.with_name("mean.json").read_text())
    assert sidecar["ImageDecayCorrected"] == decay_state["decay_corrected"]
    assert sidecar.get("ImageDecayCorrectionTime") == decay_state["decay_reference_s"]
    assert sidecar["InjectionStart"] == decay_state["injection_start_s"]


def check_tiff(path, expected, decay_state):
    with Image.open(path) as tiff:
        xml = tiff.tag_v2[270].encode("latin-1")  # Pillow decodes the UTF-8 as Latin-1.
        pages = np.array([np.array(page) for page in ImageSequence.Iterator(tiff)])
    assert_array_equal(pages.reshape(expected.shape), expected)
    pixels = ElementTree.fromstring(xml).find(".//{*}Pixels")
    assert int(pixels.get("SizeZ")) == expected.sizes.get("z", 1)
    assert int(pixels.get("SizeT")) == expected.sizes.get("time", expected.sizes.get("gate", 1))


def check_fits(path, expected, decay_state):
    values, header = fitsio.read(path, header=True)
    assert_array_equal(values, expected)
    assert header["DECAYCOR"] == decay_state["decay_corrected"]
    assert header.get("DECAYREF") == decay_state["decay_reference_s"]
    if "time" in expected.dims:
        assert_array_equal(fitsio.read(path, "FRAMES")["START"], expected.time)


def check_ome_zarr(path, expected, decay_state):
    image = ngff_zarr.from_ngff_zarr(str(path)).images[0]
    assert_array_equal(image.data, expected)
    assert list(image.dims) == [dim if dim in "zyx" else "t" for dim in expected.dims]
    assert image.translation["y"] == pytest.approx(expected.y.values[0])


def check_netcdf(path, expected, decay_state):
    with xr.open_datatree(path, engine="h5netcdf") as tree:
        assert_array_equal(tree["images/activity"].shape[2:], expected.shape)
        assert_array_equal(tree["observed_data/counts"].y, expected.y)
        assert json.loads(tree.attrs["settings"])["draws"] == tree["posterior"].sizes["draw"]
        assert tree.attrs["converged"] == 0


def check_dicom(path, expected, decay_state):
    datasets = [pydicom.dcmread(file) for file in (path.iterdir() if path.is_dir() else [path])]
    total = sum(dataset.pixel_array.sum() * float(dataset.RescaleSlope) for dataset in datasets)
    assert total == pytest.approx(float(expected.sum()), rel=1e-4)
    for dataset in datasets:
        assert ("DECY" in (dataset.get("CorrectedImage") or [])) == decay_state["decay_corrected"]


SECOND_READER_CHECKS = {
    ".nii.gz": check_nifti,
    ".ome.tif": check_tiff,
    ".fits": check_fits,
    ".zarr": check_ome_zarr,
    ".nc": check_netcdf,
    ".dcm": check_dicom,
}


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("kind", SCAN_KINDS, ids=str)
def test_round_trip(get_run, tmp_path, kind, suffix):
    result, scan, source = get_run(kind)
    path = tmp_path / f"mean{suffix}"
    distmcmc.export(result, path, source=source)
    expected = scan.copy(data=result["maps/mean"].values)
    tolerance = 0
    if suffix == ".dcm":
        if kind.frames == "dynamic" and not kind.is_volume:  # NM frames store counts, not rates.
            expected = expected.copy(data=(expected * scan.frame_duration).values)
        tolerance = float(expected.max()) / 2**15
    exported_scan = read_export(path)
    assert exported_scan.dims == scan.dims
    assert_allclose(exported_scan, expected, rtol=0, atol=tolerance)
    assert_allclose(compute_lps_affine(exported_scan), compute_lps_affine(scan), atol=1e-3)
    exported_summary = summarise_scan(exported_scan)
    scan_summary = summarise_scan(scan)
    for name in TIMING_FIELDS:
        assert exported_summary[name] == scan_summary[name]
    decay_state = get_expected_decay_state(kind)
    assert {name: exported_summary[name] for name in DECAY_FIELDS} == decay_state
    SECOND_READER_CHECKS[suffix](path, expected, decay_state)


def test_netcdf_export_of_one_map_leaves_the_result_unchanged(get_run, tmp_path):
    result = get_run(SCAN_KINDS[0]).result
    distmcmc.export(result, tmp_path / "sd.nc", variable="sd")
    with xr.open_datatree(tmp_path / "sd.nc", engine="h5netcdf") as tree:
        assert tree.groups == ("/", "/maps")
        assert list(tree["maps"].data_vars) == ["sd"]
        assert_array_equal(tree["maps/sd"], result["maps/sd"])
    assert result.attrs["converged"] is False
    assert isinstance(result.attrs["settings"], dict)
    assert "distmcmc" not in result["maps/sd"].attrs


def test_map_on_the_data_of_a_system_matrix_is_exported(run_short_sample, tmp_path):
    matrix = sparse.random_array((120, 48), density=0.3, rng=0).tocsc()
    result = run_short_sample(
        draw_counts(10, 12), matrix=matrix, shape=(6, 8), fwhm=None, spacing=2
    )
    for suffix in ".nii", ".tif", ".fits", ".zarr":
        path = tmp_path / f"expected{suffix}"
        distmcmc.export(result, path, variable="expected_counts")
        exported_scan = distmcmc.read(path)
        assert_array_equal(exported_scan, result["maps/expected_counts"])
        assert "x" not in exported_scan.coords
