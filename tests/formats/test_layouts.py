"""Common layouts, value mappings and sidecars of NIfTI, TIFF, FITS and Zarr files."""

import json
import uuid

import nibabel
import numpy as np
import pytest
import tifffile
import xarray as xr
import zarr
from astropy.io import fits
from numpy.testing import assert_allclose, assert_array_equal

import distmcmc
from distmcmc.errors import InputError
from distmcmc.formats import load_scan, read, read_on_grid
from distmcmc.formats.counts import validate_counts
from distmcmc.formats.patient_geometry import compute_lps_affine
from distmcmc.formats.summary import summarise_scan
from distmcmc.model.scan import get_spacing_mm
from tests.formats.dicom.builders import draw_counts

AFFINE = np.diag([-2.0, -3.0, 4.0, 1.0])
F18_HALF_LIFE_S = 6586.2


def write_nifti(directory, values, **sidecar):
    image = nibabel.Nifti1Image(values.T, AFFINE)
    image.header.set_xyzt_units("mm")
    image.to_filename(directory / "scan.nii")
    (directory / "scan.json").write_text(json.dumps(sidecar))
    return directory / "scan.nii"


@pytest.mark.parametrize("name", ["scan.hdr", "scan.img", "scan.img.gz"])
@pytest.mark.parametrize(
    "image_class", [nibabel.Nifti1Pair, nibabel.Nifti2Pair, nibabel.AnalyzeImage]
)
def test_header_and_image_in_two_files(tmp_path, image_class, name, loading_mode):
    values = draw_counts(3, 4, 5).astype(np.int16)
    image_class(values.T, AFFINE).to_filename(tmp_path / name)
    scan = read(tmp_path / name)
    assert_array_equal(scan, values)
    assert get_spacing_mm(scan) == {"z": 4, "y": 3, "x": 2}
    assert (compute_lps_affine(scan) is None) == (image_class is nibabel.AnalyzeImage)


def test_nifti_channels_on_the_fifth_axis(tmp_path):
    values = draw_counts(2, 1, 3, 4, 5)
    assert_array_equal(read(write_nifti(tmp_path, values), select="channel=1"), values[1, 0])


def test_nifti_slices_renamed_to_time_keep_the_sidecar_timing(tmp_path):
    path = write_nifti(
        tmp_path, draw_counts(3, 4, 5), FrameTimesStart=[0, 2, 5], FrameDuration=[2, 3, 9]
    )
    with pytest.raises(InputError, match="--axes tyx"):
        read(path)
    scan = read(path, axes="tyx")
    assert scan.time.values.tolist() == [0, 2, 5]
    assert scan.frame_duration.values.tolist() == [2, 3, 9]
    assert get_spacing_mm(scan) == {"y": 3, "x": 2}
    assert get_spacing_mm(read(path, axes="zyx")) == {"z": 4, "y": 3, "x": 2}


def test_sidecar_values_typed_as_text(tmp_path):
    fields = {"RadionuclideHalfLife": "122.2", "Modality": "pet", "ImageDecayCorrected": "False"}
    scan = read(write_nifti(tmp_path, draw_counts(3, 4, 5), FrameDuration="60", **fields))
    assert scan.attrs["half_life_s"] == 122.2
    assert scan.attrs["decay_corrected"] is False
    assert scan.attrs["duration_s"] == 60
    with pytest.raises(InputError, match="reconstruction"):
        validate_counts(scan)


def test_sidecar_nuclide_determines_the_half_life(tmp_path):
    scan = read(write_nifti(tmp_path, draw_counts(3, 4, 5), TracerRadionuclide="[18F]"))
    assert scan.attrs["half_life_s"] == pytest.approx(F18_HALF_LIFE_S, rel=1e-3)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"RadionuclideHalfLife": "122,2"}, "RadionuclideHalfLife is '122,2'.*decimal point"),
        ({"ImageDecayCorrected": "START"}, "ImageDecayCorrected is 'start': write true or false"),
        ({"RadionuclideHalfLife": 109.8, "TracerRadionuclide": "F18"}, r"109\.8 s, but its Tracer"),
        ({"RadionuclideHalfLife": 109.8, "FrameDuration": 3000}, "27 half-lives.*in seconds"),
    ],
)
def test_ambiguous_sidecar_is_rejected(tmp_path, fields, cause):
    with pytest.raises(InputError, match=cause):
        read(write_nifti(tmp_path, draw_counts(3, 4, 5), **fields))


