"""Coverage of spheres in tomographic reconstructions, with `--noise approximate`.

    python -m benchmarks.reconstructions [--repeats 9] [--first-seed 100]

Each volume is a cylinder with one cold and five hot spheres. It is blurred, projected slice by
slice, and reconstructed without a model of the blur. The run is given the FWHM of that blur, the
projector and the post-filter together.
"""

import argparse
import warnings
from concurrent.futures import ProcessPoolExecutor
from itertools import product

import numpy as np
import pandas as pd
from scipy import ndimage

import distmcmc
from distmcmc.model.psf import FWHM_PER_SIGMA
from distmcmc.simulation.tomography import parallel_beam

SHAPE = (20, 56, 56)
ANGLE_COUNT = 64
SUBSETS_AND_ITERATIONS = {"MLEM": (1, 40), "OSEM": (8, 3)}
FILTER_SIGMAS_PX = (0, 1)
RUN_OPTIONS = {"chains": 1, "warmup": 150, "draws": 200, "keep": 200, "threads": 1}


def create_phantom(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return the activity, with sub-voxel edges and a background of 1, and the spheres' labels."""
    z, y, x = np.ogrid[tuple(slice(0.5 - n / 2 - 1 / 3, n / 2 - 0.01, 1 / 3) for n in SHAPE)]

    def average_subvoxels(image: np.ndarray) -> np.ndarray:
        return image.reshape(SHAPE[0], 3, SHAPE[1], 3, SHAPE[2], 3).mean((1, 3, 5))

    truth = average_subvoxels(np.hypot(y, x) + 0 * z < 25)
    labels = np.zeros(SHAPE, int)
    for index, radius in enumerate(rng.uniform(0.9, 1.1) * np.array([2, 2.5, 3, 3.7, 4.5, 4.5])):
        angle = index * np.pi / 3
        centre = 14 * np.array([0, np.sin(angle), np.cos(angle)]) + rng.uniform(-0.5, 0.5, 3)
        squared_distance = (z - centre[0]) ** 2 + (y - centre[1]) ** 2 + (x - centre[2]) ** 2
        fraction = average_subvoxels(squared_distance < radius**2)
        truth += fraction * (-0.8 if index == 5 else rng.uniform(2, 7))
        labels[fraction >= 0.5] = index + 1
    return truth, labels


def reconstruct_volume(
    blurred: np.ndarray, method: str, counts_per_voxel: float, rng: np.random.Generator
) -> np.ndarray:
    matrix = parallel_beam(SHAPE[1], ANGLE_COUNT) * (counts_per_voxel / ANGLE_COUNT)
    counts = rng.poisson(matrix @ blurred.reshape(SHAPE[0], -1).T)
    subset_count, iteration_count = SUBSETS_AND_ITERATIONS[method]
    rows_by_angle = np.arange(matrix.shape[0]).reshape(ANGLE_COUNT, -1)
    subsets = [rows_by_angle[start::subset_count].ravel() for start in range(subset_count)]
    image = np.ones((matrix.shape[1], SHAPE[0]))
    for rows in subsets * iteration_count:
        subset = matrix[rows]
        image *= subset.T @ (counts[rows] / (subset @ image + 1e-12)) / subset.sum(0)[:, None]
    return image.T.reshape(SHAPE)


def run_trial(method: str, filter_sigma_px: float, seed: int) -> pd.DataFrame:
    warnings.simplefilter("ignore", distmcmc.errors.ResultWarning)
    rng = np.random.default_rng(seed)
    truth, labels = create_phantom(rng)
    sigma_px = rng.uniform(0.8, 1.3)
    counts_per_voxel = (10, 40, 160)[seed % 3]
    volume = reconstruct_volume(
        ndimage.gaussian_filter(truth, sigma_px), method, counts_per_voxel, rng
    )
    result = distmcmc.sample(
        ndimage.gaussian_filter(volume, filter_sigma_px),
        axes="zyx",
        fwhm=f"{FWHM_PER_SIGMA * np.hypot(sigma_px, filter_sigma_px)}px",
        noise="approximate",
        progress=False,
        **RUN_OPTIONS,
    )
    table = distmcmc.measure_regions(result, labels, progress=False).table
    true_sums = np.bincount(labels.ravel(), truth.ravel())[1:]
    scales = np.maximum(true_sums, table.pixels)
    return table[["region", "fit_passed"]].assign(
        method=method,
        filter_sigma_px=filter_sigma_px,
        counts_per_voxel=counts_per_voxel,
        coverage=(table.sum_lower <= true_sums) & (true_sums <= table.sum_upper),
        bias=(table["sum"] - true_sums) / scales,
        width=(table.sum_upper - table.sum_lower) / scales,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=9)
    parser.add_argument("--first-seed", type=int, default=100)
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.repeats)
    cases = product(SUBSETS_AND_ITERATIONS, FILTER_SIGMAS_PX, seeds)
    with ProcessPoolExecutor() as pool:
        trials = pd.concat(pool.map(run_trial, *zip(*cases, strict=True)))
    for keys in ["method", "filter_sigma_px"], "counts_per_voxel", "region":
        print(trials.groupby(keys)[["coverage", "bias", "width", "fit_passed"]].mean().round(3))


if __name__ == "__main__":
    main()
