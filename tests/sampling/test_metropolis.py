"""The paper's Metropolis sampler: against the block sampler, and with a general system matrix."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse

import distmcmc
from distmcmc.cli import main
from distmcmc.model.prior import MODELS, VAGUE
from distmcmc.simulation import simulate
from distmcmc.simulation.tomography import parallel_beam
from tests.support.agreement import assert_z_scores_large, assert_z_scores_small, compare_results
from tests.support.density import create_convolution_matrix, create_gaussian_taps

SIGMA_PX = 0.7
FWHM = f"{SIGMA_PX * np.sqrt(8 * np.log(2))}px"
LONG_RUN_OPTIONS = {"fwhm": FWHM, "chains": 4, "warmup": 1000, "draws": 6000, "keep": 500}


def simulate_counts(shape, peak):
    """Add a constant to the activity, so that one proposal width suits every pixel."""
    truth = peak * (0.3 + simulate("organs", shape=shape, peak=1, sigma=SIGMA_PX).truth.values)
    return np.random.default_rng(5).poisson(truth)


@pytest.mark.parametrize(
    ("model", "shape", "peak"),
    [
        ("default", (18, 9), 60),
        ("default", (3, 5, 9), 60),
        ("paper", (18, 9), 300),
        ("paper-laplace", (18, 9), 300),
        ("paper-gaussian", (18, 9), 300),
    ],
)
def test_both_samplers_agree(run_short_sample, model, shape, peak):
    counts = simulate_counts(shape, peak)
    options = LONG_RUN_OPTIONS | {"model": model, "axes": "zyx"[-len(shape) :], "background": 0.5}
    block_result = run_short_sample(counts, **options | {"warmup": 500, "draws": 1500})
    metropolis_result = run_short_sample(counts, sampler="metropolis", **options)
    assert_z_scores_small(compare_results(block_result, metropolis_result))


def test_both_samplers_agree_with_known_labels_a_mask_and_anisotropic_pixels(run_short_sample):
    rng = np.random.default_rng(0)
    counts = simulate_counts((18, 9), 60)
    labels = rng.integers(0, 3, counts.shape)
    options = LONG_RUN_OPTIONS | {
        "labels": labels,
        "mask": rng.random(counts.shape) > 0.1,
        "spacing": (1.5, 1),
        "tau_g": "lognormal:0.5,0.2",
    }
    results = [
        run_short_sample(counts, sampler=sampler, **options) for sampler in ("block", "metropolis")
    ]
    assert_z_scores_small(compare_results(*results))
    is_known = labels < 2
    for result in results:
        theta = result["maps/theta"].values
        np.testing.assert_allclose(theta[is_known], labels[is_known], atol=1e-6)


def test_the_comparison_detects_a_different_prior(run_short_sample):
    counts = simulate_counts((18, 9), 300)
    options = LONG_RUN_OPTIONS | {"model": "paper-gaussian"}
    block_result = run_short_sample(counts, tau_g=40, **options | {"warmup": 500, "draws": 1500})
    metropolis_result = run_short_sample(counts, tau_g=46, sampler="metropolis", **options)
    assert_z_scores_large(compare_results(block_result, metropolis_result))


def test_a_convolution_matrix_agrees_with_its_psf(run_short_sample):
    counts = simulate_counts((18, 9), 60)
    axis_matrices = [
        create_convolution_matrix(length, create_gaussian_taps(length, SIGMA_PX, 3))
        for length in counts.shape
    ]
    matrix = sparse.csr_array(np.kron(*axis_matrices))
    options = LONG_RUN_OPTIONS | {"model": replace(MODELS["default"], tau_g=VAGUE, adaptive=False)}
    matrix_result = run_short_sample(
        counts.ravel(), **options | {"fwhm": None}, matrix=matrix, shape=counts.shape
    )
    assert matrix_result.attrs["settings"]["sampler"] == "metropolis"
    psf_result = run_short_sample(counts, **options | {"draws": 1500})
    assert_z_scores_small(compare_results(psf_result, matrix_result))


def test_the_proposal_is_tuned_only_in_warm_up(run_short_sample):
    counts = simulate_counts((18, 9), 300)
    result = run_short_sample(counts, sampler="metropolis", warmup=400, draws=200)
    assert (result["sample_stats/step_size"].std("draw") < 1e-12).all()
    assert abs(result["sample_stats/acceptance_rate"].mean() - 0.234) < 0.03


def test_tomography_runs_from_the_command_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    truth = simulate("organs", shape=(16, 16), peak=60, sigma=1).truth.values
    matrix = parallel_beam(16, angles=20)
    assert matrix.shape[0] != matrix.shape[1]
    sinogram = np.random.default_rng(0).poisson(matrix @ truth.ravel()).reshape(20, -1)
    sparse.save_npz("matrix.npz", matrix)
    np.save("sinogram.npy", sinogram)
    command = "run sinogram.npy -o out.zarr --matrix matrix.npz --shape 16,16 --spacing 4 --quiet"
    assert main(command.split()) == 0
    result = distmcmc.open_result("out.zarr")
    maps = result["maps"]
    assert result.attrs["converged"]
    assert maps["x"][1] == 4
    assert maps["expected_counts"].shape == sinogram.shape
    assert abs(maps["expected_counts"].sum() - sinogram.sum()) < 3 * sinogram.sum() ** 0.5
    assert np.sqrt(((maps["mean"].values - truth) ** 2).mean()) < 0.3 * truth.std()
    assert len(distmcmc.plot_result(result).axes) == 6


@pytest.mark.parametrize(
    ("invalid_options", "message"),
    [
        ({"shape": None}, "--shape"),
        ({"shape": (3, 3)}, "6 columns"),
        ({"matrix": sparse.eye_array(5, 6)}, "5 rows"),
        ({"matrix": -sparse.eye_array(4, 6)}, "4 negative"),
        ({"matrix": "none.npz"}, "system matrix"),
        ({"matrix": sparse.csr_array((4, 6))}, "no entries"),
        ({"sampler": "block"}, "needs a PSF"),
        ({"tile": 2}, "one tile"),
        ({"fwhm": "2px"}, "only one"),
    ],
)
def test_invalid_matrix_options_are_rejected(run_short_sample, invalid_options, message):
    valid_options = {"fwhm": None, "matrix": sparse.eye_array(4, 6), "shape": (2, 3)}
    with pytest.raises(distmcmc.InputError, match=message):
        run_short_sample(np.ones((2, 2)), **valid_options | invalid_options)
