"""Results for docs/paper.md: `python -m benchmarks.paper [SECTION...] [--pictures DIRECTORY]`."""

import argparse
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from distmcmc import paper
from distmcmc.paper import PRIORS
from distmcmc.simulation import simulate

PHANTOMS = {"I": "sharp", "II": "smooth"}
TAUS = np.geomspace(10, 10**4, 10).tolist()
PSF_SIGMAS_PX = 0.7, 1.0, 1.5
SEEDS = range(20)


@cache
def sample_phantom(
    name: str, model: str, sigma: float | None = None, **options: Any
) -> xr.DataTree:
    return paper.fit(simulate(name, sigma=sigma), model, threads=1, **options)


@cache
def sweep_tau(name: str) -> xr.Dataset:
    return paper.sweep_tau(simulate(name), TAUS, draws=1000, threads=1)


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    for row in header, ["---"] * len(header), *rows:
        print("|", " | ".join(map(format_cell, row)), "|")
    print(flush=True)


def format_cell(value: Any) -> str:
    if isinstance(value, xr.DataArray):
        value = value.item()
    if isinstance(value, bool):
        return "yes" if value else "NO"
    if isinstance(value, float):
        return f"{value:.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return str(value)


def compute_rmse(result: xr.DataTree, name: str) -> float:
    return float(paper.region_errors(result.maps["mean"], simulate(name)).sel(region="all")) ** 0.5


def format_hyperparameters(result: xr.DataTree) -> str:
    traces = [result["posterior"][name] for name in result.attrs["diagnostics"] if name != "total"]
    return "; ".join(
        f"{trace.name} {format_cell(trace.mean())} ± {float(trace.std()):.2g}" for trace in traces
    )


def format_coverage(result: xr.DataTree, name: str) -> str:
    scene = simulate(name)
    is_covered = (result.maps["lower"] <= scene.truth) & (scene.truth <= result.maps["upper"])
    return f"{float(is_covered.where(scene.regions.isin([1, 2, 3, 4])).mean()):.0%}"


def report_fits() -> None:
    """Fit each model at default settings, with the coverage of 95% intervals in hot regions."""
    rows = []
    for title, name in PHANTOMS.items():
        for model in *PRIORS.values(), "default":
            result = sample_phantom(name, model)
            statistics = (
                format_hyperparameters(result),
                compute_rmse(result, name),
                format_coverage(result, name),
            )
            quality_flags = result.attrs["converged"], result.attrs["fit"]["passed"]
            rows.append([title, model, *statistics, result.posterior.sizes["draw"], *quality_flags])
    print_table(
        ["Phantom", "Model", "Mean ± sd", "RMSE", "Coverage", "Draws", "Converged", "Fit passed"],
        rows,
    )


def report_psf_sensitivity() -> None:
    """Measure the sensitivity of τ and of the error to the assumed PSF."""
    rows = []
    for title, name in PHANTOMS.items():
        for sigma in PSF_SIGMAS_PX:
            results = [sample_phantom(name, model, sigma) for model in PRIORS.values()]
            taus = results[0]["posterior/tau_g"].mean(), results[1]["posterior/tau_l"].mean()
            errors = ", ".join(
                format_cell(compute_rmse(result, name))
                + ("" if result.attrs["converged"] else " (not converged)")
                for result in results
            )
            rows.append([title, sigma, *taus, errors])
    print_table(
        ["Phantom", "Sigma", "τ, Gaussian", "τ, Laplace", f"RMSE: {', '.join(PRIORS)}"], rows
    )


def report_intervals() -> None:
    """Reproduce table A2, and its mean interval widths under other PSFs."""

    def compute_table_a2(sigma: float | None) -> xr.Dataset:
        results = {
            prior: sample_phantom("sharp", PRIORS[prior], sigma) for prior in ("mixture", "Laplace")
        }
        return paper.interval_table(results, simulate("sharp").truth)

    dataset = compute_table_a2(None)
    rows = [
        [f"{name.capitalize()}, {prior}", *dataset[name].sel(result=prior)]
        for name in ("mean", "width")
        for prior in dataset.result.values
    ]
    print_table(["Column", *dataset.column.values], rows)
    widths = [[sigma, *compute_table_a2(sigma).width.mean("column")] for sigma in PSF_SIGMAS_PX]
    print_table(["Sigma", *dataset.result.values], widths)


def report_ranking() -> None:
    """Rank the three priors by RMSE on phantom I, over noise realisations."""
    dataset = paper.repeat_noise("sharp", SEEDS, threads=1)
    errors = dataset.mse.sel(region="all") ** 0.5
    rows = [
        [
            prior,
            rmse.mean(),
            rmse.std(ddof=1),
            rmse.min(),
            rmse.max(),
            dataset.converged.sel(prior=prior).sum(),
        ]
        for prior, rmse in zip(PRIORS, errors.transpose("prior", "seed"), strict=True)
    ]
    print_table(["Prior", "Mean RMSE", "sd", "Minimum", "Maximum", "Runs converged"], rows)
    ordered_count = int((errors.diff("prior") < 0).all("prior").sum())
    print(f"Mixture < Laplace < Gaussian in {ordered_count} of {len(SEEDS)} realisations.\n")


