"""Construction, validation and serialization of priors."""

import json

import pytest

from distmcmc import InputError
from distmcmc.model.prior import MODELS, Fixed, LogNormal, Prior, Ratio
from distmcmc.model.prior_options import build_prior


def test_options_override_every_hyperprior():
    prior = build_prior("paper", 0.5, tau_l="ratio:5", tau_g="LogNormal:2,1", rho="0.3")
    assert prior == Prior(Ratio(5), LogNormal(2, 1), Fixed(0.3), offset=0.5)
    assert prior.sampled_hyperparameters == ("tau_g",)


@pytest.mark.parametrize(
    ("model", "overrides", "message"),
    [
        ("tv", {}, "no model"),
        ("paper-laplace", {"rho": 0.5}, "no rho"),
        ("paper-laplace", {"tau_l": "ratio:2"}, "needs tau_g"),
        ("paper-gaussian", {"offset": 1}, "mixture"),
        ("paper", {"rho": 1}, "between 0 and 1"),
        ("paper", {"tau_g": -1}, "above 0"),
        ("paper", {"tau_g": "nan"}, "above 0"),
        ("paper", {"tau_g": "normal:10"}, "normal:MEAN,SD"),
        ("paper", {"tau_g": "beta:1,1"}, "lognormal"),
    ],
)
def test_invalid_prior_is_rejected(model, overrides, message):
    with pytest.raises(InputError, match=message):
        build_prior(model, **overrides)


@pytest.mark.parametrize("name", MODELS)
def test_prior_serialization_round_trips(name):
    assert Prior.from_dict(MODELS[name].to_dict()) == MODELS[name]


def test_serialized_prior_has_the_stored_format():
    assert json.dumps(MODELS["default"].to_dict()) == (
        '{"tau_l": {"kind": "Ratio", "ratio": 10}, "tau_g": {"kind": "Frugal", "k": 1.5}, '
        '"rho": {"kind": "Anchored", "k": 2}, "squared": true, "offset": null, '
        '"normalised": true, "weighted": true, "adaptive": true}'
    )
