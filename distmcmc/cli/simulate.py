"""Write a simulated scan, its ground truth and its region labels."""

import argparse
import shlex
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

from distmcmc.cli.arguments import parse_number_argument

if TYPE_CHECKING:
    import xarray as xr


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    parser.add_argument(
        "name",
        metavar="NAME",
        help="The phantom: sharp or smooth (from the paper), mouse, spheres, organs or renogram.",
    )
    parser.add_argument(
        "-o",
        "--output",
        metavar="FILE",
        required=True,
        help="Output path of the counts, with the suffix .tif, .zarr or .npy.",
    )
    parser.add_argument("--overwrite", action="store_true", help="Replace existing files.")
    parser.add_argument(
        "--seed", type=int, metavar="N", default=0, help="Random seed. (default: %(default)s)"
    )
    group = parser.add_argument_group("scan (each phantom has its own defaults)")
    group.add_argument("--shape", help="Pixels along y,x or z,y,x, such as 29,58.")
    group.add_argument(
        "--peak",
        type=parse_number_argument,
        metavar="COUNTS",
        help="Counts per pixel in the region of highest activity.",
    )
    group.add_argument(
        "--sigma",
        type=parse_number_argument,
        metavar="PIXELS",
        help="Standard deviation of the Gaussian PSF.",
    )


def run_command(arguments: argparse.Namespace) -> None:
    """Write the simulation, and print its paths and the command that samples it."""
    from distmcmc.simulation import save, simulate

    scene = simulate(
        arguments.name,
        shape=arguments.shape,
        peak=arguments.peak,
        sigma=arguments.sigma,
        seed=arguments.seed,
    )
    paths = save(scene, arguments.output, overwrite=arguments.overwrite)
    sizes = ", ".join(f"{dim} {size}" for dim, size in scene.sizes.items())
    regions = "; ".join(f"{label} {name}" for label, name in enumerate(scene.regions.names, 1))
    print(f"Counts   {paths['counts']}: {sizes}; {int(scene.counts.sum()):,} counts")
    print(f"Truth    {paths['truth']}")
    print(f"Regions  {paths['regions']}: {regions}")
    print(f"Next     {shlex.join(_build_run_command(scene, paths['counts']))}")


def _build_run_command(scene: xr.Dataset, counts_path: Path) -> list[str]:
    """Return a `run` command, with options for the metadata that the file format cannot store."""
    command = ["distmcmc", "run", str(counts_path), "--fwhm", scene.fwhm, "-o", "result.zarr"]
    suffix = counts_path.suffix.lower()
    if suffix == ".npy" and scene.counts.ndim == 3:
        command += ["--axes", "tyx" if "time" in scene.dims else "zyx"]
    if "time" in scene.dims and suffix != ".zarr":
        durations = [
            f"{duration_s:.6f}".rstrip("0").rstrip(".")
            for duration_s in scene.frame_duration.values
        ]
        run_lengths = [f"{len(list(frames))}x{duration}" for duration, frames in groupby(durations)]
        command += ["--frame-duration", ",".join(run_lengths)]
    return command
