"""Posteriors of arrays in memory, for `run_chains`."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from distmcmc.model.edges import Edges
from distmcmc.model.forward import create_forward_model
from distmcmc.model.operators import ConvolutionOperator
from distmcmc.model.posterior import Posterior
from distmcmc.model.prior import MODELS, Prior
from distmcmc.model.psf import Psf
from distmcmc.model.spec import ModelSpec
from distmcmc.sampling.adaptation import build_posterior
from distmcmc.simulation import simulate


class BenchmarkCase(NamedTuple):
    """An organ scene of the benchmarks."""

    shape: tuple[int, ...]
    sigma_px: float


CASES = {"2d": BenchmarkCase((128, 128), 1.3), "3d": BenchmarkCase((32, 32, 32), 1.0)}


class TimedDraws(NamedTuple):
    """One chain's draws, and their cost."""

    activity: np.ndarray  # (draw, ...)
    hyperparameters: dict[str, np.ndarray]  # (draw,)
    cpu_seconds: float  # Without compilation and warm-up.
    steps_per_draw: float = 1


def create_posterior(
    counts: np.ndarray,
    psf: Psf,
    prior: Prior,
    exposure: ArrayLike = 1.0,
    background: ArrayLike = 0.0,
    gamma: Sequence[float] | None = None,
) -> Posterior:
    """Create the posterior of a scan with no dropped pixel. `gamma` has a weight for each axis."""
    shape = counts.shape
    forward = create_forward_model(
        counts,
        np.broadcast_to(exposure, shape),
        np.broadcast_to(background, shape),
        ConvolutionOperator(psf, shape),
    )
    edges = Edges.create_uniform(shape, gamma or (1.0,) * len(shape))
    return Posterior(forward, prior, edges, pixel_count=counts.size, component_count=1)


def fit_default_prior(posterior: Posterior, seed: int = 0) -> Posterior:
    """Add the edge weight factors and the smoothing kernel that a run would estimate."""
    forward = posterior.forward
    spec = ModelSpec(
        forward.counts,
        forward.exposure,
        forward.background,
        forward.operator,
        posterior.prior,
        posterior.edges,
    )
    return build_posterior(spec, seed).posterior


def create_default_posterior(case: str) -> Posterior:
    """Create the default model's posterior for one of `CASES`."""
    shape, sigma_px = CASES[case]
    counts = simulate("organs", shape=shape, peak=100, sigma=sigma_px, seed=7).counts.values
    psf = Psf.create_gaussian([sigma_px] * len(shape), shape)
    return fit_default_prior(create_posterior(counts, psf, MODELS["default"]))


def copy_chain_state(source, target):
    """Continue the chains of `source` on `target`, as a resume does."""
    target.tiles[0].import_state(source.tiles[0].export_state)
    target.tiles[0].import_step_sizes(source.tiles[0].export_step_sizes())
    for name, values in target.scalars.items():
        values[...] = source.scalars[name]
    target.sweep_count = source.sweep_count
