"""Kinetic parameters of a sampled study, through Python and the command line."""

import warnings
from functools import cache

import nibabel
import numpy as np
import pandas as pd
import pytest

import distmcmc
from distmcmc import InputError, fit_kinetics, measure_regions
from distmcmc.cli import main
from distmcmc.kinetics.decay import create_decay_correction
from distmcmc.kinetics.time_curves import FrameIntervals, TimeCurve
from distmcmc.model.decay import compute_decay_factor
from distmcmc.storage.accessors import get_metadata
from tests.kinetics.test_models import fit_simulated_curves
from tests.regions.cached_results import RESULTS_DIRECTORY
from tests.support import kinetics

SCALE = 0.5
BLOOD = kinetics.get_blood_table(SCALE)
NAMES = ["trapping", "reversible", "blood"]
STORE = RESULTS_DIRECTORY / "kinetics"


@cache
def get_study():
    curves = [
        kinetics.compute_tissue_curve(*parameters)
        for parameters in [(0.05, 0.2), (0.05, 0, 0.3), (0.4, 0.15), (0, 0, 1)]
    ]
    scene = kinetics.create_kinetic_scene(curves, [5, 5, 5], SCALE, np.random.default_rng(0), 18)
    options = {"chains": 1, "warmup": 100, "draws": 150, "keep": 150, "time_link": 1, "grain": 0}
    with warnings.catch_warnings(action="ignore", category=distmcmc.errors.ResultWarning):
        result = distmcmc.sample(scene.scan, STORE, fwhm=kinetics.FWHM, progress=False, **options)
    return scene, measure_regions(result, scene.labels, names=NAMES)


@pytest.mark.parametrize(
    ("model", "label", "parameter"),
    [("patlak", 1, "ki"), ("logan", 2, "vt"), ("one-tissue", 2, "k1")],
)
def test_interval_contains_the_parameter_and_not_the_raw_fit(model, label, parameter):
    scene, measurement = get_study()
    expected = fit_simulated_curves(model, scene.truth[:, scene.labels == label].mean(1) / SCALE)
    table = fit_kinetics(measurement, model, input_function=BLOOD).table
    row = table.set_index(["region", "parameter"]).loc[NAMES[label - 1], parameter]
    assert row.raw < row.lower < expected[parameter] < row.upper < 1.4 * expected[parameter]


@pytest.mark.parametrize("model", ["patlak", "rutland", "one-tissue"])
def test_input_region_has_its_own_draws(model):
    _, measurement = get_study()
    fit = fit_kinetics(measurement, model, input_region="blood", start=100, end=4000)
    assert fit.parameters.region.values.tolist() == NAMES[:2]
    row = fit.table.iloc[3 if model == "one-tissue" else 0]
    assert row.estimate == pytest.approx(0.4 if model == "one-tissue" else 0.05, rel=0.2)


@pytest.mark.parametrize("image_state", ["corrected", "uncorrected"])
@pytest.mark.parametrize("input_state", ["corrected", "uncorrected"])
def test_declared_decay_is_corrected(image_state, input_state):
    frames = FrameIntervals.from_durations(kinetics.FRAME_STARTS_S, kinetics.FRAME_DURATIONS_S)
    metadata = get_metadata(get_study()[1].result)
    decay = create_decay_correction(metadata, frames, 1220, image_state, input_state)
    image = compute_decay_factor(frames.starts_s, frames.durations_s, 1220)
    np.testing.assert_allclose(decay.frame_factors * image ** (image_state == "uncorrected"), 1)
    blood = TimeCurve(np.array([0, 2440]), np.array([1, 0.25]) ** (input_state == "uncorrected"))
    np.testing.assert_allclose(decay.correct_input(blood, input_state).values, 1)


def test_image_is_referred_to_the_injection():
    metadata = get_metadata(get_study()[1].result)
    metadata.scan = {"half_life_s": 600, "decay_corrected": True, "injection_start_s": -1200}
    frames = FrameIntervals(np.array([1200]), np.array([1300]))
    assert create_decay_correction(metadata, frames, None, None, None).frame_factors == [4]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"input_function": kinetics.get_blood_table(SCALE / 1000)}, "units seem to differ"),
        ({"input_function": BLOOD, "half_life": "C-11"}, "set --image-decay"),
        ({"input_function": BLOOD, "half_life": 99, "image_decay": "corrected"}, "--input-decay"),
        ({"input_function": BLOOD, "input_decay": "uncorrected"}, "set --half-life"),
        ({"input_region": "aorta"}, "no region 'aorta'"),
        ({}, "exactly one"),
    ],
)
def test_invalid_arguments_are_rejected(options, message):
    with pytest.raises(InputError, match=message):
        fit_kinetics(get_study()[1], "patlak", **options)


def test_command_writes_the_table_the_maps_and_the_report(tmp_path, monkeypatch, capsys):
    scene, _ = get_study()
    monkeypatch.chdir(tmp_path)
    np.save("labels.npy", scene.labels)
    BLOOD.to_csv("blood.csv", index=False)
    command = ["kinetics", str(STORE), "labels.npy", "--model", "patlak"]
    command += ["--input-function", "blood.csv"]
    assert main([*command, "--csv", "ki.csv", "--maps", "ki.nii.gz", "--report", "ki.html"]) == 0
    assert "NOT CONVERGED" in capsys.readouterr().out
    assert list(pd.read_csv("ki.csv"))[:5] == ["region", "parameter", "estimate", "lower", "upper"]
    assert "Kinetic parameters" in (tmp_path / "ki.html").read_text()
    lower, estimate, upper = (
        nibabel.load(f"ki{suffix}.nii.gz").get_fdata() for suffix in ("_lower", "", "_upper")
    )
    assert estimate.size == scene.labels.size
    assert ((lower < estimate) & (estimate < upper)).all()
    assert np.sort(estimate, None)[-30] == pytest.approx(0.05, rel=0.15)
    assert main([*command, "--csv", "blood.csv", "--overwrite"]) == 2


@pytest.mark.parametrize("suffix", [".tif", ".fits", ".zarr", ".nc"])
def test_logan_maps_with_an_input_region_are_exportable(suffix, tmp_path):
    scene, measurement = get_study()
    maps = fit_kinetics(measurement, "logan", input_region="blood").compute_maps()
    assert np.median(maps["maps/mean"].values[scene.labels == 2]) == pytest.approx(2.67, rel=0.2)
    assert distmcmc.export(maps, tmp_path / f"vt{suffix}", variable="upper").paths[0].exists()
