"""Masks and other images are matched to a scan by the position in their metadata."""

import ngff_zarr
import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
import tifffile
import zarr
from astropy.io import fits
from astropy.wcs import WCS
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import distmcmc
from distmcmc import cli
from distmcmc.errors import InputError
from distmcmc.formats import load_scan, read, read_on_grid
from distmcmc.regions import define_regions
from tests.formats.dicom.builders import (
    build_item,
    build_nm_dataset,
    build_phase,
    draw_counts,
    save_dataset,
)

SHAPE = (12, 14)
MASK = np.zeros(SHAPE, np.uint8)
MASK[1:4, 2:7] = 1
CORONAL_ORIENTATION = [1, 0, 0, 0, 0, -1]
SKY_CARDS = {
    "CTYPE1": "RA---TAN",
    "CTYPE2": "DEC--TAN",
    "CRVAL1": 83.6,
    "CRVAL2": 22.0,
    "CDELT1": -0.01,
    "CDELT2": 0.01,
    "CRPIX1": 7.0,
    "CRPIX2": 6.0,
}


def write_planar_dicom(directory, **detector_elements):
    dataset = build_nm_dataset(
        draw_counts(*SHAPE), DetectorInformationSequence=[build_item(**detector_elements)]
    )
    return save_dataset(dataset, directory / "scan.dcm")


def write_unoriented_nifti(path, values):
    """Write the header that dcm2niix writes for a DICOM image without a position."""
    image = nibabel.Nifti1Image(values.T[..., None], None)
    image.header.set_zooms((3, 2, 1))
    image.header.set_xyzt_units("mm")
    image.to_filename(path)
    return path


def write_fits(path, values, cards):
    fits.writeto(path, values, fits.Header(cards))
    return path


def write_ome_zarr(path, values, translation, unit="micrometer"):
    transforms = [
        {"type": "scale", "scale": [0.5, 0.25]},
        {"type": "translation", "translation": list(translation)},
    ]
    axes = [{"name": name, "type": "space"} | ({"unit": unit} if unit else {}) for name in "yx"]
    dataset = {"path": "0", "coordinateTransformations": transforms}
    ome = {"version": "0.5", "multiscales": [{"axes": axes, "datasets": [dataset]}]}
    zarr.create_group(path, attributes={"ome": ome}).create_array("0", data=values)
    return path


def write_ome_tiff(path, values, translation):
    plane = {"PositionYUnit": "µm", "PositionXUnit": "µm"}
    plane |= {"PositionY": translation[0], "PositionX": translation[1]}
    metadata = {"axes": "YX", "PhysicalSizeY": 0.5, "PhysicalSizeX": 0.25, "Plane": plane}
    tifffile.imwrite(path, values, ome=True, metadata=metadata)
    return path


def write_imagej(path, values, translation):
    metadata = {"unit": "um", "yorigin": -translation[0] / 0.5, "xorigin": -translation[1] / 0.25}
    tifffile.imwrite(path, values, imagej=True, resolution=(4, 2), metadata=metadata)
    return path


STAGE_WRITERS = {
    "ome.zarr": write_ome_zarr,
    "unitless.zarr": lambda *arguments: write_ome_zarr(*arguments, unit=None),
    "ome.tif": write_ome_tiff,
    "imagej.tif": write_imagej,
}


@pytest.mark.parametrize("detector", [{}, {"ImageOrientationPatient": CORONAL_ORIENTATION}])
@pytest.mark.parametrize("keeps_header", [True, False])
def test_mask_on_a_dcm2niix_conversion_has_reversed_rows(tmp_path, detector, keeps_header):
    scan = read(write_planar_dicom(tmp_path, **detector))
    path = write_unoriented_nifti(tmp_path / "mask.nii", MASK[::-1])
    if not keeps_header:
        converted_image = nibabel.load(path)
        path = tmp_path / "copy.nii"
        nibabel.Nifti1Image(
            np.asarray(converted_image.dataobj), converted_image.affine
        ).to_filename(path)
    assert_array_equal(read_on_grid(path, scan, "mask"), MASK)


