"""Phantoms, simulated counts, their files, and the command `distmcmc simulate`."""

import shlex
from pathlib import Path

import numpy as np
import pytest
from scipy import ndimage

import distmcmc
from distmcmc import InputError
from distmcmc.cli import main
from distmcmc.simulation import PHANTOMS, save, simulate


@pytest.mark.parametrize("name", PHANTOMS)
def test_counts_are_poisson_with_the_blurred_truth_as_mean(name):
    scene = simulate(name, sigma=1.0)

    def blur_image(image):
        return ndimage.gaussian_filter(image, 1.0, mode="constant", truncate=3)

    expected = blur_image(scene.truth.values) / blur_image(np.ones(scene.truth.shape))
    mean = expected[expected > 5]
    z_scores = (scene.counts.values[expected > 5] - mean) / np.sqrt(mean)
    assert abs(z_scores.mean()) < 4 / np.sqrt(z_scores.size)
    assert abs(z_scores.var() - 1) < 4 * np.sqrt(2.2 / z_scores.size)
    assert not scene.counts.values[expected == 0].any()


@pytest.mark.parametrize("name", PHANTOMS)
def test_default_scene_has_the_peak_and_every_region(name):
    scene = simulate(name)
    assert scene.truth.max() == pytest.approx(PHANTOMS[name].peak)
    assert set(np.unique(scene.regions)) == set(range(len(scene.regions.names) + 1))


def test_paper_phantoms_match_their_description():
    sharp = simulate("sharp").truth.values
    smooth = simulate("smooth").truth.values
    assert sharp.shape == smooth.shape == (29, 58)
    assert set(np.unique(sharp)) == {0, 1099}
    assert (smooth.min(), smooth.max()) == pytest.approx((75, 400))
    components, component_count = ndimage.label(sharp)
    areas = np.bincount(components.ravel())[1:]
    largest_label = areas.argmax() + 1
    smallest_label = areas.argmin() + 1
    assert component_count == 4
    assert set(components[:, 35]) == {0, largest_label}
    assert len(set(components[19]) - {0, largest_label}) == 2
    assert (components[19, 36:42] == smallest_label).all()


@pytest.mark.parametrize("shape", [(29, 58), (20, 40), (90, 100)])
def test_edge_and_interior_regions_exist_at_any_size(shape):
    scene = simulate("sharp", shape=shape)
    is_hot = scene.truth.values > 0
    regions = scene.regions.values
    outline = ndimage.binary_dilation(is_hot) & ~ndimage.binary_erosion(is_hot)
    assert (np.isin(regions, [1, 2, 3, 4]) == is_hot).all()
    assert np.isin(regions[outline], [1, 2, 7, 8]).all()
    assert set(np.unique(regions)) >= set(range(1, 9))


def test_spheres_have_equal_extent_along_each_axis():
    labels = simulate("spheres", shape=(40, 80, 80)).regions.values
    for box in ndimage.find_objects(labels)[1:]:
        assert np.ptp([bounds.stop - bounds.start for bounds in box]) <= 1


def test_seed_changes_only_the_noise():
    first = simulate("mouse", seed=1)
    second = simulate("mouse", seed=2)
    assert first.identical(simulate("mouse", seed=1))
    assert first.truth.equals(second.truth)
    assert not first.counts.equals(second.counts)


@pytest.mark.parametrize("name", PHANTOMS)
@pytest.mark.parametrize("shape", [(1, 1), (2, 7)])
def test_minimal_shapes_without_blur(name, shape):
    scene = simulate(name, shape=shape, sigma=0)
    assert np.isfinite(scene.truth).all()
    assert not scene.counts.values[scene.truth.values == 0].any()


@pytest.mark.parametrize(
    "options",
    [
        {"shape": (4, 29, 58)},
        {"shape": (0, 5)},
        {"shape": (2.5, 5)},
        {"shape": 64},
        {"shape": (10**6, 10**6)},
        {"peak": 0},
        {"peak": np.nan},
        {"peak": 1e20},
        {"sigma": -1},
        {"sigma": "1px"},
        {"seed": -1},
    ],
)
def test_invalid_option_is_named_in_the_error(options):
    with pytest.raises(InputError, match=f"--{next(iter(options))}"):
        simulate("sharp", **options)


@pytest.mark.parametrize("suffix", [".tif", ".zarr", ".npy"])
@pytest.mark.parametrize("shape", [(12, 20), (3, 12, 20), (5, 12, 3)])
def test_saved_files_round_trip(tmp_path, suffix, shape):
    scene = simulate("spheres", shape=shape)
    axes = "zyx" if suffix == ".npy" and len(shape) == 3 else None
    for name, path in save(scene, tmp_path / "new" / f"scan{suffix}").items():
        image = distmcmc.read(path, axes=axes)
        assert image.dims == scene[name].dims
        np.testing.assert_array_equal(image, scene[name])
    assert len(list((tmp_path / "new").iterdir())) == 3


@pytest.mark.parametrize("suffix", [".tif", ".zarr"])
def test_existing_files_are_replaced_only_with_overwrite(tmp_path, suffix):
    path = tmp_path / f"a{suffix}"
    first = simulate("sharp")
    second = simulate("smooth")
    save(first, path)
    with pytest.raises(InputError, match="--overwrite"):
        save(second, path)
    np.testing.assert_array_equal(distmcmc.read(path), first.counts)
    save(second, path, overwrite=True)
    np.testing.assert_array_equal(distmcmc.read(path), second.counts)


def test_one_conflicting_path_prevents_all_writes(tmp_path):
    (tmp_path / "a.truth.tif").write_text("existing content")
    (tmp_path / "b.zarr").mkdir()
    with pytest.raises(InputError, match=r"a\.truth\.tif exists"):
        save(simulate("sharp"), tmp_path / "a.tif")
    with pytest.raises(InputError, match="not a simulated scan"):
        save(simulate("sharp"), tmp_path / "b.zarr", overwrite=True)
    assert {path.name for path in tmp_path.iterdir()} == {"a.truth.tif", "b.zarr"}


@pytest.mark.parametrize("file_name", ["my scan.tif", "scan.npy"])
def test_printed_run_command_succeeds(tmp_path, monkeypatch, capsys, file_name):
    monkeypatch.chdir(tmp_path)
    assert (
        main(["simulate", "spheres", "-o", file_name, "--shape", "8,16,16", "--sigma", "0.8"]) == 0
    )
    command = shlex.split(capsys.readouterr().out.splitlines()[-1])[2:]
    run_options = ["--chains", "1", "--warmup", "5", "--draws", "5", "--threads", "1", "--quiet"]
    assert main(command + run_options) == 0
    with pytest.warns(distmcmc.ConvergenceWarning):
        sigma = distmcmc.open_result("result.zarr").attrs["psf_sigma_px"]
    assert sigma == pytest.approx(dict.fromkeys("zyx", 0.8), rel=1e-4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["rat", "-o", "a.tif"], "mouse"), (["mouse", "-o", "a.jpg"], ".tif")],
)
def test_invalid_command_lists_the_valid_values(tmp_path, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(tmp_path)
    assert main(["simulate", *arguments]) == 2
    assert message in capsys.readouterr().err
    assert not list(Path().iterdir())
