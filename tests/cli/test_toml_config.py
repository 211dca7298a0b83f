"""`--config FILE.toml`."""

from pathlib import Path

import pytest

import distmcmc
from distmcmc.cli import build_parser
from distmcmc.cli.toml_config import parse_arguments

pytestmark = pytest.mark.usefixtures("working_directory")

SHORT_RUN_TOML = "fwhm = '2px'\ngrain = 'off'\nchains = 1\nwarmup = 5\ndraws = 8\nquiet = true\n"


def parse_with_config(text, *arguments):
    """Write `text` to site/a.toml, and return the options parsed from it and `arguments`."""
    Path("site").mkdir(exist_ok=True)
    Path("site/a.toml").write_text(text)
    return vars(parse_arguments(build_parser(), [*arguments, "--config", "site/a.toml"]))


def test_a_file_with_bom_and_crlf_sets_the_options_and_the_output(run_cli, working_directory):
    (working_directory / "site").mkdir()
    text = f"{SHORT_RUN_TOML}output = 'résultat.zarr'\nseed = 1\n[slurm]\nnodes = 2\n"
    (working_directory / "site/a.toml").write_text(text, "utf-8-sig", newline="\r\n")
    run_cli("run", "--seed=0", "scan.npy", "--config=site/a.toml")
    with pytest.warns(distmcmc.ConvergenceWarning):
        settings = distmcmc.open_result(working_directory / "site/résultat.zarr").attrs["settings"]
    assert (settings["draws"], settings["seed"]) == (8, 0)  # --seed=0 overrides the file.


def test_batch_reads_a_config_file(run_cli, working_directory):
    (working_directory / "a.toml").write_text(
        f"{SHORT_RUN_TOML}output = 'results'\ncsv = 'table.csv'\n"
    )
    run_cli("batch", "scan.npy", "--config=a.toml")
    assert "done" in (working_directory / "table.csv").read_text()


def test_toml_values_equal_their_command_line_forms(working_directory):
    text = """
        whole_frame = true
        overwrite = false
        noise-scale = 2
        tau_g = 0.5
        tile = [8, 16]
        spacing = [1, 2.5]
        background = 0.5
        mask = "../mask.npy"
        psf = "s3://bucket/psf.npy"
        labels = "/labels.npy"
    """
    equivalent_flags = [
        "--whole-frame",
        "--noise-scale=2",
        "--tau-g=0.5",
        "--tile=8,16",
        "--spacing=1,2.5",
    ]
    equivalent_flags += [
        "--background=0.5",
        f"--mask={working_directory}/site/../mask.npy",
        "--labels=/labels.npy",
    ]
    equivalent_flags += ["--psf=s3://bucket/psf.npy"]
    command = ["run", "scan.npy", "-o", "out"]
    assert parse_with_config(text, *command) == parse_with_config("", *command, *equivalent_flags)
    assert parse_with_config("background = 'scatter'", *command)["background"] == "scatter"
    assert (
        parse_with_config("background = 'b.npy'", *command)["background"]
        == f"{working_directory}/site/b.npy"
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_encodings_key_case_and_value_types_are_normalized(working_directory, encoding):
    text = """
        Noise = "Approximate"
        chains = 2.0
        spacing = [2, 5]
        frame-duration = [2, 5]
        grain = false
        background = "0.5"
        psf = "37 °C.fits[PSF]"
    """
    (working_directory / "a.toml").write_text(text, encoding)
    options = vars(
        parse_arguments(build_parser(), ["run", "scan.npy", "-o", "out", "--config=a.toml"])
    )
    expected = {"noise": "approximate", "chains": 2, "spacing": [2, 5], "grain": "off"}
    expected |= {
        "frame_duration": "2, 5",
        "background": 0.5,
        "psf": f"{working_directory}/37 °C.fits[PSF]",
    }
    assert {name: options[name] for name in expected} == expected


def test_submit_reads_its_table_and_forwards_the_run_options(
    run_cli, run_short_sample, working_directory
):
    tables = "[slurm]\nnodes = 2\ncpus = 3\nsbatch = ['--qos=a']\n[ray]\naddress = 'http://a'"
    (working_directory / "a.toml").write_text(f"{SHORT_RUN_TOML}output = 'out.zarr'\n{tables}")
    submit_command = ("submit", "slurm", "--cpus=5", "--config=a.toml", "--dry-run", "--")
    script_tokens = run_cli(*submit_command, "scan.npy", "--draws=9").split()
    expected = {"--nodes=2", "--cpus-per-task=5", "--qos=a", "--warmup=5", "--draws=9"}
    assert expected | {f"--output={working_directory}/out.zarr"} <= set(script_tokens)
    run_short_sample("scan.npy", output="out.zarr")
    assert "--nodes=2" in run_cli(*submit_command, "resume", "out.zarr", "--draws=20")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"chain = 2", "did you mean chains?"),
        (b"config = 'a.toml'", "unknown key"),
        (b"nodes = 2", "under [slurm]"),
        (b"slurm = 2", "make it a table"),
        (b"chains = '2'", "expected an integer"),
        (b"chains = true", "expected an integer"),
        (b"offset = 'a'", "expected a number"),
        (b"overwrite = 'no'", "true or false"),
        (b"noise = 'gauss'", "poisson or approximate"),
        (b"mask = 1", "a path in quotes"),
        (b"spacing = 'wide'", "expected mm as one number"),
        (b"fwhm = {x = 1}", "as on the command line"),
        (b"fwhm = 7mm", "line 1"),
        (b'mask = "C:\\scans"', "single quotes"),
        (b"chains = 2.5", "expected an integer"),
        (b"spacing = '2,5'", "write 2.5 for one, or 2.0,5.0 for two"),
        (b"spacing = 2,5", "a point for decimals"),
        (b"background = '2,5'", "a point for decimals"),
        (None, "check the path"),
    ],
)
def test_an_invalid_file_gives_a_one_line_error(
    content, message, run_failing_cli, working_directory
):
    if content:
        (working_directory / "a.toml").write_bytes(content)
    assert message in run_failing_cli("run", "scan.npy", "-o", "out.zarr", "--config=a.toml")
