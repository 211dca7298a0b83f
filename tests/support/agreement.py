"""Tests of whether two sets of draws agree, within Monte Carlo error or bit for bit."""

import numpy as np
from arviz_stats.base import array_stats

# One standard normal in 150,000 exceeds this, and a comparison has a few hundred scores.
MAX_Z_SCORE = 4.5


def compute_z_scores(first_draws, second_draws):
    """Compare two (chain, draw, ...) arrays by each mean, each spread, and the averages of both.

    The spread is the mean absolute deviation from the pooled mean. Its standard error stays
    reliable on the long tails of low-count pixels, where that of a variance does not. The averages
    detect a small bias that is common to all pixels.
    """
    samples = [
        draws.reshape(*draws.shape[:2], -1).astype(float) for draws in (first_draws, second_draws)
    ]
    pooled = np.concatenate([draws.reshape(-1, draws.shape[-1]) for draws in samples])
    statistics = []
    for draws in samples:
        standardized = (draws - pooled.mean(0)) / pooled.std(0)
        deviation = np.abs(standardized)
        averages = np.stack([standardized.mean(-1), deviation.mean(-1)], axis=-1)
        statistics.append(np.concatenate([standardized, deviation, averages], axis=-1))
    standard_error = np.hypot(*(array_stats.mcse(draws, 0, 1) for draws in statistics))
    return (statistics[0].mean((0, 1)) - statistics[1].mean((0, 1))) / standard_error


def compare_results(first, second):
    """Return the z-scores of the pixels and of the sampled scalars of two results."""
    names = ["images/activity", *(f"posterior/{name}" for name in first.attrs["diagnostics"])]
    return np.concatenate(
        [compute_z_scores(first[name].values, second[name].values) for name in names]
    )


def assert_z_scores_small(z_scores):
    """Assert that the draws agree. A NaN fails."""
    assert np.abs(z_scores).max() < MAX_Z_SCORE


def assert_z_scores_large(z_scores):
    """Assert, for a negative control, that the draws disagree. A NaN or an infinity fails."""
    assert np.isfinite(z_scores).all()
    assert np.abs(z_scores).max() >= MAX_Z_SCORE


def assert_same_draws(result, reference, groups=("posterior", "sample_stats", "images", "maps")):
    """Assert that every variable of `groups` is bit-identical in the two results."""
    for group in groups:
        for name, values in reference[group].data_vars.items():
            np.testing.assert_array_equal(
                result[group][name].values, values.values, f"{group}/{name}"
            )
