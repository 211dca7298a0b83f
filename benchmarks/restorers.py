"""Standard restoration methods. Each yields estimates over a grid of its tuning parameters."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from scipy import ndimage, optimize
from scipy.special import kl_div

from distmcmc.model.psf import Psf

type Estimates = Iterator[np.ndarray]
type Penalty = Callable[[np.ndarray], tuple[float, np.ndarray]]


def restore_by_gaussian_filter(counts: np.ndarray, _: Psf | None = None) -> Estimates:
    for sigma in np.geomspace(0.3, 8, 24):
        yield ndimage.gaussian_filter(counts.astype(float), sigma, mode="reflect")


def restore_by_richardson_lucy(counts: np.ndarray, psf: Psf) -> Estimates:
    """Run up to 1,000 iterations, and yield estimates with and without a Gaussian post-filter."""
    border_normalizer = psf.convolve(np.ones(counts.shape))
    sensitivity = psf.convolve_adjoint(1 / border_normalizer)
    image = np.full(counts.shape, counts.mean())
    reported_iterations = set(np.geomspace(1, 1000, 30).round())
    for iteration in range(1, 1001):
        image = image * psf.convolve_adjoint(counts / (psf.convolve(image) + 1e-12)) / sensitivity
        if iteration in reported_iterations:
            yield image
            for sigma in 0.4, 0.5, 0.6, 0.8, 1, 1.25, 1.5, 2, 2.5, 3:
                yield ndimage.gaussian_filter(image, sigma, mode="reflect")


def _get_forward_neighbours(image: np.ndarray) -> np.ndarray:
    """Return (axes, *image): each pixel's next neighbour along each axis, or itself at the end."""
    return np.stack(
        [
            image.take([*range(1, length), length - 1], axis)
            for axis, length in enumerate(image.shape)
        ]
    )


def _accumulate_gradient(pixel_terms: np.ndarray, neighbour_terms: np.ndarray) -> np.ndarray:
    """Sum the partial derivatives with respect to each pixel and to its forward neighbours."""
    shifted_terms = (np.roll(terms, 1, axis) for axis, terms in enumerate(neighbour_terms))
    return pixel_terms.sum(0) + sum(shifted_terms)


def _compute_total_variation(image: np.ndarray) -> tuple[float, np.ndarray]:
    """Return the smoothed isotropic total variation and its gradient."""
    differences = _get_forward_neighbours(image) - image
    norm = np.sqrt((differences * differences).sum(0) + 1e-4)
    return norm.sum(), _accumulate_gradient(-differences / norm, differences / norm)


def _compute_relative_difference(image: np.ndarray) -> tuple[float, np.ndarray]:
    """Return the relative difference penalty (Nuyts et al., 2002; γ = 2) and its gradient."""
    neighbours = _get_forward_neighbours(image)
    differences = neighbours - image
    ratio = differences / (neighbours + image + 2 * abs(differences) + 1e-6)
    odd_term = 2 * ratio * (1 - abs(ratio))
    even_term = -(ratio**2)
    gradient = _accumulate_gradient(even_term - odd_term, even_term + odd_term)
    return (differences * ratio).sum(), gradient


def _restore_by_penalized_likelihood(penalty: Penalty, counts: np.ndarray, psf: Psf) -> Estimates:
    """Yield Poisson MAP estimates at 13 penalty weights, each warm-started from the previous one.

    L-BFGS optimises the square root of the image, in which the likelihood's curvature is nearly
    uniform.
    """
    border_normalizer = psf.convolve(np.ones(counts.shape))

    def compute_objective(root: np.ndarray, weight: float) -> tuple[float, np.ndarray]:
        image = root.reshape(counts.shape) ** 2
        rate = psf.convolve(image) / border_normalizer + 1e-9
        penalty_value, penalty_gradient = penalty(image)
        gradient = psf.convolve_adjoint((1 - counts / rate) / border_normalizer)
        gradient += weight * penalty_gradient
        return kl_div(counts, rate).sum() + weight * penalty_value, 2 * root * gradient.ravel()

    estimate = psf.convolve(counts).ravel()
    for weight in np.geomspace(0.001, 3, 13):
        solution = optimize.minimize(
            compute_objective,
            np.sqrt(estimate + 0.01),
            args=(weight,),
            method="L-BFGS-B",
            jac=True,
            options={"maxiter": 400, "maxcor": 5},
        )
        estimate = solution.x**2
        yield estimate.reshape(counts.shape)


RESTORERS = {
    "Gaussian": restore_by_gaussian_filter,
    "RL": restore_by_richardson_lucy,
    "TV": partial(_restore_by_penalized_likelihood, _compute_total_variation),
    "RDP": partial(_restore_by_penalized_likelihood, _compute_relative_difference),
}
