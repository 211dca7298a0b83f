"""Coverage and error of kinetic parameters, and the error rates of `compare`, over repeated noise.

    python -m benchmarks.kinetics parameters [--repeats 24]
    python -m benchmarks.kinetics compare [--repeats 12]

The runs have one short chain. Edges pass through pixels, and the outlines are tight. A region's
true parameter is that of the fit to its true mean curve.
"""

import argparse
import warnings
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd
from scipy import ndimage

import distmcmc
from distmcmc.kinetics import fit_curves
from distmcmc.model.psf import FWHM_PER_SIGMA
from tests.support import kinetics

RUN_OPTIONS = {"chains": 1, "warmup": 150, "draws": 300, "keep": 300, "threads": 1}
FWHM_PX = kinetics.SIGMA_PX * FWHM_PER_SIGMA
#: The models that are fitted to each lesion, its (K1, k2, blood fraction), and its width in FWHM.
LESIONS = [
    (["patlak"], (0.05, 0, 0.3), 2),
    (["patlak"], (0.03, 0, 0.3), 4),
    (["logan", "one-tissue"], (0.3, 0.1), 2),
    (["logan", "one-tissue"], (0.2, 0.15), 4),
]


def measure_scan(scan: object, labels: np.ndarray) -> distmcmc.regions.Measurement:
    warnings.simplefilter("ignore", distmcmc.errors.ResultWarning)
    result = distmcmc.sample(scan, fwhm=kinetics.FWHM, progress=False, **RUN_OPTIONS)
    return distmcmc.measure_regions(result, labels, progress=False)


def run_parameter_trial(seed: int) -> pd.DataFrame:
    scale = (0.05, 0.5)[seed % 2]
    curves = [kinetics.compute_tissue_curve(0.08, 0.15)]
    curves += [kinetics.compute_tissue_curve(*parameters) for _, parameters, _ in LESIONS]
    radii_px = [width * FWHM_PX / 2 for *_, width in LESIONS]
    scene = kinetics.create_kinetic_scene(curves, radii_px, scale, np.random.default_rng(seed))
    measurement = measure_scan(scene.scan, scene.labels)
    blood = kinetics.get_blood_table(scale)
    tables = []
    for label, (models, _, width) in enumerate(LESIONS, 1):
        for model in models:
            true_parameters = fit_curves(
                model,
                scene.truth[:, scene.labels == label].mean(1),
                frame_start_s=kinetics.FRAME_STARTS_S,
                frame_duration_s=kinetics.FRAME_DURATIONS_S,
                input_time_s=blood.time_s,
                input_activity=blood.activity,
            )
            table = distmcmc.fit_kinetics(measurement, model, input_function=blood).table
            table = table[(table.region == str(label)) & (table.parameter != "intercept")]
            tables.append(table.assign(truth=table.parameter.map(true_parameters), width=width))
    return pd.concat(tables).astype({"truth": float})


def print_parameter_summary(trials: pd.DataFrame) -> None:
    trials = trials.assign(
        coverage=(trials.lower <= trials.truth) & (trials.truth <= trials.upper),
        bias=trials.estimate / trials.truth - 1,
        mse=(trials.estimate / trials.truth - 1) ** 2,
        raw_mse=(trials.raw / trials.truth - 1) ** 2,
    )
    for keys in ["model", "parameter"], ["model", "parameter", "width"]:
        means = trials.groupby(keys)[["coverage", "bias", "mse", "raw_mse"]].mean()
        print(
            means.assign(rmse=means.pop("mse") ** 0.5, raw_rmse=means.pop("raw_mse") ** 0.5).round(
                3
            )
        )


def run_comparison_trial(seed: int) -> pd.DataFrame:
    """Scan 16 lesions three times: twice as they are, and once with 20% more net activity."""
    rng = np.random.default_rng(seed)
    centres = 4 * (12 + 24 * np.argwhere(np.ones((4, 4))) + rng.uniform(-1, 1, (16, 2)))
    distances = np.linalg.norm(np.indices((384, 384)).T[..., None, :] - centres, axis=-1).min(-1)
    fraction = (distances < 4 * 1.5 * FWHM_PX).reshape(96, 4, 96, 4).mean((1, 3))
    labels = ndimage.label(fraction >= 0.5)[0]
    net_level = 2000 * 16 / fraction.sum()
    measurements = []
    for factor in 1, 1, 1.2:
        truth = net_level * (1 / 3 + factor * fraction)
        measurements.append(
            measure_scan(rng.poisson(ndimage.gaussian_filter(truth, kinetics.SIGMA_PX)), labels)
        )
    return pd.concat(
        distmcmc.compare_regions(measurements[0], second).table.assign(change=change)
        for change, second in zip((0, 0.2), measurements[1:], strict=True)
    )


def print_comparison_summary(trials: pd.DataFrame) -> None:
    excludes_zero = (trials.difference_lower > 0) | (trials.difference_upper < 0)
    print("Intervals that exclude 0:", excludes_zero.groupby(trials.change).agg(["mean", "size"]))


if __name__ == "__main__":
    studies = {
        "parameters": (run_parameter_trial, print_parameter_summary, 24),
        "compare": (run_comparison_trial, print_comparison_summary, 12),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=studies)
    parser.add_argument("--repeats", type=int)
    options = parser.parse_args()
    run_trial, print_summary, default_repeat_count = studies[options.study]
    with ProcessPoolExecutor() as pool:
        seeds = range(options.repeats or default_repeat_count)
        print_summary(pd.concat(pool.map(run_trial, seeds), ignore_index=True))
