"""Empirical Bayes: estimates of the prior's structure, which are fixed before sampling.

Unlike τ, these quantities cannot be sampled, because the prior's normalizing constant depends on
them and is intractable.
"""

from distmcmc.sampling.adaptation.empirical_bayes import (
    AdaptationResult,
    ArrayFactory,
    ArrayName,
    build_posterior,
)
from distmcmc.sampling.adaptation.pilot import PilotRunner

__all__ = ["AdaptationResult", "ArrayFactory", "ArrayName", "PilotRunner", "build_posterior"]
