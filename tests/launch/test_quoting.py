"""Execute each target's command in /bin/sh, with a stub program that records its arguments."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from fractions import Fraction

import numpy as np
import pytest
import yaml

import distmcmc
from distmcmc.cli import build_parser

SPECIAL_FILE_NAMES = [
    """a b's "c" $HOME ${HOME} $(HOME) $$ `touch x` %j #1 ; * \\ é""",
    "two\nlines\n#SBATCH --nodes=9",
    "-dash",
]


def run_shell(command):
    subprocess.run(["/bin/sh", "-c", command], check=True, stdin=subprocess.DEVNULL)


def expand_kubernetes_variables(text):
    return re.sub(r"\$\$|\$\(HOME\)", lambda match: "$" if match[0] == "$$" else "/home", text)


@pytest.fixture(params=["slurm", "ray", "kubernetes"])
def submit_and_parse(request, install_stub, working_directory, monkeypatch):
    """Return a function that executes a rendered job, and parses the arguments it passes on."""
    target = request.param
    get_stub_call = install_stub("distmcmc")
    monkeypatch.setattr(sys, "executable", str(working_directory / "bin/distmcmc"))
    target_options = {
        "slurm": {},
        "ray": {"address": "http://127.0.0.1:1"},
        "kubernetes": {"image": "image", "volume": f"claim:{working_directory}"},
    }[target]

    def execute_job(*paths, **keywords):
        text = distmcmc.submit(target, *paths, dry_run=True, **target_options, **keywords).text
        if target == "kubernetes":
            text = expand_kubernetes_variables(yaml.safe_load(text)["spec"]["entrypoint"])
        run_shell(json.loads(text)["entrypoint"] if target == "ray" else text)
        argv = get_stub_call()["arguments"]
        if target == "slurm":
            argv = argv[4:]  # After `-P -m distmcmc.launch.allocation RETRIES`.
        return vars(build_parser().parse_args(argv))

    return execute_job


@pytest.mark.parametrize("name", SPECIAL_FILE_NAMES)
def test_paths_are_not_expanded_by_the_shell(submit_and_parse, working_directory, name):
    for suffix in "npy", "mask.npy":
        shutil.copy("scan.npy", f"{name}.{suffix}")
    arguments = submit_and_parse(f"{name}.npy", f"{name}.zarr", mask=f"{name}.mask.npy", fwhm="2px")
    expected = [
        str(working_directory / f"{name}.{suffix}") for suffix in ("npy", "zarr", "mask.npy")
    ]
    assert [arguments["scan"], arguments["output"], arguments["mask"]] == expected
    assert not (working_directory / "x").exists()


def test_keywords_round_trip_through_the_command_line(submit_and_parse):
    unchanged_options = {"fwhm": "2px", "chains": 2, "seed": 7, "background": 0.1, "offset": -1e-05}
    unchanged_options |= {
        "overwrite": True,
        "whole_frame": True,
        "progress": False,
        "spacing": [1.5, 2.0],
    }
    other_options = {"tile": (8, 16), "select": {"detector": 1}, "tau_g": 0.5, "remote_files": True}
    arguments = submit_and_parse("scan.npy", "out.zarr", **unchanged_options, **other_options)
    assert {name: arguments[name] for name in unchanged_options} == unchanged_options
    assert (arguments["tile"], arguments["select"], arguments["tau_g"]) == (
        "8,16",
        "detector=1",
        "0.5",
    )
    assert arguments["job"]


def test_any_real_number_type_round_trips(submit_and_parse):
    numeric_options = {"chains": np.float64(2), "seed": np.int64(7), "background": Fraction(1, 4)}
    numeric_options |= {
        "offset": np.float32(0.1),
        "overwrite": np.True_,
        "spacing": np.array([2, 5]),
    }
    numeric_options |= {"checkpoint_interval": np.array(30), "disk_budget": np.int64(10**9)}
    arguments = submit_and_parse("scan.npy", "out.zarr", fwhm="2px", **numeric_options)
    assert (arguments["chains"], arguments["seed"], arguments["background"]) == (2, 7, 0.25)
    assert (arguments["offset"], arguments["overwrite"]) == (float(np.float32(0.1)), True)
    assert (arguments["spacing"], arguments["checkpoint_interval"]) == ([2, 5], "30")
    assert arguments["disk_budget"] == "1000000000"


def test_an_integer_pair_is_not_rejected_as_a_decimal_comma(submit_and_parse):
    options = {"spacing": (2, 5), "frame_duration": [2, 5], "remote_files": True}
    arguments = submit_and_parse("scan.npy", "out.zarr", fwhm="2px", **options)
    assert (arguments["spacing"], arguments["frame_duration"]) == ([2, 5], "2, 5")


def test_a_fits_extension_is_preserved_in_an_absolute_path(submit_and_parse, working_directory):
    options = {"background": "scan.fits[BKG]", "fwhm": "2px", "remote_files": True}
    arguments = submit_and_parse("scan.fits[COUNTS]", "out.zarr", **options)
    assert arguments["scan"] == f"{working_directory}/scan.fits[COUNTS]"
    assert arguments["background"] == f"{working_directory}/scan.fits[BKG]"


def test_a_symbolic_link_is_not_resolved(submit_and_parse, working_directory):
    (working_directory / "scan.npy").rename("blob")
    (working_directory / "scan.npy").symlink_to("blob")
    assert submit_and_parse("scan.npy", "out.zarr", fwhm="2px")["scan"] == str(
        working_directory / "scan.npy"
    )


def test_a_resume_is_submitted(submit_and_parse, run_short_sample, working_directory):
    result = run_short_sample("scan.npy", output="out.zarr")
    for store in "out.zarr", result:
        arguments = submit_and_parse(resume=store, draws=20)
        assert (arguments["store"], arguments["draws"]) == (str(working_directory / "out.zarr"), 20)


def test_the_log_directory_is_escaped_in_its_directive(working_directory):
    logs = """a b's "c" $HOME 100%j #1"""
    script = distmcmc.submit("slurm", "scan.npy", "o", fwhm="2px", logs=logs, dry_run=True).text
    (line,) = (line for line in script.splitlines() if line.startswith("#SBATCH --output"))
    pattern = f"{working_directory}/{logs.replace('%', '%%')}/distmcmc-%j.log"
    assert shlex.split(line) == ["#SBATCH", f"--output={pattern}"]
