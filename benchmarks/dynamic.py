"""The effect of the temporal prior on a simulated renogram, at default settings.

`python -m benchmarks.dynamic error` runs the full study with temporal edges, and briefly without.
`python -m benchmarks.dynamic coverage` repeats a small study over noise realisations.
"""

import argparse
import time
import warnings

import pandas as pd
import xarray as xr

import distmcmc
from distmcmc.regions import region_sums, split_function, summarise, window_integral
from distmcmc.regions.curves import subtract_backgrounds
from distmcmc.simulation import simulate

HEART_LABEL = 4
KIDNEYS = ["left", "right"]
UPTAKE_WINDOW_S = (60, 180)
QUANTITIES = {
    "curves": lambda curves: curves.sel(region=KIDNEYS),
    "integrals": lambda curves: window_integral(curves.sel(region=KIDNEYS), UPTAKE_WINDOW_S),
    "split": lambda curves: split_function(curves, *KIDNEYS, UPTAKE_WINDOW_S),
}


def compute_bolus_peak(activity: xr.DataArray, labels: xr.DataArray) -> float:
    return float(activity.where(labels == HEART_LABEL).sum(["y", "x"]).max())


def measure_error() -> None:
    scene = simulate("renogram")
    for options in {}, {"time_link": "off", "chains": 2, "warmup": 300, "draws": 200}:
        start_time = time.perf_counter()
        result = distmcmc.sample(scene.counts, fwhm=scene.fwhm, **options)
        elapsed_s = time.perf_counter() - start_time
        mean = result["maps/mean"].compute()
        squared_error = (mean - scene.truth) ** 2
        late_squared_error = squared_error.sel(time=slice(60, None))
        true_peak = compute_bolus_peak(scene.truth, scene.regions)
        print(distmcmc.summary(result))
        print(
            f"{elapsed_s:.0f} s; RMSE {squared_error.mean() ** 0.5:.5f} counts/s, "
            f"and after the first minute {late_squared_error.mean() ** 0.5:.5f}; "
            f"bolus peak {compute_bolus_peak(mean, scene.regions) / true_peak:.3f} of the truth\n"
        )


def measure_coverage(repeat_count: int = 12) -> None:
    """Print the coverage and the bias of the kidneys' curves, their integrals and the split."""
    trials = []
    options = {"chains": 1, "warmup": 200, "draws": 300, "keep": 300, "progress": False}
    for seed in range(repeat_count):
        scene = simulate("renogram", shape=(24, 48, 48), peak=40, sigma=1.0, seed=seed)
        result = distmcmc.sample(scene.counts, fwhm=scene.fwhm, **options)
        measurement = distmcmc.measure_regions(result, scene.regions, background="background")
        true_sums = region_sums(scene.truth, measurement.regions).compute()
        true_curves = subtract_backgrounds(
            true_sums, measurement.inputs.pixels, measurement.questions.backgrounds
        )
        for name, function in QUANTITIES.items():
            summary = summarise(function(measurement.curves))
            truth = function(true_curves)
            coverage = ((summary.lower <= truth) & (truth <= summary.upper)).mean()
            trials.append((name, float(coverage), float(summary["mean"].sum() / truth.sum() - 1)))
    print(pd.DataFrame(trials, columns=["quantity", "coverage", "bias"]).groupby("quantity").mean())


if __name__ == "__main__":
    studies = {"error": measure_error, "coverage": measure_coverage}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=studies)
    warnings.simplefilter("ignore", distmcmc.ConvergenceWarning)
    studies[parser.parse_args().study]()
