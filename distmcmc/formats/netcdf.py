"""The netCDF-4 writer, based on xarray: the groups of a result, with nested attributes as JSON."""

import json
from collections.abc import Hashable, Mapping
from pathlib import Path

import numpy as np
import xarray as xr

from distmcmc.formats.export_image import ExportImage


def select_groups(result: xr.DataTree, variable: str | None) -> xr.DataTree:
    """Return a copy of the entire result, or of the map `variable` only, with annotated maps."""
    tree = result.copy()
    if variable is not None:
        maps = tree["maps"].to_dataset()[[variable]]
        tree = xr.DataTree.from_dict({"/": xr.Dataset(attrs=result.attrs), "maps": maps})
    for name, array in tree["maps"].variables.items():
        if name in tree["maps"].data_vars:
            array.attrs["distmcmc"] = ExportImage.from_result(result, str(name)).create_metadata()
    return tree


def write_netcdf(tree: xr.DataTree, path: Path) -> list[str]:
    """Write a `tree` from `select_groups`, whose attributes are encoded in place.

    The returned list of notes is empty.
    """
    for node in tree.subtree:
        node.attrs = _encode_attributes(node.attrs)
        for variable in node.variables.values():
            variable.attrs = _encode_attributes(variable.attrs)
            variable.encoding = {}  # Zarr's codecs and fill values do not apply.
    tree.to_netcdf(path, engine="netcdf4")
    return []


def _encode_attributes(attributes: Mapping[Hashable, object]) -> dict[Hashable, object]:
    """Encode the types that netCDF lacks: booleans as 0 or 1, nesting as JSON, None by omission."""
    encoded_attributes: dict[Hashable, object] = {}
    for name, value in attributes.items():
        if isinstance(value, dict | list | tuple):
            encoded_attributes[name] = json.dumps(value)
        elif value is not None:
            encoded_attributes[name] = np.int8(value) if isinstance(value, bool) else value
    return encoded_attributes