def test_sidecar_in_milliseconds_is_converted_with_a_note(tmp_path):
    timing = {"FrameTimesStart": [0, 60e3, 120e3], "FrameDuration": [60e3] * 3}
    timing |= {"InjectionStart": -30e3, "RadionuclideHalfLife": F18_HALF_LIFE_S}
    summary = summarise_scan(read(write_nifti(tmp_path, draw_counts(3, 2, 4, 5), **timing)))
    assert summary["frame_start_s"] == [0, 60, 120]
    assert summary["injection_start_s"] == -30
    assert "27 half-lives" in summary["notes"][0] and "read as ms" in summary["notes"][0]


def test_run_preserves_bids_decay_reference_injection_and_start(tmp_path, run_short_sample):
    fields = {
        "FrameTimesStart": [3000],
        "FrameDuration": [1200],
        "InjectionStart": -3600,
        "ImageDecayCorrected": True,
        "ImageDecayCorrectionTime": -3600,
    }
    result = run_short_sample(write_nifti(tmp_path, draw_counts(4, 12, 14), **fields))
    distmcmc.export(result, tmp_path / "mean.nii")
    sidecar = json.loads((tmp_path / "mean.json").read_text())
    assert {name: sidecar[name] for name in fields} == fields


def test_selected_frame_keeps_its_start(tmp_path):
    path = write_nifti(
        tmp_path, draw_counts(2, 3, 4, 5), FrameTimesStart=[0, 30], FrameDuration=[30, 9]
    )
    for scan in read(path, select="time=1"), load_scan(read(path)[1]):
        assert summarise_scan(scan)["frame_start_s"] == [30]


@pytest.mark.parametrize("shift_mm", [0, 20])
def test_conflict_between_sform_and_qform_is_reported(tmp_path, run_short_sample, shift_mm):
    image = nibabel.Nifti1Image(draw_counts(5, 4, 3), AFFINE)
    image.header.set_xyzt_units("mm")
    image.set_qform(
        nibabel.affines.from_matvec(AFFINE[:3, :3], [shift_mm, 0, 0]), 1, update_affine=False
    )
    image.set_sform(AFFINE, 1)
    image.to_filename(tmp_path / "scan.nii")
    scan = read(tmp_path / "scan.nii")
    assert compute_lps_affine(scan)[:, -1].tolist() == [0, 0, 0]
    run_notes = run_short_sample(tmp_path / "scan.nii").attrs["notes"]
    mask_notes = run_short_sample(
        scan.copy().assign_attrs(notes=[]), mask=tmp_path / "scan.nii"
    ).attrs["notes"]
    for notes in summarise_scan(scan)["notes"], run_notes, mask_notes:
        assert any("20 mm apart: the sform is used" in note for note in notes) == bool(shift_mm)


@pytest.mark.parametrize(
    ("calibration", "function"),
    [
        ({"cf": 0, "c0": -32768.0, "c1": 1.0}, lambda x: x - 32768),
        ({"cf": 1, "c0": 1.0, "c1": 0.5, "c2": 2.0}, lambda x: 1 + x / 2 + 2 * x**2),
        ({"cf": 5, "c0": 3.0, "c1": 0.5}, lambda x: 3 * np.sqrt(x)),
    ],
)
def test_imagej_value_calibration_is_applied(tmp_path, calibration, function, loading_mode):
    stored_values = draw_counts(12, 30) + 32768
    metadata = calibration | {"vunit": "Gray Value"}
    tifffile.imwrite(tmp_path / "scan.tif", stored_values, imagej=True, metadata=metadata)
    scan = read(tmp_path / "scan.tif")
    assert_allclose(scan, function(stored_values.astype(float)), rtol=1e-12)
    assert "not_counts" not in scan.attrs


def test_unsupported_imagej_calibration_is_rejected(tmp_path):
    tifffile.imwrite(tmp_path / "scan.tif", draw_counts(4, 5), imagej=True, metadata={"cf": 7})
    with pytest.raises(InputError, match=r"calibration function 7.*32-bit"):
        read(tmp_path / "scan.tif")


