"""Posterior summaries, convergence diagnostics and the goodness-of-fit check."""
