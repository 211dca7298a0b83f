"""Build `Regions` on a result's grid from a label image, masks or shapes."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from distmcmc.config.data import ImageSource, RowOrder
from distmcmc.errors import InputError
from distmcmc.formats.grid import list_image_notes, match_to_grid
from distmcmc.formats.lazy import iterate_slabs
from distmcmc.formats.resample import OffScanCount
from distmcmc.formats.sources import open_source
from distmcmc.model.scan import SEGMENT_DIM
from distmcmc.pipeline.result import resolve_result
from distmcmc.regions.mask_stacks import split_mask_stack
from distmcmc.regions.partition import Regions
from distmcmc.regions.shapes import Shape, read_shapes
from distmcmc.storage.accessors import get_frame_dims, get_map
from distmcmc.storage.location import ResultOrStore

type RegionSource = ImageSource | Mapping[str, ImageSource | Shape]
type RegionNames = Sequence[str] | Mapping[int, str] | Mapping[str, str]

MAX_REGION_COUNT = 4096
_SLAB_PIXEL_COUNT = 2**20


class _Mask(NamedTuple):
    is_inside: NDArray[np.bool_]
    off_scan: OffScanCount | None
    notes: list[str]


def define_regions(
    result: ResultOrStore,
    source: RegionSource,
    names: RegionNames | None = None,
    *,
    row_order: RowOrder | None = None,
) -> Regions:
    """Read regions, and match them to the grid of a result.

    Parameters
    ----------
    result
        A result from `sample` or `open_result`, or the path of its store.
    source
        A label image or a stack of masks, as a file or an array; a DICOM segmentation; a JSON file
        of shapes; or a mapping from names to masks, `Ellipse` and `Box` objects. Masks and shapes
        may overlap. An image without a frame axis applies to every frame.
    names
        The names of labels 1, 2, ..., or a mapping from the labels to select to their names. The
        default is the attribute `names` of a DataArray, the segment labels of a DICOM
        segmentation, or else the label values. Not allowed for a mapping or a JSON file.
    row_order
        "same" or "reversed": the row order of a region file relative to the scan, where their
        formats leave it ambiguous.

    Returns
    -------
    Regions
        Between 1 and 4,096 regions, each with at least one pixel on the grid.

    Raises
    ------
    InputError
        If `source` cannot be matched to the grid, a region is empty, or a name is invalid.
    """
    grid = get_map(resolve_result(result))
    if isinstance(source, str | os.PathLike) and Path(source).suffix.lower() == ".json":
        source = read_shapes(Path(source))
    if isinstance(source, Mapping):
        if names is not None:
            raise InputError("The keys of the regions already define their names: omit --names.")
        return _build_from_masks(grid, source, row_order)
    image = open_source(source, role="labels")
    if names is None and isinstance(source, xr.DataArray):
        names = source.attrs.get("names")
    stack = split_mask_stack(image, grid)
    if stack is None:
        return _build_from_labels(grid, image, names, row_order)
    name_by_label = _assign_names(set(stack.masks), stack.names if names is None else names)
    _validate_names(list(name_by_label.values()))
    _require_labels(name_by_label, set(stack.masks))
    masks = {name: stack.masks[label] for label, name in name_by_label.items()}
    return _build_from_masks(grid, masks, row_order)


def _build_from_labels(
    grid: xr.DataArray, image: xr.DataArray, names: RegionNames | None, row_order: RowOrder | None
) -> Regions:
    """Build disjoint regions from a label image. Cell i + 1 is region i."""
    matched_image = match_to_grid(image, grid, "labels", row_order)
    labels = _collapse_frames(matched_image.image)
    name_by_label = _assign_names(_find_labels(image.data), names)
    region_names = _validate_names(list(name_by_label.values()))
    _require_labels(name_by_label, _find_labels(labels))
    region_count = len(region_names)
    region_indices = np.argsort(list(name_by_label))
    sorted_labels = np.sort(list(name_by_label))
    cell_labels = np.zeros(labels.shape, np.min_scalar_type(region_count))
    for cell_slab, label_slab in zip(
        iterate_slabs(cell_labels, _SLAB_PIXEL_COUNT),
        iterate_slabs(labels, _SLAB_PIXEL_COUNT),
        strict=True,
    ):
        indices = np.searchsorted(sorted_labels, label_slab).clip(max=region_count - 1)
        is_selected = sorted_labels[indices] == label_slab
        cell_slab[...] = np.where(is_selected, region_indices[indices] + 1, 0)
    off_scan = {
        name_by_label[label]: count
        for label, count in matched_image.off_scan.items()
        if label in name_by_label
    }
    membership = np.eye(region_count, region_count + 1, k=1, dtype=bool)
    notes = tuple(list_image_notes(image, "labels"))
    return Regions(region_names, cell_labels, membership, off_scan, notes)


def _find_labels(image: NDArray[np.generic]) -> set[int]:
    """Return the distinct nonzero values of `image`, rounded to integers."""
    slabs = iterate_slabs(image, _SLAB_PIXEL_COUNT)
    return {round(float(value)) for slab in slabs for value in np.unique(np.asarray(slab))} - {0}


def _assign_names(labels: set[int], names: RegionNames | None) -> dict[int, str]:
    """Return the name of each selected label, from the `labels` that the image contains."""
    if names is None:
        return {label: str(label) for label in sorted(labels)}
    if isinstance(names, Mapping):
        if not all(str(label).strip().isdecimal() for label in names):
            raise InputError(
                f"--names has the labels {list(names)}: specify integers, as in 1=left,2=right."
            )
        return {int(label): name for label, name in names.items()}
    name_list = [names] if isinstance(names, str) else list(names)
    if max(labels, default=0) > len(name_list):
        raise InputError(
            f"--names has {len(name_list)} names, but the maximum label is {max(labels)}: name "
            "every label, or select labels, as in 1=left,2=right."
        )
    return dict(enumerate(name_list, 1))


def _build_from_masks(
    grid: xr.DataArray, sources: Mapping[str, ImageSource | Shape], row_order: RowOrder | None
) -> Regions:
    """Build regions by partition refinement: each mask splits every cell that it intersects."""
    names = _validate_names(list(sources))
    cell_labels = np.zeros((), np.int32)
    membership = np.zeros((len(names), 1), bool)
    off_scan = {}
    notes = []
    for region_index, (name, source) in enumerate(sources.items()):
        mask = _read_mask(name, source, grid, row_order)
        notes += mask.notes
        if mask.off_scan and mask.off_scan.outside:
            off_scan[name] = mask.off_scan
        if not mask.is_inside.any():
            raise _create_empty_region_error(name)
        if mask.is_inside.ndim > cell_labels.ndim:
            cell_labels = np.broadcast_to(cell_labels, mask.is_inside.shape).copy()
        is_inside = np.broadcast_to(mask.is_inside, cell_labels.shape)
        split_cells, new_cell_offsets = np.unique(cell_labels[is_inside], return_inverse=True)
        cell_labels[is_inside] = membership.shape[1] + new_cell_offsets
        membership = np.hstack([membership, membership[:, split_cells]])
        membership[region_index, -len(split_cells) :] = True
    compact_labels = cell_labels.astype(np.min_scalar_type(membership.shape[1]))
    return Regions(names, compact_labels, membership, off_scan, tuple(dict.fromkeys(notes)))


def _read_mask(
    name: str, source: ImageSource | Shape, grid: xr.DataArray, row_order: RowOrder | None
) -> _Mask:
    """Rasterise a shape on `grid`, or read a mask image and match it to `grid`."""
    if isinstance(source, Shape):
        is_inside = source.create_mask(grid)
        outside_count = source.count_pixels_outside(grid) if is_inside.any() else 0
        total_count = outside_count + int(is_inside.sum())
        return _Mask(is_inside, OffScanCount(outside_count, total_count), [])
    try:
        image = open_source(source, role="mask")
        if SEGMENT_DIM in image.dims:
            image = image.max(SEGMENT_DIM, keep_attrs=True)
        matched_image = match_to_grid(image, grid, "mask", row_order)
    except InputError as error:
        raise InputError(f"Region {name!r}: {error}") from error
    is_inside = _collapse_frames(matched_image.image).astype(bool, copy=False)
    return _Mask(is_inside, matched_image.off_scan.get(1), list_image_notes(image, "mask"))


def _collapse_frames(image: xr.DataArray) -> NDArray[np.integer | np.bool_]:
    """Load `image`, and drop its frame axis if all frames are equal."""
    values = image.data
    if get_frame_dims(image):
        first_frame = np.asarray(values[0])
        if all((first_frame == frame).all() for frame in values[1:]):
            return first_frame
    return np.asarray(values)


def _validate_names(names: Sequence[str]) -> tuple[str, ...]:
    if not 0 < len(names) <= MAX_REGION_COUNT:
        raise InputError(f"There are {len(names):,} regions: specify 1 to {MAX_REGION_COUNT:,}.")
    for name, count in Counter(names).items():
        if not (isinstance(name, str) and name.strip() and name.isprintable()):
            raise InputError(f"The region name {name!r} is invalid: specify one line of text.")
        if count > 1:
            raise InputError(f"{count} regions are named {name!r}: specify unique names.")
    return tuple(names)


def _require_labels(name_by_label: Mapping[int, str], available_labels: set[int]) -> None:
    for label, name in name_by_label.items():
        if label not in available_labels:
            raise _create_empty_region_error(name)


def _create_empty_region_error(name: str) -> InputError:
    return InputError(f"Region {name!r} has 0 pixels on the scan's grid: redraw it, or omit it.")
