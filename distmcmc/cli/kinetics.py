"""Fit a kinetic model to the regions of a dynamic result, with credible intervals."""

import argparse
from pathlib import Path

from distmcmc.cli.arguments import STORE_HELP, parse_number_argument
from distmcmc.cli.regions import LABELS_HELP, add_region_arguments, get_query_keywords
from distmcmc.errors import InputError

_FIT_OPTIONS = (
    *("input_function", "input_region", "start", "end"),
    *("half_life", "input_decay", "image_decay"),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    add_argument = parser.add_argument
    add_argument("store", metavar="STORE", help=STORE_HELP)
    add_argument("labels", metavar="LABELS", help=LABELS_HELP)
    add_argument("--model", required=True, choices=["patlak", "logan", "one-tissue", "rutland"])
    add_input = parser.add_mutually_exclusive_group(required=True).add_argument
    add_input(
        "--input-function",
        metavar="FILE.csv",
        help="Blood curve with the columns time_s and activity, in the result's unit.",
    )
    add_input("--input-region", metavar="NAME", help="Region whose curve is the input function.")
    for bound in "start", "end":
        add_argument(
            f"--{bound}",
            type=parse_number_argument,
            metavar="SECONDS",
            help=f"The {bound} of the fit, from the injection. The default depends on the model.",
        )
    add_argument("--half-life", help="A duration or a nuclide. The default is the result's.")
    for subject in "input", "image":
        add_argument(
            f"--{subject}-decay",
            choices=["corrected", "uncorrected"],
            help=f"Whether the {subject} is corrected for decay.",
        )
    add_argument("--csv", metavar="FILE", help="Write one row per region and parameter as CSV.")
    add_argument(
        "--maps",
        metavar="FILE",
        help="Write the voxelwise Ki or V_T in an export format, and its bounds beside it.",
    )
    add_argument("--report", metavar="FILE.html", help="Write the report with the fit's plots.")
    add_argument("--overwrite", action="store_true", help="Replace existing files.")
    add_region_arguments(parser)


def _list_map_paths(path_text: str) -> dict[str, Path]:
    """Return the file of each map."""
    path = Path(path_text).expanduser()
    suffix = "".join(path.suffixes[-2:]) if path.suffix.lower() == ".gz" else path.suffix
    if suffix.lower() == ".dcm":
        raise InputError("--maps cannot be DICOM: use .nii.gz, .tif, .fits, .zarr or .nc.")
    stem = path.name.removesuffix(suffix)
    bounds = {bound: path.with_name(f"{stem}_{bound}{suffix}") for bound in ("lower", "upper")}
    return {"mean": path, **bounds}


def run_command(arguments: argparse.Namespace) -> None:
    """Call `fit_kinetics`, print the fit, and write the requested files."""
    from distmcmc import export, fit_kinetics, measure_regions, write_report
    from distmcmc.exports import choose_format
    from distmcmc.formats.input_protection import reject_run_input
    from distmcmc.kinetics.regional import require_map_model
    from distmcmc.regions import write_csv
    from distmcmc.regions.output import validate_output_file

    overwrite = arguments.overwrite
    map_paths = {}
    if arguments.maps is not None:
        require_map_model(arguments.model)
        choose_format(arguments.maps)
        map_paths = _list_map_paths(arguments.maps)
    output_paths = [*filter(None, [arguments.csv, arguments.report]), *map_paths.values()]
    measurement = measure_regions(
        arguments.store, arguments.labels, **get_query_keywords(arguments)
    )
    reserved_paths = [arguments.labels, arguments.input_function]
    for path in output_paths:
        if not (overwrite and path in map_paths.values() and path.is_dir()):  # `export` checks it.
            reserved_paths.append(validate_output_file(path, overwrite, reserved_paths))
        reject_run_input(Path(path).expanduser(), measurement.result)

    options = {name: getattr(arguments, name) for name in _FIT_OPTIONS}
    fit = fit_kinetics(measurement, arguments.model, **options)
    print(fit)
    if arguments.report:
        write_report(measurement.result, arguments.report, kinetics=fit, overwrite=overwrite)
    if arguments.csv:
        write_csv(fit.table, arguments.csv, overwrite=overwrite)
    if map_paths:
        maps = fit.compute_maps()
        for variable, path in map_paths.items():
            export(maps, path, variable=variable, overwrite=overwrite)
    for path in output_paths:
        print(f"Wrote {path}")
