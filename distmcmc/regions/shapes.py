"""Geometric regions. A pixel belongs to a shape if the shape contains the pixel's centre."""

import json
import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from distmcmc.errors import InputError
from distmcmc.formats.read_errors import wrap_read_errors
from distmcmc.model.scan import get_spacing_mm, get_spatial_dims
from distmcmc.parsing.decoding import decode_text

_BOUNDARY_TOLERANCE = 1e-9  # A pixel centre on the boundary is inside, despite rounding errors.
_MAX_EVALUATED_PIXELS = 2**22


class _Axis(NamedTuple):
    """The position of an axis's first pixel and its signed step, in a shape's unit."""

    origin: float
    step: float


class Shape(ABC):
    """Base class of the shapes, whose lengths are in `unit`: "px" or "mm"."""

    unit: str

    def create_mask(self, grid: xr.DataArray) -> NDArray[np.bool_]:
        """Rasterise the shape on the spatial axes of `grid`, as booleans of shape ([z,] y, x)."""
        indices = [np.arange(grid.sizes[dim], dtype=float) for dim in get_spatial_dims(grid)]
        return self._evaluate_mask(grid, indices)

    def count_pixels_outside(self, grid: xr.DataArray) -> int:
        """Count the pixels that the shape would have beyond `grid`, if that were unbounded.

        An infinite bound means the grid's edge. A very large shape is subsampled.
        """
        sizes = [grid.sizes[dim] for dim in get_spatial_dims(grid)]
        max_axis_length = _MAX_EVALUATED_PIXELS ** (1 / len(sizes))
        indices = []
        pixels_per_sample = 1
        bounds = np.transpose(self._get_bounds(grid))
        for axis, size, axis_bounds in zip(self._get_axes(grid), sizes, bounds, strict=True):
            index_bounds = np.sort((axis_bounds - axis.origin) / axis.step)
            min_index, max_index = np.where(np.isinf(index_bounds), [0, size - 1], index_bounds)
            stride = math.ceil((max_index - min_index + 1) / max_axis_length)
            indices.append(np.arange(np.floor(min_index), np.ceil(max_index) + 1, stride))
            pixels_per_sample *= stride
        is_inside = self._evaluate_mask(grid, indices)
        is_on_grid = [
            (index >= 0) & (index < size) for index, size in zip(indices, sizes, strict=True)
        ]
        return int(is_inside.sum() - is_inside[np.ix_(*is_on_grid)].sum()) * pixels_per_sample

    @abstractmethod
    def _contains_points(
        self, grid: xr.DataArray, positions: Sequence[NDArray[np.float64]]
    ) -> NDArray[np.bool_]:
        """Return whether the shape contains each point of a sparse mesh, in the shape's unit."""

    @abstractmethod
    def _get_bounds(self, grid: xr.DataArray) -> NDArray[np.float64]:
        """Return the minimum and maximum position on each axis, with shape (2, axis count)."""

    def _evaluate_mask(
        self, grid: xr.DataArray, indices: Sequence[NDArray[np.float64]]
    ) -> NDArray[np.bool_]:
        """Evaluate the shape on the outer product of the pixel `indices` along each axis."""
        axes = zip(self._get_axes(grid), indices, strict=True)
        positions = [axis.origin + axis.step * index for axis, index in axes]
        return self._contains_points(grid, np.meshgrid(*positions, indexing="ij", sparse=True))

    def _get_axes(self, grid: xr.DataArray) -> list[_Axis]:
        if self.unit == "px":
            return [_Axis(0.0, 1.0)] * len(get_spatial_dims(grid))
        if self.unit != "mm":
            raise InputError(f"A shape's unit is {self.unit!r}: use px or mm.")
        axes = []
        for dim, step in get_spacing_mm(grid).items():
            if not step:
                raise InputError("The scan's pixel size is unknown: specify the shape in px.")
            first, last = grid[dim].values[[0, -1]]
            axes.append(_Axis(float(first), math.copysign(step, last - first)))
        return axes

    def _broadcast_to_axes(self, grid: xr.DataArray, *parameters: object) -> NDArray[np.float64]:
        """Return `parameters` with shape (parameter count, axis count)."""
        dims = get_spatial_dims(grid)
        try:
            values = np.array(
                [np.broadcast_to(np.array(value, float), len(dims)) for value in parameters]
            )
        except TypeError, ValueError:
            raise InputError(
                f"{self} does not match the scan's axes: specify a number for each of "
                f"{', '.join(dims)}."
            ) from None
        if np.isnan(values).any():
            raise InputError(f"{self} has a null or NaN: specify a number for each axis.")
        return values


