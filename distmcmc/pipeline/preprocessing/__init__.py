"""Preprocessing: from the user's inputs to validated counts, exposure, background and operator."""

from distmcmc.pipeline.preprocessing.prepared_data import PreparedData, prepare_data

__all__ = ["PreparedData", "prepare_data"]
