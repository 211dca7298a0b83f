"""Plots and the paper's functions accept store paths, and real numbers of any type."""

from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import xarray as xr

from distmcmc import InputError, measure_regions, paper, report, sample, simulate
from distmcmc.regions import Box, probability_above

pytestmark = pytest.mark.filterwarnings("ignore::distmcmc.errors.ResultWarning")

RUN_OPTIONS = {"fwhm": "2px", "chains": 2, "warmup": 4, "draws": 6, "threads": 1, "progress": False}
REGIONS = {"left": Box([0, 0, 0], [2, 7, 3]), "right": Box([0, 0, 4], [2, 7, 7])}


class Run(NamedTuple):
    store: str | Path
    result: xr.DataTree


@pytest.fixture(scope="module")
def dynamic_volume_run(tmp_path_factory):
    store = tmp_path_factory.mktemp("dynamic_volume") / "result.zarr"
    counts = np.random.default_rng(0).poisson(20, (2, 3, 8, 8))
    options = {"axes": "tzyx", "frame_duration": 2, "grain": "off", "time_link": "off"}
    return Run(str(store), sample(counts, store, **options, **RUN_OPTIONS))


@pytest.fixture(scope="module")
def scene():
    return simulate("sharp", shape=(12, 24))


@pytest.fixture(scope="module")
def planar_run(tmp_path_factory, scene):
    store = tmp_path_factory.mktemp("planar") / "result.zarr"
    return Run(store, sample(scene.counts, store, model="paper", **RUN_OPTIONS))


@pytest.fixture
def truth_file(tmp_path, scene):
    np.save(tmp_path / "truth.npy", scene.truth)
    return tmp_path / "truth.npy"


def assert_same_figure(figure, expected):
    for axes, expected_axes in zip(figure.axes, expected.axes, strict=True):
        assert axes.get_title() == expected_axes.get_title()
        for image, expected_image in zip(axes.images, expected_axes.images, strict=True):
            np.testing.assert_array_equal(image.get_array(), expected_image.get_array())
        for line, expected_line in zip(axes.lines, expected_axes.lines, strict=True):
            np.testing.assert_array_equal(line.get_xydata(), expected_line.get_xydata())


@pytest.mark.parametrize(
    ("plot", "options"),
    [
        (report.plot_result, {"top": 30, "z": 1}),
        (report.plot_slices, {"time": 1}),
        (report.plot_frames, {"most": 1}),
        (report.plot_profiles, {"x": 2}),
        (report.plot_residuals, {"z": 2}),
        (report.plot_traces, {}),
    ],
)
def test_plots_accept_a_path_and_any_real_number(dynamic_volume_run, plot, options):
    store, result = dynamic_volume_run
    fractions = {name: Fraction(value) for name, value in options.items()}
    assert_same_figure(plot(store, **fractions), plot(result, **options))


@pytest.mark.parametrize("plot", [report.plot_regions, report.plot_curves])
def test_region_plots_accept_a_path_with_regions(dynamic_volume_run, plot):
    store, result = dynamic_volume_run
    assert_same_figure(plot(store, REGIONS), plot(measure_regions(result, REGIONS)))
    with pytest.raises(InputError, match="a result together with `regions`"):
        plot(store)


def test_measure_regions_accepts_any_real_number(dynamic_volume_run):
    def measure_with_type(number_type):
        options = {"window": (number_type(1), number_type(3)), "peak_after": number_type(1)}
        options |= {"split": ("left", "right"), "above": {"split": number_type(0.5)}}
        return measure_regions(dynamic_volume_run.result, REGIONS, **options)

    measurement = measure_with_type(Fraction)
    expected = measure_with_type(float)
    assert measurement.quantities.equals(expected.quantities)
    assert str(measurement) == str(expected)
    assert (probability_above(measurement.sums, Fraction(1, 2)) == 1).all()


def test_truth_may_be_a_file(planar_run, scene, truth_file):
    store, result = planar_run
    assert_same_figure(
        report.plot_result(store, truth_file), report.plot_result(result, scene.truth)
    )
    with pytest.raises(InputError, match=r"truth has shape \(2, 2\) and the result \(12, 24\)"):
        report.plot_result(store, np.ones((2, 2)))


def test_paper_functions_accept_paths(planar_run, scene, truth_file):
    store, result = planar_run
    results = {"result": result}
    assert_same_figure(paper.plot_labels(store, scene), paper.plot_labels(result, scene))
    assert_same_figure(paper.plot_traces(store), paper.plot_traces(results))
    assert_same_figure(paper.plot_means(store, truth_file), paper.plot_means(results, scene.truth))
    assert_same_figure(
        paper.plot_profiles({"result": store}, truth_file, np.array(3), 4.0),
        paper.plot_profiles(results, scene.truth, 3, 4),
    )
    xr.testing.assert_equal(
        paper.interval_table(store, truth_file, Fraction(3), np.arange(2, 5)),
        paper.interval_table(results, scene.truth, 3, [2, 3, 4]),
    )
    mean = result["maps/mean"]
    xr.testing.assert_equal(paper.region_errors(store, scene), paper.region_errors(mean, scene))
    xr.testing.assert_equal(paper.kmeans_labels(store, seed=1.0), paper.kmeans_labels(mean, 1))
