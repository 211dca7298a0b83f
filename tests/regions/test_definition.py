"""Regions from label images, masks and shapes."""

import json

import nibabel
import numpy as np
import pytest
import tifffile
import xarray as xr
from PIL import Image

from distmcmc import InputError, measure_regions
from distmcmc.regions import Box, Ellipse, define_regions
from tests.regions.cached_results import (
    LABELS,
    REGION_NAMES,
    get_dynamic_result,
    get_static_result,
    get_volume_result,
)


def get_masks(regions):
    return dict(zip(regions.names, regions.membership[:, regions.cell_labels], strict=True))


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.npy", "a.nii.gz"])
def test_label_image_is_read_from_each_format(name, tmp_path):
    path = tmp_path / name
    writers = {
        ".png": lambda: Image.fromarray(LABELS).save(path),
        ".tif": lambda: tifffile.imwrite(path, LABELS),
        ".npy": lambda: np.save(path, LABELS * (1 - 1e-10)),
        ".gz": lambda: nibabel.save(nibabel.Nifti1Image(LABELS.T, np.eye(4)), path),
    }
    writers[path.suffix]()
    masks = get_masks(define_regions(get_dynamic_result(), path))
    assert list(masks) == ["1", "2", "3"]
    for label, mask in masks.items():
        np.testing.assert_array_equal(mask, int(label) == LABELS)


def test_names_are_assigned_by_label():
    masks = get_masks(
        define_regions(get_static_result(), LABELS * np.int32(1000), {3000: "c", "1000": "a"})
    )
    assert list(masks) == ["c", "a"]
    np.testing.assert_array_equal(masks["c"], LABELS == 3)
    np.testing.assert_array_equal(masks["a"], LABELS == 1)
    named_labels = xr.DataArray(LABELS, dims=["y", "x"], attrs={"names": REGION_NAMES})
    assert define_regions(get_static_result(), named_labels).names == tuple(REGION_NAMES)


def test_shapes_may_overlap(tmp_path):
    y, x = np.indices(LABELS.shape)
    shapes = {
        "disc": {"shape": "ellipse", "centre": [10, 30], "radius": 5},
        "oval": {"shape": "ellipse", "centre": [20, 56], "radius": [6, 12], "unit": "mm"},
        "box": {"shape": "box", "first": [9, 20], "last": [12, 99]},
    }
    (tmp_path / "shapes.json").write_text(json.dumps(shapes))
    masks = get_masks(define_regions(get_static_result(), tmp_path / "shapes.json"))
    np.testing.assert_array_equal(masks["disc"], (y - 10) ** 2 + (x - 30) ** 2 <= 25)
    np.testing.assert_array_equal(masks["oval"], 4 * (y - 10) ** 2 + (x - 28) ** 2 <= 36)
    np.testing.assert_array_equal(masks["box"], (y >= 9) & (y <= 12) & (x >= 20))


def create_volume_labels(values):
    coords = {
        dim: (dim, np.arange(size) * step, {"units": "mm"})
        for dim, size, step in zip("zyx", values.shape, [4, 2, 2], strict=True)
    }
    return xr.DataArray(values, coords, list("zyx"), attrs=get_volume_result().attrs["scan"])


def test_mirrored_label_image_is_matched_by_position():
    values = np.zeros((6, 12, 16), int)
    values[4, 9, 5] = 1
    mirrored_labels = create_volume_labels(values).isel(x=slice(None, None, -1))
    np.testing.assert_array_equal(
        define_regions(get_volume_result(), mirrored_labels).cell_labels, values
    )


def test_label_outside_the_scan_is_rejected():
    values = np.zeros((12, 12, 16), int)
    values[2] = 1
    values[10] = 2
    with pytest.raises(InputError, match="'2' has 0 pixels"):
        define_regions(get_volume_result(), create_volume_labels(values))


@pytest.mark.parametrize(
    ("regions", "names", "message"),
    [
        (LABELS, [*REGION_NAMES, "bladder"], "'bladder' has 0 pixels"),
        (LABELS * 0, None, "zero in all 960 pixels"),
        ({"a": LABELS > 9}, None, "'a'.*zero in all 960 pixels"),
        ({"a": Ellipse([100, 100], 3)}, None, "'a' has 0 pixels"),
        ({"a": Box([0, 0], [2, 2])}, None, "no data in any of its 9 pixels"),
        (LABELS.T, None, r"y: 40, x: 24.*y: 24 x 2 mm, x: 40 x 2 mm"),
        (LABELS, ["a", "b"], "maximum label is 3"),
        (LABELS, ["a", "b", "a"], "2 regions are named 'a'"),
        (LABELS, ["a", "b", "two\nlines"], "one line of text"),
        (LABELS, {"a": "b"}, "specify integers"),
        ({"a": Ellipse([1, 2, 3], 3)}, None, "each of y, x"),
        ({"a": Ellipse([9, 9], 0)}, None, "radius above 0"),
        ({"a": Ellipse([9, 9], 3, "cm")}, None, "px or mm"),
        ({"a": Ellipse([9, 9], 3)}, ["b"], "already define their names"),
        ({}, None, "0 regions"),
    ],
)
def test_invalid_regions_are_rejected(regions, names, message):
    with pytest.raises(InputError, match=message):
        measure_regions(get_static_result(), regions, names=names)


def test_shape_in_mm_requires_a_pixel_size():
    with pytest.raises(InputError, match="pixel size is unknown"):
        define_regions(get_dynamic_result(), {"a": Ellipse([9, 9], 3, "mm")})
