"""Estimation of an instrument's PSF, field of view and noise scale, before a run."""
