"""Coverage, width and error of regional intervals, for outlines of every kind.

    python -m benchmarks.coverage [--scenes 260] [--generator ellipses] [--csv FILE]

Each scene is sampled with and without its outlines as `boundaries`, and with an exact PSF and with
one whose true width is drawn from the default `fwhm_sd`. Every 19th scene is a volume. Widths and
errors are relative to a region's true sum, or to its background's if that is larger.
"""

import argparse
import warnings
from concurrent.futures import ProcessPoolExecutor
from itertools import product

import numpy as np
import pandas as pd

import distmcmc
from distmcmc.config.data import DEFAULT_FWHM_SD
from distmcmc.model.psf import FWHM_PER_SIGMA
from distmcmc.regions.summaries import summarise_values
from tests.support.outlines import create_ellipse_scene, create_irregular_scene

GENERATORS = {"irregular": create_irregular_scene, "ellipses": create_ellipse_scene}
# The intervals need independent draws, not converged pixels.
RUN_OPTIONS = {"chains": 1, "warmup": 150, "draws": 200, "keep": 200, "threads": 1}
CONDITIONS = ["fwhm_sd", "has_boundaries"]


def run_trial(generator: str, seed: int, fwhm_sd: float, has_boundaries: bool) -> pd.DataFrame:
    """Sample one scene, and compare each region's calibrated and plain interval with the truth."""
    warnings.simplefilter("ignore", distmcmc.errors.ResultWarning)
    axis_count = 3 if seed % 19 == 0 else 2
    scene = GENERATORS[generator](seed, axis_count)
    rng = np.random.default_rng(seed)
    counts = scene.draw_counts(rng, 1 + fwhm_sd * rng.standard_normal())
    result = distmcmc.sample(
        counts,
        axes="zyx"[-axis_count:],
        fwhm=f"{scene.sigma_px * FWHM_PER_SIGMA}px",
        fwhm_sd=fwhm_sd,
        boundaries=scene.labels if has_boundaries else None,
        progress=False,
        **RUN_OPTIONS,
    )
    measurement = distmcmc.measure_regions(result, scene.labels, progress=False)
    true_sums = np.bincount(scene.labels.ravel(), scene.truth.ravel())[1:]
    scales = np.maximum(true_sums, np.bincount(scene.labels.ravel(), scene.background.ravel())[1:])
    columns = {}
    for prefix, draws in ("", measurement.sums), ("plain_", measurement.posterior_totals.sum):
        summary = summarise_values(draws)
        columns[f"{prefix}coverage"] = (summary.lower <= true_sums) & (true_sums <= summary.upper)
        columns[f"{prefix}width"] = (summary.upper - summary.lower) / scales
        columns[f"{prefix}error"] = (summary["mean"] - true_sums) / scales
    return pd.DataFrame({name: column.values for name, column in columns.items()}).assign(
        kind=scene.kinds,
        seed=seed,
        axis_count=axis_count,
        peak=scene.peak,
        sigma_px=scene.sigma_px,
        fwhm_sd=fwhm_sd,
        has_boundaries=has_boundaries,
        map_error=np.sqrt(np.mean((result["maps/mean"].values - scene.truth) ** 2)) / scene.peak,
    )


def summarise_trials(trials: pd.DataFrame) -> pd.Series:
    means = trials[["coverage", "plain_coverage", "width", "plain_width", "map_error"]].mean()
    rmse = (trials[["error", "plain_error"]] ** 2).mean() ** 0.5
    return pd.concat([means, rmse.set_axis(["rmse", "plain_rmse"])])


def print_summary(trials: pd.DataFrame) -> None:
    print(trials.groupby(CONDITIONS).apply(summarise_trials).round(4).to_string())
    trials = trials.assign(
        peak=pd.cut(trials.peak, [3, 15, 150, 1000]),
        sigma_px=pd.cut(trials.sigma_px, [0.7, 1.1, 2, 3]),
    )
    for column in "kind", "axis_count", "peak", "sigma_px":
        print(trials.pivot_table("coverage", column, CONDITIONS, observed=True).round(3))
    print("Bias", trials.pivot_table("error", "kind", CONDITIONS).round(3), sep="\n")
    print("Fewest intervals of one kind:", trials.groupby(["kind", *CONDITIONS]).size().min())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenes", type=int, default=260)
    parser.add_argument("--generator", choices=GENERATORS, default="irregular")
    parser.add_argument("--csv")
    options = parser.parse_args()
    cases = product([options.generator], range(options.scenes), (0, DEFAULT_FWHM_SD), (False, True))
    tables = []
    with ProcessPoolExecutor() as pool:
        for table in pool.map(run_trial, *zip(*cases, strict=True)):
            if options.csv:
                table.to_csv(
                    options.csv, mode="a" if tables else "w", header=not tables, index=False
                )
            tables.append(table)
    print_summary(pd.concat(tables))


if __name__ == "__main__":
    main()
