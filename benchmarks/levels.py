"""The flux of point sources in the mean map and in `regions`, and the total, in sparse scans.

    python -m benchmarks.levels [--repeats 5] [--chandra DIRECTORY]

The flux is summed over an aperture of radius 3 σ + 1 px. The runs have two chains of 300 draws.
"""

import argparse
import warnings
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import ndimage

import distmcmc
from distmcmc.model.psf import FWHM_PER_SIGMA
from tests.support.scenes import simulate_scene

RUN_OPTIONS = {"chains": 2, "warmup": 300, "draws": 300, "progress": False}


class Case(NamedTuple):
    shape: tuple[int, ...]
    flux: float
    background: float = 0
    sigma_px: float = 1.3


CASES = [
    *(Case((length, length), 30) for length in (32, 128, 256)),
    Case((96, 96), 30, sigma_px=2.5),
    Case((24, 24, 24), 30),
    *(Case((96, 96), 300, background) for background in (0.1, 2, 20)),
]


def run_trial(case: Case, seed: int) -> dict[str, object]:
    warnings.simplefilter("ignore", distmcmc.errors.ResultWarning)
    rng = np.random.default_rng([100, seed])
    distance = np.linalg.norm(np.indices(case.shape) - case.shape[0] // 2, axis=0)
    source_counts = simulate_scene("", case.flux * (distance == 0), case.sigma_px, rng).counts
    result = distmcmc.sample(
        source_counts + rng.poisson(case.background, case.shape),
        axes="zyx"[-len(case.shape) :],
        fwhm=f"{case.sigma_px * FWHM_PER_SIGMA}px",
        background=case.background,
        threads=1,
        **RUN_OPTIONS,
    )
    aperture = distance <= 3 * case.sigma_px + 1
    row = distmcmc.measure_regions(result, {"source": aperture}).table.iloc[0]
    total = result["posterior/total"].values
    lower, upper = np.quantile(total, [0.025, 0.975])
    emitted_count = source_counts.sum()
    return {
        "case": str(tuple(case)),
        "map / emitted": row.map_sum / emitted_count,
        "region / emitted": row["sum"] / emitted_count,
        "total / emitted": total.mean() / emitted_count,
        "region covers": row.sum_lower <= case.flux <= row.sum_upper,
        "total covers": lower <= case.flux <= upper,
    }


def measure_chandra_sources(directory: Path) -> None:
    """Compare the expected and the observed counts within 6 px of the eight brightest peaks."""
    result = distmcmc.sample(
        directory / "chandra_4683_counts.fits",
        psf=directory / "chandra_4683_psf.fits",
        **RUN_OPTIONS,
    )
    counts = result["observed_data/counts"].values
    smoothed = ndimage.gaussian_filter(counts, 1.5)
    peaks = np.argwhere(smoothed == ndimage.maximum_filter(smoothed, 13))
    apertures = {
        str(peak): np.linalg.norm(np.indices(counts.shape).T - peak, axis=-1).T <= 6
        for peak in peaks[np.argsort(-smoothed[*peaks.T])[:8]]
    }
    table = distmcmc.measure_regions(result, apertures).table
    expected_counts = result["maps/expected_counts"].values
    table["expected"] = [expected_counts[aperture].sum() for aperture in apertures.values()]
    columns = ["region", "raw_counts", "expected", "map_sum", "sum", "sum_lower", "sum_upper"]
    print(table[columns].round(1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--chandra", type=Path)
    options = parser.parse_args()
    if options.chandra:
        measure_chandra_sources(options.chandra)
        return
    with ProcessPoolExecutor() as pool:
        trials = pool.map(run_trial, *zip(*product(CASES, range(options.repeats)), strict=True))
        print(pd.DataFrame(trials).groupby("case", sort=False).mean().round(2).to_string())


if __name__ == "__main__":
    main()
