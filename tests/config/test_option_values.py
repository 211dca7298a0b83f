"""Option values given as text, and as NumPy or other real number types."""

import json
from dataclasses import asdict
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest
import xarray as xr

from distmcmc import InputError, simulate
from distmcmc.cli import build_parser, main
from distmcmc.config import DataConfig, SamplerConfig
from distmcmc.model.prior import Normal, Prior
from distmcmc.model.prior_options import build_prior
from distmcmc.parsing.values import parse_tile_shape
from distmcmc.pipeline.preprocessing import prepare_data
from distmcmc.simulation.tomography import parallel_beam

COUNTS = np.random.default_rng(0).poisson(20, (3, 10, 12))
NUMBER_TYPES = [np.float32, np.int64, np.uint8, float, np.array, xr.DataArray, Fraction, Decimal]


@pytest.mark.parametrize("number_type", NUMBER_TYPES)
def test_any_real_number_gives_the_same_json_settings(number_type):
    def describe_run(to_number):
        sampler_config = SamplerConfig(chains=to_number(2), draws=to_number(9), seed=to_number(1))
        data_config = DataConfig(
            axes="tyx",
            select={"detector": to_number(0)},
            spacing=(to_number(2), to_number(5)),
            frame_duration=to_number(3),
            fwhm="2px",
            noise="approximate",
            noise_scale=to_number(2),
            background=to_number(1),
            grain=to_number(1),
            time_link=to_number(2),
        )
        prepared_data = prepare_data(COUNTS, data_config)
        priors = [
            build_prior("paper", to_number(1), tau_l=to_number(3)),
            build_prior(Prior(None, Normal(to_number(10), to_number(1)), offset=to_number(0))),
        ]
        description = [asdict(sampler_config), asdict(data_config), prepared_data.notes]
        description += [prepared_data.blur.psf_sigma_px, prepared_data.noise.noise_scale.item()]
        description += [prior.to_dict() for prior in priors]
        description += [
            parse_tile_shape((to_number(8), to_number(16)), "yx"),
            prepared_data.smoothing_sigma_px,
            prepared_data.frames.temporal_weight,
        ]
        return json.loads(json.dumps(description))

    assert describe_run(number_type) == describe_run(int)


def test_a_run_stores_numpy_options_as_json(run_short_sample):
    result = run_short_sample(
        COUNTS[0], chains=2.0, seed=np.array(3), offset=np.float32(0.5), keep=np.int8(5)
    )
    assert (result.attrs["settings"]["chains"], result.attrs["seed"]) == (2, 3)
    assert result.attrs["prior"]["offset"] == 0.5


def test_simulations_accept_any_real_number_type():
    expected = simulate("renogram", shape=(4, 8, 8), peak=5, sigma=0.5, seed=1)
    shape = np.array([4.0, 8.0, 8.0])
    scene = simulate("renogram", shape=shape, peak=np.array(5), sigma=Fraction(1, 2), seed=1.0)
    xr.testing.assert_identical(scene, expected)
    assert (parallel_beam(np.uint8(20), 3.0) != parallel_beam(20, 3)).nnz == 0


@pytest.mark.parametrize("value", [2.5, True, np.nan, np.inf, "2", np.array([2])])
def test_non_integers_are_rejected_as_chain_count(value):
    with pytest.raises(InputError, match=r"--chains is .*: expected an integer"):
        SamplerConfig(chains=value)


@pytest.mark.parametrize(
    ("keyword_value", "expected"),
    [("none", 0), (" None", 0), ("off", 0), ("auto", None), (None, None)],
)
def test_none_disables_grain_and_time_link(keyword_value, expected):
    prepared_data = prepare_data(
        COUNTS, DataConfig(axes="tyx", fwhm="2px", grain=keyword_value, time_link=keyword_value)
    )
    assert (prepared_data.smoothing_sigma_px, prepared_data.frames.temporal_weight) == (
        expected,
        expected,
    )


@pytest.mark.parametrize(
    ("option", "remedy"),
    [
        ("--spacing=2,5", "write 2.5 for one, or 2.0,5.0 for two"),
        ("--spacing=4,42mm", "write 4.42mm for one, or 4.0,42.0mm for two"),
        ("--psf-spacing=0,5", "write 0.5 for one"),
        ("--background=2,5", "a point for decimals"),
        ("--noise-scale=1,500", "a point for decimals and no thousands separator"),
    ],
)
def test_a_decimal_comma_is_rejected_with_both_alternatives(option, remedy, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["run", "scan.npy", "-o", "result.zarr", option])
    assert remedy in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ({"fwhm": "2px", "spacing": "2,5"}, "write 2.5 for one, or 2.0,5.0 for two"),
        ({"fwhm": "2,5px"}, "write 2.5px for one, or 2.0,5.0px for two"),
        ({"psf": np.ones((3, 3)), "psf_origin": "1,5,1"}, "a point for decimals"),
    ],
)
def test_a_decimal_comma_is_rejected_in_python(options, remedy):
    with pytest.raises(InputError, match=remedy):
        prepare_data(COUNTS[0], DataConfig(**options))


@pytest.mark.parametrize(
    ("text", "expected"),
    [("2.5", 2.5), ("2.0,5.0", [2, 5]), ("2mm,5mm", [2, 5]), ("3,2,2mm", [3, 2, 2])],
)
def test_unambiguous_spacings_are_parsed(text, expected):
    arguments = build_parser().parse_args(["run", "scan.npy", "-o", "out", f"--spacing={text}"])
    assert arguments.spacing == expected


def test_a_thousands_separator_is_not_parsed_as_two_axes():
    with pytest.raises(InputError, match="--shape is '1,024'"):
        simulate("organs", shape="1,024")
