"""Simulated scans with a known ground truth."""

from distmcmc.simulation.files import save
from distmcmc.simulation.phantoms import PHANTOMS
from distmcmc.simulation.scans import simulate

__all__ = ["PHANTOMS", "save", "simulate"]
