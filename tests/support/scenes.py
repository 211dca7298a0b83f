"""Random scenes with a known truth: sharp, smooth and textured, at several blurs and count levels.

The constants of the default prior were tuned on `create_tuning_scenes`. The scenes of
`create_held_out_scenes` were not used for tuning.
"""

import itertools
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from distmcmc.model.psf import Psf

_OVERSAMPLING = 4  # Shapes are rasterized on a finer grid, to give partial-volume pixels.
_BODY_SEMI_AXIS_RANGE = (0.7, 0.95)


class Scene(NamedTuple):
    """An activity, and its Poisson counts after a Gaussian blur of `sigma` pixels."""

    name: str
    truth: np.ndarray
    counts: np.ndarray
    sigma: float

    @property
    def psf(self) -> Psf:
        return Psf.create_gaussian([self.sigma] * self.truth.ndim, self.truth.shape)


def simulate_scene(name: str, truth: np.ndarray, sigma: float, rng: np.random.Generator) -> Scene:
    psf = Psf.create_gaussian([sigma] * truth.ndim, truth.shape)
    expected_counts = psf.convolve(truth) / psf.convolve(np.ones(truth.shape))
    return Scene(name, truth, rng.poisson(expected_counts), sigma)


def _draw_elliptical_radius(length, rng, semi_axis_range, max_offset=0.55):
    """Draw a rotated ellipse in [-1, 1]², and return a radius that is 1 on its outline."""
    centre = rng.uniform(-max_offset, max_offset, (2, 1, 1))
    y, x = np.mgrid[-1 : 1 : length * 1j, -1 : 1 : length * 1j] - centre
    rotated = (x + 1j * y) * np.exp(1j * rng.uniform(0, np.pi))
    first_semi_axis = rng.uniform(*semi_axis_range)
    second_semi_axis = rng.uniform(*semi_axis_range)
    return np.hypot(rotated.real / first_semi_axis, rotated.imag / second_semi_axis)


def _draw_body_mask(length, rng):
    return _draw_elliptical_radius(length, rng, _BODY_SEMI_AXIS_RANGE, max_offset=0.05) < 1


def _draw_gaussian_field(length, rng, exponent):
    """Draw a standardized Gaussian random field with the amplitude frequency^-`exponent`."""
    frequency = np.hypot(*np.meshgrid(*[np.fft.fftfreq(length)] * 2)) + 2 / length
    white_noise = rng.normal(size=(length, length))
    field = np.fft.ifft2(np.fft.fft2(white_noise) / frequency**exponent).real
    return (field - field.mean()) / field.std()


def _draw_ellipses(length, rng, is_domed):
    fine_length = length * _OVERSAMPLING
    image = np.where(_draw_body_mask(fine_length, rng), rng.uniform(0.05, 0.3), 0)
    for semi_axis_range in [(0.12, 0.35)] * 4 + [(0.03, 0.12)] * 5:
        radius = _draw_elliptical_radius(fine_length, rng, semi_axis_range)
        level = rng.uniform(0, 1)
        dome = np.sqrt(np.maximum(1 - radius**2, 0))
        image = image + level * dome if is_domed else np.where(radius < 1, level, image)
    return image.reshape(length, _OVERSAMPLING, length, _OVERSAMPLING).mean((1, 3))


def _draw_smooth_organs(length, rng):
    return ndimage.gaussian_filter(_draw_ellipses(length, rng, is_domed=False), 1.5)


def _draw_blobs(length, rng):
    image = 0
    for _ in range(12):
        radius = _draw_elliptical_radius(length, rng, (0.05, 0.3), max_offset=0.7)
        image += rng.uniform(0.2, 1) * np.exp(-(radius**2))
    return 0.05 + image


def _draw_tissue(length, rng):
    body = ndimage.gaussian_filter(1.0 * _draw_body_mask(length, rng), 1)
    return (0.01 + body) * np.exp(0.6 * _draw_gaussian_field(length, rng, 1.7))


def _draw_fibres(length, rng):
    fibres = sum(np.exp(-((_draw_gaussian_field(length, rng, 3.5) / 0.08) ** 2)) for _ in range(2))
    modulation = np.exp(0.4 * _draw_gaussian_field(length, rng, 3))
    return 0.1 + ndimage.gaussian_filter(fibres, 0.6) * modulation


#: Functions of (axis length, random generator) that draw a square activity image.
SCENE_GENERATORS = {
    "sharp discs": partial(_draw_ellipses, is_domed=False),
    "sharp domes": partial(_draw_ellipses, is_domed=True),
    "smooth blobs": _draw_blobs,
    "smooth organs": _draw_smooth_organs,
    "textured tissue": _draw_tissue,
    "textured fibres": _draw_fibres,
}


def _create_scenes(
    seed: int, conditions: list[tuple[float, float]], scenes_per_kind: int, length: int
) -> list[Scene]:
    """Create scenes of every kind, cycling through the (sigma, peak counts) of `conditions`."""
    rng = np.random.default_rng(seed)
    condition_cycle = itertools.cycle(conditions)
    scenes = []
    for kind, draw_image in SCENE_GENERATORS.items():
        for _ in range(scenes_per_kind):
            sigma, peak_counts = next(condition_cycle)
            image = draw_image(length, rng)
            truth = image * peak_counts / image.max()
            scenes.append(simulate_scene(f"{kind} {sigma} {peak_counts}", truth, sigma, rng))
    return scenes


def create_tuning_scenes() -> list[Scene]:
    conditions = [(0.8, 30), (1.3, 300), (2.2, 100), (1.3, 10), (1.8, 1000)]
    return _create_scenes(1, conditions, scenes_per_kind=2, length=80)


def create_held_out_scenes() -> list[Scene]:
    conditions = [(0.7, 15), (3.0, 500), (1.5, 60), (1.0, 2000), (2.0, 20), (0.7, 200), (2.5, 150)]
    return _create_scenes(2, conditions, scenes_per_kind=3, length=104)


def load_scenes(directory: Path) -> list[Scene]:
    """Load the .npz files of `directory`, which have the arrays `truth`, `counts` and `sigma`."""
    scenes = []
    for path in sorted(directory.glob("*.npz")):
        with np.load(path) as arrays:
            scenes.append(
                Scene(path.stem, arrays["truth"], arrays["counts"], float(arrays["sigma"]))
            )
    return scenes
