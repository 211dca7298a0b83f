"""Quantiles, R-hat and ESS of many quantities at once, from their draws.

R-hat and ESS follow Vehtari et al. (2021), and are tested against ArviZ. ArviZ processes one
quantity at a time, which is too slow for a table of regions and frames.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

#: With fewer draws per chain, no diagnostic is computed.
MIN_DRAW_COUNT = 8


class _Variances(NamedTuple):
    within_chain: np.ndarray
    total: np.ndarray


def compute_quantiles(
    draws: np.ndarray, probabilities: tuple[float, ...] = (0.025, 0.975)
) -> list[np.ndarray]:
    """Compute quantiles over axis 0 of `draws`, one array for each of `probabilities`.

    The quantile p of n draws has rank p (n + 1) (Hyndman and Fan's type 6), so that the expected
    posterior mass of an interval equals its nominal level.
    """
    draw_count = len(draws)
    sorted_draws = np.moveaxis(draws, 0, -1).copy()
    sorted_draws.sort()  # Faster than `np.quantile`.
    quantiles = []
    for index in np.clip(np.array(probabilities) * (draw_count + 1) - 1, 0, draw_count - 1):
        lower = sorted_draws[..., int(index)]
        upper = sorted_draws[..., int(np.ceil(index))]
        quantiles.append(lower + (upper - lower) * (index % 1))
    return quantiles


def compute_r_hat_and_ess(draws: np.ndarray) -> np.ndarray:
    """Compute the rank-normalized split R-hat and the bulk ESS of (chain, draw, ...) `draws`.

    The result has shape (2, ...), with R-hat first. Both are NaN for a constant quantity, and if
    there are fewer than `MIN_DRAW_COUNT` draws.
    """
    chain_count, draw_count = draws.shape[:2]
    result_shape = (2, *draws.shape[2:])
    if draw_count < MIN_DRAW_COUNT:
        return np.full(result_shape, np.nan)
    chains = draws.reshape(chain_count, draw_count, -1).transpose(2, 0, 1)
    half_length = draw_count // 2
    split_chains = np.concatenate([chains[..., :half_length], chains[..., -half_length:]], axis=1)
    with np.errstate(divide="ignore", invalid="ignore"):
        bulk_scores = _normalize_ranks(split_chains)
        folded_chains = np.abs(split_chains - np.median(split_chains, (1, 2), keepdims=True))
        tail_scores = _normalize_ranks(folded_chains)
        r_hat = np.fmax(_compute_r_hat(bulk_scores), _compute_r_hat(tail_scores))
        diagnostics = np.stack([r_hat, _compute_ess(bulk_scores)])
    is_varying = np.ptp(bulk_scores, (1, 2)) > 0
    return np.where(is_varying, diagnostics, np.nan).reshape(result_shape)


def _normalize_ranks(chains: np.ndarray) -> np.ndarray:
    """Replace (quantity, chain, draw) values by Blom's normal scores of their pooled ranks."""
    sample_size = chains[0].size
    samples = chains.reshape(-1, sample_size)
    flat_order = samples.argsort(axis=1) + sample_size * np.arange(len(samples))[:, None]
    # Tied values get the mean of their ranks, so the table has an entry for every half rank.
    half_ranks = np.arange(2 * sample_size + 1) / 2
    score_table = ndtri((half_ranks - 0.375) / (sample_size + 0.25))
    run_starts = np.flatnonzero(np.diff(samples.take(flat_order), prepend=np.nan) != 0)
    run_lengths = np.diff(run_starts, append=samples.size)
    run_scores = score_table[2 * (run_starts % sample_size) + run_lengths + 1]
    scores = np.empty(samples.size)
    scores[flat_order.ravel()] = np.repeat(run_scores, run_lengths)
    return scores.reshape(chains.shape)


def _compute_variances(chains: np.ndarray) -> _Variances:
    """Compute W and var⁺ of Gelman and Rubin from (quantity, chain, draw) values."""
    return _Variances(
        within_chain=chains.var(axis=2, ddof=1).mean(axis=1),
        total=chains.var(axis=2).mean(axis=1) + chains.mean(axis=2).var(axis=1, ddof=1),
    )


def _compute_r_hat(chains: np.ndarray) -> np.ndarray:
    variances = _compute_variances(chains)
    return np.asarray(np.sqrt(variances.total / variances.within_chain))


def _compute_ess(chains: np.ndarray) -> np.ndarray:
    """Compute the ESS of (quantity, chain, draw) values by Geyer's initial monotone sequence."""
    variances = _compute_variances(chains)
    draw_count = chains.shape[2]
    sample_size = chains[0].size
    spectrum = np.fft.rfft(chains - chains.mean(axis=2, keepdims=True), 2 * draw_count)
    mean_power = (spectrum * spectrum.conj()).real.mean(axis=1)
    autocovariance = np.fft.irfft(mean_power)[:, : draw_count // 2 * 2] / draw_count
    variogram = variances.within_chain[:, None] - autocovariance
    autocorrelation = 1 - variogram / variances.total[:, None]
    autocorrelation[:, 0] = 1
    even_lags = autocorrelation[:, ::2]
    pair_sums = even_lags + autocorrelation[:, 1::2]
    pair_sums[:, -1] = 0
    monotone_sums = np.minimum.accumulate(pair_sums.clip(0), axis=1)
    positive_pair_count = (monotone_sums > 0).sum(axis=1)
    next_even_lag = even_lags[np.arange(len(even_lags)), positive_pair_count].clip(0)
    autocorrelation_time = 2 * monotone_sums.sum(axis=1) - 1 + next_even_lag
    return np.asarray(sample_size / np.maximum(autocorrelation_time, 1 / np.log10(sample_size)))
