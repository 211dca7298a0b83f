"""`RunConfig`, and the signatures that are generated from its declarations."""

import inspect
import pickle
from dataclasses import fields, replace
from pathlib import Path

import numpy as np
import pytest

import distmcmc
from distmcmc.config import RunConfig
from distmcmc.config.run import RunOptions
from distmcmc.model.prior import MODELS

OPTIONS = {
    "select": {"detector": 1},
    "spacing": "3,2,2mm",
    "fwhm": "2px",
    "mask": Path("Doe.npy"),
    "background": "scatter",
    "grain": "off",
    "model": MODELS["paper"],
    "tau_l": "normal:100,1",
    "draws": 8.0,
    "disk_budget": "2GB",
    "threads": 2,
    "cluster": "auto",
    "checkpoint_interval": "10min",
    "job": "Doe",
}


def test_values_are_parsed_into_their_sections():
    config = RunConfig.from_options(OPTIONS)
    assert (config.data.spacing, config.data.grain) == ([3, 2, 2], 0)
    assert (config.sampler.draws, config.sampler.disk_budget) == (8, 2 * 10**9)
    assert config.execution.checkpoint_interval == 600
    assert config.input_paths == [Path("Doe.npy")]


def test_sections_are_unchanged_by_replace_and_pickle():
    config = RunConfig.from_options(OPTIONS)
    assert pickle.loads(pickle.dumps(config)) == config
    for section_field in fields(config):
        section = getattr(config, section_field.name)
        assert replace(section) == section


def test_stored_settings_have_the_released_keys_and_no_path_or_array():
    config = RunConfig.from_options(OPTIONS | {"labels": np.ones((2, 2))})
    expected = {
        "chains": 4,
        "warmup": None,
        "draws": 8,
        "keep": None,
        "seed": 0,
        "workers": None,
        "threads": 2,
        "model": "custom",
        "sampler": None,
        "fwhm": "2px",
        "noise": "poisson",
    }
    settings = config.get_stored_settings()
    assert expected.items() <= settings.items()
    assert "Doe" not in repr(settings)
    assert "labels" not in settings


def test_no_two_sections_declare_the_same_name():
    config = RunConfig()
    names = [name for field in fields(config) for name in getattr(config, field.name).get_options()]
    assert sorted(names) == sorted(RunOptions.get_options())


@pytest.mark.parametrize(
    ("function_name", "positional_names"), [("sample", ["scan", "output"]), ("resume", ["store"])]
)
def test_every_parameter_is_in_the_signature_and_the_docstring(function_name, positional_names):
    function = getattr(distmcmc, function_name)
    parameters = inspect.signature(function).parameters
    keyword_names = [name for name in parameters if name not in positional_names]
    assert list(parameters)[: len(positional_names)] == positional_names
    assert all(parameters[name].kind == inspect.Parameter.KEYWORD_ONLY for name in keyword_names)
    assert {"draws", "workers", "progress"} <= set(keyword_names)
    assert all(f"\n{name} : " in function.__doc__ for name in parameters)


@pytest.mark.parametrize(
    ("function_name", "keyword", "message"),
    [
        ("sample", "chain", "Did you mean 'chains'"),
        ("resume", "seed", "unexpected keyword argument 'seed'"),
        ("run_batch", "job", "unexpected keyword argument 'job'"),
    ],
)
def test_an_unknown_keyword_raises_type_error(function_name, keyword, message, tmp_path):
    paths = [tmp_path / "input"] if function_name == "resume" else [tmp_path / "input", tmp_path]
    with pytest.raises(TypeError, match=message):
        getattr(distmcmc, function_name)(*paths, **{keyword: 1})
