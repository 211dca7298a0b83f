"""Alignment of masks, labels, backgrounds and sensitivities with a scan's grid."""

import nibabel
import numpy as np
import pytest

from distmcmc.errors import InputError
from distmcmc.formats import load_scan, read, read_on_grid
from tests.formats.dicom.builders import draw_counts

AFFINE = np.array([[-2.0, 0, 0, 10], [0, -2, 0, 20], [0, 0, 3, 30], [0, 0, 0, 1]])
LABELS = draw_counts(4, 6, 6, mean=2)


@pytest.fixture
def save_image(tmp_path):
    def write_image(image, name="image.nii"):
        image.to_filename(tmp_path / name)
        return tmp_path / name

    return write_image


def create_nifti(values, index_affine=None):
    """Create an image whose voxel indices `index_affine` maps to the scan's."""
    return nibabel.Nifti1Image(values.T, AFFINE if index_affine is None else AFFINE @ index_affine)


@pytest.fixture
def scan(save_image):
    return read(save_image(create_nifti(draw_counts(2, 4, 6, 6)), "scan.nii"))


@pytest.mark.parametrize(
    "orientation",
    [
        [[0, 1], [1, 1], [2, 1]],
        [[0, -1], [1, -1], [2, 1]],
        [[1, 1], [0, -1], [2, -1]],
        [[2, 1], [0, 1], [1, -1]],
    ],
)
def test_same_grid_in_any_orientation(scan, save_image, orientation, loading_mode):
    labels = read_on_grid(
        save_image(create_nifti(LABELS).as_reoriented(np.array(orientation))), scan, "labels"
    )
    assert labels.dims == scan.dims
    assert labels.dtype == np.int32
    np.testing.assert_array_equal(labels, [LABELS, LABELS])


def test_labels_are_rounded(scan):
    np.testing.assert_array_equal(read_on_grid(LABELS * (1 - 2e-10), scan, "labels")[0], LABELS)


def test_cropped_mask_is_positioned_by_its_geometry(scan, save_image, loading_mode):
    mask = read_on_grid(save_image(create_nifti(LABELS).slicer[2:5, 1:, :3]), scan, "mask")
    expected = np.zeros(LABELS.shape, bool)
    expected[:3, 1:, 2:5] = LABELS[:3, 1:, 2:5]
    np.testing.assert_array_equal(mask[1], expected)


def test_label_volume_applies_to_a_slice_of_the_scan(scan, save_image):
    labels = read_on_grid(
        save_image(create_nifti(LABELS)), scan.isel(time=0, z=2, x=slice(1, 4)), "labels"
    )
    np.testing.assert_array_equal(labels, LABELS[2, :, 1:4])


@pytest.mark.parametrize(("kind", "factor"), [("sensitivity", 1), ("background", 1 / 8)])
def test_coarser_image_is_interpolated_and_counts_are_conserved(scan, save_image, kind, factor):
    ramp = np.broadcast_to(1.0 + np.arange(4), (3, 4, 4))
    image = read_on_grid(save_image(create_nifti(ramp, np.diag([2, 2, 2, 1]))), scan, kind)
    np.testing.assert_allclose(image[0, 0, 0], factor * (1 + np.arange(6) / 2))


def test_number_is_broadcast(scan):
    np.testing.assert_array_equal(read_on_grid(0.5, scan, "background"), np.full(scan.shape, 0.5))


@pytest.mark.parametrize(
    ("kind", "cause"), [("mask", "does not overlap"), ("background", "not cover")]
)
def test_error_for_a_displaced_image_describes_both_grids(scan, save_image, kind, cause):
    shift = nibabel.affines.from_matvec(np.eye(3), [0, 0, 50])
    with pytest.raises(InputError, match=rf"180\.0.*30\.0.*{cause}"):
        read_on_grid(save_image(create_nifti(LABELS, shift)), scan, kind)


@pytest.mark.parametrize(
    ("image", "cause"),
    [
        (np.ones((4, 6, 5)), r"x: 5\).*x: 6 x 2 mm"),
        (load_scan(LABELS, axes="zyx", spacing=5), "x: 6 x 5 mm.*x: 6 x 2 mm"),
        (np.ones((3, 4, 6, 6)), "frames differ"),
        (np.zeros((4, 6, 6)), "zero in all 144 pixels"),
        (np.full((4, 6, 6), np.nan), "144 NaN"),
    ],
)
def test_invalid_mask_is_rejected(scan, image, cause):
    with pytest.raises(InputError, match=cause):
        read_on_grid(image, scan, "mask")
