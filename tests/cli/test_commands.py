"""The commands, their output and their input errors."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import zarr

import distmcmc
from distmcmc.cli import COMMANDS, list_long_options, main

SHORT_RUN_FLAGS = "--warmup 5 --draws 10 --chains 2"
VALID_COUNTS = np.random.default_rng(0).poisson(9, (20, 30))


@pytest.fixture(autouse=True)
def create_input_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("valid.npy", VALID_COUNTS)


def read_directory_contents():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def assert_command_rejected(command, message, capsys):
    """Assert exit code 2, a one-line error that contains `message`, and no change on disk."""
    initial_contents = read_directory_contents()
    capsys.readouterr()
    assert main(command.split()) == 2
    error = capsys.readouterr().err
    assert message in error
    assert error.count("\n") == 1
    assert read_directory_contents() == initial_contents


def make_invalid_counts(value):
    values = VALID_COUNTS.astype(float)
    values[3, 4:6] = value
    return values


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        (make_invalid_counts(-1), "--fwhm 2px", "2 negative pixels"),
        (make_invalid_counts(np.nan), "--fwhm 2px", "2 NaN"),
        (make_invalid_counts(0.5), "--fwhm 2px", "2 fractional pixels"),
        (make_invalid_counts(1e9), "--fwhm 2px", "exceeds the limit"),
        (VALID_COUNTS * 0, "--fwhm 2px", "no counts"),
        (VALID_COUNTS[:0], "--fwhm 2px", "empty"),
        (VALID_COUNTS[0], "--fwhm 2px", "two axes"),
        (VALID_COUNTS.reshape(4, 5, 30), "--fwhm 2px", "--axes"),
        (VALID_COUNTS.reshape(4, 5, 30), "--fwhm 2px --axes dyx", "--select detector=0"),
        (VALID_COUNTS, "", "No PSF"),
        (VALID_COUNTS, "--fwhm 7mm", "no pixel size"),
        (VALID_COUNTS, "--fwhm 2px --psf-origin peak", "requires --psf"),
        (VALID_COUNTS, "--fwhm 2px --noise-scale 2", "requires --noise approximate"),
        (VALID_COUNTS, "--fwhm 2px --chains 0", "--chains is 0"),
        (VALID_COUNTS, "--fwhm 2px --seed -1", "--seed is -1"),
        (VALID_COUNTS, "--fwhm 2px --tile 8,8,8", "each of y, x"),
        (VALID_COUNTS, "--fwhm 2px --tile 0", "each of y, x"),
        (VALID_COUNTS, "--fwhm 2px --background -1", "negative"),
        (VALID_COUNTS, "--fwhm 2px --mask none.npy", "does not exist"),
        (VALID_COUNTS, "--fwhm 2px --labels valid.npy", "0 (Gaussian)"),
    ],
)
def test_invalid_input_gives_a_one_line_error_and_writes_nothing(values, options, message, capsys):
    np.save("scan.npy", values)
    assert_command_rejected(f"run scan.npy -o out.zarr {options}", message, capsys)


def test_overwrite_replaces_only_a_result_and_only_with_a_valid_run(capsys):
    command = f"run valid.npy --fwhm 2px --grain off {SHORT_RUN_FLAGS} -o"
    zarr.create_array("foreign.zarr", data=VALID_COUNTS)
    for output in "valid.npy", "foreign.zarr", ".":
        assert_command_rejected(f"{command} {output} --overwrite", "not a distmcmc result", capsys)
    assert main(f"{command} out.zarr".split()) == 0
    assert_command_rejected(f"{command} out.zarr", "--overwrite", capsys)
    assert_command_rejected(f"{command} out.zarr --overwrite --fwhm 2mm", "no pixel size", capsys)
    np.save("out.zarr/scan.npy", VALID_COUNTS)
    assert_command_rejected(
        "run out.zarr/scan.npy --fwhm 2px -o out.zarr --overwrite", "would be deleted", capsys
    )
    assert main(f"{command} out.zarr --overwrite --seed 3".split()) == 0
    assert zarr.open_group("out.zarr").attrs["seed"] == 3
    assert sorted(path.name for path in Path().iterdir()) == [
        "foreign.zarr",
        "out.zarr",
        "valid.npy",
    ]


def test_a_result_can_be_overwritten_by_a_run_on_its_stored_counts(run_short_sample):
    first_result = run_short_sample(VALID_COUNTS, output="out.zarr")
    second_result = run_short_sample(
        first_result["observed_data/counts"], output="out.zarr", overwrite=True
    )
    np.testing.assert_array_equal(second_result["observed_data/counts"], VALID_COUNTS)


def test_a_run_that_exceeds_the_free_disk_space_is_rejected(capsys):
    np.save("large.npy", np.ones((2000, 2000), np.uint8))
    command = "run large.npy -o out.zarr --fwhm 2px --chains 8 --draws 100000 --keep 100000"
    assert_command_rejected(command, "GB on disk", capsys)


def test_a_newer_format_version_is_rejected(run_short_sample):
    run_short_sample(VALID_COUNTS, output="out.zarr")
    zarr.open_group("out.zarr").attrs["format_version"] = 999
    with pytest.raises(distmcmc.InputError, match="upgrade"):
        distmcmc.open_result("out.zarr")


def test_progress_and_the_convergence_diagnostic_are_printed(capsys):
    assert (
        main(f"run valid.npy -o out.zarr --fwhm 4.7mm --spacing 2 {SHORT_RUN_FLAGS}".split()) == 0
    )
    captured = capsys.readouterr()
    assert "15/15 sweeps" in captured.err
    assert "left" in captured.err
    assert "sigma y 0.998, x 0.998" in captured.out
    assert "NOT CONVERGED" in captured.out


@pytest.mark.slow
def test_the_demo_converges_on_two_actors(ray_cluster, capsys):
    assert main(["demo"]) == 0
    assert "Converged" in capsys.readouterr().out
    attributes = distmcmc.open_result("demo.zarr").attrs
    assert attributes["layout"]["actors_per_chain"] == 2
    assert attributes["strip_bytes"] > 0
    assert Path("demo.png").read_bytes().startswith(b"\x89PNG")
    assert_command_rejected("demo", "exists", capsys)


def test_building_the_parser_does_not_import_numpy():
    code = (
        "import sys, distmcmc.cli; distmcmc.cli.build_parser(); assert 'numpy' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_long_options_are_listed_for_every_command():
    long_options = list_long_options()
    assert set(COMMANDS) <= long_options.keys()
    assert long_options[""] == ["--help", "--version"]
    assert {"--output", "--config", "--quiet", "--tau-l"} <= set(long_options["run"])
    assert {"--dry-run", "--sbatch"} <= set(long_options["submit slurm"])


def test_version_matches_the_latest_release_in_the_changelog(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    changelog = (Path(__file__).parents[2] / "CHANGELOG.md").read_text()
    assert capsys.readouterr().out.split() == ["distmcmc", changelog.split("## ")[1].split()[0]]


@pytest.mark.parametrize("name", ["scan #1", "which? a::b"])
def test_a_directory_name_is_not_parsed_as_a_url(name, tmp_path):
    directory = tmp_path / name
    directory.mkdir()
    scan = str(directory / "scan.zarr")
    result = str(directory / "result.zarr")
    mean = str(directory / "mean.ome.zarr")
    assert main(["simulate", "organs", "--shape=16,16", "-o", scan]) == 0
    assert main(["run", scan, "-o", result, "--fwhm=3px", "--warmup=5", "--draws=8"]) == 0
    assert main(["resume", result, "--draws=12"]) == 0
    assert main(["export", result, mean]) == 0
    assert distmcmc.read(mean).shape == (16, 16)
    assert [path for path in tmp_path.iterdir() if path.is_dir()] == [directory]