def test_mask_saved_by_itk_for_an_unpositioned_dicom_needs_the_row_order(tmp_path):
    """ITK writes one header, whether the mask was drawn on the DICOM file or on its conversion."""
    scan = read(write_planar_dicom(tmp_path))
    converted_path = write_unoriented_nifti(tmp_path / "converted.nii", MASK[::-1])
    sitk.WriteImage(sitk.ReadImage(converted_path), tmp_path / "mask.nii")
    with pytest.raises(InputError, match=r"ambiguous.*--row-order same.*--row-order reversed"):
        read_on_grid(tmp_path / "mask.nii", scan, "mask")
    mask = read_on_grid(tmp_path / "mask.nii", scan, "mask", row_order="reversed")
    assert_array_equal(mask, MASK)


def test_unoriented_nifti_scan_and_its_itk_mask_have_the_same_row_order(tmp_path):
    scan = read(write_unoriented_nifti(tmp_path / "scan.nii", draw_counts(*SHAPE)))
    itk_mask = sitk.ReadImage(write_unoriented_nifti(tmp_path / "drawn.nii", MASK))
    sitk.WriteImage(itk_mask, tmp_path / "mask.nii")
    assert_array_equal(read_on_grid(tmp_path / "mask.nii", scan, "mask"), MASK)


@pytest.mark.parametrize("detector", [{}, {"ImageOrientationPatient": [1, 0, 0, 0, 1, 0]}])
def test_mask_drawn_on_a_nifti_export_maps_to_the_same_pixels(tmp_path, run_short_sample, detector):
    result = run_short_sample(write_planar_dicom(tmp_path, **detector))
    distmcmc.export(result, tmp_path / "mean.nii")
    exported_image = nibabel.load(tmp_path / "mean.nii")
    nibabel.Nifti1Image(MASK.T, exported_image.affine).to_filename(tmp_path / "nibabel.nii")
    itk_mask = sitk.GetImageFromArray(MASK)
    itk_mask.CopyInformation(sitk.ReadImage(tmp_path / "mean.nii"))
    sitk.WriteImage(itk_mask, tmp_path / "itk.nii")
    for name in "nibabel.nii", "itk.nii":
        assert_array_equal(define_regions(result, tmp_path / name).cell_labels, MASK)


@pytest.mark.parametrize("name", ["mask.png", "mask.tif"])
def test_png_or_tiff_mask_on_a_fits_scan_requires_row_order(
    tmp_path, run_short_sample, capsys, name
):
    counts = draw_counts(*SHAPE)
    store = tmp_path / "result.zarr"
    result = run_short_sample(write_fits(tmp_path / "scan.fits", counts, SKY_CARDS), output=store)
    Image.fromarray(MASK[::-1] * 255).save(tmp_path / name)
    command = ["regions", str(store), str(tmp_path / name)]
    assert cli.main(command) == 2
    assert "--row-order reversed" in capsys.readouterr().err
    assert cli.main([*command, "--row-order", "reversed"]) == 0
    for row_order, mask in {"reversed": MASK, "same": MASK[::-1]}.items():
        table = distmcmc.measure_regions(result, tmp_path / name, row_order=row_order).table
        assert table.raw_counts.item() == counts[mask > 0].sum()


def test_row_order_applies_to_the_images_of_a_run(tmp_path, run_short_sample):
    scan_path = write_fits(tmp_path / "scan.fits", draw_counts(*SHAPE), SKY_CARDS)
    Image.fromarray(1 - MASK[::-1]).save(tmp_path / "mask.png")
    with pytest.raises(InputError, match="row order of the mask image"):
        run_short_sample(scan_path, mask=tmp_path / "mask.png")
    result = run_short_sample(scan_path, mask=tmp_path / "mask.png", row_order="reversed")
    assert_array_equal(result["constant_data/exposure"], 1 - MASK)


