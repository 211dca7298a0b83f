"""Select the pixel or plane that a plot shows. A position maps dimension names to indices."""

from collections.abc import Iterable, Mapping

import numpy as np
import xarray as xr

from distmcmc.errors import InputError
from distmcmc.model.scan import get_spatial_dims
from distmcmc.parsing.values import convert_to_integer
from distmcmc.storage.accessors import get_frame_dims, get_variable


def select_point(result: xr.DataTree, indices: Mapping[str, int]) -> dict[str, int]:
    """Validate `indices`, and complete them to an index along every dimension of the maps.

    The default frame is the one with the most counts, and the default pixel is the one with the
    highest posterior mean.
    """
    mean = get_variable(result, "maps/mean")
    point = {}
    for dim, value in indices.items():
        index = convert_to_integer(value)
        if index is None or not 0 <= index < mean.sizes.get(dim, 0):
            sizes = ", ".join(f"{name}: {size}" for name, size in mean.sizes.items())
            raise InputError(f"The result ({sizes}) has no {dim}={value}: indices start at 0.")
        point[dim] = index
    for dim in set(get_frame_dims(mean)) - set(point):
        counts = get_variable(result, "observed_data/counts")
        point[dim] = int(counts.sum(get_spatial_dims(counts)).values.argmax())
    subimage = mean.isel(point)
    if subimage.ndim:
        peak_indices = np.unravel_index(int(subimage.fillna(-1).data.argmax()), subimage.shape)
        point.update(zip(map(str, subimage.dims), map(int, peak_indices), strict=True))
    return {dim: point[dim] for dim in map(str, mean.dims)}


def select_plane(result: xr.DataTree, indices: Mapping[str, int]) -> dict[str, int]:
    """Return the position of `select_point` without its y and x indices."""
    if set(get_variable(result, "maps/mean").dims) <= {*indices, "y", "x"}:
        indices = {"y": 0, "x": 0, **indices}  # Avoids reading the mean to search for its peak.
    return drop_dims(select_point(result, indices), "yx")


def drop_dims(position: Mapping[str, int], dims: Iterable[str]) -> dict[str, int]:
    """Return `position` without the indices along `dims`."""
    dropped_dims = set(dims)
    return {dim: index for dim, index in position.items() if dim not in dropped_dims}


def format_position(result: xr.DataTree, position: Mapping[str, int]) -> str:
    """Format a position as a title, such as "frame 3 (6 s), z 12"."""
    coords = get_variable(result, "maps/mean").coords
    labels = []
    for dim, index in position.items():
        if dim != "time":
            labels.append(f"{dim} {index}")
        elif dim in coords:
            labels.append(f"frame {index} ({coords[dim].values[index]:g} s)")
        else:
            labels.append(f"frame {index}")
    return ", ".join(labels)
