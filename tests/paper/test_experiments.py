"""The paper's experiments and figures."""

import io

import numpy as np
import pytest
import xarray as xr

from distmcmc import InputError, paper
from distmcmc.simulation import simulate

RUN_OPTIONS = {"chains": 2, "warmup": 100, "draws": 50, "threads": 1}


@pytest.fixture(scope="module")
def scene():
    return simulate("sharp")


@pytest.fixture(scope="module")
def results(scene):
    return {prior: paper.fit(scene, model, **RUN_OPTIONS) for prior, model in paper.PRIORS.items()}


def render_panels(figure):
    """Render `figure`, and return its axes without the colour bars."""
    figure.savefig(io.BytesIO())
    return [axes for axes in figure.axes if axes.get_label() != "<colorbar>"]


@pytest.mark.parametrize("name", ["sharp", "smooth"])
@pytest.mark.parametrize("model", ["paper-laplace", "paper-gaussian"])
def test_homogeneous_models_converge_at_default_settings(name, model):
    result = paper.fit(simulate(name), model, threads=1)
    assert result.attrs["converged"], result.attrs["verdict"]


def test_chains_in_different_modes_are_reported():
    result = paper.fit(simulate("smooth", peak=1500), "paper", chains=8, draws=200, threads=1)
    rho = result.posterior["rho"].mean("draw")
    assert rho.min() < 0.7 < 0.95 < rho.max(), "expected chains in both modes of rho"
    assert not result.attrs["converged"]
    assert "rho has R-hat" in result.attrs["verdict"]


def test_error_on_sharp_edges_increases_from_mixture_to_laplace_to_gaussian():
    scores = paper.repeat_noise("sharp", [1, 2], chains=1, draws=200, threads=1)
    errors = scores.mse.sel(region="all", prior=["mixture", "Laplace", "Gaussian"])
    assert (errors.diff("prior") > 0).all()
    assert (errors.sel(seed=1) != errors.sel(seed=2)).all()


def test_region_errors_are_mean_squared_errors(scene):
    errors = paper.region_errors(scene.truth + scene.regions, scene)
    np.testing.assert_allclose(errors[1:], np.arange(1, 9) ** 2)
    assert errors.sel(region="all") == pytest.approx(np.mean(scene.regions.values**2.0))


def test_error_is_minimal_at_an_intermediate_tau():
    sweep = paper.sweep_tau(simulate("smooth"), [3000, 5, 100], **RUN_OPTIONS)
    errors = sweep.mse.sel(region="all")
    assert (errors.idxmin("tau") == 100).all()
    image_axes, *region_axes = render_panels(paper.plot_sweep(sweep))
    assert len(region_axes) == 8
    [line] = [line for line in image_axes.lines if line.get_label() == "Laplace"]
    np.testing.assert_array_equal(line.get_data(), [[5, 100, 3000], errors.sel(prior="Laplace")])


def test_interval_table_uses_one_based_indices(results, scene):
    table = paper.interval_table(results, scene.truth)
    maps = results["Laplace"].maps
    laplace = table.sel(result="Laplace")
    pixels = np.s_[19, 36:42]
    np.testing.assert_array_equal(laplace["mean"], maps["mean"][pixels])
    np.testing.assert_array_equal(laplace["width"], (maps["upper"] - maps["lower"])[pixels])
    assert (table.truth == 1099).all()
    assert not table.converged.any()


def test_profiles_default_to_row_20_and_column_36(results, scene):
    axes_grid = np.reshape(render_panels(paper.plot_profiles(results, scene.truth)), (2, 3))
    mean = results["Laplace"].maps["mean"]
    np.testing.assert_array_equal(axes_grid[0, 1].lines[-1].get_ydata(), mean[19])
    np.testing.assert_array_equal(axes_grid[1, 1].lines[-1].get_ydata(), mean[:, 35])
    assert "Laplace (NOT CONVERGED)" in axes_grid[0, 1].get_title()


def test_traces_show_each_chain_of_each_sampled_hyperparameter(results, scene):
    fixed_tau_result = paper.fit(scene, "paper-laplace", tau_l=185, **RUN_OPTIONS)
    axes_grid = np.reshape(
        render_panels(paper.plot_traces(results | {"fixed": fixed_tau_result})), (2, 5)
    )
    chains = [line.get_ydata() for line in axes_grid[0, -1].lines]
    np.testing.assert_array_equal(chains, results["mixture"].posterior["rho"])
    with pytest.raises(InputError, match="No hyperparameter was sampled"):
        paper.plot_traces({"fixed": fixed_tau_result})


def test_image_plots_show_the_expected_maps(results, scene):
    def get_images(figure):
        return [axes.images[0].get_array() for axes in render_panels(figure)]

    maps = results["mixture"].maps
    np.testing.assert_array_equal(get_images(paper.plot_scenes({"I": scene}))[2], scene.counts)
    errors = get_images(paper.plot_means(results, scene.truth))[3:]
    np.testing.assert_array_equal(errors[2], maps["mean"] - scene.truth)
    *_, theta, clusters = get_images(paper.plot_labels(results["mixture"], scene))
    np.testing.assert_array_equal(theta, maps["theta"])
    np.testing.assert_array_equal(clusters, scene.truth > 0)


@pytest.mark.parametrize("seed", range(4))
def test_kmeans_labels_the_hot_cluster_1_and_skips_nan_pixels(scene, seed):
    is_valid = xr.DataArray(np.arange(58) > 2, dims="x")
    labels = paper.kmeans_labels(scene.truth.where(is_valid), seed)
    np.testing.assert_array_equal(labels, (scene.truth > 0).where(is_valid))


def test_kmeans_uses_neighbour_differences():
    image = np.full((10, 20), 5.0)
    image[:, 10:] += np.indices((10, 10)).sum(0) % 2 * 2 - 1  # A checkerboard with the same mean.
    labels = paper.kmeans_labels(xr.DataArray(image)).values
    assert (labels[1:-1, 11:-1] == 1 - labels[0, 0]).all()
    assert (labels[:, :9] == labels[0, 0]).all()


def test_invalid_arguments_are_rejected(results, scene):
    with pytest.raises(InputError, match="rows from 1 to 29"):
        paper.plot_profiles(results, scene.truth, row=0)
    with pytest.raises(InputError, match="columns from 1 to 58"):
        paper.interval_table(results, scene.truth, columns=[59])
    with pytest.raises(InputError, match="not a mixture"):
        paper.plot_labels(results["Laplace"], scene)
    with pytest.raises(InputError, match="require a 2D image"):
        paper.plot_scenes({"volume": simulate("spheres")})
    with pytest.raises(InputError, match="No tau"):
        paper.sweep_tau(scene, [])