def test_row_order_is_not_needed_for_symmetric_masks_or_plain_arrays(tmp_path):
    scan = read(write_fits(tmp_path / "scan.fits", draw_counts(*SHAPE), {}))
    symmetric_mask = MASK | MASK[::-1]
    Image.fromarray(symmetric_mask).save(tmp_path / "mask.png")
    assert_array_equal(read_on_grid(tmp_path / "mask.png", scan, "mask"), symmetric_mask)
    assert_array_equal(read_on_grid(MASK, scan, "mask", row_order="reversed"), MASK)


@pytest.mark.parametrize("base_cards", [SKY_CARDS, {"CRPIX1": 7.0, "CRPIX2": 6.0}])
def test_fits_mask_of_equal_shape_is_shifted_by_its_wcs(tmp_path, base_cards, loading_mode):
    scan = read(write_fits(tmp_path / "scan.fits", draw_counts(*SHAPE), base_cards))
    shifted_cards = base_cards | {"CRPIX1": 10.0, "CRPIX2": 11.0}
    path = write_fits(tmp_path / "mask.fits", np.roll(MASK, (5, 3), (0, 1)), shifted_cards)
    assert_array_equal(read_on_grid(path, scan, "mask"), MASK)
    assert_array_equal(read_on_grid(path, scan[::-1, 3:], "mask"), MASK[::-1, 3:])


def test_fits_crops_are_matched_by_physical_coordinates(tmp_path):
    scan = read(write_fits(tmp_path / "scan.fits", draw_counts(*SHAPE), {"LTV1": -20, "LTV2": -30}))
    path = write_fits(tmp_path / "mask.fits", MASK[1:, 2:], {"LTV1": -22, "LTV2": -31})
    assert_array_equal(read_on_grid(path, scan, "mask"), MASK)


def test_fits_mask_in_galactic_coordinates_covers_the_same_sky(tmp_path):
    scan = read(write_fits(tmp_path / "scan.fits", draw_counts(*SHAPE), SKY_CARDS))
    centre = WCS(SKY_CARDS).pixel_to_world(4, 8)
    cards = {"CTYPE1": "GLON-TAN", "CTYPE2": "GLAT-TAN", "CDELT1": -0.001, "CDELT2": 0.001}
    cards |= {"CRVAL1": centre.galactic.l.deg, "CRVAL2": centre.galactic.b.deg}
    cards |= {"CRPIX1": 41.0, "CRPIX2": 41.0}
    disc = np.hypot(*(np.indices((81, 81)) - 40)) <= 25
    path = write_fits(tmp_path / "mask.fits", disc.astype(np.uint8), cards)
    rows, columns = np.indices(SHAPE)
    assert_array_equal(read_on_grid(path, scan, "mask"), np.hypot(rows - 8, columns - 4) <= 2.5)


def test_larger_fits_exposure_is_cropped_and_keeps_its_zeros(tmp_path):
    scan = read(write_fits(tmp_path / "scan.fits", draw_counts(*SHAPE), SKY_CARDS))
    exposure = draw_counts(20, 22, mean=1).astype(np.float32)
    path = write_fits(
        tmp_path / "exposure.fits", exposure, SKY_CARDS | {"CRPIX1": 12.0, "CRPIX2": 9.0}
    )
    assert_array_equal(read_on_grid(path, scan, "sensitivity"), exposure[3:15, 5:19])


def test_coarser_fits_background_keeps_its_counts(tmp_path):
    scan = read(write_fits(tmp_path / "scan.fits", draw_counts(*SHAPE), SKY_CARDS))
    cards = SKY_CARDS | {"CDELT1": -0.02, "CDELT2": 0.02}
    path = write_fits(tmp_path / "background.fits", np.full(SHAPE, 8.0), cards)
    assert_allclose(read_on_grid(path, scan, "background"), 2, rtol=1e-5)


def test_fits_mask_of_another_field_is_rejected_with_both_positions(tmp_path):
    scan = read(write_fits(tmp_path / "scan.fits", draw_counts(*SHAPE), SKY_CARDS))
    path = write_fits(tmp_path / "mask.fits", MASK, SKY_CARDS | {"CRVAL1": 263.6})
    with pytest.raises(InputError, match=r"CRVAL1=263\.6.*CRVAL1=83\.6.*does not overlap the scan"):
        read_on_grid(path, scan, "mask")


