"""Parameters of time-activity curves, compared with analytic values."""

import numpy as np
import pytest
import xarray as xr

from distmcmc import InputError
from distmcmc.model.scan import create_time_coordinates
from distmcmc.regions import half_time, split_function, time_to_peak, window_integral
from distmcmc.regions.curves import get_frame_times, subtract_backgrounds

# The mid-times are at 1, 3, 5, 21 and 41 s, and there is a gap from 6 to 11 s.
TIME_COORDINATES = create_time_coordinates(5, [0, 2, 4, 11, 31], [2, 2, 2, 20, 20])


def create_curves(**values):
    coords = TIME_COORDINATES | {"region": list(values)}
    return xr.DataArray(np.array(list(values.values()), float), coords, ["region", "time"])


def test_frames_are_weighted_by_their_overlap_with_the_window():
    curves = create_curves(left=[np.nan, 1, 2, 3, 4], right=[9, 5, 5, 1, 9])
    assert window_integral(curves, (3.5, 16)).values.tolist() == [19.5, 17.5]
    assert split_function(curves, "left", "right", (3.5, 16)) == 19.5 / 37
    assert np.isnan(split_function(curves, "left", "right", (1, 16)))


@pytest.mark.parametrize(
    ("window", "message"),
    [((20, 60), "0 to 51 s"), ((9, 3), "later end"), ((3,), "later end"), ((7, 10), "in a gap")],
)
def test_invalid_window_is_rejected(window, message):
    with pytest.raises(InputError, match=message):
        window_integral(create_curves(a=[1] * 5), window)


@pytest.mark.parametrize(
    ("values", "after", "expected_peak_time", "expected_half_time"),
    [
        ([1, 2, 8, 6, 2], None, 5, 26),
        ([1, 8, 4, 7, 1], None, 3, 2),
        ([1, 2, 8, 6, 5], None, 5, np.inf),
        ([1, 2, 3, 4, 5], None, 41, np.inf),
        ([20, 2, 8, 6, 2], 2, 5, 26),
        ([1, 2, 8, np.nan, 0], None, 5, 18),
        ([-1, -2, -1, -3, -4], None, np.nan, np.nan),
    ],
)
def test_time_to_peak_and_half_time(values, after, expected_peak_time, expected_half_time):
    curve = create_curves(a=values).isel(region=0)
    np.testing.assert_allclose(time_to_peak(curve, after), expected_peak_time)
    np.testing.assert_allclose(half_time(curve, after), expected_half_time)


def test_half_time_of_an_exponential_equals_its_half_life():
    starts = np.arange(0, 600, 5)
    values = 0.5 ** (starts / np.array([[70], [200]]))
    curve = xr.DataArray(values, create_time_coordinates(120, starts, [5] * 120), ["draw", "time"])
    np.testing.assert_allclose(half_time(curve), [70, 200])


def test_backgrounds_are_subtracted_per_region():
    sums = create_curves(a=[100] * 5, b=[100] * 5, near_a=[10] * 5, near_b=[40] * 5)
    pixels = xr.DataArray([20, 10, 5, 8], {"region": sums.region})
    net = subtract_backgrounds(sums, pixels, {"b": "near_b", "a": "near_a"})
    assert net.isel(time=0).to_series().to_dict() == {"a": 60, "b": 50}


@pytest.mark.parametrize("dim", ["time", "gate"])
def test_unknown_timing_gives_frame_indices(dim):
    curve = xr.DataArray([1.0, 4, 3, 1], dims=dim)
    assert get_frame_times(curve).unit == "frames"
    assert (time_to_peak(curve), half_time(curve)) == (1, 1.5)
    with pytest.raises(InputError, match="requires frame start times"):
        window_integral(curve, (0, 2))
