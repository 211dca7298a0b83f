"""Chain state, sweeps, warm-up, diagnostics and empirical Bayes."""
