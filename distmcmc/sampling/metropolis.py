"""The paper's single-site Metropolis sampler (its Table 1): the block sampler's reference."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.special import xlogy

from distmcmc.kernels import random_walk
from distmcmc.kernels.hyperparameters import update_chain_hyperparameters, update_log_odds
from distmcmc.kernels.random_walk import ChainState, MetropolisModel
from distmcmc.model.arrays import SliceableArray
from distmcmc.model.posterior import Posterior
from distmcmc.sampling.backend import HostMemory
from distmcmc.sampling.hyperprior import build_hyperprior, create_initial_hyperparameters
from distmcmc.sampling.images import ChainImages
from distmcmc.sampling.threads import ThreadPool
from distmcmc.tiling.boxes import Box

_TARGET_ACCEPTANCE = 0.234
_TUNING_PERIOD = 10  # Sweeps.
_HYPERPARAMETER_COUNT = 3  # τ_l, τ_g and ρ, which have the first columns of the proposals.
_PIXEL_COLUMN = 3  # That of the pixels' proposal.


class MetropolisSampler:
    """A `Sampler` on one tile and one thread, for any system matrix."""

    halo_bytes_sent = 0

    def __init__(self, posterior: Posterior, chain_ids: Sequence[int], seed: int) -> None:
        self.sweep_count = 0
        self.tuning_sweeps = range(0)
        self.thread_pool = ThreadPool(1)
        self._chain_ids = chain_ids
        self._seed = seed
        chain_count = len(chain_ids)
        forward = posterior.latent_forward
        image_box = Box.from_shape(forward.image_shape)
        self.tiles = [ChainImages(image_box, image_box, chain_count, HostMemory())]

        self._system_matrix = forward.system_matrix
        known_labels = _get_known_labels(posterior, image_box)
        neighbours, edge_weights = _list_neighbours(posterior.compute_edge_weights(image_box))
        # Counts that no pixel affects carry no information about the image.
        counts = np.ravel(forward.counts[...]) * (self._system_matrix.sum(axis=1) > 0)
        self._model = MetropolisModel(
            is_squared=posterior.prior.squared,
            active_pixels=np.flatnonzero(forward.compute_sensitivity(image_box)),
            neighbours=neighbours,
            edge_weights=edge_weights,
            is_label_sampled=known_labels < 0,
            field=posterior.read_field(image_box).flatten(),
            counts=counts.astype(float),
            column_starts=self._system_matrix.indptr.astype(np.int64),
            row_indices=self._system_matrix.indices.astype(np.uint32),
            matrix_entries=self._system_matrix.data,
        )
        self._hyperprior = build_hyperprior(posterior)

        theta = np.tile((known_labels != 0).astype(float), (chain_count, 1))
        rate = np.tile(np.ravel(forward.background[...]).astype(float), (chain_count, 1))
        hyperparameters = create_initial_hyperparameters(posterior.prior, chain_count)
        rows = self.tiles[0].get_flat_rows()
        self._chains = list(map(ChainState, rows, theta, rate, hyperparameters, strict=True))
        self._log_likelihood = np.zeros(chain_count)
        self._proposal_sd = np.ones((chain_count, _PIXEL_COLUMN + 1))
        self._acceptance_sums = np.zeros_like(self._proposal_sd)
        self.scalars: dict[str, NDArray[np.float64]] = {
            "theta": theta,
            "rate": rate,
            "hyper": hyperparameters,
            "likelihood": self._log_likelihood,
            "sd": self._proposal_sd,
            "accepted": self._acceptance_sums,
        }

    def initialize_chains(self, images: SliceableArray) -> None:
        """Read u from the `images` of all the run's chains, and draw labels and hyperparameters."""
        chain_slice = slice(self._chain_ids[0], self._chain_ids[-1] + 1)
        latent_images = np.asarray(images[chain_slice])
        self.tiles[0].set_latent_image(lambda _: latent_images)
        # With thresholds of 0, each label takes its more probable value.
        log_uniform = np.zeros(len(self._model.active_pixels))
        for index, chain in enumerate(self._chains):
            u = latent_images[index].ravel()
            chain.rate[:] += self._system_matrix @ (u * u if self._model.is_squared else u)
            self._log_likelihood[index] = (xlogy(self._model.counts, chain.rate) - chain.rate).sum()
            update_log_odds(self._hyperprior, chain.hyperparameters)
            statistics, _ = random_walk.update_labels_metropolis(self._model, chain, log_uniform)
            chain_id = self._chain_ids[index]
            update_chain_hyperparameters(
                self._hyperprior, statistics, chain.hyperparameters, self._seed, chain_id, 0
            )
            initial_sd = chain.hyperparameters[:_HYPERPARAMETER_COUNT] / 20
            self._proposal_sd[index, :_HYPERPARAMETER_COUNT] = initial_sd

    def run_sweep(self) -> NDArray[np.float64]:
        """Run one iteration of Table 1, and return the traces as (chains, len(TRACE_NAMES))."""
        self.sweep_count += 1
        traces = np.array([self._update_chain(index) for index in range(len(self._chains))])
        if self.sweep_count <= self.tuning_sweeps.stop and self.sweep_count % _TUNING_PERIOD == 0:
            acceptance_rate = self._acceptance_sums / _TUNING_PERIOD
            self._proposal_sd *= 0.5 * (1 + acceptance_rate / _TARGET_ACCEPTANCE)
            self._acceptance_sums[:] = 0
        return traces

    def _update_chain(self, index: int) -> list[float]:
        """Update one chain's pixels, labels and hyperparameters, and return its traces."""
        chain = self._chains[index]
        proposal_sd = self._proposal_sd[index]
        pixel_count = len(self._model.active_pixels)
        rng = np.random.default_rng([self._seed, self._chain_ids[index], self.sweep_count])
        normal = rng.standard_normal(pixel_count + _HYPERPARAMETER_COUNT)
        log_uniform = -rng.standard_exponential(2 * pixel_count + _HYPERPARAMETER_COUNT)

        acceptance_rate, log_likelihood_change = random_walk.update_pixels_metropolis(
            self._model, chain, proposal_sd[_PIXEL_COLUMN], normal, log_uniform
        )
        self._acceptance_sums[index, _PIXEL_COLUMN] += acceptance_rate
        self._log_likelihood[index] += log_likelihood_change
        statistics, total_activity = random_walk.update_labels_metropolis(
            self._model, chain, log_uniform[pixel_count:]
        )
        log_prior = random_walk.update_hyperparameters_metropolis(
            self._hyperprior,
            statistics,
            chain.hyperparameters,
            proposal_sd[:_HYPERPARAMETER_COUNT] * normal[pixel_count:],
            log_uniform[2 * pixel_count :],
            self._acceptance_sums[index],
        )
        return [
            *chain.hyperparameters[:_HYPERPARAMETER_COUNT],
            total_activity,
            self._log_likelihood[index] + log_prior,
            acceptance_rate,
            proposal_sd[_PIXEL_COLUMN],
        ]


def _get_known_labels(posterior: Posterior, image_box: Box) -> NDArray[np.integer]:
    """Return each pixel's θ where the user or a one-component prior fixes it, and -1 elsewhere."""
    if posterior.labels is not None:
        return np.ravel(posterior.labels[...])
    prior = posterior.prior
    return np.full(image_box.size, -1 if prior.rho else int(prior.tau_l is not None))


def _list_neighbours(
    forward_weights: NDArray[np.float64],
) -> tuple[NDArray[np.uint32], NDArray[np.float64]]:
    """Return the flat indices of each pixel's neighbours and their γ, both as (pixels, 2 × axes).

    `forward_weights` is (axes, *image): γ of the edge to the next pixel along each axis.
    """
    indices = np.arange(forward_weights[0].size, dtype=np.uint32).reshape(forward_weights.shape[1:])
    neighbours = []
    weights = []
    for axis, axis_weights in enumerate(forward_weights):
        neighbours += [np.roll(indices, -1, axis).ravel(), np.roll(indices, 1, axis).ravel()]
        weights += [axis_weights.ravel(), np.roll(axis_weights, 1, axis).ravel()]
    return np.stack(neighbours, axis=1), np.stack(weights, axis=1)
