"""Tests of the manual: its examples run verbatim on small files, and its references are valid."""

import annotationlib
import inspect
import json
import re
import shlex
import shutil
import textwrap
from pathlib import Path

import griffe
import nibabel
import numpy as np
import pytest
import tifffile

import distmcmc
from distmcmc import regions, report
from distmcmc.cli import COMMANDS, list_long_options, main
from docs import generate_api
from tests.calibration.phantoms import render_line_sources
from tests.exports.scans import create_study_elements
from tests.formats.dicom.builders import build_nm_dataset, build_phase, save_dataset

ROOT = Path(__file__).parents[1]
PAGES = {path.stem: path.read_text() for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}
FENCED_PATTERN = r"^```(\w+)\n(.*?)^```"
INDENTED_PATTERN = r"^\n((?:    distmcmc [^\n]*\n(?: {8}[^\n]*\n)*)+)"
EXAMPLE_PATTERN = re.compile(f"{FENCED_PATTERN}|{INDENTED_PATTERN}", re.M | re.S)

# Use a smaller study, and no address or directory outside the test's own.
SUBSTITUTIONS = {
    "simulate renogram": "simulate renogram --shape 16,32,32",
    "submit ray": "submit ray --dry-run --remote-files",
    "submit kubernetes": "submit kubernetes --dry-run --remote-files",
    "/shared/": "",
}
SBATCH_STUB = "#!/bin/sh\nSLURM_JOB_ID=1 bash >&2 && echo 1\n"  # Runs the job synchronously.


@pytest.fixture(scope="module")
def example_directory(tmp_path_factory):
    """Create the input files and results that the examples name."""
    directory = tmp_path_factory.mktemp("manual")
    rng = np.random.default_rng(0)
    labels = np.kron([[1, 0, 2], [0, 0, 0], [3, 3, 3]], np.ones((8, 8))).astype(np.uint8)
    rate = 30 + 60.0 * (labels == 1) + 90 * (labels == 2)
    spacing_elements = {"PixelSpacing": [3, 3]}
    (directory / "scans").mkdir()
    for name in "scan.dcm", "scans/a.dcm":
        save_dataset(
            build_nm_dataset(rng.poisson(rate), **spacing_elements, **create_study_elements()),
            directory / name,
        )
    save_dataset(
        build_nm_dataset(rng.poisson(500 * render_line_sources(4, 2)), **spacing_elements),
        directory / "lines.dcm",
    )
    tifffile.imwrite(directory / "labels.tif", labels)
    for name in "labels.nii.gz", "organs.nii.gz":
        nibabel.save(nibabel.Nifti1Image(labels.T, None), directory / name)
    (directory / "masks").mkdir()
    np.save(directory / "masks/camera-2.npy", np.ones(labels.shape))
    frame_elements = {"PhaseVector": [1] * 8, "TimeSliceVector": list(range(1, 9))}
    frame_elements["PhaseInformationSequence"] = [build_phase(8, 30_000)]
    dynamic_path = save_dataset(
        build_nm_dataset(rng.poisson(rate, (8, 24, 24)), "DYNAMIC", **frame_elements),
        directory / "d.dcm",
    )
    run_options = {"fwhm": "7.5mm", "warmup": 30, "draws": 30, "progress": False}
    distmcmc.sample(directory / "scan.dcm", directory / "result.zarr", **run_options)
    distmcmc.sample(rng.poisson(rate), directory / "second.zarr", spacing=3, **run_options)
    distmcmc.sample(dynamic_path, directory / "dynamic.zarr", time_link=1, **run_options)
    return directory


def run_commands(text):
    for old, new in SUBSTITUTIONS.items():
        text = text.replace(old, new)
    for line in textwrap.dedent(text).replace("\\\n", "").splitlines():
        assert main(shlex.split(re.sub(r"[][]", "", line), comments=True)[1:]) == 0, line


@pytest.mark.manual
@pytest.mark.filterwarnings("ignore::distmcmc.errors.ResultWarning")
@pytest.mark.parametrize(
    "page", sorted(name for name in PAGES if EXAMPLE_PATTERN.search(PAGES[name]))
)
def test_the_examples_run(
    page, example_directory, tmp_path, monkeypatch, request, run_short_sample
):
    (tmp_path / "sbatch").write_text(SBATCH_STUB)
    (tmp_path / "sbatch").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    namespace = {"distmcmc": distmcmc}
    for index, (language, fenced, indented) in enumerate(EXAMPLE_PATTERN.findall(PAGES[page])):
        monkeypatch.chdir(shutil.copytree(example_directory, tmp_path / str(index)))
        text = fenced or indented
        if page == "gpu":  # There may be no GPU, and the emulator is too slow for a complete run.
            text = text.replace("cuda", "cpu")
        if page == "regions" or re.search(r'-o \S*result.zarr|dcm", "result.zarr', text):
            shutil.rmtree("result.zarr")
        if page == "regions":
            Path("dynamic.zarr").rename("result.zarr")
        if "--cluster" in text:
            request.getfixturevalue("ray_cluster")
        if language == "python":
            exec(text, namespace)
        elif language == "json":
            Path("shapes.json").write_text(text)
            result = run_short_sample(np.random.default_rng(0).poisson(9, (128, 64)), spacing=2)
            table = distmcmc.measure_regions(result, "shapes.json").table
            assert list(table.region) == list(json.loads(text))
        elif language == "toml":
            Path("run.toml").write_text(text)
            run_commands("distmcmc submit slurm --config run.toml -- scan.dcm -o new.zarr")
            assert distmcmc.status("new.zarr").status == "complete"
        else:
            run_commands(text)


def test_every_command_option_and_public_name_is_in_the_manual():
    names = [*COMMANDS, *distmcmc.__all__]
    assert not [name for name in names if f"`{name}`" not in PAGES["reference"]]
    names = [*regions.__all__, *report.__all__]
    assert not [name for name in names if f"### `{name}`" not in PAGES["api"]]
    mentioned = re.findall(r"--[\w-]+", "".join(PAGES.values()))
    assert not set().union(*list_long_options().values()) - set(mentioned)


def test_api_page_matches_the_docstrings():
    assert PAGES["api"] == generate_api.render_api_page(), "Run python -m docs.generate_api."


def test_public_functions_document_exactly_their_parameters():
    mismatches = {}
    for _, name, value in generate_api.iterate_public_objects():
        if inspect.isfunction(value):
            documented = {
                parameter.name.lstrip("*")
                for section in generate_api.parse_docstring(value)
                if isinstance(section, griffe.DocstringSectionParameters)
                for parameter in section.value
            }
            signature = inspect.signature(value, annotation_format=annotationlib.Format.STRING)
            if difference := documented ^ set(signature.parameters):
                mismatches[name] = difference
    assert not mismatches


def test_links_resolve_to_files_and_headings():
    for page, text in PAGES.items():
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
            path = ROOT / ("" if page == "README" else "docs") / (target or f"{page}.md")
            assert path.exists(), (page, target)
            if anchor:
                headings = re.findall(r"^#+ (.*)", path.read_text().lower(), re.M)
                slugs = [re.sub(r"[^\w -]", "", line).replace(" ", "-") for line in headings]
                assert anchor in slugs, (page, target, anchor)