def test_imagej_stack_without_spacing_has_a_step_of_one_unit(tmp_path):
    metadata = {"axes": "ZYX", "unit": "um", "finterval": 0.5}
    path = tmp_path / "scan.tif"
    tifffile.imwrite(path, draw_counts(3, 4, 5), imagej=True, resolution=(4, 2), metadata=metadata)
    assert get_spacing_mm(read(path)) == pytest.approx({"z": 1e-3, "y": 5e-4, "x": 2.5e-4})
    renamed_scan = read(path, axes="tyx")
    assert renamed_scan.time.values.tolist() == [0, 0.5, 1]
    assert get_spacing_mm(renamed_scan) == pytest.approx({"y": 5e-4, "x": 2.5e-4})


@pytest.mark.parametrize("is_ome", [False, True])
@pytest.mark.parametrize("planar_config", ["contig", "separate"])
def test_tiff_channels_stored_as_samples(tmp_path, planar_config, is_ome, loading_mode):
    channels = draw_counts(2, 16, 18)
    stored_values = np.moveaxis(channels, 0, -1) if planar_config == "contig" else channels
    path = tmp_path / "scan.tif"
    tifffile.imwrite(
        path, stored_values, ome=is_ome, photometric="minisblack", planarconfig=planar_config
    )
    assert_array_equal(read(path, select="channel=1"), channels[1])


@pytest.mark.parametrize("name", ["scan.companion.ome", "t0.ome.tif", "t1.ome.tif"])
def test_ome_companion_file(tmp_path, name, loading_mode):
    frames = draw_counts(2, 16, 18)
    opening_tag = '<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="{}">'
    companion_uuid, *frame_uuids = (uuid.UUID(int=index).urn for index in range(3))
    planes = ""
    for index, frame_uuid in enumerate(frame_uuids):
        reference = f'<BinaryOnly MetadataFile="scan.companion.ome" UUID="{companion_uuid}"/>'
        description = f"{opening_tag.format(frame_uuid)}{reference}</OME>"
        path = tmp_path / f"t{index}.ome.tif"
        tifffile.imwrite(path, frames[index], description=description, metadata=None)
        planes += (
            f'<TiffData FirstT="{index}" IFD="0" PlaneCount="1">'
            f'<UUID FileName="{path.name}">{frame_uuid}</UUID></TiffData>'
        )
    (tmp_path / "scan.companion.ome").write_text(
        f'{opening_tag.format(companion_uuid)}<Image ID="Image:0"><Pixels ID="Pixels:0" '
        'DimensionOrder="XYCZT" Type="uint16" SizeX="18" SizeY="16" SizeC="1" SizeZ="1" SizeT="2" '
        'PhysicalSizeX="0.25" PhysicalSizeY="0.5" TimeIncrement="3">'
        f'<Channel ID="Channel:0" SamplesPerPixel="1"/>{planes}</Pixels></Image></OME>\n'
    )
    scan = read(tmp_path / name)
    assert_array_equal(scan, frames)
    assert scan.time.values.tolist() == [0, 3]
    assert get_spacing_mm(scan) == pytest.approx({"y": 5e-4, "x": 2.5e-4})


@pytest.mark.parametrize("dtype", ["int16", "float32"])
def test_zarr_scale_and_offset_are_applied(tmp_path, dtype):
    values = draw_counts(4, 5) * 2.0 + 6
    encoding = {"scan": {"dtype": dtype, "scale_factor": 2.0, "add_offset": 6.0, "_FillValue": -1}}
    dataset = xr.Dataset({"scan": (("y", "x"), values)})
    dataset.to_zarr(tmp_path / "a.zarr", encoding=encoding, consolidated=False)
    assert_array_equal(zarr.open_array(tmp_path / "a.zarr/scan"), draw_counts(4, 5))
    for path in "a.zarr", "a.zarr/scan":
        assert_array_equal(read(tmp_path / path), values)


@pytest.fixture
def fits_dataset(tmp_path):
    images = {"COUNTS": draw_counts(6, 8), "BACKGROUND": np.full((6, 8), 2.5), "MASK": np.eye(6, 8)}
    hdus = [fits.ImageHDU(values, name=name) for name, values in images.items()]
    fits.HDUList([fits.PrimaryHDU(), *hdus]).writeto(tmp_path / "dataset.fits")
    return tmp_path / "dataset.fits"


def test_fits_extension_is_selected_by_name_or_number(fits_dataset):
    scan = read(fits_dataset)
    assert_array_equal(scan, draw_counts(6, 8))
    assert "COUNTS, BACKGROUND, MASK; COUNTS is read" in scan.attrs["notes"][0]
    for extension in "BACKGROUND", "background", "2", "BACKGROUND,1":
        assert_array_equal(read(f"{fits_dataset}[{extension}]"), 2.5)
    with pytest.raises(InputError, match="no image 'PSF': choose one of COUNTS, BACKGROUND, MASK"):
        read(f"{fits_dataset}[PSF]")


