"""Parsing of PSF widths and of nuclide names."""

import numpy as np
import pytest

from distmcmc import InputError
from distmcmc.model.decay import get_half_life
from distmcmc.model.psf import FWHM_PER_SIGMA
from distmcmc.model.width import convert_fwhm_to_sigma_px

SPACING_MM = {"z": 3.27, "y": 5.47, "x": 5.47}


@pytest.mark.parametrize(
    ("fwhm", "expected_fwhm_px"),
    [
        ("7mm", [7 / 3.27, 7 / 5.47, 7 / 5.47]),
        (" 0.7 CM", [7 / 3.27, 7 / 5.47, 7 / 5.47]),
        ("9,7,6mm", [9 / 3.27, 7 / 5.47, 6 / 5.47]),
        ("0px, 7mm, 2.5px", [0, 7 / 5.47, 2.5]),
    ],
)
def test_fwhm_is_converted_to_pixels(fwhm, expected_fwhm_px):
    sigma_px = list(convert_fwhm_to_sigma_px(fwhm, SPACING_MM).values())
    np.testing.assert_allclose(np.multiply(sigma_px, FWHM_PER_SIGMA), expected_fwhm_px)


@pytest.mark.parametrize(
    ("fwhm", "message"),
    [
        ("7", "with a unit"),
        (7.5, "with a unit"),
        ("-7mm", "with a unit"),
        ("nanmm", "with a unit"),
        ("", "with a unit"),
        ("7in", "unknown unit"),
        ("7,5mm", "write 7.5mm for one, or 7.0,5.0mm for two"),
        ("1,2,3mm", "3 widths"),
        ("1e9px", "above the limit"),
    ],
)
def test_invalid_fwhm_is_rejected(fwhm, message):
    with pytest.raises(InputError, match=message):
        convert_fwhm_to_sigma_px(fwhm, {"y": 2.0, "x": 2.0})


@pytest.mark.parametrize("name", ["F-18", "18f", "[18F]", "^18^Fluorine", "fluorine 18"])
def test_nuclide_spellings_are_equivalent(name):
    assert get_half_life(name) == pytest.approx(109.7 * 60)


@pytest.mark.parametrize("name", ["", "F", "F-19", "Tc-99", "110min"])
def test_unknown_nuclide_has_no_half_life(name):
    assert get_half_life(name) is None
