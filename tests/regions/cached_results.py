"""Small results that the regions and report tests sample once per process. Do not modify them."""

import atexit
import shutil
import tempfile
import warnings
from functools import cache
from pathlib import Path

import numpy as np
from scipy.ndimage import gaussian_filter

import distmcmc
from distmcmc.errors import ResultWarning
from distmcmc.formats.patient_geometry import make_geometry
from distmcmc.model.scan import make_scan

#: Region names that HTML, a spreadsheet and Matplotlib's mathtext would interpret if unescaped.
INJECTION_NAMES = ["<script>alert(1)</script>", "=1+1", r"$x$ $\nonsense$"]

FRAME_STARTS_S = [0, 2, 4, 11, 31]
FRAME_DURATIONS_S = [2, 2, 2, 20, 20]

#: Three regions on the grid of the static and the dynamic result.
LABELS = np.zeros((24, 40), np.uint8)
LABELS[4:20, 2:14] = 1
LABELS[4:20, 26:38] = 2
LABELS[8:16, 17:23] = 3
REGION_NAMES = ["left", "right", "background"]

RESULTS_DIRECTORY = Path(tempfile.mkdtemp(prefix="distmcmc-tests-"))
atexit.register(shutil.rmtree, RESULTS_DIRECTORY, ignore_errors=True)

_RUN_OPTIONS = {"fwhm": "2px", "chains": 2, "warmup": 20, "draws": 40, "keep": 20}


def draw_counts(expected_counts):
    return np.random.default_rng(0).poisson(expected_counts)


def _sample_scan(store_name, scan, **options):
    output = RESULTS_DIRECTORY / store_name
    with warnings.catch_warnings(action="ignore", category=ResultWarning):
        return distmcmc.sample(scan, output, progress=False, **_RUN_OPTIONS | options)


def _create_blurred_image(background, left, right):
    """Create a uniform background with one rectangle inside each of the first two regions."""
    image = np.full(LABELS.shape, float(background))
    image[7:17, 5:11] = left
    image[7:17, 29:35] = right
    return gaussian_filter(image, 2 / 2.355)


@cache
def get_static_result():
    """Return a converged result with 2 mm pixels. A corner of the first region is masked."""
    mask = np.ones(LABELS.shape, bool)
    mask[:10, :8] = False
    counts = draw_counts(_create_blurred_image(background=20, left=60, right=120))
    return _sample_scan(
        "static", counts, spacing=2, mask=mask, chains=4, warmup=300, draws=None, keep=100
    )


@cache
def get_dynamic_result():
    """Return an unconverged result with constant rates, in frames of unequal duration."""
    rates = _create_blurred_image(background=2, left=5, right=9)
    counts = draw_counts(np.multiply.outer(FRAME_DURATIONS_S, rates))
    scan = make_scan(counts, ["time", "y", "x"], starts=FRAME_STARTS_S, durations=FRAME_DURATIONS_S)
    return _sample_scan("dynamic", scan, warmup=100, draws=100, keep=50)


@cache
def get_volume_result():
    """Return an approximate result with a patient geometry and a hot voxel at z=4, y=9, x=5."""
    expected_counts = np.full((6, 12, 16), 10)
    expected_counts[4, 9, 5] = 400
    geometry = make_geometry([0, 0, 0], {"z": [0, 0, 1], "y": [0, 1, 0], "x": [1, 0, 0]})
    scan = make_scan(
        draw_counts(expected_counts) * 2.5,
        list("zyx"),
        spacing={"z": 4, "y": 2, "x": 2},
        patient_geometry=geometry,
        units="Bq/ml",
    )
    return _sample_scan("volume", scan, fwhm="1px", noise="approximate", noise_scale=2.5)