def test_fits_counts_are_never_read_as_their_own_background_or_mask(fits_dataset):
    scan = read(fits_dataset)
    assert_array_equal(read_on_grid(fits_dataset, scan, "background"), 2.5)
    with pytest.raises(InputError, match=r"select the mask image.*dataset\.fits\[MASK\]"):
        read_on_grid(fits_dataset, scan, "mask")


@pytest.mark.parametrize(
    ("dtype", "options", "is_lossy"),
    [
        (np.int32, {"compression_type": "HCOMPRESS_1", "hcomp_scale": 4}, True),
        (np.int32, {"compression_type": "HCOMPRESS_1"}, False),
        (np.float32, {"compression_type": "RICE_1"}, True),
        (np.float32, {"compression_type": "GZIP_2", "quantize_level": 0}, False),
    ],
)
def test_lossy_fits_compression_is_rejected(tmp_path, dtype, options, is_lossy):
    values = draw_counts(32, 32, mean=200).astype(dtype)
    fits.CompImageHDU(values, **options).writeto(tmp_path / "scan.fits")
    scan = read(tmp_path / "scan.fits")
    assert np.array_equal(scan, values) != is_lossy
    if is_lossy:
        with pytest.raises(InputError, match="lossy"):
            validate_counts(scan)
    else:
        assert validate_counts(scan).total == values.sum()


def test_unnamed_fits_axis_keeps_its_step(tmp_path):
    cards = {"CDELT3": 2.0, "CUNIT3": "min"}
    fits.writeto(tmp_path / "scan.fits", draw_counts(3, 4, 5), fits.Header(cards))
    assert read(tmp_path / "scan.fits", axes="tyx").time.values.tolist() == [0, 120, 240]


def test_fits_scan_follows_its_background_extension(tmp_path):
    counts = draw_counts(4, 5)
    background = fits.ImageHDU(np.full(counts.shape, 2.0), name="BACKGROUND")
    hdus = [fits.PrimaryHDU(), background, fits.ImageHDU(counts, name="COUNTS")]
    fits.HDUList(hdus).writeto(tmp_path / "dataset.fits")
    assert_array_equal(read(tmp_path / "dataset.fits"), counts)


def test_ome_slices_renamed_to_time_keep_their_plane_times(tmp_path):
    planes = {"DeltaT": [0, 2, 5, 9, 20], "ExposureTime": [1, 1, 2, 2, 2]}
    metadata = {"axes": "ZYX", "TimeIncrement": 2, "Plane": planes}
    tifffile.imwrite(tmp_path / "scan.ome.tif", draw_counts(5, 6, 7), metadata=metadata)
    scan = read(tmp_path / "scan.ome.tif", axes="tyx")
    assert_array_equal(scan.time, planes["DeltaT"])
    assert_array_equal(scan.frame_duration, planes["ExposureTime"])


@pytest.mark.parametrize(
    ("code", "is_corrected", "reference_s"),
    [("START", True, 0), ("ADMIN", True, -3600), ("NONE", False, None)],
)
def test_dcm2niix_decay_correction_is_read(tmp_path, code, is_corrected, reference_s):
    scan = read(
        write_nifti(tmp_path, draw_counts(3, 4, 5), DecayCorrection=code, InjectionStart=-3600)
    )
    assert scan.attrs["decay_corrected"] is is_corrected
    assert scan.attrs.get("decay_reference_s") == reference_s


@pytest.mark.parametrize("text", ["N/A", "none", "Unknown"])
def test_sidecar_placeholder_is_an_unknown_time(tmp_path, text):
    scan = read(write_nifti(tmp_path, draw_counts(3, 4, 5), InjectionStart=text))
    assert "injection_start_s" not in scan.attrs


def test_selected_slice_has_the_interval_of_its_bed_position():
    coords = {
        "slice_start": ("z", [300.0, 1500.0], {"units": "s"}),
        "slice_duration": ("z", [180.0, 240.0], {"units": "s"}),
    }
    volume = xr.DataArray(draw_counts(2, 4, 5), coords, list("zyx"), attrs={"start_s": 300.0})
    scan = load_scan(volume, select="z=1")
    assert (scan.attrs["start_s"], scan.attrs["duration_s"]) == (1500, 240)
