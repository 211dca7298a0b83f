"""Detection of the field of view of gamma cameras and of reconstructions."""

import numpy as np
import pytest
from scipy import ndimage

from distmcmc.calibration.field import detector_field, reconstruction_field
from distmcmc.formats import load_scan, read
from tests.calibration.phantoms import average_over_pixels, render_point_sources

FIELD_SHAPES = {
    "rectangle": lambda y, x: (abs(y - 48) < 30.1) & (abs(x - 47) < 41.9),
    "round": lambda y, x: np.hypot(y - 47.5, x - 47.5) < 43.3,
    "cut corners": lambda y, x: (abs(y - 48) < 35) & (abs(y - 48) + 0.6 * abs(x - 48) < 50),
}


def simulate_camera_scan(mean, axes="yx"):
    counts = np.random.default_rng(0).poisson(mean)
    return load_scan(counts, axes=axes).assign_attrs(detector_field=True)


def find_rim(field):
    return field & ~ndimage.binary_erosion(field)


@pytest.mark.parametrize("mean_count", [20, 1000])
@pytest.mark.parametrize("field_shape", FIELD_SHAPES)
def test_field_excludes_only_partially_covered_pixels(field_shape, mean_count):
    coverage = average_over_pixels(FIELD_SHAPES[field_shape], (96, 96))
    field = detector_field(simulate_camera_scan(mean_count * coverage))
    assert not field[coverage == 0].any()
    assert coverage[find_rim(field)].mean() > 0.97
    assert field[ndimage.binary_erosion(coverage == 1, iterations=2)].all()


def test_sharp_field_is_exact_despite_isolated_count_outside():
    coverage = np.pad(np.ones((60, 70), bool), 12)
    scan = simulate_camera_scan(50 * coverage)
    scan[2, 40] = 1
    np.testing.assert_array_equal(detector_field(scan), coverage)


def test_field_is_estimated_from_sum_of_frames():
    coverage = np.pad(np.ones((40, 40), bool), 6)
    scan = simulate_camera_scan(np.full((60, 1, 1), 0.1) * coverage, "tyx").chunk(time=16)
    np.testing.assert_array_equal(detector_field(scan), coverage)


@pytest.mark.parametrize("background", [0, 0.002, 0.05])
def test_empty_background_around_source_is_not_excluded(background):
    body = ndimage.gaussian_filter(np.pad(np.full((50, 40), 100.0), 30), 2)
    assert detector_field(simulate_camera_scan(body + background)) is None
    point = 1e3 * render_point_sources((3, 3), [(40, 30)], (96, 96))
    assert detector_field(simulate_camera_scan(point + background)) is None


def test_blurred_outline_is_not_a_field_edge():
    body = ndimage.gaussian_filter(np.pad(np.full((70, 70), 1000.0), 15), 2)
    assert detector_field(simulate_camera_scan(body)) is None


def test_sparse_counts_inside_field_are_included():
    coverage = np.pad(np.ones((200, 150), bool), 15)
    field = detector_field(simulate_camera_scan(0.2 * coverage))
    np.testing.assert_array_equal(field, coverage)


def test_scans_without_field_edge_return_none():
    assert detector_field(simulate_camera_scan(np.zeros((8, 8)))) is None
    assert detector_field(simulate_camera_scan(np.full((1, 8), 9))) is None
    assert detector_field(simulate_camera_scan(np.full((64, 64), 100))) is None
    assert detector_field(load_scan(np.pad(np.full((40, 40), 100), 5))) is None


def test_only_full_circle_is_a_reconstruction_field():
    circle = FIELD_SHAPES["round"](*np.indices((96, 96)))
    volume = np.random.default_rng(0).poisson(2, (6, 96, 96)) * 0.01
    np.testing.assert_array_equal(
        reconstruction_field(load_scan(volume * circle, axes="zyx")), circle
    )
    box = FIELD_SHAPES["rectangle"](*np.indices((96, 96)))
    for volume_without_circle in (
        volume,
        volume * box,
        volume * ndimage.binary_erosion(circle, iterations=20),
    ):
        assert reconstruction_field(load_scan(volume_without_circle, axes="zyx")) is None


@pytest.mark.parametrize("name", ["flood", "wholebody_two_heads"])
def test_field_of_real_flood_excludes_partial_rim(test_data_directory, name):
    scan = read(test_data_directory / f"scans/planar/{name}.dcm", select="detector=0")
    field = detector_field(scan)
    counts = scan.values
    rows = slice(0, 600)  # The whole-body scan changes speed after row 600.
    assert counts[rows][find_rim(field)[rows]].mean() > 0.97 * counts[rows][field[rows]].mean()
    assert counts[field].sum() > 0.98 * counts.sum()


def test_field_of_bone_scan_includes_background(test_data_directory):
    field = detector_field(read(test_data_directory / "scans/planar/bone_wholebody.dcm"))
    assert field[50:880, 16:240].all()
    assert not field[:40].any() and not field[:, :13].any()


@pytest.mark.parametrize("sigma_px", [0.5, 1.3, 2])
def test_point_sources_on_true_zeros_have_no_field(sigma_px):
    truth = np.zeros((64, 64))
    truth[8::24, 8::24] = 3000
    assert detector_field(simulate_camera_scan(ndimage.gaussian_filter(truth, sigma_px))) is None


@pytest.mark.parametrize("sampler", ["block", "metropolis"])
def test_total_excludes_the_activity_beyond_the_field(sampler, run_short_sample):
    scan = simulate_camera_scan(50 * np.pad(np.ones((18, 18)), 3))
    result = run_short_sample(scan, sampler=sampler, grain=0, warmup=100, draws=20)
    assert float(result["posterior/total"].mean()) == pytest.approx(float(scan.sum()), rel=0.05)
    assert result["maps/mean"].sum() > 1.3 * scan.sum()
