"""The groups, variables and attributes of a result."""

import shutil
from pathlib import Path

import arviz
import dask.array as da
import numpy as np
import pytest
import xarray as xr
import zarr

import distmcmc
from distmcmc.simulation import simulate
from tests.support.density import create_reference_density

DATA_DIRECTORY = Path(__file__).parents[1] / "data"
SCENE = simulate("organs", shape=(40, 70), peak=100, sigma=1.1)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    path = tmp_path_factory.mktemp("default") / "result.zarr"
    distmcmc.sample(SCENE.counts, path, fwhm=SCENE.fwhm, spacing=(2.5, 2.5), progress=False)
    return path


def test_default_run_converges_and_reduces_the_error(store):
    result = distmcmc.open_result(store)
    assert result.attrs["status"] == "complete"
    assert result.attrs["converged"] is True
    assert result.attrs["fit"]["passed"]
    maps = result["maps"]
    total = int(SCENE.counts.sum())
    posterior_error = np.std(maps["mean"].values - SCENE.truth.values)
    input_error = np.std(SCENE.counts.values - SCENE.truth.values)
    assert posterior_error < 0.8 * input_error
    assert abs(maps["expected_counts"].sum() - total) < 3 * total**0.5
    assert ((maps["lower"] < maps["mean"]) & (maps["mean"] < maps["upper"])).all()
    assert distmcmc.summary(result).splitlines()[-1].startswith("Converged")


def test_xarray_and_arviz_read_the_store(store):
    tree = xr.open_datatree(store)
    assert {name: set(group.data_vars) for name, group in tree.children.items()} == {
        "posterior": {"tau_l", "tau_g", "rho", "total"},
        "sample_stats": {"lp", "acceptance_rate", "step_size"},
        "maps": {
            "mean",
            "sd",
            "lower",
            "upper",
            "theta",
            "r_hat",
            "ess",
            "expected_counts",
            "residual",
        },
        "images": {"activity"},
        "observed_data": {"counts"},
        "constant_data": {"exposure", "background", "psf", "stiffness"},
    }
    assert tree["images/activity"].dims == ("chain", "draw", "y", "x")
    assert float(tree["maps/x"][2]) == 5.0
    assert tree["maps/x"].units == "mm"
    np.testing.assert_array_equal(tree["observed_data/counts"], SCENE.counts)
    for result in tree, distmcmc.open_result(store):
        table = arviz.summary(result["posterior"].dataset)
        assert float(table.loc["tau_g", "ess_bulk"]) == pytest.approx(
            tree.attrs["diagnostics"]["tau_g"]["ess"], abs=1
        )


def test_retained_draws_match_the_traces(store):
    result = distmcmc.open_result(store)
    images = result["images/activity"]
    assert 50 <= images.sizes["draw"] <= 100
    np.testing.assert_allclose(
        images.sum(["y", "x"]), result["posterior/total"].sel(draw=images.draw), rtol=1e-5
    )


@pytest.mark.parametrize("sampler", ["block", "metropolis"])
def test_maps_and_log_density_match_the_draws(run_short_sample, sampler):
    options = {"model": "paper-laplace", "fwhm": SCENE.fwhm, "background": 0.3, "sampler": sampler}
    result = run_short_sample(SCENE.counts, warmup=50, draws=45, keep=45, **options)
    draws = result["images/activity"].values.astype(float)
    maps = result["maps"]
    bounds = np.quantile(draws, [0.025, 0.975], (0, 1), method="weibull")
    expected = {
        "mean": draws.mean((0, 1)),
        "sd": draws.std((0, 1)),
        "lower": bounds[0],
        "upper": bounds[1],
    }
    for name, values in expected.items():
        np.testing.assert_allclose(maps[name], values, rtol=1e-4, atol=1e-4)
    density = create_reference_density("paper-laplace", SCENE.counts.values, 1.1, background=0.3)
    np.testing.assert_allclose(
        maps["expected_counts"], density.compute_rate(expected["mean"]), rtol=1e-4
    )
    tau = result["posterior/tau_l"].values
    log_density = density.compute_log_likelihood(draws) + density.compute_log_prior(
        "paper-laplace", draws, tau, None, None
    )
    assert np.ptp(result["sample_stats/lp"].values - log_density) < 0.01 < np.ptp(log_density)


