"""Forward operators, priors and the posterior, as immutable validated values."""