@pytest.mark.parametrize("suffix", STAGE_WRITERS)
def test_mask_of_equal_shape_is_shifted_by_its_stage_position(tmp_path, suffix):
    write = STAGE_WRITERS[suffix]
    scan = read(write(tmp_path / f"scan.{suffix}", draw_counts(*SHAPE), (100, 200)))
    path = write(tmp_path / f"mask.{suffix}", np.roll(MASK, (4, 2), (0, 1)), (98, 199.5))
    assert_array_equal(read_on_grid(path, scan, "mask"), MASK)
    assert_array_equal(read_on_grid(path, scan[2:, 3:], "mask"), MASK[2:, 3:])


def test_mask_without_a_position_matches_a_positioned_scan_by_index(tmp_path):
    scan = read(write_ome_zarr(tmp_path / "scan.zarr", draw_counts(*SHAPE), (100, 200)))
    tifffile.imwrite(tmp_path / "mask.tif", MASK)
    assert_array_equal(read_on_grid(tmp_path / "mask.tif", scan, "mask"), MASK)


def test_positioned_plane_is_not_repeated_through_a_volume(tmp_path):
    plane = read(write_ome_zarr(tmp_path / "mask.zarr", MASK, (100, 200)))
    with pytest.raises(InputError, match="it has no z axis"):
        read_on_grid(plane, plane.expand_dims(z=3), "mask")


def test_stage_position_is_not_used_after_the_spacing_is_replaced(tmp_path):
    scan = load_scan(
        write_ome_zarr(tmp_path / "scan.zarr", draw_counts(*SHAPE), (0, 0)), spacing=1e-3
    )
    with pytest.raises(InputError, match="no position in a common reference frame"):
        read_on_grid(write_ome_zarr(tmp_path / "mask.zarr", MASK, (0, 0)), scan, "mask")


def test_crops_of_equal_shape_are_matched_by_their_coordinates(tmp_path):
    scan = read(write_planar_dicom(tmp_path))
    mask = scan.copy(data=MASK)
    assert_array_equal(read_on_grid(mask[1:11, 2:12], scan[:10, :10], "mask"), MASK[:10, :10])


def test_exports_of_a_crop_keep_its_stage_position(tmp_path, run_short_sample):
    scan = read(write_ome_zarr(tmp_path / "scan.zarr", draw_counts(16, 18), (100, 200)))
    result = run_short_sample(scan[2:, 4:])
    for name in "a.zarr", "a.ome.tif", "a.fits", "a.nii":
        distmcmc.export(result, tmp_path / name)
        assert read(tmp_path / name).attrs["stage_origin"] == pytest.approx(
            {"y": 0.101, "x": 0.201}
        )
    multiscale = zarr.open_group(tmp_path / "a.zarr").attrs["ome"]["multiscales"][0]
    translation = multiscale["datasets"][0]["coordinateTransformations"][1]["translation"]
    assert_allclose(translation, [0.101, 0.201])
    assert_allclose(WCS(fits.getheader(tmp_path / "a.fits")).wcs.crval, [0.201, 0.101])
    assert_allclose(sitk.ReadImage(tmp_path / "a.nii").GetOrigin(), [0.201, 0.101], rtol=1e-6)
    metadata = tifffile.xml2dict(tifffile.tiffcomment(tmp_path / "a.ome.tif"))
    plane = metadata["OME"]["Image"]["Pixels"]["Plane"]
    assert_allclose([plane["PositionY"], plane["PositionX"]], [101, 201])


@pytest.mark.parametrize("suffix", ["ome.zarr", "ome.tif", "imagej.tif"])
def test_scan_without_a_stored_origin_is_matched_by_index(tmp_path, suffix):
    """A store of release 0.3.0 has the scan's attributes without `stage_origin`."""
    write = STAGE_WRITERS[suffix]
    scan = read(write(tmp_path / f"scan.{suffix}", draw_counts(*SHAPE), (1.0, 0.5)))
    del scan.attrs["stage_origin"]
    mask_path = write(tmp_path / f"mask.{suffix}", MASK, (1.0, 0.5))
    assert_array_equal(read_on_grid(mask_path, scan, "mask"), MASK)