@pytest.mark.parametrize(
    ("options", "names", "fixed_values"),
    [
        ({"model": "paper-gaussian"}, {"tau_g"}, {}),
        ({"model": "paper-laplace", "tau_l": 7}, {"tau_l"}, {"tau_l": 7}),
        ({"tau_g": 0.5, "rho": 0.25}, {"tau_l", "tau_g", "rho"}, {"tau_l": 5, "rho": 0.25}),
    ],
)
def test_model_reports_its_own_hyperparameters(run_short_sample, options, names, fixed_values):
    posterior = run_short_sample(SCENE.counts, **options)["posterior"]
    assert set(posterior.data_vars) == names | {"total"}
    for name, value in fixed_values.items():
        assert (posterior[name] == value).all()


def test_all_input_types_yield_the_same_draws_and_store_no_path(run_short_sample, tmp_path):
    counts = SCENE.counts.values
    name = "Roe-Jane"
    np.save(tmp_path / f"{name}.npy", np.asfortranarray(counts.astype(">u2")))
    zarr_array = zarr.create_array(str(tmp_path / f"{name}.zarr"), data=counts, chunks=(7, 9))
    reference = run_short_sample(counts)
    for source in (
        counts * 1.0,
        da.from_array(counts, 13),
        zarr_array,
        tmp_path / f"{name}.npy",
        f"{tmp_path}/{name}.zarr",
    ):
        result = run_short_sample(source)
        assert result.attrs["input_checksum"] == reference.attrs["input_checksum"]
        assert result["images/activity"].equals(reference["images/activity"])
        assert name not in str(result.attrs)


def test_short_run_is_flagged_as_not_converged():
    events = []
    with pytest.warns(distmcmc.ConvergenceWarning, match="NOT CONVERGED"):
        result = distmcmc.sample(
            SCENE.counts, fwhm=SCENE.fwhm, warmup=100, draws=20, progress=events.append
        )
    assert not any(
        result[group].attrs["converged"] for group in (".", "posterior", "maps", "images")
    )
    assert "NOT CONVERGED" in distmcmc.summary(result)
    assert distmcmc.plot_result(result).get_suptitle() == "NOT CONVERGED"
    assert events[0] == ("warm-up", 0, 120)
    assert events[-1] == ("sampling", 120, 120)


@pytest.mark.parametrize(
    "options", [{"draws": 1, "warmup": 0}, {"chains": 1, "draws": 9, "keep": 1}]
)
@pytest.mark.parametrize("shape", [(1, 1), (1, 40), (33, 2), (2, 1, 3, 5)])
def test_minimal_shapes_and_chain_lengths(run_short_sample, options, shape):
    result = run_short_sample(np.full(shape, 5), axes="tzyx"[-len(shape) :], **options)
    assert np.isfinite(result["maps/upper"]).all()
    assert "NOT CONVERGED" in distmcmc.summary(result)


def test_deleting_unretained_draws_preserves_the_result(run_short_sample, monkeypatch):
    options = {"draws": None, "keep": 6, "chains": 1, "fwhm": SCENE.fwhm}
    buffered_images = run_short_sample(SCENE.counts, **options)["images/activity"]
    monkeypatch.setattr("distmcmc.storage.intermediate._SMALL_SCAN_PIXELS", 0)
    assert buffered_images["draw"][-1] > 600
    assert run_short_sample(SCENE.counts, **options)["images/activity"].equals(buffered_images)


def test_data_array_names_and_attributes_are_not_stored(run_short_sample, tmp_path):
    scan = SCENE.counts.rename("Roe").assign_attrs(patient="Roe").assign_coords(patient="Roe")
    scan = scan.assign_coords(x=("x", np.arange(70.0), {"units": "mm", "note": "Roe"}))
    result = run_short_sample(scan, output=tmp_path / "result.zarr")
    assert "patient" not in result["maps"].coords
    assert not any(b"Roe" in file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())


def test_version_1_store_opens_with_all_variables(tmp_path):
    shutil.unpack_archive(Path(__file__).parents[1] / "data/result-v1.zip", tmp_path)
    result = distmcmc.open_result(tmp_path).compute()
    assert result.attrs["format_version"] == 1
    assert all(
        np.isfinite(values).all() for group in result.leaves for values in group.data_vars.values()
    )
    assert distmcmc.summary(result).splitlines()[-1].startswith("Converged")
    measurement = distmcmc.measure_regions(result, np.ones((6, 8), int))
    sums = measurement.posterior_totals.sum.sum(["region", "time"])
    np.testing.assert_allclose(sums, result["posterior/total"].sel(draw=sums.draw), rtol=1e-5)
    table = measurement.table
    assert (abs(table["sum"] - table.raw_sum) < 2 * table.sum_sd).all()
