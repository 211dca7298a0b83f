"""Parsing and validation of JSON shape files."""

import numpy as np
import pytest
import xarray as xr

from distmcmc import InputError
from distmcmc.regions import Box, Ellipse
from distmcmc.regions.shapes import read_shapes


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_keywords_are_case_insensitive_and_names_case_sensitive(tmp_path, encoding):
    text = """{
        "Läsion": {"Shape": "ELLIPSE", "Center": [4, 3], "radius": 2, "unit": "MM"},
        "läsion": {"shape": " Box", "FIRST": [1, 1], "last": [3, 4]}
    }"""
    (tmp_path / "shapes.json").write_text(text, encoding)
    expected = {"Läsion": Ellipse([4, 3], 2, "mm"), "läsion": Box([1, 1], [3, 4])}
    assert read_shapes(tmp_path / "shapes.json") == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"a": {"shape": "box"}, "a": {"shape": "box"}}', "the key 'a' 2 times"),
        ('{"a": {"shape": "star"}}', "Region 'a' has the shape 'star'"),
        ('{"a": {"shape": "box", "first": 1, "last": 2, "units": "mm"}}', "specify first and last"),
        ('[{"shape": "box"}]', "not a JSON object"),
        ('{"a": {"shape": "box", "first": [null, 1], "last": [2, 2]}}', "null or NaN"),
    ],
)
def test_invalid_shape_error_names_the_cause(tmp_path, text, message):
    (tmp_path / "shapes.json").write_text(text)
    grid = xr.DataArray(np.zeros((4, 4)), dims=("y", "x"))
    with pytest.raises(InputError, match=message):
        read_shapes(tmp_path / "shapes.json")["a"].create_mask(grid)
