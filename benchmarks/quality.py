"""The error of the default model, compared with standard methods tuned against the ground truth.

python -m benchmarks.quality scenes [DIRECTORY]    # The held-out scenes, or a directory of .npz.
python -m benchmarks.quality held-out SCAN FWHM
python -m benchmarks.quality air
python -m benchmarks.quality flat
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from scipy import ndimage
from scipy.special import kl_div

import distmcmc
from benchmarks.restorers import RESTORERS, restore_by_gaussian_filter
from distmcmc.model.psf import FWHM_PER_SIGMA
from distmcmc.simulation import simulate
from tests.support.scenes import Scene, create_held_out_scenes, load_scenes, simulate_scene

FLAT_SHAPE = (96, 96)
PSF_SIGMA_PX = 1.3


def sample_scene(scene: Scene) -> xr.DataTree:
    axes = "zyx"[-scene.counts.ndim :]
    fwhm = f"{scene.sigma * FWHM_PER_SIGMA}px"
    return distmcmc.sample(scene.counts, axes=axes, fwhm=fwhm, progress=False)


def compute_rmse(image: ArrayLike, truth: np.ndarray) -> float:
    return float(np.sqrt(np.mean((np.asarray(image) - truth) ** 2)))


def compute_pixel_coverage(result: xr.DataTree, truth: np.ndarray) -> float:
    """Return the coverage of the 95% intervals, over the pixels above 20% of the true maximum."""
    is_covered = (result["maps/lower"].values < truth) & (truth < result["maps/upper"].values)
    return float(is_covered[truth > truth.max() / 5].mean())


def format_run_length(result: xr.DataTree) -> str:
    sweeps = f"{result.attrs['warmup']} + {result['posterior'].sizes['draw']} sweeps"
    convergence_suffix = "" if result.attrs["converged"] else ", NOT CONVERGED"
    return f"{sweeps}, {result.attrs['seconds']:.0f} s{convergence_suffix}"


def compare_restorers(directory: str | None = None) -> None:
    """Print each method's RMSE relative to Richardson-Lucy's. TV and RDP are run only in 2D."""
    ratios_2d = []
    header = f"{'RMSE relative to RL':<26}{'RL RMSE':>8}"
    print(header, *RESTORERS, "distmcmc", "grain", "coverage", sep="\t")
    for scene in load_scenes(Path(directory)) if directory else create_held_out_scenes():
        result = sample_scene(scene)
        is_2d = scene.truth.ndim == 2
        errors = dict.fromkeys(RESTORERS, np.nan)
        for name in RESTORERS if is_2d else ("Gaussian", "RL"):
            estimates = RESTORERS[name](scene.counts, scene.psf)
            errors[name] = min(compute_rmse(estimate, scene.truth) for estimate in estimates)
        errors["distmcmc"] = compute_rmse(result["maps/mean"], scene.truth)
        ratios = np.array(list(errors.values())) / errors["RL"]
        if is_2d:
            ratios_2d.append(ratios)
        smoothing_sigma_px = max(result.attrs["grain_px"], default=0)
        coverage = compute_pixel_coverage(result, scene.truth)
        cells = [f"{value:.2f}" for value in (*ratios, smoothing_sigma_px, coverage)]
        label = f"{scene.name:<26}{errors['RL']:8.3g}"
        print(label, *cells, format_run_length(result), sep="\t", flush=True)
    means = np.exp(np.log(ratios_2d).mean(0))
    print(f"{'Geometric mean in 2D':<34}", *(f"{mean:.3f}" for mean in means), sep="\t")


def measure_held_out_deviance(path: str, fwhm: str) -> None:
    """Split a real scan into halves by binomial thinning, fit one, and predict the other."""
    scan = distmcmc.read(path)
    training_counts = np.random.default_rng(0).binomial(scan.values.astype(int), 0.5)
    test_counts = scan.values - training_counts
    result = distmcmc.sample(scan.copy(data=training_counts), fwhm=fwhm)
    exposure = result["constant_data/exposure"].values

    def compute_deviance(expected_counts: np.ndarray) -> float:
        return float(2 * kl_div(test_counts, expected_counts + 1e-9)[exposure > 0].mean())

    # Normalised convolution restricts the filter to the detector's field of view, like the model.
    filter_deviance = min(
        compute_deviance(exposure * filtered_counts / filtered_exposure.clip(1e-9))
        for filtered_counts, filtered_exposure in zip(
            restore_by_gaussian_filter(training_counts),
            restore_by_gaussian_filter(exposure),
            strict=True,
        )
    )
    deviance = compute_deviance(result["maps/expected_counts"].values)
    print(
        f"Deviance per pixel: {deviance:.4f}, best Gaussian filter {filter_deviance:.4f}; "
        f"{format_run_length(result)}"
    )


def measure_padding_effect() -> None:
    """Compare the error with and without zero activity padded to four times the area."""
    interior = np.s_[36:-36, 36:-36]
    for name, peak in ("organs", 10), ("organs", 100), ("mouse", 300):
        truth = simulate(name, shape=(72, 72), peak=peak).truth.values
        padded_scene = simulate_scene(
            name, np.pad(truth, 36), PSF_SIGMA_PX, np.random.default_rng(0)
        )
        cropped_scene = padded_scene._replace(counts=padded_scene.counts[interior])
        body_mask = truth > 0
        cropped_mean = sample_scene(cropped_scene)["maps/mean"].values
        padded_mean = sample_scene(padded_scene)["maps/mean"].values[interior]
        padded_rmse = compute_rmse(padded_mean[body_mask], truth[body_mask])
        ratio = padded_rmse / compute_rmse(cropped_mean[body_mask], truth[body_mask])
        print(f"{name}, peak {peak}: the error in the body changes by {ratio - 1:+.1%}")


def measure_flat_fields() -> None:
    """Sample uniform images, and uniform images with one faint source."""
    rng = np.random.default_rng(0)
    for level in 0.05, 2, 100, 10_000:
        truth = np.full(FLAT_SHAPE, float(level))
        result = sample_scene(simulate_scene("", truth, PSF_SIGMA_PX, rng))
        max_error = np.abs(result["maps/mean"].values - level).max() / level**0.5
        print(
            f"{level}: maximum error {max_error:.2f} Poisson sd, coverage "
            f"{compute_pixel_coverage(result, truth):.1%}; {format_run_length(result)}"
        )
    for level in 2, 100:
        measure_source_recovery(level, rng)


def measure_source_recovery(level: float, rng: np.random.Generator) -> None:
    """Print the recovered fraction of a source whose matched-filter z-score is 5."""
    distance = np.hypot(*(np.indices(FLAT_SHAPE) - FLAT_SHAPE[0] // 2))
    profile = np.exp(-0.5 * (distance / PSF_SIGMA_PX) ** 2)
    aperture = distance < 4 * PSF_SIGMA_PX
    matched_filter = ndimage.gaussian_filter(profile, PSF_SIGMA_PX)
    filter_energy = (matched_filter**2).sum()
    amplitude = 5 * (level / filter_energy) ** 0.5
    z_score = 0.0
    while abs(z_score - 5) > 0.1:  # Select a noise realisation with the nominal z-score.
        scene = simulate_scene("", level + amplitude * profile, PSF_SIGMA_PX, rng)
        z_score = ((scene.counts - level) * matched_filter).sum() / (level * filter_energy) ** 0.5
    result = sample_scene(scene)
    excess = (result["images/activity"].values - level)[..., aperture].sum(-1)
    recovery = np.quantile(excess / (amplitude * profile[aperture].sum()), [0.025, 0.5, 0.975])
    print(f"Source on {level}: recovered fraction {recovery.round(2)}; {format_run_length(result)}")


if __name__ == "__main__":
    studies = {
        "scenes": compare_restorers,
        "held-out": measure_held_out_deviance,
        "air": measure_padding_effect,
        "flat": measure_flat_fields,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=studies)
    parser.add_argument("arguments", nargs="*")
    warnings.simplefilter("ignore", distmcmc.errors.ResultWarning)
    options = parser.parse_args()
    studies[options.study](*options.arguments)
