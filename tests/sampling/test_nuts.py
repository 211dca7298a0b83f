"""Complete runs against NumPyro's NUTS on the reference density."""

from functools import partial

import numpy as np
import pytest

from distmcmc.simulation import simulate
from tests.support.agreement import assert_z_scores_large, assert_z_scores_small, compute_z_scores
from tests.support.hamiltonian import run_numpyro_nuts
from tests.support.jax_target import JaxTarget

SIGMA_PX = 0.8
FWHM_PX = SIGMA_PX * np.sqrt(8 * np.log(2))
BACKGROUND = 0.5
RUN_OPTIONS = {"background": BACKGROUND, "warmup": 500, "draws": 3000, "keep": 1000}


def simulate_counts(shape):
    counts = simulate("organs", shape=shape, peak=150, sigma=SIGMA_PX).counts
    return counts + np.random.default_rng(0).poisson(BACKGROUND, shape)


def draw_with_nuts(result, model, counts, smoothing_sigma_px):
    """Sample the posterior of `result` with NUTS, from the last draw of its first chain."""
    u = result["images/activity"][0, -1].values
    traces = result["posterior"].data_vars
    hyperparameters = {name: float(trace[0, -1]) for name, trace in traces.items()}
    fields = {"background": BACKGROUND, "smoothing_sigma_px": smoothing_sigma_px}
    softplus_scale = 3.0
    if model == "default":
        fields["edge_weight_factor"] = result["constant_data/stiffness"].values
        fields["shrinkage_rate"] = result.attrs["prior"]["tau_g"]["k"] * result.attrs["cells"]
        u = np.sqrt(u)
        softplus_scale = 0.25
    target = JaxTarget(model, counts.values, SIGMA_PX, fields, softplus_scale)
    initial_point = target.convert_to_unconstrained(u, hyperparameters)
    return run_numpyro_nuts(target, initial_point, None, warmup=500, draws=2000)


def compare_with_nuts(result, nuts_draws):
    z_scores = [compute_z_scores(result["images/activity"].values, nuts_draws.activity[None])]
    for name, trace in nuts_draws.hyperparameters.items():
        z_scores.append(compute_z_scores(result["posterior"][name].values, trace[None]))
    return np.concatenate(z_scores)


@pytest.mark.parametrize(
    ("model", "shape", "smoothing_sigma_px"),
    [
        ("default", (18, 10), 0.6),
        ("default", (3, 5, 9), 0),
        ("paper-laplace", (18, 10), 0),
        ("paper-gaussian", (18, 10), 0),
    ],
)
def test_means_sds_and_hyperparameters_agree(run_short_sample, model, shape, smoothing_sigma_px):
    counts = simulate_counts(shape)
    run_sample = partial(
        run_short_sample, counts, model=model, grain=smoothing_sigma_px, **RUN_OPTIONS
    )
    result = run_sample(fwhm=f"{FWHM_PX}px")
    nuts_draws = draw_with_nuts(result, model, counts, smoothing_sigma_px)
    assert_z_scores_small(compare_with_nuts(result, nuts_draws))

    # The running moments. The sd of n effective normal draws has a relative error of 1 / sqrt(2 n).
    sd_ratio = result["maps/sd"].values / nuts_draws.activity.std(0)
    assert abs(np.median(sd_ratio) - 1) < 4 / np.sqrt(2 * len(nuts_draws.activity))

    wider_psf_result = run_sample(fwhm=f"{1.1 * FWHM_PX}px")
    assert_z_scores_large(compare_with_nuts(wider_psf_result, nuts_draws))
