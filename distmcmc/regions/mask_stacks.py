"""Split region images that hold one mask per region: segmentations and stacks of volumes."""

from collections import Counter
from typing import NamedTuple

import xarray as xr

from distmcmc.errors import InputError
from distmcmc.formats.axes import get_shared_selection, has_unnamed_axes
from distmcmc.formats.grid_geometry import find_shared_geometry
from distmcmc.model.scan import SEGMENT_DIM, get_spatial_dims


class MaskStack(NamedTuple):
    """Masks keyed by their 1-based label, and their names if the file defines any."""

    masks: dict[int, xr.DataArray]
    names: dict[int, str] | None


def split_mask_stack(image: xr.DataArray, grid: xr.DataArray) -> MaskStack | None:
    """Return the masks along the axis of `image` that `grid` lacks, or None for a label image."""
    if SEGMENT_DIM in image.dims:
        labels = image[SEGMENT_DIM].values.tolist()
        masks = {label: image.sel({SEGMENT_DIM: label}, drop=True) for label in labels}
        return MaskStack(masks, _make_unique_names(labels, image["segment_name"].values.tolist()))
    dim = _find_stack_dim(image, grid)
    if dim is None:
        return None
    masks = {}
    for index in range(image.sizes[dim]):
        mask = image.isel({dim: index}, drop=True)
        values = mask.round() if mask.dtype.kind == "f" else mask
        if ((values != 0) & (values != values.max())).any():
            raise InputError(
                f"The region image has {image.sizes[dim]} frames that do not match the scan's, and "
                f"frame {index} has several labels: supply one label image, or one mask per frame."
            )
        if values.any():
            masks[index + 1] = mask
    return MaskStack(masks, None)


def _find_stack_dim(image: xr.DataArray, grid: xr.DataArray) -> str | None:
    """Return the dimension of `image` that enumerates masks, or None if there is none."""
    if has_unnamed_axes(image):
        has_extra_axis = image.ndim == len(get_spatial_dims(grid)) + 1
        candidates = [image.dims[0]] if has_extra_axis else []
    else:
        candidates = [dim for dim in image.dims if dim not in grid.dims or dim == "time"]
    frame_count = grid.shape[0] if grid.ndim > len(get_spatial_dims(grid)) else 1
    selection = grid.attrs.get("selected", {})
    selected_dims = get_shared_selection(image, grid)
    for dim in candidates:
        # Converters store a file's detectors or frames as slices, so those are not regions.
        is_slice_axis = dim == "z" and (selection or find_shared_geometry(image, grid))
        is_frame_axis = dim != "window" and image.sizes[dim] == frame_count
        if image.sizes[dim] > 1 and not (dim in selected_dims or is_slice_axis or is_frame_axis):
            return str(dim)
    return None


def _make_unique_names(labels: list[int], names: list[str]) -> dict[int, str]:
    """Return the name of each label, with the label appended to an empty or repeated name."""
    name_counts = Counter(names)
    return {
        label: name if name and name_counts[name] == 1 else f"{name} {label}".strip()
        for label, name in zip(labels, names, strict=True)
    }
