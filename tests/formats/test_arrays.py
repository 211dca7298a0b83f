"""Loading of in-memory arrays, and the options `axes`, `select` and `spacing`."""

import dask.array as da
import numpy as np
import pytest
import xarray as xr
import zarr

from distmcmc.errors import InputError
from distmcmc.formats import load_scan
from distmcmc.model.scan import get_spacing_mm
from tests.formats.dicom.builders import draw_counts


@pytest.mark.parametrize(
    "convert", [np.asarray, da.from_array, zarr.array, xr.DataArray, np.ndarray.tolist]
)
def test_unlabelled_arrays_are_wrapped(convert):
    scan = load_scan(convert(draw_counts(4, 5)))
    np.testing.assert_array_equal(scan, draw_counts(4, 5))
    assert get_spacing_mm(scan) == {"y": None, "x": None}
    assert (scan.chunks is not None) == (convert in (da.from_array, zarr.array))


def test_axes_are_transposed_to_the_standard_order():
    np.testing.assert_array_equal(
        load_scan(draw_counts(2, 3, 4), axes="xyt"), draw_counts(2, 3, 4).T
    )


def test_slicing_preserves_spacing():
    scan = load_scan(draw_counts(4, 6, 8), axes="zyx", spacing=[3, 2, 1])
    assert get_spacing_mm(load_scan(scan[1:2, ::-2, 3:])) == {"z": 3, "y": 4, "x": 1}
    with pytest.raises(InputError, match="not evenly spaced"):
        get_spacing_mm(scan[[0, 1, 3]])


def test_small_step_errors_that_accumulate_are_rejected():
    positions = np.cumsum([3.0] * 50 + [3.025] * 50)
    scan = xr.DataArray(draw_counts(100, 4), {"y": ("y", positions, {"units": "mm"})}, ("y", "x"))
    with pytest.raises(InputError, match="not evenly spaced"):
        get_spacing_mm(scan)


def test_labelled_array_is_converted_and_stripped():
    coords = {
        "t": np.array(["2020-01-01T10:00", "2020-01-01T10:01"], "datetime64[s]"),
        "y": ("y", [0, 1, 2], {"units": "cm"}),
        "x": [0, 1, 2, 3],
    }
    attrs = {"patient": "DOE", "half_life_s": np.float32(5)}
    scan = load_scan(xr.DataArray(draw_counts(2, 3, 4), coords, ("t", "y", "x"), attrs=attrs))
    assert get_spacing_mm(scan) == {"y": 10, "x": None}
    assert scan.time.values.tolist() == [0, 60]
    assert scan.attrs == {"format": "array", "half_life_s": 5}
    assert get_spacing_mm(load_scan(scan, spacing=2)) == {"y": 10, "x": 2}


@pytest.mark.parametrize(
    ("source", "options", "cause"),
    [
        (draw_counts(2, 3, 4), {}, "--axes tyx"),
        (draw_counts(2, 3, 4), {"axes": "yx"}, "names 2 axes"),
        (draw_counts(2, 3, 4), {"axes": "yyx"}, "is invalid"),
        (draw_counts(2, 3, 4), {"axes": "dyx", "select": "detector=2"}, "no detector=2"),
        (draw_counts(3, 4), {"select": "detector"}, "is invalid"),
        (draw_counts(3, 4), {"select": "window=1"}, "no window=1"),
        (draw_counts(3, 4), {"spacing": [1, 2, 3]}, "does not fit"),
        (draw_counts(3, 4), {"spacing": 0}, "positive"),
        (draw_counts(0, 4), {}, "empty"),
        (xr.DataTree(), {}, "contains several arrays"),
        (xr.DataArray(draw_counts(3, 4), attrs={"units": {1}}), {}, "attribute of type set"),
        (draw_counts(4), {}, "two axes"),
        (draw_counts(3, 4) * 1j, {}, "real numbers"),
        (np.ma.masked_greater(draw_counts(3, 4), 20), {}, "masked"),
    ],
)
def test_invalid_array_or_option_is_rejected(source, options, cause):
    with pytest.raises(InputError, match=cause):
        load_scan(source, **options)
