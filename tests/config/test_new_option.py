"""One declaration adds an option to every interface."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import distmcmc.config

DECLARATIONS = """
    thinning: Option[int] = Option(1, IntegerParser(1, 9), "Interval between `draws`, in 100%.")
    template: Option[str | None] = Option(None, PathParser(), "A template image.")
"""
# Runs with the modified copy of `distmcmc.config`. All other modules are the unmodified originals.
PROBE_SCRIPT = """
import contextlib, inspect, io, json, pathlib, pydoc, warnings
import distmcmc
distmcmc.__path__.insert(0, "overlay")
import numpy as np
from distmcmc.cli import main

def capture_stdout(*argv):
    with contextlib.redirect_stdout(io.StringIO()) as stream, contextlib.suppress(SystemExit):
        assert main(argv) == 0
    return stream.getvalue()

def read_settings(store):
    return distmcmc.open_result(store).attrs["settings"]

warnings.simplefilter("ignore", distmcmc.errors.ResultWarning)
options = dict(fwhm="2px", grain="off", chains=1, warmup=2, draws=4, progress=False)
results = {"help": pydoc.plain(pydoc.render_doc(distmcmc.sample))}
results["signature"] = str(inspect.signature(distmcmc.sample).parameters["thinning"])
for command in "run", "batch":
    results[f"{command} --help"] = capture_stdout(command, "--help")

distmcmc.sample("scan.npy", "sample.zarr", thinning=2, template=np.ones((2, 2)), **options)
results["sample"] = read_settings("sample.zarr")
distmcmc.resume("sample.zarr", draws=6, progress=False)
results["resume"] = read_settings("sample.zarr")
capture_stdout("run", "scan.npy", "-o", "run.zarr", "--config=site/run.toml")
results["toml"] = read_settings("run.zarr")

capture_stdout("batch", "scan.npy", "-o", "batch", "--config=site/run.toml", "--thinning=4")
results["batch"] = read_settings(next(pathlib.Path("batch").iterdir()))
tables = [
    distmcmc.run_batch("scan.npy", "batch", thinning=value, template="site/Doe.npy", **options)
    for value in (4, 5)
]
results["batch statuses"] = [table.status[0] for table in tables]

results["submit"] = distmcmc.submit(
    "slurm", "scan.npy", "job.zarr", dry_run=True, thinning=6.0, template="site/Doe.npy", **options
).text
results["submit command"] = capture_stdout(
    "submit", "slurm", "--dry-run", "--config=site/run.toml", "--", "scan.npy", "-o", "job.zarr"
)
try:
    distmcmc.sample("scan.npy", thinning=10, **options)
except distmcmc.InputError as error:
    results["error"] = str(error)
pathlib.Path("results.json").write_text(json.dumps(results))
"""
TOML_CONFIG = """
fwhm = "2px"
grain = "off"
chains = 1
warmup = 2
draws = 4
quiet = true
thinning = 3
template = "Doe.npy"
"""


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """Write the inputs, and a copy of `distmcmc.config` that has two more options."""
    directory = tmp_path_factory.mktemp("new_option")
    shutil.copytree(Path(distmcmc.config.__file__).parent, directory / "overlay/config")
    module_path = directory / "overlay/config/sampler.py"
    parser_import = "from distmcmc.config.parsers import PathParser\n"
    module_path.write_text(parser_import + module_path.read_text() + DECLARATIONS)
    (directory / "site").mkdir()
    (directory / "site/run.toml").write_text(TOML_CONFIG)
    np.save(directory / "site/Doe.npy", np.ones((8, 8)))
    np.save(directory / "scan.npy", np.random.default_rng(0).poisson(9, (8, 8)))
    return directory


@pytest.fixture(scope="module")
def results(directory):
    subprocess.run([sys.executable, "-c", PROBE_SCRIPT], cwd=directory, check=True)
    return json.loads((directory / "results.json").read_text())


def test_a_new_option_reaches_every_interface(results, directory):
    assert results["signature"] == "thinning: int = 1"
    assert "thinning : int, default 1\n        Interval between `draws`" in results["help"]
    for command in "run", "batch":
        help_text = " ".join(results[f"{command} --help"].split())
        assert "--thinning N Interval between --draws, in 100%. (default: 1)" in help_text
    assert results["error"].startswith("--thinning is 10")

    for interface, expected in {"sample": 2, "resume": 2, "toml": 3, "batch": 4}.items():
        assert results[interface]["thinning"] == expected
        assert "template" not in results[interface]
    assert results["batch statuses"] == ["skipped", "done"]

    template_argument = f"--template={directory}/site/Doe.npy"
    assert {"--thinning=6", template_argument} <= set(results["submit"].split())
    assert {"--thinning=3", template_argument} <= set(results["submit command"].split())
