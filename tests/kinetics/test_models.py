"""Kinetic fits of noise-free curves, and the checks of an input function."""

import numpy as np
import pandas as pd
import pytest

from distmcmc import InputError
from distmcmc.kinetics import fit_curves
from distmcmc.kinetics.input_function import get_input_samples, read_input_table
from tests.support.kinetics import (
    FRAME_DURATIONS_S,
    FRAME_STARTS_S,
    compute_tissue_curve,
    get_blood_table,
)

BLOOD = get_blood_table()


def fit_simulated_curves(model, tissue, blood=BLOOD, **options):
    return fit_curves(
        model,
        tissue,
        frame_start_s=FRAME_STARTS_S,
        frame_duration_s=FRAME_DURATIONS_S,
        input_time_s=blood.time_s,
        input_activity=blood.activity,
        **options,
    )


def test_parameters_of_random_curves_are_recovered():
    rng = np.random.default_rng(0)
    k1 = rng.uniform(0.02, 0.8, 8)
    k2 = np.exp(rng.uniform(np.log(0.01), np.log(1), 8))
    reversible = list(map(compute_tissue_curve, k1, k2, strict=True))
    parameters = fit_simulated_curves("one-tissue", reversible)
    np.testing.assert_allclose([parameters["k1"], parameters["k2"]], [k1, k2], rtol=0.005)
    np.testing.assert_allclose(fit_simulated_curves("logan", reversible)["vt"], k1 / k2, rtol=0.01)
    parameters = fit_simulated_curves("patlak", [compute_tissue_curve(ki, 0, 0.4) for ki in k1])
    np.testing.assert_allclose(parameters["ki"], k1, rtol=0.002)
    np.testing.assert_allclose(parameters["intercept"], 0.4, atol=0.02)


def test_patlak_integrates_the_input_from_the_injection():
    minutes = np.array([30, 40, 50, 60])
    input_times_s = np.arange(0, 3601, 10)
    parameters = fit_curves(
        "patlak",
        0.02 * 2000 * (1 - np.exp(-minutes / 20)) + 50 * np.exp(-minutes / 20),
        frame_start_s=60 * minutes,
        frame_duration_s=0,
        input_time_s=input_times_s,
        input_activity=100 * np.exp(-input_times_s / 1200),
    )
    assert [parameters["ki"], parameters["intercept"]] == pytest.approx([0.02, 0.5], rel=1e-3)


def test_logan_on_a_public_study_is_within_published_bounds(test_data_directory):
    directory = test_data_directory / "scans/kinetics/pbr28_curves"
    curves = pd.read_csv(directory / "pbr28_tacdata.csv").query("PET == 'cgyu_2'")
    blood = pd.read_csv(directory / "pbr28_blooddata.csv").query("PET == 'cgyu_2'")
    parameters = fit_curves(
        "logan",
        curves.FC,
        frame_start_s=curves.StartTime,
        frame_duration_s=curves.Duration,
        input_time_s=blood.Time,
        input_activity=blood.Cpl_metabcorr,
        start=curves.StartTime.iloc[-10],
    )
    assert 2 < parameters["vt"] < 3


@pytest.mark.parametrize(
    ("blood", "options", "message"),
    [
        (BLOOD[:100], {}, "too short: it ends at"),
        (BLOOD.assign(time_s=BLOOD.time_s / 60), {}, "in seconds"),
        (BLOOD[::-1], {}, "not sorted"),
        (BLOOD[20:], {}, "from the injection on"),
        (BLOOD.assign(activity=BLOOD.activity.where(BLOOD.index != 4)), {}, "Sample 5"),
        (BLOOD, {"start": 2700}, "2 of the 18 frames"),
    ],
)
def test_invalid_input_is_rejected(blood, options, message):
    with pytest.raises(InputError, match=message):
        fit_simulated_curves("patlak", compute_tissue_curve(0.1), blood, **options)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("time_s,activity\n0,0\n7.5,1250.5\n", "utf-8"),
        ("sep=;\r\nTime_s;Activity (Bq/mL);\r\n0;0;\r\n7,5;1250,5;\r\n;;\r\n", "utf-8-sig"),
        ('# Plasma\n"activity"\t"time_s"\tunits\n0\t0\tBq/cc\n1250.5\t7.5\tBq/cc', "utf-16"),
    ],
)
def test_files_as_spreadsheets_save_them(text, encoding, tmp_path):
    (tmp_path / "blood.csv").write_bytes(text.encode(encoding))
    samples = get_input_samples(read_input_table(tmp_path / "blood.csv"), "Bq/ml")
    np.testing.assert_array_equal(samples, [[0, 7.5], [0, 1250.5]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("time_s,activity [kBq/ml]\n0,0\n", "in kbq/ml, and the result in Bq/ml"),
        ("time_min,activity\n0,0\n", "expected time_s"),
        ("time_s,activity\n0,0\n7,5,1250,5\n", "as an input function"),
        ("", "no samples"),
    ],
)
def test_ambiguous_files_are_rejected(text, message, tmp_path):
    (tmp_path / "blood.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        get_input_samples(read_input_table(tmp_path / "blood.csv"), "Bq/ml")
