"""Dynamic scenes with known kinetic parameters, integrated on a grid of 0.1 s."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import signal

from distmcmc.model.psf import FWHM_PER_SIGMA, Psf
from distmcmc.model.scan import make_scan

FRAME_DURATIONS_S = np.repeat([15, 45, 180, 420], [4, 4, 4, 6])
FRAME_STARTS_S = FRAME_DURATIONS_S.cumsum() - FRAME_DURATIONS_S
SIGMA_PX = 1.3
FWHM = f"{SIGMA_PX * FWHM_PER_SIGMA}px"
_STEPS_PER_S = 10
_MINUTES = (np.arange(_STEPS_PER_S * FRAME_DURATIONS_S.sum()) + 0.5) / _STEPS_PER_S / 60


def compute_blood(minutes):
    bolus = 12 * minutes * np.exp(-3 * minutes)
    return bolus + (1 - np.exp(-4 * minutes)) * (0.5 * np.exp(-minutes / 8) + 0.3)


def get_blood_table(scale=1.0):
    times_s = np.r_[0:180:2, 180 : FRAME_DURATIONS_S.sum() + 30 : 30]
    return pd.DataFrame({"time_s": times_s, "activity": scale * compute_blood(times_s / 60)})


def compute_tissue_curve(k1, k2=0.0, blood_fraction=0.0):
    """Return the frame means of a one-tissue model, which is Patlak's if `k2` is 0."""
    blood = compute_blood(_MINUTES)
    step = 1 / _STEPS_PER_S / 60
    tissue = k1 * step * (signal.lfilter([1], [1, -np.exp(-k2 * step)], blood) - blood / 2)
    sums = np.add.reduceat(tissue + blood_fraction * blood, _STEPS_PER_S * FRAME_STARTS_S)
    return sums / (_STEPS_PER_S * FRAME_DURATIONS_S)


class KineticScene(NamedTuple):
    scan: object
    labels: np.ndarray
    truth: np.ndarray


def create_kinetic_scene(curves, radii_px, scale, rng, cell_length=22):
    """Put discs with `curves[1:]` in a row, on a background with `curves[0]`, in counts/s."""
    shape = (cell_length, cell_length * len(radii_px))
    y, x = (np.indices(np.multiply(shape, 4)) + 0.5) / 4
    truth = np.multiply.outer(curves[0], np.ones(shape))
    labels = np.zeros(shape, int)
    for index, radius in enumerate(radii_px):
        centre = cell_length * np.array([0.5, index + 0.5]) + rng.uniform(-1, 1, 2)
        disc = np.hypot(y - centre[0], x - centre[1]) < radius
        fraction = disc.reshape(shape[0], 4, shape[1], 4).mean((1, 3))
        truth += np.multiply.outer(curves[index + 1] - curves[0], fraction)
        labels[fraction >= 0.5] = index + 1
    truth *= scale
    psf = Psf.create_gaussian([0, SIGMA_PX, SIGMA_PX], truth.shape)
    rates = psf.convolve(truth) / psf.convolve(np.ones(truth.shape))
    counts = rng.poisson(rates * FRAME_DURATIONS_S[:, None, None])
    scan = make_scan(counts, ["time", "y", "x"], starts=FRAME_STARTS_S, durations=FRAME_DURATIONS_S)
    return KineticScene(scan, labels, truth)
