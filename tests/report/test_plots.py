"""The contents of the plots, read from their Matplotlib artists."""

import numpy as np
import pytest

from distmcmc import InputError, measure_regions, report
from tests.regions.cached_results import (
    INJECTION_NAMES,
    LABELS,
    get_dynamic_result,
    get_static_result,
    get_volume_result,
)


def get_images(figure):
    return [axes.images[0] for axes in figure.axes if axes.images]


def test_input_and_mean_have_a_common_norm_and_unit():
    result = get_dynamic_result()
    figure = report.plot_result(result, time=3)
    raw, mean, sd, _ = get_images(figure)
    assert raw.norm is mean.norm is not sd.norm
    np.testing.assert_allclose(raw.get_array(), result["observed_data/counts"][3] / 20)
    np.testing.assert_array_equal(mean.get_array(), result["maps/mean"][3])
    assert figure.get_supxlabel() == "frame 3 (11 s)"
    assert figure.get_suptitle().startswith("NOT CONVERGED")
    assert report.plot_result(get_static_result()).get_suptitle() == ""


def test_default_frame_has_the_maximum_count():
    frame = get_dynamic_result()["observed_data/counts"].values.sum((1, 2)).argmax()
    assert report.plot_result(get_dynamic_result()).get_supxlabel().startswith(f"frame {frame} ")


def test_slices_intersect_the_peak_voxel_with_superior_at_the_top():
    mean = get_volume_result()["maps/mean"].values
    figure = report.plot_slices(get_volume_result())
    mean_images = get_images(figure)[3:]
    for image, expected in zip(mean_images, [mean[4], mean[:, 9], mean[:, :, 5]], strict=True):
        np.testing.assert_array_equal(image.get_array(), expected)
    assert [image.axes.get_aspect() for image in mean_images] == [1, 2, 2]
    assert [image.axes.yaxis_inverted() for image in mean_images] == [True, False, False]
    assert mean_images[0].axes.get_xlabel() == "x, increasing towards left"
    assert "APPROXIMATE" in figure.get_suptitle()


def test_profiles_intersect_the_requested_point():
    x_axes, y_axes = report.plot_profiles(get_static_result(), y=12, x=30).axes
    mean = get_static_result()["maps/mean"].values
    np.testing.assert_array_equal(x_axes.lines[0].get_data(), [np.arange(40) * 2, mean[12]])
    np.testing.assert_array_equal(y_axes.lines[0].get_ydata(), mean[:, 30])


def test_curves_and_outlines_escape_region_names():
    names = ["_first", *INJECTION_NAMES[1:]]
    measurement = measure_regions(get_dynamic_result(), LABELS, names=names)
    curves = report.plot_curves(measurement)
    outlines = report.plot_regions(measurement)
    expected = [[1, 3, 5, 21, 41], measurement.sums.sel(region="=1+1").mean(["chain", "draw"])]
    np.testing.assert_allclose(curves.axes[0].lines[3].get_data(), expected)
    x, y = outlines.axes[0].lines[0].get_data()
    assert [np.nanmin(x), np.nanmax(x), np.nanmin(y), np.nanmax(y)] == [1.5, 13.5, 3.5, 19.5]
    for figure in curves, outlines:
        figure.draw_without_rendering()  # If parsed as mathtext, \nonsense would raise.
        assert [text.get_text().replace(r"\$", "$") for text in figure.legends[0].texts] == names


def test_slider_updates_the_image():
    control, image_widget = report.slider(get_volume_result()).children
    assert (control.description, control.value, control.max) == ("z", 4, 5)
    control.value = 1
    vmax = get_volume_result()["maps/mean"].values.max()
    expected = report.plot_result(get_volume_result(), top=float(vmax), z=1)
    assert bytes(image_widget.value) == expected._repr_png_()


@pytest.mark.parametrize(
    ("plot", "point", "message"),
    [
        (report.plot_result, {"z": 0}, "no z=0"),
        (report.plot_profiles, {"x": 40}, "no x=40"),
        (report.plot_slices, {}, "require a volume"),
        (report.plot_frames, {}, "no frames"),
    ],
)
def test_invalid_plot_arguments_are_rejected(plot, point, message):
    with pytest.raises(InputError, match=message):
        plot(get_static_result(), **point)