@dataclass(frozen=True)
class Ellipse(Shape):
    """An axis-aligned disc, ellipse, ball or ellipsoid.

    It contains the pixels whose centre p satisfies ``sum(((p - centre) / radius) ** 2) <= 1``.

    Parameters
    ----------
    centre
        The position of the centre, in the order ([z,] y, x).
    radius
        One positive radius for all axes, or the semi-axes in the order ([z,] y, x).
    unit
        "px" for 0-based pixel indices, or "mm" for the scan's coordinates.
    """

    centre: Sequence[float]
    radius: float | Sequence[float]
    unit: str = "px"

    def _contains_points(
        self, grid: xr.DataArray, positions: Sequence[NDArray[np.float64]]
    ) -> NDArray[np.bool_]:
        centres, radii = self._broadcast_to_axes(grid, self.centre, self.radius)
        if not (radii > 0).all():
            raise InputError(f"{self} is empty: specify a radius above 0.")
        axes = zip(positions, centres, radii, strict=True)
        squared_distance = sum(
            ((position - centre) / radius) ** 2 for position, centre, radius in axes
        )
        return np.asarray(squared_distance <= 1 + _BOUNDARY_TOLERANCE)

    def _get_bounds(self, grid: xr.DataArray) -> NDArray[np.float64]:
        centres, radii = self._broadcast_to_axes(grid, self.centre, self.radius)
        return np.array([centres - radii, centres + radii])


@dataclass(frozen=True)
class Box(Shape):
    """An axis-aligned rectangle or cuboid.

    It contains the pixels whose centre p satisfies ``first <= p <= last`` along every axis.

    Parameters
    ----------
    first, last
        The inclusive lower and upper bounds, in the order ([z,] y, x).
    unit
        "px" for 0-based pixel indices, or "mm" for the scan's coordinates.
    """

    first: Sequence[float]
    last: Sequence[float]
    unit: str = "px"

    def _contains_points(
        self, grid: xr.DataArray, positions: Sequence[NDArray[np.float64]]
    ) -> NDArray[np.bool_]:
        is_inside = np.array(True)
        for position, first, last in zip(positions, *self._get_bounds(grid), strict=True):
            lower = first - _BOUNDARY_TOLERANCE
            upper = last + _BOUNDARY_TOLERANCE
            is_inside = is_inside & ((lower <= position) & (position <= upper))
        return is_inside

    def _get_bounds(self, grid: xr.DataArray) -> NDArray[np.float64]:
        return self._broadcast_to_axes(grid, self.first, self.last)


_SHAPE_CLASSES: dict[str, type[Ellipse | Box]] = {"ellipse": Ellipse, "box": Box}


def read_shapes(path: Path) -> dict[str, Shape]:
    """Read JSON such as {"left": {"shape": "ellipse", "centre": [40, 30], "radius": 9}}."""
    with wrap_read_errors(f"{path} as named shapes, each an ellipse or a box"):
        text = decode_text(path.expanduser().read_bytes())
        entries = json.loads(text, object_pairs_hook=_reject_duplicate_keys)
    if not isinstance(entries, dict):
        raise InputError(f"{path} is not a JSON object: map each region's name to its shape.")
    return {name: _parse_shape(name, entry) for name, entry in entries.items()}


def _reject_duplicate_keys[Value](pairs: list[tuple[str, Value]]) -> dict[str, Value]:
    """Build a dict from unique keys. `json` would keep a repeated key's last value only."""
    for key, count in Counter(key for key, _ in pairs).items():
        if count > 1:
            raise InputError(f"The shapes have the key {key!r} {count} times: specify it once.")
    return dict(pairs)


def _parse_shape(name: str, entry: object) -> Shape:
    """Build one shape. Keys and keywords may be in any case, and `centre` spelled `center`."""
    pairs = entry.items() if isinstance(entry, dict) else ()
    arguments = _reject_duplicate_keys([(_normalise_keyword(key), value) for key, value in pairs])
    shape_name = arguments.pop("shape", None)
    shape_class = _SHAPE_CLASSES.get(_normalise_keyword(shape_name))
    if shape_class is None:
        raise InputError(
            f'Region {name!r} has the shape {shape_name!r}: specify "shape": "ellipse" or "box".'
        )
    unit = _normalise_keyword(arguments.pop("unit", "px"))
    expected_keys = [field.name for field in fields(shape_class) if field.name != "unit"]
    if arguments.keys() != set(expected_keys):
        raise InputError(
            f"Region {name!r} has the keys {sorted(arguments)}: "
            f"specify {' and '.join(expected_keys)}, and optionally unit."
        )
    return shape_class(**arguments, unit=unit)


def _normalise_keyword(keyword: object) -> str:
    return str(keyword).strip().lower().replace("center", "centre")
