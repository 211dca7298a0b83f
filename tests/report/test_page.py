"""The HTML report, as text and in a browser."""

import base64
import os
import re
import shutil
import subprocess
from html.parser import HTMLParser

import numpy as np
import pytest
from PIL import Image

from distmcmc import InputError, measure_regions, write_report
from distmcmc.cli import main
from distmcmc.storage.location import get_store_address
from tests.regions.cached_results import (
    INJECTION_NAMES,
    LABELS,
    RESULTS_DIRECTORY,
    get_dynamic_result,
    get_static_result,
    get_volume_result,
)

BROWSER_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --window-size=1200,1000"
)


class ParsedPage(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags = []
        self.texts = []
        self.feed(html)
        self.image_sources = {
            attrs["alt"]: attrs["src"] for tag, attrs in self.tags if tag == "img"
        }

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.texts.append(data.strip())


@pytest.fixture(scope="module")
def report_path(tmp_path_factory):
    """Write a report from files named after a patient, DOE, whose name must not appear in it."""
    directory = tmp_path_factory.mktemp("DOE")
    np.save(directory / "DOE.npy", LABELS)
    region_options = ["--regions", str(directory / "DOE.npy"), "--names", ",".join(INJECTION_NAMES)]
    store = get_store_address(get_dynamic_result())
    command = ["report", store, "-o", str(directory / "a.html"), *region_options]
    assert main([*command, "--background", INJECTION_NAMES[2]]) == 0
    return directory / "a.html"


def test_page_is_complete_and_self_contained(report_path):
    html = report_path.read_text()
    page = ParsedPage(html)
    attrs = get_dynamic_result().attrs
    expected_titles = "Input and result, Frames, Profiles, Outlines, Curves, Residuals, Traces"
    assert ", ".join(page.image_sources) == expected_titles
    for source in page.image_sources.values():
        assert base64.b64decode(source.removeprefix("data:image/png;base64,"))[:4] == b"\x89PNG"
    html_without_images = re.sub(r'src="data:[^"]*"', "", html)
    assert not re.search(
        rf"src=|href=|url\(|@import|://|DOE|{RESULTS_DIRECTORY.name}", html_without_images
    )
    assert {attrs["verdict"], attrs["fit"]["verdict"], attrs["input_checksum"]} <= set(page.texts)
    assert html.count("<caption>") == html.count("<span>NOT CONVERGED") == 2


def test_browser_renders_plots_and_escaped_names(report_path, tmp_path):
    if not (browser := shutil.which("chromium")):
        pytest.skip("chromium is not on the PATH")
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    command = [browser, *BROWSER_FLAGS.split(), "--dump-dom"]
    if is_root:
        command.append("--no-sandbox")
    command += [f"--user-data-dir={tmp_path}/profile", f"--screenshot={tmp_path}/page.png"]
    process = subprocess.run(
        [*command, report_path.as_uri()], capture_output=True, check=True, timeout=90
    )
    page = ParsedPage(process.stdout.decode())
    assert "script" not in dict(page.tags)
    assert set(INJECTION_NAMES) <= set(page.texts)
    pixels = np.asarray(Image.open(tmp_path / "page.png").convert("RGB"))
    assert (np.ptp(pixels, axis=-1) > 80).mean() > 0.03  # Only the plots have saturated colours.
    assert (pixels == [0xFD, 0xEC, 0xEC]).all(-1).mean() > 0.01  # The warning's background.


def test_volume_report_without_regions(tmp_path):
    page = ParsedPage(write_report(get_volume_result(), tmp_path / "a.html").read_text())
    assert "Orthogonal slices" in page.image_sources
    assert "Regions" not in page.texts
    assert any(text.startswith("APPROXIMATE: the input was not") for text in page.texts)


def test_invalid_arguments_leave_the_existing_page_unchanged(report_path, capsys):
    original_bytes = report_path.read_bytes()
    for arguments, message in [
        ([str(report_path)], "--overwrite"),
        ([str(report_path.with_name("DOE.npy")), "--overwrite"], "use the suffix .html"),
        ([f"{get_store_address(get_static_result())}/a.html"], "inside a result"),
        ([str(report_path), "--overwrite", "--names", "a"], "add --regions"),
    ]:
        assert main(["report", get_store_address(get_static_result()), "-o", *arguments]) == 2
        assert message in capsys.readouterr().err
    with pytest.raises(InputError, match="another result"):
        write_report(
            get_static_result(),
            report_path,
            regions=measure_regions(get_dynamic_result(), LABELS),
            overwrite=True,
        )
    assert report_path.read_bytes() == original_bytes