def test_fits_crop_is_matched_to_a_parent_without_physical_coordinates(tmp_path):
    scan = read(write_fits(tmp_path / "scan.fits", draw_counts(*SHAPE), {}))
    shifted_mask = np.roll(MASK, (-1, -2), (0, 1))
    mask_path = write_fits(tmp_path / "mask.fits", shifted_mask, {"LTV1": -2, "LTV2": -1})
    assert_array_equal(read_on_grid(mask_path, scan, "mask"), MASK)


def test_ome_zarr_mask_of_one_slice_is_positioned_in_the_volume(tmp_path):
    def write_volume(name, values, first_z):
        image = ngff_zarr.to_ngff_image(
            values,
            dims=list("zyx"),
            scale={"z": 3.0, "y": 2.0, "x": 2.0},
            translation={"z": first_z, "y": 4.0, "x": 6.0},
            axes_units=dict.fromkeys("zyx", "micrometer"),
        )
        multiscales = ngff_zarr.to_multiscales(image, scale_factors=[])
        ngff_zarr.to_ngff_zarr(str(tmp_path / name), multiscales)
        return tmp_path / name

    scan = read(write_volume("scan.zarr", draw_counts(4, *SHAPE), 3.0))
    mask = read_on_grid(write_volume("mask.zarr", MASK[None], 9.0), scan, "mask")
    assert_array_equal(mask, [0 * MASK, 0 * MASK, MASK, 0 * MASK])


def read_dynamic_dicom(directory, **detector_elements):
    dataset = build_nm_dataset(
        draw_counts(3, *SHAPE),
        "DYNAMIC",
        PhaseInformationSequence=[build_phase(3, 2000)],
        DetectorInformationSequence=[build_item(**detector_elements)],
    )
    return read(save_dataset(dataset, directory / "scan.dcm"))


@pytest.mark.parametrize("frame_step", [1, -1])
def test_positioned_slices_are_the_frames_of_a_planar_study(tmp_path, frame_step):
    """The first frame is in the scan's plane, also where dcm2niix has reversed the frames."""
    scan = read_dynamic_dicom(
        tmp_path, ImageOrientationPatient=CORONAL_ORIENTATION, ImagePositionPatient=[0, 5, 0]
    )
    affine = np.array([[-3, 0, 0, 0], [0, 0, -1, -5], [0, -2, 0, 0], [0, 0, 0, 1]], float)
    image = nibabel.Nifti1Image(scan.values.T, affine).slicer[:, ::-1, ::frame_step]
    image.to_filename(tmp_path / "background.nii")
    assert_array_equal(read_on_grid(tmp_path / "background.nii", scan, "background"), scan)


def test_unpositioned_slices_of_a_dynamic_study_need_no_frame_order(tmp_path):
    scan = read_dynamic_dicom(tmp_path)

    def read_mask(slice_factors):
        values = np.multiply.outer(slice_factors, MASK[::-1]).astype(np.uint8)
        image = nibabel.Nifti1Image(values.T, None)
        image.header.set_zooms((3, 2, 1))
        image.to_filename(tmp_path / "mask.nii")
        return read_on_grid(tmp_path / "mask.nii", scan, "mask")

    assert_array_equal(read_mask([1, 1, 1]), [MASK] * 3)
    assert_array_equal(read_mask([0, 0, 1]), [MASK] * 3)
    with pytest.raises(InputError, match="frames as slices, whose order is ambiguous"):
        read_mask([0, 1, 1])


def test_z_axis_of_an_image_matches_a_scan_axis_renamed_to_time(tmp_path):
    values = draw_counts(5, *SHAPE)
    path = tmp_path / "scan.tif"
    tifffile.imwrite(path, values, imagej=True, metadata={"axes": "ZYX"})
    assert_array_equal(read_on_grid(path, read(path, axes="tyx"), "background"), values)
