"""Static phantoms, defined on normalised coordinates so that they can be rasterised at any size."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from distmcmc.simulation import paper_phantoms
from distmcmc.simulation.raster import Coordinates, Raster


@dataclass(frozen=True, kw_only=True)
class ScanDefaults:
    """A phantom's default arguments of `simulate`, and the numbers of axes that it supports."""

    shape: tuple[int, ...]
    peak: float
    sigma: float
    axis_counts: tuple[int, ...] = (2, 3)


@dataclass(frozen=True)
class Phantom(ScanDefaults):
    """A static phantom. `region_names` holds the names of labels 1, 2, ..."""

    rasterise: Callable[[Coordinates], Raster]
    region_names: tuple[str, ...]


class _Ellipsoid(NamedTuple):
    """An axis-aligned ellipsoid. `centre` and `semi_axes` are (z, y, x); z is ignored in 2D."""

    name: str
    centre: Sequence[float]
    semi_axes: Sequence[float]
    activity: float
    falloff: float = 0  # The relative decrease of the activity from the centre to the surface.

    def compute_radius(self, coordinates: Coordinates) -> NDArray[np.float64]:
        """Return the normalised distance from the centre, which is 1 on the surface."""
        ndim = len(coordinates)
        axes = zip(coordinates, self.centre[-ndim:], self.semi_axes[-ndim:], strict=True)
        squares = (((position - centre) / semi_axis) ** 2 for position, centre, semi_axis in axes)
        return np.asarray(np.sqrt(sum(squares)))


def _rasterise_ellipsoids(ellipsoids: Sequence[_Ellipsoid], coordinates: Coordinates) -> Raster:
    """Rasterise `ellipsoids` in order, each overwriting earlier ones. Equal names get one label."""
    region_names = _list_region_names(ellipsoids)
    activity = np.zeros(())
    labels = np.zeros((), np.uint8)
    for ellipsoid in ellipsoids:
        radius = ellipsoid.compute_radius(coordinates)
        ellipsoid_activity = ellipsoid.activity * (1 - ellipsoid.falloff * radius**2)
        activity = np.where(radius < 1, ellipsoid_activity, activity)
        labels = np.where(radius < 1, np.uint8(region_names.index(ellipsoid.name) + 1), labels)
    return Raster(activity, labels)


def _list_region_names(ellipsoids: Sequence[_Ellipsoid]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(ellipsoid.name for ellipsoid in ellipsoids))


_ORGANS = (
    _Ellipsoid("trunk", (0, 0, 0), (0.8, 0.9, 0.72), 0.1),
    _Ellipsoid("liver", (0, -0.2, -0.25), (0.45, 0.22, 0.33), 0.5, 0.3),
    _Ellipsoid("heart wall", (0.1, -0.58, 0.18), (0.25, 0.16, 0.18), 0.65),
    _Ellipsoid("heart chamber", (0.1, -0.58, 0.18), (0.14, 0.09, 0.1), 0.15),
    _Ellipsoid("right kidney", (-0.1, 0.25, -0.3), (0.2, 0.17, 0.1), 0.7, 0.2),
    _Ellipsoid("left kidney", (-0.1, 0.2, 0.32), (0.2, 0.17, 0.1), 0.8, 0.2),
    _Ellipsoid("bladder", (0, 0.66, 0), (0.15, 0.1, 0.13), 1.0),
    _Ellipsoid("cold lesion", (0, -0.22, -0.33), (0.1, 0.06, 0.06), 0.15),
    _Ellipsoid("hot lesion", (0, -0.12, 0.42), (0.07, 0.04, 0.04), 0.6),
)

_MOUSE = (
    _Ellipsoid("body", (0, 0, 0.05), (0.6, 0.55, 0.55), 0.15),
    _Ellipsoid("body", (0, 0, -0.62), (0.35, 0.32, 0.26), 0.15),  # Head.
    _Ellipsoid("body", (0, 0, 0.76), (0.08, 0.08, 0.2), 0.15),  # Tail.
    *(
        _Ellipsoid("body", (0, sign * 0.55, x), (0.12, 0.28, 0.06), 0.15)  # Legs.
        for sign in (-1, 1)
        for x in (-0.28, 0.38)
    ),
    _Ellipsoid("thyroid", (0, 0, -0.47), (0.12, 0.13, 0.05), 0.6),
    _Ellipsoid("liver", (0, -0.05, -0.1), (0.35, 0.36, 0.13), 0.5, 0.3),
    *(_Ellipsoid("kidneys", (0, sign * 0.25, 0.19), (0.14, 0.13, 0.09), 0.75) for sign in (-1, 1)),
    _Ellipsoid("bladder", (0, 0, 0.46), (0.16, 0.16, 0.08), 1.0),
)

# The z semi-axes are doubled, so that the spheres are round in a volume of proportions 1:2:2.
_SPHERES = (
    _Ellipsoid("cylinder", (0, 0, 0), (np.inf, 0.85, 0.85), 0.25),
    *(
        _Ellipsoid(
            f"sphere {index + 1}",
            (0, np.sin(index * np.pi / 3) / 2, np.cos(index * np.pi / 3) / 2),
            (2 * radius, radius, radius),
            1.0,
        )
        for index, radius in enumerate((0.05, 0.07, 0.09, 0.12, 0.15, 0.2))
    ),
)


def _rasterise_organs(coordinates: Coordinates) -> Raster:
    """Rasterise a trunk with a liver, a heart, two kidneys, a bladder, and hot and cold lesions."""
    activity, labels = _rasterise_ellipsoids(_ORGANS, coordinates)
    trunk_gradient = 1 - 0.3 * coordinates[-2]
    return Raster(np.where(labels == 1, activity * trunk_gradient, activity), labels)


def _rasterise_mouse(coordinates: Coordinates) -> Raster:
    """Rasterise a mouse, head to the left, with a thyroid, a liver, two kidneys and a bladder."""
    return _rasterise_ellipsoids(_MOUSE, coordinates)


def _rasterise_spheres(coordinates: Coordinates) -> Raster:
    """Rasterise a ring of six spheres of increasing size in a cylinder, at a contrast of 4:1."""
    return _rasterise_ellipsoids(_SPHERES, coordinates)


#: The static phantoms of `simulate`, by name.
PHANTOMS = {
    "sharp": Phantom(
        paper_phantoms.rasterise_sharp,
        paper_phantoms.REGION_NAMES,
        shape=paper_phantoms.SHAPE,
        peak=paper_phantoms.SHARP_PEAK,
        sigma=1.0,
        axis_counts=(2,),
    ),
    "smooth": Phantom(
        paper_phantoms.rasterise_smooth,
        paper_phantoms.REGION_NAMES,
        shape=paper_phantoms.SHAPE,
        peak=paper_phantoms.SMOOTH_PEAK,
        sigma=1.0,
        axis_counts=(2,),
    ),
    "mouse": Phantom(
        _rasterise_mouse,
        _list_region_names(_MOUSE),
        shape=paper_phantoms.SHAPE,
        peak=1000,
        sigma=1.0,
    ),
    "spheres": Phantom(
        _rasterise_spheres, _list_region_names(_SPHERES), shape=(24, 48, 48), peak=100, sigma=1.0
    ),
    "organs": Phantom(
        _rasterise_organs, _list_region_names(_ORGANS), shape=(128, 128), peak=100, sigma=1.3
    ),
}