def report_tau_sweeps() -> None:
    """Reproduce figures 6 and 7: each region's minimum mean squared error, and its τ."""
    columns = {}
    for title, name in PHANTOMS.items():
        sweep = sweep_tau(name)
        for prior in sweep.prior.values:
            curves = sweep.sel(prior=prior)
            minima = zip(curves.mse.min("tau"), curves.mse.idxmin("tau"), strict=True)
            columns[f"{title}, {prior}"] = [
                f"{format_cell(mse)} at {format_cell(tau)}" for mse, tau in minima
            ]
            unconverged_taus = [format_cell(tau) for tau in curves.tau[~curves.converged]]
            print(f"Not converged, {title}, {prior}: τ of {', '.join(unconverged_taus) or 'none'}")
    print_table(["Region", *columns], zip(sweep.region.values, *columns.values(), strict=True))


def report_clusters() -> None:
    """Reproduce figure 11: the fraction of the mouse's pixels that θ and k-means label 1."""
    scene = simulate("mouse")
    result = sample_phantom("mouse", "paper")
    labels = result["maps/theta"] > 0.5, paper.kmeans_labels(result.maps["mean"])
    masks = {"Air": scene.regions == 0, "Body": scene.regions == 1, "Organs": scene.regions > 1}
    rows = [
        [name, *(f"{float(image.where(mask).mean()):.0%}" for image in labels)]
        for name, mask in masks.items()
    ]
    print(format_hyperparameters(result), result.attrs["verdict"], sep="\n")
    print_table(["Pixels", "θ over 0.5", "k-means"], rows)


def report_modes() -> None:
    """Fit the mixture to brighter copies of phantom II, where its posterior is bimodal."""
    rows = []
    for peak in 1000, 1500, 3000:
        result = paper.fit(simulate("smooth", peak=peak), PRIORS["mixture"], draws=2000, threads=1)
        chain_means = ", ".join(f"{rho:.2f}" for rho in result.posterior["rho"].mean("draw").values)
        r_hat = result.attrs["diagnostics"]["rho"]["r_hat"]
        rows.append([peak, chain_means, r_hat, result.attrs["converged"]])
    print_table(["Peak", "Mean ρ of each chain", "R-hat of ρ", "Converged"], rows)


def report_samplers() -> None:
    """Compare the Metropolis and block samplers, with the Laplace prior on phantom II."""
    rows = []
    for sampler in "block", "metropolis":
        result = sample_phantom("smooth", "paper-laplace", sampler=sampler, warmup=1000, draws=5000)
        ess = float(result["maps/ess"].median())
        rows.append(
            [
                sampler,
                format_hyperparameters(result),
                compute_rmse(result, "smooth"),
                ess,
                result.attrs["converged"],
            ]
        )
    print_table(["Sampler", "Mean ± sd", "RMSE", "ESS, median pixel", "Converged"], rows)


def save_plots(directory: Path) -> None:
    sharp_results = {prior: sample_phantom("sharp", model) for prior, model in PRIORS.items()}
    figures = {
        "phantoms": paper.plot_scenes({title: simulate(name) for title, name in PHANTOMS.items()}),
        "profiles": paper.plot_profiles(sharp_results, simulate("sharp").truth),
        "sweep": paper.plot_sweep(sweep_tau("sharp")),
        "labels": paper.plot_labels(sample_phantom("mouse", "paper"), simulate("mouse")),
    }
    directory.mkdir(parents=True, exist_ok=True)
    for name, figure in figures.items():
        figure.savefig(directory / f"paper-{name}.png")


def main() -> None:
    sections = {
        "fits": report_fits,
        "blurs": report_psf_sensitivity,
        "intervals": report_intervals,
        "ranking": report_ranking,
        "sweeps": report_tau_sweeps,
        "clusters": report_clusters,
        "modes": report_modes,
        "samplers": report_samplers,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(sections)} (default: all)")
    parser.add_argument("--pictures", type=Path, metavar="DIRECTORY", help="also save the plots")
    arguments = parser.parse_args()
    if unknown_sections := set(arguments.sections) - set(sections):
        parser.error(f"unknown section: {', '.join(sorted(unknown_sections))}")
    for name in arguments.sections or sections:
        print(f"## {sections[name].__doc__}\n")
        sections[name]()
    if arguments.pictures:
        save_plots(arguments.pictures)


if __name__ == "__main__":
    main()
