"""Kinetic models, fitted to plain curves or in each calibrated draw of a result's regions."""

from distmcmc.kinetics.models import fit_curves
from distmcmc.kinetics.regional import KineticFit, fit_kinetics

__all__ = ["KineticFit", "fit_curves", "fit_kinetics"]
