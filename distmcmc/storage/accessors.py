"""Typed access to an open result: its variables, metadata and quality flags."""

from collections.abc import Mapping

import xarray as xr

from distmcmc.model.scan import SPATIAL_DIMS
from distmcmc.storage.metadata import RunMetadata

NOT_CONVERGED = "NOT CONVERGED"
POOR_FIT = "POOR FIT"
APPROXIMATE = "APPROXIMATE"

_NON_FRAME_DIMS = (*SPATIAL_DIMS, "chain", "draw", "region")


def get_metadata(result: xr.DataTree) -> RunMetadata:
    """Parse the root attributes of `result`. Changing the returned copy does not affect it."""
    return RunMetadata.from_attributes(result.attrs)


def get_variable(result: xr.DataTree, path: str) -> xr.DataArray:
    """Return the variable at `path`, such as "maps/mean". Raise `KeyError` if there is none."""
    variable = result[path]
    if not isinstance(variable, xr.DataArray):
        raise KeyError(f"{path} is a group, not a variable")
    return variable


def get_map(result: xr.DataTree, name: str = "mean") -> xr.DataArray:
    """Return the map `name` with the attributes, and thus the geometry, of the input scan."""
    image = get_variable(result, f"maps/{name}")
    return xr.DataArray(image.data, image.coords, image.dims, attrs=result.attrs["scan"])


def get_frame_dims(image: xr.DataArray | xr.Dataset) -> list[str]:
    """Return the frame axis, `time` or `gate`, in a list that is empty if there is none."""
    return [str(dim) for dim in image.dims if dim not in _NON_FRAME_DIMS]


def compute_measured_activity(result: xr.DataTree) -> xr.DataArray | None:
    """Return the counts over the exposure: the input in the result's unit, NaN where missing.

    Return None for a run with a system matrix, whose data are not on the image grid.
    """
    counts = get_variable(result, "observed_data/counts")
    exposure = get_variable(result, "constant_data/exposure")
    return counts / exposure.where(exposure > 0) if "x" in counts.dims else None


def get_quality_flags(metadata: RunMetadata) -> dict[str, bool]:
    """Return the flags that accompany every reported number, as coordinates or columns."""
    return {
        "converged": metadata.is_converged,
        "fit_passed": metadata.get_fit().has_passed,
        "approximate": metadata.is_approximate,
    }


def list_warning_labels(flags: Mapping[str, object]) -> list[str]:
    """Return a label for each flag from `get_quality_flags` that indicates a problem."""
    applies_by_label = {
        NOT_CONVERGED: not flags["converged"],
        POOR_FIT: not flags["fit_passed"],
        APPROXIMATE: flags["approximate"],
    }
    return [label for label, applies in applies_by_label.items() if applies]


def format_warnings(flags: Mapping[str, object]) -> str:
    """Join the result of `list_warning_labels` with commas."""
    return ", ".join(list_warning_labels(flags))
