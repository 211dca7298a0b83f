"""`Regions`: a set of possibly overlapping regions, stored as a partition of the image grid."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from distmcmc.errors import InputError
from distmcmc.formats.resample import OffScanCount
from distmcmc.tiling.boxes import Box, join_boxes


@dataclass(frozen=True)
class Regions:
    """Named regions on a result's grid, as returned by `define_regions`.

    Regions may overlap. The grid is therefore partitioned into disjoint cells, each holding the
    pixels that belong to the same set of regions. ``membership[:, cell_labels]`` gives one boolean
    mask per region.

    Attributes
    ----------
    names
        The region names, in the order of the dimension `region`.
    cell_labels
        The cell index of each pixel, with shape ([frame,] [z,] y, x). Cell 0 belongs to no region.
        The frame axis is present only if the regions differ between frames.
    membership
        Booleans with shape (region, cell): whether the region contains the cell.
    off_scan
        For each region that extends beyond the scan, its pixel counts outside it and in total.
    notes
        Messages about ambiguities in the headers of the region files.
    """

    names: tuple[str, ...]
    cell_labels: NDArray[np.integer]
    membership: NDArray[np.bool_]
    off_scan: Mapping[str, OffScanCount] = field(default_factory=dict)
    notes: tuple[str, ...] = ()

    def get_index(self, name: str) -> int:
        """Return the index of the region `name` in `names`, or raise an `InputError`."""
        if name not in self.names:
            raise InputError(f"There is no region {name!r}: choose one of {', '.join(self.names)}.")
        return self.names.index(name)

    def select_region(self, name: str) -> Regions:
        """Return a `Regions` that holds only the region `name`."""
        mask = self.membership[self.get_index(name)][self.cell_labels]
        return Regions((name,), mask.view(np.uint8), np.array([[False, True]]))

    def crop_to_box(self, box: Sequence[slice]) -> Regions:
        """Return the regions on the subgrid `box`, which has one slice per spatial axis."""
        frame_slices = [slice(None)] * (self.cell_labels.ndim - len(box))
        index = (*frame_slices, *box)
        return replace(self, cell_labels=self.cell_labels[index])

    def get_masks(self, index: int, box: Box) -> NDArray[np.bool_]:
        """Return the mask of region `index` in the spatial `box`, with frames if they differ."""
        return np.take(self.membership[index], self.crop_to_box(box.slices).cell_labels)

    def list_boxes(self, axis_count: int) -> list[Box]:
        """Return the bounding box of each region, along the last `axis_count` axes."""
        box_by_cell = {
            cell: Box.from_slices(slices[-axis_count:])
            for cell, slices in enumerate(ndimage.find_objects(self.cell_labels), 1)
            if slices
        }
        return [
            join_boxes([box_by_cell[cell] for cell in row.nonzero()[0] if cell in box_by_cell])
            for row in self.membership
        ]

    def compute_bounding_box(self, axis_count: int) -> tuple[slice, ...]:
        """Return the bounding box of all regions, as slices along the last `axis_count` axes."""
        axes = range(self.cell_labels.ndim)
        box = []
        for axis in axes[-axis_count:]:
            other_axes = tuple(other for other in axes if other != axis)
            indices = np.flatnonzero(self.cell_labels.any(other_axes))
            box.append(slice(int(indices[0]), int(indices[-1]) + 1))
        return tuple(box)
